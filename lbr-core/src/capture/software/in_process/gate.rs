//! The routines by which a thread enters the cache, and calls the translator from it.

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use super::super::area::slot;
use super::super::assembly::{GPRS, gs};

/// No arena has an exit with this id.
const EXIT_MISS: u32 = 1;
/// x87, SSE, AVX and AVX-512: all that the translator and the C library can change. It takes under 3 KiB.
const SAVED_STATE: u32 = 0xff;
const STATE_BYTES: i32 = 4096;

/// Takes the engine, and returns the address at which to go on with the registers in `at_gate`.
pub(super) type Handler = unsafe extern "C" fn(*mut ()) -> u64;

pub(super) struct Routines {
    pub(super) code: Vec<u8>,
    /// The routine for a missed lookup is at 0.
    pub(super) gate: u64,
    pub(super) start: u64,
}

/// The start routine records its own return as coming from `start_source`, and looks its target up in `table`.
pub(super) fn assemble(handler: Handler, table: u32, start_source: u32) -> Result<Routines, IcedError> {
    let mut asm = CodeAssembler::new(64)?;
    asm.mov(dword_ptr(slot!(exit)).gs(), EXIT_MISS)?;
    let gate = asm.assemble(0)?.len() as u64;
    let saved = |index: usize| gs(slot!(at_gate) + 8 * index as u32);
    GPRS.into_iter().enumerate().try_for_each(|(index, register)| asm.mov(saved(index), register))?;
    asm.mov(rsp, gs(slot!(private_stack)))?;
    asm.pushfq()?;
    asm.cld()?;
    asm.sub(rsp, STATE_BYTES + 56)?;
    vector_state(&mut asm, true)?;
    asm.mov(rdi, gs(slot!(argument)))?;
    asm.mov(rax, handler as usize as u64)?;
    asm.call(rax)?;
    asm.mov(rbx, rax)?;
    vector_state(&mut asm, false)?;
    asm.mov(gs(slot!(resume)), rbx)?;
    asm.add(rsp, STATE_BYTES + 56)?;
    asm.popfq()?;
    GPRS.into_iter().enumerate().try_for_each(|(index, register)| asm.mov(register, saved(index)))?;
    asm.jmp(gs(slot!(resume)))?;

    // It is called as a function, so rcx, r10 and r11 are free.
    let start = asm.assemble(0)?.len() as u64;
    asm.pop(r10)?;
    asm.mov(r11, gs(slot!(cursor)))?;
    asm.mov(qword_ptr(r11 + r11).gs(), start_source as i32)?;
    asm.movzx(ecx, r10w)?;
    asm.jmp(qword_ptr(rcx * 8 + table))?;
    Ok(Routines { code: asm.assemble(0)?, gate, start })
}

/// Saves or restores the vector registers at `rsp`, which is 64-byte aligned. `xrstor` needs a zeroed header.
fn vector_state(asm: &mut CodeAssembler, save: bool) -> Result<(), IcedError> {
    asm.mov(eax, SAVED_STATE)?;
    asm.xor(edx, edx)?;
    for offset in (520..576).step_by(8).filter(|_| save) {
        asm.mov(qword_ptr(rsp + offset), rdx)?;
    }
    match (is_x86_feature_detected!("xsave"), save) {
        (true, true) => asm.xsave64(ptr(rsp)),
        (true, false) => asm.xrstor64(ptr(rsp)),
        (false, true) => asm.fxsave64(ptr(rsp)),
        (false, false) => asm.fxrstor64(ptr(rsp)),
    }
}

/// The size of a [`spawn_stub`].
pub(super) const SPAWN_STUB_BYTES: usize = 27;

/// A system call that makes a thread or a process. The child, which must not share our slots, goes on natively at
/// `next`; the parent goes to the address in its `after_spawn` slot.
pub(super) fn spawn_stub(next: u64) -> [u8; SPAWN_STUB_BYTES] {
    let mut stub = [0; SPAWN_STUB_BYTES];
    stub[..7].copy_from_slice(&[0x0f, 0x05, 0x48, 0x89, 0xc1, 0xe3, 8]); // syscall; mov rcx, rax; jrcxz child
    stub[7..11].copy_from_slice(&[0x65, 0xff, 0x24, 0x25]); // jmp gs:[...]
    stub[11..15].copy_from_slice(&slot!(after_spawn).to_le_bytes());
    stub[15..17].copy_from_slice(&[0x48, 0xb9]); // child: mov rcx, next
    stub[17..25].copy_from_slice(&next.to_le_bytes());
    stub[25..].copy_from_slice(&[0xff, 0xe1]); // jmp rcx
    stub
}
