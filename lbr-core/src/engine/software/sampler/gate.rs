//! The gate, through which a thread in a burst stops for the sampler.
//!
//! The thread runs under `PTRACE_SYSEMU`, so a `syscall` stops it and is never made. Unlike a trap,
//! that raises no signal, and no seccomp filter sees it (`syscall_trace_enter` in
//! kernel/entry/common.c).

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::engine::software::area::{ThreadSlots, slot};
use crate::engine::software::assembly::gs;
use crate::linux::process::{NO_SYSCALL, Registers, SYSCALL_BYTES};

/// The exit of an indirect branch that found no landing pad. The translator numbers the others.
pub(super) const EXIT_MISS: u32 = 1;

/// The gate's code, and the offsets of its stages. A missed lookup jumps to offset 0.
pub(super) struct BurstGate {
    pub(super) code: Vec<u8>,
    /// Where exits jump to.
    pub(super) start: u64,
    /// Its `syscall`, with which threads also make our system calls.
    pub(super) syscall: u64,
}

impl BurstGate {
    pub(super) fn new() -> Self {
        Self::assemble().expect("its instructions are fixed and valid")
    }

    fn assemble() -> Result<Self, IcedError> {
        let mut asm = CodeAssembler::new(u64::BITS)?;
        asm.mov(dword_ptr(slot!(exit)).gs(), EXIT_MISS)?;
        let start = asm.assemble(0)?.len() as u64;

        for (index, register) in (0..).zip([rax, rcx, r11]) {
            asm.mov(gs(slot!(argument) + index * u64::BITS / 8), register)?;
        }
        // Should the sampler have been killed, the call is made, and must do no harm.
        asm.mov(eax, libc::SYS_getpid as u32)?;
        let syscall = asm.assemble(0)?.len() as u64;
        asm.syscall()?;
        asm.ud2()?;

        let code = asm.assemble(0)?;
        Ok(Self {
            code,
            start,
            syscall,
        })
    }

    /// The offset at which a thread stands that has stopped in the gate.
    pub(super) fn stopped(&self) -> u64 {
        self.syscall + SYSCALL_BYTES
    }

    /// Gives such a thread the registers that it had at its exit.
    pub(super) fn leave(registers: &mut Registers, slots: &ThreadSlots) {
        [registers.rax, registers.rcx, registers.r11, _] = slots.argument;
        registers.orig_rax = NO_SYSCALL;
    }
}
