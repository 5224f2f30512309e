//! Keeping the last branches of some code, however many others have come since.

use std::collections::VecDeque;

use crate::engine::software::area::BranchEntry;

/// Keeps the entries at both ends of each straight run of that code.
#[derive(Default)]
pub(super) struct LeadUpKeeper {
    /// Oldest first, each with whether others were dropped before it.
    kept: VecDeque<(BranchEntry, bool)>,
    /// The newest entry, if it starts elsewhere. The next one shows where it has led.
    undecided: Option<BranchEntry>,
    has_dropped: bool,
}

impl LeadUpKeeper {
    /// Takes the next part of the stream.
    pub(super) fn follow(
        &mut self,
        mut entries: &[BranchEntry],
        depth: usize,
        is_wanted: impl Fn(BranchEntry) -> bool,
    ) {
        // The stream is long, so it is searched from its end for the oldest entry that is needed.
        let newest_first = entries.iter().enumerate().rev();
        let mut wanted = newest_first.filter(|&(_, &entry)| is_wanted(entry));
        if let Some((oldest, _)) = wanted.nth(depth) {
            entries = &entries[oldest..];
            self.kept.clear();
            (self.undecided, self.has_dropped) = (None, false);
        }

        for &entry in entries {
            if is_wanted(entry) {
                for entry in self.undecided.take().into_iter().chain([entry]) {
                    self.kept
                        .push_back((entry, std::mem::take(&mut self.has_dropped)));
                }
            } else {
                self.has_dropped |= self.undecided.replace(entry).is_some();
            }
        }
        self.kept.drain(..self.kept.len().saturating_sub(depth));
    }

    /// Oldest first, each with whether there is a gap before it.
    pub(super) fn entries(&self) -> impl Iterator<Item = (BranchEntry, bool)> {
        let newest = self.undecided.map(|entry| (entry, self.has_dropped));
        self.kept.iter().copied().chain(newest)
    }
}
