//! The one look at every thread that [`Snap::after`](crate::engine::Snap::after) asks for.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::model::Snapshot;

/// A thread in an uninterruptible sleep does not stop, and is waited for this long.
const LONGEST_SURVEY: Duration = Duration::from_secs(2);

pub(crate) struct WaitSurvey {
    /// `None` once it is over, or if none is wanted.
    due_at: Option<Instant>,
    began_at: Option<Instant>,
    /// The threads that have not stopped for it yet.
    pub(crate) awaited: HashSet<u32>,
    pub(crate) snapshots: Vec<Snapshot>,
}

impl WaitSurvey {
    pub(super) fn new(after: Option<Duration>) -> Self {
        Self {
            due_at: after.and_then(|after| Instant::now().checked_add(after)),
            began_at: None,
            awaited: HashSet::new(),
            snapshots: Vec::new(),
        }
    }

    /// Returns whether it has begun just now.
    pub(crate) fn begin_if_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = self.began_at.is_none() && self.due_at.is_some_and(|due| due <= now);
        if is_due {
            self.began_at = Some(now);
        }
        is_due
    }

    pub(crate) fn is_complete(&self) -> bool {
        let is_done = |began: Instant| self.awaited.is_empty() || began.elapsed() > LONGEST_SURVEY;
        self.began_at.is_some_and(is_done)
    }

    /// Its snapshots, each process's together and its main thread first.
    pub(super) fn finish(&mut self) -> Vec<Snapshot> {
        let mut snapshots = std::mem::replace(self, Self::new(None)).snapshots;
        snapshots
            .sort_by_key(|snapshot| snapshot.thread.map(|id| (id.pid, id.tid != id.pid, id.tid)));
        snapshots
    }
}
