//! Following a target's threads, children and programs, to arm each before it runs.

use std::collections::HashMap;
use std::io;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::Duration;

use super::super::bpf::HOLD_SIGNALS;
use super::process::Process;
use super::resolver::{self, Answer};
use super::{Session, lock};
use crate::capture::Target;
use crate::capture::outcome::Command;
use crate::capture::process::{
    Launched, ProcStatus, Status, Tracee, attach_error, raise_file_limit, threads_of, wait_for_any,
};
use crate::{Error, Result};

/// The stop before exit is the last chance to see a process's mappings.
const OPTIONS: i32 = Tracee::FOLLOW_ALL | libc::PTRACE_O_TRACEEXIT;
const KCMP_VM: i32 = 1;
const MOST_LAST_ROUNDS: usize = 1000;

/// Returns when the target has ended or the session is over. An error means that the capture never began.
pub(super) fn follow(target: &Target, session: &Mutex<Session<'_>>) -> Result<Command> {
    let mut tracer = Tracer { owners: HashMap::new(), launched: None };
    let root = match target {
        Target::Command(command) => tracer.launch(command, &mut lock(session))?,
        Target::Process(pid) => tracer.attach(*pid as i32, &mut lock(session))?,
        Target::System => 0,
    };
    let mut ended = None;
    while ended.is_none() && !lock(session).is_over() {
        if *target == Target::System {
            std::thread::sleep(Duration::from_millis(10));
            continue;
        }
        match wait_for_any(true) {
            Ok(Some((thread, status))) => {
                let status = tracer.handle(thread, status, &mut lock(session));
                if let (true, Status::Ended(status)) = (thread.0 == root, status) {
                    ended = Some(status);
                }
            }
            Err(error) if error.kind() != io::ErrorKind::Interrupted => break,
            _ => {}
        }
    }
    lock(session).disarm();
    let ended = ended.or(tracer.swallow_last_holds(root));
    match (tracer.launched, ended) {
        (Some(mut launched), Some(status)) => launched.exec_result().map(|()| Command::Ended(status)),
        (Some(_), None) => Ok(Command::Running(root)),
        (None, _) => Ok(Command::None),
    }
}

struct Tracer {
    /// The process of each thread that is armed.
    owners: HashMap<i32, i32>,
    launched: Option<Launched>,
}

impl Tracer {
    fn launch(&mut self, command: &[std::ffi::OsString], session: &mut Session<'_>) -> Result<i32> {
        let launched = self.launched.insert(Launched::fork(command, session.request.divert_stdout)?);
        raise_file_limit();
        Tracee(launched.pid).seize(OPTIONS).map_err(|error| attach_error(launched.pid, error))?;
        self.owners.insert(launched.pid, launched.pid);
        launched.start();
        Ok(launched.pid)
    }

    /// Arms a running process without stopping it.
    fn attach(&mut self, id: i32, session: &mut Session<'_>) -> Result<i32> {
        let number =
            |status: &ProcStatus, field| status.field(field).and_then(|number| number.parse::<i32>().ok());
        let pid = number(&ProcStatus::of(id), "Tgid").unwrap_or(id);
        raise_file_limit();
        let (mut process, mut seen, mut refusal) = (Process::new(pid), Vec::new(), None);
        // A thread that is traced reports its new threads, so this ends.
        while let fresh = threads_of(pid).into_iter().filter(|tid| !seen.contains(tid)).collect::<Vec<_>>()
            && !fresh.is_empty()
        {
            for &tid in &fresh {
                match Tracee(tid).seize(OPTIONS) {
                    Ok(()) => {
                        self.owners.insert(tid, pid);
                        process.add_thread(tid, &mut session.tools)?;
                    }
                    // It has ended, or is new and ours already, unless no thread at all can be traced.
                    Err(error) => refusal = Some(error),
                }
            }
            seen.extend(fresh);
        }
        let Some(&first) = process.thread_ids().first() else {
            return Err(attach_error(pid, refusal.unwrap_or(io::Error::from_raw_os_error(libc::ESRCH))));
        };
        if arm(pid, process, true, session)?.has_due_resolvers() {
            // If it has ended, the next thread to stop will do.
            let _ = Tracee(first).interrupt();
        }
        Ok(pid)
    }

    /// Deals with a report, and lets the thread go on. Returns what last happened to the thread.
    fn handle(&mut self, thread: Tracee, status: Status, session: &mut Session<'_>) -> Status {
        let tid = thread.0;
        let (mut signal, mut held_call) = (0, None);
        let result = match status {
            Status::Ended(exit) => {
                let result = self.remove(tid, exit, session);
                session.note(result);
                return status;
            }
            Status::Spawned => {
                thread.event_message().map_or(Ok(()), |child| self.adopt(child as i32, session))
            }
            Status::Exec => self.exec(tid, session),
            Status::Exiting => {
                let process = session.processes.get_mut(&tid);
                process.into_iter().for_each(|process| process.refresh(&mut session.tools));
                Ok(())
            }
            Status::Signal(delivered) => {
                // The record of a hold was queued before its signal was sent.
                if HOLD_SIGNALS.contains(&delivered) {
                    session.drain();
                    held_call = session.held.remove(&(tid, delivered));
                }
                signal = if held_call.is_some() { 0 } else { unless_ours(thread, delivered) };
                Ok(())
            }
            Status::Interrupted | Status::GroupStop | Status::Syscall => self.adopt(tid, session),
        };
        session.note(result);
        if (held_call.is_some() || status == Status::Interrupted)
            && let Some(next) = self.ask_resolvers(thread, session)
        {
            return self.handle(thread, next, session);
        }
        if let Some(call) = held_call.flatten() {
            session.release_call(call);
        }
        // This fails only if the thread was killed, which is reported next.
        let _ = if status == Status::GroupStop { thread.listen() } else { thread.resume(signal) };
        status
    }

