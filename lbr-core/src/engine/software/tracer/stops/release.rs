//! Letting a thread go, to run on natively. The last one takes our memory out of the process.

use super::StoppedThread;
use crate::Error;
use crate::engine::software::remote::holdup::{Attempt, untraceable};
use crate::engine::software::tracer::thread::{
    Farewell, PendingSyscall, ReleaseManner, StopTask, ThreadPhase,
};
use crate::linux::follower::{Next, next_instruction};

impl StoppedThread<'_, '_> {
    /// Stops tracing this process. `what` completes "the program ...".
    pub(super) fn refuse(&mut self, what: &str) -> Attempt<Next> {
        self.note_refusal(self.thread.registers.rip, what);
        self.release()
    }

    /// Has the process let go at its next stops, for `what` its instruction at `pc` does.
    pub(super) fn note_refusal(&mut self, pc: u64, what: &str) {
        let place = self
            .space
            .locator
            .live_address(&self.space.regions, pc)
            .place;
        let module = self.capture.finder.modules().get(place.module);
        let error = untraceable(format_args!("{what} ({}+{})", module.name(), place.offset));
        self.let_process_go(Some(error));
    }

    /// Has every thread of its space let go at its next stop.
    pub(super) fn let_process_go(&mut self, why: Option<Error>) {
        if let Some(error) = why {
            self.capture.output.note_failure(error);
        }
        log::info!("letting process {} go", self.thread.id.pid);
        self.space.is_leaving = true;
        self.space.wants_recall = true;
    }

    /// Lets a thread that is out go with the others.
    pub(super) fn release(&mut self) -> Attempt<Next> {
        self.release_counting_to(
            next_instruction(&self.thread.registers),
            ReleaseManner::Together,
        )
    }

    /// Lets a thread that is out go. Its counts end before the instruction at `end`.
    pub(super) fn release_counting_to(&mut self, end: u64, manner: ReleaseManner) -> Attempt<Next> {
        self.finish_trail(Some(end));
        self.pursue(StopTask::Release(Farewell {
            manner,
            has_chores: false,
        }))
    }

    /// Sends what is left of its branches, once.
    pub(crate) fn finish_trail(&mut self, end: Option<u64>) {
        let thread = &mut *self.thread;
        let in_exec = match thread.phase {
            ThreadPhase::InSyscall(PendingSyscall::Solo { after }) => Some(after),
            _ => None,
        };
        let end = end.or(in_exec).or(thread.out.map(|at| at.pc));
        thread
            .trail
            .finish(self.capture, self.space, &mut thread.area, end);
    }

    /// Has it do its last chores, and then gives it its program's registers for good.
    pub(super) fn go_on_releasing(&mut self, farewell: Farewell) -> Attempt<Next> {
        self.finish_chores()?;
        if !farewell.has_chores {
            self.add_last_chores(farewell.manner);
            return self.pursue(StopTask::Release(Farewell {
                has_chores: true,
                ..farewell
            }));
        }

        self.clear_debug_registers()?;
        self.show_own_x87_pointer()?;
        self.thread.tracee.set_registers(&self.thread.registers)?;
        Ok(match farewell.manner {
            ReleaseManner::Together => Next::Leave {
                company: self.capture.leaving_company(),
                signal: 0,
            },
            ReleaseManner::Alone => Next::Detach { signal: 0 },
            ReleaseManner::After(company) => Next::LeaveLast { company },
        })
    }

    fn add_last_chores(&mut self, manner: ReleaseManner) {
        let tid = self.thread.tracee.0;
        let is_last = self.space.threads == 1;

        // Any thread may be the last of its process to have trapped.
        if is_last
            || !matches!(manner, ReleaseManner::Alone)
            || self.thread.id.pid == self.thread.id.tid
        {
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
