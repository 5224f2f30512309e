//! Taking a thread out of the code cache, so that its registers are its program's own.

use super::StoppedThread;
use crate::engine::software::area::BranchEntry;
use crate::engine::software::tracer::abi::with_gprs;
use crate::engine::software::tracer::capture::ticks_now;
use crate::engine::software::tracer::holdup::{Attempt, Holdup};
use crate::engine::software::tracer::thread::ThreadPhase;
use crate::engine::software::translator::{Boundary, CachePosition};
use crate::linux::follower::{Errand, start_over};

impl StoppedThread<'_, '_> {
    /// The offset of `address` among the routines, of which the gate is the first.
    pub(super) fn routine_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.space.routines.address())
    }

    fn is_in_gate(&self, address: u64) -> bool {
        self.capture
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
            .capture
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
    pub(super) fn avoid_restart_syscall(&mut self) -> bool {
        !self
            .space
            .process
            .filters
            .allow(libc::SYS_restart_syscall, [0; 6])
            && start_over(&mut self.thread.registers)
    }

    /// Takes it out of the cache, wherever it is.
    pub(super) fn settle(&mut self) -> Attempt {
        if self.thread.out.is_some() {
            self.thread.registers.gs_base = 0;
            return Ok(());
        }
        if self.is_busy(self.thread.registers.rip) {
            self.thread.phase = ThreadPhase::Stepping { past_probe: None };
            return Err(Holdup::Errand(Errand::Step));
        }
        self.take_out()
    }

    /// Whether a thread that is stepping may stop at `address`.
    pub(crate) fn has_stepped_enough(&mut self, address: u64) -> bool {
        if self.is_busy(address) {
            return false;
        }
        let ThreadPhase::Stepping {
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
        let clock_starter = self.capture.routines.clock_starter.as_ref();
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

    pub(super) fn restore(&mut self, at: Boundary) {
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
                .drain(self.capture, self.space, &mut self.thread.area, None);
        }
    }

    pub(super) fn end_at(&mut self, pc: u64, interrupted: bool) -> u32 {
        let region = self
            .space
            .region_at(self.capture, self.thread.id, pc)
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
}
