//! Taking a thread out of the code cache, so that its registers are its program's own.

use super::StoppedThread;
use crate::engine::software::area::BranchEntry;
use crate::engine::software::remote::abi::with_gprs;
use crate::engine::software::remote::holdup::{Attempt, Holdup};
use crate::engine::software::tracer::capture::ticks_now;
use crate::engine::software::tracer::thread::ThreadPhase;
use crate::engine::software::translator::{Boundary, CachePosition};
use crate::linux::follower::{Errand, start_over};

impl StoppedThread<'_, '_> {
    /// The offset of `address` among the routines, of which the gate is the first.
    pub(super) fn routine_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.space.routines.address())
    }

    fn is_in_gate(&self, address: u64) -> bool {
        let gate = &self.capture.routines.gate;
        gate.offsets().contains(&self.routine_offset(address))
    }

    /// Whether a thread at `address` must run on before its program's registers can be told.
    pub(super) fn is_mid_sequence(&self, address: u64) -> bool {
        if self.space.routines.addresses().contains(&address) {
            return !self.is_in_gate(address);
        }
        matches!(
            self.space.translator.position(address),
            Some(CachePosition::Busy(_))
        )
    }

    /// Reads its registers as they are at this stop.
    pub(super) fn load_registers(&mut self) -> Attempt {
        self.thread.registers = self.thread.tracee.registers()?;
        let were_changed = self.avoid_restart_syscall();
        if were_changed {
            self.thread.tracee.set_registers(&self.thread.registers)?;
        }

        // One that has not yet begun to start its clock can skip that, which spares stepping
        // through it.
        let offset = self.routine_offset(self.thread.registers.rip);
        if let Some(clock_starter) = &self.capture.routines.clock_starter
            && offset == clock_starter.start
            && self.thread.out.is_none()
        {
            let going_to = self.thread.area.slots().resume;
            if !self.is_mid_sequence(going_to) {
                self.thread.registers.rip = going_to;
            }
        }
        Ok(())
    }

    /// The kernel resumes a sleep that we have woken with `restart_syscall`, which the program may
    /// never make natively. If its filter forbids that, the call starts over instead. Returns
    /// whether the registers were changed.
    pub(super) fn avoid_restart_syscall(&mut self) -> bool {
        let filters = &self.space.process.filters;
        if filters.allow(libc::SYS_restart_syscall, &[]) {
            return false;
        }
        start_over(&mut self.thread.registers)
    }

    /// Takes it out of the cache, wherever it is. If it is inside a sequence, it steps to its end
    /// first.
    pub(super) fn come_out(&mut self) -> Attempt {
        if self.thread.out.is_some() {
            self.thread.registers.gs_base = 0;
            return Ok(());
        }
        if self.is_mid_sequence(self.thread.registers.rip) {
            self.thread.phase = ThreadPhase::Stepping { past_probe: None };
            return Err(Holdup::Errand(Errand::Step));
        }
        self.take_out()
    }

    /// Whether a thread that is stepping may stop at `address`.
    pub(crate) fn has_stepped_enough(&mut self, address: u64) -> bool {
        if self.is_mid_sequence(address) {
            return false;
        }
        let ThreadPhase::Stepping {
            past_probe: Some(last_seen),
        } = &mut self.thread.phase
        else {
            return true;
        };

        // A `rep` instruction takes a step for each repeat, and may have millions.
        if *last_seen == address {
            return true;
        }
        *last_seen = address;
        match self.space.translator.position(address) {
            Some(CachePosition::At(at)) => !at.is_probed(),
            _ => true,
        }
    }

    /// Takes it out of the cache without running it. If it is inside a sequence, only its cursor is
    /// recovered.
    pub(super) fn take_out(&mut self) -> Attempt {
        let mut address = self.thread.registers.rip;
        if self.is_in_gate(address) {
            self.leave_gate()?;
            self.take_exit()?;
            return Ok(());
        }

        // One that is starting its clock is as good as at the place to which it is going.
        let clock_starter = self.capture.routines.clock_starter.as_ref();
        if clock_starter.is_some_and(|offsets| offsets.contains(&self.routine_offset(address))) {
            address = self.thread.area.slots().resume;
        }

        let thread = &mut *self.thread;
        match self.space.translator.position(address) {
            Some(CachePosition::At(at)) => self.come_out_at(at),
            Some(CachePosition::Busy(at)) => {
                with_gprs(&mut thread.registers, |gprs| {
                    at.recover_cursor(gprs, &mut thread.area)
                });
            }
            None if self.space.routines.addresses().contains(&address) => {
                thread.area.slots().cursor = thread.registers.r11;
            }
            // It is at an address of the program's own.
            None => self.now_out(Boundary::plain(address)),
        }
        Ok(())
    }

    /// Takes it out of the cache at a boundary between two of the program's instructions.
    pub(super) fn come_out_at(&mut self, at: Boundary) {
        with_gprs(&mut self.thread.registers, |gprs| {
            at.restore(gprs, &mut self.thread.area)
        });
        self.now_out(at);
    }

    /// Notes that its registers are the program's, and stops its clock unless the gate has.
    pub(super) fn now_out(&mut self, at: Boundary) {
        self.thread.registers.rip = at.pc;
        self.thread.registers.gs_base = 0;
        self.thread.out = Some(at);

        let slots = self.thread.area.slots();
        if slots.paused_at == 0 {
            slots.paused_at = ticks_now();
        }
        self.drain_if_full();
    }

    fn drain_if_full(&mut self) {
        if self.thread.area.is_full() {
            self.drain_trail();
        }
    }

    /// The index of `pc` as one end of a branch.
    pub(super) fn end_at(&mut self, pc: u64, interrupted: bool) -> u32 {
        let tag = match self.space.region_at(self.capture, self.thread.id, pc) {
            Ok(Some(region)) => region.tag,
            // The tag of what is not mapped.
            Ok(None) | Err(_) => 0,
        };
        self.space.translator.ends.intern(pc, tag, interrupted)
    }

    /// Records the delivery of a signal, or the return from one, for a thread that is out.
    pub(super) fn record_signal(&mut self, from: u64, interrupted: bool, to: u64) {
        let entry = BranchEntry::new(self.end_at(from, interrupted), self.end_at(to, false));
        self.thread.area.push(entry);
        self.drain_if_full();
    }
}
