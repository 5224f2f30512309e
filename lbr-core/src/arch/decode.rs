//! Decoding x86-64 instructions.

use iced_x86::{Decoder, DecoderOptions, Instruction};

/// No instruction is longer (Intel SDM vol. 2, 2.3.11).
pub(crate) const MAX_INSTRUCTION_BYTES: usize = 15;

/// A decoder for the 64-bit code in `bytes`, which starts at `address`.
#[inline]
pub(crate) fn decoder_at(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// The instruction that `bytes` starts with. If there is none, it [`Instruction::is_invalid`].
pub(crate) fn instruction_at(bytes: &[u8], address: u64) -> Instruction {
    decoder_at(bytes, address).decode()
}
