//! A view of memory that both the host and the traced code use, perhaps at different addresses.

use std::arch::asm;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use super::pages::{HUGE_PAGE, PAGE};

/// From include/uapi/asm-generic/mman-common.h.
const MADV_COLLAPSE: i32 = 25;

/// A store is atomic if it stays within a cache line (Intel SDM vol. 3, "Guaranteed Atomic
/// Operations"). [`SharedMemory::patch`] keeps to this smaller line.
pub(super) const PATCH_LINE_BYTES: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(super) struct SharedMemory {
    /// Where we see it.
    host: *mut u8,
    /// Where the traced code sees it.
    guest: u64,
    len: usize,
}

// SAFETY: it is plain memory that belongs to no thread.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    /// # Safety
    /// `len` bytes at `host` must stay mapped and writable for as long as this view, or a part of
    /// it, is used.
    pub(super) unsafe fn new(host: *mut u8, guest: u64, len: usize) -> Self {
        Self { host, guest, len }
    }

    /// Where the traced code sees it.
    pub(super) fn addresses(&self) -> Range<u64> {
        self.guest..self.guest + self.len as u64
    }

    pub(super) fn address(&self) -> u64 {
        self.guest
    }

    /// The offset of one of its [`addresses`](Self::addresses).
    pub(super) fn offset_of(&self, address: u64) -> Option<usize> {
        self.addresses()
            .contains(&address)
            .then(|| (address - self.guest) as usize)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Splits off and returns the first `len` bytes.
    pub(super) fn take(&mut self, len: usize) -> Self {
        let first = Self {
            host: self.pointer(0, len),
            guest: self.guest,
            len,
        };
        *self = Self {
            host: self.host.wrapping_add(len),
            guest: self.guest + len as u64,
            len: self.len - len,
        };
        first
    }

    #[inline]
    fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset <= self.len && len <= self.len - offset,
            "access outside shared memory"
        );
        self.host.wrapping_add(offset)
    }

    #[inline]
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checks the bounds, and `bytes` is never part of shared memory.
        unsafe {
            self.pointer(offset, bytes.len())
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
    }

    /// Has the kernel provide these pages now, which costs much less than a fault for each. Older
    /// kernels decline.
    pub(super) fn populate(&self, offsets: Range<usize>) {
        // SAFETY: `pointer` checks the bounds, and the advice changes no content.
        unsafe {
            libc::madvise(
                self.pointer(offsets.start, offsets.len()).cast(),
                offsets.len(),
                libc::MADV_POPULATE_WRITE,
            )
        };
    }

    /// Asks for these huge pages to be made, of what is there and of zeros. The kernel may decline,
    /// and does before Linux 6.1, but not for its settings on huge pages (madvise(2)).
    pub(super) fn use_huge_pages(&self, offsets: Range<usize>) {
        // It makes none out of nothing.
        for start in offsets.clone().step_by(HUGE_PAGE) {
            self.populate(start..start + PAGE);
        }
        let start = self.pointer(offsets.start, offsets.len());
        // SAFETY: `pointer` checks the bounds, and the advice changes no content.
        unsafe { libc::madvise(start.cast(), offsets.len(), MADV_COLLAPSE) };
    }

    /// Changes four bytes of code that may be running, which must not straddle a multiple of
    /// [`PATCH_LINE_BYTES`].
    pub(super) fn patch(&self, offset: usize, value: u32) {
        let field = self.pointer(offset, size_of_val(&value));
        // SAFETY: `pointer` checks the bounds. Assembly makes sure that it is one store, aligned or
        // not.
        unsafe { asm!("mov [{}], {:e}", in(reg) field, in(reg) value, options(nostack)) };
    }

    /// The word at `offset`, which running code may use at the same time.
    pub(super) fn word(&self, offset: usize) -> &AtomicU64 {
        let word = self.pointer(offset, 8).cast::<u64>();
        assert!(word.is_aligned());
        // SAFETY: in bounds and aligned.
        unsafe { AtomicU64::from_ptr(word) }
    }

    /// All of it, as records.
    ///
    /// # Safety
    /// Any bits must be a valid `T`, and nothing else may use the memory while the slice lives.
    pub(super) unsafe fn records<T>(&mut self) -> &mut [T] {
        assert!(self.host.cast::<T>().is_aligned());
        // SAFETY: passed on to the caller.
        unsafe { std::slice::from_raw_parts_mut(self.host.cast(), self.len / size_of::<T>()) }
    }
}
