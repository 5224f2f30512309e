//! This process's memory and modules.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::engine::in_process::modules;
use crate::engine::software::locator::BranchLocator;
use crate::engine::software::memory_calls::{ARCH_GET_GS, ARCH_SET_GS};
use crate::engine::software::pages::{PAGE, PageVec, append, page_vec};
use crate::engine::software::regions::{CodeRegions, place_near};
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::translator::{ProbeCall, TranslatorHost};
use crate::linux::process::{MapsLine, ModuleFinder};
use crate::model::ThreadId;

const ARENA_BYTES: usize = 32 << 20;

pub(super) fn this_thread() -> ThreadId {
    // SAFETY: no preconditions.
    ThreadId {
        pid: std::process::id(),
        tid: unsafe { libc::gettid() } as u32,
    }
}

/// Identifies the modules of new regions. It allocates, so it runs after the trace.
pub(super) fn catch_up(locator: &mut BranchLocator, regions: &CodeRegions) {
    static FINDER: LazyLock<Mutex<ModuleFinder>> =
        LazyLock::new(|| ModuleFinder::new(modules().clone()).into());
    if locator.is_behind(regions) {
        let mut finder = FINDER.lock().unwrap_or_else(PoisonError::into_inner);
        locator.catch_up(regions, &mut finder, this_thread(), |_, _| {});
    }
}

/// How many libraries have been unloaded so far.
pub(super) fn unloads() -> u64 {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, count: *mut c_void) -> i32 {
        // SAFETY: the C library passes a valid description, and our own pointer.
        unsafe { *count.cast() = (*info).dlpi_subs };
        1
    }
    let mut count = 0u64;
    // SAFETY: `first` writes only to `count`.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

thread_local! {
    static GS_BASE: Cell<u64> = const { Cell::new(0) };
}

/// Points this thread's `gs` at an engine's slots. Fails if the program has a use for it.
pub(super) fn claim_gs(slots: u64) -> bool {
    /// Every base that we have set, since a new thread inherits its parent's.
    static OURS: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    if GS_BASE.get() != slots {
        let mut ours = OURS.lock().unwrap_or_else(PoisonError::into_inner);
        let mut old = 0u64;
        // SAFETY: `old` is valid for the write.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_GET_GS, &raw mut old) };
        if old != 0 && !ours.contains(&old) {
            return false;
        }
        if !ours.contains(&slots) {
            ours.push(slots);
        }
        // SAFETY: nothing else on this thread uses gs.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, slots) };
        GS_BASE.set(slots);
    }
    true
}

/// The program may be about to change `gs`, so the next capture must look at it again.
pub(super) fn forget_gs() {
    GS_BASE.set(0);
}

/// Maps zeroed memory for good, at `address` if that is free.
pub(super) fn map(address: Option<u64>, len: usize, executable: bool) -> io::Result<SharedMemory> {
    let protection =
        libc::PROT_READ | libc::PROT_WRITE | if executable { libc::PROT_EXEC } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: without `MAP_FIXED`, the address is only a hint. The mapping lives until `unmap`.
    unsafe {
        let start = libc::mmap(
            address.unwrap_or(0) as *mut c_void,
            len,
            protection,
            flags,
            -1,
            0,
        );
        if start == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(SharedMemory::new(start.cast(), start as u64, len))
        }
    }
}

/// # Safety
/// It came from [`map`], and nothing uses it any more.
pub(super) unsafe fn unmap(memory: SharedMemory) {
    // SAFETY: passed on to the caller.
    unsafe { libc::munmap(memory.address() as *mut c_void, memory.len()) };
}

/// The translator's host. Nothing in it uses the global allocator.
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
        for _ in 0..64 {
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
