//! The changes of state: what each report means to a thread, and carrying out what the engine
//! decides.
//!
//! A ptrace call on a stopped thread fails only if it has been killed, so failures here are
//! ignored.

use std::io;

use super::errand::{ErrandProgress, ErrandUnderway};
use super::leaving::Departure;
use super::{Follower, Next, Pace, StopHandler, ThreadState, ThreadStop, undo_spurious_eintr};
use crate::linux::process::{ProcStatus, Tracee, WaitStatus};

impl<E: StopHandler + ?Sized> Follower<'_, E> {
    pub(super) fn serve(&mut self, tracee: Tracee, status: WaitStatus) {
        let tid = tracee.0;
        match status {
            WaitStatus::Ended(exit) => {
                if let Some(thread) = self.threads.remove(&tid)
                    && thread.pid == tid
                {
                    log::debug!("process {tid} has ended: {exit}");
                }
                self.engine.on_gone(tid, Some(exit));
                if self.roots.contains(&tid) {
                    self.roots.retain(|&root| root != tid);
                    self.root_status = Some(exit);
                }
            }
            WaitStatus::Exiting if self.is_visiting => {
                // A main thread would stay ours for as long as its process has others.
                self.engine.on_exiting(tracee);
                self.detach(tracee, 0);
            }
            WaitStatus::Exiting => {
                self.thread(tid).state = ThreadState::Exiting;
                self.engine.on_exiting(tracee);
                let _ = tracee.resume(0);
            }
            WaitStatus::Exec => {
                // Whichever thread made the call, it now has its process's id (ptrace(2),
                // "execve(2) under ptrace").
                self.threads.retain(|_, thread| thread.pid != tid);
                log::debug!("process {tid} has a new program");
                self.add(tid, tid, ThreadState::Execing);
                self.engine.on_exec(tid);
                let _ = tracee.resume_to_syscall(0);
            }
            WaitStatus::Spawned { is_vfork } => {
                let child = self.expect_child_of(tracee);
                self.ask_engine(tracee, ThreadStop::Spawned(child));
                if is_vfork && let Some(parent) = self.threads.get_mut(&tid) {
                    parent.state = ThreadState::Vforking;
                }
            }
            WaitStatus::VforkDone => {
                let pace = self.thread(tid).pace;
                self.carry_out(tracee, Next::Run { pace, signal: 0 });
            }
            WaitStatus::Signal(signal) => self.on_stop(tracee, ThreadStop::Signal(signal)),
            WaitStatus::Syscall => self.on_stop(tracee, ThreadStop::Syscall),
            WaitStatus::GroupStop => self.on_stop(tracee, ThreadStop::JobControl),
            WaitStatus::Interrupted => self.on_stop(tracee, ThreadStop::Interrupted),
        }
    }

    /// Gives the threads that wait another turn.
    pub(super) fn serve_waiting(&mut self) {
        if !self.holds_threads {
            return;
        }

        let mut waiting = Vec::new();
        for (&tid, thread) in &self.threads {
            if matches!(thread.state, ThreadState::Waiting) {
                waiting.push((thread.order, tid));
            }
        }
        waiting.sort_unstable();
        for (_, tid) in waiting {
            self.ask_engine(Tracee(tid), ThreadStop::Turn);
        }
    }

    /// The thread with this id, which is added if it is new. It may stop before its parent reports
    /// it, and a parent that is killed never does.
    fn thread(&mut self, tid: i32) -> &mut super::FollowedThread {
        if !self.threads.contains_key(&tid) {
            let pid = ProcStatus::of(tid).number("Tgid").unwrap_or(tid);
            self.add(tid, pid, ThreadState::Expected);
        }
        self.threads.get_mut(&tid).expect("just added")
    }

    /// The new thread of a parent that has reported one, unless it has already ended or been let
    /// go.
    fn expect_child_of(&mut self, parent: Tracee) -> Option<i32> {
        // Had the parent been killed since, the message would be its exit status, which is no
        // thread of ours.
        let child = parent.event_message().ok()? as i32;
        if !self.threads.contains_key(&child) {
            let status = ProcStatus::of(child);
            if !status.is_traced_by_this_thread() {
                return None;
            }
            let pid = status.number("Tgid")?;
            self.add(child, pid, ThreadState::Expected);
        }
        Some(child)
    }

    fn on_stop(&mut self, tracee: Tracee, stop: ThreadStop) {
        let thread = self.thread(tracee.0);
        let state = std::mem::replace(&mut thread.state, ThreadState::Running);
        match (state, stop) {
            // The engine hears nothing of a command before its `exec`.
            (ThreadState::Launching, _) => {
                thread.state = ThreadState::Launching;
                let _ = match stop {
                    ThreadStop::JobControl => tracee.listen(),
                    ThreadStop::Signal(signal) => tracee.resume(signal),
                    _ => tracee.resume(0),
                };
            }
            (ThreadState::Execing, ThreadStop::Syscall) => {
                self.ask_engine(tracee, ThreadStop::Started)
            }
            (ThreadState::OnErrand(errand), _) => {
                if matches!(stop, ThreadStop::Interrupted | ThreadStop::JobControl) {
                    thread.owes_stop = true;
                }
                self.continue_errand(tracee, errand, stop);
            }
            (_, ThreadStop::Interrupted | ThreadStop::JobControl) => {
                // An interrupt has now been seen. Job control is owed its stop until it listens.
                thread.owes_stop = stop == ThreadStop::JobControl;
                if stop == ThreadStop::Interrupted {
                    let _ = undo_spurious_eintr(tracee);
                }
                self.ask_engine(tracee, stop);
            }
            _ => self.ask_engine(tracee, stop),
        }
    }

    fn continue_errand(
        &mut self,
        tracee: Tracee,
        mut errand: Box<ErrandUnderway>,
        stop: ThreadStop,
    ) {
        let has_arrived = |address| self.engine.has_arrived(tracee, address);
        match errand.on_stop(tracee, stop, has_arrived) {
            Ok(ErrandProgress::GoesOn) => {
                self.thread(tracee.0).state = ThreadState::OnErrand(errand)
            }
            Ok(ErrandProgress::Ended(end)) => self.ask_engine(tracee, ThreadStop::Errand(end)),
            Err(_) => {}
        }
    }

    fn ask_engine(&mut self, tracee: Tracee, stop: ThreadStop) {
        let pid = self.thread(tracee.0).pid;
        let next = self.engine.on_stop(pid, tracee, stop);
        self.carry_out(tracee, next);
    }

    fn carry_out(&mut self, tracee: Tracee, next: Next) {
        let is_over = self.over_since.is_some();
        if matches!(
            next,
            Next::Wait | Next::Leave { .. } | Next::LeaveLast { .. }
        ) {
            self.holds_threads = true;
        }

        let thread = self.thread(tracee.0);
        thread.state = match next {
            Next::Run { pace, signal } => {
                if thread.owes_stop || is_over {
                    let _ = tracee.interrupt();
                }
                thread.pace = pace;
                let _ = resume(tracee, pace, signal);
                ThreadState::Running
            }
            Next::RunUndisturbed { pace } => {
                thread.pace = pace;
                thread.owes_stop = true;
                let _ = resume(tracee, pace, 0);
                ThreadState::Running
            }
            Next::Listen => {
                thread.owes_stop = false;
                let _ = tracee.listen();
                ThreadState::Listening
            }
            Next::Errand(errand) => match ErrandUnderway::begin(thread.pid, tracee, errand) {
                Ok(underway) => ThreadState::OnErrand(Box::new(underway)),
                Err(_) => ThreadState::Running,
            },
            Next::Wait => ThreadState::Waiting,
            Next::Leave { company, signal } => {
                ThreadState::Leaving(Departure::with(company, signal))
            }
            Next::LeaveLast { company } => ThreadState::Leaving(Departure::after(company)),
            Next::Detach { signal } => return self.detach(tracee, signal),
            Next::Dying => ThreadState::Running,
        };
    }

    pub(super) fn detach(&mut self, tracee: Tracee, signal: i32) {
        match tracee.detach(signal) {
            Ok(()) => {
                self.threads.remove(&tracee.0);
            }
            // It is still ours, and others may be waiting for us to take note of its death.
            Err(_) => self.thread(tracee.0).state = ThreadState::Running,
        }
    }
}

fn resume(tracee: Tracee, pace: Pace, signal: i32) -> io::Result<()> {
    match pace {
        Pace::Free => tracee.resume(signal),
        Pace::ToSyscall => tracee.resume_to_syscall(signal),
        Pace::ToSkippedSyscall => tracee.resume_to_skipped_syscall(signal),
        Pace::Step => tracee.step(signal),
    }
}
