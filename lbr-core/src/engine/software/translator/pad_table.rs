//! The table through which an indirect branch finds the translation of its target.
//!
//! The branch jumps through the slot for its target's low bits to a *landing pad*. A pad that is
//! for another target passes it on to the next older one, and the last goes to the host:
//!
//! ```text
//! slot 0x1234 -> pad for 0x7f0000501234 -> pad for 0x401234 -> miss
//! ```
//!
//! Each step along a chain is a cache miss and often a mispredict, and a compiler has hundreds of
//! thousands of pads. So a table can *grow*: the code then takes as many bits as a mask says.
//!
//! Every change is one aligned store, and a pad only ever leads to an older one. So running threads
//! need no lock, and at worst ask the host needlessly.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::software::pages::{HUGE_PAGE, PAGE, PageVec, page_vec};
use crate::engine::software::shared::SharedMemory;

const SLOT_BYTES: usize = size_of::<u64>();
/// A table that cannot grow is indexed by `movzx`, and keeps this many.
const FIRST_SLOTS: usize = 1 << 16;
const MOST_SLOTS: usize = 1 << 20;
/// It grows by this factor when it has fewer slots than `SPARSENESS` for each pad.
const GROWTH: usize = 4;
const SPARSENESS: usize = 8;
/// The end of a chain.
const NO_PAD: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct LandingPad {
    /// The address in the program that it accepts.
    pub(super) target: u64,
    /// Its own address in the cache.
    pub(super) address: u64,
    /// The word through which it passes a branch on.
    pub(super) next: SharedMemory,
}

/// A pad, as the host finds its way along the chains.
#[derive(Clone, Copy)]
struct ChainedPad {
    pad: LandingPad,
    /// The index of the one that `next` leads to.
    older: u32,
    is_withdrawn: bool,
}

/// What a lookup must know. Both addresses are in the lowest 2 GiB.
#[derive(Clone, Copy)]
pub(super) struct PadTableAddresses {
    pub(super) slots: u32,
    /// That of the mask, if the table can grow.
    pub(super) mask: Option<u32>,
}

pub(super) struct PadTable {
    slots: SharedMemory,
    mask: Option<SharedMemory>,
    /// The host's routine for a branch that no pad takes.
    miss: u64,
    /// Oldest first.
    pads: PageVec<ChainedPad>,
    withdrawn: usize,
    /// For each slot in use, the index of the first pad of its chain.
    newest: PageVec<u32>,
}

impl PadTable {
    pub(super) const fn bytes(grows: bool) -> usize {
        if grows {
            MOST_SLOTS * SLOT_BYTES + PAGE
        } else {
            FIRST_SLOTS * SLOT_BYTES
        }
    }

    pub(super) fn new(mut memory: SharedMemory, grows: bool, miss: u64) -> Self {
        let mut table = Self {
            slots: memory.take(if grows { MOST_SLOTS } else { FIRST_SLOTS } * SLOT_BYTES),
            mask: grows.then_some(memory),
            miss,
            pads: page_vec(),
            withdrawn: 0,
            newest: page_vec(),
        };
        table.rebuild(FIRST_SLOTS);
        table
    }

    pub(super) fn addresses(&self) -> PadTableAddresses {
        PadTableAddresses {
            slots: self.slots.address() as u32,
            mask: self.mask.map(|mask| mask.address() as u32),
        }
    }

    pub(super) fn publish(&mut self, pad: LandingPad) {
        let slots = self.newest.len();
        let is_crowded = self.pads.len() - self.withdrawn > slots / SPARSENESS;
        if is_crowded && self.mask.is_some() && slots < MOST_SLOTS {
            self.rebuild(GROWTH * slots);
        } else if self.withdrawn > slots {
            self.rebuild(slots);
        }

        self.pads.push(ChainedPad {
            pad,
            older: NO_PAD,
            is_withdrawn: false,
        });
        let slot = self.put_first_in_chain(self.pads.len() - 1);
        self.slot(slot).store(pad.address, Ordering::Release);
    }

    /// Unlinks pads, looking at every one.
    pub(super) fn withdraw(&mut self, is_void: impl Fn(&LandingPad) -> bool) {
        for index in 0..self.pads.len() {
            let ChainedPad {
                pad, is_withdrawn, ..
            } = self.pads[index];
            if !is_withdrawn && is_void(&pad) {
                self.withdraw_from_chain(self.slot_for(pad.target), &is_void);
            }
        }
    }

