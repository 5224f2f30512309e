//! A signal on its way to the program, and what it will do there.

use crate::linux::process::ProcStatus;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SignalAction {
    Handle,
    Ignore,
    Stop,
    Kill { dumps_core: bool },
}

/// A signal on its way to a handler, or to ending the process.
#[derive(Clone, Copy)]
pub(crate) struct SignalDelivery {
    pub(crate) info: SignalInfo,
    pub(crate) action: SignalAction,
    /// Where the signal found the thread.
    pub(crate) found_at: u64,
    /// It need not wait for the instruction after a probe.
    pub(crate) is_due: bool,
}

/// A `siginfo_t`, as plain words.
pub(crate) type SignalInfo = [u64; 16];
/// The word that holds a fault's address: of the data or, for some signals, of the instruction.
pub(crate) const FAULT_ADDRESS: usize = 2;

impl SignalDelivery {
    pub(crate) fn new(info: libc::siginfo_t, action: SignalAction, found_at: u64) -> Self {
        // SAFETY: `siginfo_t` is 128 bytes of integers.
        let words = unsafe { std::mem::transmute::<libc::siginfo_t, SignalInfo>(info) };
        Self {
            info: words,
            action,
            found_at,
            is_due: action != SignalAction::Handle || is_raised(&info),
        }
    }

    pub(crate) fn info(&self) -> libc::siginfo_t {
        // SAFETY: as above.
        unsafe { std::mem::transmute::<SignalInfo, libc::siginfo_t>(self.info) }
    }

    pub(crate) fn fault_address(&self) -> Option<u64> {
        let info = self.info();
        (is_raised(&info) && info.si_code != libc::SI_KERNEL).then_some(self.info[FAULT_ADDRESS])
    }
}

/// Whether an instruction of the thread raised the signal.
pub(crate) fn is_raised(info: &libc::siginfo_t) -> bool {
    use libc::*;
    matches!(
        info.si_signo,
        SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS
    ) && info.si_code > 0
}

pub(crate) fn action(tid: i32, number: i32) -> SignalAction {
    use libc::*;
    let status = ProcStatus::of(tid);
    match number {
        _ if status.has_signal("SigCgt", number) => SignalAction::Handle,
        _ if status.has_signal("SigIgn", number) => SignalAction::Ignore,
        SIGCHLD | SIGCONT | SIGURG | SIGWINCH => SignalAction::Ignore,
        SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU => SignalAction::Stop,
        SIGQUIT | SIGILL | SIGTRAP | SIGABRT | SIGBUS | SIGFPE | SIGSEGV | SIGXCPU | SIGXFSZ
        | SIGSYS => SignalAction::Kill { dumps_core: true },
        _ => SignalAction::Kill { dumps_core: false },
    }
}
