//! Deciding in the kernel's place for a thread that has a [`SyscallDispatch`].

use super::StoppedThread;
use crate::engine::software::remote::abi::syscall_arguments;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::thread::{
    MODE_OFF, MODE_ON, SignalDelivery, StopTask, SyscallDispatch,
};
use crate::linux::follower::Next;
use crate::linux::process::{SYSCALL_BYTES, SignalAction, signal_bit};

/// The selector's values, from include/uapi/linux/prctl.h.
const SELECTOR_ALLOWS: u8 = 0;
const SELECTOR_BLOCKS: u8 = 1;

impl StoppedThread<'_, '_> {
    /// Deals with the `prctl` that sets it. Returns `None` if the call can go to the kernel, which
    /// it can if it switches dispatch off or is sure to fail.
    pub(super) fn set_dispatch(&mut self, args: [u64; 6]) -> Attempt<Option<Next>> {
        if !self.space.process.filters.allow(libc::SYS_prctl, &args) {
            return Ok(None);
        }

        let [_, mode, start, len, selector, _] = args;
        let is_valid_range = start == 0 || start.wrapping_add(len) > start;
        match mode {
            MODE_OFF if [start, len, selector] == [0; 3] => {
                self.thread.dispatch = None;
                Ok(None)
            }
            MODE_ON if is_valid_range => {
                log::debug!("thread {} dispatches its system calls", self.thread.id.tid);
                self.thread.dispatch = Some(SyscallDispatch {
                    start,
                    len,
                    selector,
                });
                self.space.translator.watch_every_syscall();
                Ok(Some(self.skip_syscall(0)?))
            }
            MODE_OFF | MODE_ON => Ok(None),
            _ => {
                let what = "dispatches system calls in a mode that lbr does not know";
                Ok(Some(self.refuse(what)?))
            }
        }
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

        // With no selector, every other call is dispatched.
        let mut selector = [SELECTOR_BLOCKS];
        let mut is_readable = true;
        if dispatch.selector != 0 {
            let memory = &self.space.process.memory;
            is_readable = memory.read(dispatch.selector, &mut selector) == selector.len();
        }
        if selector == [SELECTOR_ALLOWS] {
            return Ok(None);
        }

        let tracee = self.thread.tracee;
        let is_handled = SignalAction::of(tracee.0, libc::SIGSYS) == SignalAction::Handle
            && tracee.signal_mask()? & signal_bit(libc::SIGSYS) == 0;
        if !is_readable || selector != [SELECTOR_BLOCKS] || !is_handled {
            // The kernel is about to end the process, and is left to do so.
            log::info!("thread {} cannot handle a dispatched call", tracee.0);
            self.let_process_go(None);
            return Ok(Some(self.release()?));
        }

        let (number, _) = syscall_arguments(&self.thread.registers);
        let delivery = SignalDelivery::of_dispatched_call(number, after);
        self.thread.symptoms.call = None;
        self.pass_syscall_instruction();
        Ok(Some(self.pursue(StopTask::Deliver(delivery))?))
    }
}
