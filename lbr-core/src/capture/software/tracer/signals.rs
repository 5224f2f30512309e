//! Signals: a handler sees, and may change, the program's own registers.

use std::mem::offset_of;

use super::super::translator::Boundary;
use super::remote::Fallible;
use super::syscalls::undo_spurious_eintr;
use super::thread::{Phase, Stopped};
use crate::capture::process::{ProcStatus, Registers, monotonic_ns};
use crate::model::{Crash, RuntimeAddress};

/// Where the interrupted instruction pointer lies in a signal frame's context.
const SAVED_RIP: u64 = (offset_of!(libc::ucontext_t, uc_mcontext) + 8 * libc::REG_RIP as usize) as u64;
/// Handlers that never return leave their frames on our list, so only this many are kept.
const MAX_PROBED_FRAMES: usize = 64;

#[derive(PartialEq)]
enum Action {
    Handle,
    Ignore,
    Stop,
    Kill { dumps_core: bool },
}

fn action(tid: i32, number: i32) -> Action {
    use libc::*;
    let status = ProcStatus::of(tid);
    match number {
        _ if status.has_signal("SigCgt", number) => Action::Handle,
        _ if status.has_signal("SigIgn", number) => Action::Ignore,
        SIGCHLD | SIGCONT | SIGURG | SIGWINCH => Action::Ignore,
        SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU => Action::Stop,
        SIGQUIT | SIGILL | SIGTRAP | SIGABRT | SIGBUS | SIGFPE | SIGSEGV | SIGXCPU | SIGXFSZ | SIGSYS => {
            Action::Kill { dumps_core: true }
        }
        _ => Action::Kill { dumps_core: false },
    }
}

/// The address that comes with a fault: of the data or, for some signals, of the instruction.
fn fault_address(info: &mut libc::siginfo_t) -> Option<&mut u64> {
    use libc::*;
    let is_fault = matches!(info.si_signo, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS);
    // SAFETY: `siginfo_t` is 128 bytes of integers, and its union starts at the third word.
    (is_fault && (1..SI_KERNEL).contains(&info.si_code))
        .then(|| unsafe { &mut *(&raw mut *info).cast::<u64>().add(2) })
}

impl Stopped<'_, '_> {
    /// `signal` is about to be delivered.
    pub(super) fn on_signal(&mut self, signal: i32) -> Fallible {
        let tracee = self.thread.remote.tracee;
        let (mut registers, mut info) = (tracee.registers()?, tracee.signal_info()?);
        let is_sigtrap = signal == libc::SIGTRAP;
        if is_sigtrap && let Some(handled) = self.on_own_sigtrap(registers, &info) {
            return handled;
        }
        let is_suppressed = is_sigtrap && info.si_code <= 0 && self.thread.ignores_sigtrap.get();
        let action = if is_suppressed { Action::Ignore } else { action(tracee.0, signal) };
        // Natively an ignored signal is dropped at once; a traced thread is woken for it.
        if action == Action::Ignore && undo_spurious_eintr(&mut registers) {
            tracee.set_registers(&registers)?;
        }
        if matches!(action, Action::Ignore | Action::Stop) {
            return self.resume(if is_suppressed { 0 } else { signal });
        }

        let cache_pc = registers.rip;
        let registers = self.settle(registers)?;
        if let Some(address) = fault_address(&mut info).filter(|address| **address == cache_pc) {
            *address = registers.rip;
        }
        if is_sigtrap && info.si_code == libc::TRAP_TRACE {
            self.note_refusal(registers.rip, "single-steps itself");
        }
        if let Action::Kill { dumps_core } = action {
            self.on_fatal_signal(&registers, &mut info, dumps_core);
        }
        tracee.set_registers(&registers)?;
        tracee.set_signal_info(&info)?;
        self.thread.phase = Phase::Delivering;
        self.resume(signal)
    }

