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

use iced_x86::{Code, Decoder, DecoderOptions};

use super::decode::{DecodedInstruction, InstructionFlow};
use super::emit::UnitEmitter;
use super::state::MarkKind;
use super::x86::{JMP_SHORT, JRCXZ, R10, RAX, RCX};
use crate::engine::software::area::slot;

/// The first byte of every x87 instruction, after its prefixes.
const X87_OPCODES: RangeInclusive<u8> = 0xd8..=0xdf;
const TWO_BYTE_OPCODE: u8 = 0x0f;
const REX: RangeInclusive<u8> = 0x40..=0x4f;
const FS: u8 = 0x64;
const OPERAND_SIZE: u8 = 0x66;
const ADDRESS_SIZE: u8 = 0x67;

/// What an instruction does with the x87 instruction pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PointerUse {
    /// The pointer becomes its address.
    Sets,
    /// It stores the low `bytes` of the pointer, at `offset` in its operand.
    Saves { offset: u8, bytes: u8 },
}

/// The layouts are those of Intel SDM vol. 1, figures 8-9 and 8-11, and table 10-2.
#[inline]
fn pointer_use(bytes: &[u8]) -> Option<PointerUse> {
    // Nearly every instruction ends here, without being decoded again.
    match &bytes[prefix_len(bytes)..] {
        [opcode, ..] if X87_OPCODES.contains(opcode) => {}
        [TWO_BYTE_OPCODE, 0xae | 0xc7, ..] => {}
        _ => return None,
    }

    use Code::*;
    match Decoder::new(64, bytes, DecoderOptions::NONE)
        .decode()
        .code()
    {
        Fnstenv_m14byte | Fnsave_m94byte => Some(PointerUse::Saves {
            offset: 6,
            bytes: 2,
        }),
        Fnstenv_m28byte | Fnsave_m108byte => Some(PointerUse::Saves {
            offset: 12,
            bytes: 4,
        }),
        Fxsave_m512byte | Xsave_mem | Xsaveopt_mem | Xsavec_mem => Some(PointerUse::Saves {
            offset: 8,
            bytes: 4,
        }),
        Fxsave64_m512byte | Xsave64_mem | Xsaveopt64_mem | Xsavec64_mem => {
            Some(PointerUse::Saves {
                offset: 8,
                bytes: 8,
            })
        }
        // The other control instructions, and three that do nothing since the 387.
        Fninit | Fnclex | Fldcw_m2byte | Fnstcw_m2byte | Fnstsw_m2byte | Fnstsw_AX
        | Fldenv_m14byte | Fldenv_m28byte | Frstor_m94byte | Frstor_m108byte | Fneni | Fndisi
        | Fnsetpm => None,
        _ if bytes[prefix_len(bytes)] == TWO_BYTE_OPCODE => None,
        _ => Some(PointerUse::Sets),
    }
}

