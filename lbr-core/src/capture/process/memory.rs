use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A traced process's memory, whatever its protection. It stays with the program that ran when it was opened.
#[derive(Debug)]
pub(crate) struct Memory(File);

impl Memory {
    pub(crate) fn open(tid: i32) -> io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{tid}/mem")).map(Self)
    }

    /// Reads up to the first unmapped byte, and returns how many were read.
    pub(crate) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read_at(buffer, address).unwrap_or(0)
    }

    pub(crate) fn read_word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address).map(|()| u64::from_ne_bytes(bytes))
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}
