//! `-o`, `--format` and `--top`: where results go, and in what form.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use lbr_core::format::{Origin, OutputFile, write_error};
use lbr_core::model::{Event, Modules};
use lbr_core::render::text::Style;
use lbr_core::{Error, ErrorKind, Result};

use super::recording::{Destination, Recording};
use super::spool::Spool;
use super::{messages, pipes};

/// The form of an output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Csv,
    #[value(skip)]
    Lbr,
    #[value(skip)]
    Svg,
    #[value(skip)]
    Png,
    #[value(skip)]
    Dot,
    #[value(skip)]
    Html,
}

impl Format {
    /// For the commands whose result can be both read and drawn as a graph.
    pub const LISTINGS_AND_GRAPHS: [Self; 6] = [
        Self::Text,
        Self::Json,
        Self::Lbr,
        Self::Svg,
        Self::Png,
        Self::Dot,
    ];

    /// Whether it shows one thing, and so cannot be added to as results come.
    pub fn is_picture(self) -> bool {
        matches!(self, Self::Svg | Self::Png | Self::Dot)
    }

    fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Text => &["txt"],
            Self::Json => &["json", "jsonl"],
            Self::Csv => &["csv"],
            Self::Lbr => &["lbr"],
            Self::Svg => &["svg"],
            Self::Png => &["png"],
            Self::Dot => &["dot"],
            Self::Html => &["html"],
        }
    }

    fn of(path: &Path, supported: &[Self]) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        supported
            .iter()
            .copied()
            .find(|format| format.extensions().contains(&extension.as_str()))
    }
}

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write to FILE, in the format of its extension, instead of standard output; may be repeated
    #[arg(short, long = "output", value_name = "FILE")]
    pub outputs: Vec<PathBuf>,

    /// The format of standard output
    #[arg(long, value_enum)]
    pub format: Option<Format>,
}

