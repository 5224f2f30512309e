//! Which blocks each unit of mutable code has, so that they can be forgotten together.

use crate::engine::software::pages::{PageVec, page_vec};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct UnitId(usize);

pub(super) struct MutableUnits {
    /// The address in the program of each block, unit after unit.
    blocks: PageVec<u64>,
    /// The index there of each unit's first block.
    firsts: PageVec<usize>,
}

impl MutableUnits {
    pub(super) fn new() -> Self {
        Self {
            blocks: page_vec(),
            firsts: page_vec(),
        }
    }

    pub(super) fn begin_unit(&mut self) {
        self.firsts.push(self.blocks.len());
    }

    /// The unit that was begun last.
    pub(super) fn current(&self) -> UnitId {
        UnitId(self.firsts.len() - 1)
    }

    pub(super) fn add_block(&mut self, pc: u64) {
        self.blocks.push(pc);
    }

    pub(super) fn blocks_of(&self, UnitId(unit): UnitId) -> &[u64] {
        let end = self.firsts.get(unit + 1).copied();
        &self.blocks[self.firsts[unit]..end.unwrap_or(self.blocks.len())]
    }
}
