//! perf.data in file mode. Its header needs totals, so the records wait in a temporary file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::sync::Arc;

use foldhash::HashMap;

use super::stacks::{Mapped, Mappings, Stack, note_splits, runtime};
use super::{Exported, StackWriter};
use crate::format::Origin;
use crate::format::perf::PERF_KERNEL;
use crate::linux::perf_records::abi;
use crate::linux::perf_records::abi::{branches, feature, field, kind, misc};
use crate::model::{Address, Branch, BranchKind, BuildId, ModuleKind, ThreadId};
use crate::symbols::Symbolizer;

/// With these, a sample stays within a record's 64 KiB.
const MOST_ENTRIES: usize = 2048;
const MOST_FRAMES: usize = 1024;
/// perf.data has no repeat counts, so a repeated sample is copied. This many copies take up to a
/// gigabyte.
const MOST_COPIES: u64 = 1_000_000;
const ATTR_SIZE: u32 = 112;

pub(super) struct PerfData<'a> {
    symbols: &'a Symbolizer,
    records: Option<BufWriter<File>>,
    mappings: Mappings<'a>,
    comms: HashMap<ThreadId, Arc<str>>,
    /// An event's id is its index plus 1.
    events: Vec<EventKind>,
    /// With whether each is the kernel's.
    build_ids: BTreeMap<Vec<u8>, (BuildId, bool)>,
    has_kernel: bool,
    splits: u64,
    copies: u64,
}

#[derive(PartialEq)]
struct EventKind {
    name: Option<Arc<str>>,
    sample_type: u64,
    filtered: bool,
}

/// Little-endian fields, one after another.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn words(mut self, words: impl IntoIterator<Item = u64>) -> Self {
        self.0.extend(words.into_iter().flat_map(u64::to_le_bytes));
        self
    }

    fn halves(mut self, halves: impl IntoIterator<Item = u32>) -> Self {
        self.0.extend(halves.into_iter().flat_map(u32::to_le_bytes));
        self
    }

    /// `bytes`, and zeros to make them `size` long.
    fn padded(mut self, bytes: &[u8], size: usize) -> Self {
        self.0
            .extend(bytes.iter().chain(std::iter::repeat(&0)).take(size));
        self
    }

    fn name(self, name: &[u8]) -> Self {
        let name = &name[..name.len().min(4095)];
        self.padded(name, (name.len() + 1).next_multiple_of(8))
    }

    /// A string in a feature section.
    fn string(self, text: &str) -> Self {
        let name = Self::default().name(text.as_bytes()).0;
        self.halves([name.len() as u32]).padded(&name, name.len())
    }

    fn record(self, kind: u32, misc: u16) -> Vec<u8> {
        let header =
            Self::default().halves([kind, u32::from(misc) | (8 + self.0.len() as u32) << 16]);
        [header.0, self.0].concat()
    }
}

impl<'a> PerfData<'a> {
    pub(super) fn new(symbols: &'a Symbolizer) -> Self {
        let (comms, events, build_ids) = Default::default();
        let mappings = Mappings::new(symbols);
        Self {
            symbols,
            records: None,
            mappings,
            comms,
            events,
            build_ids,
            has_kernel: false,
            splits: 0,
            copies: 0,
        }
    }

