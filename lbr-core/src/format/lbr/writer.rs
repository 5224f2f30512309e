use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use super::{MAGIC, VERSION, checksum, tag};
use crate::base::Input;
use crate::format::{Origin, OutputFile, write_error};
use crate::model::{Counts, Event, Modules, Sink};
use crate::{Error, ErrorKind, Result, format};

/// Larger [`Counts`] become several records.
const COUNTS_A_RECORD: usize = 1 << 17;

/// A [`Sink`] that writes events in the `.lbr` format, which [`read`](crate::format::read) gives
/// back.
///
/// Steps, notes and warnings are not stored. The same events always give the same bytes.
pub struct LbrWriter<W> {
    out: W,
    name: PathBuf,
    pub(super) catalog: Catalog,
    started: bool,
    failure: Option<Error>,
}

impl<W: Write> LbrWriter<W> {
    /// Writes to `out` events that refer to `modules`.
    pub fn new(out: W, modules: &Modules) -> Self {
        let mut catalog = Catalog::default();
        catalog.switch_to(modules, Default::default());
        Self {
            out,
            name: "the recording".into(),
            catalog,
            started: false,
            failure: None,
        }
    }

    /// Says where the recording came from, in place of anything said before.
    pub fn set_origin(
        &mut self,
        Origin {
            command,
            cpu,
            kernel,
        }: &Origin,
    ) {
        self.catalog.record(tag::ORIGIN, |out| {
            out.list(command, |out, word| out.bytes(word.as_bytes()));
            [cpu, kernel]
                .iter()
                .for_each(|text| out.option(text.as_ref(), |out, text| out.bytes(text.as_bytes())));
        });
    }

    /// Marks the recording as whole.
    pub fn finish(mut self) -> Result<W> {
        self.end().map(|()| self.out)
    }

    fn end(&mut self) -> Result<()> {
        self.catalog.add_late_symbols();
        self.catalog.record(tag::END, |_| {});
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        self.catalog.close_chunk();
        self.write_full_chunks()
    }

    /// After a failure nothing more is written, since it could refer to records that were not.
    fn write_full_chunks(&mut self) -> Result<()> {
        if self.catalog.overflowed && self.failure.is_none() {
            self.failure = Some(
                Error::new(
                    ErrorKind::Unsupported,
                    "one snapshot or sample is too large for a .lbr file",
                )
                .with_remedy("the limits are a million entries and 15 MiB each"),
            );
        }
        for records in std::mem::take(&mut self.catalog.full_chunks) {
            if self.failure.is_none() {
                self.failure = self
                    .write_chunk(&records)
                    .err()
                    .map(|error| write_error(&self.name, error));
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn write_chunk(&mut self, records: &[u8]) -> std::io::Result<()> {
        let stored = lz4_flex::block::compress(records);
        let sizes = [stored.len(), records.len()]
            .map(|size| (size as u32).to_le_bytes())
            .concat();
        let is_first = !std::mem::replace(&mut self.started, true);
        let start = if is_first {
            [&MAGIC[..], &VERSION.to_le_bytes()].concat()
        } else {
            Vec::new()
        };
        self.out.write_all(
            &[
                &start[..],
                &sizes,
                &checksum(&sizes, &stored).to_le_bytes(),
                &stored,
            ]
            .concat(),
        )?;
        self.out.flush()
    }

    fn add_counts(
        &mut self,
        tag: u64,
        Counts {
            thread,
            edges,
            runs,
            filtered,
        }: &Counts,
    ) {
        let parts = edges.len().max(runs.len()).div_ceil(COUNTS_A_RECORD).max(1);
        let (mut edges, mut runs) = (edges.chunks(COUNTS_A_RECORD), runs.chunks(COUNTS_A_RECORD));
        for _ in 0..parts {
            let (edges, runs) = (
                edges.next().unwrap_or_default(),
                runs.next().unwrap_or_default(),
            );
            self.catalog
                .record(tag, |out| out.counts(*thread, *filtered, edges, runs));
        }
    }
}

impl<W: Write + Send> Sink for LbrWriter<W> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        self.catalog.bound_memory();
        match event {
            Event::Sample(sample) => self.catalog.record(tag::SAMPLE, |out| out.sample(sample)),
            Event::Snapshot(snapshot) => self
                .catalog
                .record(tag::SNAPSHOT, |out| out.snapshot(snapshot)),
            Event::Counts(counts) => self.add_counts(tag::COUNTS, counts),
            Event::SampledCounts(counts) => self.add_counts(tag::SAMPLED_COUNTS, counts),
            Event::Trips(trips) => self.catalog.record(tag::TRIPS, |out| {
                out.address(trips.header.into());
                out.list(&trips.histogram, |out, &(trips, times)| {
                    [trips, times]
                        .into_iter()
                        .for_each(|number| out.number(number))
                });
            }),
            Event::Detour(detour) => self.catalog.record(tag::DETOUR, |out| out.detour(detour)),
            Event::Lost(count) => self.catalog.record(tag::LOST, |out| out.number(count)),
            Event::Steps(_) | Event::Note(_) | Event::Warning(_) => return Ok(()),
        }
        self.write_full_chunks()
    }
}

/// A `.lbr` file being recorded, which only its owner may read.
///
/// Events reach the disk as they come, so they outlive a killed recorder or a full disk. An earlier
/// file of the same name stays until this one is [finished](Self::finish); see [`OutputFile`].
///
/// ```
/// use lbr_core::format::{self, Input, LbrFile, Origin};
/// use lbr_core::model::{Event, Modules, Sink};
/// use lbr_core::analysis::profile::ProfileBuilder;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("run.lbr");
/// let modules = Modules::default();
/// let mut file = LbrFile::create(&path, &modules, &Origin::default())?;
/// file.event(Event::Lost(3))?;
/// file.finish()?;
///
/// let mut builder = ProfileBuilder::new(&modules);
/// format::read(Input::open(&path)?, &modules, &mut builder)?;
/// assert_eq!(builder.finish().lost(), 3);
/// # Ok::<(), lbr_core::Error>(())
/// ```
pub struct LbrFile {
    writer: LbrWriter<OutputFile>,
    events: u64,
    flushed: Instant,
}

/// So many events are written one by one. Later ones wait for a full chunk, or for the first event
/// after a pause.
const EAGER_EVENTS: u64 = 1000;
const PAUSE: Duration = Duration::from_millis(100);

impl LbrFile {
    /// Starts the file at `path`, for events that refer to `modules`.
    pub fn create(path: impl AsRef<Path>, modules: &Modules, origin: &Origin) -> Result<Self> {
        let mut writer = LbrWriter::new(OutputFile::create_recording(path.as_ref())?, modules);
        writer.name = path.as_ref().into();
        writer.set_origin(origin);
        writer.flush()?;
        Ok(Self {
            writer,
            events: 0,
            flushed: Instant::now(),
        })
    }

