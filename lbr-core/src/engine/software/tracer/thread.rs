//! One traced thread, and what each of its stops leads to.

use super::dispatch::Dispatch;
use super::halt::{Attempt, Halt};
use super::release::Farewell;
use super::session::Session;
use super::signals::Delivery;
use super::space::Space;
use super::syscalls::Pending;
use super::trail::Trail;
use crate::engine::software::area::{Gprs, ThreadArea};
use crate::engine::software::translator::Boundary;
use crate::linux::follower::{ErrandEnd, Next, Pace, ThreadStop};
use crate::linux::process::{Registers, Tracee};
use crate::model::ThreadId;
use crate::{Error, ErrorKind};

pub(super) type SpaceId = u64;

pub(super) struct Thread {
    pub(super) id: ThreadId,
    pub(super) tracee: Tracee,
    pub(super) space: SpaceId,
    pub(super) area: ThreadArea,
    pub(super) trail: Trail,
    /// While it is stopped, its registers as they are to be. They are written when it goes on.
    pub(super) registers: Registers,
    pub(super) phase: Phase,
    /// Set while the work on its stop is unfinished.
    pub(super) task: Option<Task>,
    /// Set while it is out of the cache: its registers are the program's, and its cursor is in its
    /// slot.
    pub(super) out: Option<Boundary>,
    /// It must leave the cache as soon as it can.
    pub(super) recalled: bool,
    /// The work on it has failed once, and it is being let go. If that fails too, it cannot be.
    pub(super) has_failed: bool,
    pub(super) dispatch: Option<Dispatch>,
    /// The signal frames that interrupted an instruction whose probe had fired: their address, and
    /// its.
    pub(super) probed_frames: Vec<(u64, u64)>,
    /// The last of those instructions, to which its handler may come back by another way than
    /// `sigreturn`.
    pub(super) detour: u64,
}

/// What a thread was last resumed for.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Running,
    /// To make a system call whose result we need.
    EnteringSyscall(Pending),
    InSyscall(Pending),
    /// To take a signal.
    Delivering,
    /// To run one instruction natively, which should fault.
    Faulting {
        undecodable: bool,
    },
    /// To step out of a sequence, and to the instruction after its probe if it was last seen at
    /// this address.
    Stepping {
        past_probe: Option<u64>,
    },
}

/// Where the work on a stopped thread goes on after a [`Halt`].
#[derive(Clone, Copy)]
pub(super) enum Task {
    /// Deal with the exit that it took to the gate.
    Trap,
    /// Look at the system call that it stands before, whose copy in the cache is at `instruction`.
    Syscall {
        instruction: u64,
    },
    /// Have it make that call.
    MakeSyscall {
        instruction: u64,
        phase: Phase,
    },
    /// Take it out of the cache, and send it in afresh.
    Enter,
    /// Have it make a call while the others of its process are held.
    Solo,
    Deliver(Delivery),
    Release(Farewell),
}

impl Thread {
    pub(super) fn is_in_native_call(&self) -> bool {
        matches!(
            self.phase,
            Phase::InSyscall(Pending::Spawn { .. } | Pending::Solo { .. })
        )
    }
}

/// A stopped thread, with all that handling its stop can touch.
pub(super) struct Stopped<'a, 's> {
    pub(super) session: &'a mut Session<'s>,
    pub(super) space: &'a mut Space,
    pub(super) thread: &'a mut Thread,
}

impl Stopped<'_, '_> {
    pub(super) fn serve(&mut self, stop: ThreadStop) -> Next {
        let mut result = self.on_stop(stop);
        loop {
            match result {
                Ok(next) => {
                    self.thread.task = None;
                    return next;
                }
                Err(Halt::Errand(errand)) => return Next::Errand(errand),
                Err(Halt::Wait) => return Next::Wait,
                Err(Halt::Failed(_)) if self.thread.tracee.was_killed() => return Next::Dying,
                Err(Halt::Failed(error)) => self.let_process_go(Some(error)),
            }
            if std::mem::replace(&mut self.thread.has_failed, true) {
                // SAFETY: a thread that we trace. Its own registers are lost, so it must not run
                // on.
                unsafe { libc::kill(self.thread.tracee.0, libc::SIGKILL) };
                return Next::Dying;
            }
            result = self.pursue(Task::Enter);
        }
    }

