//! The table through which an indirect branch finds the translation of its target.
//!
//! The branch jumps through the slot for its target's low 16 bits to a *landing pad*. A pad that is
//! for another target passes it on to the next older one, and the last goes to the host:
//!
//! ```text
//! slot 0x1234 -> pad for 0x7f0000501234 -> pad for 0x401234 -> miss
//! ```
//!
//! One aligned store publishes a pad, so running threads need no lock.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::engine::software::pages::{PageVec, page_vec};
use crate::engine::software::shared::SharedMemory;

const SLOTS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct LandingPad {
    /// The address in the program that it accepts.
    pub(super) target: u64,
    /// Its own address in the cache.
    pub(super) address: u64,
    /// The word through which it passes a branch on.
    pub(super) next: SharedMemory,
}

impl LandingPad {
    fn slot(&self) -> usize {
        self.target as usize % SLOTS
    }
}

pub(super) struct PadTable {
    slots: SharedMemory,
    /// The host's routine for a branch that no pad takes.
    miss: u64,
    /// Oldest first.
    pads: PageVec<LandingPad>,
}

impl PadTable {
    pub(super) const BYTES: usize = SLOTS * size_of::<u64>();

    pub(super) fn new(mut slots: SharedMemory, miss: u64) -> Self {
        // SAFETY: they are integers, and no translated code exists yet.
        unsafe { slots.records() }.fill(miss);
        Self {
            slots,
            miss,
            pads: page_vec(),
        }
    }

    pub(super) fn address(&self) -> u32 {
        self.slots.address() as u32
    }

    pub(super) fn publish(&mut self, pad: LandingPad) {
        self.put_first_in_chain(&pad);
        self.pads.push(pad);
    }

    /// Unlinks pads. A thread that is in one of their chains at worst asks the host needlessly.
    pub(super) fn withdraw(&mut self, is_void: impl Fn(&LandingPad) -> bool) {
        // Empty each chain that has a void pad, and note its slot in a set of bits.
        let mut emptied = [0u64; SLOTS / 64];
        let word_and_bit = |pad: &LandingPad| (pad.slot() / 64, 1 << (pad.slot() % 64));
        for pad in self.pads.iter().filter(|pad| is_void(pad)) {
            self.slot_of(pad).store(self.miss, Ordering::Release);
            let (word, bit) = word_and_bit(pad);
            emptied[word] |= bit;
        }

        // Drop the void pads, and put the others of those chains back, oldest first.
        let mut kept = 0;
        for index in 0..self.pads.len() {
            let pad = self.pads[index];
            let (word, bit) = word_and_bit(&pad);
            if emptied[word] & bit != 0 {
                if is_void(&pad) {
                    continue;
                }
                self.put_first_in_chain(&pad);
            }
            if kept != index {
                self.pads[kept] = pad;
            }
            kept += 1;
        }
        self.pads.truncate(kept);
    }

    fn put_first_in_chain(&self, pad: &LandingPad) {
        let slot = self.slot_of(pad);
        let older = slot.load(Ordering::Relaxed);
        pad.next.word(0).store(older, Ordering::Release);
        slot.store(pad.address, Ordering::Release);
    }

    fn slot_of(&self, pad: &LandingPad) -> &AtomicU64 {
        self.slots.word(pad.slot() * size_of::<u64>())
    }
}
