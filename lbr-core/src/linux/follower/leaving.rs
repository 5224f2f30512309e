//! The end of a capture: letting threads go, and knowing when none is left.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{Company, Follower, StopHandler, ThreadState};
use crate::linux::process::{ProcStatus, Tracee};

/// How long a thread that is ready to go waits for its company, of which one may be asleep in the
/// kernel.
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(200);
/// The same for one whose own `ptrace` call fails if it goes early.
const WAIT_TO_GO_LAST: Duration = Duration::from_secs(10);
/// How long the end of a capture waits for threads that run their own code, and so can do without a
/// last stop.
const WAIT_FOR_STRAGGLERS: Duration = Duration::from_secs(1);

/// How a thread is to be let go.
#[derive(Debug, Clone, Copy)]
pub(super) struct Departure {
    company: Company,
    signal: i32,
    goes_last: bool,
    at_the_latest: Instant,
}

impl Departure {
    /// It goes with its company, and takes `signal` unless that is 0.
    pub(super) fn with(company: Company, signal: i32) -> Self {
        Self {
            company,
            signal,
            goes_last: false,
            at_the_latest: Instant::now() + WAIT_FOR_COMPANY,
        }
    }

    /// It goes after its company.
    pub(super) fn after(company: Company) -> Self {
        Self {
            company,
            signal: 0,
            goes_last: true,
            at_the_latest: Instant::now() + WAIT_TO_GO_LAST,
        }
    }
}

impl<E: StopHandler + ?Sized> Follower<'_, E> {
    /// Begins the end, unless it has begun.
    pub(super) fn wind_down(&mut self, why: &str) {
        if self.over_since.is_some() {
            return;
        }
        log::info!("the capture is over: {why}");
        self.over_since = Some(Instant::now());
        self.is_attaching = false;
        self.engine.wind_down();

        for (&tid, thread) in &self.threads {
            let comes_back_by_itself = matches!(
                thread.state,
                ThreadState::OnErrand(_) | ThreadState::Waiting
            );
            let is_done = matches!(thread.state, ThreadState::Leaving(_) | ThreadState::Exiting);
            if !comes_back_by_itself && !is_done {
                // This fails only if the thread has been killed.
                let _ = Tracee(tid).interrupt();
            }
        }
    }

    /// Detaches the threads whose company is ready, or that have waited long enough.
    pub(super) fn let_go_of_those_ready(&mut self) {
        if !self.holds_threads {
            return;
        }

        let mut leaving = Vec::new();
        let mut unready_processes = HashSet::new();
        let mut has_waiting = false;
        for (&tid, thread) in &self.threads {
            match thread.state {
                ThreadState::Leaving(departure) => {
                    leaving.push((tid, thread.pid, thread.order, departure))
                }
                // A parent in `vfork` may be waiting for one of those that we hold.
                ThreadState::Vforking | ThreadState::Launching | ThreadState::Exiting => {}
                _ => {
                    unready_processes.insert(thread.pid);
                }
            }
            if matches!(thread.state, ThreadState::Waiting) {
                has_waiting = true;
            }
        }
        self.holds_threads = has_waiting || !leaving.is_empty();

        // Children go before their parents, who are the likeliest to trace them.
        leaving.sort_unstable_by_key(|&(_, _, order, departure)| {
            (departure.goes_last, Reverse(order))
        });
        let now = Instant::now();
        for (tid, pid, _, departure) in leaving {
            let is_ready = match departure.company {
                Company::ItsProcess => !unready_processes.contains(&pid),
                Company::All => unready_processes.is_empty(),
            };
            if is_ready || now >= departure.at_the_latest {
                self.detach(Tracee(tid), departure.signal);
            }
        }
    }

    /// Gives up what will never be reported: an errand that does not end, and a thread that is no
    /// longer ours.
    ///
    /// An `exec` by a thread that we do not trace takes the main thread away without a word.
    pub(super) fn forget_vanished(&mut self) {
        let is_overdue = self.stragglers_are_overdue();
        let mut vanished = Vec::new();
        for (&tid, thread) in &self.threads {
            if let ThreadState::OnErrand(errand) = &thread.state {
                errand.recall_if_overdue(Tracee(tid));
            }
            if is_overdue {
                let status = ProcStatus::of(tid);
                if status.is_zombie() || !status.is_traced_by_this_thread() {
                    vanished.push(tid);
                }
            }
        }

        for tid in vanished {
            log::debug!("thread {tid} has gone without a report");
            self.threads.remove(&tid);
            self.engine.on_gone(tid, None);
        }
    }

    fn stragglers_are_overdue(&self) -> bool {
        self.over_since
            .is_some_and(|since| since.elapsed() >= WAIT_FOR_STRAGGLERS)
    }

    /// Whether the threads that are left can all be left to the kernel, which detaches them when
    /// our thread ends.
    pub(super) fn is_finished(&self) -> bool {
        if self.over_since.is_none() {
            return false;
        }
        self.threads.values().all(|thread| match thread.state {
            ThreadState::Exiting => true,
            // These have their program's own registers, but get some time to make a last stop.
            ThreadState::Launching
            | ThreadState::Seized
            | ThreadState::Expected
            | ThreadState::Vforking => self.stragglers_are_overdue(),
            ThreadState::Running => {
                self.stragglers_are_overdue() && self.engine.threads_run_natively()
            }
            _ => false,
        })
    }
}