    /// Arms a new thread or process. Its own first stop and its parent's report may come in either order.
    fn adopt(&mut self, tid: i32, session: &mut Session<'_>) -> Result<()> {
        if self.owners.contains_key(&tid) {
            return Ok(());
        }
        let status = ProcStatus::of(tid);
        let number = |field| status.field(field).and_then(|number| number.parse::<i32>().ok());
        let (Some(pid), Some(parent), Some(1..)) = (number("Tgid"), number("PPid"), number("TracerPid"))
        else {
            return Ok(());
        };
        self.owners.insert(tid, pid);
        if let Some(process) = session.processes.get_mut(&pid) {
            return process.add_thread(tid, &mut session.tools);
        }
        let mut process = Process::new(pid);
        process.add_thread(tid, &mut session.tools)?;
        let Some(known) = session.processes.get(&parent) else {
            return arm(pid, process, true, session).map(drop);
        };
        // SAFETY: the call only compares two processes.
        let borrows_memory =
            unsafe { libc::syscall(libc::SYS_kcmp, pid, parent, KCMP_VM, 0usize, 0usize) } == 0;
        process.inherit(known, borrows_memory, &mut session.tools)?;
        session.processes.insert(pid, process);
        session.tools.shared.trace_process(pid)
    }

    fn exec(&mut self, pid: i32, session: &mut Session<'_>) -> Result<()> {
        session.drain();
        self.owners.retain(|&tid, &mut owner| owner != pid || tid == pid);
        session.processes.remove(&pid).map_or(Ok(()), |old| old.release(&mut session.tools))?;
        let mut process = Process::new(pid);
        process.add_thread(pid, &mut session.tools)?;
        arm(pid, process, false, session).map(drop)
    }

    fn remove(&mut self, tid: i32, exit: ExitStatus, session: &mut Session<'_>) -> Result<()> {
        session.held.retain(|&(held, _), _| held != tid);
        let Some(pid) = self.owners.remove(&tid) else { return Ok(()) };
        if tid != pid {
            return session
                .processes
                .get_mut(&pid)
                .map_or(Ok(()), |process| process.remove_thread(tid, &mut session.tools));
        }
        session.drain();
        session.report_death(pid, exit)?;
        session.processes.remove(&pid).map_or(Ok(()), |process| process.release(&mut session.tools))
    }

    /// A SIGSTOP from just before the probes went would stop the target for good. Returns the status of `root`, if
    /// that ended meanwhile.
    fn swallow_last_holds(&self, root: i32) -> Option<ExitStatus> {
        let mut ended = None;
        for _ in 0..MOST_LAST_ROUNDS {
            let is_pending =
                self.owners.keys().any(|&tid| ProcStatus::of(tid).has_signal("SigPnd", libc::SIGSTOP));
            std::thread::sleep(Duration::from_millis(1));
            while let Ok(Some((thread, status))) = wait_for_any(false) {
                // This fails only if the thread was killed.
                let _ = match status {
                    Status::Ended(status) => {
                        ended = ended.or((thread.0 == root).then_some(status));
                        continue;
                    }
                    Status::Signal(signal) => thread.detach(unless_ours(thread, signal)),
                    _ => thread.detach(0),
                };
            }
            if !is_pending {
                break;
            }
        }
        ended
    }

    /// Returns what happened to the stopped thread instead, if anything did.
    fn ask_resolvers(&self, thread: Tracee, session: &mut Session<'_>) -> Option<Status> {
        loop {
            let process = session.processes.get_mut(self.owners.get(&thread.0)?)?;
            let (address, site) = process.take_due_resolver(&mut session.tools)?;
            let answer = resolver::ask(thread, address);
            let result = match answer {
                Ok(Answer::Function(function)) if process.space.holds(function) => {
                    process.arm_implementation(site, function, &mut session.tools)
                }
                Err(ref error) if error.raw_os_error() != Some(libc::ESRCH) => {
                    Err(Error::io("run an ifunc's resolver", answer.err()?))
                }
                _ => {
                    let name = &session.tools.sites[site].name;
                    let warned = session
                        .tools
                        .warn_once(format!("the resolver of {name} named no function, so it is not armed"));
                    if let Ok(Answer::Interrupted(status)) = answer {
                        return Some(status);
                    }
                    warned
                }
            };
            session.note(result);
        }
    }
}

/// Only a BPF program makes the kernel send SIGSTOP in its own name.
fn unless_ours(thread: Tracee, signal: i32) -> i32 {
    let is_ours =
        signal == libc::SIGSTOP && thread.signal_info().is_ok_and(|info| info.si_code == libc::SI_KERNEL);
    if is_ours { 0 } else { signal }
}

fn arm<'s>(
    pid: i32,
    mut process: Process,
    running: bool,
    session: &'s mut Session<'_>,
) -> Result<&'s Process> {
    let kernel_breakpoints = session.kernel.as_ref().map_or(&[][..], |kernel| &kernel.breakpoints);
    process.arm_program(running, kernel_breakpoints, &mut session.tools)?;
    session.tools.shared.trace_process(pid)?;
    Ok(session.processes.entry(pid).insert_entry(process).into_mut())
}
