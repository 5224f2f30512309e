//! A thread that has come to the gate: why it came, and what follows.

use super::StoppedThread;
use crate::engine::software::area::{BranchEntry, Reentry};
use crate::engine::software::tracer::abi::with_gprs;
use crate::engine::software::tracer::holdup::{Attempt, overwritten};
use crate::engine::software::tracer::routines::{
    EXIT_DETOUR, EXIT_ENTERED, EXIT_MISS, EXIT_RETURNED,
};
use crate::engine::software::tracer::thread::{StopTask, ThreadPhase};
use crate::engine::software::translator::{Boundary, CachePosition, ExitReason};
use crate::linux::follower::Next;
use crate::linux::process::Registers;
use crate::model::BranchKind;

impl StoppedThread<'_, '_> {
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
                    None => self.pursue(StopTask::Syscall { instruction }),
                }
            }
            Some(ExitReason::Undecodable) => self.fault(true),
            Some(ExitReason::Refused(refusal)) => self.refuse(refusal.describe()),
            _ => self.pursue(StopTask::Enter),
        }
    }

    /// An indirect branch found no landing pad.
    fn on_miss(&mut self) -> Attempt<Next> {
        let (id, target) = (self.thread.id, self.thread.registers.r10);
        self.finish_chores()?;
        // The loader reaches both the entry point and ifunc resolvers by indirect branches.
        self.space.note_arrival_at(self.capture, id, target)?;
        self.space.region_at(self.capture, id, target)?;
        self.space
            .resolve(self.capture, id, |resolver| resolver == target)?;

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
            ThreadPhase::Running,
        )
    }

    pub(super) fn leave_gate(&mut self) -> Attempt {
        let offset = self.routine_offset(self.thread.registers.rip);
        let (gate, slots) = (&self.capture.routines.gate, self.thread.area.slots());
        if let Some(mask) = gate.lost_mask(offset, slots) {
            self.thread.tracee.set_signal_mask(mask)?;
        }
        gate.leave(offset, &mut self.thread.registers, slots);
        Ok(())
    }

    /// Takes it out of the cache from its exit. The reason is returned where the caller may want to
    /// act on it.
    pub(super) fn take_exit(&mut self) -> Attempt<Option<ExitReason>> {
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
            self.capture,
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
}
