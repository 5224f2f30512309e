//! Another process's memory, through `/proc/TID/mem`.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

/// A traced process's memory, whatever its protection. It stays with the program that ran when it
/// was opened.
#[derive(Debug)]
pub(crate) struct ProcessMemory {
    bytes: File,
    kept_maps: Option<File>,
}

impl ProcessMemory {
    pub(crate) fn open(tid: i32) -> io::Result<Self> {
        let bytes = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{tid}/mem"))?;
        Ok(Self {
            bytes,
            kept_maps: None,
        })
    }

    /// Keeps the maps open too, since a process that stops being dumpable closes them to all but
    /// root.
    ///
    /// They can be read for as long as the thread is known to the kernel, as a main thread is until
    /// its process ends.
    pub(crate) fn keep_maps(&mut self, tid: i32) -> io::Result<()> {
        self.kept_maps = Some(File::open(format!("/proc/{tid}/maps"))?);
        Ok(())
    }

    /// The text of its maps; `tid` is any of its live threads.
    pub(crate) fn maps(&self, tid: i32) -> io::Result<Vec<u8>> {
        let fresh = super::read_maps(tid);
        let (Err(_), Some(mut kept)) = (&fresh, self.kept_maps.as_ref()) else {
            return fresh;
        };
        let mut text = Vec::new();
        kept.rewind()?;
        kept.read_to_end(&mut text)?;
        Ok(super::restore_moved_code(tid, &text))
    }

    /// Reads up to the first unmapped byte, and returns how many were read.
    pub(crate) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.bytes.read_at(buffer, address).unwrap_or(0)
    }

    /// Whether its program has ended or been replaced. A read then gives nothing, where one of an
    /// unmapped address would fail (`mem_rw` in fs/proc/base.c).
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.bytes.read_at(&mut [0], 0), Ok(0))
    }

    pub(crate) fn read_word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.bytes.read_exact_at(&mut bytes, address)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.bytes.write_all_at(bytes, address)
    }
}
