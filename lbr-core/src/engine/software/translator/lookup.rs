//! The tables that translated code reads: where an indirect branch goes, and which system calls to
//! show the host.
//!
//! An indirect branch jumps through the slot for its target's low 16 bits to a *landing pad*. A pad
//! that is for another target passes it on to the next older one, and the last goes to the host.
//! One aligned store publishes a pad, so running threads need no lock.

use std::sync::atomic::Ordering;

use crate::engine::software::memory_calls::may_rewrite_file;
use crate::engine::software::pages::{PAGE, PageVec, page_vec};
use crate::engine::software::shared::SharedMemory;

const SLOTS: usize = 1 << 16;
/// The size of the memory for the tables, which must lie in the lowest 2 GiB.
pub(in super::super) const TABLE_BYTES: usize = SLOTS * 8 + SLOTS + PAGE;

/// When the host sees a system call. Each rule has a row that says so for each low byte of the
/// third argument.
const NEVER: u8 = 0;
const ALWAYS: u8 = 1;
const WHEN_OPENING_FOR_WRITING: u8 = 2;
const WHEN_SENDING_SIGTRAP: u8 = 3;

#[derive(Clone, Copy)]
pub(super) struct LandingPad {
    pub(super) target: u64,
    pub(super) address: u64,
    /// The word through which it passes a branch on.
    pub(super) next: SharedMemory,
}

pub(super) struct LookupTables {
    slots: SharedMemory,
    /// A rule for each system call number's low 16 bits.
    syscalls: SharedMemory,
    rules: SharedMemory,
    /// The host's routine for a branch that no pad takes.
    miss: u64,
    /// Oldest first.
    pads: PageVec<LandingPad>,
}

impl LookupTables {
    pub(super) fn new(mut memory: SharedMemory, miss: u64, watched_syscalls: &[i64]) -> Self {
        assert!(memory.addresses().end <= 1 << 31);
        let (mut slots, syscalls) = (memory.take(SLOTS * 8), memory.take(SLOTS));
        // SAFETY: they are integers, and no translated code exists yet.
        unsafe { slots.records() }.fill(miss);
        for &number in watched_syscalls {
            syscalls.write(number as usize, &[ALWAYS]);
        }
        let rules = memory.take(PAGE);
        for argument in 0..=u8::MAX {
            let rows = [
                (NEVER, false),
                (ALWAYS, true),
                (WHEN_OPENING_FOR_WRITING, may_rewrite_file(argument)),
                (WHEN_SENDING_SIGTRAP, i32::from(argument) == libc::SIGTRAP),
            ];
            for (rule, is_seen) in rows {
                rules.write(
                    u16::from_be_bytes([rule, argument]).into(),
                    &[is_seen.into()],
                );
            }
        }
        Self {
            slots,
            syscalls,
            rules,
            miss,
            pads: page_vec(),
        }
    }

    pub(super) fn watch_by_third_argument(&self) {
        self.syscalls
            .write(libc::SYS_openat as usize, &[WHEN_OPENING_FOR_WRITING]);
        for number in [libc::SYS_tgkill, libc::SYS_rt_tgsigqueueinfo] {
            self.syscalls
                .write(number as usize, &[WHEN_SENDING_SIGTRAP]);
        }
    }

    pub(super) fn watch_every_syscall(&self) {
        self.syscalls.write(0, &[ALWAYS; SLOTS]);
    }

    pub(super) fn rules_address(&self) -> u32 {
        self.rules.address() as u32
    }

    pub(super) fn slots_address(&self) -> u32 {
        self.slots.address() as u32
    }

    pub(super) fn syscalls_address(&self) -> u32 {
        self.syscalls.address() as u32
    }

    pub(super) fn publish(&mut self, pad: LandingPad) {
        self.put_first(&pad);
        self.pads.push(pad);
    }

    fn put_first(&self, pad: &LandingPad) {
        let slot = self.slots.word(slot_of(pad) * 8);
        pad.next
            .word(0)
            .store(slot.load(Ordering::Relaxed), Ordering::Release);
        slot.store(pad.address, Ordering::Release);
    }

    /// Unlinks pads. A thread that is in one of their chains at worst asks the host needlessly.
    pub(super) fn withdraw(&mut self, is_void: impl Fn(&LandingPad) -> bool) {
        let mut broken = [0u64; SLOTS / 64];
        let (slots, miss) = (self.slots, self.miss);
        self.pads.retain(|pad| {
            let void = is_void(pad);
            if void {
                broken[slot_of(pad) / 64] |= 1 << (slot_of(pad) % 64);
                slots.word(slot_of(pad) * 8).store(miss, Ordering::Release);
            }
            !void
        });
        for pad in self
            .pads
            .iter()
            .filter(|pad| broken[slot_of(pad) / 64] >> (slot_of(pad) % 64) & 1 != 0)
        {
            self.put_first(pad);
        }
    }
}

fn slot_of(pad: &LandingPad) -> usize {
    pad.target as usize % SLOTS
}
