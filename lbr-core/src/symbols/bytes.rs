//! Bytes of a file that can be kept without borrowing it.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

/// A shared slice of a mapped file or of a buffer.
#[derive(Clone)]
pub(super) struct SharedBytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl SharedBytes {
    /// Maps a regular file. Paths come from recordings, so a pipe or a device is never opened.
    pub fn map(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        // SAFETY: the bytes are only parsed, with bounds checks. Linkers and package managers
        // replace a binary by a new file, which leaves this mapping as it is.
        Ok(Arc::new(unsafe { memmap2::Mmap::map(&File::open(path)?)? }).into())
    }

    /// `size` bytes from `start` on, if they are all there.
    pub fn slice(&self, start: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(start.try_into().ok()?)?;
        let end = start.checked_add(size.try_into().ok()?)?;
        (end <= self.range.end).then(|| Self {
            owner: self.owner.clone(),
            range: start..end,
        })
    }
}

impl From<Arc<memmap2::Mmap>> for SharedBytes {
    fn from(map: Arc<memmap2::Mmap>) -> Self {
        Self {
            range: 0..map.len(),
            owner: map,
        }
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(buffer: Vec<u8>) -> Self {
        Self {
            range: 0..buffer.len(),
            owner: Arc::new(buffer),
        }
    }
}

impl Default for SharedBytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}
