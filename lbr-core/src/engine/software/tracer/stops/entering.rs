//! Sending a thread that is out into the code cache.

use super::StoppedThread;
use crate::engine::software::remote::abi::{EXECS, SPAWNS, with_gprs};
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::capture::ticks_now;
use crate::engine::software::tracer::thread::{FaultCause, ThreadPhase};
use crate::engine::software::translator::{Boundary, take_cursor};
use crate::linux::follower::{Next, will_restart};
use crate::linux::process::{NO_SYSCALL, Registers, SYSCALL_BYTES};

impl StoppedThread<'_, '_> {
    /// Sends it into the cache afresh, or lets it go if that is due.
    pub(super) fn enter(&mut self) -> Attempt<Next> {
        self.come_out()?;
        self.answer_recall();
        self.answer_survey();
        self.avoid_restart_syscall();
        self.space.end_solo_of(self.thread.id);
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
        if self.capture.order_allowance == 0 {
            self.space.translator.count_direct_branches();
        }

        self.rewind_native_call();
        self.update_debug_registers();
        match self.cache_registers()? {
            Some(in_cache) if will_restart(&in_cache) => {
                self.run_in_cache(in_cache, self.phase_for_call(None))
            }
            Some(in_cache) => self.run_in_cache(in_cache, ThreadPhase::Running),
            None => self.fault(FaultCause::NoCode),
        }
    }

    /// Puts it back before an interrupted `clone` or `execve`. The kernel would start that again,
    /// and it must not do so unseen.
    fn rewind_native_call(&mut self) {
        let registers = &mut self.thread.registers;
        let number = registers.orig_rax as i64;
        if will_restart(registers) && (SPAWNS.contains(&number) || EXECS.contains(&number)) {
            registers.rip -= SYSCALL_BYTES;
            registers.rax = registers.orig_rax;
            registers.orig_rax = NO_SYSCALL;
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

        self.space.warm_up(self.capture, id, region)?;

        // If the kernel restarts an interrupted call, it moves the thread back over the instruction
        // (`arch_do_signal_or_restart` in arch/x86/kernel/signal.c). So it must stand after a copy.
        if will_restart(&registers) {
            let call = pc - SYSCALL_BYTES;
            let copy = self.space.translate(id, |translator, host| {
                translator.syscall(host, region, call)
            })?;
            if let Some(copy) = copy {
                registers.rip = copy + SYSCALL_BYTES;
                return Ok(Some(registers));
            }
        }

        let probed = matches!(self.thread.out, Some(at) if at.is_probed() && at.pc == pc);
        registers.rip = self.space.translate(id, |translator, host| {
            translator.body(host, region, pc, probed)
        })?;
        with_gprs(&mut registers, |gprs| {
            take_cursor(gprs, &mut self.thread.area)
        });
        Ok(Some(registers))
    }

    /// Resumes it at `address` in the cache, with its other registers as they are.
    pub(super) fn run_in_cache_at(&mut self, address: u64, phase: ThreadPhase) -> Attempt<Next> {
        let mut registers = self.thread.registers;
        registers.rip = address;
        self.run_in_cache(registers, phase)
    }

    fn run_in_cache(&mut self, mut registers: Registers, phase: ThreadPhase) -> Attempt<Next> {
        if will_restart(&registers) {
            self.start_clock_now();
            // After a system-call stop, the kernel only restarts a call if the thread has a reason
            // to stop again.
            self.thread.tracee.interrupt()?;
        } else if let Some(clock_starter) = &self.capture.routines.clock_starter {
            self.thread.area.slots().resume = registers.rip;
            registers.rip = self.space.routines.address() + clock_starter.start;
        }
        self.put_in_cache(registers, phase)?;
        Ok(self.resume(0))
    }

    /// Gives it the registers with which it runs in the cache, but does not resume it.
    pub(super) fn put_in_cache(&mut self, registers: Registers, phase: ThreadPhase) -> Attempt {
        let gs_base = self.thread.area.slots().address;
        self.thread.tracee.set_registers(&Registers {
            gs_base,
            ..registers
        })?;
        self.thread.out = None;
        self.thread.phase = phase;
        Ok(())
    }

    /// For a thread that cannot start its clock itself. The time that it takes to wake up then
    /// counts as its own.
    pub(super) fn start_clock_now(&mut self) {
        let slots = self.thread.area.slots();
        if slots.paused_at != 0 {
            let paused_for = ticks_now().wrapping_sub(slots.paused_at);
            slots.paused_at = 0;
            slots.paused_ticks = slots.paused_ticks.wrapping_add(paused_for);
        }
    }

    /// Has the CPU itself refuse the next instruction, so that the signal is exactly the native
    /// one.
    pub(super) fn fault(&mut self, cause: FaultCause) -> Attempt<Next> {
        self.thread.tracee.set_registers(&self.thread.registers)?;
        self.thread.phase = ThreadPhase::Faulting(cause);
        Ok(self.resume(0))
    }
}
