//! The routines by which a thread enters the cache, and calls the translator from it.
//!
//! ```text
//! miss:     note the exit
//! gate:     save the registers
//! saved:    block signals; call the engine on its own stack; unblock them
//! served:   restore the registers; jump to where the engine said
//! start:    return into the translation of the caller
//! ```
//!
//! So a signal finds the thread on the program's stack, either before the engine has seen the exit
//! or after.

use std::ops::Range;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::engine::software::area::slot;
use crate::engine::software::assembly::{GPRS, gs};
use crate::engine::software::translator::x86::RSP;

/// An indirect branch found no landing pad. No arena has an exit with this id, or with the next.
const EXIT_MISS: u32 = 1;
/// A signal handler has returned, and the registers are the program's.
pub(super) const EXIT_SIGNAL: u32 = 2;

/// x87, SSE, AVX and AVX-512: all that the translator and the C library can change. It takes under
/// 3 KiB.
const SAVED_STATE: u32 = 0xff;
const STATE_BYTES: i32 = 4096;
/// `xsave` writes only some bits of it, and `xrstor` faults unless the rest are zero (Intel SDM
/// vol. 1, 13.4.2).
const XSAVE_HEADER: Range<i32> = 512..576;

/// All signals but those of faults, for which the kernel kills a thread that blocks them.
static BLOCKED: u64 = !(bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP)
    | bit(libc::SIGSYS));

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Takes the engine, and returns the address at which to go on with the registers in `at_gate`.
pub(super) type ExitHandler = unsafe extern "C" fn(*mut ()) -> u64;

/// The addresses of the routines' parts, in their order.
#[derive(Debug, Clone, Copy)]
pub(super) struct GateLayout {
    pub(super) miss: u64,
    pub(super) gate: u64,
    /// From here on, the registers are in `at_gate`.
    pub(super) saved: u64,
    /// From here until `served`, the flags and the stack are not the program's.
    pub(super) serving: u64,
    pub(super) served: u64,
    pub(super) start: u64,
    pub(super) end: u64,
}

/// Assembles the routines for `address`. The start routine records its own return as coming from
/// `start_source`, and looks its target up in `table`.
pub(super) fn assemble(
    address: u64,
    handler: ExitHandler,
    table: u32,
    start_source: u32,
) -> Result<(Vec<u8>, GateLayout), IcedError> {
    let here =
        |asm: &mut CodeAssembler| Ok::<_, IcedError>(address + asm.assemble(address)?.len() as u64);
    let at_gate = |index: usize| gs(slot!(at_gate) + 8 * index as u32);
    let mut asm = CodeAssembler::new(64)?;
    asm.mov(dword_ptr(slot!(exit)).gs(), EXIT_MISS)?;

    let gate = here(&mut asm)?;
    for (index, register) in GPRS.into_iter().enumerate() {
        asm.mov(at_gate(index), register)?;
    }

    let saved = here(&mut asm)?;
    asm.mov(rsi, &raw const BLOCKED as u64)?;
    load_mask_address(&mut asm, rdx)?;
    change_mask(&mut asm, libc::SIG_BLOCK)?;

    let serving = here(&mut asm)?;
    asm.mov(rsp, gs(slot!(private_stack)))?;
    asm.pushfq()?;
    asm.cld()?;
    asm.sub(rsp, STATE_BYTES + 56)?;
    save_vector_state(&mut asm)?;
    asm.mov(rdi, gs(slot!(argument)))?;
    asm.mov(rax, handler as usize as u64)?;
    asm.call(rax)?;
    asm.mov(gs(slot!(resume)), rax)?;
    restore_vector_state(&mut asm)?;
    asm.add(rsp, STATE_BYTES + 56)?;
    asm.popfq()?;
    asm.mov(rsp, at_gate(RSP.into()))?;
    load_mask_address(&mut asm, rsi)?;
    asm.mov(edx, 0)?;
    change_mask(&mut asm, libc::SIG_SETMASK)?;

    let served = here(&mut asm)?;
    for (index, register) in GPRS.into_iter().enumerate() {
        asm.mov(register, at_gate(index))?;
    }
    asm.jmp(gs(slot!(resume)))?;

    // It is called as a function, so rcx, r10 and r11 are free.
    let start = here(&mut asm)?;
    asm.pop(r10)?;
    asm.mov(r11, gs(slot!(cursor)))?;
    asm.mov(qword_ptr(r11 + r11).gs(), start_source as i32)?;
    asm.movzx(ecx, r10w)?;
    asm.jmp(qword_ptr(rcx * 8 + table))?;

    let end = here(&mut asm)?;
    Ok((
        asm.assemble(address)?,
        GateLayout {
            miss: address,
            gate,
            saved,
            serving,
            served,
            start,
            end,
        },
    ))
}

fn load_mask_address(asm: &mut CodeAssembler, register: AsmRegister64) -> Result<(), IcedError> {
    asm.mov(register, gs(slot!(address)))?;
    asm.lea(register, ptr(register + slot!(signal_mask)))
}

/// Calls `rt_sigprocmask` with the new mask at `rsi` and the old one at `rdx`. It keeps the flags.
fn change_mask(asm: &mut CodeAssembler, how: i32) -> Result<(), IcedError> {
    asm.mov(eax, libc::SYS_rt_sigprocmask as u32)?;
    asm.mov(edi, how)?;
    asm.mov(r10d, size_of_val(&BLOCKED) as u32)?;
    asm.syscall()
}

/// Saves the vector registers at `rsp`, which is 64-byte aligned.
fn save_vector_state(asm: &mut CodeAssembler) -> Result<(), IcedError> {
    if !is_x86_feature_detected!("xsave") {
        return asm.fxsave64(ptr(rsp));
    }
    asm.mov(eax, SAVED_STATE)?;
    asm.xor(edx, edx)?;
    for offset in XSAVE_HEADER.step_by(8) {
        asm.mov(qword_ptr(rsp + offset), rdx)?;
    }
    asm.xsave64(ptr(rsp))
}

fn restore_vector_state(asm: &mut CodeAssembler) -> Result<(), IcedError> {
    if !is_x86_feature_detected!("xsave") {
        return asm.fxrstor64(ptr(rsp));
    }
    asm.mov(eax, SAVED_STATE)?;
    asm.xor(edx, edx)?;
    asm.xrstor64(ptr(rsp))
}

/// The size of a [`spawn_stub`].
pub(super) const SPAWN_STUB_BYTES: usize = 27;

/// A system call that makes a thread or a process. The child, which must not share our slots, goes
/// on natively at `next`; the parent goes to the address in its `after_spawn` slot.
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