    fn put(&mut self, record: Vec<u8>) -> io::Result<()> {
        let records = match &mut self.records {
            Some(records) => records,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        records.write_all(&record)
    }

    fn put_mapping(&mut self, pid: u32, mapped: &Mapped) -> io::Result<()> {
        let is_kernel = mapped.module.kind == ModuleKind::Kernel;
        let path = if is_kernel {
            PERF_KERNEL.as_bytes()
        } else {
            mapped.path()
        };
        self.build_ids.extend(
            mapped
                .module
                .build_id
                .clone()
                .map(|id| (path.to_vec(), (id, is_kernel))),
        );
        if !is_kernel {
            let (start, length) = (mapped.range.start, mapped.range.end - mapped.range.start);
            let fields =
                Fields::default()
                    .halves([pid, pid])
                    .words([start, length, mapped.offset, 0, 0, 0]);
            let fields = fields
                .halves([abi::PROT_READ | abi::PROT_EXEC, abi::MAP_PRIVATE])
                .name(path);
            return self.put(fields.record(kind::MMAP2, misc::USER));
        }
        if std::mem::replace(&mut self.has_kernel, true) {
            return Ok(());
        }
        let marker = self
            .symbols
            .modules()
            .symbols(mapped.id)
            .into_iter()
            .find(|symbol| symbol.marks_kernel_start());
        let (start, offset, symbol) = marker.map_or((0xffff << 48, 0, "_text".into()), |marker| {
            (marker.start, marker.start, marker.name)
        });
        let fields =
            Fields::default()
                .halves([abi::KERNEL_PID, 0])
                .words([start, u64::MAX - start, offset]);
        self.put(
            fields
                .name(format!("{}{symbol}", PERF_KERNEL).as_bytes())
                .record(kind::MMAP, misc::KERNEL),
        )
    }

    fn put_sample(&mut self, stack: &Stack<'_>, piece: &[Branch], is_last: bool) -> io::Result<()> {
        let ip = runtime(
            stack
                .ip
                .filter(|_| is_last)
                .unwrap_or(piece[piece.len() - 1].to),
        )?;
        let present = |is_present: bool, field| if is_present { field } else { 0 };
        let sample_type = field::IDENTIFIER
            | field::IP
            | field::TID
            | field::BRANCH_STACK
            | present(stack.time_ns.is_some(), field::TIME)
            | present(stack.cpu.is_some(), field::CPU)
            | present(stack.calls.is_some(), field::CALLCHAIN);
        let event = EventKind {
            name: stack.event.cloned(),
            sample_type,
            filtered: stack.filtered,
        };
        let index = self
            .events
            .iter()
            .position(|known| *known == event)
            .unwrap_or_else(|| {
                self.events.push(event);
                self.events.len() - 1
            });
        let ThreadId { pid, tid } = stack.thread.unwrap_or_default();
        let mut fields = Fields::default()
            .words([index as u64 + 1, ip])
            .halves([pid, tid]);
        fields = fields.words(stack.time_ns).words(stack.cpu.map(u64::from));
        if let Some(calls) = stack.calls {
            let chain = call_chain(if is_last { calls } else { &[] })?;
            fields = fields.words([chain.len() as u64]).words(chain);
        }
        fields = fields.words([piece.len() as u64]);
        for branch in piece.iter().rev() {
            fields = fields.words([runtime(branch.from)?, runtime(branch.to)?, flags(branch)]);
        }
        self.put(fields.record(
            kind::SAMPLE,
            if ip >> 63 == 1 {
                misc::KERNEL
            } else {
                misc::USER
            },
        ))
    }

    /// In the order of their numbers.
    fn features(&self, origin: &Origin) -> Vec<(u64, Vec<u8>)> {
        let build_ids = self.build_ids.iter().flat_map(|(path, (id, is_kernel))| {
            let fields = Fields::default()
                .halves([abi::KERNEL_PID])
                .padded(&id.0, 20)
                .halves([id.0.len().min(20) as u32]);
            fields.name(path).record(
                0,
                misc::BUILD_ID_SIZE | if *is_kernel { misc::KERNEL } else { misc::USER },
            )
        });
        let mut names = Fields::default().halves([self.events.len() as u32, ATTR_SIZE]);
        for (event, id) in self.events.iter().zip(1..) {
            names = attr(names, event)
                .halves([1])
                .string(event.name.as_deref().unwrap_or("branch-stacks"))
                .words([id]);
        }
        let text = |feature, text: &Option<String>| {
            Some((feature, Fields::default().string(text.as_ref()?).0))
        };
        let features = [
            (!self.build_ids.is_empty()).then(|| (feature::BUILD_IDS, build_ids.collect())),
            text(feature::KERNEL_RELEASE, &origin.kernel),
            text(feature::CPU_NAME, &origin.cpu),
            Some((feature::EVENT_NAMES, names.0)),
            Some((feature::BRANCH_STACK, Vec::new())),
        ];
        features.into_iter().flatten().collect()
    }
}

impl StackWriter for PerfData<'_> {
    fn add(&mut self, stack: &Stack<'_>, _: &mut dyn Write) -> io::Result<()> {
        let thread = stack.thread.unwrap_or_default();
        if let Some(comm) = stack
            .comm
            .filter(|&comm| self.comms.insert(thread, comm.clone()).as_ref() != Some(comm))
        {
            let fields = Fields::default()
                .halves([thread.pid, thread.tid])
                .name(comm.as_bytes());
            self.put(fields.record(kind::COMM, misc::USER))?;
        }
        let ends = stack
            .branches
            .iter()
            .flat_map(|branch| [branch.from, branch.to]);
        for address in ends
            .chain(stack.ip)
            .chain(stack.calls.into_iter().flatten().copied())
        {
            if let Some(mapped) = self.mappings.announce(thread.pid, address) {
                self.put_mapping(thread.pid, &mapped)?;
            }
        }

        self.copies = self.copies.saturating_add(stack.times - 1);
        if self.copies > MOST_COPIES {
            let cause =
                "perf.data has no repeat counts, and these samples repeat over a million times";
            let error = crate::Error::new(crate::ErrorKind::Unsupported, cause);
            return Err(io::Error::other(
                error.with_remedy("export them with --to perf-script"),
            ));
        }
        for _ in 0..stack.times {
            let mut pieces = stack.pieces(MOST_ENTRIES).peekable();
            while let Some(piece) = pieces.next() {
                self.splits += u64::from(pieces.peek().is_some());
                self.put_sample(stack, piece, pieces.peek().is_none())?;
            }
        }
        Ok(())
    }

