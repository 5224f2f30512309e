//! What a capture must know of this process: its modules, its unloaded libraries and its `gs`.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::engine::in_process::modules;
use crate::engine::software::locator::BranchLocator;
use crate::engine::software::memory_calls::{ARCH_GET_GS, ARCH_SET_GS};
use crate::engine::software::regions::CodeRegions;
use crate::linux::process::ModuleFinder;
use crate::model::ThreadId;

pub(super) fn this_thread() -> ThreadId {
    ThreadId {
        pid: std::process::id(),
        // SAFETY: no preconditions.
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
        // Every library has the same count, so stop here.
        1
    }

    let mut count = 0u64;
    // SAFETY: `first` writes only to `count`.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

thread_local! {
    /// The base that we last gave `gs` on this thread, which spares most captures a system call.
    static GS_BASE: Cell<u64> = const { Cell::new(0) };
}

/// Points this thread's `gs` at an engine's slots. Fails if the program has a use for it.
pub(super) fn claim_gs(slots: u64) -> bool {
    /// Every base that we have set, since a new thread inherits its parent's.
    static OURS: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    if GS_BASE.get() == slots {
        return true;
    }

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
    true
}

/// The program may be about to change `gs`, so the next capture must look at it again.
pub(super) fn forget_gs() {
    GS_BASE.set(0);
}
