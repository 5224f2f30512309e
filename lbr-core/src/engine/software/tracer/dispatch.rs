//! Syscall user dispatch, with which emulators and sandboxes turn the calls from some of their code
//! into `SIGSYS`.
//!
//! The kernel decides by the call's address, which translation changes, so lbr decides in its
//! place. The rules are in Documentation/admin-guide/syscall-user-dispatch.rst and
//! kernel/entry/syscall_user_dispatch.c.

use super::halt::Attempt;
use super::process::{Process, Sequel};
use super::signals::{Action, Delivery, action};
use super::syscalls::syscall_arguments;
use super::thread::{Stopped, Task};
use crate::linux::follower::Next;
use crate::linux::process::{SYSCALL_BYTES, Tracee, signal_bit};

pub(super) const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const MODE_OFF: u64 = 0;
const MODE_ON: u64 = 1;
/// Newer kernels' mode for a range whose calls are the only ones dispatched.
const MODE_INCLUSIVE: u64 = 2;
const SELECTOR_ALLOWS: u8 = 0;
const SELECTOR_BLOCKS: u8 = 1;
/// The `si_code`.
const SYS_USER_DISPATCH: u64 = 2;
const AUDIT_ARCH_X86_64: u64 = 0xc000_003e;

/// One thread's settings. Neither its children nor its next program inherit them.
#[derive(Clone, Copy)]
pub(super) struct Dispatch {
    /// The calls that always go to the kernel end within `len` bytes from `start`, which may wrap
    /// around.
    start: u64,
    len: u64,
    /// The address of the byte that says whether the others do, or 0.
    selector: u64,
}

impl Dispatch {
    /// Takes the settings of a running thread from the kernel.
    pub(super) fn take_over(tracee: Tracee) -> Option<Self> {
        let [mode, selector, start, len] = tracee.dispatch_settings().ok()?;
        (mode != MODE_OFF && tracee.set_dispatch_settings([MODE_OFF, 0, 0, 0]).is_ok()).then_some(
            Self {
                start,
                len,
                selector,
            },
        )
    }

    /// Undoes [`take_over`](Self::take_over).
    pub(super) fn put_back(self, tracee: Tracee) -> std::io::Result<()> {
        let (mode, start, len) = self.mode_and_range();
        tracee.set_dispatch_settings([mode, self.selector, start, len])
    }

    /// Adds the chore of handing them to the kernel, which works on any that has them. No other
    /// chore can follow.
    pub(super) fn give_back(self, process: &mut Process, tid: i32) {
        let (mode, start, len) = self.mode_and_range();
        let args = [
            PR_SET_SYSCALL_USER_DISPATCH as u64,
            mode,
            start,
            len,
            self.selector,
        ];
        process.add_syscall(tid, libc::SYS_prctl, &args, Sequel::Nothing);
    }

    /// The kernel keeps an inclusive range as the rest of memory, and takes it back only as it was
    /// given.
    fn mode_and_range(self) -> (u64, u64, u64) {
        match self.start.checked_add(self.len) {
            Some(_) => (MODE_ON, self.start, self.len),
            None => (
                MODE_INCLUSIVE,
                self.start.wrapping_add(self.len),
                self.len.wrapping_neg(),
            ),
        }
    }
}

impl Stopped<'_, '_> {
    /// Deals with the `prctl` that sets it, unless that can go to the kernel.
    pub(super) fn set_dispatch(&mut self, args: [u64; 6]) -> Attempt<Option<Next>> {
        let [_, mode, start, len, selector, _] = args;
        let is_valid_range = start == 0 || start.wrapping_add(len) > start;
        match mode {
            _ if !self.space.process.filters.allow(libc::SYS_prctl, args) => {}
            MODE_OFF if [start, len, selector] == [0; 3] => self.thread.dispatch = None,
            MODE_ON if is_valid_range => {
                self.thread.dispatch = Some(Dispatch {
                    start,
                    len,
                    selector,
                });
                self.space.translator.watch_every_syscall();
                return self.skip_syscall(0).map(Some);
            }
            MODE_OFF | MODE_ON => {}
            _ => {
                return self
                    .refuse("dispatches system calls in a mode that lbr does not know")
                    .map(Some);
            }
        }
        Ok(None)
    }

    /// Raises `SIGSYS` if the call that the thread stands before is to be dispatched.
    pub(super) fn dispatch_syscall(&mut self) -> Attempt<Option<Next>> {
        let after = self.thread.registers.rip + SYSCALL_BYTES;
        let Some(dispatch) = self.thread.dispatch else {
            return Ok(None);
        };
        if after.wrapping_sub(dispatch.start) < dispatch.len {
            return Ok(None);
        }
        let mut selector = [SELECTOR_BLOCKS];
        let is_readable = dispatch.selector == 0
            || self
                .space
                .process
                .memory
                .read(dispatch.selector, &mut selector)
                == 1;
        if selector == [SELECTOR_ALLOWS] {
            return Ok(None);
        }

        let tracee = self.thread.tracee;
        let is_handled = action(tracee.0, libc::SIGSYS) == Action::Handle
            && tracee.signal_mask()? & signal_bit(libc::SIGSYS) == 0;
        if !is_readable || selector != [SELECTOR_BLOCKS] || !is_handled {
            // The kernel is about to end the process, and is left to do so.
            self.let_process_go(None);
            return self.release().map(Some);
        }

        let (number, _) = syscall_arguments(&self.thread.registers);
        let mut info = [0u64; 16];
        info[..4].copy_from_slice(&[
            libc::SIGSYS as u64,
            SYS_USER_DISPATCH,
            after,
            AUDIT_ARCH_X86_64 << 32 | u64::from(number as u32),
        ]);
        // SAFETY: `siginfo_t` is 128 bytes of integers.
        let info = unsafe { std::mem::transmute::<[u64; 16], libc::siginfo_t>(info) };
        self.pass_syscall_instruction();
        self.pursue(Task::Deliver(Delivery::new(info, Action::Handle, after)))
            .map(Some)
    }
}
