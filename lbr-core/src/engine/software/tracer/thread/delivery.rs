//! A signal on its way to the program.

use libc::*;

use crate::engine::software::remote::abi::AUDIT_ARCH_X86_64;
use crate::linux::process::{SignalAction, is_raised};

/// A signal on its way to a handler, or to ending the process.
#[derive(Clone, Copy)]
pub(crate) struct SignalDelivery {
    info: SignalWords,
    pub(crate) action: SignalAction,
    /// Where the signal found the thread.
    found_at: u64,
    /// It need not wait for the instruction after a probe.
    pub(crate) is_due: bool,
}

/// A `siginfo_t` as plain words, which unlike it can be changed and sent between threads. Its
/// layout is in include/uapi/asm-generic/siginfo.h.
type SignalWords = [u64; 16];
/// The words of `si_signo` and of `si_code`.
const NUMBER_WORD: usize = 0;
const CODE_WORD: usize = 1;
/// The word that holds a fault's address: of the data or, for some signals, of the instruction.
/// For a signal that was sent, its low half is `si_pid`.
const ADDRESS_WORD: usize = 2;
/// For `SIGSYS`, the word of `si_syscall` and, above it, `si_arch`.
const SYSCALL_WORD: usize = 3;
/// The `si_code` of a system call that was dispatched.
const SYS_USER_DISPATCH: u64 = 2;

impl SignalDelivery {
    pub(crate) fn new(info: siginfo_t, action: SignalAction, found_at: u64) -> Self {
        // SAFETY: `siginfo_t` is 128 bytes of integers.
        let words = unsafe { std::mem::transmute::<siginfo_t, SignalWords>(info) };
        Self {
            info: words,
            action,
            found_at,
            is_due: action != SignalAction::Handle || is_raised(&info),
        }
    }

    /// The `SIGSYS` for a dispatched call that ends at `after`, as `trigger_sigsys` in
    /// kernel/entry/syscall_user_dispatch.c makes it.
    pub(crate) fn of_dispatched_call(number: i64, after: u64) -> Self {
        let mut info = SignalWords::default();
        info[NUMBER_WORD] = SIGSYS as u64;
        info[CODE_WORD] = SYS_USER_DISPATCH;
        info[ADDRESS_WORD] = after;
        info[SYSCALL_WORD] = u64::from(AUDIT_ARCH_X86_64) << u32::BITS | u64::from(number as u32);
        Self {
            info,
            action: SignalAction::Handle,
            found_at: after,
            is_due: true,
        }
    }

    pub(crate) fn info(&self) -> siginfo_t {
        // SAFETY: `siginfo_t` is 128 bytes of integers.
        unsafe { std::mem::transmute::<SignalWords, siginfo_t>(self.info) }
    }

    pub(crate) fn fault_address(&self) -> Option<u64> {
        let info = self.info();
        (is_raised(&info) && info.si_code != SI_KERNEL).then_some(self.info[ADDRESS_WORD])
    }

    /// The process that has sent it, if one has.
    pub(crate) fn sender(&self) -> Option<u32> {
        let info = self.info();
        let has_sender =
            matches!(info.si_code, SI_USER | SI_TKILL | SI_QUEUE) || info.si_signo == SIGCHLD;
        has_sender.then_some(self.info[ADDRESS_WORD] as u32)
    }

    /// If the signal names the instruction in the cache, has it name the program's own, at `pc`.
    pub(crate) fn show_own_address(&mut self, pc: u64) {
        if self.fault_address() == Some(self.found_at) {
            self.info[ADDRESS_WORD] = pc;
        }
    }
}
