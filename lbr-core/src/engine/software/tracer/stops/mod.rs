//! What each stop of a traced thread leads to.
//!
//! Every file here adds methods to [`StoppedThread`]. A stop comes in at `serve`, and is handled in
//! [`traps`], [`signals`] or [`syscalls`]. Most handlers take the thread out of the cache
//! ([`coming_out`]), and end by sending it in again ([`entering`]) or letting it go ([`release`]).
//! The hits that no probe takes are in [`symptoms`], [`watched_calls`], [`watchpoints`] and
//! [`crashes`].

mod coming_out;
mod crashes;
mod dispatch;
mod entering;
mod locking;
mod release;
mod signals;
mod sigtrap;
mod solo;
mod spawn;
mod symptoms;
mod syscalls;
mod traps;
mod watched_calls;
mod watchpoints;

use super::capture::TracerCapture;
use super::space::TracedSpace;
use super::thread::{HeritageTickets, StopTask, ThreadPhase, TracedThread};
use crate::engine::software::remote::holdup::{Attempt, Holdup, overwritten};
use crate::linux::follower::{ErrandEnd, Next, Pace, ThreadStop};

/// A stopped thread, with all that handling its stop can touch.
pub(super) struct StoppedThread<'a, 's> {
    pub(super) capture: &'a mut TracerCapture<'s>,
    pub(super) tickets: &'a mut HeritageTickets,
    pub(super) space: &'a mut TracedSpace,
    pub(super) thread: &'a mut TracedThread,
}

impl StoppedThread<'_, '_> {
    /// Deals with a stop, and says what the thread does next.
    pub(super) fn serve(&mut self, stop: ThreadStop) -> Next {
        let mut result = self.on_stop(stop);
        loop {
            let error = match result {
                Ok(next) => {
                    self.thread.task = None;
                    return next;
                }
                Err(Holdup::Errand(errand)) => return Next::Errand(errand),
                Err(Holdup::Wait) => return Next::Wait,
                Err(Holdup::Failed(_)) if self.thread.tracee.was_killed() => return Next::Dying,
                Err(Holdup::Failed(error)) => error,
            };

            self.let_process_go(Some(error));
            if self.thread.has_failed {
                log::info!(
                    "thread {} cannot be let go, so it is killed",
                    self.thread.id.tid
                );
                // SAFETY: a thread that we trace. Its own registers are lost, so it must not run
                // on.
                unsafe { libc::kill(self.thread.tracee.0, libc::SIGKILL) };
                return Next::Dying;
            }
            self.thread.has_failed = true;
            // Now that its space is leaving, this lets it go.
            result = self.pursue(StopTask::Enter);
        }
    }

    fn on_stop(&mut self, stop: ThreadStop) -> Attempt<Next> {
        match stop {
            ThreadStop::Signal(signal) => self.on_signal(signal),
            ThreadStop::Syscall => self.on_syscall_stop(),
            ThreadStop::Spawned(_) => self.on_spawned(),
            ThreadStop::Interrupted | ThreadStop::JobControl | ThreadStop::Started => {
                self.on_interrupt(stop == ThreadStop::JobControl)
            }
            ThreadStop::Errand(end) => {
                self.on_errand_end(end)?;
                self.take_up_task()
            }
            ThreadStop::Turn => self.take_up_task(),
        }
    }

    fn take_up_task(&mut self) -> Attempt<Next> {
        self.pursue(self.thread.task.unwrap_or(StopTask::Enter))
    }

    /// Works on `task`, and remembers it in case that is held up.
    fn pursue(&mut self, task: StopTask) -> Attempt<Next> {
        self.thread.task = Some(task);
        match task {
            StopTask::Trap => self.on_trap(),
            StopTask::Syscall { instruction } => self.on_syscall(instruction),
            StopTask::MakeSyscall { instruction, phase } => {
                self.finish_chores()?;
                self.run_in_cache_at(instruction, phase)
            }
            StopTask::Enter => self.enter(),
            StopTask::Solo => self.make_solo_call(),
            StopTask::Deliver(delivery) => self.deliver(delivery),
            StopTask::Watch { registers } => self.report_write(registers),
            StopTask::Release(farewell) => self.go_on_releasing(farewell),
        }
    }