    fn finish(
        &mut self,
        origin: &Origin,
        out: &mut dyn Write,
        exported: &mut Exported,
    ) -> io::Result<()> {
        note_splits(self.splits, exported);
        let Some(records) = self.records.take() else {
            return Ok(());
        };
        let mut records = records.into_inner()?;
        let (features, events) = (self.features(origin), self.events.len() as u64);
        let (attrs_at, entry_size) = (abi::FILE_HEADER + 8 * events, u64::from(ATTR_SIZE) + 16);
        let (data_at, data_size) = (attrs_at + entry_size * events, records.stream_position()?);
        let present = features
            .iter()
            .fold(0, |bits, (feature, _)| bits | 1 << feature);

        let mut header = Fields(abi::MAGIC.into()).words([
            abi::FILE_HEADER,
            entry_size,
            attrs_at,
            entry_size * events,
        ]);
        header = header
            .words([data_at, data_size, 0, 0, present, 0, 0, 0])
            .words(1..=events);
        for (event, index) in self.events.iter().zip(0..) {
            header = attr(header, event).words([abi::FILE_HEADER + 8 * index, 8]);
        }
        out.write_all(&header.0)?;
        records.rewind()?;
        io::copy(&mut records, out)?;
        let mut next = data_at + data_size + 16 * features.len() as u64;
        for (_, bytes) in &features {
            out.write_all(&Fields::default().words([next, bytes.len() as u64]).0)?;
            next += bytes.len() as u64;
        }
        features
            .iter()
            .try_for_each(|(_, bytes)| out.write_all(bytes))
    }
}

/// A `perf_event_attr` for cycles with a period of 1, so that every sample weighs the same.
fn attr(fields: Fields, event: &EventKind) -> Fields {
    let kinds = if event.filtered {
        branches::SOME_KINDS
    } else {
        branches::ANY
    };
    let fields = fields.halves([0, ATTR_SIZE]).words([
        0,
        1,
        event.sample_type,
        0,
        0,
        0,
        0,
        0,
        kinds | branches::TYPE_SAVE,
    ]);
    fields.padded(&[], ATTR_SIZE as usize - 80)
}

fn call_chain(frames: &[Address]) -> io::Result<Vec<u64>> {
    let (mut chain, mut context) = (Vec::new(), 0);
    for &frame in frames.iter().take(MOST_FRAMES / 2) {
        let frame = runtime(frame)?;
        let marker = if frame >> 63 == 1 {
            abi::CONTEXT_KERNEL
        } else {
            abi::CONTEXT_USER
        };
        chain.extend((std::mem::replace(&mut context, marker) != marker).then_some(marker));
        chain.push(frame);
    }
    Ok(chain)
}

fn flags(branch: &Branch) -> u64 {
    let kind = match branch.kind {
        BranchKind::Unknown => 0,
        BranchKind::Cond => 1,
        BranchKind::Jump => 2,
        BranchKind::IndirectJump => 3,
        BranchKind::Call => 4,
        BranchKind::IndirectCall => 5,
        BranchKind::Ret => 6,
        BranchKind::Syscall if u64::from(branch.to) >> 63 == 1 => 7,
        BranchKind::Syscall => 8,
        BranchKind::Interrupt | BranchKind::Signal => 12,
    };
    let prediction = branch
        .mispredicted
        .map_or(0, |missed| if missed { 1 } else { 2 });
    prediction | u64::from(branch.cycles.unwrap_or(0).min(0xffff)) << 4 | kind << 20
}
