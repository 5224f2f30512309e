//! Memory straight from the kernel.
//!
//! In process, the translator runs while the traced code may be inside `malloc` and hold its locks.
//! So all of its tables live here, and it never calls the global allocator.

use std::alloc::Layout;
use std::ptr::{self, NonNull};

use allocator_api2::alloc::{AllocError, Allocator};

pub(super) const PAGE: usize = 4096;
pub(super) const HUGE_PAGE: usize = 2 << 20;

pub(super) fn is_in_same_page(first: u64, second: u64) -> bool {
    first / PAGE as u64 == second / PAGE as u64
}

/// An allocator that maps each allocation by itself, for a few large tables.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PageAllocator;

pub(super) type PageVec<T> = allocator_api2::vec::Vec<T, PageAllocator>;
pub(super) type PageMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState, PageAllocator>;

pub(super) fn page_vec<T>() -> PageVec<T> {
    PageVec::new_in(PageAllocator)
}

pub(super) fn filled_page_vec<T: Clone>(item: T, len: usize) -> PageVec<T> {
    allocator_api2::vec::from_elem_in(item, len, PageAllocator)
}

/// As `extend_from_slice`, which for this `Vec` goes item by item.
pub(super) fn append<T: Copy>(vec: &mut PageVec<T>, items: &[T]) {
    vec.reserve(items.len());
    vec.spare_capacity_mut()[..items.len()].write_copy_of_slice(items);
    // SAFETY: that many were just written.
    unsafe { vec.set_len(vec.len() + items.len()) };
}

/// Turns what `mmap` or `mremap` returned into an allocation, on huge pages if it is large.
fn allocation_at(address: *mut libc::c_void, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
    if address == libc::MAP_FAILED {
        return Err(AllocError);
    }
    let start = NonNull::new(address.cast()).ok_or(AllocError)?;
    if mapped_size(layout) >= HUGE_PAGE {
        // SAFETY: the advice changes no content.
        unsafe { libc::madvise(address, mapped_size(layout), libc::MADV_HUGEPAGE) };
    }
    Ok(NonNull::slice_from_raw_parts(start, layout.size()))
}

/// One huge page costs less than the faults for a quarter as much in small ones.
fn mapped_size(layout: Layout) -> usize {
    let page = if layout.size() > HUGE_PAGE / 4 {
        HUGE_PAGE
    } else {
        PAGE
    };
    layout.size().max(1).next_multiple_of(page)
}

// SAFETY: each allocation is a mapping of its own, which lives until it is deallocated. No table
// needs more than a page's alignment.
unsafe impl Allocator for PageAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let size = mapped_size(layout);
        // SAFETY: a new anonymous mapping disturbs nothing.
        let address = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, -1, 0) };
        allocation_at(address, layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.allocate(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller passes what `allocate` returned.
        unsafe { libc::munmap(start.as_ptr().cast(), mapped_size(layout)) };
    }

    unsafe fn grow(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        let (old_size, new_size) = (mapped_size(old), mapped_size(new));
        let mut address = start.as_ptr().cast();
        if old_size != new_size {
            // SAFETY: the caller passes what `allocate` returned, and gives up the old pointer.
            address = unsafe { libc::mremap(address, old_size, new_size, libc::MREMAP_MAYMOVE) };
        }
        allocation_at(address, new)
    }
}
