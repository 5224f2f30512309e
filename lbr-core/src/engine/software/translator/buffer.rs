//! Writing instructions into memory. None here changes the flags, or touches the stack unless its
//! name says so.
//!
//! iced-x86's encoder allocates, so it cannot be used here; a test decodes these with it instead.

use super::opcodes as op;
use super::pad_table::PadTableAddresses;
use super::x86::{
    DISP32_BYTES, GS, Gpr, ModRm, R10, RCX, REX, REX_B, REX_R, REX_W, RSP, SIB_ABSOLUTE, low_bits,
    rex_bit_for, rex_bits_of_operand,
};
use crate::engine::software::area::slot;
use crate::engine::software::pages::HUGE_PAGE;
use crate::engine::software::shared::{PATCH_LINE_BYTES, SharedMemory};

/// Memory that is filled from its start.
pub(super) struct CodeBuffer {
    pub(super) memory: SharedMemory,
    pub(super) used: usize,
    populated: usize,
}

/// A short forward jump whose target is not written yet. It holds the offset of the jump's end.
#[must_use]
pub(super) struct ForwardJump(usize);

/// Bytes and displacements.
impl CodeBuffer {
    pub(super) fn new(memory: SharedMemory) -> Self {
        Self {
            memory,
            used: 0,
            populated: 0,
        }
    }

    /// Keeps pages ready ahead of what is written. The traced process then maps them many at a time
    /// too.
    pub(super) fn populate_ahead(&mut self) {
        const STEP: usize = 64 << 10;
        /// Less code than this is not worth clearing a huge page for.
        const WORTH_A_HUGE_PAGE: usize = HUGE_PAGE / 2;
        if self.used + STEP / 4 <= self.populated {
            return;
        }

        let start = self.populated.max(self.used / STEP * STEP);
        let huge_start = start / HUGE_PAGE * HUGE_PAGE;
        if start >= WORTH_A_HUGE_PAGE && huge_start + HUGE_PAGE <= self.memory.len() {
            self.populated = huge_start + HUGE_PAGE;
            self.memory.use_huge_pages(huge_start..self.populated);
        } else {
            self.populated = (start + STEP).min(self.memory.len());
        }
        self.memory
            .populate(start.min(self.populated)..self.populated);
    }

    /// The address of the next byte, as the traced code sees it.
    pub(super) fn here(&self) -> u64 {
        self.memory.address() + self.used as u64
    }

    pub(super) fn room(&self) -> usize {
        self.memory.len() - self.used
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.memory.write(self.used, bytes);
        self.used += bytes.len();
    }

    /// Writes an instruction that ends with a 32-bit field.
    #[inline]
    pub(super) fn put_with(&mut self, start: &[u8], field: u32) {
        self.put(start);
        self.put(&field.to_le_bytes());
    }

    /// Writes an instruction that ends with the displacement to a `target` in the same arena.
    #[inline]
    pub(super) fn put_relative(&mut self, start: &[u8], target: u64) {
        let end = self.here() + (start.len() + DISP32_BYTES) as u64;
        self.put_with(start, target.wrapping_sub(end) as u32);
    }

    /// The displacement to `target` from a next instruction of `len` bytes, if it is within reach.
    /// It counts from the instruction's end (Intel SDM vol. 2, 2.2.1.6).
    pub(super) fn displacement(&self, len: usize, target: u64) -> Option<i32> {
        i32::try_from(target.wrapping_sub(self.here() + len as u64) as i64).ok()
    }

    /// Makes the jump whose displacement is at `offset` lead to `target`.
    pub(super) fn link(&self, offset: usize, target: u64) {
        let end = self.memory.address() + (offset + DISP32_BYTES) as u64;
        self.memory.patch(offset, target.wrapping_sub(end) as u32);
    }

    /// Pads so that the next jump, whose opcode has this length, can be linked while it runs.
    pub(super) fn align_for_link(&mut self, opcode_len: usize) {
        match PATCH_LINE_BYTES - (self.used + opcode_len) % PATCH_LINE_BYTES {
            1 => self.put(&op::NOP_1),
            2 => self.put(&op::NOP_2),
            3 => self.put(&op::NOP_3),
            _ => {}
        }
    }

    /// Writes a short jump to where [`land`](Self::land) is called.
    pub(super) fn jump_forward(&mut self, opcode: u8) -> ForwardJump {
        self.put(&[opcode, 0]);
        ForwardJump(self.used)
    }

    pub(super) fn land(&mut self, ForwardJump(end): ForwardJump) {
        let distance = i8::try_from(self.used - end).expect("a short jump over a bounded sequence");
        self.memory.write(end - 1, &[distance as u8]);
    }
}

/// Instructions whose encoding depends on their operands.
impl CodeBuffer {
    fn slot_operation(&mut self, opcode: u8, register: Gpr, slot: u32) {
        let rex = REX | REX_W | rex_bit_for(register, REX_R);
        let modrm = ModRm::ABSOLUTE.with_register(register);
        self.put_with(&[GS, rex, opcode, modrm.0, SIB_ABSOLUTE], slot);
    }

    /// `mov gs:[slot], register`
    pub(super) fn store(&mut self, slot: u32, register: Gpr) {
        self.slot_operation(op::MOV_STORE, register, slot);
    }

