//! One visit to a thread, from its first stop until it is let go.
//!
//! ```text
//!   Arriving --+-- in user code --> Preparing --> Bursting ----------------> detached
//!              |                    (chores)      (stops for new code)          ^
//!              +-- in a transfer that the stop cut short --> Transferring ------+
//!              +-- to take our memory out --> Dismantling ----------------------+
//!              +-- in any other system call, or with a signal ------------------+
//! ```

mod burst;

use std::time::Duration;

use burst::Burst;

use super::capture::SamplerCapture;
use super::space::{BurstCache, SampledSpace, SpaceCondition, read_filters};
use crate::engine::software::remote::abi::USER_CS_64;
use crate::engine::software::remote::holdup::{Attempt, Holdup, untraceable};
use crate::linux::follower::{CutTransfer, Next, ThreadStop, start_over, undo_spurious_eintr};
use crate::linux::process::{ProcStatus, Registers, Tracee};
use crate::model::ThreadId;

/// The flag with which a program steps through its own code.
const TRAP_FLAG: u64 = 1 << 8;
const LEAVE: Next = Next::Detach { signal: 0 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum VisitPurpose {
    Burst,
    /// To take our memory out of the process.
    Dismantle,
}

enum VisitPhase {
    /// It is seized, and has yet to stop.
    Arriving,
    Preparing,
    Bursting(Box<Burst>),
    Transferring(Box<CutTransfer>),
    Dismantling,
}

pub(super) struct ThreadVisit {
    pub(super) thread: ThreadId,
    pub(super) purpose: VisitPurpose,
    phase: VisitPhase,
    /// How much of the sampler's time it has taken.
    pub(super) work: Duration,
}

impl ThreadVisit {
    pub(super) fn new(thread: ThreadId, purpose: VisitPurpose) -> Self {
        Self {
            thread,
            purpose,
            phase: VisitPhase::Arriving,
            work: Duration::ZERO,
        }
    }

    /// Whether it only waits for the end of a call of the program's, which may take long.
    pub(super) fn is_transferring(&self) -> bool {
        matches!(self.phase, VisitPhase::Transferring(_))
    }

    /// Gives back what it has borrowed, once its thread has been let go or has gone.
    pub(super) fn end(self, space: &mut SampledSpace) {
        space.process.drop_chores_of(self.thread.tid as i32);
        if let (VisitPhase::Bursting(burst), Some(cache)) = (self.phase, &mut space.cache) {
            cache.free_areas.push(burst.area);
        }
    }
}

/// A stopped thread, with all that handling its stop can touch.
pub(super) struct VisitedThread<'a, 's> {
    pub(super) capture: &'a mut SamplerCapture<'s>,
    pub(super) space: &'a mut SampledSpace,
    pub(super) visit: &'a mut ThreadVisit,
    pub(super) tracee: Tracee,
}

impl VisitedThread<'_, '_> {
    /// Deals with a stop, and says what the thread does next.
    pub(super) fn serve(&mut self, stop: ThreadStop) -> Next {
        match self.on_stop(stop) {
            Ok(next) => next,
            Err(Holdup::Errand(errand)) => Next::Errand(errand),
            Err(Holdup::Wait) if self.space.process.has_chores() => Next::Wait,
            Err(Holdup::Wait) => LEAVE,
            Err(Holdup::Failed(_)) if self.tracee.was_killed() => Next::Dying,
            Err(Holdup::Failed(error)) => {
                log::info!("process {} cannot be sampled", self.visit.thread.pid);
                if self.visit.purpose == VisitPurpose::Burst {
                    self.capture.note_obstacle(error);
                }
                self.space.condition = SpaceCondition::Closed;
                LEAVE
            }
        }
    }

    fn on_stop(&mut self, stop: ThreadStop) -> Attempt<Next> {
        if let ThreadStop::Errand(end) = stop {
            self.space.process.on_errand_end(self.tracee.0, end);
        }
        match &mut self.visit.phase {
            VisitPhase::Arriving => self.arrive(stop),
            VisitPhase::Preparing => self.prepare(),
            VisitPhase::Bursting(_) => self.on_stop_in_burst(stop),
            VisitPhase::Transferring(transfer) => {
                let must_end = self.capture.output.is_over;
                Ok(transfer.on_stop(self.tracee, stop, must_end)?)
            }
            VisitPhase::Dismantling => self.dismantle(),
        }
    }

    fn arrive(&mut self, stop: ThreadStop) -> Attempt<Next> {
        match stop {
            ThreadStop::Interrupted => {}
            ThreadStop::JobControl if self.visit.purpose == VisitPurpose::Dismantle => {}
            ThreadStop::Signal(signal) => {
                // Untraced, it would not have been woken for a signal that it ignores.
                undo_spurious_eintr(self.tracee)?;
                return Ok(Next::Detach { signal });
            }
            _ => return Ok(LEAVE),
        }

        let registers = self.tracee.registers()?;
        if registers.cs != USER_CS_64 {
            return Err(untraceable("runs 32-bit code").into());
        }
        let is_in_call = registers.orig_rax as i64 >= 0;
        if is_in_call {
            self.spare_restart_syscall(registers)?;
        }
        // Its time in the kernel says nothing about the code that follows the call.
        if is_in_call && self.visit.purpose == VisitPurpose::Burst {
            return self.let_call_finish(registers);
        }

        if self.space.process.memory.is_gone() || !self.can_be_diverted(&registers) {
            return Ok(LEAVE);
        }
        self.space.catch_up(self.capture, self.visit.thread)?;
        // Code that is left out may be in a critical section, which even a chore would break.
        let is_in_known_code = self.space.code.regions.at(registers.rip).is_some();
        if !is_in_known_code && !is_in_call {
            return Ok(LEAVE);
        }

        self.visit.phase = match self.visit.purpose {
            VisitPurpose::Burst => VisitPhase::Preparing,
            VisitPurpose::Dismantle => VisitPhase::Dismantling,
        };
        self.on_stop(ThreadStop::Turn)
    }

    /// The kernel resumes a sleep that we have woken with `restart_syscall`, which a seccomp filter
    /// may forbid. Under any filter, the call starts over instead.
    fn spare_restart_syscall(&self, mut registers: Registers) -> Attempt {
        if start_over(&mut registers) && ProcStatus::of(self.tracee.0).has_seccomp() {
            self.tracee.set_registers(&registers)?;
        }
        Ok(())
    }

    fn let_call_finish(&mut self, registers: Registers) -> Attempt<Next> {
        let Some(transfer) = CutTransfer::of(self.tracee, registers) else {
            return Ok(LEAVE);
        };
        log::debug!("thread {} finishes a transfer", self.tracee.0);
        let next = transfer.go_on(self.tracee)?;
        self.visit.phase = VisitPhase::Transferring(Box::new(transfer));
        Ok(next)
    }

    /// Whether the thread can run code of ours without noticing.
    fn can_be_diverted(&mut self, registers: &Registers) -> bool {
        let what = if registers.eflags & TRAP_FLAG != 0 {
            "single-steps itself"
        } else if self.tracee.has_shadow_stack() {
            "runs with a shadow stack"
        } else if self.tracee.dispatches_syscalls() {
            "uses syscall user dispatch"
        } else {
            return true;
        };
        self.capture.note_obstacle(untraceable(what));
        false
    }

    /// Maps what is missing, and starts the burst.
    fn prepare(&mut self) -> Attempt<Next> {
        self.space.process.finish_chores(self.tracee.0)?;
        if self.space.condition != SpaceCondition::Usable || self.capture.output.is_over {
            return Ok(LEAVE);
        }
        if self.space.cache.is_none() {
            let (gate, process) = (&self.capture.gate, &mut self.space.process);
            self.space.cache = Some(BurstCache::build(gate, process, self.tracee)?);
            log::info!("sampling process {}", self.visit.thread.pid);
        }
        self.start_burst()
    }

    fn dismantle(&mut self) -> Attempt<Next> {
        let tid = self.tracee.0;
        if self.space.needs_dismantling() {
            self.space.process.finish_chores(tid)?;
            read_filters(&mut self.space.process, self.tracee)?;
            self.space.condition = SpaceCondition::Dismantled;
            self.space.process.unmap_everything(tid)?;
        }
        self.space.process.finish_chores(tid)?;
        Ok(LEAVE)
    }
}
