//! The records of a perf.data file, among which the perf tool puts its own.

use std::io::{self, Read};

use foldhash::HashMap;

use super::zstd::Inflater;
use super::{PerfDecoder, features};
use crate::base::bytes::ByteReader;
use crate::format::{Origin, damage, no_branch_stacks};
use crate::linux::perf_records::abi::{feature, kind};
use crate::linux::perf_records::{PerfRecord, RecordLayout, TimeOrder};
use crate::model::{Event, Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// The most that waits to be sorted, in a file that marks no rounds and in one that does.
const UNMARKED_ROUND: usize = 16 << 20;
const LARGEST_ROUND: usize = 256 << 20;
/// The decompressor holds its window back, so its output trails the marks, and only large rounds
/// are safe.
const SMALLEST_COMPRESSED_ROUND: usize = 8 << 20;

pub(super) struct PerfStream<'a> {
    name: &'a str,
    wants_call_stacks: bool,
    sink: &'a mut dyn Sink,
    decoder: PerfDecoder,
    events: Vec<RecordLayout>,
    event_of_id: HashMap<u64, u32>,
    order: TimeOrder,
    round_limit: usize,
    inflater: Option<Box<Inflater>>,
    inflated: Vec<u8>,
    origin: Origin,
    has_samples: bool,
    has_entries: bool,
}

/// Why reading stopped early.
enum StreamHalt {
    Damage(&'static str),
    Error(Error),
}

impl From<Error> for StreamHalt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

const CUT_SHORT: StreamHalt = StreamHalt::Damage("it ends too soon");
const BAD_RECORD: StreamHalt = StreamHalt::Damage("a record is malformed");

impl<'a> PerfStream<'a> {
    pub(super) fn new(
        name: &'a str,
        wants_call_stacks: bool,
        modules: &Modules,
        sink: &'a mut dyn Sink,
    ) -> Self {
        Self {
            name,
            wants_call_stacks,
            sink,
            decoder: PerfDecoder::new(modules),
            events: Vec::new(),
            event_of_id: HashMap::default(),
            order: TimeOrder::default(),
            round_limit: UNMARKED_ROUND,
            inflater: None,
            inflated: Vec::new(),
            origin: Origin::default(),
            has_samples: false,
            has_entries: false,
        }
    }

    pub(super) fn warn(&mut self, text: &str) -> Result<()> {
        self.sink.event(Event::Warning(text))
    }

    pub(super) fn add_event(&mut self, layout: RecordLayout, ids: &[u8]) {
        let index = self.events.len() as u32;
        self.event_of_id.extend(
            ids.as_chunks()
                .0
                .iter()
                .map(|id| (u64::from_le_bytes(*id), index)),
        );
        self.events.push(layout);
    }

    pub(super) fn add_feature(&mut self, feature: u64, bytes: &[u8]) {
        let mut bytes = ByteReader(bytes);
        match feature {
            feature::BUILD_IDS => {
                while let Some((path, id)) = features::build_id(&mut bytes) {
                    if id.0.iter().any(|&byte| byte != 0) {
                        self.decoder.processes.set_build_id(path, id);
                    }
                }
            }
            feature::KERNEL_RELEASE => self.origin.kernel = features::string(&mut bytes),
            feature::CPU_NAME => self.origin.cpu = features::string(&mut bytes),
            feature::COMMAND => self.origin.command = features::strings(bytes).unwrap_or_default(),
            feature::EVENT_NAMES => {
                for (event, name) in self
                    .events
                    .iter_mut()
                    .zip(features::event_names(bytes).unwrap_or_default())
                {
                    event.name = Some(name.into());
                }
            }
            _ => {}
        }
    }

