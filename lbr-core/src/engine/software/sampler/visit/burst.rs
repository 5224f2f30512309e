//! A burst: sending a thread into the code cache, serving its stops there, and taking it out.
//!
//! Signals are blocked while it lasts, and wait until the thread is let go. So a burst never has to
//! be broken off in the middle of a sequence.

use std::time::Duration;

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSTOP, SIGSYS};

use super::{LEAVE, VisitPhase, VisitedThread};
use crate::engine::software::area::ThreadArea;
use crate::engine::software::regions::CodeRegion;
use crate::engine::software::remote::abi::{is_canonical, with_gprs};
use crate::engine::software::remote::holdup::{Attempt, Holdup, overwritten};
use crate::engine::software::remote::x87;
use crate::engine::software::sampler::gate::{BurstGate, EXIT_MISS};
use crate::engine::software::sampler::space::{BurstCache, BurstHost, SpaceCondition};
use crate::engine::software::translator::{
    Boundary, CachePosition, ExitReason, Translator, take_cursor,
};
use crate::linux::follower::{Next, Pace, ThreadStop, send_again};
use crate::linux::process::{Registers, comm_of, is_raised, monotonic_ns, signal_bit};
use crate::model::Sample;

/// A burst that has taken this much of the sampler's time ends at the next code that is new.
const MOST_WORK: Duration = Duration::from_millis(2);
/// These stay as they are, since the kernel resets the handler of a fault that is blocked
/// (`force_sig_info_to_task` in kernel/signal.c).
const FAULTS: u64 = signal_bit(SIGSEGV)
    | signal_bit(SIGBUS)
    | signal_bit(SIGILL)
    | signal_bit(SIGFPE)
    | signal_bit(SIGSYS);
const RUN_TO_GATE: Next = Next::RunUndisturbed {
    pace: Pace::ToSkippedSyscall,
};

pub(super) struct Burst {
    pub(super) area: ThreadArea,
    /// Where in the stream its first branch goes.
    first_position: usize,
    /// What the thread gets back at the end.
    gs_base: u64,
    signal_mask: u64,
    /// Signals that were sent to the program, and got past the mask.
    taken: Vec<libc::siginfo_t>,
    /// It ends at its next exit.
    must_end: bool,
}

// SAFETY: the pointers in a `siginfo_t` are another process's, and are only passed on.
unsafe impl Send for Burst {}

/// Going in.
impl VisitedThread<'_, '_> {
    pub(super) fn start_burst(&mut self) -> Attempt<Next> {
        if let Some(pc) = self.cache().wanted {
            self.translate(pc, |translator, host, region| {
                translator.pad(host, region, pc)
            })?;
            self.cache().wanted = None;
        }
        let mut registers = self.tracee.registers()?;
        let Some(body) = self.body_at(registers.rip)? else {
            return Ok(LEAVE);
        };
        let signal_mask = self.tracee.signal_mask()?;
        let Some(mut area) = self.cache().free_areas.pop() else {
            return Ok(LEAVE);
        };

        area.leave_room_for(self.capture.plan.burst);
        let own_gs_base = std::mem::replace(&mut registers.gs_base, area.slots().address);
        self.visit.phase = VisitPhase::Bursting(Box::new(Burst {
            first_position: area.position(),
            area,
            gs_base: own_gs_base,
            signal_mask,
            taken: Vec::new(),
            must_end: false,
        }));
        self.tracee.set_signal_mask(signal_mask | !FAULTS)?;
        self.enter(registers, body)
    }

    /// Resumes a thread that has its program's `registers` at the start of a block.
    fn enter(&mut self, mut registers: Registers, body: u64) -> Attempt<Next> {
        let area = &mut self.burst().area;
        with_gprs(&mut registers, |gprs| take_cursor(gprs, area));
        self.run_at(registers, body)
    }

    fn run_at(&mut self, registers: Registers, rip: u64) -> Attempt<Next> {
        self.tracee.set_registers(&Registers { rip, ..registers })?;
        Ok(RUN_TO_GATE)
    }

