//! What the hardware engine does at the stops of the [`follower`]: it arms each thread, child and
//! program before it runs.

use std::collections::{HashMap, HashSet};
use std::io;
use std::process::ExitStatus;

use super::capture::SnapCapture;
use super::process::ArmedProcess;
use crate::engine::hardware::bpf::{CallKey, HOLD_SIGNALS};
use crate::linux::follower;
use crate::linux::follower::{
    Company, Errand, ErrandEnd, Next, Pace, ThreadStop, undo_spurious_eintr,
};
use crate::linux::process::{
    NO_SYSCALL, ProcStatus, ProcessMemory, Registers, SYSCALL_BYTES, Tracee,
};
use crate::{Error, Result};

/// Asks `kcmp` whether two processes share their memory (include/uapi/linux/kcmp.h).
const KCMP_VM: i32 = 1;
/// A resolver runs below the red zone (psABI 3.2.2) of whatever the thread was running.
const STACK_MARGIN: u64 = 256;

pub(super) struct ArmingTracer<'s, 'a> {
    capture: &'s mut SnapCapture<'a>,
    /// The process of each thread that is armed.
    owners: HashMap<i32, i32>,
    /// The threads that are running a resolver.
    resolving: HashMap<i32, RunningResolver>,
    /// The processes that have asked for another tracer.
    given_up: HashSet<i32>,
    is_winding_down: bool,
}

struct RunningResolver {
    site: usize,
    /// The call at whose entry the thread was held.
    held_call: Option<CallKey>,
}

/// A call of `ptrace` that failed only because we trace its subject.
#[derive(Clone, Copy, PartialEq)]
enum RefusedTrace {
    OfItself,
    OfAnother,
}

impl follower::StopHandler for ArmingTracer<'_, '_> {
    fn on_root(&mut self, _: i32) {}

    /// A running process is armed without being stopped, unless it has resolvers to run.
    fn on_seized(&mut self, pid: i32, tracee: Tracee) -> bool {
        let is_first = !self.capture.processes.contains_key(&pid);
        let adopted = self.adopt(pid, tracee.0);
        self.capture.keep_failure(adopted);
        is_first
            && self
                .capture
                .processes
                .get(&pid)
                .is_some_and(ArmedProcess::has_due_resolvers)
    }

    fn on_stop(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> Next {
        // A call on a stopped thread fails only if it has been killed.
        self.handle(pid, tracee, stop).unwrap_or(Next::Dying)
    }

    fn on_exec(&mut self, pid: i32) {
        self.capture.drain();
        self.owners.retain(|_, owner| *owner != pid);
        self.resolving.remove(&pid);
        let released = self.release(pid);
        self.capture.keep_failure(released);
    }

    /// The last chance to see a process's mappings.
    fn on_exiting(&mut self, tracee: Tracee) {
        if let Some(process) = self.capture.processes.get_mut(&tracee.0) {
            process.refresh(&mut self.capture.tools);
        }
    }

    fn on_gone(&mut self, tid: i32, status: Option<ExitStatus>) {
        let removed = self.remove(tid, status);
        self.capture.keep_failure(removed);
    }

    fn on_tick(&mut self) {
        self.capture.drain();
    }

    fn has_enough(&self) -> bool {
        self.is_winding_down || self.capture.is_over()
    }

    fn wind_down(&mut self) {
        self.is_winding_down = true;
        self.capture.disarm();
    }

    fn threads_run_natively(&self) -> bool {
        true
    }
}

impl<'s, 'a> ArmingTracer<'s, 'a> {
    pub(super) fn new(capture: &'s mut SnapCapture<'a>) -> Self {
        Self {
            capture,
            owners: HashMap::new(),
            resolving: HashMap::new(),
            given_up: HashSet::new(),
            is_winding_down: false,
        }
    }

