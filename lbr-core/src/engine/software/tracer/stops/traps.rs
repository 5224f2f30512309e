//! A thread that has come to the gate: why it came, and what follows.

use super::StoppedThread;
use crate::engine::software::area::{BranchEntry, Reentry};
use crate::engine::software::remote::abi::{is_canonical, with_gprs};
use crate::engine::software::remote::holdup::{Attempt, overwritten};
use crate::engine::software::tracer::routines::{
    EXIT_DETOUR, EXIT_ENTERED, EXIT_MISS, EXIT_RETURNED,
};
use crate::engine::software::tracer::thread::{FaultCause, StopTask, ThreadPhase};
use crate::engine::software::translator::{Boundary, CachePosition, ExitReason};
use crate::linux::follower::Next;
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
            Some(ExitReason::Untranslated) => {
                let pc = self.thread.registers.rip;
                self.space.note_need(self.capture, pc, false);
                self.pursue(StopTask::Enter)
            }
            Some(ExitReason::Undecodable) => self.fault(FaultCause::Undecodable),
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
            self.leave_lookup(is_canonical(target));
            return self.fault(FaultCause::NoCode);
        };
        self.space.warm_up(self.capture, id, region)?;
        self.space.note_need(self.capture, target, true);
        let pad = self
            .space
            .translate(id, |translator, host| translator.pad(host, region, target))?;
        self.run_in_cache_at(pad, ThreadPhase::Running)
    }

    /// Undoes what the gate has done so far, to its signal mask and its registers.
    pub(super) fn leave_gate(&mut self) -> Attempt {
        let offset = self.routine_offset(self.thread.registers.rip);
        let (gate, slots) = (&self.capture.routines.gate, self.thread.area.slots());
        if let Some(mask) = gate.lost_mask(offset, slots) {
            self.thread.tracee.set_signal_mask(mask)?;
        }
        gate.leave(offset, &mut self.thread.registers, slots);
        Ok(())
    }

    /// Takes it out of the cache from its exit. If that is one of the translator's, the caller may
    /// want to act on its reason.
    pub(super) fn take_exit(&mut self) -> Attempt<Option<ExitReason>> {
        let id = self.thread.area.slots().exit;
        match id {
            EXIT_MISS => self.take_missed_lookup(),
            EXIT_RETURNED => {
                let (translator, area) = (&self.space.translator, &mut self.thread.area);
                let at = with_gprs(&mut self.thread.registers, |gprs| {
                    translator.finish_lookup(gprs, area, |entry| entry)
                });
                self.now_out(at);
                self.send_hits();
            }
            EXIT_ENTERED => {
                let at = self.calling_probe()?;
                self.come_out_at(at.probed());
                self.send_hits();
            }
            EXIT_DETOUR => {
                let at = self.calling_probe()?;
                self.come_out_at(at);
                self.end_detour(at);
            }
            _ => {
                let exit = self.space.translator.exit(id).ok_or_else(overwritten)?;
                if let ExitReason::Stale { unit } = exit.reason {
                    self.space.translator.forget_unit(unit);
                }
                self.come_out_at(exit.at);
                return Ok(Some(exit.reason));
            }
        }
        Ok(None)
    }

    /// The instruction whose probe called the routine that has trapped.
    fn calling_probe(&mut self) -> Attempt<Boundary> {
        let called_from = self.thread.area.slots().resume;
        match self.space.translator.position(called_from) {
            Some(CachePosition::Busy(at)) => Ok(at),
            _ => Err(overwritten().into()),
        }
    }

    /// Sends the hits in its log. It is out, and stands at the last of them.
    fn send_hits(&mut self) {
        let thread = &mut *self.thread;
        let registers = Some(&thread.registers);
        thread
            .trail
            .drain(self.capture, self.space, &mut thread.area, registers);
    }

    /// Takes it out before the branch, which is run again: only a landing pad sees a return. The
    /// exception is a conditional such as `loop`, which cannot be undone and is no return.
    fn take_missed_lookup(&mut self) {
        let area = &mut self.thread.area;
        area.slots().cursor = self.thread.registers.r11;
        let source = self.space.translator.ends.get(area.pending().source());
        let is_taken = source.kind == BranchKind::Cond;
        self.leave_lookup(is_taken);
    }

    /// A probe has been reached with the stack pointer that the thread had when a handler
    /// interrupted it there.
    fn end_detour(&mut self, at: Boundary) {
        let area = &mut self.thread.area;
        area.slots().again = Reentry::No as u32;

        // A new call may come through a PLT stub, and is then the last branch but one.
        let ends = &self.space.translator.ends;
        let is_new_call = area
            .newest(2)
            .any(|entry| ends.get(entry.source()).kind.is_call());
        if at.pc == self.thread.detour && !is_new_call {
            self.thread.out = Some(at.probed());
        }
    }

    /// Takes it out of an indirect branch that has no pad: to its target if it `is_taken`, and
    /// otherwise to the branch itself.
    fn leave_lookup(&mut self, is_taken: bool) {
        let mut target = None;
        if is_taken {
            target = Some(self.end_at(self.thread.registers.r10, false));
        }

        let (translator, area) = (&self.space.translator, &mut self.thread.area);
        let at = with_gprs(&mut self.thread.registers, |gprs| match target {
            Some(target) => translator
                .finish_lookup(gprs, area, |entry| BranchEntry::new(entry.source(), target)),
            None => translator.undo_lookup(gprs, area),
        });
        self.now_out(at);
    }
}