    /// Says where the recording came from, if that was not known at the start.
    pub fn set_origin(&mut self, origin: &Origin) {
        self.writer.set_origin(origin);
    }

    /// Marks the recording as whole, and gives it its name.
    pub fn finish(mut self) -> Result<()> {
        self.writer.end().map_err(|error| self.salvage(error))?;
        self.writer
            .out
            .sync()
            .map_err(|error| self.salvage(error))?;
        self.writer.out.finish()
    }

    /// Keeps what was written before `error` if it is of any use, and says where.
    fn salvage(&mut self, error: Error) -> Error {
        let path = self.writer.out.path();
        if error.kind() == ErrorKind::BrokenPipe || !path.is_file() || !holds_an_event(path) {
            return error;
        }
        self.writer.out.keep();
        let kept = format!(
            "what was written is in {}",
            self.writer.out.path().display()
        );
        let remedy = error
            .remedy()
            .map_or(kept.clone(), |remedy| format!("{kept}; {remedy}"));
        error.with_remedy(remedy)
    }
}

/// Whether a file can be read as far as its first event. A failed write does not tell how much
/// reached the disk.
fn holds_an_event(path: &Path) -> bool {
    let Ok(input) = Input::open(path) else {
        // With no file descriptor to spare, it is safer to keep the file.
        return true;
    };
    let mut found = false;
    let _ = format::read(input, &Modules::default(), &mut |event: Event<'_>| {
        found = !matches!(event, Event::Note(_) | Event::Warning(_));
        Err(Error::new(ErrorKind::Format, "one event is enough"))
    });
    found
}

impl Sink for LbrFile {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        let mut written = self.writer.event(event);
        self.events += u64::from(!matches!(event, Event::Steps(_) | Event::Trips(_)));
        let is_eager =
            self.events <= EAGER_EVENTS && matches!(event, Event::Snapshot(_) | Event::Counts(_));
        if written.is_ok() && (is_eager || self.flushed.elapsed() >= PAUSE) {
            self.flushed = Instant::now();
            written = self.writer.flush();
        }
        written.map_err(|error| self.salvage(error))
    }
}