    /// Handles a `SIGTRAP` if it is of our making.
    fn on_own_sigtrap(&mut self, registers: Registers, info: &libc::siginfo_t) -> Option<Fallible> {
        let (offset, gate) = (self.routine_offset(registers.rip), &self.session.routines.gate);
        let was_blocked = gate.lost_mask(offset, self.thread.area.slots()).is_some();
        let has_stepped = matches!(info.si_code, libc::TRAP_BRKPT | libc::TRAP_TRACE);
        Some(match self.thread.phase {
            // The kernel reports a step into a handler with the signal's number as the code.
            Phase::Delivering if info.si_code == libc::SIGTRAP => self.on_handler(registers),
            Phase::Faulting { undecodable: true } if has_stepped => {
                let pc = self.thread.out.map_or(registers.rip, |at| at.pc);
                self.note_refusal(pc, "has an instruction that lbr cannot decode");
                self.release(registers)
            }
            // Another thread changed the handler or the mapping just then.
            Phase::Delivering | Phase::Faulting { .. } if has_stepped => self.enter(registers),
            _ if offset == gate.trapped() && info.si_code == libc::SI_KERNEL => self.on_trap(registers),
            // One of the program's, which was pending until the gate unblocked it, or which our trap merged with.
            _ if was_blocked || offset == gate.trapped() => {
                self.thread.remote.send_again(info);
                self.on_trap(registers)
            }
            _ => return None,
        })
    }

    /// The kernel has built the signal frame, and the thread is at the handler's first instruction.
    fn on_handler(&mut self, registers: Registers) -> Fallible {
        let context = registers.rdx;
        let interrupted = self.space.process.memory.read_word(context + SAVED_RIP)?;
        // They differ if the kernel went back to restart a system call.
        let was_probed = self.thread.out.is_some_and(|at| at.is_probed() || at.pc != interrupted);
        self.thread.out = Some(Boundary::plain(registers.rip));
        let frames = &mut self.thread.probed_frames;
        frames.retain(|&(frame, _)| frame != context);
        if was_probed {
            frames.drain(..frames.len().saturating_sub(MAX_PROBED_FRAMES));
            frames.push((context, interrupted));
        }
        self.record_signal(interrupted, true, registers.rip)?;
        self.enter(registers)
    }

    /// The `sigreturn` at `pc` has restored the registers from the frame at `context`.
    pub(super) fn on_sigreturn(&mut self, registers: Registers, pc: u64, context: u64) -> Fallible {
        let at = Boundary::plain(registers.rip);
        let was_probed = self.thread.probed_frames.contains(&(context, at.pc));
        self.thread.out = Some(if was_probed { at.probed() } else { at });
        self.record_signal(pc, false, at.pc)?;
        self.enter(Registers { gs_base: 0, ..registers })
    }

    fn on_fatal_signal(&mut self, registers: &Registers, info: &mut libc::siginfo_t, dumps_core: bool) {
        // A helper that dies of `SIGPIPE` or `SIGTERM` has not crashed.
        let is_crash = dumps_core || self.thread.remote.id.pid as i32 == self.session.root;
        if !is_crash || !self.session.plan.snap.as_ref().is_some_and(|snap| snap.on_crash) {
            return;
        }
        let (trail, area) = (&mut self.thread.trail, &mut self.thread.area);
        trail.drain(self.session, self.space, area, None);
        let mut snapshot = trail.blank_snapshot(self.session, self.space, Some(registers));
        trail.history(self.session, self.space, area, &mut snapshot.branches);
        let at = self.space.locator.live_address(&self.space.regions, registers.rip);
        let address = fault_address(info).map(|address| RuntimeAddress(*address));
        snapshot.crash = Some(Crash::new(info.si_signo, at, address));
        (snapshot.hit, snapshot.time_ns) = (self.session.count_hit(), Some(monotonic_ns()));
        self.session.output.snapshot(&snapshot, !self.session.plan.area.batches_hits);
    }

    /// Makes `SIGTRAP` ignored again, if the program thinks that it is.
    pub(super) fn repair_sigtrap(&mut self) -> Fallible {
        if self.thread.ignores_sigtrap.get() {
            let slots = self.thread.area.slots();
            slots.argument = [libc::SIG_IGN as u64, 0, 0, 0];
            let action = slots.address + u64::from(super::super::area::slot!(argument));
            let args = [libc::SIGTRAP as u64, action, 0, 8];
            let _ =
                self.thread.remote.syscall(self.space.process.syscall_at, libc::SYS_rt_sigaction, args)?;
        }
        Ok(())
    }
}
