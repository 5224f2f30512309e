//! Sending a thread that is out into the code cache.

use super::StoppedThread;
use crate::engine::software::tracer::abi::{EXECS, SPAWNS, with_gprs};
use crate::engine::software::tracer::capture::ticks_now;
use crate::engine::software::tracer::holdup::Attempt;
use crate::engine::software::tracer::thread::ThreadPhase;
use crate::engine::software::translator::{Boundary, take_cursor};
use crate::linux::follower::{Next, will_restart};
use crate::linux::process::{NO_SYSCALL, Registers, SYSCALL_BYTES};

impl StoppedThread<'_, '_> {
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
            .note_arrival_at(self.capture, id, self.thread.registers.rip)?;
        if self.space.resolvers_are_due {
            self.space.resolve(self.capture, id, |_| true)?;
            self.space.resolvers_are_due = false;
        }
        self.space.drop_full_arenas(id)?;

        self.rewind_native_call();
        match self.cache_registers()? {
            Some(in_cache) => self.run_in_cache(in_cache, ThreadPhase::Running),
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
        let Some(region) = self.space.region_at(self.capture, id, pc)? else {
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

    pub(super) fn run_in_cache(
        &mut self,
        mut registers: Registers,
        phase: ThreadPhase,
    ) -> Attempt<Next> {
        if will_restart(&registers) {
            self.start_clock_now();
            // After a system-call stop, the kernel only restarts a call if the thread has a reason
            // to stop again.
            self.thread.tracee.interrupt()?;
        } else if let Some(clock_starter) = &self.capture.routines.clock_starter {
            let clock_starter = self.space.routines.address() + clock_starter.start;
            self.thread.area.slots().resume = std::mem::replace(&mut registers.rip, clock_starter);
        }
        self.put_in_cache(registers, phase)?;
        Ok(self.resume(0))
    }

    pub(super) fn put_in_cache(&mut self, registers: Registers, phase: ThreadPhase) -> Attempt {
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
    pub(super) fn fault(&mut self, undecodable: bool) -> Attempt<Next> {
        self.thread.tracee.set_registers(&self.thread.registers)?;
        self.thread.phase = ThreadPhase::Faulting { undecodable };
        Ok(self.resume(0))
    }
}
