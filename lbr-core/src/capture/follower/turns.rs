//! The reports that have been collected, and whose turn it is.
//!
//! The kernel always reports the same threads first, so serving its reports as they come would starve the rest.
//! Here the thread goes first that has had the least of the tracer's time. One with quick stops, as in starting a
//! thread, then does not wait behind all those that bring thousands of hits.

use std::time::Duration;

use crate::capture::process::{Status, Tracee};

#[derive(Default)]
pub(super) struct Turns {
    /// In the order in which they came, each with the time from which it is due.
    pending: Vec<(Duration, Tracee, Status)>,
    /// When the last one that was taken was due. Being idle earns a thread nothing before this.
    now: Duration,
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Adds a report of a thread that has been served up to `served_until`.
    pub(super) fn add(&mut self, tracee: Tracee, status: Status, served_until: Duration) {
        // A thread that was killed in one stop reports again, and its first report then says nothing about it.
        self.pending.retain(|&(_, other, earlier)| {
            other != tracee || matches!(earlier, Status::Ended(_) | Status::Exec)
        });
        let own_earlier = self.pending.iter().filter(|(_, other, _)| *other == tracee).map(|&(due, ..)| due);
        let due = own_earlier.fold(served_until.max(self.now), Duration::max);
        self.pending.push((due, tracee, status));
    }

    /// The next report, and the time from which serving it counts.
    pub(super) fn take(&mut self) -> Option<(Duration, Tracee, Status)> {
        let first = (0..self.pending.len()).min_by_key(|&index| self.pending[index].0)?;
        self.now = self.pending[first].0;
        Some(self.pending.remove(first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thread_that_was_served_least_goes_first() {
        let mut turns = Turns::default();
        for (tid, served_ms) in [(1, 30), (2, 1), (3, 30)] {
            turns.add(Tracee(tid), Status::Syscall, Duration::from_millis(served_ms));
        }
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| turns.take()).map(|(_, tracee, _)| tracee.0)),
            [2, 1, 3]
        );
    }

    #[test]
    fn a_stop_is_dropped_when_its_thread_has_been_killed_since() {
        let mut turns = Turns::default();
        for status in [Status::Syscall, Status::Exec, Status::Exiting] {
            turns.add(Tracee(1), status, Duration::ZERO);
        }
        let left = Vec::from_iter(std::iter::from_fn(|| turns.take()).map(|(.., status)| status));
        assert_eq!(left, [Status::Exec, Status::Exiting]);
    }
}
