//! The code that a capturing thread runs, and what a signal's handler needs to find its place in
//! it.

use std::cell::Cell;

use super::failure::CaptureFailure;
use super::gate::GateLayout;
use super::spawn::SpawnStubs;
use crate::engine::software::area::ThreadArea;
use crate::engine::software::translator::Translator;

/// Where the branch into the closure comes from.
pub(super) const START_PC: u64 = 0;

thread_local! {
    /// The cache that this thread is capturing in, except while the engine's own code runs.
    pub(super) static RUNNING: Cell<*mut ThreadCache> = const { Cell::new(std::ptr::null_mut()) };
}

/// A code cache with its routines, and the state of the one thread that runs in it.
pub(super) struct ThreadCache {
    pub(super) translator: Translator,
    pub(super) routines: GateLayout,
    pub(super) spawn_stubs: SpawnStubs,

    pub(super) area: ThreadArea,
    /// How many captures have begun in it.
    pub(super) captures: u64,
    /// Set from a signal until the thread is back in the cache.
    pub(super) detour: Option<SignalDetour>,
    /// Set once an exit has sent the thread on natively, with the address at which it did.
    pub(super) failure: Option<(CaptureFailure, u64)>,
}

/// A thread's way out of the cache for a signal handler, and back.
#[derive(Clone, Copy)]
pub(super) struct SignalDetour {
    /// The instruction that was to run next.
    pub(super) from: u64,
    /// The one that is to run next now, which differs if the handler changed its context.
    pub(super) to: u64,
}