    /// Arms what is new at a stop, and then decides how the thread goes on.
    fn handle(&mut self, pid: i32, tracee: Tracee, stop: ThreadStop) -> io::Result<Next> {
        let tid = tracee.0;
        let is_wanted = !self.is_winding_down && !self.given_up.contains(&pid);
        let armed = match stop {
            _ if !is_wanted => Ok(()),
            ThreadStop::Started => self.arm_new_program(pid),
            ThreadStop::Interrupted | ThreadStop::JobControl => self.adopt(pid, tid),
            // The parent may be gone by the child's own first stop.
            ThreadStop::Spawned(Some(child)) => match ProcStatus::of(child).number("Tgid") {
                Some(childs_pid) => self.adopt(childs_pid, child),
                None => Ok(()),
            },
            _ => Ok(()),
        };
        self.capture.keep_failure(armed);

        match stop {
            ThreadStop::Spawned(_) => Ok(run(0)),
            ThreadStop::Signal(signal) => self.on_signal(pid, tracee, signal),
            ThreadStop::Errand(end) => {
                let held_call = self.take_answer(pid, tid, end);
                self.go_on(pid, tracee, held_call)
            }
            _ if !is_wanted => self.leave(pid, tracee, 0),
            ThreadStop::JobControl => Ok(Next::Listen),
            ThreadStop::Interrupted => self.go_on(pid, tracee, None),
            ThreadStop::Started | ThreadStop::Syscall | ThreadStop::Turn => Ok(run(0)),
        }
    }

    fn on_signal(&mut self, pid: i32, tracee: Tracee, signal: i32) -> io::Result<Next> {
        let mut hold = None;
        if HOLD_SIGNALS.contains(&signal) {
            // The record of a hold was queued before its signal was sent.
            self.capture.drain();
            hold = self.capture.held.remove(&(tracee.0, signal));
        }
        // Only a BPF program makes the kernel send SIGSTOP in its own name.
        let is_ours = hold.is_some()
            || (signal == libc::SIGSTOP && tracee.signal_info()?.si_code == libc::SI_KERNEL);
        if signal != libc::SIGSTOP || is_ours {
            // An untraced thread would have slept through a signal that it ignores, so its system
            // call must not fail. With a handler, the kernel fails the call all the same.
            undo_spurious_eintr(tracee)?;
        }

        if is_ours {
            return self.go_on(pid, tracee, hold.flatten());
        }
        if signal == libc::SIGTRAP && self.step_back_from_moved_uprobe(pid, tracee)? {
            return self.go_on(pid, tracee, None);
        }
        if self.is_winding_down {
            return self.leave(pid, tracee, signal);
        }
        // A handler's frame would hide the failed call from us, so the thread makes it again
        // afterwards.
        take_back_refused_trace(tracee)?;
        Ok(run(signal))
    }

    /// Returns whether a thread has trapped at a uprobe's `int3` that its program has moved, and is
    /// now before it.
    fn step_back_from_moved_uprobe(&mut self, pid: i32, tracee: Tracee) -> io::Result<bool> {
        let Some(process) = self.capture.processes.get(&pid) else {
            return Ok(false);
        };
        let registers = tracee.registers()?;
        // An `int3` is one byte long, and its trap is sent in the kernel's name.
        let rip = registers.rip.wrapping_sub(1);
        if tracee.signal_info()?.si_code != libc::SI_KERNEL {
            return Ok(false);
        }
        let mended = process.mend_moved_code(tracee.0);
        if !mended.contains(&rip) {
            return Ok(false);
        }

        let warned = self.capture.tools.warn_once(
            "the program has moved its code away from lbr's uprobes, whose hits are missed from \
             there; `--engine software` follows it",
        );
        self.capture.keep_failure(warned);
        tracee.set_registers(&Registers { rip, ..registers })?;
        Ok(true)
    }