    fn body_at(&mut self, pc: u64) -> Attempt<Option<u64>> {
        self.translate(pc, |translator, host, region| {
            translator.body(host, region, pc, false)
        })
    }

    /// Runs the translator on the code at `pc`. Gives `None` if this visit cannot run that.
    fn translate(
        &mut self,
        pc: u64,
        work: impl FnOnce(&mut Translator, &mut BurstHost<'_>, CodeRegion) -> Attempt<u64>,
    ) -> Attempt<Option<u64>> {
        let space = &mut *self.space;
        let (Some(region), Some(cache)) = (space.code.regions.at(pc), &mut space.cache) else {
            return Ok(None);
        };
        let is_in_burst = matches!(self.visit.phase, VisitPhase::Bursting(_));
        let mut host = BurstHost {
            process: &mut space.process,
            mapper: (!is_in_burst).then_some(self.tracee),
            arena_bytes: self.capture.plan.arena_bytes,
            is_full: false,
        };

        let result = work(&mut cache.translator, &mut host, region);
        if host.is_full {
            log::debug!("the cache of process {} is full", self.visit.thread.pid);
            space.condition = SpaceCondition::WornOut;
        }
        match result {
            Err(Holdup::Wait) => {
                cache.wanted = Some(pc);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn cache(&mut self) -> &mut BurstCache {
        let cache = self.space.cache.as_mut();
        cache.expect("it is built before a burst, and outlives it")
    }

    fn burst(&mut self) -> &mut Burst {
        match &mut self.visit.phase {
            VisitPhase::Bursting(burst) => burst,
            _ => unreachable!("only a burst's stops come here"),
        }
    }
}

/// Stops in the cache.
impl VisitedThread<'_, '_> {
    pub(super) fn on_stop_in_burst(&mut self, stop: ThreadStop) -> Attempt<Next> {
        let registers = self.tracee.registers()?;
        match stop {
            ThreadStop::Syscall => self.on_gate(registers),
            ThreadStop::Signal(SIGSTOP) => Ok(Next::Run {
                pace: Pace::ToSkippedSyscall,
                signal: SIGSTOP,
            }),
            ThreadStop::Signal(signal) => {
                let info = self.tracee.signal_info()?;
                if is_raised(&info) {
                    return self.on_fault(registers, signal);
                }
                self.burst().taken.push(info);
                self.end_soon(registers)
            }
            // The capture is over, or job control has stopped the process. It stops again as soon
            // as it is let go (`__ptrace_unlink` in kernel/ptrace.c).
            _ => self.end_soon(registers),
        }
    }

    /// Ends the burst now if the thread is between two instructions, and otherwise at its next exit.
    fn end_soon(&mut self, registers: Registers) -> Attempt<Next> {
        if let Some(CachePosition::At(at)) = self.cache().translator.position(registers.rip) {
            return self.end_at(registers, at);
        }
        self.burst().must_end = true;
        Ok(RUN_TO_GATE)
    }

    /// The signal is dropped. The instruction faults again natively, with all the right details.
    fn on_fault(&mut self, registers: Registers, signal: i32) -> Attempt<Next> {
        if let Some(CachePosition::At(at)) = self.cache().translator.position(registers.rip) {
            return self.end_at(registers, at);
        }
        // Before Linux 6.4 this is the first that we learn of syscall user dispatch.
        if registers.rip == self.cache().gate + self.capture.gate.stopped() {
            self.burst().must_end = true;
            return self.on_gate(registers);
        }

        self.capture.output.note_failure(overwritten());
        self.space.condition = SpaceCondition::Broken;
        Ok(Next::Detach { signal })
    }

    fn on_gate(&mut self, mut registers: Registers) -> Attempt<Next> {
        let has_time = self.visit.work < MOST_WORK && !self.capture.output.is_over;
        let is_usable = self.space.condition == SpaceCondition::Usable;
        let burst = self.burst();
        let may_go_on = has_time && is_usable && !burst.must_end;
        BurstGate::leave(&mut registers, burst.area.slots());

        let id = burst.area.slots().exit;
        if id == EXIT_MISS {
            return self.on_miss(registers, may_go_on);
        }
        let exit = self.cache().translator.exit(id).ok_or_else(overwritten)?;
        let is_new_code = match exit.reason {
            ExitReason::Untranslated => true,
            ExitReason::Stale { unit } => {
                self.cache().translator.forget_unit(unit);
                true
            }
            ExitReason::Replaced => {
                // The rest of its region is linked to it.
                if let Some(region) = self.space.code.regions.at(exit.at.pc) {
                    self.cache().translator.forget(region.start..region.end);
                }
                true
            }
            _ => false,
        };

        let mut registers = self.restored(registers, exit.at);
        if is_new_code
            && may_go_on
            && !self.burst().area.is_full()
            && let Some(body) = self.body_at(exit.at.pc)?
        {
            return self.enter(registers, body);
        }
        self.send_sample(exit.at.pc);
        self.go_native(&mut registers)
    }

    /// An indirect branch found no landing pad.
    fn on_miss(&mut self, mut registers: Registers, may_go_on: bool) -> Attempt<Next> {
        let target = registers.r10;
        if may_go_on {
            let pad = self.translate(target, |translator, host, region| {
                translator.pad(host, region, target)
            })?;
            if let Some(pad) = pad {
                return self.run_at(registers, pad);
            }
        }

        // The sample ends before this branch, whose target may have no name.
        self.burst().area.slots().cursor = registers.r11;
        let source = self.burst().area.pending().source();
        let pc = self.cache().translator.ends.get(source).pc;
        self.send_sample(pc);

        let (Some(cache), VisitPhase::Bursting(burst)) = (&self.space.cache, &mut self.visit.phase)
        else {
            unreachable!("it is in a burst");
        };
        let (translator, area) = (&cache.translator, &mut burst.area);
        // A branch to a non-canonical address must fault itself.
        let at = with_gprs(&mut registers, |gprs| match is_canonical(target) {
            true => translator.finish_lookup(gprs, area, |entry| entry),
            false => translator.undo_lookup(gprs, area),
        });
        registers.rip = at.pc;
        self.go_native(&mut registers)
    }
}

/// Coming out.
impl VisitedThread<'_, '_> {
    /// The program's registers, for a thread that stands at a boundary with these.
    fn restored(&mut self, mut registers: Registers, at: Boundary) -> Registers {
        let area = &mut self.burst().area;
        with_gprs(&mut registers, |gprs| at.restore(gprs, area));
        registers.rip = at.pc;
        registers
    }

    fn end_at(&mut self, registers: Registers, at: Boundary) -> Attempt<Next> {
        let mut registers = self.restored(registers, at);
        self.send_sample(at.pc);
        self.go_native(&mut registers)
    }

    /// Makes a sample of the branches so far, after which the thread got to `pc`.
    fn send_sample(&mut self, pc: u64) {
        let (Some(cache), VisitPhase::Bursting(burst)) = (&self.space.cache, &mut self.visit.phase)
        else {
            unreachable!("it is in a burst");
        };
        let positions = burst.first_position..burst.area.position();
        if positions.is_empty() {
            return;
        }

        let (code, ends) = (&self.space.code, &cache.translator.ends);
        let entries = burst.area.streamed(positions).iter();
        self.capture.add(Sample {
            time_ns: Some(monotonic_ns()),
            comm: comm_of(self.tracee.0),
            thread: Some(self.visit.thread),
            ip: Some(code.locator.live_address(&code.regions, pc)),
            branches: entries
                .map(|&entry| code.locator.branch(ends, entry))
                .collect(),
            ..Sample::default()
        });
    }

    /// Gives the thread its program's `registers`, and all else that the burst has changed.
    fn go_native(&mut self, registers: &mut Registers) -> Attempt<Next> {
        let tracee = self.tracee;
        x87::show_own_pointer(tracee, &self.cache().translator)?;

        let pid = self.visit.thread.pid as i32;
        let burst = self.burst();
        registers.gs_base = burst.gs_base;
        tracee.set_registers(registers)?;
        tracee.set_signal_mask(burst.signal_mask)?;
        for info in &burst.taken {
            send_again(pid, tracee, info);
        }
        Ok(LEAVE)
    }
}
