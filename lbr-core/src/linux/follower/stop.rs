//! The stops of a thread that an engine hears of.

/// Why a thread is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadStop {
    /// It is at the first instruction of a new program.
    Started,
    /// It is new, was interrupted, or was woken by `SIGCONT`.
    Interrupted,
    /// Job control has stopped its process.
    JobControl,
    /// This signal is about to be delivered.
    Signal(i32),
    /// It is entering or leaving a system call.
    Syscall,
    /// It has made this thread or process, and is still inside the call, so it can only run on.
    Spawned(Option<i32>),
    /// It is back from an errand.
    Errand(ErrandEnd),
    /// It was told to wait, and other threads have got on since.
    Turn,
}

/// How an errand went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrandEnd {
    /// It ended with this in `rax`.
    Done(u64),
    /// It faulted, or took too long.
    Failed,
}
