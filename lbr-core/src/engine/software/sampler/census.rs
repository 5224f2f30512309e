//! Finding the running threads of a process and of its descendants, through `/proc`.
//!
//! A program may have thousands of threads, of which few are busy. So a *walk* over all of them
//! goes only a few steps each round, and notes those that it finds running as *lively*. It is among
//! these that a round looks.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::linux::process::{ThreadStat, children_of, threads_of};
use crate::model::ThreadId;

const STEPS_EACH_ROUND: usize = 16;
/// A thread stays lively for this long after it was last seen running.
const LIVELY_FOR: Duration = Duration::from_secs(2);
/// A round looks at no more lively threads than this, or twice as many as it wants.
const MOST_LOOKS: usize = 32;

enum CensusStep {
    Process(i32),
    Thread(ThreadId),
}

#[derive(Default)]
pub(super) struct ThreadCensus {
    /// By id, with the time of each one's start. A process stays known when its parent ends.
    processes: HashMap<i32, u64>,
    /// Children that were there before lbr came, and are no part of the target.
    left_out: HashSet<i32>,
    walk: VecDeque<CensusStep>,
    /// Each with the time at which it was last seen running.
    lively: HashMap<ThreadId, Instant>,
}

impl ThreadCensus {
    /// Begins with a process that runs, but without the children that it `had_already`.
    pub(super) fn add_root(&mut self, pid: i32, had_already: bool) {
        self.add_process(pid);
        if had_already {
            for tid in threads_of(pid) {
                self.left_out
                    .extend(children_of(pid, tid).unwrap_or_default());
            }
        }
    }

    pub(super) fn knows(&self, pid: i32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Up to `wanted` of the threads that are running now, chosen at random.
    pub(super) fn running_threads(&mut self, wanted: usize) -> Vec<ThreadId> {
        let now = Instant::now();
        self.walk_on(now);
        self.lively.retain(|_, seen| now - *seen < LIVELY_FOR);

        let mut candidates: Vec<ThreadId> = self.lively.keys().copied().collect();
        fastrand::shuffle(&mut candidates);
        candidates.truncate(MOST_LOOKS.max(2 * wanted));

        let mut running = Vec::new();
        for thread in candidates {
            if running.len() == wanted {
                break;
            }
            // The walk has just looked at some of them.
            let is_running = self.lively[&thread] == now
                || self
                    .look_at(thread, now)
                    .is_some_and(|stat| stat.is_running());
            if is_running {
                running.push(thread);
            }
        }
        running
    }

    fn walk_on(&mut self, now: Instant) {
        if self.walk.is_empty() {
            let processes = self.processes.keys().copied();
            self.walk.extend(processes.map(CensusStep::Process));
        }
        for _ in 0..STEPS_EACH_ROUND {
            match self.walk.pop_front() {
                Some(CensusStep::Process(pid)) => self.list_threads(pid),
                Some(CensusStep::Thread(thread)) => self.list_children(thread, now),
                None => break,
            }
        }
    }

    fn add_process(&mut self, pid: i32) {
        if let Some(stat) = ThreadStat::of(pid, pid) {
            self.processes.insert(pid, stat.start_ticks);
            // It may not live for long.
            self.walk.push_front(CensusStep::Process(pid));
        }
    }

    fn list_threads(&mut self, pid: i32) {
        let started = ThreadStat::of(pid, pid).map(|stat| stat.start_ticks);
        if started != self.processes.get(&pid).copied() {
            // It has gone, and a stranger may have its id.
            self.processes.remove(&pid);
            self.lively.retain(|thread, _| thread.pid != pid as u32);
            return;
        }
        for tid in threads_of(pid) {
            self.walk.push_front(CensusStep::Thread(ThreadId {
                pid: pid as u32,
                tid: tid as u32,
            }));
        }
    }

    fn list_children(&mut self, thread: ThreadId, now: Instant) {
        let children = children_of(thread.pid as i32, thread.tid as i32).unwrap_or_default();
        // A child of `vfork` still has its parent's memory, in which it would leave ours behind.
        let may_be_in_vfork = self
            .look_at(thread, now)
            .is_none_or(|stat| stat.is_in_deep_sleep());
        if may_be_in_vfork {
            return;
        }
        for child in children {
            if !self.knows(child) && !self.left_out.contains(&child) {
                self.add_process(child);
            }
        }
    }

    /// Reads a thread's state, and notes whether it is lively.
    fn look_at(&mut self, thread: ThreadId, now: Instant) -> Option<ThreadStat> {
        let stat = ThreadStat::of(thread.pid as i32, thread.tid as i32);
        let stat = stat.filter(|stat| !stat.is_kernel_worker());
        match &stat {
            Some(stat) if stat.is_running() => _ = self.lively.insert(thread, now),
            Some(_) => {}
            None => _ = self.lively.remove(&thread),
        }
        stat
    }
}
