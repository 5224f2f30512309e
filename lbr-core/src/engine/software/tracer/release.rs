//! Letting a thread go, to run on natively. The last one takes our memory out of the process.

use super::halt::{Attempt, untraceable};
use super::syscalls::Pending;
use super::thread::{Phase, Stopped, Task};
use crate::Error;
use crate::linux::follower::{Company, Next, next_instruction};

/// How a thread is being let go.
#[derive(Clone, Copy)]
pub(super) struct Farewell {
    manner: Manner,
    /// It has been given its last chores.
    has_chores: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Manner {
    /// With the rest of its process, or with all threads if the capture is over.
    Together,
    /// Now, while its process is traced on.
    Alone,
    /// After those that it is about to trace, since a thread has only one tracer.
    After(Company),
}

impl Stopped<'_, '_> {
    /// Stops tracing this process, which does something that `what` completes "the program ..."
    /// with.
    pub(super) fn refuse(&mut self, what: &str) -> Attempt<Next> {
        self.note_refusal(self.thread.registers.rip, what);
        self.release()
    }

    pub(super) fn note_refusal(&mut self, pc: u64, what: &str) {
        let place = self
            .space
            .locator
            .live_address(&self.space.regions, pc)
            .place;
        let module = self.session.finder.modules().get(place.module);
        self.let_process_go(Some(untraceable(format_args!(
            "{what} ({}+{})",
            module.name(),
            place.offset
        ))));
    }

    pub(super) fn let_process_go(&mut self, why: Option<Error>) {
        if let Some(error) = why {
            self.session.output.note_failure(error);
        }
        self.space.is_leaving = true;
        self.space.wants_recall = true;
    }

    /// Lets a thread that is out go with the others.
    pub(super) fn release(&mut self) -> Attempt<Next> {
        self.release_counting_to(next_instruction(&self.thread.registers), Manner::Together)
    }

    /// Its counts end before the instruction at `end`.
    pub(super) fn release_counting_to(&mut self, end: u64, manner: Manner) -> Attempt<Next> {
        self.finish_trail(Some(end));
        self.pursue(Task::Release(Farewell {
            manner,
            has_chores: false,
        }))
    }

    /// Sends what is left of its branches, once.
    pub(super) fn finish_trail(&mut self, end: Option<u64>) {
        let thread = &mut *self.thread;
        let in_exec = match thread.phase {
            Phase::InSyscall(Pending::Solo { after }) => Some(after),
            _ => None,
        };
        let end = end.or(in_exec).or(thread.out.map(|at| at.pc));
        thread
            .trail
            .finish(self.session, self.space, &mut thread.area, end);
    }

    pub(super) fn go_on_releasing(&mut self, farewell: Farewell) -> Attempt<Next> {
        self.finish_chores()?;
        if !farewell.has_chores {
            self.add_last_chores(farewell.manner);
            return self.pursue(Task::Release(Farewell {
                has_chores: true,
                ..farewell
            }));
        }

        self.show_own_x87_pointer()?;
        self.thread.tracee.set_registers(&self.thread.registers)?;
        Ok(match farewell.manner {
            Manner::Together if self.session.output.is_over => Next::Leave {
                company: Company::All,
                signal: 0,
            },
            Manner::Together => Next::Leave {
                company: Company::ItsProcess,
                signal: 0,
            },
            Manner::Alone => Next::Detach { signal: 0 },
            Manner::After(company) => Next::LeaveLast { company },
        })
    }

    fn add_last_chores(&mut self, manner: Manner) {
        let tid = self.thread.tracee.0;
        let is_last = self.space.threads == 1;
        // Any thread may be the last of its process to have trapped.
        if is_last || !matches!(manner, Manner::Alone) || self.thread.id.pid == self.thread.id.tid {
            self.repair_sigtrap();
        }
        if is_last {
            self.space.is_dismantled = true;
            // The memory does no harm if it stays.
            let _ = self.space.process.unmap_everything(tid);
        }
        if let Some(dispatch) = self.thread.dispatch {
            dispatch.give_back(&mut self.space.process, tid);
        }
    }
}
