//! `SIGTRAP`, which the engine and the program have to share.

use super::StoppedThread;
use crate::engine::software::area::slot;
use crate::engine::software::tracer::holdup::Attempt;
use crate::engine::software::tracer::process::ChoreSequel;
use crate::engine::software::tracer::thread::{StopTask, ThreadPhase};
use crate::linux::follower::{Next, send_again};

impl StoppedThread<'_, '_> {
    /// Handles a `SIGTRAP` if it is of our making.
    pub(super) fn on_own_sigtrap(&mut self, info: &libc::siginfo_t) -> Option<Attempt<Next>> {
        let (offset, gate) = (
            self.routine_offset(self.thread.registers.rip),
            &self.capture.routines.gate,
        );
        let was_blocked = gate.lost_mask(offset, self.thread.area.slots()).is_some();
        let has_stepped = matches!(info.si_code, libc::TRAP_BRKPT | libc::TRAP_TRACE);
        Some(match self.thread.phase {
            // The kernel reports a step into a handler with the signal's number as the code.
            ThreadPhase::Delivering if info.si_code == libc::SIGTRAP => self.on_handler(),
            ThreadPhase::Faulting { undecodable: true } if has_stepped => {
                let pc = self
                    .thread
                    .out
                    .map_or(self.thread.registers.rip, |at| at.pc);
                self.note_refusal(pc, "has an instruction that lbr cannot decode");
                self.release()
            }
            // Another thread changed the handler or the mapping just then.
            ThreadPhase::Delivering | ThreadPhase::Faulting { .. } if has_stepped => {
                self.pursue(StopTask::Enter)
            }
            _ if offset == gate.trapped() && info.si_code == libc::SI_KERNEL => {
                self.pursue(StopTask::Trap)
            }
            // One of the program's, which was pending until the gate unblocked it, or which our
            // trap merged with.
            _ if was_blocked || offset == gate.trapped() => {
                send_again(self.thread.id.pid as i32, self.thread.tracee, info);
                self.pursue(StopTask::Trap)
            }
            _ => return None,
        })
    }

    pub(super) fn ignores_sigtrap(&self) -> bool {
        self.capture.ignoring_sigtrap.contains(&self.thread.id.pid)
    }

    /// Adds the chore of making `SIGTRAP` ignored again, if the program thinks that it is.
    pub(super) fn repair_sigtrap(&mut self) {
        if self.ignores_sigtrap() {
            let slots = self.thread.area.slots();
            slots.argument = [libc::SIG_IGN as u64, 0, 0, 0];
            let args = [
                libc::SIGTRAP as u64,
                slots.address + u64::from(slot!(argument)),
                0,
                8,
            ];
            self.space.process.add_syscall(
                self.thread.tracee.0,
                libc::SYS_rt_sigaction,
                &args,
                ChoreSequel::Nothing,
            );
        }
    }

    /// Each `int3` of ours makes the kernel forget that `SIGTRAP` is ignored, so we remember.
    pub(super) fn before_sigtrap_action(&mut self, new_action: u64) {
        self.repair_sigtrap();
        match self.space.process.memory.read_word(new_action) {
            Ok(handler) if handler == libc::SIG_IGN as u64 => {
                self.capture.ignoring_sigtrap.insert(self.thread.id.pid)
            }
            Ok(_) => self.capture.ignoring_sigtrap.remove(&self.thread.id.pid),
            Err(_) => false,
        };
    }
}
