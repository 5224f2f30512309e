//! Copying an instruction that is no branch. Only an operand relative to `rip` has to change.

use super::UnitEmitter;
use crate::arch::decode::{MAX_INSTRUCTION_BYTES, instruction_at};
use crate::engine::software::translator::decode::{DecodedInstruction, register_operands};
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::x86::{DISP32_BYTES, Gpr, ModRm, RBP, RDI, RSI};

impl UnitEmitter<'_> {
    /// Returns the address of the copy.
    pub(super) fn copy(&mut self, instruction: &DecodedInstruction) -> u64 {
        if instruction.uses_r11 {
            self.hold_guest_r11();
            self.r11_changed |= instruction.may_write_r11;
        }

        let bytes = self.unit.bytes_of(instruction);
        let address = self.arena.code.here();
        let Some(field) = instruction.rip_displacement_offset() else {
            self.mark(MarkKind::Copied);
            self.arena.code.put(bytes);
            return address;
        };
        let Some(near) = self
            .arena
            .code
            .displacement(bytes.len(), instruction.target)
        else {
            return self.copy_with_far_operand(bytes, field, instruction.target);
        };

        self.mark(MarkKind::Copied);
        self.arena.code.put_with(&bytes[..field], near as u32);
        self.arena.code.put(&bytes[field + DISP32_BYTES..]);
        address
    }

    /// The operand is out of reach of the cache, so a borrowed register holds its address:
    ///
    /// ```text
    /// add eax, [rip+x]        spill  rsi
    ///                         mov    rsi, operand
    ///                         add    eax, [rsi+0]
    ///                         reload rsi
    /// ```
    fn copy_with_far_operand(&mut self, bytes: &[u8], field: usize, operand: u64) -> u64 {
        let mut buffer = [0; MAX_INSTRUCTION_BYTES];
        let copy = &mut buffer[..bytes.len()];
        copy.copy_from_slice(bytes);
        let base = rebase(copy, field);

        self.mark(MarkKind::Before);
        self.arena.code.spill(base);
        self.mark_as(MarkKind::Before, self.at.state.borrowing(base));
        self.arena.code.load_constant(base, operand);
        let address = self.arena.code.here();
        self.arena.code.put(copy);

        self.mark(MarkKind::Busy);
        self.arena.code.reload(base);
        address
    }
}

/// Rewrites `[rip + disp32]`, whose displacement is at `field`, as `[register + 0]`. Returns the
/// register, which the instruction does not use otherwise.
fn rebase(bytes: &mut [u8], field: usize) -> Gpr {
    // Such an operand has no SIB byte.
    let modrm = field - 1;
    bytes[field..field + DISP32_BYTES].fill(0);

    // No instruction with an explicit memory operand uses these implicitly, and none has more than
    // two register operands beside it.
    for candidate in [RSI, RDI, RBP] {
        bytes[modrm] = ModRm(bytes[modrm]).with_base_and_disp32(candidate).0;
        // A prefix may turn them into r14, r15 and r13, so the decoder must say which it is.
        let instruction = instruction_at(bytes, 0);
        let base = instruction.memory_base().full_register();
        let operands = register_operands(&instruction);
        if operands.iter().all(|used| used.full_register() != base) {
            return base.number() as Gpr;
        }
    }
    unreachable!("one of three registers is free")
}
