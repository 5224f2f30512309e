//! System calls that a thread makes while the others of its process are held, because they could
//! lose a signal.
//!
//! - `execve` kills the others, and one of them may have taken a signal that the tracer has not let
//!   through yet.
//! - A `SIGTRAP` for another thread would merge with one from that thread's gate, if it came at the
//!   same moment.

use libc::{SYS_execve, SYS_execveat};

use super::halt::{Attempt, Halt};
use super::syscalls::Pending;
use super::thread::{Phase, Stopped, Task};
use crate::linux::follower::Next;
use crate::linux::process::{ProcStatus, SYSCALL_BYTES};

pub(super) const EXECS: [i64; 2] = [SYS_execve, SYS_execveat];

impl Stopped<'_, '_> {
    /// A thread that is out stands before the call.
    pub(super) fn begin_solo(&mut self) -> Attempt<Next> {
        // The others in its space may be its parent's, after `vfork`.
        if self.space.threads > 1
            && ProcStatus::of(self.thread.tracee.0).number("Threads") > Some(1)
        {
            self.space.soloist = Some(self.thread.id);
            self.space.wants_recall = true;
        }
        self.pursue(Task::Solo)
    }

    /// Has it make the call natively, once the others have come out.
    pub(super) fn make_solo_call(&mut self) -> Attempt<Next> {
        if self.is_leaving() {
            return self.pursue(Task::Enter);
        }
        if self.space.soloist == Some(self.thread.id) {
            self.note_return();
            if self.space.wants_recall || self.space.recalled > 0 {
                return Err(Halt::Wait);
            }
        }
        self.thread.tracee.set_registers(&self.thread.registers)?;
        self.thread.phase = Phase::EnteringSyscall(Pending::Solo {
            after: self.thread.registers.rip + SYSCALL_BYTES,
        });
        self.start_clock_now();
        Ok(self.resume(0))
    }

    /// Holds a thread that is out for as long as another of its process is in such a call.
    pub(super) fn wait_for_soloist(&mut self) -> Attempt {
        match self.space.soloist {
            Some(other) if other != self.thread.id && other.pid == self.thread.id.pid => {
                Err(Halt::Wait)
            }
            _ => Ok(()),
        }
    }
}
