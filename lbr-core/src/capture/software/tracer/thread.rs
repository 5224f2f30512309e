//! One traced thread, and moving it between the code cache and its program's own view.

use std::cell::Cell;
use std::rc::Rc;

use super::super::area::{Area, Entry};
use super::super::translator::{Boundary, Position, Reason, take_cursor};
use super::gate::{EXIT_ENTERED, EXIT_MISS, EXIT_RETURNED};
use super::remote::{Fallible, Fault, Remote, with_gprs};
use super::session::Session;
use super::space::{Outside, Space};
use super::syscalls::{Pending, next_instruction, will_restart};
use super::trail::Trail;
use crate::capture::process::Registers;
use crate::model::BranchKind;
use crate::{Error, ErrorKind};

pub(super) type SpaceId = u64;

pub(super) struct Thread {
    pub(super) remote: Remote,
    pub(super) space: SpaceId,
    pub(super) area: Area,
    pub(super) trail: Trail,
    pub(super) phase: Phase,
    /// Set while it is out of the cache: its registers are the program's, and its cursor is in its slot.
    pub(super) out: Option<Boundary>,
    /// It must leave the cache as soon as it can.
    pub(super) recalled: bool,
    /// Each `int3` of ours makes the kernel forget that `SIGTRAP` is ignored, so we remember.
    pub(super) ignores_sigtrap: Rc<Cell<bool>>,
    /// The signal frames that interrupted an instruction whose probe had fired: their address, and its.
    pub(super) probed_frames: Vec<(u64, u64)>,
}

/// What a thread was last resumed for.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Running,
    /// To make a system call whose result we need.
    EnteringSyscall(Pending),
    InSyscall(Pending),
    /// To start a new program, with the system call before this address.
    Executing(u64),
    /// To take a signal.
    Delivering,
    /// To run one instruction natively, which should fault.
    Faulting {
        undecodable: bool,
    },
    /// It is stopped with these registers, and is let go after the others.
    Parked(Registers),
    /// It has been let go.
    Released,
}

/// A stopped thread, with all that handling its stop can touch.
pub(super) struct Stopped<'a, 's> {
    pub(super) session: &'a mut Session<'s>,
    pub(super) space: &'a mut Space,
    pub(super) thread: &'a mut Thread,
}

impl Stopped<'_, '_> {
    pub(super) fn is_leaving(&self) -> bool {
        self.session.output.is_over || self.space.is_leaving
    }

    /// Lets it go on as it was, delivering `signal` unless that is 0.
    pub(super) fn resume(&mut self, signal: i32) -> Fallible {
        let tracee = self.thread.remote.tracee;
        if std::mem::take(&mut self.thread.remote.owed_stop) || self.thread.recalled {
            tracee.interrupt()?;
        }
        self.resume_undisturbed(signal)
    }

    /// Lets it go on to a stop that is sure to come.
    pub(super) fn resume_undisturbed(&mut self, signal: i32) -> Fallible {
        let tracee = self.thread.remote.tracee;
        Ok(match self.thread.phase {
            Phase::EnteringSyscall(_) | Phase::InSyscall(_) => tracee.resume_to_syscall(signal),
            Phase::Delivering | Phase::Faulting { .. } => tracee.step(signal),
            _ => tracee.resume(signal),
        }?)
    }

