//! The reports that have been collected, and whose turn it is.
//!
//! The kernel always reports the same threads first, so serving its reports as they come would
//! starve the rest. Here they are served in rounds. A thread whose stop took much work sits some
//! rounds out, so that one with many quick stops, as in starting a thread, does not wait at each
//! behind all those that bring thousands of hits.

use std::time::Duration;

use crate::linux::process::{Tracee, WaitStatus};

/// A stop costs one round more for each time that it took this much of the tracer's CPU time.
const QUICK_STOP: Duration = Duration::from_millis(1);
/// The work may not have been the thread's own doing, as when it is the first to need a library's
/// symbols.
const MOST_ROUNDS_OUT: u128 = 16;

pub(super) type Round = u64;

/// The round in which a thread is due again, after a stop in `round` that `took` so long to serve.
pub(super) fn next_round(round: Round, took: Duration) -> Round {
    let rounds_out = (took.as_micros() / QUICK_STOP.as_micros()).min(MOST_ROUNDS_OUT);
    round + 1 + rounds_out as Round
}

#[derive(Default)]
pub(super) struct Turns {
    /// In the order in which they came, each with the round in which it is due.
    pending: Vec<(Round, Tracee, WaitStatus)>,
    /// The round that is being served. A thread that was idle cannot claim an earlier one.
    now: Round,
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Adds a report of a thread that is not due before the round `earliest`.
    pub(super) fn add(&mut self, tracee: Tracee, status: WaitStatus, earliest: Round) {
        // A thread that was killed in one stop reports again, and its first report then says
        // nothing about it.
        self.pending.retain(|&(_, other, earlier)| {
            other != tracee || matches!(earlier, WaitStatus::Ended(_) | WaitStatus::Exec)
        });

        // A thread's reports are served in their order.
        let mut due = earliest.max(self.now);
        for &(round, other, _) in &self.pending {
            if other == tracee {
                due = due.max(round);
            }
        }
        self.pending.push((due, tracee, status));
    }

    /// The next report, and its round.
    pub(super) fn take(&mut self) -> Option<(Round, Tracee, WaitStatus)> {
        let reports = self.pending.iter().enumerate();
        let (first, &(round, ..)) = reports.min_by_key(|(_, (round, ..))| *round)?;
        self.now = round;
        Some(self.pending.remove(first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_with_quick_stops_goes_first() {
        let mut turns = Turns::default();
        for (tid, took_ms) in [(1, 30), (2, 0), (3, 30)] {
            turns.add(
                Tracee(tid),
                WaitStatus::Syscall,
                next_round(0, Duration::from_millis(took_ms)),
            );
        }
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| turns.take()).map(|(_, tracee, _)| tracee.0)),
            [2, 1, 3]
        );
    }

    #[test]
    fn a_stop_is_dropped_when_its_thread_has_been_killed_since() {
        let mut turns = Turns::default();
        for status in [WaitStatus::Syscall, WaitStatus::Exec, WaitStatus::Exiting] {
            turns.add(Tracee(1), status, 0);
        }
        let left = Vec::from_iter(std::iter::from_fn(|| turns.take()).map(|(.., status)| status));
        assert_eq!(left, [WaitStatus::Exec, WaitStatus::Exiting]);
    }
}
