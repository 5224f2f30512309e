//! The hash table of a thread's stretches.

use std::cmp::Reverse;

use crate::engine::software::area::BranchEntry;
use crate::engine::software::counter::hash;
use crate::model::BranchKind;

/// It must be a power of two.
const FIRST_SLOTS: usize = 256;
/// The table grows when one slot in this many is used, because a second probe costs a mispredict.
const SPARSENESS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(super) struct StretchSlot {
    pub entry: BranchEntry,
    next_source: u32,
    /// 1 for a call, -1 for a return, and else 0.
    pub depth_change: i32,
    /// For a return, the source of the call that it last ended.
    pub matching_call: u32,
    pub ones_if_return: u32,
    pub count: u64,
    pub last: u64,
}

/// No branch has this entry, and no call this source.
const FREE: StretchSlot = StretchSlot {
    entry: BranchEntry(u64::MAX),
    next_source: 0,
    depth_change: 0,
    matching_call: u32::MAX,
    ones_if_return: 0,
    count: 0,
    last: 0,
};

pub(super) struct StretchTable {
    slots: Vec<StretchSlot>,
    used: usize,
}

impl StretchTable {
    pub fn new() -> Self {
        Self {
            slots: vec![FREE; FIRST_SLOTS],
            used: 0,
        }
    }

    pub fn slots(&mut self) -> &mut [StretchSlot] {
        &mut self.slots
    }

    /// The slot of a stretch, or the free one where it would go.
    pub fn slot(&mut self, entry: BranchEntry, next_source: u32) -> &mut StretchSlot {
        let (Ok(index) | Err(index)) = find(&self.slots, entry, next_source);
        &mut self.slots[index]
    }

    pub fn used(&self) -> impl Iterator<Item = &StretchSlot> {
        self.slots.iter().filter(|slot| slot.count != 0)
    }

    /// Gives a stretch its slot, in which it must be counted at once.
    pub fn add(&mut self, entry: BranchEntry, next_source: u32, kind: BranchKind) {
        if self.used * SPARSENESS >= self.slots.len() {
            self.grow();
        }
        self.used += 1;
        let (depth_change, ones_if_return) = match kind {
            BranchKind::Ret => (-1, u32::MAX),
            _ => (kind.is_call().into(), 0),
        };
        *self.slot(entry, next_source) = StretchSlot {
            entry,
            next_source,
            depth_change,
            ones_if_return,
            ..FREE
        };
    }

    fn grow(&mut self) {
        // The hottest go first, so that they get their own slots.
        let mut kept: Vec<_> = self.used().copied().collect();
        kept.sort_unstable_by_key(|slot| Reverse(slot.count));
        self.slots = vec![FREE; 2 * self.slots.len()];
        for old in kept {
            *self.slot(old.entry, old.next_source) = old;
        }
    }
}

/// The index of a stretch's slot, or else of the free one where it would go.
#[inline(always)]
pub(super) fn find(
    slots: &[StretchSlot],
    entry: BranchEntry,
    next_source: u32,
) -> Result<usize, usize> {
    // Sources and targets are small numbers, so this one overlaps little with either.
    const BETWEEN_HALVES: u32 = 16;

    let mask = slots.len() - 1;
    let mut index = hash(BranchEntry(
        entry.0 ^ (u64::from(next_source) << BETWEEN_HALVES),
    ));
    loop {
        index &= mask;
        let slot = &slots[index];
        if slot.entry == entry && slot.next_source == next_source {
            return Ok(index);
        }
        if slot.count == 0 {
            return Err(index);
        }
        index += 1;
    }
}
