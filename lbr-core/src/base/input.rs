//! What a reader reads: a file, bytes in memory or a stream.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

/// Something to [`read`](crate::format::read): a file, or a stream that is read only once.
pub struct Input<'a> {
    name: String,
    source: InputSource<'a>,
    progress: Arc<AtomicU64>,
    wants_call_stacks: bool,
    programs: Vec<PathBuf>,
}

enum InputSource<'a> {
    /// With its size.
    File(File, u64),
    Bytes(io::Cursor<&'a [u8]>),
    Stream(Box<dyn Read + 'a>),
}

impl<'a> Input<'a> {
    /// The file at `path`; `-` is standard input.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path == Path::new("-") {
            return Ok(Self::from_reader("standard input", io::stdin().lock()));
        }
        let name = path.display().to_string();
        let failed = |error: io::Error| {
            let remedy = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    "recordings are private to their owner: ask for access"
                }
                _ => "name a file from `lbr record`, `lbr snap -o` or `perf record -b`",
            };
            Error::io(format_args!("read {name}"), error).with_remedy(remedy)
        };
        let file = File::open(path).map_err(failed)?;
        let source = match file.metadata().map_err(failed)? {
            found if found.is_dir() => return Err(failed(io::ErrorKind::IsADirectory.into())),
            found if found.is_file() && found.len() > 0 => InputSource::File(file, found.len()),
            // Pipes have no size, and the files in `/proc` claim to be empty.
            _ => InputSource::Stream(Box::new(file)),
        };
        Ok(Self::new(name, source))
    }

    fn new(name: String, source: InputSource<'a>) -> Self {
        Self {
            name,
            source,
            progress: Arc::default(),
            wants_call_stacks: false,
            programs: Vec::new(),
        }
    }

    /// A recording in memory, which messages call `name`.
    pub fn from_bytes(name: impl Into<String>, bytes: &'a [u8]) -> Self {
        Self::new(name.into(), InputSource::Bytes(io::Cursor::new(bytes)))
    }

    /// A stream, which messages call `name`.
    pub fn from_reader(name: impl Into<String>, reader: impl Read + 'a) -> Self {
        Self::new(name.into(), InputSource::Stream(Box::new(reader)))
    }

    /// Accepts samples that have call stacks and no history of branches, which are otherwise an
    /// error.
    #[must_use]
    pub fn with_call_stacks(self) -> Self {
        Self {
            wants_call_stacks: true,
            ..self
        }
    }

    /// Names the programs that ran. Text without mmap lines needs them to place their fixed
    /// addresses.
    #[must_use]
    pub fn with_programs(self, programs: &[PathBuf]) -> Self {
        Self {
            programs: programs.into(),
            ..self
        }
    }

    pub(crate) fn programs(&self) -> &[PathBuf] {
        &self.programs
    }

    pub(crate) fn wants_call_stacks(&self) -> bool {
        self.wants_call_stacks
    }

    /// Copies a stream to a temporary file.
    pub(crate) fn make_seekable(&mut self) -> io::Result<()> {
        if let InputSource::Stream(stream) = &mut self.source {
            let mut file = tempfile::tempfile()?;
            let size = io::copy(stream, &mut file)?;
            file.rewind()?;
            self.source = InputSource::File(file, size);
        }
        Ok(())
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size in bytes, unless it is a stream.
    pub fn size(&self) -> Option<u64> {
        match &self.source {
            InputSource::File(_, size) => Some(*size),
            InputSource::Bytes(bytes) => Some(bytes.get_ref().len() as u64),
            InputSource::Stream(_) => None,
        }
    }

    /// Tells, on any thread, how many bytes have been read.
    pub fn progress(&self) -> impl Fn() -> u64 + Send + use<> {
        let progress = self.progress.clone();
        move || progress.load(Ordering::Relaxed)
    }

    pub(crate) fn read_error(&self, error: io::Error) -> Error {
        Error::io(format_args!("read {}", self.name), error)
    }

    /// Up to `length` of the first bytes, which reading then gives again.
    pub(crate) fn peek(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut head = Vec::new();
        self.take(length).read_to_end(&mut head)?;
        if let InputSource::Stream(stream) = &mut self.source {
            let rest = std::mem::replace(stream, Box::new(io::empty()));
            *stream = Box::new(io::Cursor::new(head.clone()).chain(rest));
            self.progress.store(0, Ordering::Relaxed);
        } else {
            self.rewind()?;
        }
        Ok(head)
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match &mut self.source {
            InputSource::File(file, _) => file.read(buffer),
            InputSource::Bytes(bytes) => bytes.read(buffer),
            InputSource::Stream(stream) => stream.read(buffer),
        }?;
        self.progress.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

impl Seek for Input<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match &mut self.source {
            InputSource::File(file, _) => file.seek(to),
            InputSource::Bytes(bytes) => bytes.seek(to),
            InputSource::Stream(_) => Err(io::ErrorKind::NotSeekable.into()),
        }?;
        self.progress.store(position, Ordering::Relaxed);
        Ok(position)
    }
}
