//! The routines by which a thread enters the cache, calls the translator from it, and leaves it.
//!
//! ```text
//! miss:     note the exit
//! gate:     save the registers
//! saved:    block signals
//! serving:  call the engine on its own stack; unblock signals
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

/// The components for `xsave`, up to AVX-512: all that the translator and the C library can change.
/// They take under 3 KiB.
const SAVED_STATE: u32 = 0xff;
const STATE_BYTES: i32 = 4096;
/// The room that the gate makes on its stack. With the flags, which it pushes first, that keeps the
/// stack aligned to the 64 bytes that `xsave` needs.
const FRAME_BYTES: i32 = STATE_BYTES + 64 - 8;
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

/// Ends a capture: its translation jumps to the function itself, which does nothing.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn stop_marker(_: *mut ()) {
    // The odd nop keeps a linker from merging it with other empty functions.
    std::arch::naked_asm!("nop dword ptr [rax + 0x6c6272]", "ret")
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
    asm.sub(rsp, FRAME_BYTES)?;
    save_vector_state(&mut asm)?;

    asm.mov(rdi, gs(slot!(argument)))?;
    asm.mov(rax, handler as usize as u64)?;
    asm.call(rax)?;
    asm.mov(gs(slot!(resume)), rax)?;

    restore_vector_state(&mut asm)?;
    asm.add(rsp, FRAME_BYTES)?;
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

    // As the translation of a `ret`. It is called as a function, so rcx, r10 and r11 are free.
    let start = here(&mut asm)?;
    asm.pop(r10)?;
    asm.mov(r11, gs(slot!(cursor)))?;
    asm.mov(qword_ptr(r11 + r11).gs(), start_source as i32)?;
    asm.movzx(ecx, r10w)?;
    asm.jmp(qword_ptr(rcx * 8 + table))?;

    let end = here(&mut asm)?;
    let layout = GateLayout {
        miss: address,
        gate,
        saved,
        serving,
        served,
        start,
        end,
    };
    Ok((asm.assemble(address)?, layout))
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
