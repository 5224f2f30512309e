//! Signals: a handler sees, and may change, the program's own registers.

use std::mem::offset_of;

use super::halt::{Attempt, Halt};
use super::process::Sequel;
use super::routines::LOAD_CALLER;
use super::syscalls::Pending;
use super::thread::{Phase, Stopped, Task};
use crate::engine::software::area::{Reentry, slot};
use crate::engine::software::translator::{Boundary, CachePosition};
use crate::linux::follower::{Errand, Next, send_again, undo_spurious_eintr};
use crate::linux::process::{ProcStatus, monotonic_ns};
use crate::model::{Crash, RuntimeAddress};

/// Where the interrupted registers lie in a signal frame's context.
const SAVED_REGISTERS: u64 = offset_of!(libc::ucontext_t, uc_mcontext) as u64;
const SAVED_RIP: u64 = SAVED_REGISTERS + 8 * libc::REG_RIP as u64;
const SAVED_RSP: u64 = SAVED_REGISTERS + 8 * libc::REG_RSP as u64;
/// Handlers that never return leave their frames on our list, so only this many are kept.
const MAX_PROBED_FRAMES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Handle,
    Ignore,
    Stop,
    Kill { dumps_core: bool },
}

/// A signal on its way to a handler, or to ending the process.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    info: SignalInfo,
    action: Action,
    /// Where the signal found the thread.
    found_at: u64,
    /// It need not wait for the instruction after a probe.
    is_due: bool,
}

/// A `siginfo_t`, as plain words.
type SignalInfo = [u64; 16];
/// The word that holds a fault's address: of the data or, for some signals, of the instruction.
const FAULT_ADDRESS: usize = 2;

impl Delivery {
    pub(super) fn new(info: libc::siginfo_t, action: Action, found_at: u64) -> Self {
        // SAFETY: `siginfo_t` is 128 bytes of integers.
        let words = unsafe { std::mem::transmute::<libc::siginfo_t, SignalInfo>(info) };
        Self {
            info: words,
            action,
            found_at,
            is_due: action != Action::Handle || is_raised(&info),
        }
    }

    fn info(&self) -> libc::siginfo_t {
        // SAFETY: as above.
        unsafe { std::mem::transmute::<SignalInfo, libc::siginfo_t>(self.info) }
    }

    fn fault_address(&self) -> Option<u64> {
        let info = self.info();
        (is_raised(&info) && info.si_code != libc::SI_KERNEL).then_some(self.info[FAULT_ADDRESS])
    }
}

/// Whether an instruction of the thread raised the signal.
fn is_raised(info: &libc::siginfo_t) -> bool {
    use libc::*;
    matches!(
        info.si_signo,
        SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS
    ) && info.si_code > 0
}

pub(super) fn action(tid: i32, number: i32) -> Action {
    use libc::*;
    let status = ProcStatus::of(tid);
    match number {
        _ if status.has_signal("SigCgt", number) => Action::Handle,
        _ if status.has_signal("SigIgn", number) => Action::Ignore,
        SIGCHLD | SIGCONT | SIGURG | SIGWINCH => Action::Ignore,
        SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU => Action::Stop,
        SIGQUIT | SIGILL | SIGTRAP | SIGABRT | SIGBUS | SIGFPE | SIGSEGV | SIGXCPU | SIGXFSZ
        | SIGSYS => Action::Kill { dumps_core: true },
        _ => Action::Kill { dumps_core: false },
    }
}

impl Stopped<'_, '_> {
    /// `signal` is about to be delivered.
    pub(super) fn on_signal(&mut self, signal: i32) -> Attempt<Next> {
        let tracee = self.thread.tracee;
        self.load_registers()?;
        let info = tracee.signal_info()?;
        let is_sigtrap = signal == libc::SIGTRAP;
        if is_sigtrap && let Some(handled) = self.on_own_sigtrap(&info) {
            return handled;
        }

        if is_raised(&info) && self.skip_unreadable_caller()? {
            return Ok(self.resume(0));
        }
        if is_sigtrap && !is_raised(&info) && self.ignores_sigtrap() {
            undo_spurious_eintr(tracee)?;
            return Ok(self.resume(0));
        }
        match action(tracee.0, signal) {
            // Natively it is dropped at once; a traced thread is woken for it. Passing it on could
            // reach a handler that another thread has installed since, with the thread still in the
            // cache.
            Action::Ignore => {
                undo_spurious_eintr(tracee)?;
                Ok(self.resume(0))
            }
            Action::Stop => Ok(self.resume(signal)),
            action => {
                if let Phase::EnteringSyscall(Pending::Spawn { ticket }) = self.thread.phase {
                    self.session.tickets.claim(ticket);
                }
                self.pursue(Task::Deliver(Delivery::new(
                    info,
                    action,
                    self.thread.registers.rip,
                )))
            }
        }
    }

