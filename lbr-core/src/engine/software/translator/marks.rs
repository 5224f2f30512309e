//! Marks, which say for each place in the cache where that is in the program.
//!
//! A signal or a fault can stop a thread anywhere. So each sequence that the translator writes has
//! a *point of no return*. Before it, the host abandons the sequence, and the program's instruction
//! has not run. After it, the host steps the thread on until it has. Whatever can fault comes
//! before.

use super::state::{Boundary, RegisterState};

/// How the code after a [`CodeMark`] maps to the program's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MarkKind {
    /// Byte for byte.
    Copied,
    /// All of it prepares for one instruction, and can be abandoned.
    Before,
    /// It is past the point of no return, so a thread must step on to the next boundary.
    Busy,
}

/// Where a thread in the cache stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CachePosition {
    /// Between two of the program's instructions.
    At(Boundary),
    /// Inside a sequence. The boundary is good only for finding the cursor and the instruction.
    Busy(Boundary),
}

/// Describes an arena's code from `offset` up to the next mark.
#[derive(Debug, Clone, Copy)]
pub(super) struct CodeMark {
    pc: u64,
    offset: u32,
    /// A [`RegisterState`] without its padding, which keeps a mark at 16 bytes.
    packed_state: [u8; 3],
    kind: MarkKind,
}

impl CodeMark {
    pub(super) fn new(offset: usize, kind: MarkKind, at: Boundary) -> Self {
        Self {
            pc: at.pc,
            offset: offset as u32,
            packed_state: at.state.pack(),
            kind,
        }
    }

    pub(super) fn offset(&self) -> usize {
        self.offset as usize
    }

    /// Whether this mark, if it simply went on, would say the same as `next`.
    #[inline]
    pub(super) fn implies(&self, next: &Self) -> bool {
        self.kind == next.kind && self.position(next.offset()) == next.position(next.offset())
    }

    /// Where a thread stands that is stopped at `offset`.
    pub(super) fn position(&self, offset: usize) -> CachePosition {
        let at = Boundary {
            pc: self.pc,
            state: RegisterState::unpack(self.packed_state),
        };
        match (self.kind, offset - self.offset()) {
            (MarkKind::Busy, _) => CachePosition::Busy(at),
            (MarkKind::Before, _) | (MarkKind::Copied, 0) => CachePosition::At(at),
            (MarkKind::Copied, bytes) => CachePosition::At(at.moved_to(at.pc + bytes as u64)),
        }
    }
}
