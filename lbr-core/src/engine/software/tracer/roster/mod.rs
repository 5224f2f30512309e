//! All the threads and address spaces that are traced, and their coming and going.

mod arrival;
mod greeting;
mod joining;

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;

use arrival::Arrival;

use super::capture::TracerCapture;
use super::space::{SpaceId, TracedSpace};
use super::stops::StoppedThread;
use super::thread::{Heritage, HeritageTickets, TracedThread};
use crate::linux::follower;
use crate::linux::follower::{Next, ThreadStop};
use crate::linux::process::Tracee;

/// The software engine, as the follower sees it. Threads are kept by their ids.
pub(super) struct SoftwareTracer<'a> {
    pub(super) capture: TracerCapture<'a>,
    arrivals: HashMap<i32, Arrival>,
    threads: HashMap<i32, TracedThread>,
    spaces: HashMap<SpaceId, TracedSpace>,
    last_space: SpaceId,
    /// The spaces that could not be traced any further, which a thread that was just being born
    /// must not take up again.
    spaces_let_go: HashSet<SpaceId>,
    tickets: HeritageTickets,
    /// What each process that is between two programs takes over to the next.
    kept_through_exec: HashMap<i32, Heritage>,
    /// The command has yet to `exec`.
    is_launching: bool,
}

impl follower::StopHandler for SoftwareTracer<'_> {
    fn on_root(&mut self, pid: i32) {
        self.capture.roots.insert(pid);
    }

    fn on_seized(&mut self, _: i32, _: Tracee) -> bool {
        true
    }

    fn on_stop(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> Next {
        if self.threads.contains_key(&tracee.0) {
            self.serve_thread(tracee.0, stop)
        } else {
            self.on_arrival_stop(pid, tracee, stop)
        }
    }

    fn has_arrived(&mut self, tracee: Tracee, address: u64) -> bool {
        match self.stopped(tracee.0) {
            Some(mut stopped) => stopped.has_stepped_enough(address),
            None => true,
        }
    }

    fn on_exec(&mut self, pid: i32) {
        let ignores_sigtrap = self.capture.ignoring_sigtrap.contains(&(pid as u32));
        let mut heritage = Heritage {
            ignores_sigtrap,
            ..Heritage::default()
        };

        let mut former = Vec::new();
        for (&tid, thread) in &self.threads {
            if thread.id.pid == pid as u32 {
                heritage.filters = self.spaces[&thread.space].process.filters.clone();
                former.push(tid);
            }
        }
        for (&tid, arrival) in &self.arrivals {
            if arrival.id.pid == pid as u32 {
                former.push(tid);
            }
        }

        for tid in former {
            self.forget(tid);
        }
        self.kept_through_exec.insert(pid, heritage);
    }

    fn on_exiting(&mut self, tracee: Tracee) {
        if let Some(mut stopped) = self.stopped(tracee.0) {
            stopped.on_exiting();
        }
        self.forget(tracee.0);
    }

    fn on_gone(&mut self, tid: i32, _: Option<ExitStatus>) {
        self.kept_through_exec.remove(&tid);
        self.forget(tid);
    }

    fn on_tick(&mut self) {
        if self.capture.survey.begin_if_due() {
            self.begin_survey();
        }
        if self.capture.survey.is_complete() {
            for tid in self.capture.survey.awaited.clone() {
                let text = format!(
                    "thread {tid} did not stop, as if it waited for a disk, so it has no snapshot"
                );
                self.capture.output.warn(text);
            }
            self.capture.end_survey();
        }
        self.capture.on_tick();
    }

    fn has_enough(&self) -> bool {
        self.capture.output.is_over
    }

    fn wind_down(&mut self) {
        self.capture.output.is_over = true;
    }

    fn threads_run_natively(&self) -> bool {
        false
    }
}

