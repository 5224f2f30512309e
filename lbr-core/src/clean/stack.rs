use super::Entry;
use super::entry::is_skylake_duplicate;
use crate::model::{Branch, KindSet, RemovalReason, Removed, Snapshot};

/// A snapshot while it is being cleaned.
pub(super) struct WorkingStack {
    /// The entries that are still in, oldest first.
    pub kept: Vec<IndexedBranch>,
    removed: Vec<Removed>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct IndexedBranch {
    /// Its position in the raw stack.
    pub index: usize,
    pub branch: Branch,
}

impl WorkingStack {
    /// Starts with what needs no names: empty, stale, wrong-path and duplicated entries.
    pub fn new(raw: &[Entry], filtered: bool) -> Self {
        let mut stack = Self {
            kept: Vec::with_capacity(raw.len()),
            removed: Vec::new(),
        };
        for (index, entry) in raw.iter().enumerate().rev() {
            let slot = IndexedBranch {
                index,
                branch: entry.branch,
            };
            let is_copy = index == 0
                && !filtered
                && stack.kept.last().is_some_and(|before| {
                    before.index == 1 && is_skylake_duplicate(&slot.branch, &before.branch)
                });
            match entry
                .own_removal()
                .or(is_copy.then_some(RemovalReason::Duplicate))
            {
                // A slot that holds nothing is no entry, so there is nothing to report.
                Some(RemovalReason::Empty) => {}
                Some(reason) => stack.report(slot, reason),
                None => stack.kept.push(slot),
            }
        }
        stack
    }

    /// Records that `slot`, which is no longer in `kept`, went for `reason`.
    pub fn report(&mut self, slot: IndexedBranch, reason: RemovalReason) {
        self.removed
            .push(Removed::new(slot.index, slot.branch, reason));
    }

    /// Removes the entries at the positions that `goes` picks. The entry after one loses its cycle
    /// count, which was measured from the branch that went.
    pub fn remove(&mut self, reason: RemovalReason, mut goes: impl FnMut(usize, &Branch) -> bool) {
        let (mut follows_removal, mut gap) = (false, false);
        for (position, mut slot) in std::mem::take(&mut self.kept).into_iter().enumerate() {
            if goes(position, &slot.branch) {
                (follows_removal, gap) = (true, gap || slot.branch.gap_before);
                self.report(slot, reason);
                continue;
            }
            if std::mem::take(&mut follows_removal) {
                slot.branch.cycles = None;
                slot.branch.gap_before |= std::mem::take(&mut gap);
            }
            self.kept.push(slot);
        }
    }

    /// Marks a gap wherever `is_break` says that the newer of two neighbours cannot follow the
    /// older.
    pub fn mark_gaps(&mut self, is_break: impl Fn(&Branch, &Branch) -> bool) {
        for position in 1..self.kept.len() {
            if is_break(&self.kept[position - 1].branch, &self.kept[position].branch) {
                let branch = &mut self.kept[position].branch;
                (branch.gap_before, branch.cycles) = (true, None);
            }
        }
    }

    /// Applies the filter, which hardware only approximates, and hands the result over.
    pub fn finish(mut self, filter: KindSet, snapshot: &mut Snapshot) {
        self.remove(RemovalReason::Filtered, |_, branch| {
            !filter.contains(branch.kind)
        });
        if let Some(oldest) = self.kept.first_mut() {
            oldest.branch.gap_before = false;
        }
        self.removed
            .sort_by_key(|removed| std::cmp::Reverse(removed.index));
        snapshot.branches = self.kept.into_iter().map(|slot| slot.branch).collect();
        snapshot.removed = self.removed;
    }
}
