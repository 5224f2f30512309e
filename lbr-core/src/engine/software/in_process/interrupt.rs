//! A signal inside a capture: its handler sees, and may change, the program's own registers.
//!
//! Before the handler, the context is brought to a boundary between two of the program's
//! instructions. After it, the context is sent to the gate, since translating needs more stack than
//! a handler may have.

use libc::{REG_EFL, REG_RIP, c_int, mcontext_t, siginfo_t, ucontext_t};

use super::cache::{RUNNING, START_PC, SignalDetour, ThreadCache};
use super::gate::EXIT_SIGNAL;
use super::spawn::SpawnProgress;
use super::step::InterruptedCpu;
use crate::engine::software::area::Gprs;
use crate::engine::software::translator::CachePosition;
use crate::engine::software::translator::x86::{R10, RAX, RCX, SYSCALL_BYTES};

/// Where a context keeps each general register, in the order of their encoding.
const IN_CONTEXT: [c_int; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};
/// `X86_EFLAGS_TF` in asm/processor-flags.h.
const TRAP_FLAG: i64 = 1 << 8;
/// The word of a `siginfo_t` that holds `si_addr`, or `si_call_addr`.
const ADDRESS_WORD: usize = 2;
/// What [`leave_cache`] returns if the thread is not to come back. Captures count from 1.
const NO_CAPTURE: u64 = 0;

/// What a thread does after the handler.
enum AfterHandler {
    Traced,
    Native,
}

/// Makes a signal's context the program's, if it is in this thread's cache. Returns the capture to
/// go back to.
///
/// # Safety
/// The arguments are those that the kernel gave a handler.
pub(super) unsafe extern "C" fn leave_cache(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) -> u64 {
    // SAFETY: the cache is this thread's, and the engine's own code is not running.
    let Some(cache) = (unsafe { RUNNING.get().as_mut() }) else {
        return NO_CAPTURE;
    };
    // SAFETY: the context is in the signal's frame.
    let context = unsafe { &mut (*context).uc_mcontext };

    let mut cpu = read_context(context);
    let interrupted = cpu.rip;
    let after = cache.settle(&mut cpu);
    write_context(&cpu, context);
    let Some(after) = after else {
        return NO_CAPTURE;
    };

    // The kernel reports the address of an instruction that faults, which was in the cache.
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let is_fault = matches!(
        signal,
        SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS
    );
    // SAFETY: the frame always has room for the information.
    let address = unsafe { &mut *info.cast::<u64>().add(ADDRESS_WORD) };
    if is_fault && *address == interrupted {
        *address = cpu.rip;
    }

    // So does the x87 unit, of its last instruction.
    // SAFETY: the kernel's pointer is valid or null.
    if let Some(state) = unsafe { context.fpregs.as_mut() }
        && let Some(CachePosition::At(x87_instruction)) = cache.translator.position(state.rip)
    {
        state.rip = x87_instruction.pc;
    }

    match after {
        AfterHandler::Native => NO_CAPTURE,
        AfterHandler::Traced => {
            // One signal may follow another before the thread is back.
            cache.detour.get_or_insert(SignalDetour {
                from: cpu.rip,
                to: cpu.rip,
            });
            cache.captures
        }
    }
}

/// Has the thread go on under translation, from wherever the handler left its context.
///
/// # Safety
/// `capture` is what [`leave_cache`] returned for `context`.
pub(super) unsafe extern "C" fn return_to_cache(capture: u64, context: *mut ucontext_t) {
    // SAFETY: as in `leave_cache`.
    let Some(cache) = (unsafe { RUNNING.get().as_mut() }) else {
        return;
    };
    // SAFETY: likewise.
    let context = unsafe { &mut (*context).uc_mcontext };

    // A handler that switches stacks may outlast its capture, and a thread that steps would never
    // get past the gate.
    if cache.captures != capture || context.gregs[REG_EFL as usize] & TRAP_FLAG != 0 {
        return;
    }
    let Some(detour) = &mut cache.detour else {
        return;
    };

    detour.to = context.gregs[REG_RIP as usize] as u64;
    cache.area.slots().exit = EXIT_SIGNAL;
    context.gregs[REG_RIP as usize] = cache.routines.gate as i64;
}

