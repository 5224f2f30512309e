//! Starting a new program, which kills the other threads of the process.
//!
//! A traced thread takes a signal before the tracer lets it through, and if it were killed in between, the signal
//! would be lost. So the others are held first, and signals that come later wait for the new program.

use libc::{SYS_execve, SYS_execveat};

use super::halt::{Attempt, Halt};
use super::syscalls::Pending;
use super::thread::{Phase, Stopped, Task};
use crate::capture::follower::Next;
use crate::capture::process::{ProcStatus, SYSCALL_BYTES};

pub(super) const EXECS: [i64; 2] = [SYS_execve, SYS_execveat];

impl Stopped<'_, '_> {
    /// A thread that is out stands before the call.
    pub(super) fn begin_exec(&mut self) -> Attempt<Next> {
        // The others in its space may be its parent's, after `vfork`.
        if self.space.threads > 1 && ProcStatus::of(self.thread.tracee.0).number("Threads") > Some(1) {
            self.space.executing = Some(self.thread.id);
            self.space.wants_recall = true;
        }
        self.pursue(Task::Exec)
    }

    /// Has it make the call natively, once the others have come out.
    pub(super) fn exec(&mut self) -> Attempt<Next> {
        if self.is_leaving() {
            return self.pursue(Task::Enter);
        }
        if self.space.executing == Some(self.thread.id) {
            self.note_return();
            if self.space.wants_recall || self.space.recalled > 0 {
                return Err(Halt::Wait);
            }
        }
        self.thread.tracee.set_registers(&self.thread.registers)?;
        self.thread.phase =
            Phase::EnteringSyscall(Pending::Exec { after: self.thread.registers.rip + SYSCALL_BYTES });
        self.start_clock_now();
        Ok(self.resume(0))
    }

    /// Holds a thread that is out for as long as another of its process is in `exec`.
    pub(super) fn wait_for_exec(&mut self) -> Attempt {
        match self.space.executing {
            Some(other) if other != self.thread.id && other.pid == self.thread.id.pid => Err(Halt::Wait),
            _ => Ok(()),
        }
    }
}