    fn on_errand_end(&mut self, end: ErrandEnd) -> Attempt {
        if !matches!(self.thread.phase, ThreadPhase::Stepping { .. }) {
            self.space.process.on_errand_end(self.thread.tracee.0, end);
            return Ok(());
        }

        self.thread.phase = ThreadPhase::Running;
        self.load_registers()?;
        let has_faulted_in_our_code =
            end == ErrandEnd::Failed && self.is_mid_sequence(self.thread.registers.rip);
        if has_faulted_in_our_code {
            let was_expected = self.skip_unreadable_caller()?;
            if !was_expected {
                return Err(overwritten().into());
            }
        }
        Ok(())
    }

    /// It was interrupted or, with `by_job_control`, stopped.
    fn on_interrupt(&mut self, by_job_control: bool) -> Attempt<Next> {
        self.load_registers()?;
        if by_job_control && self.space.soloist == Some(self.thread.id) {
            // The threads that are held for its call must stop too. It makes the call anew when it
            // is continued.
            return self.pursue(StopTask::Enter);
        }
        if !self.must_come_out() {
            if by_job_control {
                return Ok(Next::Listen);
            }
            return Ok(self.resume(0));
        }

        // Its trap is about to be reported, or it is in the middle of something outside the cache.
        // Either way another stop is sure to come.
        let has_trapped =
            self.routine_offset(self.thread.registers.rip) == self.capture.routines.gate.trapped();
        if has_trapped || self.thread.out.is_some() || self.has_unreported_write() {
            return Ok(Next::RunUndisturbed { pace: self.pace() });
        }
        self.pursue(StopTask::Enter)
    }

    /// It is at its last stop, perhaps in the middle of an errand, whose registers are not its own.
    pub(super) fn on_exiting(&mut self) {
        let has_own_registers =
            self.thread.task.is_none() || matches!(self.thread.phase, ThreadPhase::Stepping { .. });
        if self.thread.out.is_some() {
            return;
        }
        if has_own_registers && self.load_registers().is_err() {
            return;
        }
        // What cannot be recovered is left out.
        let _ = self.take_out();
    }

    /// Whether it is to be let go.
    fn is_leaving(&self) -> bool {
        self.capture.output.is_over || self.space.is_leaving
    }

    fn must_come_out(&self) -> bool {
        self.thread.recalled || self.is_leaving()
    }

    /// Takes note that it is out, and so has answered any recall.
    fn answer_recall(&mut self) {
        if self.thread.recalled {
            self.thread.recalled = false;
            self.space.recalled -= 1;
        }
    }

    /// Empties its stream and its log of hits, where its registers are not those of a hit.
    fn drain_trail(&mut self) {
        let thread = &mut *self.thread;
        thread
            .trail
            .drain(self.capture, self.space, &mut thread.area, None);
    }

    fn finish_chores(&self) -> Attempt {
        self.space.process.finish_chores(self.thread.tracee.0)
    }

    /// Lets it go on as it was, delivering `signal` unless that is 0.
    fn resume(&self, signal: i32) -> Next {
        if self.thread.recalled {
            // This fails only if the thread has been killed.
            let _ = self.thread.tracee.interrupt();
        }
        Next::Run {
            pace: self.pace(),
            signal,
        }
    }

    fn pace(&self) -> Pace {
        match self.thread.phase {
            ThreadPhase::EnteringSyscall(_) | ThreadPhase::InSyscall(_) => Pace::ToSyscall,
            ThreadPhase::Delivering | ThreadPhase::Faulting(_) => Pace::Step,
            ThreadPhase::Running | ThreadPhase::Stepping { .. } => Pace::Free,
        }
    }
}
