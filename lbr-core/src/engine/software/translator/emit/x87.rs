//! The x87 instruction pointer: the unit remembers where its last instruction was, and a program
//! can read that.
//!
//! The CPU remembers the address of our copy (Intel SDM vol. 1, 8.1.8). So an x87 instruction notes
//! both of its addresses in the thread's slots, and an instruction that saves the unit's state is
//! followed by a correction:
//!
//! ```text
//!         mov     gs:[x87_copy], copy
//!         mov     gs:[x87_own], 0x401136
//! copy:   fld1
//!         ...
//!         fnstenv [rsp]
//!         if [rsp+12] == gs:[x87_copy] { [rsp+12] = gs:[x87_own] }
//! ```
//!
//! The comparison leaves alone a pointer that the program loaded itself, and the zero that AMD's
//! `fxsave` stores.

use std::ops::RangeInclusive;

use iced_x86::Code;

use super::UnitEmitter;
use crate::arch::decode::instruction_at;
use crate::engine::software::area::slot;
use crate::engine::software::translator::buffer::CodeBuffer;
use crate::engine::software::translator::decode::{DecodedInstruction, InstructionFlow};
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::opcodes as op;
use crate::engine::software::translator::x86::{
    ADDRESS_SIZE, FS, Gpr, ModRm, OPERAND_SIZE, R10, RAX, RCX, REX, REX_B, REX_W, split_prefixes,
};

/// The first byte of every x87 instruction, after its prefixes.
const X87_OPCODES: RangeInclusive<u8> = 0xd8..=0xdf;
const TWO_BYTE_OPCODE: u8 = 0x0f;
// The second bytes of the groups that hold `fxsave`, `xsave` and `xsaveopt`, and `xsavec`.
const FXSAVE_GROUP: u8 = 0xae;
const XSAVEC_GROUP: u8 = 0xc7;

/// What an instruction does with the x87 instruction pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum X87PointerUse {
    /// The pointer becomes its address.
    Sets,
    /// It stores the pointer in its operand.
    Saves(SavedPointer),
}

/// The low `bytes` of the pointer, at `offset` in a saved state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SavedPointer {
    offset: u8,
    bytes: u8,
}

/// The layouts are those of Intel SDM vol. 1, figures 8-9 and 8-11, and table 10-2.
#[inline]
fn pointer_use(bytes: &[u8]) -> Option<X87PointerUse> {
    // Nearly every instruction ends here, without being decoded again.
    let is_x87 = match split_prefixes(bytes).1 {
        [opcode, ..] if X87_OPCODES.contains(opcode) => true,
        [TWO_BYTE_OPCODE, FXSAVE_GROUP | XSAVEC_GROUP, ..] => false,
        _ => return None,
    };

    use Code::*;
    let saves = |offset, bytes| Some(X87PointerUse::Saves(SavedPointer { offset, bytes }));
    match instruction_at(bytes, 0).code() {
        Fnstenv_m14byte | Fnsave_m94byte => saves(6, 2),
        Fnstenv_m28byte | Fnsave_m108byte => saves(12, 4),
        Fxsave_m512byte | Xsave_mem | Xsaveopt_mem | Xsavec_mem => saves(8, 4),
        Fxsave64_m512byte | Xsave64_mem | Xsaveopt64_mem | Xsavec64_mem => saves(8, 8),
        // The other control instructions, and three that do nothing since the 387.
        Fninit | Fnclex | Fldcw_m2byte | Fnstcw_m2byte | Fnstsw_m2byte | Fnstsw_AX
        | Fldenv_m14byte | Fldenv_m28byte | Frstor_m94byte | Frstor_m108byte | Fneni | Fndisi
        | Fnsetpm => None,
        _ if is_x87 => Some(X87PointerUse::Sets),
        _ => None,
    }
}

impl SavedPointer {
    /// Loads or stores it, in a state whose address is in `r10` and may be relative to `fs`.
    fn access(self, code: &mut CodeBuffer, opcode: u8, register: Gpr, has_fs: bool) {
        if has_fs {
            code.put(&[FS]);
        }
        if self.bytes == 2 {
            code.put(&[OPERAND_SIZE]);
        }
        let width = if self.bytes == 8 { REX_W } else { 0 };
        let modrm = ModRm::base_and_disp8(R10).with_register(register);
        code.put(&[REX | REX_B | width, opcode, modrm.0, self.offset]);
    }
}

