//! Memory straight from the kernel.
//!
//! In process, the translator runs while the traced code may be inside `malloc` and hold its locks.
//! So all of its tables live here, and it never calls the global allocator.

use std::alloc::Layout;
use std::ptr::{self, NonNull};

use allocator_api2::alloc::{AllocError, Allocator};

pub(super) const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// An allocator that maps each allocation by itself, for a few large tables.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PageAllocator;

pub(super) type PageVec<T> = allocator_api2::vec::Vec<T, PageAllocator>;
pub(super) type PageMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState, PageAllocator>;

pub(super) fn page_vec<T>() -> PageVec<T> {
    PageVec::new_in(PageAllocator)
}

/// As `extend_from_slice`, which for this `Vec` goes item by item.
pub(super) fn append<T: Copy>(vec: &mut PageVec<T>, items: &[T]) {
    vec.reserve(items.len());
    vec.spare_capacity_mut()[..items.len()].write_copy_of_slice(items);
    // SAFETY: that many were just written.
    unsafe { vec.set_len(vec.len() + items.len()) };
}

fn checked(address: *mut libc::c_void, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
    let start = NonNull::new(address.cast())
        .filter(|_| address != libc::MAP_FAILED)
        .ok_or(AllocError)?;
    if mapped_size(layout) >= HUGE_PAGE {
        // SAFETY: the advice changes no content.
        unsafe { libc::madvise(address, mapped_size(layout), libc::MADV_HUGEPAGE) };
    }
    Ok(NonNull::slice_from_raw_parts(start, layout.size()))
}

/// One huge page costs less than the faults for a quarter as much in small ones.
fn mapped_size(layout: Layout) -> usize {
    layout
        .size()
        .max(1)
        .next_multiple_of(if layout.size() > HUGE_PAGE / 4 {
            HUGE_PAGE
        } else {
            PAGE
        })
}

// SAFETY: each allocation is a mapping of its own, which lives until it is deallocated. No table
// needs more than a page's alignment.
unsafe impl Allocator for PageAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let (protection, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        let size = mapped_size(layout);
        // SAFETY: a new anonymous mapping disturbs nothing.
        checked(
            unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, -1, 0) },
            layout,
        )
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
        if old_size == new_size {
            return checked(start.as_ptr().cast(), new);
        }
        // SAFETY: the caller passes what `allocate` returned, and gives up the old pointer.
        checked(
            unsafe {
                libc::mremap(
                    start.as_ptr().cast(),
                    old_size,
                    new_size,
                    libc::MREMAP_MAYMOVE,
                )
            },
            new,
        )
    }
}
