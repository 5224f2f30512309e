//! Signals: a handler sees, and may change, the program's own registers.

use std::mem::offset_of;

use super::StoppedThread;
use crate::engine::software::area::Reentry;
use crate::engine::software::tracer::holdup::{Attempt, Holdup};
use crate::engine::software::tracer::routines::LOAD_CALLER;
use crate::engine::software::tracer::thread::{
    FAULT_ADDRESS, PendingSyscall, SignalAction, SignalDelivery, StopTask, ThreadPhase, action,
    is_raised,
};
use crate::engine::software::translator::{Boundary, CachePosition};
use crate::linux::follower::{Errand, Next, undo_spurious_eintr};
use crate::linux::process::monotonic_ns;
use crate::model::{Crash, RuntimeAddress};

/// Where the interrupted registers lie in a signal frame's context.
const SAVED_REGISTERS: u64 = offset_of!(libc::ucontext_t, uc_mcontext) as u64;
const SAVED_RIP: u64 = SAVED_REGISTERS + 8 * libc::REG_RIP as u64;
const SAVED_RSP: u64 = SAVED_REGISTERS + 8 * libc::REG_RSP as u64;
/// Handlers that never return leave their frames on our list, so only this many are kept.
const MAX_PROBED_FRAMES: usize = 64;

impl StoppedThread<'_, '_> {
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
            SignalAction::Ignore => {
                undo_spurious_eintr(tracee)?;
                Ok(self.resume(0))
            }
            SignalAction::Stop => Ok(self.resume(signal)),
            action => {
                if let ThreadPhase::EnteringSyscall(PendingSyscall::Spawn { ticket }) =
                    self.thread.phase
                {
                    self.tickets.claim(ticket);
                }
                self.pursue(StopTask::Deliver(SignalDelivery::new(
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
            .capture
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

    /// Takes the thread out of the cache, and lets the signal through. It runs no chore, after
    /// which it could not.
    pub(super) fn deliver(&mut self, mut delivery: SignalDelivery) -> Attempt<Next> {
        self.settle()?;
        self.note_jump_to_probe();
        if !std::mem::replace(&mut delivery.is_due, true) {
            self.thread.task = Some(StopTask::Deliver(delivery));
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
        if let SignalAction::Kill { dumps_core } = delivery.action {
            self.on_fatal_signal(&delivery, dumps_core);
        }

        self.show_own_x87_pointer()?;
        self.thread.tracee.set_registers(&self.thread.registers)?;
        self.thread.tracee.set_signal_info(&info)?;
        self.thread.phase = ThreadPhase::Delivering;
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
            ThreadPhase::Stepping {
                past_probe: Some(in_cache.rip),
            },
        )?;
        Err(Holdup::Errand(Errand::Step))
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
    pub(super) fn on_handler(&mut self) -> Attempt<Next> {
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
        self.pursue(StopTask::Enter)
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
        self.pursue(StopTask::Enter)
    }

    fn on_fatal_signal(&mut self, delivery: &SignalDelivery, dumps_core: bool) {
        // A helper that dies of `SIGPIPE` or `SIGTERM` has not crashed.
        let is_crash = dumps_core || self.thread.id.pid as i32 == self.capture.root;
        if !is_crash
            || !self
                .capture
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
            .drain(self.capture, self.space, &mut thread.area, None);
        let mut snapshot =
            thread
                .trail
                .blank_snapshot(self.capture, self.space, Some(&thread.registers));
        thread.trail.history(
            self.capture,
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
        (snapshot.hit, snapshot.time_ns) = (self.capture.count_hit(), Some(monotonic_ns()));
        self.capture.output.snapshot(&snapshot);
    }
}
