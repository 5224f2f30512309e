//! What a capture keeps of its branches. It is filled from the gate, so it never uses the global
//! allocator.

use std::ops::Range;

use crate::engine::software::area::{BranchEntry, MAX_RING_DEPTH, RecordingMode};
use crate::engine::software::counter::EntryCounter;
use crate::engine::software::pages::{PageVec, append, page_vec};
use crate::engine::software::translator::BranchEnds;
use crate::model::KindSet;

/// This many entries at each end are always kept as they are, since they hold the branches of
/// capture itself.
const MARGIN: usize = 16;
/// A log that grew past this many entries gives its memory back after use.
const MOST_ENTRIES_WHEN_IDLE: usize = 1 << 20;

/// What a capture is to keep.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Retention {
    /// The last `depth` of these kinds.
    Last { depth: usize, filter: KindSet },
    /// The counts of all, and their order if there are at most `route_limit`.
    Counts { route_limit: usize },
    /// Only how many there are.
    Total,
}

impl Retention {
    /// A ring is faster, where it holds all that is wanted.
    pub(super) fn recording(self) -> RecordingMode {
        match self {
            Self::Last {
                depth,
                filter: KindSet::ALL,
            } if depth + MARGIN <= MAX_RING_DEPTH => RecordingMode::Ring,
            _ => RecordingMode::Stream,
        }
    }
}

pub(super) struct BranchLog {
    retention: Retention,
    pub(super) entries: PageVec<BranchEntry>,
    /// Counts the entries that were dropped from the middle.
    counter: Option<EntryCounter>,
    /// How many branches were taken, kept or not.
    pub(super) total: u64,
    /// The first entry is the return from the start marker.
    pub(super) has_start: bool,
    /// Entries that were wanted have been dropped.
    pub(super) is_truncated: bool,
}

impl BranchLog {
    pub(super) fn new() -> Self {
        Self {
            retention: Retention::Total,
            entries: page_vec(),
            counter: None,
            total: 0,
            has_start: true,
            is_truncated: false,
        }
    }

    pub(super) fn restart(&mut self, retention: Retention) {
        self.entries.clear();
        self.retention = retention;
        self.counter = None;
        self.total = 0;
        self.has_start = true;
        self.is_truncated = false;
    }

    pub(super) fn release_memory(&mut self) {
        if self.entries.capacity() > MOST_ENTRIES_WHEN_IDLE {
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
        self.total = self.entries.len() as u64;
        self.is_truncated = !self.has_start;
    }

    /// Takes the entries of a stream, and drops from the middle what is not to be kept.
    pub(super) fn append(&mut self, entries: &[BranchEntry], ends: &BranchEnds) {
        self.total += entries.len() as u64;
        if !matches!(self.retention, Retention::Total) {
            append(&mut self.entries, entries);
        }

        let middle = MARGIN..self.entries.len().saturating_sub(MARGIN);
        match self.retention {
            Retention::Last { depth, filter } if middle.len() > depth => {
                self.keep_last(middle, depth, filter, ends);
            }
            Retention::Counts { route_limit }
                if middle.len() > route_limit || self.is_truncated =>
            {
                self.count_and_drop(middle);
            }
            _ => {}
        }
    }

    /// Drops all of `middle` but its last entries that pass the filter.
    fn keep_last(
        &mut self,
        middle: Range<usize>,
        depth: usize,
        filter: KindSet,
        ends: &BranchEnds,
    ) {
        // They are moved up to its end. One more than the depth shows that the trace is not whole.
        let mut kept_from = middle.end;
        for index in middle.clone().rev() {
            if middle.end - kept_from > depth {
                break;
            }
            let entry = self.entries[index];
            if filter.contains(ends.get(entry.source()).kind) {
                kept_from -= 1;
                self.entries[kept_from] = entry;
            }
        }
        self.entries.drain(middle.start..kept_from);
    }

    fn count_and_drop(&mut self, middle: Range<usize>) {
        if middle.is_empty() {
            return;
        }
        let counter = self.counter.get_or_insert_with(EntryCounter::new);
        counter.count_only(&self.entries[middle.clone()]);
        self.entries.drain(middle);
        self.is_truncated = true;
    }
}
