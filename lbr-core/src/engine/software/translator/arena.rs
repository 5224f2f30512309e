//! One stretch of the code cache, with all that is needed to understand a thread that stops in it.

use super::TranslatedBlock;
use super::state::{Boundary, CachePosition, CodeMark};
use super::x86::CodeBuffer;
use crate::engine::software::area::slot;
use crate::engine::software::pages::{PageMap, PageVec, page_vec};
use crate::engine::software::shared::SharedMemory;

/// Why translated code gives control to the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum ExitReason {
    /// The next instruction has no translation that can be jumped to.
    Untranslated,
    /// The stream must be emptied.
    StreamFull,
    /// The host wants to see this system call. It can then be run at `instruction`, with the
    /// program's registers.
    Syscall { instruction: u64 },
    /// The code has changed since the unit that starts at `unit` was made from it.
    Stale { unit: u64 },
    /// The next bytes are no instruction that we know.
    Undecodable,
    /// The next instruction cannot be run under translation.
    Refused(Refusal),
}

/// Something that the program does and translated code cannot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum Refusal {
    UsesGs,
    FarTransfer,
}

impl Refusal {
    /// Completes "the program ...".
    pub(in super::super) fn describe(self) -> &'static str {
        match self {
            Self::UsesGs => "uses the gs register, which the software engine needs for itself",
            Self::FarTransfer => "makes a far transfer or a 32-bit system call",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(in super::super) struct CacheExit {
    pub(in super::super) reason: ExitReason,
    pub(in super::super) at: Boundary,
}

/// A jump that leads to an exit until its target is translated.
#[derive(Clone, Copy)]
struct WaitingJump {
    displacement: u32,
    /// It is a branch of the program's, and does not merely go on.
    taken: bool,
    next: Option<u32>,
}

const STUB_BYTES: usize = 20;
/// An exit's id is its arena's id, shifted by this, plus its index.
const INDEX_BITS: u32 = 24;

pub(super) struct Arena {
    /// From 1 on, so that exit ids below `1 << INDEX_BITS` are free for the host.
    pub(super) id: u8,
    /// The address of the code that it was placed for.
    pub(super) home: u64,
    /// It is full, and only kept for the threads that are still in it.
    pub(super) retired: bool,
    pub(super) memory: SharedMemory,
    pub(super) code: CodeBuffer,
    pub(super) marks: PageVec<CodeMark>,
    stubs: CodeBuffer,
    literals: CodeBuffer,
    exits: PageVec<CacheExit>,
    waiters: PageVec<WaitingJump>,
    first_waiter: PageMap<u64, u32>,
}

impl Arena {
    pub(super) fn new(id: u8, home: u64, memory: SharedMemory) -> Self {
        let (mut rest, eighth) = (memory, memory.len() / 8);
        Self {
            id,
            home,
            retired: false,
            memory,
            code: CodeBuffer::new(rest.take(5 * eighth)),
            stubs: CodeBuffer::new(rest.take(2 * eighth)),
            literals: CodeBuffer::new(rest),
            marks: page_vec(),
            exits: page_vec(),
            waiters: page_vec(),
            first_waiter: PageMap::default(),
        }
    }

    /// Whether the longest possible translation of this many instructions fits.
    pub(super) fn has_room_for(&self, instructions: usize) -> bool {
        let instructions = instructions + 1;
        self.code.room() > 512 * instructions
            && self.stubs.room() > 6 * STUB_BYTES * instructions
            && self.literals.room() > 32 * instructions
    }

    pub(super) fn populate_ahead(&mut self) {
        self.code.populate_ahead();
        self.stubs.populate_ahead();
    }

    /// Adds a word that code can read, and returns it.
    pub(super) fn literal(&mut self, value: u64) -> SharedMemory {
        let mut rest = self.literals.memory;
        rest.take(self.literals.used);
        self.literals.put(&value.to_le_bytes());
        rest.take(8)
    }

    /// Adds a stub that leaves for the host, and returns its address.
    pub(super) fn exit(&mut self, reason: ExitReason, at: Boundary) -> u64 {
        let stub = self.stubs.here();
        self.stubs.store_constant(
            slot!(exit),
            u32::from(self.id) << INDEX_BITS | self.exits.len() as u32,
        );
        self.stubs.jump_through_slot(slot!(gate));
        self.exits.push(CacheExit { reason, at });
        stub
    }

    pub(super) fn exit_by_id(&self, id: u32) -> Option<CacheExit> {
        let index =
            (id >> INDEX_BITS == u32::from(self.id)).then_some(id & ((1 << INDEX_BITS) - 1))?;
        self.exits.get(index as usize).copied()
    }

    /// Has the displacement at this offset point to the block for `target`, once there is one.
    pub(super) fn wait_for(&mut self, target: u64, displacement: usize, taken: bool) {
        let next = self.first_waiter.insert(target, self.waiters.len() as u32);
        self.waiters.push(WaitingJump {
            displacement: displacement as u32,
            taken,
            next,
        });
    }

    pub(super) fn link_waiters(&mut self, target: u64, block: TranslatedBlock) {
        let mut next = self.first_waiter.remove(&target);
        while let Some(waiter) = next.map(|index| self.waiters[index as usize]) {
            self.code
                .link(waiter.displacement as usize, block.target(waiter.taken));
            next = waiter.next;
        }
    }

    pub(super) fn position(&self, address: u64) -> Option<CachePosition> {
        if self.stubs.memory.addresses().contains(&address) {
            let exit = self
                .exits
                .get((address - self.stubs.memory.address()) as usize / STUB_BYTES)?;
            return Some(CachePosition::Busy(exit.at));
        }
        let offset = self
            .code
            .memory
            .addresses()
            .contains(&address)
            .then(|| address - self.code.memory.address())?;
        let next = self
            .marks
            .partition_point(|mark| u64::from(mark.offset) <= offset);
        Some(self.marks[..next].last()?.position(offset as usize))
    }
}
