//! What a capture keeps of its branches. It is filled from the gate, so it never uses the global
//! allocator.

use crate::engine::software::area::BranchEntry;
use crate::engine::software::counter::EntryCounter;
use crate::engine::software::pages::{PageVec, append, page_vec};
use crate::engine::software::translator::BranchEnds;
use crate::model::KindSet;

/// This many entries at each end are always kept as they are, since they hold the branches of
/// capture itself.
pub(super) const MARGIN: usize = 16;
/// A log that grew past this many entries gives its memory back after use.
const RETAINED: usize = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Retention {
    /// The last `depth` of these kinds.
    Last { depth: usize, filter: KindSet },
    /// The counts of all, and their order if there are at most `route_limit`.
    Counts { route_limit: usize },
    /// Only how many there are.
    Total,
}

pub(super) struct BranchLog {
    keep: Retention,
    pub(super) entries: PageVec<BranchEntry>,
    /// Counts the entries that were dropped from the middle.
    counter: Option<EntryCounter>,
    pub(super) total: u64,
    pub(super) has_start: bool,
    /// Entries that were wanted have been dropped.
    pub(super) is_truncated: bool,
}

impl BranchLog {
    pub(super) fn new() -> Self {
        let keep = Retention::Total;
        Self {
            keep,
            entries: page_vec(),
            counter: None,
            total: 0,
            has_start: true,
            is_truncated: false,
        }
    }

    pub(super) fn restart(&mut self, keep: Retention) {
        self.entries.clear();
        (
            self.keep,
            self.counter,
            self.total,
            self.has_start,
            self.is_truncated,
        ) = (keep, None, 0, true, false);
    }

    pub(super) fn release_memory(&mut self) {
        if self.entries.capacity() > RETAINED {
            self.entries = page_vec();
        }
    }

    pub(super) fn take_counter(&mut self) -> EntryCounter {
        self.counter.take().unwrap_or_else(EntryCounter::new)
    }

    /// Takes the entries of a ring that was rewound for the capture: `start` is its first, unless
    /// it has wrapped.
    pub(super) fn copy_ring(&mut self, [older, newer]: [&[BranchEntry]; 2], start: u32) {
        self.has_start = newer.first().is_some_and(|entry| entry.source() == start);
        if !self.has_start {
            append(&mut self.entries, older);
        }
        append(&mut self.entries, newer);
        (self.total, self.is_truncated) = (self.entries.len() as u64, !self.has_start);
    }

    pub(super) fn append(&mut self, entries: &[BranchEntry], ends: &BranchEnds) {
        self.total += entries.len() as u64;
        if !matches!(self.keep, Retention::Total) {
            append(&mut self.entries, entries);
        }
        let middle = MARGIN..self.entries.len().saturating_sub(MARGIN);
        match self.keep {
            Retention::Last { depth, filter } if middle.len() > depth => {
                // One more than the depth shows that the trace is not whole.
                let mut free = middle.end;
                for index in middle.clone().rev() {
                    if middle.end - free > depth {
                        break;
                    }
                    if filter.contains(ends.get(self.entries[index].source()).kind) {
                        free -= 1;
                        self.entries[free] = self.entries[index];
                    }
                }
                self.entries.drain(middle.start..free);
            }
            Retention::Counts { route_limit }
                if middle.len() > route_limit || (self.is_truncated && !middle.is_empty()) =>
            {
                self.counter.get_or_insert_with(EntryCounter::new).count(
                    &self.entries[middle.clone()],
                    |_| 0,
                    |_| {},
                );
                self.entries.drain(middle);
                self.is_truncated = true;
            }
            _ => {}
        }
    }
}