#[inline]
fn prefix_len(bytes: &[u8]) -> usize {
    let is_prefix = |byte: &&u8| matches!(**byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    bytes.iter().take_while(is_prefix).count()
}

impl UnitEmitter<'_> {
    #[inline]
    pub(super) fn pointer_use(&self, instruction: &DecodedInstruction) -> Option<PointerUse> {
        if instruction.flow != InstructionFlow::Next {
            return None;
        }
        pointer_use(self.unit.bytes(instruction.pc..instruction.next()))
    }

    /// Copies an instruction that uses the pointer. `rest` is what follows it in its run.
    pub(super) fn copy_x87(
        &mut self,
        instruction: &DecodedInstruction,
        usage: PointerUse,
        rest: &[DecodedInstruction],
    ) {
        self.falls = true;
        match usage {
            PointerUse::Sets if self.is_set_again(rest) => _ = self.copy(instruction),
            PointerUse::Sets => self.copy_and_note(instruction),
            PointerUse::Saves { offset, bytes } => {
                self.copy(instruction);
                self.correct_saved_pointer(instruction, offset, bytes);
            }
        }
    }

    /// Whether `rest` is sure to set the pointer before anything can read it.
    fn is_set_again(&self, rest: &[DecodedInstruction]) -> bool {
        if self.region.mutable {
            return false;
        }
        for instruction in rest {
            if !matches!(
                instruction.flow,
                InstructionFlow::Next | InstructionFlow::Nop
            ) {
                return false;
            }
            if let Some(usage) = self.pointer_use(instruction) {
                return usage == PointerUse::Sets;
            }
        }
        false
    }

    /// The note comes first, so that the whole sequence can be abandoned.
    fn copy_and_note(&mut self, instruction: &DecodedInstruction) {
        self.mark(MarkKind::Before);
        self.store_word(slot!(x87_own), instruction.pc);
        let halves = self.store_word(slot!(x87_copy), 0);

        let copy = self.copy(instruction).to_le_bytes();
        self.arena.code.memory.write(halves[0], &copy[..4]);
        self.arena.code.memory.write(halves[1], &copy[4..]);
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

    fn correct_saved_pointer(&mut self, save: &DecodedInstruction, offset: u8, bytes: u8) {
        self.mark(MarkKind::Busy);
        for register in [RAX, RCX, R10] {
            self.arena.code.spill(register);
        }
        let has_fs = self.load_operand_address(save);

        // Moves the saved pointer to or from `register`.
        let access = |code: &mut super::x86::CodeBuffer, opcode: u8, register: u8| {
            if has_fs {
                code.put(&[FS]);
            }
            if bytes == 2 {
                code.put(&[OPERAND_SIZE]);
            }
            let rex = if bytes == 8 { 0x49 } else { 0x41 };
            code.put(&[rex, opcode, 0x42 | register << 3, offset]);
        };
        let code = &mut self.arena.code;
        access(code, 0x8b, RCX); // mov rcx, [r10+offset]
        code.load(RAX, slot!(x87_copy));
        // A subtraction that keeps the flags, cut to the width that was saved.
        code.put(&[0x48, 0xf7, 0xd1]); // not rcx
        code.put(&[0x48, 0x8d, 0x4c, 0x01, 0x01]); // lea rcx, [rcx+rax+1]
        match bytes {
            2 => _ = code.put(&[0x0f, 0xb7, 0xc9]), // movzx ecx, cx
            4 => _ = code.put(&[0x89, 0xc9]),       // mov ecx, ecx
            _ => {}
        }

        let is_ours = code.skip(JRCXZ);
        let done = code.skip(JMP_SHORT);
        code.land(is_ours);
        code.load(RAX, slot!(x87_own));
        access(code, 0x89, RAX); // mov [r10+offset], rax
        code.land(done);
        for register in [RAX, RCX, R10] {
            code.reload(register);
        }
    }

    /// Puts the address of the instruction's operand in `r10`, and says whether it is relative to
    /// `fs`.
    fn load_operand_address(&mut self, instruction: &DecodedInstruction) -> bool {
        let bytes = self.unit.bytes(instruction.pc..instruction.next());
        let (prefixes, rest) = bytes.split_at(prefix_len(bytes));
        let code = &mut self.arena.code;
        if instruction.displacement != 0 {
            code.constant(R10, instruction.target);
        } else {
            // `lea r10, ...` with the same operand.
            let operand = if rest[0] == TWO_BYTE_OPCODE {
                &rest[2..]
            } else {
                &rest[1..]
            };
            let index_and_base = match prefixes.last() {
                Some(rex) if REX.contains(rex) => rex & 3,
                _ => 0,
            };
            if prefixes.contains(&ADDRESS_SIZE) {
                code.put(&[ADDRESS_SIZE]);
            }
            code.put(&[
                0x4c | index_and_base,
                0x8d,
                operand[0] & 0xc7 | (R10 & 7) << 3,
            ])
            .put(&operand[1..]);
        }
        prefixes.contains(&FS)
    }
}