impl<'s> SoftwareTracer<'s> {
    pub(super) fn new(capture: TracerCapture<'s>, is_launching: bool) -> Self {
        Self {
            capture,
            arrivals: HashMap::new(),
            threads: HashMap::new(),
            spaces: HashMap::new(),
            last_space: 0,
            spaces_let_go: HashSet::new(),
            tickets: HeritageTickets::default(),
            kept_through_exec: HashMap::new(),
            is_launching,
        }
    }

    fn space(&mut self, id: SpaceId) -> &mut TracedSpace {
        self.spaces
            .get_mut(&id)
            .expect("a space lives while it has threads")
    }

    fn stopped(&mut self, tid: i32) -> Option<StoppedThread<'_, 's>> {
        let thread = self.threads.get_mut(&tid)?;
        let space = self
            .spaces
            .get_mut(&thread.space)
            .expect("a space lives while it has threads");
        Some(StoppedThread {
            capture: &mut self.capture,
            tickets: &mut self.tickets,
            space,
            thread,
        })
    }

    /// Deals with a stop of a thread, and then does what that left for the other threads.
    fn serve_thread(&mut self, tid: i32, stop: ThreadStop) -> Next {
        let Some(mut stopped) = self.stopped(tid) else {
            return Next::Dying;
        };
        let next = stopped.serve(stop);
        let id = stopped.thread.space;

        if stopped.space.wants_recall {
            stopped.space.wants_recall = false;
            self.recall_threads_of(id);
        }
        if matches!(
            next,
            Next::Leave { .. } | Next::LeaveLast { .. } | Next::Detach { .. }
        ) {
            self.forget(tid);
        }
        next
    }

    /// Has every thread give a snapshot of what it is doing.
    fn begin_survey(&mut self) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            self.capture.survey.awaited.insert(tid as u32);
            let stopped = self.stopped(tid);
            // No recall reaches it, but it is as it was when it went in.
            if let Some(mut stopped) = stopped.filter(|one| one.thread.is_in_native_call()) {
                stopped.answer_survey();
            }
        }
        for id in Vec::from_iter(self.spaces.keys().copied()) {
            self.recall_threads_of(id);
        }
    }

    /// Has the threads of a space leave the cache as soon as they can.
    fn recall_threads_of(&mut self, id: SpaceId) {
        let mut recalled = 0;
        for thread in self.threads.values_mut() {
            // One that is in a native call may be there for long, and enters afresh anyway.
            if thread.space != id || thread.recalled || thread.is_in_native_call() {
                continue;
            }
            thread.recalled = true;
            recalled += 1;
            // This fails only if the thread has been killed.
            let _ = thread.tracee.interrupt();
        }
        self.space(id).recalled += recalled;
    }

    /// Sends what is left of a thread that has ended or is being let go, and frees what it had.
    fn forget(&mut self, tid: i32) {
        if self.arrivals.remove(&tid).is_some() {
            for space in self.spaces.values_mut() {
                space.process.drop_chores_of(tid);
            }
        }
        let Some(mut stopped) = self.stopped(tid) else {
            return;
        };
        stopped.finish_trail(None);

        let thread = self.threads.remove(&tid).expect("just found");
        let space = self.space(thread.space);
        space.process.drop_chores_of(tid);
        space.end_solo_of(thread.id);
        space.remove_thread(thread.area, thread.recalled);
        if space.threads == 0 {
            if space.is_leaving {
                self.spaces_let_go.insert(thread.space);
            }
            self.spaces.remove(&thread.space);
        }

        let pid = thread.id.pid;
        self.capture.survey.awaited.remove(&thread.id.tid);
        if self.space_of(pid as i32).is_none() {
            self.capture.ignoring_sigtrap.remove(&pid);
            self.capture.judge.forget(pid);
            self.capture.written.forget(pid);
        }
    }

    /// The space of a process, if any of its threads is in one.
    fn space_of(&self, pid: i32) -> Option<SpaceId> {
        let mut threads = self.threads.values();
        Some(threads.find(|thread| thread.id.pid == pid as u32)?.space)
    }
}