    /// Unlinks the pads for one target.
    pub(super) fn withdraw_target(&mut self, target: u64) {
        self.withdraw_from_chain(self.slot_for(target), |pad| pad.target == target);
    }

    fn withdraw_from_chain(&mut self, slot: usize, is_void: impl Fn(&LandingPad) -> bool) {
        let mut newer: Option<usize> = None;
        let mut index = self.newest[slot];
        while index != NO_PAD {
            let ChainedPad { pad, older, .. } = self.pads[index as usize];
            if is_void(&pad) {
                self.pads[index as usize].is_withdrawn = true;
                self.withdrawn += 1;
                let address = self.address_of(older);
                if let Some(newer) = newer {
                    let newer = &mut self.pads[newer];
                    newer.older = older;
                    newer.pad.next.word(0).store(address, Ordering::Release);
                } else {
                    self.newest[slot] = older;
                    self.slot(slot).store(address, Ordering::Release);
                }
            } else {
                newer = Some(index as usize);
            }
            index = older;
        }
    }

    /// Makes all chains anew, for this many slots.
    fn rebuild(&mut self, slots: usize) {
        let bytes = slots * SLOT_BYTES;
        if bytes >= HUGE_PAGE {
            self.slots.use_huge_pages(0..bytes);
        }
        self.slots.populate(0..bytes);

        self.pads.retain(|chained| !chained.is_withdrawn);
        self.withdrawn = 0;
        self.newest.clear();
        self.newest.resize(slots, NO_PAD);
        for index in 0..self.pads.len() {
            self.put_first_in_chain(index);
        }

        for slot in 0..slots {
            let first = self.address_of(self.newest[slot]);
            self.slot(slot).store(first, Ordering::Release);
        }
        // Only now may a lookup get to the new slots.
        if let Some(mask) = self.mask {
            mask.word(0).store(slots as u64 - 1, Ordering::Release);
        }
    }

    /// Does all but change the pad's slot, which it returns.
    fn put_first_in_chain(&mut self, index: usize) -> usize {
        let pad = self.pads[index].pad;
        let slot = self.slot_for(pad.target);
        let older = std::mem::replace(&mut self.newest[slot], index as u32);
        self.pads[index].older = older;
        let address = self.address_of(older);
        pad.next.word(0).store(address, Ordering::Release);
        slot
    }

    fn address_of(&self, index: u32) -> u64 {
        match index {
            NO_PAD => self.miss,
            _ => self.pads[index as usize].pad.address,
        }
    }

    fn slot_for(&self, target: u64) -> usize {
        target as usize & (self.newest.len() - 1)
    }

    fn slot(&self, slot: usize) -> &AtomicU64 {
        self.slots.word(slot * SLOT_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MISS: u64 = 1;

    /// A pad's address is that of its `next`, and its target is made from that too.
    #[test]
    fn every_pad_is_found_as_the_table_grows_and_none_that_was_withdrawn() {
        const PADS: u64 = FIRST_SLOTS as u64 / 2;
        let mut words = vec![0u64; PadTable::bytes(true) / SLOT_BYTES + PADS as usize];
        // SAFETY: `words` outlives the table.
        let mut memory =
            unsafe { SharedMemory::new(words.as_mut_ptr().cast(), 0, words.len() * SLOT_BYTES) };
        let whole = memory;
        let mut table = PadTable::new(memory.take(PadTable::bytes(true)), true, MISS);

        // Many share a slot.
        let target_of = |address: u64| address * 8;
        let mut targets = Vec::new();
        for _ in 0..PADS {
            let next = memory.take(SLOT_BYTES);
            let (address, target) = (next.address(), target_of(next.address()));
            table.publish(LandingPad {
                target,
                address,
                next,
            });
            targets.push(target);
        }
        table.withdraw(|pad| pad.target % 3 == 0);
        let single = *targets.iter().find(|&target| target % 3 != 0).unwrap();
        table.withdraw_target(single);

        let read = |address: u64| whole.word(address as usize).load(Ordering::Relaxed);
        let mask = read(table.addresses().mask.unwrap().into());
        assert!(mask > FIRST_SLOTS as u64);
        for target in targets {
            let mut pad = read((target & mask) * SLOT_BYTES as u64);
            while pad != MISS && target_of(pad) != target {
                pad = read(pad);
            }
            assert_eq!(pad != MISS, target % 3 != 0 && target != single);
        }
    }
}
