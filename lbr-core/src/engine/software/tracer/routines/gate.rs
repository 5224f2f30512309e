//! The gate, through which a traced thread stops for the tracer, and its way back.
//!
//! An `int3` while `SIGTRAP` is blocked would make the kernel throw away the program's handler for
//! it (`force_sig_info_to_task` in kernel/signal.c). So the gate first unblocks the signal and
//! notes the old mask, which the tracer puts back.

use std::ops::Range;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use super::pieces::{Assembled, BITNESS, read_tsc, restore_flags, save_flags};
use crate::Result;
use crate::engine::software::area::{ThreadSlots, slot};
use crate::engine::software::assembly::{GPRS, gs};
use crate::engine::software::remote::abi::{SIGSET_BYTES, WORD_BYTES, with_gprs};
use crate::linux::process::{NO_SYSCALL, Registers, signal_bit};

// The exits that come from routines. The translator numbers those of its arenas.
/// An indirect branch found no landing pad.
pub(crate) const EXIT_MISS: u32 = 1;
/// A probe has logged a hit that the tracer must see now.
pub(crate) const EXIT_ENTERED: u32 = 2;
/// A watched call's return has done so.
pub(crate) const EXIT_RETURNED: u32 = 3;
/// A probe was reached by a new call, or else by a signal's handler on its way back.
pub(crate) const EXIT_DETOUR: u32 = 4;

/// Follows the gate's `int3`, so that it traps until it is seen. A thread that sets `SIGTRAP` to be
/// ignored discards another's pending trap (`do_sigaction` in kernel/signal.c).
pub(super) const JUMP_BACK_TO_TRAP: [u8; 2] = [0xeb, -3i8 as u8];

const SIGTRAP_BIT: u64 = signal_bit(libc::SIGTRAP);
/// What the system call uses or overwrites.
const CLOBBERED: [AsmRegister64; 7] = [rax, rcx, rdx, rsi, rdi, r10, r11];

/// The gate's code, and the offsets of its stages.
#[derive(Debug, Clone)]
pub(crate) struct TrapGate {
    pub(crate) code: Vec<u8>,
    /// Where exits jump to. A missed lookup jumps to offset 0, which first notes [`EXIT_MISS`].
    pub(crate) start: u64,
    /// From here on, the program's registers are in the slots.
    saved: u64,
}

impl TrapGate {
    /// With `stops_clock` it notes when the thread stopped, for calls to be timed without the
    /// pause.
    pub(crate) fn assemble(stops_clock: bool) -> Result<Self, IcedError> {
        let mut asm = CodeAssembler::new(BITNESS)?;
        asm.mov(dword_ptr(slot!(exit)).gs(), EXIT_MISS)?;
        let start = asm.assemble(0)?.len() as u64;

        for register in CLOBBERED {
            let offset = WORD_BYTES * encoding(register);
            asm.mov(gs(slot!(at_gate) + offset as u32), register)?;
        }
        let saved = asm.assemble(0)?.len() as u64;

        if stops_clock {
            // In halves, since joining them would change the flags.
            asm.rdtsc()?;
            asm.mov(dword_ptr(slot!(argument)).gs(), eax)?;
            asm.mov(
                dword_ptr(slot!(argument) + size_of::<u32>() as u32).gs(),
                edx,
            )?;
            asm.mov(rax, gs(slot!(argument)))?;
            asm.mov(gs(slot!(paused_at)), rax)?;
        }

        // rt_sigprocmask(SIG_UNBLOCK, &argument, &signal_mask, SIGSET_BYTES)
        asm.mov(gs(slot!(argument)), SIGTRAP_BIT as i32)?;
        asm.mov(rdx, gs(slot!(address)))?;
        asm.lea(rsi, rdx + slot!(argument))?;
        asm.lea(rdx, rdx + slot!(signal_mask))?;
        asm.mov(edi, libc::SIG_UNBLOCK)?;
        asm.mov(r10d, SIGSET_BYTES as u32)?;
        asm.mov(eax, libc::SYS_rt_sigprocmask as u32)?;
        asm.syscall()?;

        asm.int3()?;
        Ok(Self {
            code: asm.assemble(0)?,
            start,
            saved,
        })
    }

    /// The offsets at which a thread has chosen its exit; the last is that of one that has trapped.
    pub(crate) fn offsets(&self) -> Range<u64> {
        self.start..self.trapped() + 1
    }

    /// The offset just after the `int3`, at which a thread stands that has trapped.
    pub(crate) fn trapped(&self) -> u64 {
        self.code.len() as u64
    }

    /// The signal mask to put back, if a thread at `offset` has changed it.
    pub(crate) fn lost_mask(&self, offset: u64, slots: &ThreadSlots) -> Option<u64> {
        let at_int3 = self.trapped() - 1;
        let has_unblocked = offset == at_int3 || offset == self.trapped();
        let was_blocked = slots.signal_mask & SIGTRAP_BIT != 0;
        (has_unblocked && was_blocked).then_some(slots.signal_mask)
    }

    /// Gives a thread at `offset` the registers that it had at its exit.
    pub(crate) fn leave(&self, offset: u64, registers: &mut Registers, slots: &ThreadSlots) {
        if offset >= self.saved {
            with_gprs(registers, |gprs| {
                for index in CLOBBERED.map(encoding) {
                    gprs[index] = slots.at_gate[index];
                }
            });
        }
        registers.orig_rax = NO_SYSCALL;
    }
}

/// A register's index in the order of encoding, in which the slots keep them.
fn encoding(register: AsmRegister64) -> usize {
    let index = GPRS.iter().position(|&other| other == register);
    index.expect("they are all there")
}

/// Counts the time since the thread stopped as paused, and goes on to `resume`. Only the thread
/// itself can tell how long it took to wake up.
pub(super) fn assemble_clock_starter() -> Assembled<Vec<u8>> {
    let asm = &mut CodeAssembler::new(BITNESS)?;
    asm.mov(gs(slot!(guest_rsp)), rsp)?;
    asm.mov(rsp, gs(slot!(private_stack)))?;
    save_flags(asm)?;
    asm.push(rdx)?;

    read_tsc(asm)?;
    asm.sub(rax, gs(slot!(paused_at)))?;
    asm.add(gs(slot!(paused_ticks)), rax)?;
    asm.mov(gs(slot!(paused_at)), 0)?;

    asm.pop(rdx)?;
    restore_flags(asm)?;
    asm.mov(rsp, gs(slot!(guest_rsp)))?;
    asm.jmp(gs(slot!(resume)))?;
    asm.assemble(0)
}
