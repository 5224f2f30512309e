//! How the registers at a place in the cache relate to the program's own.

use super::x86::{Gpr, R11, RCX};
use crate::engine::software::area::{Gprs, ThreadArea};

/// What translated code has done to the registers so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in super::super) struct RegisterState {
    /// A bit for each register, other than `r11`, whose value is in its spill slot.
    borrowed: u16,
    flags: u8,
}

impl RegisterState {
    /// `r11` holds the program's value, and the cursor is in its slot.
    pub(super) const GUEST_R11: u8 = 1;
    /// `rcx` holds the cursor, and `r11` the program's `rcx`.
    pub(super) const SWAPPED: u8 = 2;
    /// The probe on this instruction has fired, so running it afresh must not fire it again.
    pub(super) const PROBED: u8 = 4;
    /// A system call has just left a cache address in `rcx`.
    pub(super) const AFTER_SYSCALL: u8 = 8;
    /// The branch that leads here is written, but the cursor has not moved past it.
    pub(super) const ARRIVING: u8 = 16;

    pub(super) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn with(self, flag: u8) -> Self {
        Self {
            flags: self.flags | flag,
            ..self
        }
    }

    pub(super) fn without(self, flag: u8) -> Self {
        Self {
            flags: self.flags & !flag,
            ..self
        }
    }

    pub(super) fn borrowing(self, register: Gpr) -> Self {
        Self {
            borrowed: self.borrowed | 1 << register,
            ..self
        }
    }

    pub(super) fn with_all_returned(self) -> Self {
        Self {
            borrowed: 0,
            ..self
        }
    }
}

/// A moment between two of the program's instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in super::super) struct Boundary {
    /// The instruction that comes next.
    pub(in super::super) pc: u64,
    pub(super) state: RegisterState,
}

impl Boundary {
    /// The moment at `pc` when only `r11` differs from the program's registers.
    pub(in super::super) fn plain(pc: u64) -> Self {
        Self {
            pc,
            state: RegisterState::default(),
        }
    }

    /// The same moment, once the probe on the next instruction has fired.
    pub(in super::super) fn probed(self) -> Self {
        Self {
            state: self.state.with(RegisterState::PROBED),
            ..self
        }
    }

    /// Whether a probe on the next instruction has already fired.
    pub(in super::super) fn is_probed(self) -> bool {
        self.state.has(RegisterState::PROBED)
    }

    /// Turns a thread's registers into the program's, leaving the cursor in its slot.
    pub(in super::super) fn restore(self, registers: &mut Gprs, area: &mut ThreadArea) {
        self.recover_cursor(registers, area);
        let slots = area.slots();
        for register in (0..16).filter(|register| self.state.borrowed >> register & 1 != 0) {
            registers[register] = slots.spilled[register];
        }
        if self.state.has(RegisterState::AFTER_SYSCALL) {
            registers[usize::from(RCX)] = self.pc;
        }
        if self.state.has(RegisterState::ARRIVING) {
            let entry = area.pending();
            area.push(entry);
        }
    }

    /// The part of [`restore`](Self::restore) that also works inside a sequence.
    pub(in super::super) fn recover_cursor(self, registers: &mut Gprs, area: &mut ThreadArea) {
        let slots = area.slots();
        if self.state.has(RegisterState::SWAPPED) {
            registers.swap(RCX.into(), R11.into());
        }
        if !self.state.has(RegisterState::GUEST_R11) {
            slots.cursor = std::mem::replace(
                &mut registers[usize::from(R11)],
                slots.spilled[usize::from(R11)],
            );
        }
    }
}

/// Undoes [`Boundary::restore`], for a thread that is about to run the start of a block.
pub(in super::super) fn take_cursor(registers: &mut Gprs, area: &mut ThreadArea) {
    let slots = area.slots();
    slots.spilled[usize::from(R11)] =
        std::mem::replace(&mut registers[usize::from(R11)], slots.cursor);
}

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

/// Describes the code from `offset` up to the next mark.
#[derive(Debug, Clone, Copy)]
pub(super) struct CodeMark {
    pub(super) pc: u64,
    pub(super) offset: u32,
    pub(super) borrowed_and_flags: PackedState,
    pub(super) span: MarkKind,
}

/// [`RegisterState`] without its padding, which keeps a mark at 16 bytes.
pub(super) type PackedState = [u8; 3];

impl CodeMark {
    pub(super) fn new(offset: usize, span: MarkKind, at: Boundary) -> Self {
        let [low, high] = at.state.borrowed.to_le_bytes();
        Self {
            pc: at.pc,
            offset: offset as u32,
            borrowed_and_flags: [low, high, at.state.flags],
            span,
        }
    }

    /// Where a thread stands that is stopped at `offset`.
    pub(super) fn position(&self, offset: usize) -> CachePosition {
        let [low, high, flags] = self.borrowed_and_flags;
        let at = Boundary {
            pc: self.pc,
            state: RegisterState {
                borrowed: u16::from_le_bytes([low, high]),
                flags,
            },
        };
        match (self.span, offset as u64 - u64::from(self.offset)) {
            (MarkKind::Busy, _) => CachePosition::Busy(at),
            (MarkKind::Before, _) | (MarkKind::Copied, 0) => CachePosition::At(at),
            (MarkKind::Copied, bytes) => CachePosition::At(Boundary {
                pc: at.pc + bytes,
                state: at.state.without(RegisterState::PROBED),
            }),
        }
    }
}

/// Where a thread in the cache stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum CachePosition {
    /// Between two of the program's instructions.
    At(Boundary),
    /// Inside a sequence. The boundary is good only for finding the cursor and the instruction.
    Busy(Boundary),
}