impl UnitEmitter<'_> {
    #[inline]
    pub(super) fn x87_pointer_use(
        &self,
        instruction: &DecodedInstruction,
    ) -> Option<X87PointerUse> {
        if instruction.flow != InstructionFlow::Next {
            return None;
        }
        pointer_use(self.unit.bytes_of(instruction))
    }

    /// Copies an instruction that uses the pointer. `rest` is what follows it in its run.
    pub(super) fn copy_x87(
        &mut self,
        instruction: &DecodedInstruction,
        usage: X87PointerUse,
        rest: &[DecodedInstruction],
    ) {
        match usage {
            X87PointerUse::Sets if self.is_set_again(rest) => {
                self.copy(instruction);
            }
            X87PointerUse::Sets => self.copy_and_note(instruction),
            X87PointerUse::Saves(saved) => {
                self.copy(instruction);
                self.correct_saved_pointer(instruction, saved);
            }
        }
    }

    /// Whether `rest` is sure to set the pointer before anything can read it.
    fn is_set_again(&self, rest: &[DecodedInstruction]) -> bool {
        if self.is_verified() {
            return false;
        }
        for instruction in rest {
            if !matches!(
                instruction.flow,
                InstructionFlow::Next | InstructionFlow::Nop
            ) {
                return false;
            }
            if let Some(usage) = self.x87_pointer_use(instruction) {
                return usage == X87PointerUse::Sets;
            }
        }
        false
    }

    /// The note comes first, so that the whole sequence can be abandoned.
    fn copy_and_note(&mut self, instruction: &DecodedInstruction) {
        self.mark(MarkKind::Before);
        self.store_word(slot!(x87_own), instruction.pc);
        // The copy's address is only known once it is written, so it is filled in afterwards.
        let [low, high] = self.store_word(slot!(x87_copy), 0);

        let copy = self.copy(instruction).to_le_bytes();
        self.arena.code.memory.write(low, &copy[..4]);
        self.arena.code.memory.write(high, &copy[4..]);
    }

    /// Stores a word without a register, and returns the offsets in the code of its low and high
    /// halves.
    fn store_word(&mut self, slot: u32, value: u64) -> [usize; 2] {
        let code = &mut self.arena.code;
        code.store_constant(slot, value as u32);
        let low = code.used - 4;
        code.store_constant(slot + 4, (value >> 32) as u32);
        [low, code.used - 4]
    }

    /// Replaces the pointer that `save` has just stored, if it is the address of our copy.
    fn correct_saved_pointer(&mut self, save: &DecodedInstruction, saved: SavedPointer) {
        self.mark(MarkKind::Busy);
        for register in [RAX, RCX, R10] {
            self.arena.code.spill(register);
        }
        let has_fs = self.load_operand_address(save);

        // rcx = copy - saved, without the flags, and cut to the width that was saved.
        let code = &mut self.arena.code;
        saved.access(code, op::MOV_LOAD, RCX, has_fs);
        code.load(RAX, slot!(x87_copy));
        code.put(&op::NOT_RCX);
        code.put(&op::ADD_RAX_AND_1_TO_RCX);
        match saved.bytes {
            2 => code.put(&op::MOVZX_ECX_CX),
            4 => code.put(&op::MOV_ECX_ECX),
            _ => {}
        }

        let is_ours = code.jump_forward(op::JRCXZ);
        let done = code.jump_forward(op::JMP_SHORT);
        code.land(is_ours);
        code.load(RAX, slot!(x87_own));
        saved.access(code, op::MOV_STORE, RAX, has_fs);
        code.land(done);

        for register in [RAX, RCX, R10] {
            code.reload(register);
        }
    }

    /// Puts the address of the instruction's operand in `r10`, and says whether it is relative to
    /// `fs`.
    fn load_operand_address(&mut self, instruction: &DecodedInstruction) -> bool {
        let (prefixes, rest) = split_prefixes(self.unit.bytes_of(instruction));
        let code = &mut self.arena.code;
        if instruction.rip_displacement_offset().is_some() {
            code.load_constant(R10, instruction.target);
        } else {
            if prefixes.contains(&ADDRESS_SIZE) {
                code.put(&[ADDRESS_SIZE]);
            }
            let opcode_bytes = if rest[0] == TWO_BYTE_OPCODE { 2 } else { 1 };
            code.operand_into_r10(op::LEA, prefixes, &rest[opcode_bytes..]);
        }
        prefixes.contains(&FS)
    }
}
