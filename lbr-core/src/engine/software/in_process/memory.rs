//! Reading this process's code and mapping memory in it, for the translator. Nothing here uses the
//! global allocator.

use std::ffi::c_void;
use std::io;

use super::own_process::this_thread;
use crate::engine::software::pages::{PAGE, PageVec, append, page_vec};
use crate::engine::software::regions::place_near;
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::translator::{ProbeCall, TranslatorHost};
use crate::linux::process::MapsLine;

const ARENA_BYTES: usize = 32 << 20;
/// How often another thread may take the place that we chose, before any place will do.
const PLACEMENT_ATTEMPTS: usize = 64;

/// Maps zeroed memory, at `address` if that is free.
pub(super) fn map(address: Option<u64>, len: usize, executable: bool) -> io::Result<SharedMemory> {
    let mut protection = libc::PROT_READ | libc::PROT_WRITE;
    if executable {
        protection |= libc::PROT_EXEC;
    }
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let hint = address.unwrap_or(0) as *mut c_void;

    // SAFETY: without `MAP_FIXED`, the address is only a hint.
    let start = unsafe { libc::mmap(hint, len, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping lives until `unmap`.
    Ok(unsafe { SharedMemory::new(start.cast(), start as u64, len) })
}

/// # Safety
/// It came from [`map`], and nothing uses it any more.
pub(super) unsafe fn unmap(memory: SharedMemory) {
    // SAFETY: passed on to the caller.
    unsafe { libc::munmap(memory.address() as *mut c_void, memory.len()) };
}

/// The translator's host.
pub(super) struct InProcessHost {
    maps: PageVec<u8>,
    restored_maps: PageVec<u8>,
    pub(super) full_arenas: PageVec<SharedMemory>,
}

impl InProcessHost {
    pub(super) fn new() -> Self {
        Self {
            maps: page_vec(),
            restored_maps: page_vec(),
            full_arenas: page_vec(),
        }
    }

    /// The maps, with code that was moved onto huge pages shown as its file's.
    pub(super) fn read_code_maps(&mut self) -> io::Result<&[u8]> {
        self.read_maps()?;
        self.restored_maps.clear();
        MapsLine::write_restored(this_thread().tid as i32, &self.maps, |bytes| {
            append(&mut self.restored_maps, bytes)
        });
        Ok(&self.restored_maps)
    }

    fn read_maps(&mut self) -> io::Result<&[u8]> {
        self.maps.clear();
        // SAFETY: the path is a C string, each read stays inside the vector, and the descriptor is
        // our own.
        unsafe {
            let file = libc::open(
                c"/proc/thread-self/maps".as_ptr(),
                libc::O_RDONLY | libc::O_CLOEXEC,
            );
            if file == -1 {
                return Err(io::Error::last_os_error());
            }
            loop {
                let len = self.maps.len();
                self.maps.resize(len + PAGE, 0);
                let read = libc::read(file, self.maps[len..].as_mut_ptr().cast(), PAGE);
                self.maps.truncate(len + read.max(0) as usize);
                if read <= 0 {
                    libc::close(file);
                    return Ok(&self.maps);
                }
            }
        }
    }

    /// Maps executable memory within reach of `near`, if other threads leave the place free for a
    /// moment.
    pub(super) fn map_near(&mut self, near: u64, len: usize) -> io::Result<SharedMemory> {
        for _ in 0..PLACEMENT_ATTEMPTS {
            let Some(address) = place_near(self.read_maps()?, near, len) else {
                break;
            };
            let memory = map(Some(address), len, true)?;
            if memory.address() == address {
                return Ok(memory);
            }
            // SAFETY: just mapped, and not used.
            unsafe { unmap(memory) };
        }
        map(None, len, true)
    }
}

impl TranslatorHost for InProcessHost {
    type Error = io::Error;

    fn read_page(&self, address: u64, page: &mut [u8], is_executable: bool) -> bool {
        if is_executable {
            // SAFETY: the page is mapped as code, which on x86 can be read.
            unsafe {
                page.as_mut_ptr()
                    .copy_from(address as *const u8, page.len())
            };
            return true;
        }

        // It may not be mapped, so the kernel must read it for us.
        let to = libc::iovec {
            iov_base: page.as_mut_ptr().cast(),
            iov_len: page.len(),
        };
        let from = libc::iovec {
            iov_base: address as *mut c_void,
            iov_len: page.len(),
        };
        // SAFETY: the kernel checks the source, and the destination is `page`.
        unsafe {
            libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) == page.len() as isize
        }
    }

    fn probes(&self) -> &[ProbeCall] {
        &[]
    }

    fn map_arena(&mut self, near: u64) -> io::Result<SharedMemory> {
        self.map_near(near, ARENA_BYTES)
    }

    fn arena_is_full(&mut self, arena: SharedMemory) {
        self.full_arenas.push(arena);
    }
}
