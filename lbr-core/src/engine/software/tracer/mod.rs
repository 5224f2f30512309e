//! The host that runs the translator from outside, on top of the
//! [`follower`](crate::linux::follower).
//!
//! Nothing of ours runs in the traced process but generated code, so static programs and foreign
//! runtimes work, tracing starts at the loader's first instruction, and the branches survive a
//! crash.
//!
//! A thread is first an [`Arrival`], then a [`Thread`] in a [`Space`], and at last is released.

mod arming;
mod arrival;
mod clock;
mod dispatch;
mod gate;
mod greeting;
mod halt;
mod locking;
mod mapping;
mod moving_stacks;
mod output;
mod plan;
mod predicate;
mod process;
mod release;
mod rewriting;
mod routes;
mod routines;
mod seccomp;
mod segment;
mod session;
mod signals;
mod solo;
mod space;
mod spawn;
mod syscalls;
mod thread;
mod trail;
mod transit;

use std::collections::{HashMap, HashSet};
use std::process::ExitStatus;

use arrival::Arrival;
use session::Session;
use space::Space;
use spawn::Heritage;
use thread::{SpaceId, Stopped, Thread};

use crate::engine::{Outcome, Request, Target, Triggers, following};
use crate::linux::follower;
use crate::linux::follower::{Next, ThreadStop};
use crate::linux::process::Tracee;
use crate::model::{Engine, Modules, Sink};
use crate::{Error, ErrorKind, Result};

struct Tracer<'a> {
    session: Session<'a>,
    arrivals: HashMap<i32, Arrival>,
    threads: HashMap<i32, Thread>,
    spaces: HashMap<SpaceId, Space>,
    last_space: SpaceId,
    /// Those that could not be traced any further, which a thread that was just being born must not
    /// take up again.
    spaces_let_go: HashSet<SpaceId>,
    /// For each process that is between two programs.
    kept_through_exec: HashMap<i32, Heritage>,
    /// The command has yet to `exec`.
    is_launching: bool,
}

pub(super) fn run(
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    if request.target == Target::System {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "the software engine cannot trace the whole system",
        )
        .with_remedy("name a command or a process, or use a machine that has an LBR"));
    }
    let mut tracer = Tracer {
        session: Session::new(
            request,
            triggers.map(|triggers| triggers as _),
            modules,
            sink,
        )?,
        arrivals: HashMap::new(),
        threads: HashMap::new(),
        spaces: HashMap::new(),
        last_space: 0,
        spaces_let_go: HashSet::new(),
        kept_through_exec: HashMap::new(),
        is_launching: matches!(request.target, Target::Command(_)),
    };
    if let Target::Process(pid) = request.target {
        tracer.session.prepare_for(pid as i32);
    }
    let command = following::follow(request, &mut tracer)?;
    Ok(Outcome::new(Engine::Software, command).cut_short_by(tracer.session.finish()))
}

impl follower::StopHandler for Tracer<'_> {
    fn on_root(&mut self, pid: i32) {
        self.session.root = pid;
    }

    fn on_seized(&mut self, _: i32, _: Tracee) -> bool {
        true
    }

    fn on_stop(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> Next {
        if self.threads.contains_key(&tracee.0) {
            self.serve_thread(tracee.0, stop)
        } else {
            self.on_arrival_stop(pid, tracee, stop)
        }
    }

    fn has_arrived(&mut self, tracee: Tracee, address: u64) -> bool {
        self.stopped(tracee.0)
            .is_none_or(|mut stopped| stopped.has_stepped_enough(address))
    }

    fn on_exec(&mut self, pid: i32) {
        let ignores_sigtrap = self.session.ignoring_sigtrap.contains(&(pid as u32));
        let mut heritage = Heritage {
            ignores_sigtrap,
            ..Heritage::default()
        };
        let mut former = Vec::new();
        for (&tid, thread) in self
            .threads
            .iter()
            .filter(|(_, thread)| thread.id.pid == pid as u32)
        {
            heritage.filters = self.spaces[&thread.space].process.filters.clone();
            former.push(tid);
        }
        former.extend(
            self.arrivals
                .iter()
                .filter(|(_, arrival)| arrival.id.pid == pid as u32)
                .map(|(&tid, _)| tid),
        );
        for tid in former {
            self.forget(tid);
        }
        self.kept_through_exec.insert(pid, heritage);
    }

    fn on_exiting(&mut self, tracee: Tracee) {
        if let Some(mut stopped) = self.stopped(tracee.0) {
            stopped.on_exiting();
        }
        self.forget(tracee.0);
    }

    fn on_gone(&mut self, tid: i32, _: Option<ExitStatus>) {
        self.kept_through_exec.remove(&tid);
        self.forget(tid);
    }

    fn on_tick(&mut self) {
        self.session.on_tick();
    }

    fn has_enough(&self) -> bool {
        self.session.output.is_over
    }

    fn wind_down(&mut self) {
        self.session.output.is_over = true;
    }

    fn threads_run_natively(&self) -> bool {
        false
    }
}

