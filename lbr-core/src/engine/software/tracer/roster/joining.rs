//! How threads come under the engine: by `exec`, by `clone` or `fork`, or by being attached to.
//!
//! An arrival still has its program's own registers. It joins the space of its process, and the
//! first to arrive builds that. At any point it can be let go instead.

use std::io;

use super::SoftwareTracer;
use super::arrival::{Arrival, ArrivalOrigin};
use crate::Result;
use crate::engine::software::area::{ProbeHit, ThreadArea};
use crate::engine::software::tracer::holdup::{Attempt, Holdup};
use crate::engine::software::tracer::process::{TracedProcess, unreadable};
use crate::engine::software::tracer::space::{SpaceId, TracedSpace};
use crate::engine::software::tracer::thread::{Heritage, StopTask, ThreadPhase, TracedThread};
use crate::engine::software::tracer::trail::BranchTrail;
use crate::engine::software::translator::Boundary;
use crate::linux::follower::{Company, Next, Pace, ThreadStop, next_instruction};
use crate::linux::process::{Tracee, auxiliary_value};

impl SoftwareTracer<'_> {
    /// A stop of a thread that is not in any space.
    pub(super) fn on_arrival_stop(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> Next {
        let tid = tracee.0;
        let mut arrival = match (self.arrivals.remove(&tid), stop) {
            (Some(arrival), _) => arrival,
            // A seized thread may have other business before its first interrupt.
            (None, ThreadStop::Signal(signal)) => {
                return Next::Run {
                    pace: Pace::Free,
                    signal,
                };
            }
            (None, ThreadStop::Spawned(_) | ThreadStop::Syscall) => {
                return Next::Run {
                    pace: Pace::Free,
                    signal: 0,
                };
            }
            (None, _) => match self.greet(pid, tracee, stop) {
                Ok(arrival) => arrival,
                Err(_) => return Next::Dying,
            },
        };
        if let ThreadStop::Errand(end) = stop {
            match (
                &mut arrival.process,
                self.space_to_join(pid, &arrival.heritage),
            ) {
                (Some(Ok(process)), _) => process.on_errand_end(tid, end),
                (None, Some(id)) => self.space(id).process.on_errand_end(tid, end),
                _ => {}
            }
        }

        let next = loop {
            match self.settle_in(&mut arrival) {
                Ok(next) => return next,
                Err(Holdup::Errand(errand)) => break Next::Errand(errand),
                Err(Holdup::Wait) => break Next::Wait,
                Err(Holdup::Failed(_)) if tracee.was_killed() => return Next::Dying,
                Err(Holdup::Failed(error)) => {
                    self.capture.output.note_failure(error);
                    self.capture.output.is_over |= arrival.origin == ArrivalOrigin::Attached;
                    arrival.must_leave = true;
                    // A native thread could change the others' code unseen.
                    if let Some(id) = self.space_to_join(pid, &arrival.heritage) {
                        self.space(id).is_leaving = true;
                        self.recall_threads_of(id);
                    }
                }
            }
        };
        self.arrivals.insert(tid, arrival);
        next
    }

    pub(super) fn space_of(&self, pid: i32) -> Option<SpaceId> {
        self.threads
            .values()
            .find(|thread| thread.id.pid == pid as u32)
            .map(|thread| thread.space)
    }

    fn space_to_join(&self, pid: i32, heritage: &Heritage) -> Option<SpaceId> {
        let parents = heritage
            .parent
            .filter(|id| heritage.shares_memory && self.spaces.contains_key(id));
        parents.or_else(|| self.space_of(pid))
    }

    /// Takes an arrival as far as it can go now.
    fn settle_in(&mut self, arrival: &mut Arrival) -> Attempt<Next> {
        let (pid, tid) = (arrival.id.pid, arrival.tracee.0);
        let parent_was_let_go = arrival
            .heritage
            .parent
            .is_some_and(|id| self.spaces_let_go.contains(&id));
        arrival.must_leave |=
            self.capture.output.is_over || (parent_was_let_go && arrival.heritage.shares_memory);

        if arrival.process.is_none() && !arrival.made_dumpable {
            if let Some(id) = self.space_to_join(pid as i32, &arrival.heritage) {
                return self.join(arrival, id);
            }
            let is_building = |other: &Arrival| other.id.pid == pid && other.process.is_some();
            if self.arrivals.values().any(is_building) {
                return Err(Holdup::Wait);
            }
        }

        let is_a_copy = arrival.heritage.parent.is_some() && !arrival.heritage.shares_memory;
        if arrival.must_leave {
            return self.send_away(arrival, is_a_copy);
        }
        let process = self.open_process(arrival)?;
        process.finish_chores(tid)?;
        let layout = TracedSpace::map_memory(&self.capture, process, tid)?;

        let process = arrival
            .process
            .take()
            .and_then(Result::ok)
            .expect("just opened");
        let id = self.add_space(TracedSpace::new(&self.capture, process, layout), arrival);
        self.join(arrival, id)
    }

    /// Opens the process of an arrival that has no space to join, and has it drop its copy of its
    /// parent's.
    fn open_process<'a>(&self, arrival: &'a mut Arrival) -> Attempt<&'a mut TracedProcess> {
        if arrival.process.is_none() {
            let tid = arrival.tracee.0;
            let seen = arrival.heritage.filters.len();
            arrival.heritage.filters.learn(arrival.tracee, seen)?;
            let opened = TracedProcess::open(tid, arrival.heritage.filters.clone());

            // A forked child of a process that is not dumpable must be so for as long as it takes
            // to open its memory. That shows lbr nothing that it could not read in the parent.
            let is_closed = opened
                .as_ref()
                .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
            if is_closed
                && arrival.origin == ArrivalOrigin::Spawned
                && !arrival.made_dumpable
                && let [Some(open_up), Some(_)] =
                    [true, false].map(|dumpable| arrival.set_dumpable(dumpable))
            {
                arrival.made_dumpable = true;
                return Err(Holdup::Errand(open_up));
            }

            arrival.process = Some(opened.and_then(|mut process| {
                process.footprints.clone_from(&arrival.heritage.footprints);
                let parent = arrival.heritage.parent.and_then(|id| self.spaces.get(&id));
                process
                    .footprints
                    .extend(parent.iter().flat_map(|parent| &parent.process.footprints));
                process.unmap_everything(tid)?;
                process.footprints.clear();
                if process.syscall_at == 0 {
                    process.borrow_syscall_instruction(tid)?;
                }
                Ok(process)
            }));
            if let Some(close_again) = arrival
                .set_dumpable(false)
                .filter(|_| arrival.made_dumpable)
            {
                match &mut arrival.process {
                    Some(Ok(process)) => process.do_first(tid, close_again),
                    _ => return Err(Holdup::Errand(close_again)),
                }
            }
        }
        match arrival.process.as_mut().expect("just set") {
            Ok(process) => Ok(process),
            Err(error) => {
                Err(unreadable(std::mem::replace(error, io::ErrorKind::Other.into())).into())
            }
        }
    }

    /// Lets an arrival go, with none of our memory left in its process.
    fn send_away(&mut self, arrival: &mut Arrival, is_a_copy: bool) -> Attempt<Next> {
        let tid = arrival.tracee.0;
        if is_a_copy && !arrival.is_cleaning_up {
            match self.open_process(arrival) {
                Ok(_) | Err(Holdup::Failed(_)) => {}
                Err(halt) => return Err(halt),
            }
        }
        if let Some(Ok(process)) = &mut arrival.process {
            process.finish_chores(tid)?;
            if !std::mem::replace(&mut arrival.is_cleaning_up, true) {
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
        let company = if self.capture.output.is_over {
            Company::All
        } else {
            Company::ItsProcess
        };
        Next::Leave { company, signal: 0 }
    }

    fn add_space(&mut self, mut space: TracedSpace, arrival: &mut Arrival) -> SpaceId {
        let heritage = &mut arrival.heritage;
        space.chosen = std::mem::take(&mut heritage.chosen);
        space.writers = std::mem::take(&mut heritage.writers);
        if heritage.keeps_rseq {
            space.rseq_calls = None;
        }
        if heritage.ignores_sigtrap {
            self.capture.ignoring_sigtrap.insert(arrival.id.pid);
        }
        match arrival.origin {
            ArrivalOrigin::Spawned => {}
            ArrivalOrigin::Exec => {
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
        (heritage.parent, heritage.shares_memory) = (Some(self.last_space), true);
        self.last_space
    }

    fn join(&mut self, arrival: &mut Arrival, id: SpaceId) -> Attempt<Next> {
        let (tid, space) = (
            arrival.tracee.0,
            self.spaces.get_mut(&id).expect("it was just found"),
        );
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
        let (space, heritage) = (
            self.spaces.get_mut(&id).expect("it was just found"),
            &mut arrival.heritage,
        );
        let relocate = |call: &ProbeHit| ProbeHit {
            test: call.test.wrapping_add(space.routines.address()),
            ..*call
        };
        area.set_open_calls(&heritage.open_calls.iter().map(relocate).collect::<Vec<_>>());
        area.slots().paused_ticks = heritage.paused_ticks;

        let first = next_instruction(&arrival.registers);
        // If the maps cannot be read, entering fails too, and says so.
        let _ = space.region_at(&mut self.capture, arrival.id, first);
        let first = space.locator.live_address(&space.regions, first).place;
        TracedThread {
            id: arrival.id,
            tracee: arrival.tracee,
            space: id,
            area,
            trail: BranchTrail::new(
                &self.capture,
                arrival.id,
                first,
                std::mem::take(&mut heritage.branches),
            ),
            registers: arrival.registers,
            phase: ThreadPhase::Running,
            task: Some(StopTask::Enter),
            out: Some(Boundary::plain(arrival.registers.rip)),
            recalled: false,
            has_failed: false,
            dispatch: arrival.dispatch,
            probed_frames: Vec::new(),
            detour: 0,
        }
    }
}