    /// Lets a thread that we have held go on, once it has run the resolvers that are due.
    fn go_on(&mut self, pid: i32, tracee: Tracee, held_call: Option<CallKey>) -> io::Result<Next> {
        if self.is_winding_down || self.given_up.contains(&pid) {
            return self.leave(pid, tracee, 0);
        }
        if let Some(refused) = take_back_refused_trace(tracee)? {
            return self.make_way_for_tracer(pid, tracee, refused);
        }

        let capture = &mut *self.capture;
        if let Some(process) = capture.processes.get_mut(&pid)
            && let Some((resolver, site)) = process.take_due_resolver(&mut capture.tools)
        {
            let stack_top = tracee.registers()?.rsp.wrapping_sub(STACK_MARGIN);
            match ProcessMemory::open(tracee.0)
                .and_then(|memory| Errand::call(&memory, resolver, stack_top))
            {
                Ok(errand) => {
                    self.resolving
                        .insert(tracee.0, RunningResolver { site, held_call });
                    return Ok(Next::Errand(errand));
                }
                Err(error) if tracee.was_killed() => return Err(error),
                Err(error) => {
                    capture.keep_failure(Err(Error::io("run an ifunc's resolver", error)))
                }
            }
        }
        if let Some(call) = held_call {
            capture.release_call(call);
        }
        Ok(run(0))
    }

    /// Arms the function that a resolver has picked. Returns the call at which its thread was held.
    fn take_answer(&mut self, pid: i32, tid: i32, end: ErrandEnd) -> Option<CallKey> {
        let RunningResolver { site, held_call } = self.resolving.remove(&tid)?;
        let capture = &mut *self.capture;
        let process = capture.processes.get_mut(&pid)?;
        let armed = match end {
            ErrandEnd::Done(function) if process.space.holds(function) => {
                process.arm_implementation(site, function, &mut capture.tools)
            }
            _ => {
                let name = &capture.tools.sites[site].name;
                capture.tools.warn_once(format!(
                    "the resolver of {name} named no function, so it is not armed"
                ))
            }
        };
        capture.keep_failure(armed);
        held_call
    }

    /// A thread has only one tracer, so lbr lets go of those that the program wants to trace.
    fn make_way_for_tracer(
        &mut self,
        pid: i32,
        tracee: Tracee,
        refused: RefusedTrace,
    ) -> io::Result<Next> {
        let text = match refused {
            RefusedTrace::OfItself => {
                "a process asked for another tracer, so it ran on untraced by lbr"
            }
            RefusedTrace::OfAnother => {
                "the program uses ptrace itself, so from there it ran on untraced by lbr"
            }
        };
        let warned = self.capture.tools.warn_once(text);
        self.capture.keep_failure(warned);
        self.capture.drain();

        if refused == RefusedTrace::OfItself {
            self.given_up.insert(pid);
            let released = self.release(pid);
            self.capture.keep_failure(released);
        } else {
            self.is_winding_down = true;
        }
        self.leave(pid, tracee, 0)
    }

    /// Lets go of a stopped thread, with `signal` unless that is 0.
    fn leave(&mut self, pid: i32, tracee: Tracee, signal: i32) -> io::Result<Next> {
        self.capture.tools.shared.forget_process(pid);
        let refused = take_back_refused_trace(tracee)?;

        // A hold from just before the probes went must be swallowed, or it could stop the target
        // for good.
        self.capture.drain();
        let status = ProcStatus::of(tracee.0);
        let is_held_by = |hold| {
            let may_be_ours =
                hold == libc::SIGSTOP || self.capture.held.contains_key(&(tracee.0, hold));
            may_be_ours && status.has_signal("SigPnd", hold) && !status.has_signal("SigBlk", hold)
        };
        if HOLD_SIGNALS.into_iter().any(is_held_by) {
            return Ok(if signal == 0 {
                Next::RunUndisturbed { pace: Pace::Free }
            } else {
                run(signal)
            });
        }

        let is_about_to_trace = refused.is_some() || stands_before_ptrace(&tracee.registers()?);
        let company = Company::All;
        Ok(if !self.is_winding_down {
            Next::Detach { signal }
        } else if is_about_to_trace && signal == 0 {
            // Its call can work only once the other threads are free.
            Next::LeaveLast { company }
        } else {
            Next::Leave { company, signal }
        })
    }

