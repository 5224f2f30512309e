//! Deciding in the kernel's place for a thread that has a [`SyscallDispatch`].

use super::StoppedThread;
use crate::engine::software::tracer::abi::syscall_arguments;
use crate::engine::software::tracer::holdup::Attempt;
use crate::engine::software::tracer::thread::{
    MODE_OFF, MODE_ON, SignalAction, SignalDelivery, StopTask, SyscallDispatch, action,
};
use crate::linux::follower::Next;
use crate::linux::process::{SYSCALL_BYTES, signal_bit};

const SELECTOR_ALLOWS: u8 = 0;
const SELECTOR_BLOCKS: u8 = 1;
/// The `si_code`.
const SYS_USER_DISPATCH: u64 = 2;
const AUDIT_ARCH_X86_64: u64 = 0xc000_003e;

impl StoppedThread<'_, '_> {
    /// Deals with the `prctl` that sets it, unless that can go to the kernel.
    pub(super) fn set_dispatch(&mut self, args: [u64; 6]) -> Attempt<Option<Next>> {
        let [_, mode, start, len, selector, _] = args;
        let is_valid_range = start == 0 || start.wrapping_add(len) > start;
        match mode {
            _ if !self.space.process.filters.allow(libc::SYS_prctl, args) => {}
            MODE_OFF if [start, len, selector] == [0; 3] => self.thread.dispatch = None,
            MODE_ON if is_valid_range => {
                self.thread.dispatch = Some(SyscallDispatch {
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
        let is_handled = action(tracee.0, libc::SIGSYS) == SignalAction::Handle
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
        self.pursue(StopTask::Deliver(SignalDelivery::new(
            info,
            SignalAction::Handle,
            after,
        )))
        .map(Some)
    }
}