    /// The offset of `address` among the routines, of which the gate is the first.
    pub(super) fn routine_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.space.routines.address())
    }

    fn is_in_gate(&self, address: u64) -> bool {
        self.session.routines.gate.offsets().contains(&self.routine_offset(address))
    }

    /// It has reached the gate's trap.
    pub(super) fn on_trap(&mut self, mut registers: Registers) -> Fallible {
        self.leave_gate(&mut registers)?;
        if self.thread.area.slots().exit == EXIT_MISS && !self.thread.recalled {
            return self.on_miss(registers);
        }
        match self.take_exit(&mut registers)? {
            Some(Reason::Syscall { instruction }) if !self.thread.recalled => {
                self.on_syscall(registers, instruction)
            }
            Some(Reason::Undecodable) => self.fault(registers, true),
            Some(Reason::Refused(refusal)) => self.refuse(registers, refusal.describe()),
            _ => self.enter(registers),
        }
    }

    /// An indirect branch found no landing pad.
    fn on_miss(&mut self, mut registers: Registers) -> Fallible {
        let target = registers.r10;
        match self.find_pad(target) {
            Ok(Some(pad)) => {
                self.thread.remote.tracee.set_registers(&Registers { rip: pad, ..registers })?;
                self.resume(0)
            }
            Ok(None) => {
                // A branch to a non-canonical address faults itself; any other is taken, and its target faults.
                let is_taken = (target << 16) as i64 >> 16 == target as i64;
                self.leave_lookup(&mut registers, is_taken)?;
                self.fault(registers, false)
            }
            Err(Fault::Failed(error)) => {
                self.session.output.fail(error);
                self.take_exit(&mut registers)?;
                self.release(registers)
            }
            Err(gone) => Err(gone),
        }
    }

    fn find_pad(&mut self, target: u64) -> Fallible<Option<u64>> {
        let remote = &mut self.thread.remote;
        // The loader reaches both the entry point and ifunc resolvers by indirect branches.
        if self.space.entry.take_if(|entry| *entry == target).is_some() {
            self.space.find_new_code(self.session, remote)?;
            self.session.program_loaded();
        }
        self.space.region_at(self.session, remote, target)?;
        self.space.resolve(self.session, remote, |resolver| resolver == target)?;
        let Some(region) = self.space.regions.at(target) else { return Ok(None) };
        self.space.translator.pad(&mut Outside(&mut self.space.process, remote), region, target).map(Some)
    }

    fn leave_gate(&mut self, registers: &mut Registers) -> Fallible {
        let (offset, gate, slots) =
            (self.routine_offset(registers.rip), &self.session.routines.gate, self.thread.area.slots());
        if let Some(mask) = gate.lost_mask(offset, slots) {
            self.thread.remote.tracee.set_signal_mask(mask)?;
        }
        gate.leave(offset, registers, slots);
        Ok(())
    }

    /// Takes it out of the cache from its exit. The reason is returned where the caller may want to act on it.
    fn take_exit(&mut self, registers: &mut Registers) -> Fallible<Option<Reason>> {
        let (translator, area) = (&mut self.space.translator, &mut self.thread.area);
        let (id, called_from) = (area.slots().exit, area.slots().resume);
        match (id, translator.exit(id), translator.position(called_from)) {
            (EXIT_MISS, ..) => {
                // A return must pass a pad to be seen, so it is run again. `loop` cannot be, and need not.
                area.slots().cursor = registers.r11;
                let is_taken = translator.ends.get(area.pending().source()).kind == BranchKind::Cond;
                self.leave_lookup(registers, is_taken)?;
            }
            (EXIT_RETURNED, ..) => {
                let at = with_gprs(registers, |gprs| translator.finish_lookup(gprs, area, |entry| entry));
                self.now_out(registers, at);
            }
            (EXIT_ENTERED, _, Some(Position::Busy(at))) => self.restore(registers, at.probed()),
            (_, Some(exit), _) => {
                if let Reason::Stale { unit } = exit.reason {
                    translator.forget_unit(unit);
                }
                self.restore(registers, exit.at);
                return Ok(Some(exit.reason));
            }
            _ => {
                let error = Error::new(ErrorKind::Unsupported, "the program has overwritten lbr's memory");
                return Err(error.with_remedy("use --engine hardware").into());
            }
        }
        if id != EXIT_MISS {
            self.thread.trail.drain(self.session, self.space, &mut self.thread.area, Some(registers));
        }
        Ok(None)
    }

    /// Takes it out of an indirect branch that has no pad, to either side of that branch.
    fn leave_lookup(&mut self, registers: &mut Registers, is_taken: bool) -> Fallible {
        let target = if is_taken { Some(self.end_at(registers.r10, false)?) } else { None };
        let (translator, area) = (&self.space.translator, &mut self.thread.area);
        let at = with_gprs(registers, |gprs| match target {
            Some(target) => translator.finish_lookup(gprs, area, |entry| Entry::new(entry.source(), target)),
            None => translator.undo_lookup(gprs, area),
        });
        self.now_out(registers, at);
        Ok(())
    }

    fn end_at(&mut self, pc: u64, interrupted: bool) -> Fallible<u32> {
        let region = self.space.region_at(self.session, &self.thread.remote, pc)?;
        Ok(self.space.translator.ends.intern(pc, region.map_or(0, |region| region.tag), interrupted))
    }

    /// Records the delivery of a signal, or the return from one, for a thread that is out.
    pub(super) fn record_signal(&mut self, from: u64, interrupted: bool, to: u64) -> Fallible {
        let entry = Entry::new(self.end_at(from, interrupted)?, self.end_at(to, false)?);
        self.thread.area.push(entry);
        self.drain_if_full();
        Ok(())
    }

    fn restore(&mut self, registers: &mut Registers, at: Boundary) {
        with_gprs(registers, |gprs| at.restore(gprs, &mut self.thread.area));
        self.now_out(registers, at);
    }

    fn now_out(&mut self, registers: &mut Registers, at: Boundary) {
        (registers.rip, registers.gs_base) = (at.pc, 0);
        self.thread.out = Some(at);
        self.drain_if_full();
    }

    fn drain_if_full(&mut self) {
        if self.thread.area.is_full() {
            self.thread.trail.drain(self.session, self.space, &mut self.thread.area, None);
        }
    }

    /// Takes it out of the cache, wherever it is, and returns the program's registers. They are not set yet.
    pub(super) fn settle(&mut self, mut registers: Registers) -> Fallible<Registers> {
        if self.thread.out.is_none() {
            let (space, gate) = (&*self.space, self.session.routines.gate.offsets());
            let is_busy = |address: u64| match space.routines.addresses().contains(&address) {
                true => !gate.contains(&(address - space.routines.address())),
                false => matches!(space.translator.position(address), Some(Position::Busy(_))),
            };
            if is_busy(registers.rip) {
                registers = self.thread.remote.step_until(|address| !is_busy(address))?;
            }
            self.take_out(&mut registers)?;
        }
        Ok(registers)
    }

    /// Takes it out of the cache without running it. If it is inside a sequence, only its cursor is recovered.
    pub(super) fn take_out(&mut self, registers: &mut Registers) -> Fallible {
        if self.is_in_gate(registers.rip) {
            self.leave_gate(registers)?;
            return self.take_exit(registers).map(drop);
        }
        match self.space.translator.position(registers.rip) {
            Some(Position::At(at)) => self.restore(registers, at),
            Some(Position::Busy(at)) => {
                with_gprs(registers, |gprs| at.recover_cursor(gprs, &mut self.thread.area))
            }
            None if self.space.routines.addresses().contains(&registers.rip) => {
                self.thread.area.slots().cursor = registers.r11
            }
            None => self.thread.out = Some(Boundary::plain(registers.rip)),
        }
        Ok(())
    }

    /// Sends a thread that is out into the cache, or lets it go if that is due.
    pub(super) fn enter(&mut self, registers: Registers) -> Fallible {
        self.space.recalled -= usize::from(std::mem::take(&mut self.thread.recalled));
        if self.is_leaving() {
            return self.release(registers);
        }
        match self.cache_registers(registers) {
            Ok(Some(in_cache)) => self.run_in_cache(in_cache, Phase::Running),
            Ok(None) => self.fault(registers, false),
            Err(Fault::Failed(error)) => {
                self.session.output.fail(error);
                self.release(registers)
            }
            Err(gone) => Err(gone),
        }
    }

    fn cache_registers(&mut self, mut registers: Registers) -> Fallible<Option<Registers>> {
        let probed = self.thread.out.is_some_and(|at| at.is_probed() && at.pc == registers.rip);
        let Thread { remote, area, .. } = &mut *self.thread;
        self.space.drop_full_arenas(remote)?;
        let Some(region) = self.space.region_at(self.session, remote, registers.rip)? else {
            return Ok(None);
        };
        let (translator, host) = (&mut self.space.translator, &mut Outside(&mut self.space.process, remote));
        // The kernel decides whether an interrupted call restarts, by going back two bytes, on its way out of a stop.
        if will_restart(&registers)
            && let Some(copy) = translator.syscall(host, region, registers.rip - 2)?
        {
            remote.owed_stop = true;
            return Ok(Some(Registers { rip: copy + 2, ..registers }));
        }
        registers.rip = translator.body(host, region, registers.rip, probed)?;
        with_gprs(&mut registers, |gprs| take_cursor(gprs, area));
        Ok(Some(registers))
    }

    pub(super) fn run_in_cache(&mut self, registers: Registers, phase: Phase) -> Fallible {
        let gs_base = self.thread.area.slots().address;
        self.thread.remote.tracee.set_registers(&Registers { gs_base, ..registers })?;
        (self.thread.out, self.thread.phase) = (None, phase);
        self.resume(0)
    }

    /// Has the CPU itself refuse the next instruction, so that the signal is exactly the native one.
    fn fault(&mut self, registers: Registers, undecodable: bool) -> Fallible {
        self.thread.remote.tracee.set_registers(&registers)?;
        self.thread.phase = Phase::Faulting { undecodable };
        self.resume(0)
    }

    /// Stops tracing this process, which does something that `what` completes "the program ..." with.
    pub(super) fn refuse(&mut self, registers: Registers, what: &str) -> Fallible {
        self.note_refusal(registers.rip, what);
        self.release(registers)
    }

    pub(super) fn note_refusal(&mut self, pc: u64, what: &str) {
        let place = self.space.locator.live_address(&self.space.regions, pc).place;
        let module = self.session.finder.modules().get(place.module);
        let cause = format!("the program {what} ({}+{}), so it ran on untraced", module.name(), place.offset);
        let error = Error::new(ErrorKind::Unsupported, cause)
            .with_remedy("use --engine hardware on a machine that has an LBR");
        self.session.output.failure.get_or_insert(error);
        self.let_process_go();
    }

    pub(super) fn let_process_go(&mut self) {
        self.space.is_leaving = true;
        self.space.process.wants_recall = true;
    }

    /// Lets a thread that is out run on natively. The last one takes our memory out of the process.
    pub(super) fn release(&mut self, registers: Registers) -> Fallible {
        self.release_counting_to(registers, next_instruction(&registers))
    }

    /// Its counts end before the instruction at `end`.
    pub(super) fn release_counting_to(&mut self, registers: Registers, end: u64) -> Fallible {
        if Rc::strong_count(&self.thread.ignores_sigtrap) == 1 {
            self.repair_sigtrap()?;
        }

        self.thread.trail.finish(self.session, self.space, &mut self.thread.area, Some(end));
        self.thread.phase = Phase::Released;
        let remote = &mut self.thread.remote;
        if self.space.threads == 1 {
            self.space.process.detach_all(remote)?;
        }
        remote.tracee.set_registers(&registers)?;
        Ok(remote.tracee.detach(0)?)
    }

    /// It was interrupted or, with `by_job_control`, stopped.
    pub(super) fn on_interrupt(&mut self, by_job_control: bool) -> Fallible {
        let tracee = self.thread.remote.tracee;
        let mut registers = tracee.registers()?;
        let has_trapped = self.routine_offset(registers.rip) == self.session.routines.gate.trapped();
        if by_job_control && !self.thread.recalled {
            return Ok(tracee.listen()?);
        }
        self.thread.remote.owed_stop = by_job_control;
        if has_trapped || self.thread.out.is_some() {
            return self.resume_undisturbed(0);
        }
        if !self.thread.recalled {
            return self.resume(0);
        }
        super::syscalls::undo_spurious_eintr(&mut registers);
        let registers = self.settle(registers)?;
        self.enter(registers)
    }
}