fn read_context(context: &mcontext_t) -> InterruptedCpu {
    let get = |index: c_int| context.gregs[index as usize] as u64;
    InterruptedCpu {
        registers: IN_CONTEXT.map(get),
        rip: get(REG_RIP),
        flags: get(REG_EFL),
    }
}

fn write_context(cpu: &InterruptedCpu, context: &mut mcontext_t) {
    for (index, value) in IN_CONTEXT.into_iter().zip(cpu.registers) {
        context.gregs[index as usize] = value as i64;
    }
    context.gregs[REG_RIP as usize] = cpu.rip as i64;
    context.gregs[REG_EFL as usize] = cpu.flags as i64;
}

impl ThreadCache {
    /// Gives `cpu` the program's registers at the nearest boundary. If it cannot, the thread can
    /// still go on from `cpu`.
    fn settle(&mut self, cpu: &mut InterruptedCpu) -> Option<AfterHandler> {
        let routines = self.routines;

        // The engine has served an exit, so skip to the end of the gate.
        if (routines.served..routines.start).contains(&cpu.rip) {
            (cpu.registers, cpu.rip) = (self.area.slots().at_gate, self.area.slots().resume);
            if self.failure.is_some() {
                return Some(AfterHandler::Native);
            }
        }

        loop {
            // It has not seen this exit yet, and will not.
            if (routines.gate..routines.serving).contains(&cpu.rip) {
                if cpu.rip >= routines.saved {
                    cpu.registers = self.area.slots().at_gate;
                }
                cpu.rip = self.take_back_exit(&mut cpu.registers);
                return Some(AfterHandler::Traced);
            }
            if let Some(progress) = self.spawn_stubs.progress_at(cpu.rip) {
                return Some(settle_in_spawn_stub(cpu, progress));
            }

            let in_routine = (routines.miss..routines.gate).contains(&cpu.rip)
                || (routines.start..routines.end).contains(&cpu.rip);
            if !in_routine && let CachePosition::At(boundary) = self.translator.position(cpu.rip)? {
                boundary.restore(&mut cpu.registers, &mut self.area);
                // The kernel goes back to restart a system call, which has left the address after
                // it in rcx.
                if cpu.registers[usize::from(RCX)] == cpu.rip + SYSCALL_BYTES {
                    cpu.registers[usize::from(RCX)] = boundary.pc + SYSCALL_BYTES;
                }
                cpu.rip = boundary.pc;
                return Some(AfterHandler::Traced);
            }

            // It is past the point of no return of some sequence.
            // SAFETY: it is our own code, which the thread was about to run.
            unsafe { cpu.step(self.area.slots().address) }?;
        }
    }

    /// Gives the program's registers at an exit that the engine has not seen, and returns its next
    /// instruction.
    fn take_back_exit(&mut self, registers: &mut Gprs) -> u64 {
        let id = self.area.slots().exit;
        if let Some(exit) = self.translator.exit(id) {
            exit.at.restore(registers, &mut self.area);
            return exit.at.pc;
        }
        if let Some(detour) = self.detour.filter(|_| id == EXIT_SIGNAL) {
            return detour.to;
        }

        // It is an indirect branch that found no pad.
        let target = registers[usize::from(R10)];
        let source = self.translator.undo_lookup(registers, &mut self.area).pc;
        if source != START_PC {
            return source;
        }
        // The start marker's return cannot be run again, so the gate will record it.
        self.detour = Some(SignalDetour {
            from: START_PC,
            to: target,
        });
        target
    }
}

/// A stub runs with the program's registers, but for `rcx`.
fn settle_in_spawn_stub(cpu: &mut InterruptedCpu, progress: SpawnProgress) -> AfterHandler {
    if !progress.has_made_call {
        cpu.rip = progress.next - SYSCALL_BYTES;
        return AfterHandler::Traced;
    }

    cpu.rip = progress.next;
    cpu.registers[usize::from(RCX)] = progress.next;
    let is_child = cpu.registers[usize::from(RAX)] == 0;
    if is_child {
        AfterHandler::Native
    } else {
        AfterHandler::Traced
    }
}
