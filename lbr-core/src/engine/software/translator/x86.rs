//! The registers of x86-64, and the fields of an instruction (Intel SDM vol. 2, 2.1 and 2.2).
//!
//! ```text
//! prefixes | REX | opcode | ModR/M | SIB | displacement | immediate
//! ```

/// A general register, by its encoding.
pub(crate) type Gpr = u8;
pub(crate) const RAX: Gpr = 0;
pub(crate) const RCX: Gpr = 1;
pub(crate) const RDX: Gpr = 2;
pub(crate) const RSP: Gpr = 4;
pub(crate) const RBP: Gpr = 5;
pub(crate) const RSI: Gpr = 6;
pub(crate) const RDI: Gpr = 7;
pub(crate) const R8: Gpr = 8;
pub(crate) const R9: Gpr = 9;
pub(crate) const R10: Gpr = 10;
pub(crate) const R11: Gpr = 11;

/// An absolute address in an instruction has 32 bits and a sign, so it names only what lies below
/// this.
pub(crate) const ABSOLUTE_REACH: u64 = 1 << 31;
/// The length of `syscall`.
pub(crate) const SYSCALL_BYTES: u64 = 2;
/// The size of a 32-bit displacement.
pub(super) const DISP32_BYTES: usize = 4;

// The prefixes that mean something to us (vol. 2, 2.1.1).
pub(super) const FS: u8 = 0x64;
pub(super) const GS: u8 = 0x65;
pub(super) const OPERAND_SIZE: u8 = 0x66;
pub(super) const ADDRESS_SIZE: u8 = 0x67;

/// The REX prefix is this, with four more bits (vol. 2, 2.2.1.2).
pub(super) const REX: u8 = 0x40;
/// The operands have 64 bits.
pub(super) const REX_W: u8 = 8;
// The fourth bit of the number of ModR/M's register, of the index, and of the base.
pub(super) const REX_R: u8 = 4;
pub(super) const REX_X: u8 = 2;
pub(super) const REX_B: u8 = 1;

/// `rex_bit` if the register's number needs a fourth bit, and otherwise 0.
pub(super) fn rex_bit_for(register: Gpr, rex_bit: u8) -> u8 {
    if register >= R8 { rex_bit } else { 0 }
}

/// The part of a register's number that is not in the REX prefix.
pub(super) fn low_bits(register: Gpr) -> u8 {
    register & 7
}

/// The REX bits among `prefixes` that belong to the memory operand. A REX prefix only counts if it
/// is the last.
pub(super) fn rex_bits_of_operand(prefixes: &[u8]) -> u8 {
    match prefixes.last() {
        Some(&rex) if is_rex(rex) => rex & (REX_X | REX_B),
        _ => 0,
    }
}

#[inline]
fn is_rex(byte: u8) -> bool {
    byte & 0xf0 == REX
}

/// An instruction's prefixes, with REX, and the rest from its opcode on.
#[inline]
pub(super) fn split_prefixes(instruction: &[u8]) -> (&[u8], &[u8]) {
    let is_prefix = |byte: u8| match byte {
        FS | GS | OPERAND_SIZE | ADDRESS_SIZE => true,
        0x26 | 0x2e | 0x36 | 0x3e => true, // es, cs, ss, ds
        0xf0 | 0xf2 | 0xf3 => true,        // lock, repne, rep
        _ => is_rex(byte),
    };
    let len = instruction
        .iter()
        .take_while(|&&byte| is_prefix(byte))
        .count();
    instruction.split_at(len)
}

/// The ModR/M byte, which names a register and a memory operand (vol. 2, 2.1.3).
#[derive(Clone, Copy)]
pub(super) struct ModRm(pub(super) u8);

impl ModRm {
    const REGISTER_FIELD: u8 = 0b00_111_000;

    /// An absolute address, if [`SIB_ABSOLUTE`] and 32 bits follow.
    pub(super) const ABSOLUTE: Self = Self(0b00_000_100);

    /// `[base + disp8]`
    pub(super) fn base_and_disp8(base: Gpr) -> Self {
        Self(0b01_000_000 | low_bits(base))
    }

    /// The same register, with `[base + disp32]`.
    pub(super) fn with_base_and_disp32(self, base: Gpr) -> Self {
        Self(0b10_000_000 | self.0 & Self::REGISTER_FIELD | low_bits(base))
    }

    /// The same memory operand, with another register.
    pub(super) fn with_register(self, register: Gpr) -> Self {
        Self(self.0 & !Self::REGISTER_FIELD | low_bits(register) << 3)
    }
}

/// The SIB byte that names neither a base nor an index.
pub(super) const SIB_ABSOLUTE: u8 = 0x25;

/// What a conditional jump tests: the low four bits of its opcode (vol. 2, B.1.4.7).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ConditionCode(u8);

impl ConditionCode {
    pub(super) const ZERO: Self = Self(4);

    pub(super) fn of_opcode(opcode: u8) -> Self {
        Self(opcode & 0xf)
    }

    pub(super) fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }

    /// The opcode of `jcc rel8`.
    pub(super) fn short_jump(self) -> u8 {
        0x70 | self.0
    }

    /// The opcode of `jcc rel32`.
    pub(super) fn near_jump(self) -> [u8; 2] {
        [0x0f, 0x80 | self.0]
    }
}
