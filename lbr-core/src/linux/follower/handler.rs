//! What the follower tells an engine, and what an engine can answer.

use std::process::ExitStatus;

use super::{Errand, ThreadStop};
use crate::linux::process::Tracee;

/// The part of a capture that is particular to one engine. No method may wait for a traced thread.
pub(crate) trait StopHandler: Send {
    /// This is a process that was launched or attached to.
    fn on_root(&mut self, pid: i32);

    /// A thread of a running process has been seized, and runs on. Returns whether to stop it.
    fn on_seized(&mut self, pid: i32, tracee: Tracee) -> bool;

    /// A thread of the process `pid` is stopped. The first stop of a new one is `Interrupted` or
    /// `JobControl`.
    fn on_stop(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> Next;

    /// Whether a thread on [`Errand::Step`], which now stands at `address`, has gone far enough.
    fn has_arrived(&mut self, _tracee: Tracee, _address: u64) -> bool {
        true
    }

    /// A process has replaced its program, which has ended all its threads. [`ThreadStop::Started`]
    /// comes next.
    fn on_exec(&mut self, pid: i32);

    /// A thread is at its last stop, where its registers and memory can still be read. Not every
    /// thread makes one.
    fn on_exiting(&mut self, tracee: Tracee);

    /// A thread has ended with `status`, or has been lost in some other way. This is not called for
    /// one that the engine has let go.
    fn on_gone(&mut self, tid: i32, status: Option<ExitStatus>);

    /// Called about every 10 ms.
    fn on_tick(&mut self);

    /// Whether the engine wants the capture to end.
    fn has_enough(&self) -> bool;

    /// The capture is over. From now on, each stop should bring its thread nearer to
    /// [`Next::Leave`].
    fn wind_down(&mut self);

    /// Whether its threads could run on without it, so that the end need not wait for one that does
    /// not stop.
    fn threads_run_natively(&self) -> bool;
}

/// How far a resumed thread may go before it stops again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Until a signal or an event stops it.
    Free,
    /// Until it enters or leaves a system call.
    ToSyscall,
    /// Until it enters a system call, which is then not made.
    ToSkippedSyscall,
    /// One instruction, or up to the first one of a signal's handler.
    Step,
}

/// What a stopped thread does next. A `signal` is delivered unless it is 0.
#[derive(Debug)]
pub(crate) enum Next {
    /// It runs, but first makes any stop that it owes.
    Run { pace: Pace, signal: i32 },
    /// It runs on to a stop that is sure to come, and that another interrupt would only put off.
    RunUndisturbed { pace: Pace },
    /// It stays in its job-control stop.
    Listen,
    /// It does something for the engine, and comes back with [`ThreadStop::Errand`].
    Errand(Errand),
    /// It stays where it is until [`ThreadStop::Turn`].
    Wait,
    /// It is let go together with its `company`, so that none of them finds another still traced.
    Leave { company: Company, signal: i32 },
    /// It is about to trace some of its `company` itself, so it is let go after them.
    LeaveLast { company: Company },
    /// It is let go now.
    Detach { signal: i32 },
    /// It has been killed, which the kernel reports next.
    Dying,
}

impl Next {
    /// It runs until something stops it.
    pub(crate) fn run_freely(signal: i32) -> Self {
        Self::Run {
            pace: Pace::Free,
            signal,
        }
    }
}

/// The threads that are let go together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Company {
    ItsProcess,
    All,
}
