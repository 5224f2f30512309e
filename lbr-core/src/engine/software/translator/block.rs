//! A block: the translation of the code from a place at which a branch can arrive.
//!
//! ```text
//! pad:    check the target of an indirect branch    (not every block has a pad)
//! entry:  keep the branch that led here             (the prologue)
//! body:   the program's instructions
//! ```

use std::hash::{Hash, Hasher};

/// Which translation of an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BlockKey {
    pub(super) pc: u64,
    pub(super) probed: bool,
    bare_syscall: bool,
}

impl BlockKey {
    /// The usual one, which branches lead to.
    pub(super) fn plain(pc: u64) -> Self {
        Self {
            pc,
            probed: false,
            bare_syscall: false,
        }
    }

    /// The one that leaves out its probe, for a thread on which that has fired already.
    pub(super) fn probed(pc: u64) -> Self {
        Self {
            probed: true,
            ..Self::plain(pc)
        }
    }

    /// Not a block, but the copy of this `syscall` instruction.
    pub(super) fn syscall(pc: u64) -> Self {
        Self {
            bare_syscall: true,
            ..Self::plain(pc)
        }
    }
}

/// Nearly all keys are plain, so the address is enough.
impl Hash for BlockKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.pc);
    }
}

/// How a jump in the cache comes into a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockEntrance {
    /// At its `entry`, for a branch of the program's that is still to be kept.
    Recording,
    /// At its body, where there is nothing to record.
    Silent,
}

/// Where the parts of a block lie in the cache.
#[derive(Debug, Clone, Copy)]
pub(super) struct TranslatedBlock {
    pub(super) entry: u64,
    prologue_bytes: u16,
    /// The landing pad's distance from `entry`, or 0 if there is none.
    pad_distance: i32,
}

impl TranslatedBlock {
    pub(super) fn new(entry: u64, body: u64) -> Self {
        Self {
            entry,
            prologue_bytes: (body - entry) as u16,
            pad_distance: 0,
        }
    }

    pub(super) fn with_pad(self, pad: u64) -> Self {
        Self {
            pad_distance: pad.wrapping_sub(self.entry) as i32,
            ..self
        }
    }

    pub(super) fn body(self) -> u64 {
        self.entry + u64::from(self.prologue_bytes)
    }

    pub(super) fn address_of(self, entrance: BlockEntrance) -> u64 {
        match entrance {
            BlockEntrance::Recording => self.entry,
            BlockEntrance::Silent => self.body(),
        }
    }

    pub(super) fn pad(self) -> Option<u64> {
        (self.pad_distance != 0).then(|| self.entry.wrapping_add_signed(self.pad_distance.into()))
    }
}
