//! What a finished capture recorded, as branches and counts.

use std::collections::HashMap;
use std::ops::Range;

use super::engine::ThreadEngine;
use super::log::BranchLog;
use super::own_process::this_thread;
use crate::engine::software::locator::BranchLocator;
use crate::engine::software::totals::{CountedSpan, totals};
use crate::engine::software::translator::BranchEnds;
use crate::model::{Branch, Counts, Edge, KindSet, Place};

/// All that a thread did.
#[derive(Clone)]
pub(crate) struct WholeRun {
    pub(crate) counts: Counts,
    /// Where it began.
    pub(crate) first: Place,
    /// The distinct edges, and their indices in the order taken, unless there were too many to
    /// keep.
    pub(crate) route: Option<(Vec<Edge>, Vec<u32>)>,
}

/// The branches from one marker to the other, both included. Of a long run, only the two ends are
/// listed.
pub(crate) struct RecordedBranches<'a> {
    log: &'a mut BranchLog,
    locator: &'a BranchLocator,
    ends: &'a BranchEnds,
}

impl<'a> RecordedBranches<'a> {
    pub(super) fn new(engine: &'a mut ThreadEngine) -> Self {
        Self {
            log: &mut engine.log,
            locator: &engine.locator,
            ends: &engine.cache.translator.ends,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.log.entries.len()
    }

    pub(crate) fn get(&self, index: usize) -> Branch {
        self.locator.branch(self.ends, self.log.entries[index])
    }

    /// Whether the first is the start marker's, as it is unless a ring has overwritten that.
    pub(crate) fn has_start(&self) -> bool {
        self.log.has_start
    }

    /// How many were taken, listed or not.
    #[cfg_attr(not(feature = "criterion"), expect(dead_code))]
    pub(crate) fn total(&self) -> u64 {
        self.log.total
    }

    /// The last `depth` among `own` that pass the filter, and whether there were more.
    pub(crate) fn last(
        &self,
        own: Range<usize>,
        depth: usize,
        filter: KindSet,
    ) -> (Vec<Branch>, bool) {
        let (ends, entries) = (self.ends, &self.log.entries[own]);
        let filtered: Vec<_>;
        let kept = if filter == KindSet::ALL {
            entries
        } else {
            filtered = entries
                .iter()
                .copied()
                .filter(|entry| filter.contains(ends.get(entry.source()).kind))
                .collect();
            &filtered
        };

        let (dropped, last) = kept.split_at(kept.len().saturating_sub(depth));
        let branches = last
            .iter()
            .map(|&entry| self.locator.branch(ends, entry))
            .collect();
        (branches, !dropped.is_empty() || self.log.is_truncated)
    }

    /// The totals of `own`, which must leave out at least one branch at each end.
    pub(crate) fn whole(self, own: Range<usize>, filter: KindSet) -> WholeRun {
        let first = self.get(own.start - 1).to.place;
        let end = self.get(own.end).from.place;
        let Self { log, locator, ends } = self;
        let mut counter = log.take_counter();
        let entries = &log.entries[own];

        let route = if log.is_truncated {
            counter.count_only(entries);
            None
        } else {
            // Several entries can stand for one edge, if its code was translated more than once.
            let mut edges = Vec::new();
            let mut ids = HashMap::new();
            let new_id = |entry| {
                let edge = locator.branch(ends, entry).edge();
                let id = *ids.entry(edge).or_insert(edges.len() as u32);
                if id as usize == edges.len() {
                    edges.push(edge);
                }
                id
            };
            let mut taken = Vec::with_capacity(entries.len());
            counter.count(entries, new_id, |&id| taken.push(id));
            Some((edges, taken))
        };

        let span = CountedSpan {
            thread: this_thread(),
            first,
            end: Some(end),
        };
        let counts = totals(counter.entries(), ends, locator, span, filter);
        WholeRun {
            counts,
            first,
            route,
        }
    }
}