    /// Reads records from byte `position` of the file up to byte `end`, or else to the input's end.
    pub(super) fn read(
        mut self,
        mut input: impl io::BufRead,
        mut position: u64,
        end: Option<u64>,
    ) -> Result<Origin> {
        let mut record = vec![0; usize::from(u16::MAX)];
        let mut halt = loop {
            let is_over = match end {
                Some(end) => position >= end,
                None => input.fill_buf().is_ok_and(|rest| rest.is_empty()),
            };
            if is_over {
                break None;
            }
            match self.read_record(&mut input, &mut record) {
                Ok(size) => position = position.saturating_add(size),
                Err(StreamHalt::Error(error)) => return Err(error),
                Err(damage) => break Some(damage),
            }
        };
        if let Some(inflater) = &mut self.inflater {
            let whole = inflater.end();
            let last = self.inflate().err();
            halt = halt
                .or(last)
                .or((!whole || !self.inflated.is_empty()).then_some(CUT_SHORT));
        }
        let Self {
            order,
            decoder,
            events,
            sink,
            ..
        } = &mut self;
        order.finish(|event, record| deliver(decoder, &events[event as usize], record, *sink))?;
        match halt {
            Some(StreamHalt::Error(error)) => return Err(error),
            Some(StreamHalt::Damage(what)) => {
                damage::report(self.name, position, what, self.has_samples, self.sink)?
            }
            None if self.has_entries || self.wants_call_stacks => {}
            None => return self.check_events().and(Err(no_branch_stacks(self.name))),
        }
        self.decoder.finish(self.sink)?;
        Ok(self.origin)
    }

    /// Takes one record, and gives its size with that of any data after it.
    fn read_record(
        &mut self,
        input: &mut impl io::BufRead,
        buffer: &mut [u8],
    ) -> Result<u64, StreamHalt> {
        let name = self.name;
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => CUT_SHORT,
            _ => StreamHalt::Error(Error::io(format_args!("read {name}"), error)),
        };
        // Most records are the kernel's and lie whole in the input's buffer, so they need no copy.
        if let Ok(buffered) = input.fill_buf()
            && let Some((..kind::HEADER_ATTR, size)) = header(buffered)
            && let Some(record) = buffered.get(..size)
        {
            self.take_from_kernel(record)?;
            input.consume(size);
            return Ok(size as u64);
        }
        input.read_exact(&mut buffer[..8]).map_err(failed)?;
        let (kind, size) = header(buffer).ok_or(BAD_RECORD)?;
        input.read_exact(&mut buffer[8..size]).map_err(failed)?;
        let mut body = ByteReader(&buffer[8..size]);
        let trailing = match kind {
            kind::HEADER_TRACING_DATA => body.u32().ok_or(BAD_RECORD)?.into(),
            kind::AUXTRACE => body.u64().ok_or(BAD_RECORD)?,
            kind::COMPRESSED | kind::COMPRESSED2 => {
                let length = if kind == kind::COMPRESSED {
                    Some(body.0.len() as u64)
                } else {
                    body.u64()
                };
                let compressed = length
                    .and_then(|length| body.take(length))
                    .ok_or(BAD_RECORD)?;
                self.inflater.get_or_insert_default().push(compressed);
                self.inflate().map(|()| 0)?
            }
            _ => self.take(kind, &buffer[..size]).map(|()| 0)?,
        };
        if trailing > 0
            && io::copy(&mut input.take(trailing), &mut io::sink()).map_err(failed)? < trailing
        {
            return Err(CUT_SHORT);
        }
        Ok(size as u64 + trailing)
    }

    fn inflate(&mut self) -> Result<(), StreamHalt> {
        let mut inflated = std::mem::take(&mut self.inflated);
        while let Some(inflater) = &mut self.inflater
            && inflater
                .inflate_block(&mut inflated)
                .map_err(|_| StreamHalt::Damage("it does not decompress"))?
        {
            let mut rest = &inflated[..];
            while rest.len() >= 8 {
                let (kind, size) = header(rest).ok_or(BAD_RECORD)?;
                let Some(record) = rest.split_off(..size) else {
                    break;
                };
                self.take(kind, record)?;
            }
            inflated.drain(..inflated.len() - rest.len());
        }
        self.inflated = inflated;
        Ok(())
    }

