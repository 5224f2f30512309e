//! What is kept of a thread for the triggers that are no probes.

use std::ops::Range;

use crate::engine::software::tracer::capture::Excerpt;
use crate::model::Snapshot;

#[derive(Default)]
pub(crate) struct SymptomState {
    /// The system call that it stands before or is in.
    pub(crate) call: Option<WatchedCall>,
    /// Calls that a handler has put off, each with the address of that handler's frame.
    pub(crate) calls_put_off: Vec<(u64, WatchedCall)>,
    /// What its debug registers are set to, in their order.
    pub(crate) watched: Vec<Range<u64>>,
    pub(crate) handled_fault: Option<Box<HandledFault>>,
}

/// A system call that is followed to its end, so that it is one hit however often it is restarted.
pub(crate) struct WatchedCall {
    pub(crate) pc: u64,
    pub(crate) args: [u64; 6],
    /// The index of the symptom that its return is a hit of, if that is waited for.
    pub(crate) symptom: Option<usize>,
    pub(crate) excerpt: Option<Excerpt>,
    /// When the kernel first entered it, by `CLOCK_MONOTONIC`.
    pub(crate) began_ns: Option<u64>,
}

/// A fault that went to a handler, and may yet be what the process dies of.
pub(crate) struct HandledFault {
    pub(crate) snapshot: Snapshot,
    pub(crate) pc: u64,
    pub(crate) sp: u64,
    /// The address of the handler's frame, from its start until it returns.
    pub(crate) context: Option<u64>,
}
