//! The host that runs the translator from outside, through ptrace.
//!
//! Nothing of ours runs in the traced process but generated code, so static programs and foreign runtimes work,
//! tracing starts at the loader's first instruction, and the branches survive a crash.

mod attach;
mod clock;
mod family;
mod gate;
mod jit_names;
mod plan;
mod predicate;
mod remote;
mod routes;
mod routines;
mod segment;
mod session;
mod signals;
mod space;
mod syscalls;
mod thread;
mod trail;

use std::collections::{HashMap, HashSet, VecDeque};
use std::process::ExitStatus;

use remote::{Fallible, Fault};
use session::Session;
use space::Space;
use thread::{Phase, SpaceId, Stopped, Thread};

use crate::capture::outcome::Command;
use crate::capture::process::{Launched, Status, Tracee, attach_error, raise_file_limit, wait_for_any};
use crate::capture::{Outcome, Request, Stop, Target, Triggers};
use crate::model::{Engine, Event, Modules, Sink};
use crate::{Error, ErrorKind, Result};

const OPTIONS: i32 = Tracee::FOLLOW_ALL | libc::PTRACE_O_TRACEEXIT;

struct Tracer<'a> {
    session: Session<'a>,
    threads: HashMap<i32, Thread>,
    spaces: HashMap<SpaceId, Space>,
    last_space: SpaceId,
    /// Threads that are seized, but still run natively.
    arriving: HashSet<i32>,
    /// The command has yet to `exec`.
    is_launching: bool,
    /// New threads that stopped before their parent reported them.
    newborn: HashMap<i32, Status>,
    /// Reports that came while we were waiting for something else.
    unhandled: VecDeque<(Tracee, Status)>,
    is_letting_go: bool,
    root_status: Option<ExitStatus>,
}

pub(super) fn run(
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let mut tracer = Tracer {
        session: Session::new(request, triggers.map(|triggers| triggers as _), modules, sink)?,
        threads: HashMap::new(),
        spaces: HashMap::new(),
        last_space: 0,
        arriving: HashSet::new(),
        is_launching: false,
        newborn: HashMap::new(),
        unhandled: VecDeque::new(),
        is_letting_go: false,
        root_status: None,
    };
    let command = match &request.target {
        Target::Command(words) => {
            tracer.launch(Launched::fork(words, request.divert_stdout)?, &request.stop)?
        }
        Target::Process(pid) => tracer.attach(*pid as i32, &request.stop)?,
        Target::System => {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the software engine cannot trace the whole system",
            )
            .with_remedy("name a command or a process, or use a machine that has an LBR"));
        }
    };
    let (abandoned, session) = (tracer.session.calls_abandoned, &mut tracer.session);
    session.output.finish();
    if abandoned > 0 {
        let text = format!(
            "{abandoned} of the calls never returned: longjmp, an exception or a change of stack left them"
        );
        session.output.send(Event::Note(&text));
    }
    Ok(Outcome::new(Engine::Software, command).cut_short_by(session.output.failure.take()))
}

