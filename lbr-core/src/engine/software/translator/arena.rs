//! One stretch of the code cache, with all that is needed to understand a thread that stops in it.
//!
//! ```text
//! | code: five eighths | stubs of exits: two eighths | literals: one eighth |
//! ```

use super::block::{BlockEntrance, TranslatedBlock};
use super::buffer::CodeBuffer;
use super::exit::{CacheExit, ExitReason};
use super::marks::{CachePosition, CodeMark};
use super::opcodes as op;
use super::state::Boundary;
use crate::engine::software::area::slot;
use crate::engine::software::pages::{PageMap, PageVec, page_vec};
use crate::engine::software::shared::SharedMemory;

/// The smallest arena in which the largest unit fits.
pub(crate) const MIN_ARENA_BYTES: usize = 2 << 20;

// The most that the translation of one instruction can take.
const MOST_CODE_BYTES: usize = 512;
const MOST_STUBS: usize = 6;
const MOST_LITERAL_BYTES: usize = 32;

/// The size of what [`Arena::add_exit`] writes.
const STUB_BYTES: usize = 20;
/// An exit's id is its arena's id, shifted by this, plus its index.
const INDEX_BITS: u32 = 24;

/// A jump that leads to an exit until its target is translated.
#[derive(Clone, Copy)]
struct WaitingJump {
    /// The offset in the code of its displacement.
    displacement: u32,
    entrance: BlockEntrance,
    /// The index of the next that waits for the same target.
    next: Option<u32>,
}

pub(super) struct Arena {
    /// From 1 on, so that exit ids below `1 << INDEX_BITS` are free for the host.
    pub(super) id: u8,
    /// The address of the code that it was placed for.
    pub(super) home: u64,
    /// It is full, and only kept for the threads that are still in it.
    pub(super) retired: bool,
    pub(super) memory: SharedMemory,

    pub(super) code: CodeBuffer,
    /// They describe `code`, in its order.
    pub(super) marks: PageVec<CodeMark>,
    stubs: CodeBuffer,
    /// One for each stub.
    exits: PageVec<CacheExit>,
    literals: CodeBuffer,

    waiting: PageVec<WaitingJump>,
    /// By target, the index in `waiting` of the first of a list.
    first_waiting: PageMap<u64, u32>,
}

impl Arena {
    pub(super) fn new(id: u8, home: u64, memory: SharedMemory) -> Self {
        let eighth = memory.len() / 8;
        let mut rest = memory;
        Self {
            id,
            home,
            retired: false,
            memory,
            code: CodeBuffer::new(rest.take(5 * eighth)),
            marks: page_vec(),
            stubs: CodeBuffer::new(rest.take(2 * eighth)),
            exits: page_vec(),
            literals: CodeBuffer::new(rest),
            waiting: page_vec(),
            first_waiting: PageMap::default(),
        }
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.memory.addresses().contains(&address)
    }

    /// Whether the longest possible translation of this many instructions fits.
    pub(super) fn has_room_for(&self, instructions: usize) -> bool {
        // A unit may end with a jump of our own.
        let instructions = instructions + 1;
        self.code.room() > MOST_CODE_BYTES * instructions
            && self.stubs.room() > MOST_STUBS * STUB_BYTES * instructions
            && self.literals.room() > MOST_LITERAL_BYTES * instructions
    }

    pub(super) fn populate_ahead(&mut self) {
        self.code.populate_ahead();
        self.stubs.populate_ahead();
    }

    /// Adds a word that code can read, and returns it.
    pub(super) fn add_literal(&mut self, value: u64) -> SharedMemory {
        let mut unused = self.literals.memory;
        unused.take(self.literals.used);
        self.literals.put(&value.to_le_bytes());
        unused.take(size_of_val(&value))
    }

    /// Adds a stub that leaves for the host, and returns its address.
    pub(super) fn add_exit(&mut self, reason: ExitReason, at: Boundary) -> u64 {
        let id = u32::from(self.id) << INDEX_BITS | self.exits.len() as u32;
        self.exits.push(CacheExit { reason, at });

        let stub = self.stubs.here();
        self.stubs.store_constant(slot!(exit), id);
        self.stubs.put_with(&op::JMP_SLOT, slot!(gate));
        stub
    }

    pub(super) fn exit_by_id(&self, id: u32) -> Option<CacheExit> {
        if id >> INDEX_BITS != u32::from(self.id) {
            return None;
        }
        let index = id % (1 << INDEX_BITS);
        self.exits.get(index as usize).copied()
    }

    /// Has the displacement at this offset point to the block for `target`, once there is one.
    pub(super) fn wait_for(&mut self, target: u64, displacement: usize, entrance: BlockEntrance) {
        let next = self.first_waiting.insert(target, self.waiting.len() as u32);
        self.waiting.push(WaitingJump {
            displacement: displacement as u32,
            entrance,
            next,
        });
    }

    /// Links the jumps that wait for `target` to its new block.
    pub(super) fn link_waiting(&mut self, target: u64, block: TranslatedBlock) {
        let mut next = self.first_waiting.remove(&target);
        while let Some(index) = next {
            let jump = self.waiting[index as usize];
            let address = block.address_of(jump.entrance);
            self.code.link(jump.displacement as usize, address);
            next = jump.next;
        }
    }

    /// Where a thread stands whose instruction pointer is `address`, if that is in this arena.
    pub(super) fn position(&self, address: u64) -> Option<CachePosition> {
        if let Some(offset) = self.stubs.memory.offset_of(address) {
            let exit = self.exits.get(offset / STUB_BYTES)?;
            return Some(CachePosition::Busy(exit.at));
        }

        let offset = self.code.memory.offset_of(address)?;
        let passed = self.marks.partition_point(|mark| mark.offset() <= offset);
        Some(self.marks[..passed].last()?.position(offset))
    }
}
