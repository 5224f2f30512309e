//! Rounds of visits: which threads are due, and handing each stop to its visit.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::num::NonZero;
use std::process::ExitStatus;
use std::time::Instant;

use super::capture::SamplerCapture;
use super::census::ThreadCensus;
use super::pace::SamplingPace;
use super::space::{MOST_BURSTS_AT_ONCE, SampledSpace, SpaceCondition};
use super::visit::{ThreadVisit, VisitPurpose, VisitedThread};
use crate::engine::software::remote::process::cannot_open;
use crate::linux::follower::{Next, StopHandler, ThreadStop, Visitor, is_in_transfer};
use crate::linux::process::{
    ThreadStat, Tracee, attach_error, children_of, threads_of, work_so_far,
};
use crate::model::ThreadId;

/// How often a visit is made at the end to take our memory out of a process. It may fail, say for a
/// signal, and the memory does no harm if it stays.
const MOST_FAREWELLS: usize = 8;

/// The kernel also refuses a thread for a moment as it ends, or gives way to one in `exec`.
const LASTING_REFUSALS: u32 = 4;

/// The sampler, as the follower sees it.
pub(super) struct BurstSampler<'a> {
    pub(super) capture: SamplerCapture<'a>,
    pace: SamplingPace,
    census: ThreadCensus,
    /// No more threads than this can be on a CPU, however many wait for one.
    cpus: usize,
    /// The threads of this round that have not been visited yet.
    due: VecDeque<ThreadId>,
    /// The processes that may still hold our memory at the end, once for each try.
    farewells: VecDeque<i32>,
    /// By the thread's id.
    visits: HashMap<i32, ThreadVisit>,
    /// By the process's id.
    spaces: HashMap<i32, SampledSpace>,
}

impl<'a> BurstSampler<'a> {
    pub(super) fn new(capture: SamplerCapture<'a>) -> Self {
        Self {
            pace: SamplingPace::new(capture.plan.period, capture.plan.burst),
            census: ThreadCensus::default(),
            cpus: std::thread::available_parallelism().map_or(1, NonZero::get),
            due: VecDeque::new(),
            farewells: VecDeque::new(),
            visits: HashMap::new(),
            spaces: HashMap::new(),
            capture,
        }
    }

    fn begin_round(&mut self) {
        self.capture.left_out += self.due.len() as u64;
        self.due = self.census.running_threads(self.cpus).into();

        let (census, visits) = (&self.census, &self.visits);
        self.spaces
            .retain(|&pid, _| census.knows(pid) || is_visited(visits, pid));
    }

    fn is_busy(&self) -> bool {
        let held = self
            .visits
            .values()
            .filter(|visit| !visit.is_transferring());
        held.count() >= MOST_BURSTS_AT_ONCE
    }

    fn next_in_round(&mut self) -> Option<ThreadVisit> {
        while let Some(thread) = self.due.pop_front() {
            if self.visits.contains_key(&(thread.tid as i32)) {
                continue;
            }
            if !self.pace.can_afford_burst() {
                self.capture.left_out += 1;
                continue;
            }

            let began = work_so_far();
            let purpose = self.purpose_of_visit_to(thread);
            self.pace.pay(work_so_far() - began);
            // One that has gone to sleep since would be woken for nothing.
            let stat = ThreadStat::of(thread.pid as i32, thread.tid as i32);
            if let Some(purpose) = purpose
                && stat.is_some_and(|stat| stat.is_running())
            {
                return Some(ThreadVisit::new(thread, purpose));
            }
        }
        None
    }

    /// Opens the thread's process if that is new, and says what a visit can do there.
    fn purpose_of_visit_to(&mut self, thread: ThreadId) -> Option<VisitPurpose> {
        let pid = thread.pid as i32;
        let is_alone = !is_visited(&self.visits, pid);
        let is_outdated = |space: &SampledSpace| {
            space.condition == SpaceCondition::Dismantled || space.process.memory.is_gone()
        };
        if is_alone && self.spaces.get(&pid).is_some_and(is_outdated) {
            self.spaces.remove(&pid);
        }

        let space = match self.spaces.entry(pid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match SampledSpace::open(&mut self.capture, thread) {
                Ok(space) => new.insert(space),
                Err(error) => {
                    if error.kind() == io::ErrorKind::PermissionDenied && is_alive(thread) {
                        self.capture.note_obstacle(cannot_open(error));
                    }
                    return None;
                }
            },
        };
        match space.condition {
            SpaceCondition::Usable => Some(VisitPurpose::Burst),
            SpaceCondition::WornOut if is_alone => Some(VisitPurpose::Dismantle),
            _ => None,
        }
    }