    fn on_stop(&mut self, stop: ThreadStop) -> Attempt<Next> {
        match stop {
            ThreadStop::Signal(signal) => self.on_signal(signal),
            ThreadStop::Syscall => self.on_syscall_stop(),
            ThreadStop::Spawned(_) => self.on_spawned(),
            ThreadStop::Interrupted | ThreadStop::JobControl | ThreadStop::Started => {
                self.on_interrupt(stop == ThreadStop::JobControl)
            }
            ThreadStop::Errand(end) => {
                self.on_errand_end(end)?;
                self.pursue(self.thread.task.unwrap_or(Task::Enter))
            }
            ThreadStop::Turn => self.pursue(self.thread.task.unwrap_or(Task::Enter)),
        }
    }

    /// Works on `task`, and remembers it in case that halts.
    pub(super) fn pursue(&mut self, task: Task) -> Attempt<Next> {
        self.thread.task = Some(task);
        match task {
            Task::Trap => self.on_trap(),
            Task::Syscall { instruction } => self.on_syscall(instruction),
            Task::MakeSyscall { instruction, phase } => {
                self.finish_chores()?;
                self.run_in_cache(
                    Registers {
                        rip: instruction,
                        ..self.thread.registers
                    },
                    phase,
                )
            }
            Task::Enter => self.enter(),
            Task::Solo => self.make_solo_call(),
            Task::Deliver(delivery) => self.deliver(delivery),
            Task::Release(farewell) => self.go_on_releasing(farewell),
        }
    }

    fn on_errand_end(&mut self, end: ErrandEnd) -> Attempt {
        if !matches!(self.thread.phase, Phase::Stepping { .. }) {
            self.space.process.on_errand_end(self.thread.tracee.0, end);
            return Ok(());
        }
        self.thread.phase = Phase::Running;
        self.load_registers()?;
        if end == ErrandEnd::Failed
            && self.is_busy(self.thread.registers.rip)
            && !self.skip_unreadable_caller()?
        {
            return Err(overwritten().into());
        }
        Ok(())
    }

    /// It was interrupted or, with `by_job_control`, stopped.
    fn on_interrupt(&mut self, by_job_control: bool) -> Attempt<Next> {
        self.load_registers()?;
        if by_job_control && self.space.soloist == Some(self.thread.id) {
            // The threads that are held for its call must stop too. It makes the call anew when it
            // is continued.
            return self.pursue(Task::Enter);
        }
        if !self.must_come_out() {
            return Ok(if by_job_control {
                Next::Listen
            } else {
                self.resume(0)
            });
        }
        let has_trapped =
            self.routine_offset(self.thread.registers.rip) == self.session.routines.gate.trapped();
        if has_trapped || self.thread.out.is_some() {
            return Ok(Next::RunUndisturbed { pace: self.pace() });
        }
        self.pursue(Task::Enter)
    }

    /// It is at its last stop, perhaps in the middle of an errand, whose registers are not its own.
    pub(super) fn on_exiting(&mut self) {
        let has_own_registers =
            self.thread.task.is_none() || matches!(self.thread.phase, Phase::Stepping { .. });
        if self.thread.out.is_none() && (!has_own_registers || self.load_registers().is_ok()) {
            // What cannot be recovered is left out.
            let _ = self.take_out();
        }
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.session.output.is_over || self.space.is_leaving
    }

    pub(super) fn must_come_out(&self) -> bool {
        self.thread.recalled || self.is_leaving()
    }

    /// It is out, so it runs no void translation.
    pub(super) fn note_return(&mut self) {
        self.space.recalled -= usize::from(std::mem::take(&mut self.thread.recalled));
    }

    pub(super) fn finish_chores(&self) -> Attempt {
        self.space.process.finish_chores(self.thread.tracee.0)
    }

    /// Lets it go on as it was, delivering `signal` unless that is 0.
    pub(super) fn resume(&self, signal: i32) -> Next {
        if self.thread.recalled {
            // This fails only if the thread has been killed.
            let _ = self.thread.tracee.interrupt();
        }
        Next::Run {
            pace: self.pace(),
            signal,
        }
    }

    fn pace(&self) -> Pace {
        match self.thread.phase {
            Phase::EnteringSyscall(_) | Phase::InSyscall(_) => Pace::ToSyscall,
            Phase::Delivering | Phase::Faulting { .. } => Pace::Step,
            Phase::Running | Phase::Stepping { .. } => Pace::Free,
        }
    }
}

pub(super) fn overwritten() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the program has overwritten lbr's memory",
    )
    .with_remedy("use --engine hardware")
}

pub(super) fn with_gprs<T>(registers: &mut Registers, change: impl FnOnce(&mut Gprs) -> T) -> T {
    let Registers {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        ..
    } = registers;
    let fields = [
        rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
    ];
    let mut gprs = fields.each_ref().map(|field| **field);
    let result = change(&mut gprs);
    for (field, value) in fields.into_iter().zip(gprs) {
        *field = value;
    }
    result
}
