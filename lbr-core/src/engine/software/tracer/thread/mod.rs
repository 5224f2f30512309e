//! What the tracer knows of one thread between its stops.

mod delivery;
mod dispatch;
mod heritage;
mod symptoms;

pub(super) use delivery::SignalDelivery;
pub(super) use dispatch::{MODE_OFF, MODE_ON, PR_SET_SYSCALL_USER_DISPATCH, SyscallDispatch};
pub(super) use heritage::{Heritage, HeritageTickets};
pub(super) use symptoms::{HandledFault, SymptomState, WatchedCall};

use super::space::SpaceId;
use super::trail::BranchTrail;
use crate::engine::software::area::ThreadArea;
use crate::engine::software::memory_calls::ChangedMemory;
use crate::engine::software::translator::Boundary;
use crate::linux::follower::Company;
use crate::linux::process::{Registers, Tracee};
use crate::model::ThreadId;

pub(crate) struct TracedThread {
    pub(crate) id: ThreadId,
    pub(crate) tracee: Tracee,
    pub(crate) space: SpaceId,
    pub(crate) area: ThreadArea,
    pub(crate) trail: BranchTrail,
    /// While it is stopped, its registers as they are to be. They are written when it goes on.
    pub(crate) registers: Registers,
    pub(crate) phase: ThreadPhase,
    /// Set while the work on its stop is unfinished.
    pub(crate) task: Option<StopTask>,
    /// Set while it is out of the cache: its registers are the program's, and its cursor is in its
    /// slot.
    pub(crate) out: Option<Boundary>,
    /// It must leave the cache as soon as it can.
    pub(crate) recalled: bool,
    /// The work on it has failed once, and it is being let go. If that fails too, it cannot be.
    pub(crate) has_failed: bool,
    pub(crate) dispatch: Option<SyscallDispatch>,
    /// Handlers that have interrupted an instruction whose probe had fired, oldest first.
    pub(crate) probed_frames: Vec<ProbedFrame>,
    /// The last instruction that was so interrupted. Its handler may come back to it by a *detour*:
    /// another way than `sigreturn`, as Go's does.
    pub(crate) detour: u64,
    pub(crate) symptoms: SymptomState,
}

/// A signal frame, on the return from which a probe must not fire again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ProbedFrame {
    /// The address of the frame's `ucontext_t`.
    pub(crate) context: u64,
    /// The instruction that was interrupted.
    pub(crate) pc: u64,
}

/// What a thread was last resumed for.
#[derive(Clone, Copy)]
pub(crate) enum ThreadPhase {
    /// To run in the cache.
    Running,
    /// To make a system call whose result we need.
    EnteringSyscall(PendingSyscall),
    /// To finish that call, which it has entered.
    InSyscall(PendingSyscall),
    /// To take a signal, and stop at the first instruction of its handler.
    Delivering,
    /// To run one instruction natively, which should fault.
    Faulting(FaultCause),
    /// To step out of a sequence of translated code.
    Stepping {
        /// Set if it must also run the instruction after a probe: where it was last seen.
        past_probe: Option<u64>,
    },
}

/// Why an instruction has no translation.
#[derive(Clone, Copy)]
pub(crate) enum FaultCause {
    /// No executable memory lies there, or where it branches to.
    NoCode,
    /// The translator could not decode it. If the CPU can, the process is let go.
    Undecodable,
}

/// The work on a stopped thread, which is taken up again after a holdup.
#[derive(Clone, Copy)]
pub(crate) enum StopTask {
    /// Deal with the exit that it took to the gate.
    Trap,
    /// Look at the system call that it stands before, whose copy in the cache is at `instruction`.
    Syscall { instruction: u64 },
    /// Have it make that call.
    MakeSyscall {
        instruction: u64,
        phase: ThreadPhase,
    },
    /// Take it out of the cache, and send it in afresh.
    Enter,
    /// Have it make a call while the others of its process are held.
    Solo,
    /// Take it out of the cache, and let a signal through.
    Deliver(SignalDelivery),
    /// Take it out of the cache, and report its write to what these debug registers watch.
    Watch { registers: u8 },
    /// Let it go.
    Release(Farewell),
}

impl TracedThread {
    /// Whether it is in a system call that it has made from outside the cache.
    pub(crate) fn is_in_native_call(&self) -> bool {
        matches!(
            self.phase,
            ThreadPhase::InSyscall(PendingSyscall::Spawn { .. } | PendingSyscall::Solo { .. })
        )
    }
}

/// What to do when a system call is over.
#[derive(Clone, Copy)]
pub(crate) enum PendingSyscall {
    /// The `sigreturn` at `pc`, from the signal frame at `context`.
    Sigreturn { pc: u64, context: u64 },
    /// A call that may unmap or change code.
    CodeChanged(ChangedMemory),
    /// A call that makes a thread or a process, for which this ticket was issued.
    Spawn { ticket: u64 },
    /// A call for which the other threads are held. If it is an `execve` that works it is never
    /// over, and the thread's counts end at the address `after` it.
    Solo { after: u64 },
    /// A call that opens a file through which code may be changed.
    OpenForWriting,
    /// A call that matters only as a [`WatchedCall`].
    Watched,
}

/// How a thread is being let go.
#[derive(Clone, Copy)]
pub(crate) struct Farewell {
    pub(crate) manner: ReleaseManner,
    /// It has been given its last chores.
    pub(crate) has_chores: bool,
}

/// When a thread is let go.
#[derive(Clone, Copy)]
pub(crate) enum ReleaseManner {
    /// With the rest of its process, or with all threads if the capture is over.
    Together,
    /// Now, while its process is traced on.
    Alone,
    /// After those that it is about to trace, since a thread has only one tracer.
    After(Company),
}