    /// Arms a new thread or process. Its own first stop and its parent's report may come in either
    /// order.
    fn adopt(&mut self, pid: i32, tid: i32) -> Result<()> {
        if self.owners.insert(tid, pid).is_some() {
            return Ok(());
        }
        let capture = &mut *self.capture;
        if let Some(process) = capture.processes.get_mut(&pid) {
            return process.add_thread(tid, &mut capture.tools);
        }

        let mut process = ArmedProcess::new(pid);
        process.add_thread(tid, &mut capture.tools)?;
        let parent = ProcStatus::of(tid).number("PPid").unwrap_or(0);
        let Some(known) = capture.processes.get(&parent) else {
            return arm(pid, process, true, capture);
        };

        // SAFETY: the call only compares two processes.
        let borrows_memory =
            unsafe { libc::syscall(libc::SYS_kcmp, pid, parent, KCMP_VM, 0usize, 0usize) } == 0;
        process.inherit(known, borrows_memory, &mut capture.tools)?;
        capture.processes.insert(pid, process);
        capture.tools.shared.trace_process(pid)
    }

    fn arm_new_program(&mut self, pid: i32) -> Result<()> {
        self.owners.insert(pid, pid);
        let mut process = ArmedProcess::new(pid);
        process.add_thread(pid, &mut self.capture.tools)?;
        arm(pid, process, false, self.capture)
    }

    fn remove(&mut self, tid: i32, exit: Option<ExitStatus>) -> Result<()> {
        let capture = &mut *self.capture;
        capture.held.retain(|&(held, _), _| held != tid);
        self.resolving.remove(&tid);
        self.given_up.remove(&tid);
        let Some(pid) = self.owners.remove(&tid) else {
            return Ok(());
        };
        if tid != pid {
            if let Some(process) = capture.processes.get_mut(&pid) {
                process.remove_thread(tid, &mut capture.tools)?;
            }
            return Ok(());
        }

        // The first thread is reported last, so the whole process has gone.
        capture.drain();
        if let Some(exit) = exit {
            capture.report_death(pid, exit)?;
        }
        self.release(pid)
    }

    fn release(&mut self, pid: i32) -> Result<()> {
        self.capture.tools.shared.forget_process(pid);
        match self.capture.processes.remove(&pid) {
            Some(process) => process.release(&mut self.capture.tools),
            None => Ok(()),
        }
    }
}

fn run(signal: i32) -> Next {
    Next::Run {
        pace: Pace::Free,
        signal,
    }
}

/// Arms a process that has a new program, or no traced parent to copy from.
fn arm(
    pid: i32,
    mut process: ArmedProcess,
    running: bool,
    capture: &mut SnapCapture<'_>,
) -> Result<()> {
    let kernel_breakpoints = capture
        .kernel
        .as_ref()
        .map_or(&[][..], |kernel| &kernel.breakpoints);
    process.arm_program(running, kernel_breakpoints, &mut capture.tools)?;
    capture.processes.insert(pid, process);
    capture.tools.shared.trace_process(pid)
}

/// If a thread's `ptrace` call has just failed because of us, puts the thread back before it.
fn take_back_refused_trace(tracee: Tracee) -> io::Result<Option<RefusedTrace>> {
    let registers = tracee.registers()?;
    if registers.orig_rax as i64 != libc::SYS_ptrace
        || registers.rax as i64 != -i64::from(libc::EPERM)
    {
        return Ok(None);
    }
    let refused = match registers.rdi as u32 {
        libc::PTRACE_TRACEME => RefusedTrace::OfItself,
        libc::PTRACE_ATTACH | libc::PTRACE_SEIZE
            if ProcStatus::of(registers.rsi as i32).is_traced_by_this_thread() =>
        {
            RefusedTrace::OfAnother
        }
        _ => return Ok(None),
    };
    let rip = registers.rip - SYSCALL_BYTES;
    tracee.set_registers(&Registers {
        rip,
        rax: libc::SYS_ptrace as u64,
        orig_rax: NO_SYSCALL,
        ..registers
    })?;
    Ok(Some(refused))
}

/// Whether a thread has been put back before its call: `syscall` left the address after itself in
/// `rcx`.
fn stands_before_ptrace(registers: &Registers) -> bool {
    registers.rax as i64 == libc::SYS_ptrace
        && registers.rcx == registers.rip.wrapping_add(SYSCALL_BYTES)
}