    /// A function that was jumped to on an empty stack has no return address, and its probe faults
    /// reading one. Returns whether the thread stood at that instruction.
    pub(super) fn skip_unreadable_caller(&mut self) -> Attempt<bool> {
        let offset = self.routine_offset(self.thread.registers.rip) as usize;
        if !self
            .session
            .routines
            .code
            .get(offset..)
            .is_some_and(|code| code.starts_with(&LOAD_CALLER))
        {
            return Ok(false);
        }
        self.thread.registers.rax = 0;
        self.thread.registers.rip += LOAD_CALLER.len() as u64;
        self.thread.tracee.set_registers(&self.thread.registers)?;
        Ok(true)
    }

    /// Handles a `SIGTRAP` if it is of our making.
    fn on_own_sigtrap(&mut self, info: &libc::siginfo_t) -> Option<Attempt<Next>> {
        let (offset, gate) = (
            self.routine_offset(self.thread.registers.rip),
            &self.session.routines.gate,
        );
        let was_blocked = gate.lost_mask(offset, self.thread.area.slots()).is_some();
        let has_stepped = matches!(info.si_code, libc::TRAP_BRKPT | libc::TRAP_TRACE);
        Some(match self.thread.phase {
            // The kernel reports a step into a handler with the signal's number as the code.
            Phase::Delivering if info.si_code == libc::SIGTRAP => self.on_handler(),
            Phase::Faulting { undecodable: true } if has_stepped => {
                let pc = self
                    .thread
                    .out
                    .map_or(self.thread.registers.rip, |at| at.pc);
                self.note_refusal(pc, "has an instruction that lbr cannot decode");
                self.release()
            }
            // Another thread changed the handler or the mapping just then.
            Phase::Delivering | Phase::Faulting { .. } if has_stepped => self.pursue(Task::Enter),
            _ if offset == gate.trapped() && info.si_code == libc::SI_KERNEL => {
                self.pursue(Task::Trap)
            }
            // One of the program's, which was pending until the gate unblocked it, or which our
            // trap merged with.
            _ if was_blocked || offset == gate.trapped() => {
                send_again(self.thread.id.pid as i32, self.thread.tracee, info);
                self.pursue(Task::Trap)
            }
            _ => return None,
        })
    }

    /// Takes the thread out of the cache, and lets the signal through. It runs no chore, after
    /// which it could not.
    pub(super) fn deliver(&mut self, mut delivery: Delivery) -> Attempt<Next> {
        self.settle()?;
        self.note_jump_to_probe();
        if !std::mem::replace(&mut delivery.is_due, true) {
            self.thread.task = Some(Task::Deliver(delivery));
            self.step_past_probe()?;
        }

        let pc = self.thread.registers.rip;
        if delivery.fault_address() == Some(delivery.found_at) {
            delivery.info[FAULT_ADDRESS] = pc;
        }
        let info = delivery.info();
        if info.si_signo == libc::SIGTRAP && info.si_code == libc::TRAP_TRACE {
            self.note_refusal(pc, "single-steps itself");
        }
        if let Action::Kill { dumps_core } = delivery.action {
            self.on_fatal_signal(&delivery, dumps_core);
        }

        self.show_own_x87_pointer()?;
        self.thread.tracee.set_registers(&self.thread.registers)?;
        self.thread.tracee.set_signal_info(&info)?;
        self.thread.phase = Phase::Delivering;
        Ok(self.resume(info.si_signo))
    }

    /// A thread that has looped back to a probe must not leave word of that for its handler's
    /// probes to find.
    fn note_jump_to_probe(&mut self) {
        let slots = self.thread.area.slots();
        if slots.again == Reentry::ByLoop as u32 {
            slots.again = Reentry::No as u32;
            self.thread.out = self.thread.out.map(Boundary::probed);
        }
    }

    /// A handler may have the instruction run later and elsewhere, as Go's scheduler does, and its
    /// probe would then fire again. So the signal waits for that one instruction.
    fn step_past_probe(&mut self) -> Attempt {
        let pc = self.thread.registers.rip;
        if !self.thread.out.is_some_and(Boundary::is_probed) || !self.space.has_probe_at(pc) {
            return Ok(());
        }
        let mut code = [0; 2];
        self.space.process.memory.read(pc, &mut code);
        // `syscall` may block, `int3`, `int` and `int1` raise signals of their own, and `pushf`
        // would see the step.
        if matches!(code, [0x0f, 0x05] | [0xcc | 0xcd | 0xf1 | 0x9c, _])
            || self.space.process.has_chores()
        {
            return Ok(());
        }
        let Ok(Some(in_cache)) = self.cache_registers() else {
            return Ok(());
        };
        self.put_in_cache(
            in_cache,
            Phase::Stepping {
                past_probe: Some(in_cache.rip),
            },
        )?;
        Err(Halt::Errand(Errand::Step))
    }

