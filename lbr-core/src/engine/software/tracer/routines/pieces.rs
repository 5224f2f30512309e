//! Sequences of instructions that several routines have in common.

use std::mem::offset_of;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::engine::software::area::{ProbeHit, slot};
use crate::engine::software::assembly::gs;

pub(super) type Assembled<T = ()> = std::result::Result<T, IcedError>;
pub(super) const HIT_BYTES: i32 = size_of::<ProbeHit>() as i32;
/// Pushed after `rax` and the flags.
pub(super) const SAVED: [AsmRegister64; 3] = [rcx, rdx, rsi];
pub(super) fn field(base: AsmRegister64, offset: usize) -> AsmMemoryOperand {
    qword_ptr(base + offset)
}

/// Uses `rax`.
pub(super) fn copy_hit(
    asm: &mut CodeAssembler,
    to: AsmRegister64,
    from: AsmRegister64,
) -> Assembled {
    for offset in (0..size_of::<ProbeHit>()).step_by(8) {
        asm.mov(rax, field(from, offset))?;
        asm.mov(field(to, offset), rax)?;
    }
    Ok(())
}

/// Pushes `rax` and the flags, which go through `ah` and `al` because `popf` is slow.
pub(super) fn save_flags(asm: &mut CodeAssembler) -> Assembled {
    asm.push(rax)?;
    asm.lahf()?;
    asm.seto(al)?;
    asm.push(rax)
}

pub(super) fn restore_flags(asm: &mut CodeAssembler) -> Assembled {
    asm.pop(rax)?;
    asm.add(al, 0x7f)?;
    asm.sahf()?;
    asm.pop(rax)
}

pub(super) fn save(asm: &mut CodeAssembler) -> Assembled {
    save_flags(asm)?;
    SAVED.iter().try_for_each(|&register| asm.push(register))
}

pub(super) fn restore(asm: &mut CodeAssembler) -> Assembled {
    SAVED
        .iter()
        .rev()
        .try_for_each(|&register| asm.pop(register))?;
    restore_flags(asm)
}

/// Has the landing pads watch the open call at `rsi`.
pub(super) fn watch(asm: &mut CodeAssembler) -> Assembled {
    asm.mov(rax, field(rsi, offset_of!(ProbeHit, sp)))?;
    asm.not(rax)?;
    asm.mov(gs(slot!(not_watched_sp)), rax)
}

pub(super) fn read_tsc(asm: &mut CodeAssembler) -> Assembled {
    asm.rdtsc()?;
    asm.shl(rdx, 32)?;
    asm.or(rax, rdx)
}