impl Tracer<'_> {
    fn launch(&mut self, mut child: Launched, stop: &Stop) -> Result<Command> {
        // Translated code cannot go on without us, so a killed lbr takes it along.
        Tracee(child.pid)
            .seize(OPTIONS | libc::PTRACE_O_EXITKILL)
            .map_err(|error| attach_error(child.pid, error))?;
        (self.session.root, self.is_launching) = (child.pid, true);
        self.arriving.insert(child.pid);
        child.start();
        self.follow(stop);
        if self.is_launching
            && let Err(error) = child.exec_result()
        {
            if self.root_status.is_none() {
                let _ = Tracee(child.pid).wait();
            }
            return Err(error);
        }
        Ok(self.root_status.map_or(Command::Running(child.pid), Command::Ended))
    }

    fn attach(&mut self, pid: i32, stop: &Stop) -> Result<Command> {
        self.arriving = attach::seize_all(pid, OPTIONS)?;
        self.session.root = crate::capture::process::ProcStatus::of(pid)
            .field("Tgid")
            .and_then(|id| id.parse().ok())
            .unwrap_or(pid);
        let text = "stop lbr with Ctrl-C or SIGTERM: after SIGKILL, the process cannot run on";
        self.session.output.send(Event::Note(text));
        self.follow(stop);
        Ok(Command::None)
    }

    /// Handles stops until every thread has ended or been let go.
    fn follow(&mut self, stop: &Stop) {
        // Each traced process takes a file descriptor.
        raise_file_limit();
        while !self.threads.is_empty() || !self.arriving.is_empty() {
            let report = match self.unhandled.pop_front() {
                Some(report) => Ok(Some(report)),
                None => wait_for_any(true),
            };
            let result = match report {
                Ok(Some((tracee, status))) => self.handle(tracee, status).map_err(|fault| (tracee, fault)),
                Err(error) if error.kind() != std::io::ErrorKind::Interrupted => break,
                _ => Ok(()),
            };
            if let Err((tracee, Fault::Failed(error))) = result {
                self.session.output.fail(error);
                if self.threads.contains_key(&tracee.0) {
                    // SAFETY: a thread that we trace. Its registers are lost, so it must not run on.
                    unsafe { libc::kill(tracee.0, libc::SIGKILL) };
                } else {
                    self.arriving.remove(&tracee.0);
                    let _ = tracee.detach(0);
                }
            }
            self.session.output.is_over |= stop.is_requested();
            if self.session.output.is_over && !std::mem::replace(&mut self.is_letting_go, true) {
                self.recall(|_| true);
                self.arriving.iter().for_each(|&tid| _ = Tracee(tid).interrupt());
            }
        }
        for thread in self.threads.keys().copied().collect::<Vec<_>>() {
            self.remove_thread(thread);
        }
        // Their parents were killed while making them, so nothing says where they stand.
        for &orphan in self.newborn.keys() {
            // SAFETY: a process that we trace.
            unsafe { libc::kill(orphan, libc::SIGKILL) };
            let _ = Tracee(orphan).detach(0);
        }
    }

    fn handle(&mut self, tracee: Tracee, status: Status) -> Fallible {
        let tid = tracee.0;
        match status {
            Status::Exec => self.on_exec(tracee),
            Status::Exiting | Status::Ended(_) => self.on_end(tracee, status),
            _ if self.arriving.contains(&tid) => self.on_native_stop(tracee, status),
            _ if !self.threads.contains_key(&tid) => Ok(_ = self.newborn.insert(tid, status)),
            Status::Spawned => self.on_spawned(tracee),
            Status::Signal(signal) => self.with_thread(tid, |stopped| stopped.on_signal(signal)),
            Status::Syscall => self.with_thread(tid, |stopped| stopped.on_syscall_stop()),
            Status::Interrupted => self.with_thread(tid, |stopped| stopped.on_interrupt(false)),
            Status::GroupStop => self.with_thread(tid, |stopped| stopped.on_interrupt(true)),
        }
    }

    /// A stop of a thread that is not in the cache yet.
    fn on_native_stop(&mut self, tracee: Tracee, status: Status) -> Fallible {
        let is_wanted = self.session.output.is_over || !self.is_launching;
        let signal = match status {
            Status::GroupStop if !self.session.output.is_over => return Ok(tracee.listen()?),
            Status::GroupStop | Status::Interrupted if is_wanted => return self.on_attached(tracee),
            Status::Spawned => {
                let child = tracee.event_message()? as i32;
                self.arriving.insert(child);
                self.unhandled.extend(self.newborn.remove(&child).map(|status| (Tracee(child), status)));
                0
            }
            Status::Signal(signal) => signal,
            _ => 0,
        };
        if is_wanted {
            tracee.interrupt()?;
        }
        Ok(tracee.resume(signal)?)
    }

    fn on_end(&mut self, tracee: Tracee, status: Status) -> Fallible {
        let tid = tracee.0;
        if status == Status::Exiting {
            let _ = self.with_thread(tid, |stopped| match stopped.thread.out {
                None => stopped.take_out(&mut tracee.registers()?),
                Some(_) => Ok(()),
            });
        }
        let pid = self.threads.get(&tid).map_or(tid, |thread| thread.remote.id.pid as i32);
        self.arriving.remove(&tid);
        self.newborn.remove(&tid);
        self.remove_thread(tid);
        // What the command leaves running in the background is not part of it.
        let is_root = |thread: &Thread| thread.remote.id.pid as i32 == pid;
        if pid == self.session.root && self.arriving.is_empty() && !self.threads.values().any(is_root) {
            self.session.output.is_over = true;
        }
        match status {
            Status::Ended(status) if tid == self.session.root => self.root_status = Some(status),
            Status::Ended(_) => {}
            // A main thread that ends early stays a zombie, which could not be detached later.
            _ => tracee.detach(0)?,
        }
        Ok(())
    }

    /// Runs `handle` on a stopped thread, and then does what it left for the other threads.
    fn with_thread(&mut self, tid: i32, handle: impl FnOnce(&mut Stopped<'_, '_>) -> Fallible) -> Fallible {
        let Some(thread) = self.threads.get_mut(&tid) else { return Ok(()) };
        let (id, space) =
            (thread.space, self.spaces.get_mut(&thread.space).expect("a space lives while it has threads"));
        let result = handle(&mut Stopped { session: &mut self.session, space, thread });
        self.unhandled.extend(thread.remote.unhandled.take().map(|status| (Tracee(tid), status)));
        let is_out_for_good = matches!(thread.phase, Phase::Released | Phase::Parked(_));
        if std::mem::take(&mut space.process.wants_recall) {
            self.recall(|thread| thread.space == id);
        }
        if is_out_for_good {
            self.remove_if(tid, |thread| matches!(thread.phase, Phase::Released));
        }
        result
    }

    /// Has threads leave the cache as soon as they can.
    fn recall(&mut self, which: impl Fn(&Thread) -> bool) {
        for thread in self.threads.values_mut().filter(|thread| !thread.recalled && which(thread)) {
            thread.recalled = true;
            self.spaces.entry(thread.space).and_modify(|space| space.recalled += 1);
            let _ = thread.remote.tracee.interrupt();
        }
    }

    fn remove_thread(&mut self, tid: i32) {
        self.remove_if(tid, |_| true);
    }

    fn remove_if(&mut self, tid: i32, is_gone: impl FnOnce(&Thread) -> bool) {
        if self.threads.get(&tid).is_some_and(is_gone) {
            let mut thread = self.threads.remove(&tid).expect("just found");
            let space = self.spaces.get_mut(&thread.space).expect("a space lives while it has threads");
            let end = match thread.phase {
                Phase::Executing(end) => Some(end),
                _ => None,
            };
            if !matches!(thread.phase, Phase::Released) {
                thread.trail.finish(
                    &mut self.session,
                    space,
                    &mut thread.area,
                    thread.out.map(|at| at.pc).or(end),
                );
            }
            space.remove_thread(thread.area, thread.recalled);
            if space.threads == 0 {
                self.spaces.remove(&thread.space);
            }
        }
        self.release_parked();
    }

    /// Lets a parked thread go, once no other is on its way out.
    fn release_parked(&mut self) {
        let parked = |thread: &Thread| {
            if let Phase::Parked(registers) = thread.phase { Some(registers) } else { None }
        };
        let Some((tid, registers)) =
            self.threads.iter().find_map(|(&tid, thread)| Some((tid, parked(thread)?)))
        else {
            return;
        };
        let is_leaving =
            |thread: &Thread| self.session.output.is_over || self.spaces[&thread.space].is_leaving;
        if !self.threads.values().any(|thread| parked(thread).is_none() && is_leaving(thread)) {
            self.threads.entry(tid).and_modify(|thread| thread.phase = Phase::Running);
            let _ = self.with_thread(tid, |stopped| stopped.release(registers));
        }
    }
}
