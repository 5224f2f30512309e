//! A `.lbr` file on disk, written so that as much as possible outlives a failure.

use std::path::Path;
use std::time::{Duration, Instant};

use super::writer::LbrWriter;
use crate::base::Input;
use crate::format::{Origin, OutputFile};
use crate::model::{Event, Modules, Sink};
use crate::{Error, ErrorKind, Result, format};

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
    // The sink fails on purpose, to stop the reading.
    let _ = format::read(input, &Modules::default(), &mut |event: Event<'_>| {
        found = !matches!(event, Event::Note(_) | Event::Warning(_));
        Err(Error::new(ErrorKind::Format, "one event is enough"))
    });
    found
}

impl Sink for LbrFile {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        let mut written = self.writer.event(event);
        if !matches!(event, Event::Steps(_) | Event::Trips(_)) {
            self.events += 1;
        }

        let is_eager =
            self.events <= EAGER_EVENTS && matches!(event, Event::Snapshot(_) | Event::Counts(_));
        if written.is_ok() && (is_eager || self.flushed.elapsed() >= PAUSE) {
            self.flushed = Instant::now();
            written = self.writer.flush();
        }
        written.map_err(|error| self.salvage(error))
    }
}