    /// The x87 unit remembers the address of its last instruction, which a signal frame or native
    /// code would show.
    pub(super) fn show_own_x87_pointer(&mut self) -> Attempt {
        let mut state = self.thread.tracee.x87_state()?;
        if let Some(CachePosition::At(at)) = self.space.translator.position(state.rip) {
            state.rip = at.pc;
            self.thread.tracee.set_x87_state(&state)?;
        }
        Ok(())
    }

    /// The kernel has built the signal frame, and the thread is at the handler's first instruction.
    fn on_handler(&mut self) -> Attempt<Next> {
        let (handler, context) = (self.thread.registers.rip, self.thread.registers.rdx);
        let memory = &self.space.process.memory;
        let (interrupted, rsp) = (
            memory.read_word(context + SAVED_RIP)?,
            memory.read_word(context + SAVED_RSP)?,
        );
        // They differ if the kernel went back to restart a system call.
        let was_probed = self
            .thread
            .out
            .is_some_and(|at| at.is_probed() || at.pc != interrupted);
        self.thread.out = Some(Boundary::plain(handler));

        let frames = &mut self.thread.probed_frames;
        frames.retain(|&(frame, _)| frame != context);
        if was_probed && self.space.has_probe_at(interrupted) {
            frames.drain(..frames.len().saturating_sub(MAX_PROBED_FRAMES));
            frames.push((context, interrupted));
            self.thread.detour = interrupted;
            let slots = self.thread.area.slots();
            (slots.again, slots.detour_rsp) = (Reentry::PerhapsByDetour as u32, rsp);
        }
        self.thread.area.hide_calls_below(context);
        self.record_signal(interrupted, true, handler);
        self.pursue(Task::Enter)
    }

    /// The `sigreturn` at `pc` has restored the registers from the frame at `context`.
    pub(super) fn on_sigreturn(&mut self, pc: u64, context: u64) -> Attempt<Next> {
        let mut at = Boundary::plain(self.thread.registers.rip);
        if self.thread.probed_frames.contains(&(context, at.pc)) {
            at = at.probed();
            self.thread.area.slots().again = Reentry::No as u32;
        }
        self.now_out(at);
        self.thread.area.show_calls_below(context);
        self.record_signal(pc, false, at.pc);
        self.pursue(Task::Enter)
    }

    fn on_fatal_signal(&mut self, delivery: &Delivery, dumps_core: bool) {
        // A helper that dies of `SIGPIPE` or `SIGTERM` has not crashed.
        let is_crash = dumps_core || self.thread.id.pid as i32 == self.session.root;
        if !is_crash
            || !self
                .session
                .plan
                .snap
                .as_ref()
                .is_some_and(|snap| snap.on_crash)
        {
            return;
        }
        let thread = &mut *self.thread;
        thread
            .trail
            .drain(self.session, self.space, &mut thread.area, None);
        let mut snapshot =
            thread
                .trail
                .blank_snapshot(self.session, self.space, Some(&thread.registers));
        thread.trail.history(
            self.session,
            self.space,
            &mut thread.area,
            &mut snapshot.branches,
        );
        let at = self
            .space
            .locator
            .live_address(&self.space.regions, thread.registers.rip);
        snapshot.crash = Some(Crash::new(
            delivery.info().si_signo,
            at,
            delivery.fault_address().map(RuntimeAddress),
        ));
        (snapshot.hit, snapshot.time_ns) = (self.session.count_hit(), Some(monotonic_ns()));
        self.session.output.snapshot(&snapshot);
    }

    fn ignores_sigtrap(&self) -> bool {
        self.session.ignoring_sigtrap.contains(&self.thread.id.pid)
    }

    /// Adds the chore of making `SIGTRAP` ignored again, if the program thinks that it is.
    pub(super) fn repair_sigtrap(&mut self) {
        if self.ignores_sigtrap() {
            let slots = self.thread.area.slots();
            slots.argument = [libc::SIG_IGN as u64, 0, 0, 0];
            let args = [
                libc::SIGTRAP as u64,
                slots.address + u64::from(slot!(argument)),
                0,
                8,
            ];
            self.space.process.add_syscall(
                self.thread.tracee.0,
                libc::SYS_rt_sigaction,
                &args,
                Sequel::Nothing,
            );
        }
    }
}
