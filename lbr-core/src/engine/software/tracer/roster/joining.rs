//! How threads come under the engine: by `exec`, by `clone` or `fork`, or by being attached to.
//!
//! An arrival still has its program's own registers. It joins the space of its process, and the
//! first to arrive builds that. At any point it can be let go instead.

use std::io;

use super::SoftwareTracer;
use super::arrival::{Arrival, ArrivalOrigin};
use super::greeting::program_of;
use crate::Error;
use crate::engine::software::area::ThreadArea;
use crate::engine::software::remote::holdup::{Attempt, Holdup};
use crate::engine::software::remote::process::{TracedProcess, cannot_open};
use crate::engine::software::tracer::capture::ProcessKind;
use crate::engine::software::tracer::space::{SpaceId, TracedSpace};
use crate::engine::software::tracer::thread::{Heritage, StopTask, ThreadPhase, TracedThread};
use crate::engine::software::tracer::trail::BranchTrail;
use crate::engine::software::translator::Boundary;
use crate::linux::follower::{ErrandEnd, Next, ThreadStop, next_instruction};
use crate::linux::process::{Tracee, auxiliary_value};

impl SoftwareTracer<'_> {
    /// A stop of a thread that is not in any space.
    pub(super) fn on_arrival_stop(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> Next {
        let tid = tracee.0;
        let mut arrival = match (self.arrivals.remove(&tid), stop) {
            (Some(arrival), _) => arrival,
            // A seized thread may have other business before its first interrupt.
            (None, ThreadStop::Signal(signal)) => return Next::run_freely(signal),
            (None, ThreadStop::Spawned(_) | ThreadStop::Syscall) => return Next::run_freely(0),
            (None, _) => match self.greet(pid, tracee, stop) {
                Ok(arrival) => arrival,
                Err(_) => return Next::Dying,
            },
        };
        if let ThreadStop::Errand(end) = stop {
            self.on_arrival_errand_end(&mut arrival, end);
        }

        let next = loop {
            match self.settle_in(&mut arrival) {
                Ok(next) => return next,
                Err(Holdup::Errand(errand)) => break Next::Errand(errand),
                Err(Holdup::Wait) => break Next::Wait,
                Err(Holdup::Failed(_)) if tracee.was_killed() => return Next::Dying,
                Err(Holdup::Failed(error)) => self.turn_down(&mut arrival, error),
            }
        };
        self.arrivals.insert(tid, arrival);
        next
    }

    /// The errand may have been a chore, of the process that it is opening or of the one it joins.
    fn on_arrival_errand_end(&mut self, arrival: &mut Arrival, end: ErrandEnd) {
        let tid = arrival.tracee.0;
        match &mut arrival.process {
            Some(Ok(process)) => process.on_errand_end(tid, end),
            Some(Err(_)) => {}
            None => {
                if let Some(id) = self.space_to_join(arrival) {
                    self.space(id).process.on_errand_end(tid, end);
                }
            }
        }
    }

    /// An arrival cannot be traced, so the next attempt lets it go.
    fn turn_down(&mut self, arrival: &mut Arrival, error: Error) {
        self.capture.output.note_failure(error);
        log::info!("letting process {} go", arrival.id.pid);
        if arrival.origin == ArrivalOrigin::Attached {
            self.capture.output.is_over = true;
        }
        arrival.must_leave = true;

        // The others must go too, since a native thread could change their code unseen.
        if let Some(id) = self.space_to_join(arrival) {
            self.space(id).is_leaving = true;
            self.recall_threads_of(id);
        }
    }

    fn space_to_join(&self, arrival: &Arrival) -> Option<SpaceId> {
        match arrival.heritage.parent {
            Some(id) if arrival.heritage.shares_memory && self.spaces.contains_key(&id) => Some(id),
            _ => self.space_of(arrival.id.pid as i32),
        }
    }

    /// Takes an arrival as far as it can go now.
    fn settle_in(&mut self, arrival: &mut Arrival) -> Attempt<Next> {
        let (pid, tid) = (arrival.id.pid, arrival.tracee.0);
        let Heritage {
            parent,
            shares_memory,
            ..
        } = arrival.heritage;
        let parent_was_let_go = parent.is_some_and(|id| self.spaces_let_go.contains(&id));
        if self.capture.output.is_over || (parent_was_let_go && shares_memory) {
            arrival.must_leave = true;
        }

        let has_begun_to_build = arrival.process.is_some() || arrival.made_dumpable;
        if !has_begun_to_build {
            if let Some(id) = self.space_to_join(arrival) {
                return self.join(arrival, id);
            }
            let is_building = |other: &Arrival| other.id.pid == pid && other.process.is_some();
            if self.arrivals.values().any(is_building) {
                return Err(Holdup::Wait);
            }
        }

        if arrival.must_leave {
            let is_a_copy = parent.is_some() && !shares_memory;
            return self.send_away(arrival, is_a_copy);
        }

        let process = self.open_process(arrival)?;
        process.finish_chores(tid)?;
        let layout = TracedSpace::map_memory(&self.capture, process, tid)?;

        let Some(Ok(process)) = arrival.process.take() else {
            unreachable!("it was just opened");
        };
        let id = self.add_space(TracedSpace::new(&self.capture, process, layout), arrival);
        self.join(arrival, id)
    }

    /// The process of an arrival that has no space to join, which is opened at the first call.
    fn open_process<'a>(&self, arrival: &'a mut Arrival) -> Attempt<&'a mut TracedProcess> {
        if arrival.process.is_none() {
            self.try_to_open(arrival)?;
        }
        match arrival.process.as_mut().expect("just set") {
            Ok(process) => Ok(process),
            Err(error) => {
                // It cannot be cloned, and only the first failure is reported.
                let error = std::mem::replace(error, io::ErrorKind::Other.into());
                Err(cannot_open(error).into())
            }
        }
    }

    /// Sets the arrival's `process`, unless that must be made dumpable first.
    fn try_to_open(&self, arrival: &mut Arrival) -> Attempt {
        let tid = arrival.tracee.0;
        let seen = arrival.heritage.filters.len();
        arrival.heritage.filters.learn(arrival.tracee, seen)?;
        let opened = TracedProcess::open(tid, arrival.heritage.filters.clone());

        // A forked child of a process that is not dumpable must be so for as long as it takes to
        // open its memory. That shows lbr nothing that it could not read in the parent.
        let is_closed =
            matches!(&opened, Err(error) if error.kind() == io::ErrorKind::PermissionDenied);
        if is_closed
            && arrival.origin == ArrivalOrigin::Spawned
            && !arrival.made_dumpable
            && arrival.set_dumpable(false).is_some()
            && let Some(open_up) = arrival.set_dumpable(true)
        {
            arrival.made_dumpable = true;
            return Err(Holdup::Errand(open_up));
        }

        arrival.process = Some(match opened {
            Ok(process) => self.drop_inherited_memory(process, arrival),
            Err(error) => Err(error),
        });

        if arrival.made_dumpable
            && let Some(close_again) = arrival.set_dumpable(false)
        {
            match &mut arrival.process {
                Some(Ok(process)) => process.do_first(tid, close_again),
                _ => return Err(Holdup::Errand(close_again)),
            }
        }
        Ok(())
    }

    /// Gives a new process the chores of unmapping what it has of its parent's segments.
    fn drop_inherited_memory(
        &self,
        mut process: TracedProcess,
        arrival: &Arrival,
    ) -> io::Result<TracedProcess> {
        let (tid, heritage) = (arrival.tracee.0, &arrival.heritage);
        process.footprints.clone_from(&heritage.footprints);
        // The parent's other threads may have mapped more since the ticket was issued.
        if let Some(parent) = heritage.parent.and_then(|id| self.spaces.get(&id)) {
            process.footprints.extend(&parent.process.footprints);
        }
        process.unmap_everything(tid)?;
        process.footprints.clear();

        if process.syscall_at == 0 {
            process.borrow_syscall_instruction(tid)?;
        }
        Ok(process)
    }

    /// Lets an arrival go, with none of our memory left in its process.
    fn send_away(&mut self, arrival: &mut Arrival, is_a_copy: bool) -> Attempt<Next> {
        let tid = arrival.tracee.0;
        if is_a_copy && !arrival.is_cleaning_up {
            match self.open_process(arrival) {
                // It goes all the same if its process cannot be opened.
                Ok(_) | Err(Holdup::Failed(_)) => {}
                Err(holdup) => return Err(holdup),
            }
        }

        if let Some(Ok(process)) = &mut arrival.process {
            process.finish_chores(tid)?;
            if !arrival.is_cleaning_up {
                arrival.is_cleaning_up = true;
                // The memory does no harm if it stays.
                let _ = process.unmap_everything(tid);
                process.finish_chores(tid)?;
            }
        }
        Ok(self.departure(arrival))
    }

    fn departure(&self, arrival: &Arrival) -> Next {
        if let Some(dispatch) = arrival.dispatch {
            // This fails only if the thread has been killed.
            let _ = dispatch.put_back(arrival.tracee);
        }
        let company = self.capture.leaving_company();
        Next::Leave { company, signal: 0 }
    }

    /// Enters the space that an arrival has built, with what it has inherited.
    fn add_space(&mut self, mut space: TracedSpace, arrival: &mut Arrival) -> SpaceId {
        let (pid, origin) = (arrival.id.pid, arrival.origin);
        let program = program_of(arrival.tracee.0);
        log::info!("tracing process {pid} ({origin:?}): {program}");
        space.kind = ProcessKind {
            program,
            is_fork: origin == ArrivalOrigin::Spawned,
        };

        let heritage = &mut arrival.heritage;
        space.chosen = std::mem::take(&mut heritage.chosen);
        space.writers = std::mem::take(&mut heritage.writers);
        if heritage.keeps_rseq {
            space.rseq_calls = None;
        }
        if heritage.ignores_sigtrap {
            self.capture.ignoring_sigtrap.insert(arrival.id.pid);
        }

        match origin {
            ArrivalOrigin::Spawned => {}
            ArrivalOrigin::Exec => {
                // The loader goes to the entry point when it has mapped the libraries.
                let entry = auxiliary_value(arrival.tracee.0, libc::AT_ENTRY);
                space.loading = Some(entry.unwrap_or(arrival.registers.rip));
            }
            ArrivalOrigin::Attached => {
                space.loading = Some(arrival.registers.rip);
                space.resolvers_are_due = true;
                space.writers.note_all_open_files(arrival.tracee.0);
            }
        }

        self.last_space += 1;
        self.spaces.insert(self.last_space, space);
        // If joining is held up, the next attempt must find this space.
        heritage.parent = Some(self.last_space);
        heritage.shares_memory = true;
        self.last_space
    }

    /// Makes an arrival a thread of a space, and sends it into the cache.
    fn join(&mut self, arrival: &mut Arrival, id: SpaceId) -> Attempt<Next> {
        let tid = arrival.tracee.0;
        let space = self.spaces.get_mut(&id).expect("it was just found");
        space.process.finish_chores(tid)?;
        if space.is_dismantled {
            return Err(Holdup::Wait);
        }
        // The first thread of a space always joins it, since only a thread can take a space down
        // again.
        if space.threads > 0 && (arrival.must_leave || space.is_leaving) {
            return Ok(self.departure(arrival));
        }

        if arrival.origin == ArrivalOrigin::Attached && space.threads > 0 {
            space.process.filters.learn(arrival.tracee, 0)?;
        }
        let area = space.add_thread(&self.capture, tid)?;
        if arrival.dispatch.is_some() {
            space.translator.watch_every_syscall();
        }
        if arrival.heritage.ignores_sigtrap && arrival.id.pid == arrival.id.tid {
            self.capture.ignoring_sigtrap.insert(arrival.id.pid);
        }

        let thread = self.new_thread(arrival, id, area);
        self.threads.insert(tid, thread);
        Ok(self.serve_thread(tid, ThreadStop::Turn))
    }

    fn new_thread(
        &mut self,
        arrival: &mut Arrival,
        id: SpaceId,
        mut area: ThreadArea,
    ) -> TracedThread {
        let space = self.spaces.get_mut(&id).expect("it was just found");
        let heritage = &mut arrival.heritage;
        let mut open_calls = std::mem::take(&mut heritage.open_calls);
        for call in &mut open_calls {
            call.test = call.test.wrapping_add(space.routines.address());
        }
        area.set_open_calls(&open_calls);
        area.slots().paused_ticks = heritage.paused_ticks;

        let first = next_instruction(&arrival.registers);
        // If the maps cannot be read, entering fails too, and says so.
        let _ = space.region_at(&mut self.capture, arrival.id, first);
        let first = space.locator.live_address(&space.regions, first).place;
        let inherited = std::mem::take(&mut heritage.branches);

        TracedThread {
            id: arrival.id,
            tracee: arrival.tracee,
            space: id,
            area,
            trail: BranchTrail::new(&self.capture, arrival.id, first, inherited),
            registers: arrival.registers,
            phase: ThreadPhase::Running,
            task: Some(StopTask::Enter),
            out: Some(Boundary::plain(arrival.registers.rip)),
            recalled: false,
            has_failed: false,
            dispatch: arrival.dispatch,
            probed_frames: Vec::new(),
            detour: 0,
            symptoms: Default::default(),
        }
    }
}