    /// `mov register, gs:[slot]`
    pub(super) fn load(&mut self, register: Gpr, slot: u32) {
        self.slot_operation(op::MOV_LOAD, register, slot);
    }

    /// Saves the program's value of a register that a sequence is about to borrow.
    pub(super) fn spill(&mut self, register: Gpr) {
        self.store(spill_slot(register), register);
    }

    pub(super) fn reload(&mut self, register: Gpr) {
        self.load(register, spill_slot(register));
    }

    /// `mov dword gs:[slot], value`
    pub(super) fn store_constant(&mut self, slot: u32, value: u32) {
        self.put_with(&op::STORE_SLOT_IMMEDIATE, slot);
        self.put(&value.to_le_bytes());
    }

    /// `mov register, value`
    pub(super) fn load_constant(&mut self, register: Gpr, value: u64) {
        let opcode = op::MOV_IMMEDIATE | low_bits(register);
        let rex_b = rex_bit_for(register, REX_B);
        // Writing 32 bits clears the upper half (Intel SDM vol. 1, 3.4.1.1).
        match u32::try_from(value) {
            Ok(value) if rex_b == 0 => self.put_with(&[opcode], value),
            Ok(value) => self.put_with(&[REX | rex_b, opcode], value),
            Err(_) => {
                self.put(&[REX | REX_W | rex_b, opcode]);
                self.put(&value.to_le_bytes());
            }
        }
    }

    /// `rcx = r10 + value`
    pub(super) fn add_to_r10_in_rcx(&mut self, value: u64) {
        if let Ok(small) = i32::try_from(value as i64) {
            self.put_with(&op::RCX_FROM_R10_PLUS, small as u32);
        } else {
            self.load_constant(RCX, value);
            self.put(&op::ADD_R10_TO_RCX);
        }
    }

    /// `mov r10, ...` or `lea r10, ...`, with the operand of one of the program's instructions.
    ///
    /// `operand` starts at its ModR/M byte. Of its `prefixes`, only REX is taken over.
    pub(super) fn operand_into_r10(&mut self, opcode: u8, prefixes: &[u8], operand: &[u8]) {
        let rex = REX | REX_W | rex_bit_for(R10, REX_R) | rex_bits_of_operand(prefixes);
        self.put(&[rex, opcode, ModRm(operand[0]).with_register(R10).0]);
        self.put(&operand[1..]);
    }

    /// `jmp target`
    pub(super) fn jump(&mut self, target: u64) {
        self.put_relative(&[op::JMP], target);
    }

    /// Jumps to the address that is stored at `literal`.
    pub(super) fn jump_through(&mut self, literal: u64) {
        self.put_relative(&op::JMP_RIP_RELATIVE, literal);
    }

    /// Jumps through the slot for the target in `r10`, whose index it puts in `rcx`.
    pub(super) fn jump_through_table(&mut self, table: PadTableAddresses) {
        match table.mask {
            Some(mask) => self.put_with(&op::MASK_R10D_INTO_ECX, mask),
            None => self.put(&op::MOVZX_ECX_R10W),
        }
        self.put_with(&op::JMP_TABLE_RCX, table.slots);
    }

    /// Calls the routine whose address is at `vector`, on the thread's private stack.
    pub(super) fn call_routine(&mut self, vector: u32) {
        self.store(slot!(guest_rsp), RSP);
        self.load(RSP, slot!(private_stack));
        self.put_with(&op::CALL_ABSOLUTE, vector);
        self.load(RSP, slot!(guest_rsp));
    }
}

fn spill_slot(register: Gpr) -> u32 {
    slot!(spilled) + u32::from(register) * size_of::<u64>() as u32
}

#[cfg(test)]
mod tests {
    use iced_x86::{Formatter, IntelFormatter};

    use super::*;
    use crate::arch::decode::decoder_at;

    fn disassemble(write: impl FnOnce(&mut CodeBuffer)) -> String {
        let mut bytes = [0; 256];
        // SAFETY: `bytes` outlives `code`.
        let mut code =
            CodeBuffer::new(unsafe { SharedMemory::new(bytes.as_mut_ptr(), 0x1000, bytes.len()) });
        write(&mut code);
        let mut text = String::new();
        for instruction in decoder_at(&bytes[..code.used], 0x1000) {
            IntelFormatter::new().format(&instruction, &mut text);
            text.push_str("; ");
        }
        text
    }

    #[test]
    fn lookups_decode_as_intended() {
        let text = disassemble(|code| {
            code.store(8, R10);
            for mask in [None, Some(0x4000)] {
                code.jump_through_table(PadTableAddresses {
                    slots: 0x2000,
                    mask,
                });
            }
            code.add_to_r10_in_rcx(5u64.wrapping_neg());
            code.add_to_r10_in_rcx(1 << 40);
            code.jump_through(0x3000);
        });
        assert_eq!(
            text,
            "mov gs:[8],r10; movzx ecx,r10w; jmp qword ptr [rcx*8+2000h]; \
             pext ecx,r10d,[4000h]; jmp qword ptr [rcx*8+2000h]; lea rcx,[r10-5]; \
             mov rcx,10000000000h; lea rcx,[rcx+r10]; jmp qword ptr [3000h]; "
        );
    }
}
