//! Where a signal comes from, and what it does to a process.

use libc::*;

use super::ProcStatus;

/// What a signal does to a process.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SignalAction {
    Handle,
    Ignore,
    Stop,
    Kill { dumps_core: bool },
}

impl SignalAction {
    /// What `signal` would do to a thread now. The default actions are from signal(7).
    pub(crate) fn of(tid: i32, signal: i32) -> Self {
        let status = ProcStatus::of(tid);
        if status.has_signal("SigCgt", signal) {
            return Self::Handle;
        }
        if status.has_signal("SigIgn", signal) {
            return Self::Ignore;
        }
        match signal {
            SIGCHLD | SIGCONT | SIGURG | SIGWINCH => Self::Ignore,
            SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU => Self::Stop,
            SIGQUIT | SIGILL | SIGTRAP | SIGABRT | SIGBUS | SIGFPE | SIGSEGV | SIGXCPU
            | SIGXFSZ | SIGSYS => Self::Kill { dumps_core: true },
            _ => Self::Kill { dumps_core: false },
        }
    }
}

/// A thread that is further than this below a handler's frame is on another stack.
pub(crate) const HANDLER_STACK_BYTES: u64 = 1 << 20;

/// Whether the signal tells of a bug, and would be a crash if it had no handler.
pub(crate) fn is_fault(signal: i32, code: i32) -> bool {
    signal == SIGABRT || (matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE) && code > 0)
}

/// Whether an instruction of the thread raised the signal. Only the kernel gives positive codes.
pub(crate) fn is_raised(info: &siginfo_t) -> bool {
    let is_fault = matches!(
        info.si_signo,
        SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS
    );
    is_fault && info.si_code > 0
}
