//! `SIGTRAP`, which the engine and the program have to share.
//!
//! Each trap of ours makes the kernel forget that the signal is ignored (`force_sig_info_to_task`
//! in kernel/signal.c). So the tracer remembers, and tells the kernel again when the program could
//! notice.

use super::StoppedThread;
use crate::engine::software::area::slot;
use crate::engine::software::remote::abi::SIGSET_BYTES;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::thread::{FaultCause, StopTask, ThreadPhase};
use crate::linux::follower::{Next, send_again};

impl StoppedThread<'_, '_> {
    /// Handles a `SIGTRAP` if it is of our making.
    pub(super) fn on_own_sigtrap(&mut self, info: &libc::siginfo_t) -> Attempt<Option<Next>> {
        let offset = self.routine_offset(self.thread.registers.rip);
        let gate = &self.capture.routines.gate;
        let has_trapped = offset == gate.trapped();
        let was_blocked = gate.lost_mask(offset, self.thread.area.slots()).is_some();
        let has_stepped = matches!(info.si_code, libc::TRAP_BRKPT | libc::TRAP_TRACE);

        let next = match self.thread.phase {
            // The kernel reports a step into a handler with `SIGTRAP` as the code
            // (`signal_delivered` in kernel/signal.c).
            ThreadPhase::Delivering if info.si_code == libc::SIGTRAP => self.on_handler()?,
            _ if info.si_code == libc::TRAP_HWBKPT && !self.thread.symptoms.watched.is_empty() => {
                self.on_watchpoint()?
            }
            // It did not fault, so the CPU knows the instruction.
            ThreadPhase::Faulting(FaultCause::Undecodable) if has_stepped => {
                let pc = self
                    .thread
                    .out
                    .map_or(self.thread.registers.rip, |at| at.pc);
                self.note_refusal(pc, "has an instruction that lbr cannot decode");
                self.release()?
            }
            // Another thread changed the handler or the mapping just then.
            ThreadPhase::Delivering | ThreadPhase::Faulting(_) if has_stepped => {
                self.pursue(StopTask::Enter)?
            }
            _ if has_trapped && info.si_code == libc::SI_KERNEL => self.pursue(StopTask::Trap)?,
            // One of the program's, which was pending until the gate unblocked it, or which our
            // trap merged with (`legacy_queue` in kernel/signal.c).
            _ if was_blocked || has_trapped => {
                send_again(self.thread.id.pid as i32, self.thread.tracee, info);
                self.pursue(StopTask::Trap)?
            }
            _ => return Ok(None),
        };
        Ok(Some(next))
    }

    pub(super) fn ignores_sigtrap(&self) -> bool {
        self.capture.ignoring_sigtrap.contains(&self.thread.id.pid)
    }

    /// Adds the chore of making `SIGTRAP` ignored again, if the program thinks that it is.
    pub(super) fn repair_sigtrap(&mut self) {
        if !self.ignores_sigtrap() {
            return;
        }
        // The kernel's `struct sigaction`: handler, flags, restorer and mask.
        let slots = self.thread.area.slots();
        slots.argument = [libc::SIG_IGN as u64, 0, 0, 0];
        let action = slots.address + u64::from(slot!(argument));

        let args = [libc::SIGTRAP as u64, action, 0, SIGSET_BYTES];
        self.space
            .process
            .add_syscall(self.thread.tracee.0, libc::SYS_rt_sigaction, &args);
    }

    /// The program is about to read the signal's action, or to set it to the one at `new_action`.
    pub(super) fn before_sigtrap_action(&mut self, new_action: u64) {
        self.repair_sigtrap();

        let Ok(handler) = self.space.process.memory.read_word(new_action) else {
            return;
        };
        if handler == libc::SIG_IGN as u64 {
            self.capture.ignoring_sigtrap.insert(self.thread.id.pid);
        } else {
            self.capture.ignoring_sigtrap.remove(&self.thread.id.pid);
        }
    }
}