    fn next_farewell(&mut self) -> Option<ThreadVisit> {
        for _ in 0..self.farewells.len() {
            let pid = self.farewells.pop_front()?;
            if is_visited(&self.visits, pid) {
                self.farewells.push_back(pid);
                continue;
            }
            if !self
                .spaces
                .get(&pid)
                .is_some_and(SampledSpace::needs_dismantling)
            {
                continue;
            }

            // A stop would cut a blocked transfer short, which is worse than leaving our memory.
            let mut threads = threads_of(pid).into_iter().map(|tid| ThreadId {
                pid: pid as u32,
                tid: tid as u32,
            });
            let is_fit =
                |thread: &ThreadId| is_alive(*thread) && !is_in_transfer(thread.tid as i32);
            if let Some(thread) = threads.find(is_fit) {
                return Some(ThreadVisit::new(thread, VisitPurpose::Dismantle));
            }
        }
        None
    }

    fn end_visit(&mut self, tid: i32) {
        if let Some(visit) = self.visits.remove(&tid)
            && let Some(space) = self.spaces.get_mut(&(visit.thread.pid as i32))
        {
            visit.end(space);
        }
    }
}

fn is_visited(visits: &HashMap<i32, ThreadVisit>, pid: i32) -> bool {
    visits.values().any(|visit| visit.thread.pid == pid as u32)
}

/// Whether it is a thread of the program's that has not ended.
fn is_alive(thread: ThreadId) -> bool {
    let stat = ThreadStat::of(thread.pid as i32, thread.tid as i32);
    stat.is_some_and(|stat| !stat.is_ending() && !stat.is_kernel_worker())
}

impl Visitor for BurstSampler<'_> {
    fn next_round(&self) -> Instant {
        self.pace.next_round
    }

    fn next_thread(&mut self) -> Option<ThreadId> {
        if !self.capture.output.is_over && self.pace.begin_round(Instant::now()) {
            self.begin_round();
        }
        if self.is_busy() {
            return None;
        }
        let visit = if self.capture.output.is_over {
            self.next_farewell()?
        } else {
            self.next_in_round()?
        };
        let thread = visit.thread;
        self.visits.insert(thread.tid as i32, visit);
        Some(thread)
    }

    fn on_refused(&mut self, thread: ThreadId, error: io::Error) {
        self.end_visit(thread.tid as i32);
        let Some(space) = self.spaces.get_mut(&(thread.pid as i32)) else {
            return;
        };
        space.refusals += 1;
        if space.refusals == LASTING_REFUSALS && is_alive(thread) {
            let obstacle = attach_error(thread.tid as i32, error);
            self.capture.note_obstacle(obstacle);
        }
    }
}

impl StopHandler for BurstSampler<'_> {
    fn on_root(&mut self, pid: i32) {
        self.census.add_root(pid, self.capture.plan.is_attached);
        let own = std::process::id() as i32;
        if children_of(own, own).is_err() {
            let text = "this kernel does not list a process's children, so none is sampled";
            self.capture.output.warn(text.to_owned());
        }
    }

    fn on_seized(&mut self, _: i32, _: Tracee) -> bool {
        true
    }

    fn on_stop(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> Next {
        let (Some(visit), Some(space)) =
            (self.visits.get_mut(&tracee.0), self.spaces.get_mut(&pid))
        else {
            // It has started a program since it was seized.
            return match stop {
                ThreadStop::Signal(signal) => Next::Detach { signal },
                _ => Next::Detach { signal: 0 },
            };
        };

        space.refusals = 0;
        let began = work_so_far();
        let mut visited = VisitedThread {
            capture: &mut self.capture,
            space,
            visit,
            tracee,
        };
        let next = visited.serve(stop);
        let work = work_so_far() - began;
        visit.work += work;
        self.pace.pay(work);

        if matches!(next, Next::Detach { .. }) {
            self.end_visit(tracee.0);
        }
        next
    }

    fn on_exec(&mut self, pid: i32) {
        self.visits
            .retain(|_, visit| visit.thread.pid != pid as u32);
        self.spaces.remove(&pid);
    }

    fn on_exiting(&mut self, tracee: Tracee) {
        self.end_visit(tracee.0);
    }

    fn on_gone(&mut self, tid: i32, _: Option<ExitStatus>) {
        self.end_visit(tid);
    }

    fn on_tick(&mut self) {
        if self.visits.values().all(ThreadVisit::is_transferring) {
            self.capture.send_samples();
        }
    }

    fn has_enough(&self) -> bool {
        self.capture.output.is_over
    }

    fn wind_down(&mut self) {
        self.capture.output.is_over = true;
        for _ in 0..MOST_FAREWELLS {
            self.farewells.extend(self.spaces.keys());
        }
    }

    fn threads_run_natively(&self) -> bool {
        false
    }
}
