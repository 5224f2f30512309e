//! How a traced thread stops for the tracer.
//!
//! An `int3` while `SIGTRAP` is blocked would make the kernel throw away the program's handler for
//! it. So the gate first unblocks the signal and notes the old mask, which the tracer puts back.

use std::ops::Range;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use super::pieces::{Assembled, read_tsc, restore_flags, save_flags};
use crate::Result;
use crate::engine::software::area::{ThreadSlots, slot};
use crate::engine::software::assembly::{GPRS, gs};
use crate::engine::software::tracer::abi::with_gprs;
use crate::linux::process::{NO_SYSCALL, Registers, signal_bit};

/// Exits that come from routines and not from an arena.
pub(crate) const EXIT_MISS: u32 = 1;
pub(crate) const EXIT_ENTERED: u32 = 2;
pub(crate) const EXIT_RETURNED: u32 = 3;
pub(crate) const EXIT_DETOUR: u32 = 4;

const SIGTRAP_BIT: u64 = signal_bit(libc::SIGTRAP);
/// What the system call uses or overwrites.
const SAVED: [usize; 7] = [0, 1, 2, 6, 7, 10, 11];

/// The gate's code, and the offsets of its stages.
#[derive(Debug, Clone)]
pub(crate) struct TrapGate {
    pub(crate) code: Vec<u8>,
    /// The routine for a missed lookup comes before this.
    pub(crate) start: u64,
    saved: u64,
}

impl TrapGate {
    /// With `stops_clock` it notes when the thread stopped, for calls to be timed without the
    /// pause.
    pub(crate) fn assemble(stops_clock: bool) -> Result<Self, IcedError> {
        let mut asm = CodeAssembler::new(64)?;
        asm.mov(dword_ptr(slot!(exit)).gs(), EXIT_MISS)?;
        let start = asm.assemble(0)?.len() as u64;
        for register in SAVED {
            asm.mov(gs(slot!(at_gate) + 8 * register as u32), GPRS[register])?;
        }
        let saved = asm.assemble(0)?.len() as u64;
        if stops_clock {
            // In halves, since joining them would change the flags.
            asm.rdtsc()?;
            asm.mov(dword_ptr(slot!(argument)).gs(), eax)?;
            asm.mov(dword_ptr(slot!(argument) + 4).gs(), edx)?;
            asm.mov(rax, gs(slot!(argument)))?;
            asm.mov(gs(slot!(paused_at)), rax)?;
        }
        asm.mov(gs(slot!(argument)), SIGTRAP_BIT as i32)?;
        asm.mov(rdx, gs(slot!(address)))?;
        asm.lea(rsi, rdx + slot!(argument))?;
        asm.lea(rdx, rdx + slot!(signal_mask))?;
        asm.mov(edi, libc::SIG_UNBLOCK)?;
        asm.mov(r10d, 8)?;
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

    pub(crate) fn trapped(&self) -> u64 {
        self.code.len() as u64
    }

    /// The signal mask to put back, if a thread at `offset` has changed it.
    pub(crate) fn lost_mask(&self, offset: u64, slots: &ThreadSlots) -> Option<u64> {
        let unblocked = (self.trapped() - 1..=self.trapped()).contains(&offset);
        Some(slots.signal_mask).filter(|mask| unblocked && mask & SIGTRAP_BIT != 0)
    }

    /// Gives a thread at `offset` the registers that it had at its exit.
    pub(crate) fn leave(&self, offset: u64, registers: &mut Registers, slots: &ThreadSlots) {
        if offset >= self.saved {
            with_gprs(registers, |gprs| {
                SAVED
                    .iter()
                    .for_each(|&index| gprs[index] = slots.at_gate[index])
            });
        }
        registers.orig_rax = NO_SYSCALL;
    }
}

/// Counts the time since the thread stopped as paused, and goes on to `resume`. Only the thread
/// itself can tell how long it took to wake up.
pub(super) fn assemble_clock_starter() -> Assembled<Vec<u8>> {
    let asm = &mut CodeAssembler::new(64)?;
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
