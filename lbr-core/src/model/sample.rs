//! A branch stack that was taken by a counter or a clock, and not by a trigger.

use std::sync::Arc;

use super::{Address, Branch, Removed, ThreadId};

/// A branch stack that the hardware took when a counter overflowed, or a burst of the software
/// engine.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The counter's name, such as `cycles` or `cpu_atom/cycles/`.
    pub event: Option<Arc<str>>,
    /// When.
    pub time_ns: Option<u64>,
    /// The thread's name.
    pub comm: Option<Arc<str>>,
    /// The thread.
    pub thread: Option<ThreadId>,
    /// The CPU.
    pub cpu: Option<u32>,
    /// The instruction at which the counter overflowed.
    pub ip: Option<Address>,
    /// The call stack, innermost first, where one was recorded.
    pub stack: Option<Arc<[Address]>>,
    /// Only some kinds were recorded, so code did not run straight between two entries.
    pub filtered: bool,
    /// Oldest first.
    pub branches: Vec<Branch>,
    /// What cleaning took out, oldest first.
    pub removed: Vec<Removed>,
    /// How many more samples were just like it, where the file gives them as one.
    pub repeats: u64,
}

impl Sample {
    /// How many samples it stands for.
    pub fn times(&self) -> u64 {
        self.repeats.saturating_add(1)
    }
}
