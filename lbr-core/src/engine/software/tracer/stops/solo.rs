//! System calls that a thread makes while the others of its process are held, because they could
//! lose a signal.
//!
//! - `execve` kills the others, and one of them may have taken a signal that the tracer has not let
//!   through yet.
//! - A `SIGTRAP` for another thread would merge with one from that thread's gate, if it came at the
//!   same moment.

use super::StoppedThread;
use crate::engine::software::remote::holdup::{Attempt, Holdup};
use crate::engine::software::tracer::thread::{PendingSyscall, StopTask, ThreadPhase};
use crate::linux::follower::Next;
use crate::linux::process::{ProcStatus, SYSCALL_BYTES};

impl StoppedThread<'_, '_> {
    /// Recalls the others, for a thread that is out and stands before such a call.
    pub(super) fn begin_solo(&mut self) -> Attempt<Next> {
        // The others in its space may be its parent's, after `vfork`.
        if self.space.threads > 1
            && ProcStatus::of(self.thread.tracee.0).number("Threads") > Some(1)
        {
            self.space.soloist = Some(self.thread.id);
            self.space.wants_recall = true;
        }
        self.pursue(StopTask::Solo)
    }

    /// Has it make the call natively, once the others have come out.
    pub(super) fn make_solo_call(&mut self) -> Attempt<Next> {
        if self.is_leaving() {
            return self.pursue(StopTask::Enter);
        }
        if self.space.soloist == Some(self.thread.id) {
            self.answer_recall();
            if self.space.wants_recall || self.space.recalled > 0 {
                return Err(Holdup::Wait);
            }
        }

        self.thread.tracee.set_registers(&self.thread.registers)?;
        let after = self.thread.registers.rip + SYSCALL_BYTES;
        self.thread.phase = ThreadPhase::EnteringSyscall(PendingSyscall::Solo { after });
        self.start_clock_now();
        Ok(self.resume(0))
    }

    /// Holds a thread that is out for as long as another of its process is in such a call.
    pub(super) fn wait_for_soloist(&mut self) -> Attempt {
        match self.space.soloist {
            Some(other) if other != self.thread.id && other.pid == self.thread.id.pid => {
                Err(Holdup::Wait)
            }
            _ => Ok(()),
        }
    }
}
