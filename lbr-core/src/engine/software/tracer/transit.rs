//! Moving a thread between the code cache and its program's own view.

use super::clock::ticks_now;
use super::gate::{EXIT_DETOUR, EXIT_ENTERED, EXIT_MISS, EXIT_RETURNED};
use super::halt::{Attempt, Halt};
use super::solo::EXECS;
use super::spawn::SPAWNS;
use super::thread::{Phase, Stopped, Task, overwritten, with_gprs};
use crate::engine::software::area::{BranchEntry, Reentry};
use crate::engine::software::translator::{Boundary, CachePosition, ExitReason, take_cursor};
use crate::linux::follower::{Errand, Next, start_over, will_restart};
use crate::linux::process::{NO_SYSCALL, Registers, SYSCALL_BYTES};
use crate::model::BranchKind;

impl Stopped<'_, '_> {
    /// The offset of `address` among the routines, of which the gate is the first.
    pub(super) fn routine_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.space.routines.address())
    }

    fn is_in_gate(&self, address: u64) -> bool {
        self.session
            .routines
            .gate
            .offsets()
            .contains(&self.routine_offset(address))
    }

    /// Whether a thread at `address` must run on before its program's registers can be told.
    pub(super) fn is_busy(&self, address: u64) -> bool {
        if self.space.routines.addresses().contains(&address) {
            return !self.is_in_gate(address);
        }
        matches!(
            self.space.translator.position(address),
            Some(CachePosition::Busy(_))
        )
    }

    pub(super) fn load_registers(&mut self) -> Attempt {
        self.thread.registers = self.thread.tracee.registers()?;
        if self.avoid_restart_syscall() {
            self.thread.tracee.set_registers(&self.thread.registers)?;
        }

        // One that has not yet begun to start its clock can skip that, which spares stepping
        // through it.
        let clock_starter = self
            .session
            .routines
            .clock_starter
            .as_ref()
            .map(|offsets| offsets.start);
        if clock_starter == Some(self.routine_offset(self.thread.registers.rip))
            && self.thread.out.is_none()
        {
            let going_to = self.thread.area.slots().resume;
            if !self.is_busy(going_to) {
                self.thread.registers.rip = going_to;
            }
        }
        Ok(())
    }

    /// The kernel resumes a sleep that we have woken with `restart_syscall`, which the program may
    /// never make natively. If its filter forbids that, the call starts over instead. Returns
    /// whether the registers were changed.
    fn avoid_restart_syscall(&mut self) -> bool {
        !self
            .space
            .process
            .filters
            .allow(libc::SYS_restart_syscall, [0; 6])
            && start_over(&mut self.thread.registers)
    }

    /// It has reached the gate's trap.
    pub(super) fn on_trap(&mut self) -> Attempt<Next> {
        self.leave_gate()?;
        let must_come_out = self.must_come_out();
        if self.thread.area.slots().exit == EXIT_MISS && !must_come_out {
            return self.on_miss();
        }
        match self.take_exit()? {
            Some(ExitReason::Syscall { instruction }) if !must_come_out => {
                match self.dispatch_syscall()? {
                    Some(next) => Ok(next),
                    None => self.pursue(Task::Syscall { instruction }),
                }
            }
            Some(ExitReason::Undecodable) => self.fault(true),
            Some(ExitReason::Refused(refusal)) => self.refuse(refusal.describe()),
            _ => self.pursue(Task::Enter),
        }
    }

    /// An indirect branch found no landing pad.
    fn on_miss(&mut self) -> Attempt<Next> {
        let (id, target) = (self.thread.id, self.thread.registers.r10);
        self.finish_chores()?;
        // The loader reaches both the entry point and ifunc resolvers by indirect branches.
        self.space.note_arrival_at(self.session, id, target)?;
        self.space.region_at(self.session, id, target)?;
        self.space
            .resolve(self.session, id, |resolver| resolver == target)?;

        let Some(region) = self.space.regions.at(target) else {
            // A branch to a non-canonical address faults itself; any other is taken, and its target
            // faults.
            let is_taken = (target << 16) as i64 >> 16 == target as i64;
            self.leave_lookup(is_taken);
            return self.fault(false);
        };
        let pad = self
            .space
            .translate(id, |translator, host| translator.pad(host, region, target))?;
        self.run_in_cache(
            Registers {
                rip: pad,
                ..self.thread.registers
            },
            Phase::Running,
        )
    }

    fn leave_gate(&mut self) -> Attempt {
        let offset = self.routine_offset(self.thread.registers.rip);
        let (gate, slots) = (&self.session.routines.gate, self.thread.area.slots());
        if let Some(mask) = gate.lost_mask(offset, slots) {
            self.thread.tracee.set_signal_mask(mask)?;
        }
        gate.leave(offset, &mut self.thread.registers, slots);
        Ok(())
    }

    /// Takes it out of the cache from its exit. The reason is returned where the caller may want to
    /// act on it.
    fn take_exit(&mut self) -> Attempt<Option<ExitReason>> {
        let (translator, thread) = (&mut self.space.translator, &mut *self.thread);
        let (id, called_from) = (thread.area.slots().exit, thread.area.slots().resume);
        match (id, translator.exit(id), translator.position(called_from)) {
            (EXIT_MISS, ..) => {
                // A return must pass a pad to be seen, so it is run again. `loop` cannot be, and
                // need not.
                thread.area.slots().cursor = thread.registers.r11;
                let is_taken =
                    translator.ends.get(thread.area.pending().source()).kind == BranchKind::Cond;
                self.leave_lookup(is_taken);
                return Ok(None);
            }
            (EXIT_RETURNED, ..) => {
                let area = &mut thread.area;
                let at = with_gprs(&mut thread.registers, |gprs| {
                    translator.finish_lookup(gprs, area, |entry| entry)
                });
                self.now_out(at);
            }
            (EXIT_ENTERED, _, Some(CachePosition::Busy(at))) => self.restore(at.probed()),
            (EXIT_DETOUR, _, Some(CachePosition::Busy(at))) => {
                self.restore(at);
                self.end_detour(at);
                return Ok(None);
            }
            (_, Some(exit), _) => {
                if let ExitReason::Stale { unit } = exit.reason {
                    translator.forget_unit(unit);
                }
                self.restore(exit.at);
                return Ok(Some(exit.reason));
            }
            _ => return Err(overwritten().into()),
        }
        let thread = &mut *self.thread;
        thread.trail.drain(
            self.session,
            self.space,
            &mut thread.area,
            Some(&thread.registers),
        );
        Ok(None)
    }

    /// A probe has been reached with the stack pointer that the thread had when a handler
    /// interrupted it there.
    fn end_detour(&mut self, at: Boundary) {
        let area = &mut self.thread.area;
        area.slots().again = Reentry::No as u32;
        // A new call may come through a PLT stub.
        let ends = &self.space.translator.ends;
        let is_new_call = area
            .newest(2)
            .any(|entry| ends.get(entry.source()).kind.is_call());
        if at.pc == self.thread.detour && !is_new_call {
            self.thread.out = Some(at.probed());
        }
    }

    /// Takes it out of an indirect branch that has no pad, to either side of that branch.
    fn leave_lookup(&mut self, is_taken: bool) {
        let target = is_taken.then(|| self.end_at(self.thread.registers.r10, false));
        let (translator, area) = (&self.space.translator, &mut self.thread.area);
        let at = with_gprs(&mut self.thread.registers, |gprs| match target {
            Some(target) => translator
                .finish_lookup(gprs, area, |entry| BranchEntry::new(entry.source(), target)),
            None => translator.undo_lookup(gprs, area),
        });
        self.now_out(at);
    }

    fn end_at(&mut self, pc: u64, interrupted: bool) -> u32 {
        let region = self
            .space
            .region_at(self.session, self.thread.id, pc)
            .unwrap_or_default();
        self.space
            .translator
            .ends
            .intern(pc, region.map_or(0, |region| region.tag), interrupted)
    }

    /// Records the delivery of a signal, or the return from one, for a thread that is out.
    pub(super) fn record_signal(&mut self, from: u64, interrupted: bool, to: u64) {
        let entry = BranchEntry::new(self.end_at(from, interrupted), self.end_at(to, false));
        self.thread.area.push(entry);
        self.drain_if_full();
    }

    fn restore(&mut self, at: Boundary) {
        with_gprs(&mut self.thread.registers, |gprs| {
            at.restore(gprs, &mut self.thread.area)
        });
        self.now_out(at);
    }

    /// Notes that its registers are the program's, and stops its clock unless the gate has.
    pub(super) fn now_out(&mut self, at: Boundary) {
        (self.thread.registers.rip, self.thread.registers.gs_base) = (at.pc, 0);
        self.thread.out = Some(at);
        let slots = self.thread.area.slots();
        if slots.paused_at == 0 {
            slots.paused_at = ticks_now();
        }
        self.drain_if_full();
    }

    fn drain_if_full(&mut self) {
        if self.thread.area.is_full() {
            self.thread
                .trail
                .drain(self.session, self.space, &mut self.thread.area, None);
        }
    }

    /// Takes it out of the cache, wherever it is.
    pub(super) fn settle(&mut self) -> Attempt {
        if self.thread.out.is_some() {
            self.thread.registers.gs_base = 0;
            return Ok(());
        }
        if self.is_busy(self.thread.registers.rip) {
            self.thread.phase = Phase::Stepping { past_probe: None };
            return Err(Halt::Errand(Errand::Step));
        }
        self.take_out()
    }

    /// Whether a thread that is stepping may stop at `address`.
    pub(super) fn has_stepped_enough(&mut self, address: u64) -> bool {
        if self.is_busy(address) {
            return false;
        }
        let Phase::Stepping {
            past_probe: Some(last_seen),
        } = &mut self.thread.phase
        else {
            return true;
        };
        // A `rep` instruction takes a step for each repeat, and may have millions.
        let is_repeating = std::mem::replace(last_seen, address) == address;
        is_repeating
            || !matches!(self.space.translator.position(address), Some(CachePosition::At(at)) if at.is_probed())
    }

    /// Takes it out of the cache without running it. If it is inside a sequence, only its cursor is
    /// recovered.
    pub(super) fn take_out(&mut self) -> Attempt {
        let mut address = self.thread.registers.rip;
        if self.is_in_gate(address) {
            self.leave_gate()?;
            return self.take_exit().map(drop);
        }
        let clock_starter = self.session.routines.clock_starter.as_ref();
        if clock_starter.is_some_and(|offsets| offsets.contains(&self.routine_offset(address))) {
            address = self.thread.area.slots().resume;
        }

        let thread = &mut *self.thread;
        match self.space.translator.position(address) {
            Some(CachePosition::At(at)) => self.restore(at),
            Some(CachePosition::Busy(at)) => {
                with_gprs(&mut thread.registers, |gprs| {
                    at.recover_cursor(gprs, &mut thread.area)
                });
            }
            None if self.space.routines.addresses().contains(&address) => {
                thread.area.slots().cursor = thread.registers.r11;
            }
            None => self.now_out(Boundary::plain(address)),
        }
        Ok(())
    }

    /// Sends it into the cache afresh, or lets it go if that is due.
    pub(super) fn enter(&mut self) -> Attempt<Next> {
        self.settle()?;
        self.note_return();
        self.avoid_restart_syscall();
        self.space
            .soloist
            .take_if(|soloist| *soloist == self.thread.id);
        if self.is_leaving() {
            return self.release();
        }

        let id = self.thread.id;
        self.finish_chores()?;
        self.wait_for_soloist()?;
        self.space
            .note_arrival_at(self.session, id, self.thread.registers.rip)?;
        if self.space.resolvers_are_due {
            self.space.resolve(self.session, id, |_| true)?;
            self.space.resolvers_are_due = false;
        }
        self.space.drop_full_arenas(id)?;

        self.rewind_native_call();
        match self.cache_registers()? {
            Some(in_cache) => self.run_in_cache(in_cache, Phase::Running),
            None => self.fault(false),
        }
    }

    /// An interrupted `clone` or `execve` always starts again, and must not do so unseen.
    fn rewind_native_call(&mut self) {
        let registers = &mut self.thread.registers;
        let number = registers.orig_rax as i64;
        if will_restart(registers) && (SPAWNS.contains(&number) || EXECS.contains(&number)) {
            registers.rip -= SYSCALL_BYTES;
            registers.rax = std::mem::replace(&mut registers.orig_rax, NO_SYSCALL);
            self.thread.out = Some(Boundary::plain(registers.rip).probed());
        }
    }

    /// The registers with which a thread that is out goes on in the cache, unless it stands at no
    /// code.
    pub(super) fn cache_registers(&mut self) -> Attempt<Option<Registers>> {
        let (id, mut registers) = (self.thread.id, self.thread.registers);
        let pc = registers.rip;
        let Some(region) = self.space.region_at(self.session, id, pc)? else {
            return Ok(None);
        };

        // The kernel decides whether an interrupted call restarts, by going back over it, on its
        // way out of a stop.
        if will_restart(&registers) {
            let call = pc - SYSCALL_BYTES;
            if let Some(copy) = self.space.translate(id, |translator, host| {
                translator.syscall(host, region, call)
            })? {
                return Ok(Some(Registers {
                    rip: copy + SYSCALL_BYTES,
                    ..registers
                }));
            }
        }
        let probed = self
            .thread
            .out
            .is_some_and(|at| at.is_probed() && at.pc == pc);
        registers.rip = self.space.translate(id, |translator, host| {
            translator.body(host, region, pc, probed)
        })?;
        with_gprs(&mut registers, |gprs| {
            take_cursor(gprs, &mut self.thread.area)
        });
        Ok(Some(registers))
    }

    pub(super) fn run_in_cache(&mut self, mut registers: Registers, phase: Phase) -> Attempt<Next> {
        if will_restart(&registers) {
            self.start_clock_now();
            // After a system-call stop, the kernel only restarts a call if the thread has a reason
            // to stop again.
            self.thread.tracee.interrupt()?;
        } else if let Some(clock_starter) = &self.session.routines.clock_starter {
            let clock_starter = self.space.routines.address() + clock_starter.start;
            self.thread.area.slots().resume = std::mem::replace(&mut registers.rip, clock_starter);
        }
        self.put_in_cache(registers, phase)?;
        Ok(self.resume(0))
    }

    pub(super) fn put_in_cache(&mut self, registers: Registers, phase: Phase) -> Attempt {
        let gs_base = self.thread.area.slots().address;
        self.thread.tracee.set_registers(&Registers {
            gs_base,
            ..registers
        })?;
        (self.thread.out, self.thread.phase) = (None, phase);
        Ok(())
    }

    /// For a thread that cannot start its clock itself. The time that it takes to wake up then
    /// counts as its own.
    pub(super) fn start_clock_now(&mut self) {
        let slots = self.thread.area.slots();
        if slots.paused_at != 0 {
            let paused_for = ticks_now().wrapping_sub(std::mem::take(&mut slots.paused_at));
            slots.paused_ticks = slots.paused_ticks.wrapping_add(paused_for);
        }
    }

    /// Has the CPU itself refuse the next instruction, so that the signal is exactly the native
    /// one.
    fn fault(&mut self, undecodable: bool) -> Attempt<Next> {
        self.thread.tracee.set_registers(&self.thread.registers)?;
        self.thread.phase = Phase::Faulting { undecodable };
        Ok(self.resume(0))
    }
}