impl<'s> Tracer<'s> {
    fn space(&mut self, id: SpaceId) -> &mut Space {
        self.spaces
            .get_mut(&id)
            .expect("a space lives while it has threads")
    }

    fn stopped(&mut self, tid: i32) -> Option<Stopped<'_, 's>> {
        let thread = self.threads.get_mut(&tid)?;
        let space = self
            .spaces
            .get_mut(&thread.space)
            .expect("a space lives while it has threads");
        Some(Stopped {
            session: &mut self.session,
            space,
            thread,
        })
    }

    /// Deals with a stop of a thread, and then does what that left for the other threads.
    fn serve_thread(&mut self, tid: i32, stop: ThreadStop) -> Next {
        let Some(mut stopped) = self.stopped(tid) else {
            return Next::Dying;
        };
        let next = stopped.serve(stop);
        let id = stopped.thread.space;
        if std::mem::take(&mut stopped.space.wants_recall) {
            self.recall_threads_of(id);
        }
        if matches!(
            next,
            Next::Leave { .. } | Next::LeaveLast { .. } | Next::Detach { .. }
        ) {
            self.forget(tid);
        }
        next
    }

    /// Has threads leave the cache as soon as they can.
    fn recall_threads_of(&mut self, id: SpaceId) {
        let mut recalled = 0;
        for thread in self.threads.values_mut() {
            // One that is in a native call may be there for long, and enters afresh anyway.
            if thread.space != id || thread.recalled || thread.is_in_native_call() {
                continue;
            }
            thread.recalled = true;
            recalled += 1;
            // This fails only if the thread has been killed.
            let _ = thread.tracee.interrupt();
        }
        self.space(id).recalled += recalled;
    }

    /// Sends what is left of a thread that has ended or is being let go, and frees what it had.
    fn forget(&mut self, tid: i32) {
        if self.arrivals.remove(&tid).is_some() {
            self.spaces
                .values_mut()
                .for_each(|space| space.process.drop_chores_of(tid));
        }
        let Some(mut stopped) = self.stopped(tid) else {
            return;
        };
        stopped.finish_trail(None);

        let thread = self.threads.remove(&tid).expect("just found");
        let space = self.space(thread.space);
        space.process.drop_chores_of(tid);
        space.soloist.take_if(|soloist| *soloist == thread.id);
        space.remove_thread(thread.area, thread.recalled);
        if space.threads == 0 {
            if space.is_leaving {
                self.spaces_let_go.insert(thread.space);
            }
            self.spaces.remove(&thread.space);
        }
        if self.session.ignoring_sigtrap.contains(&thread.id.pid)
            && !self.has_threads_of(thread.id.pid)
        {
            self.session.ignoring_sigtrap.remove(&thread.id.pid);
        }
    }

    fn has_threads_of(&self, pid: u32) -> bool {
        self.threads.values().any(|thread| thread.id.pid == pid)
    }
}