impl OutputArgs {
    /// Checks every output, so call it before anything runs. Standard output defaults to
    /// `supported[0]`.
    pub fn open(&self, supported: &[Format]) -> Result<Outputs> {
        let known = || {
            let extensions = supported.iter().flat_map(|format| format.extensions());
            extensions
                .map(|extension| format!(".{extension}"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let on_stdout = self.format.unwrap_or(supported[0]);
        if !supported.contains(&on_stdout) {
            let name = format!("{on_stdout:?}").to_lowercase();
            return Err(Error::new(
                ErrorKind::Usage,
                format!("this command has no {name} output"),
            )
            .with_remedy(format!(
                "leave out --format, or give -o a file that ends in one of: {}",
                known()
            )));
        }
        let mut outputs = Outputs::default();
        for (index, path) in self.outputs.iter().enumerate() {
            if means_stdout(path) || self.outputs[..index].contains(path) {
                continue;
            }
            let is_device = path
                .metadata()
                .is_ok_and(|found| !found.is_file() && !found.is_dir());
            let format = Format::of(path, supported)
                .or(is_device.then_some(on_stdout))
                .ok_or_else(|| {
                    Error::new(
                        ErrorKind::Usage,
                        format!("this command cannot write a file like {}", path.display()),
                    )
                    .with_remedy(format!("end its name in one of: {}", known()))
                })?;
            outputs.add(Some(path), format)?;
        }
        let names_stdout = self.outputs.iter().any(|path| means_stdout(path));
        if self.outputs.is_empty() || self.format.is_some() || names_stdout {
            outputs.add(None, on_stdout)?;
        }
        Ok(outputs)
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct TopArgs {
    /// Rows to show; 0 is all. JSON and CSV give all unless this is set
    #[arg(long, value_name = "N")]
    top: Option<usize>,
}

impl TopArgs {
    /// The most rows to write in `format`.
    pub fn rows(&self, format: Format, default: usize) -> usize {
        match (self.top, format) {
            (Some(0), _) | (None, Format::Json | Format::Csv) => usize::MAX,
            (top, _) => top.unwrap_or(default),
        }
    }
}

/// Every place that a command's results go.
#[derive(Default)]
pub struct Outputs {
    outputs: Vec<Output>,
    /// The `.lbr` files, which take events and not results.
    destinations: Vec<Destination>,
    recordings: Vec<Recording>,
    /// Whether a reader that has stalled is owed every snapshot and sample all the same.
    keeps_all: bool,
    /// The first output that failed while others went on.
    failure: Option<Error>,
}

impl Outputs {
    fn add(&mut self, path: Option<&Path>, format: Format) -> Result<()> {
        match (path, format) {
            (_, Format::Lbr) => {
                let spool = path.map_or_else(|| Ok(pipes::stdout()), pipes::open)?;
                self.destinations.push(Destination {
                    path: recording_path(path)?.into(),
                    spool,
                });
            }
            (Some(path), _) => self.outputs.push(Output::file(path, format)?),
            (None, _) => self.outputs.push(Output::stdout(format)),
        }
        Ok(())
    }

    /// Splits the `.lbr` files off, for a command that writes results while events are being
    /// stored.
    pub fn take_recordings(&mut self) -> Self {
        Self {
            destinations: std::mem::take(&mut self.destinations),
            ..Self::default()
        }
    }

    /// Starts the `.lbr` files, for events that refer to `modules`.
    pub fn start_recording(&mut self, modules: &Modules, origin: &Origin) -> Result<()> {
        // Dying of a signal from here on would leave a file that does not open.
        #[cfg(target_os = "linux")]
        super::tracer::commit_to_capture();
        for destination in &self.destinations {
            self.recordings
                .push(Recording::start(destination, modules, origin)?);
        }
        Ok(())
    }

    /// Drops nothing from now on, however long a reader stalls. For results that are all in memory
    /// anyway.
    pub fn keep_all(&mut self) {
        self.keeps_all = true;
    }

    /// Adds an event to the `.lbr` files.
    pub fn record(&mut self, event: Event<'_>) -> Result<()> {
        let mut failure = None;
        self.recordings.retain_mut(|file| {
            let added = file.add(event, !self.keeps_all);
            keep_failure(added, &mut failure)
        });
        self.carry_on(failure)
    }

    /// Ends the `.lbr` files now, so that no later failure costs them.
    pub fn finish_recording(&mut self, origin: Option<&Origin>) {
        for recording in std::mem::take(&mut self.recordings) {
            self.remember(recording.finish(origin).err());
        }
    }

    /// One output's failure ends the command only if no other is left.
    fn carry_on(&mut self, failure: Option<Error>) -> Result<()> {
        self.remember(failure);
        match &self.failure {
            Some(error) if self.outputs.is_empty() && self.recordings.is_empty() => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    fn remember(&mut self, failure: Option<Error>) {
        if self
            .failure
            .as_ref()
            .is_none_or(|known| known.kind() == ErrorKind::BrokenPipe)
            && failure.is_some()
        {
            self.failure = failure;
        }
    }

    /// The files that will hold results.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.outputs
            .iter()
            .filter_map(|output| output.path.as_deref())
    }

    /// Whether any of them has this format.
    pub fn wants(&self, format: Format) -> bool {
        let is_recording = format == Format::Lbr && !self.destinations.is_empty();
        is_recording || self.outputs.iter().any(|output| output.format == format)
    }

    pub fn uses_stdout(&self) -> bool {
        self.outputs.iter().any(|output| output.path.is_none())
    }

    /// Whether a program will read standard output, so that a traced command must keep off it.
    pub fn needs_stdout(&self) -> bool {
        self.outputs
            .iter()
            .any(|output| output.path.is_none() && output.format != Format::Text)
            || self
                .destinations
                .iter()
                .any(|destination| destination.path == Path::new(STDOUT))
    }

    /// Lets `write` add to each output. It may be called again and again, as results come.
    pub fn write(&mut self, mut write: impl FnMut(&mut Output) -> io::Result<()>) -> Result<()> {
        let mut failure = None;
        self.outputs.retain_mut(|output| {
            let written = write(output).and_then(|()| output.show());
            keep_failure(written.map_err(|error| output.error(error)), &mut failure)
        });
        self.carry_on(failure)
    }

    /// Lets `write` add one snapshot to each output, but for pictures and those whose reader has
    /// stalled.
    pub fn write_snapshot(
        &mut self,
        mut write: impl FnMut(&mut Output) -> io::Result<()>,
    ) -> Result<()> {
        let keeps_all = self.keeps_all;
        self.write(|output| {
            if output.format.is_picture() {
                return Ok(());
            }
            if !keeps_all && !output.has_room() {
                output.dropped += 1;
                return Ok(());
            }
            write(output)
        })
    }

    /// Gives each file its name. Without this, earlier files stay as they were.
    pub fn finish(mut self) -> Result<()> {
        self.finish_recording(None);
        for output in std::mem::take(&mut self.outputs) {
            self.remember(output.finish().err());
        }
        self.failure.map_or(Ok(()), Err)
    }
}

/// Whether an output is still good. If not, `failure` is set to why.
fn keep_failure(result: Result<()>, failure: &mut Option<Error>) -> bool {
    match result {
        Ok(()) => true,
        Err(error) => {
            *failure = Some(error);
            false
        }
    }
}

/// Has text fit `COLUMNS`, or the terminal, or else a width that suits a pipe or a file.
pub fn choose_width() {
    const IN_A_PIPE: usize = 120;
    let size = terminal_size::terminal_size_of(io::stdout());
    let usual = size.map_or(IN_A_PIPE, |(width, _)| width.0.into());
    let asked = std::env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.parse().ok());
    lbr_core::render::text::fit_to_width(asked.unwrap_or(usual));
}

const STDOUT: &str = "/dev/stdout";

fn means_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new(STDOUT)
}

/// Where a recording goes; with no `path`, to standard output.
pub fn recording_path(path: Option<&Path>) -> Result<&Path> {
    if path.is_none() && io::IsTerminal::is_terminal(&io::stdout()) {
        return Err(
            Error::new(ErrorKind::Usage, "a .lbr recording is not for a terminal")
                .with_remedy("give -o a file, or pipe it into `lbr report -`"),
        );
    }
    Ok(path.unwrap_or(Path::new(STDOUT)))
}

/// A file, or standard output.
pub struct Output {
    format: Format,
    path: Option<PathBuf>,
    stream: OutputStream,
    /// Snapshots that a stalled reader has missed.
    dropped: u64,
}

enum OutputStream {
    Stdout(BufWriter<io::Stdout>),
    /// Not made until it is needed, so that a traced program does not come across it.
    Unopened,
    File(BufWriter<OutputFile>),
    Spooled(BufWriter<Spool>),
}

const BUFFER: usize = 64 << 10;

impl Output {
    pub fn stdout(format: Format) -> Self {
        let stream = match pipes::stdout() {
            Some(spool) => OutputStream::Spooled(BufWriter::with_capacity(BUFFER, spool)),
            None => OutputStream::Stdout(BufWriter::with_capacity(BUFFER, io::stdout())),
        };
        Self {
            format,
            path: None,
            stream,
            dropped: 0,
        }
    }

    pub fn file(path: &Path, format: Format) -> Result<Self> {
        let stream = if let Some(spool) = pipes::open(path)? {
            OutputStream::Spooled(BufWriter::with_capacity(BUFFER, spool))
        } else {
            let trial = OutputFile::create(path)?;
            // Closing a named pipe would end its reader.
            let is_direct = trial.path() == path;
            if is_direct {
                OutputStream::File(BufWriter::new(trial))
            } else {
                OutputStream::Unopened
            }
        };
        Ok(Self {
            format,
            path: Some(path.into()),
            stream,
            dropped: 0,
        })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn is_stdout(&self) -> bool {
        self.path.is_none()
    }

    /// Whether text may have colours.
    pub fn is_styled(&self) -> bool {
        self.path.is_none()
            && anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
    }

    /// How text for it should look.
    pub fn style(&self) -> Style {
        if self.is_styled() {
            Style::Coloured
        } else {
            Style::Plain
        }
    }

    pub fn json_line(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        // serde writes a few bytes at a time, which is slow through `dyn Write`.
        let mut buffered = BufWriter::new(self);
        serde_json::to_writer(&mut buffered, value)?;
        buffered.write_all(b"\n")?;
        buffered
            .into_inner()
            .map(drop)
            .map_err(io::IntoInnerError::into_error)
    }

    /// A failure to write here, with its remedy. An [`Error`] wrapped by `io::Error::other` comes
    /// out as it went in.
    pub fn error(&self, error: io::Error) -> Error {
        let path = self.path.as_deref().unwrap_or(Path::new("standard output"));
        error
            .downcast::<Error>()
            .unwrap_or_else(|error| write_error(path, error))
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush().map_err(|error| self.error(error))?;
        match self.stream {
            OutputStream::File(file) => file.into_parts().0.finish(),
            OutputStream::Spooled(spool) => {
                messages::dropped(
                    self.dropped,
                    ["snapshot", "snapshots"],
                    spool.get_ref().name(),
                );
                spool.get_ref().close();
                Ok(())
            }
            OutputStream::Stdout(_) | OutputStream::Unopened => Ok(()),
        }
    }

    fn has_room(&self) -> bool {
        match &self.stream {
            OutputStream::Spooled(spool) => spool.get_ref().has_room(),
            OutputStream::Stdout(_) | OutputStream::Unopened | OutputStream::File(_) => true,
        }
    }

    /// Lets whoever is watching standard output or a pipe see what has been written.
    fn show(&mut self) -> io::Result<()> {
        if matches!(
            self.stream,
            OutputStream::Stdout(_) | OutputStream::Spooled(_)
        ) {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn writer(&mut self) -> io::Result<&mut dyn Write> {
        if let (OutputStream::Unopened, Some(path)) = (&self.stream, &self.path) {
            let file = OutputFile::create(path).map_err(io::Error::other)?;
            self.stream = OutputStream::File(BufWriter::with_capacity(BUFFER, file));
        }
        match &mut self.stream {
            OutputStream::Stdout(stdout) => Ok(stdout),
            OutputStream::File(file) => Ok(file),
            OutputStream::Spooled(spool) => Ok(spool),
            OutputStream::Unopened => unreachable!("a file has a path, and was opened above"),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer()?.flush()
    }
}