    fn take(&mut self, kind: u32, record: &[u8]) -> Result<(), StreamHalt> {
        let mut body = ByteReader(record).at(8);
        match kind {
            ..kind::HEADER_ATTR => self.take_from_kernel(record)?,
            kind::HEADER_ATTR => {
                let attr = body.at(4).u32().and_then(|size| body.take(size.into()));
                self.add_event(
                    attr.and_then(RecordLayout::from_attr).ok_or(BAD_RECORD)?,
                    body.0,
                );
            }
            kind::HEADER_BUILD_ID => self.add_feature(feature::BUILD_IDS, record),
            kind::HEADER_FEATURE => self.add_feature(body.u64().ok_or(BAD_RECORD)?, body.0),
            kind::EVENT_UPDATE => {
                const NAME: u64 = 2;
                if let (Some(NAME), Some(id)) = (body.u64(), body.u64())
                    && let Some(&event) = self.event_of_id.get(&id)
                {
                    self.events[event as usize].name =
                        Some(String::from_utf8_lossy(body.c_string()).into());
                }
            }
            kind::FINISHED_ROUND => {
                self.round_limit = LARGEST_ROUND;
                if self.inflater.is_none() || self.order.round_size() >= SMALLEST_COMPRESSED_ROUND {
                    self.end_round()?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn take_from_kernel(&mut self, record: &[u8]) -> Result<(), StreamHalt> {
        let first = self.events.first().ok_or(BAD_RECORD)?;
        let id = if self.events.len() > 1 {
            first.id_of(record)
        } else {
            None
        };
        let event = id
            .and_then(|id| self.event_of_id.get(&id))
            .copied()
            .unwrap_or(0);
        let layout = &self.events[event as usize];
        // Parsed again when its turn comes; damage must be found here, where its position is known.
        match PerfRecord::parse(record, layout).ok_or(BAD_RECORD)? {
            PerfRecord::Other => return Ok(()),
            PerfRecord::Sample(sample) => {
                if !std::mem::replace(&mut self.has_samples, true) {
                    self.check_events()?;
                }
                self.has_entries |= !sample.entries.is_empty();
            }
            _ => {}
        }
        match layout
            .time_of(record)
            .filter(|&time| time != 0 && time != u64::MAX && layout.sample_id_all)
        {
            Some(time) => self.order.push(time, event, record),
            None => deliver(&mut self.decoder, layout, record, self.sink)?,
        }
        if self.order.round_size() >= self.round_limit {
            self.end_round()?;
        }
        Ok(())
    }

    fn end_round(&mut self) -> Result<()> {
        let Self {
            order,
            decoder,
            events,
            sink,
            ..
        } = self;
        order.end_round(|event, record| deliver(decoder, &events[event as usize], record, *sink))
    }

    fn check_events(&self) -> Result<()> {
        if self.wants_call_stacks || self.events.iter().any(RecordLayout::has_history) {
            Ok(())
        } else if self.events.iter().any(RecordLayout::is_call_stack) {
            let cause = format!(
                "{} holds call stacks (--call-graph lbr), not a history of branches",
                self.name
            );
            Err(Error::new(ErrorKind::Format, cause).with_remedy(
                "record with `perf record -b`, or draw these with `lbr export --to folded`",
            ))
        } else {
            Err(no_branch_stacks(self.name))
        }
    }
}

fn deliver(
    decoder: &mut PerfDecoder,
    layout: &RecordLayout,
    record: &[u8],
    sink: &mut dyn Sink,
) -> Result<()> {
    PerfRecord::parse(record, layout).map_or(Ok(()), |record| decoder.take(record, layout, sink))
}

/// A record's kind and size.
fn header(record: &[u8]) -> Option<(u32, usize)> {
    let (kind, size) = (ByteReader(record).u32()?, ByteReader(record).at(6).u16()?);
    // Other recorders add kinds of their own, but none this high.
    (size >= 8 && (1..1 << 16).contains(&kind)).then_some((kind, size.into()))
}
