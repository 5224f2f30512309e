//! The few instructions that the translator writes. None of them changes the flags or touches the
//! stack unless its name says so.
//!
//! iced-x86's encoder allocates, so it cannot be used here; a test decodes these with it instead.

use crate::engine::software::area::slot;
use crate::engine::software::shared::SharedMemory;

/// A general register, by its encoding.
pub(in super::super) type Gpr = u8;
pub(in super::super) const RAX: Gpr = 0;
pub(in super::super) const RCX: Gpr = 1;
pub(in super::super) const RSP: Gpr = 4;
pub(in super::super) const R10: Gpr = 10;
pub(in super::super) const R11: Gpr = 11;

const GS: u8 = 0x65;

/// Memory that is filled from its start.
pub(super) struct CodeBuffer {
    pub(super) memory: SharedMemory,
    pub(super) used: usize,
    populated: usize,
}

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
        if self.used + STEP / 4 > self.populated {
            let start = self.populated.max(self.used / STEP * STEP);
            self.populated = (start + STEP).min(self.memory.len());
            self.memory.populate(start..self.populated);
        }
    }

    pub(super) fn here(&self) -> u64 {
        self.memory.address() + self.used as u64
    }

    pub(super) fn room(&self) -> usize {
        self.memory.len() - self.used
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.memory.write(self.used, bytes);
        self.used += bytes.len();
        self
    }

    #[inline]
    pub(super) fn put32(&mut self, value: u32) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    /// The displacement from the end of an instruction that ends `ahead` bytes from here.
    pub(super) fn displacement(&self, ahead: usize, target: u64) -> Option<i32> {
        i32::try_from(target.wrapping_sub(self.here() + ahead as u64) as i64).ok()
    }

    /// The 32-bit displacement that ends an instruction, to a target in the same arena.
    pub(super) fn put_relative(&mut self, target: u64) {
        self.put32(target.wrapping_sub(self.here() + 4) as u32);
    }

    /// Makes the displacement at `offset` point to `target`.
    pub(super) fn link(&self, offset: usize, target: u64) {
        self.memory.patch(
            offset,
            target.wrapping_sub(self.memory.address() + offset as u64 + 4) as u32,
        );
    }

    /// Pads so that a displacement that starts `ahead` bytes on can later be changed by one store.
    pub(super) fn align_for_link(&mut self, ahead: usize) {
        match (self.used + ahead) % 16 {
            13 => self.put(&[0x0f, 0x1f, 0x00]),
            14 => self.put(&[0x66, 0x90]),
            15 => self.put(&[0x90]),
            _ => self,
        };
    }

    /// Starts a short forward jump, which [`land`](Self::land) ends.
    pub(super) fn skip(&mut self, opcode: u8) -> usize {
        self.put(&[opcode, 0]).used
    }

    pub(super) fn land(&mut self, skip: usize) {
        let distance =
            i8::try_from(self.used - skip).expect("a short jump over a bounded sequence");
        self.memory.write(skip - 1, &[distance as u8]);
    }

    fn slot_operation(&mut self, opcode: u8, register: Gpr, slot: u32) {
        self.put(&[
            GS,
            0x48 | (register >> 3) << 2,
            opcode,
            0x04 | (register & 7) << 3,
            0x25,
        ])
        .put32(slot);
    }

    /// `mov gs:[slot], register`
    pub(super) fn store(&mut self, slot: u32, register: Gpr) {
        self.slot_operation(0x89, register, slot);
    }

    /// `mov register, gs:[slot]`
    pub(super) fn load(&mut self, register: Gpr, slot: u32) {
        self.slot_operation(0x8b, register, slot);
    }

    pub(super) fn spill(&mut self, register: Gpr) {
        self.store(slot!(spilled) + 8 * u32::from(register), register);
    }

    pub(super) fn reload(&mut self, register: Gpr) {
        self.load(register, slot!(spilled) + 8 * u32::from(register));
    }

    /// `mov dword gs:[slot], value`
    pub(super) fn store_constant(&mut self, slot: u32, value: u32) {
        self.put(&[GS, 0xc7, 0x04, 0x25]).put32(slot).put32(value);
    }

    /// `mov register, value`
    pub(super) fn constant(&mut self, register: Gpr, value: u64) {
        let opcode = 0xb8 | register & 7;
        match u32::try_from(value) {
            Ok(value) if register < 8 => self.put(&[opcode]).put32(value),
            Ok(value) => self.put(&[0x41, opcode]).put32(value),
            Err(_) => self
                .put(&[0x48 | register >> 3, opcode])
                .put(&value.to_le_bytes()),
        };
    }

    /// `rcx = r10 + value`
    pub(super) fn add_to_r10_in_rcx(&mut self, value: u64) {
        if let Ok(small) = i32::try_from(value as i64) {
            self.put(&[0x49, 0x8d, 0x8a]).put32(small as u32);
        } else {
            self.constant(RCX, value);
            self.add_r10_to_rcx();
        }
    }

    /// `lea rcx, [rcx+r10]`
    pub(super) fn add_r10_to_rcx(&mut self) {
        self.put(&[0x4a, 0x8d, 0x0c, 0x11]);
    }

    /// Loads `bytes` bytes, zero-extended, from `[r10]` into `rcx`.
    pub(super) fn load_rcx_from_r10(&mut self, bytes: usize) {
        self.put(match bytes {
            8 => &[0x49, 0x8b, 0x0a],
            4 => &[0x41, 0x8b, 0x0a],
            2 => &[0x41, 0x0f, 0xb7, 0x0a],
            _ => &[0x41, 0x0f, 0xb6, 0x0a],
        });
    }

    /// `movzx ecx, r10w; jmp [table + rcx*8]`
    pub(super) fn jump_through_table(&mut self, table: u32) {
        self.put(&[0x41, 0x0f, 0xb7, 0xca, 0xff, 0x24, 0xcd])
            .put32(table);
    }

    /// `jmp [rip+...]`
    pub(super) fn jump_through(&mut self, literal: u64) {
        self.put(&[0xff, 0x25]).put_relative(literal);
    }

    /// `jmp gs:[slot]`
    pub(super) fn jump_through_slot(&mut self, slot: u32) {
        self.put(&[GS, 0xff, 0x24, 0x25]).put32(slot);
    }

    /// `push [rip+...]`
    pub(super) fn push_literal(&mut self, literal: u64) {
        self.put(&[0xff, 0x35]).put_relative(literal);
    }

    /// Calls the routine whose address is at `vector`, on the thread's private stack.
    pub(super) fn call_routine(&mut self, vector: u32) {
        self.store(slot!(guest_rsp), RSP);
        self.load(RSP, slot!(private_stack));
        self.put(&[0xff, 0x14, 0x25]).put32(vector);
        self.load(RSP, slot!(guest_rsp));
    }
}

