//! Which outputs can block, and so get a [`Spool`] while there is a target.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::OnceLock;

use lbr_core::Result;
use lbr_core::format::{OutputFile, write_error};

use super::spool::{self, Spool};

const STDOUT: i32 = 1;
const STDERR: i32 = 2;

/// Opens `path` with a spool, if it needs one. For a named pipe, that waits for a reader.
pub fn open(path: &Path) -> Result<Option<Spool>> {
    if !spool::is_enabled() || !fs::metadata(path).is_ok_and(|file| can_block(&file)) {
        return Ok(None);
    }
    let spool = Spool::for_file(path, OutputFile::create(path)?);
    spool.map(Some).map_err(|error| write_error(path, error))
}

fn can_block(file: &Metadata) -> bool {
    let is_null = fs::metadata("/dev/null").is_ok_and(|null| is_same(file, &null));
    !file.is_file() && !file.is_dir() && !is_null
}

/// The spool of standard output, if it needs one.
pub fn stdout() -> Option<Spool> {
    static SPOOL: OnceLock<Option<Spool>> = OnceLock::new();
    SPOOL
        .get_or_init(|| StandardStream::open(STDOUT)?.spool("standard output"))
        .clone()
}

/// The spool of standard error, if it needs one.
pub fn stderr() -> Option<Spool> {
    static SPOOL: OnceLock<Option<Spool>> = OnceLock::new();
    let start = || {
        let stderr = StandardStream::open(STDERR)?;
        // With a spool each, a message could land in the middle of a snapshot.
        if StandardStream::open(STDOUT)
            .is_some_and(|stdout| is_same(&stdout.metadata, &stderr.metadata))
        {
            return stdout();
        }
        stderr.spool("standard error")
    };
    SPOOL.get_or_init(start).clone()
}

/// A standard stream without the standard library's lock, which a blocked write would hold for
/// ever.
struct StandardStream {
    file: ManuallyDrop<File>,
    metadata: Metadata,
}

impl StandardStream {
    #[cfg(unix)]
    fn open(descriptor: i32) -> Option<Self> {
        // SAFETY: Rust's runtime sees to it that the standard descriptors are open, and this never
        // closes them.
        let file =
            ManuallyDrop::new(unsafe { <File as std::os::fd::FromRawFd>::from_raw_fd(descriptor) });
        Some(Self {
            metadata: file.metadata().ok()?,
            file,
        })
    }

    #[cfg(not(unix))]
    fn open(_: i32) -> Option<Self> {
        None
    }

    fn spool(self, name: &str) -> Option<Spool> {
        if !spool::is_enabled() || !can_block(&self.metadata) {
            return None;
        }
        // With no thread to be had, writing directly is better than not at all.
        Spool::for_standard_stream(name, self).ok()
    }
}

impl Write for StandardStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(unix)]
fn is_same(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

#[cfg(not(unix))]
fn is_same(_: &Metadata, _: &Metadata) -> bool {
    false
}
