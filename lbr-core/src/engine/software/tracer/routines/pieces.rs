//! Sequences of instructions that several routines have in common.

use std::mem::offset_of;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::engine::software::area::{ProbeHit, slot};
use crate::engine::software::assembly::gs;
use crate::engine::software::remote::abi::WORD_BYTES;

pub(super) type Assembled<T = ()> = std::result::Result<T, IcedError>;
pub(super) const BITNESS: u32 = 64;
pub(super) const HIT_BYTES: i32 = size_of::<ProbeHit>() as i32;
/// The registers that a routine may use beside `rax`. They are pushed after it and the flags.
const SAVED: [AsmRegister64; 3] = [rcx, rdx, rsi];
/// The word at `offset` in the record that `base` points to.
pub(super) fn field(base: AsmRegister64, offset: usize) -> AsmMemoryOperand {
    qword_ptr(base + offset)
}

/// Copies a [`ProbeHit`] through `rax`.
pub(super) fn copy_hit(
    asm: &mut CodeAssembler,
    to: AsmRegister64,
    from: AsmRegister64,
) -> Assembled {
    for offset in (0..size_of::<ProbeHit>()).step_by(WORD_BYTES) {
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
    // This overflows just if `al` is 1, and so restores the one flag that `sahf` leaves out.
    asm.add(al, i32::from(i8::MAX))?;
    asm.sahf()?;
    asm.pop(rax)
}

/// Pushes all that a routine may change.
pub(super) fn save(asm: &mut CodeAssembler) -> Assembled {
    save_flags(asm)?;
    save_registers(asm)
}

/// The rest of [`save`], after [`save_flags`].
pub(super) fn save_registers(asm: &mut CodeAssembler) -> Assembled {
    for register in SAVED {
        asm.push(register)?;
    }
    Ok(())
}

/// Where [`save`] has put the program's `rax`.
pub(super) fn saved_rax() -> AsmMemoryOperand {
    field(rsp, WORD_BYTES * (SAVED.len() + 1))
}

/// Undoes [`save`].
pub(super) fn restore(asm: &mut CodeAssembler) -> Assembled {
    for register in SAVED.into_iter().rev() {
        asm.pop(register)?;
    }
    restore_flags(asm)
}

/// Has the landing pads watch_call the open call at `rsi`.
pub(super) fn watch_call(asm: &mut CodeAssembler) -> Assembled {
    asm.mov(rax, field(rsi, offset_of!(ProbeHit, sp)))?;
    asm.not(rax)?;
    asm.mov(gs(slot!(not_watched_sp)), rax)
}

/// Leaves the time-stamp counter in `rax`, and overwrites `rdx`.
pub(super) fn read_tsc(asm: &mut CodeAssembler) -> Assembled {
    asm.rdtsc()?;
    asm.shl(rdx, 32)?;
    asm.or(rax, rdx)
}

/// Puts a label at whatever comes next, even at another label: iced takes only one for each
/// instruction.
pub(super) fn set_label_at_end(asm: &mut CodeAssembler, label: &mut CodeLabel) -> Assembled {
    asm.set_label(label)?;
    asm.zero_bytes()
}