pub(super) const JRCXZ: u8 = 0xe3;
pub(super) const LOOP: u8 = 0xe2;
pub(super) const JMP_SHORT: u8 = 0xeb;
pub(super) const JMP: u8 = 0xe9;

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, Formatter, IntelFormatter};

    use super::*;

    fn disassemble(write: impl FnOnce(&mut CodeBuffer)) -> String {
        let mut bytes = [0; 256];
        // SAFETY: `bytes` outlives `code`.
        let mut code =
            CodeBuffer::new(unsafe { SharedMemory::new(bytes.as_mut_ptr(), 0x1000, bytes.len()) });
        write(&mut code);
        let mut text = String::new();
        for instruction in Decoder::with_ip(64, &bytes[..code.used], 0x1000, 0) {
            IntelFormatter::new().format(&instruction, &mut text);
            text.push_str("; ");
        }
        text
    }

    #[test]
    fn lookups_decode_as_intended() {
        let text = disassemble(|code| {
            code.store(8, R10);
            code.jump_through_table(0x2000);
            code.add_to_r10_in_rcx(5u64.wrapping_neg());
            code.add_to_r10_in_rcx(1 << 40);
            code.jump_through(0x3000);
        });
        assert_eq!(
            text,
            "mov gs:[8],r10; movzx ecx,r10w; jmp qword ptr [rcx*8+2000h]; lea rcx,[r10-5]; \
             mov rcx,10000000000h; lea rcx,[rcx+r10]; jmp qword ptr [3000h]; "
        );
    }
}
