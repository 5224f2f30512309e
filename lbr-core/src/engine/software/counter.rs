//! Exact totals from a stream of entries.

use std::collections::BTreeMap;

use super::area::BranchEntry;
use super::locator::BranchLocator;
use super::pages::{PageAllocator, PageVec};
use super::translator::BranchEnds;
use crate::model::{Counts, Edge, KindSet, Place, Run, ThreadId};

#[derive(Debug, Clone, Copy)]
struct CountedEntry {
    entry: BranchEntry,
    count: u64,
}

const EMPTY: CountedEntry = CountedEntry {
    entry: BranchEntry(0),
    count: 0,
};

/// How often each entry occurred. It sees every branch of a run, and never uses the global
/// allocator.
pub(super) struct EntryCounter {
    /// Open addressing, kept sparse because a second probe costs a mispredict.
    slots: PageVec<CountedEntry>,
    /// Beside each slot, the number that the caller gave its entry.
    ids: PageVec<u32>,
    used: usize,
}

impl EntryCounter {
    pub(super) fn new() -> Self {
        Self::with_slots(256)
    }

    fn with_slots(slots: usize) -> Self {
        use allocator_api2::vec::from_elem_in;
        Self {
            slots: from_elem_in(EMPTY, slots, PageAllocator),
            ids: from_elem_in(0, slots, PageAllocator),
            used: 0,
        }
    }

    /// Counts `entries`, passing the id of each to `each`. `new_id` numbers an entry when it is
    /// first seen.
    #[inline]
    pub(super) fn count(
        &mut self,
        entries: &[BranchEntry],
        mut new_id: impl FnMut(BranchEntry) -> u32,
        mut each: impl FnMut(&u32),
    ) {
        let mut rest = entries.iter();
        loop {
            let (slots, mask) = (&mut self.slots[..], self.ids.len() - 1);
            let (slots, ids) = (&mut slots[..=mask], &self.ids[..=mask]);
            let unknown = rest.find(|entry| {
                let mut index = hash(**entry) & mask;
                while slots[index].entry != **entry {
                    if slots[index].count == 0 {
                        return true;
                    }
                    index = (index + 1) & mask;
                }
                slots[index].count += 1;
                each(&ids[index]);
                false
            });
            let Some(&entry) = unknown else { return };
            let id = new_id(entry);
            self.insert(CountedEntry { entry, count: 1 }, id);
            each(&id);
        }
    }

    fn insert(&mut self, slot: CountedEntry, id: u32) {
        if self.used * 4 >= self.slots.len() {
            let old = std::mem::replace(self, Self::with_slots(self.slots.len() * 2));
            let mut kept: PageVec<_> = PageVec::new_in(PageAllocator);
            kept.extend(
                old.slots
                    .iter()
                    .copied()
                    .zip(old.ids.iter().copied())
                    .filter(|(slot, _)| slot.count != 0),
            );
            // The hottest go first, so that they get their own slots.
            kept.sort_unstable_by_key(|(slot, _)| std::cmp::Reverse(slot.count));
            kept.into_iter()
                .for_each(|(slot, id)| self.insert(slot, id));
        }
        let mut index = hash(slot.entry) % self.slots.len();
        while self.slots[index].count != 0 {
            index = (index + 1) % self.slots.len();
        }
        (self.slots[index], self.ids[index]) = (slot, id);
        self.used += 1;
    }

    /// Each entry that occurred, and how often.
    pub(super) fn entries(&self) -> impl Iterator<Item = (BranchEntry, u64)> {
        self.slots
            .iter()
            .filter(|slot| slot.count != 0)
            .map(|slot| (slot.entry, slot.count))
    }
}

/// A thread's edges and runs, from the counts of its entries.
pub(super) fn totals(
    counted: impl Iterator<Item = (BranchEntry, u64)>,
    ends: &BranchEnds,
    locator: &BranchLocator,
    span: CountedSpan,
    filter: KindSet,
) -> Counts {
    let mut edges = BTreeMap::<Edge, u64>::new();
    let mut flows = vec![(span.first, ControlMove::Arrives, 1)];
    flows.extend(span.end.map(|end| (end, ControlMove::LeavesBefore, 1)));
    for (entry, count) in counted.filter(|(entry, _)| entry.source() != 0) {
        let edge = locator.branch(ends, entry).edge();
        let leaves = if ends.get(entry.source()).interrupted {
            ControlMove::LeavesBefore
        } else {
            ControlMove::LeavesAfter
        };
        flows.extend([
            (edge.from, leaves, count),
            (edge.to, ControlMove::Arrives, count),
        ]);
        if filter.contains(edge.kind) {
            *edges.entry(edge).or_default() += count;
        }
    }
    Counts {
        thread: span.thread,
        edges: edges.into_iter().collect(),
        runs: runs(flows),
        filtered: filter != KindSet::ALL,
    }
}

#[inline(always)]
fn hash(entry: BranchEntry) -> usize {
    (entry.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 38) as usize
}

/// The part of a thread's life that was counted.
#[derive(Debug, Clone, Copy)]
pub(super) struct CountedSpan {
    pub(super) thread: ThreadId,
    pub(super) first: Place,
    /// The instruction that it did not get to run. Without it, the last run is not counted.
    pub(super) end: Option<Place>,
}

/// What control does at an instruction, in the order in which it can happen there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ControlMove {
    Arrives,
    LeavesBefore,
    LeavesAfter,
}

/// Whatever arrives runs on through memory until it leaves, so pairing the two in address order
/// gives runs that cover each instruction as often as it was executed, with no need to see the
/// code.
fn runs(mut flows: Vec<(Place, ControlMove, u64)>) -> Vec<(Run, u64)> {
    flows.sort_unstable();
    let mut runs = BTreeMap::<Run, u64>::new();
    let mut open: Vec<(Place, u64)> = Vec::new();
    for (place, flow, mut count) in flows {
        if flow == ControlMove::Arrives {
            open.push((place, count));
            continue;
        }
        while let Some((first, left)) = open
            .last_mut()
            .filter(|(first, _)| count > 0 && first.module == place.module)
        {
            let paired = count.min(*left);
            (count, *left) = (count - paired, *left - paired);
            if flow == ControlMove::LeavesAfter || *first < place {
                let last = Place::new(
                    place.module,
                    place.offset.0 - u64::from(flow == ControlMove::LeavesBefore),
                );
                *runs.entry(Run::new(*first, last)).or_default() += paired;
            }
            open.pop_if(|(_, left)| *left == 0);
        }
    }
    runs.into_iter().collect()
}
