//! What the tracer knows of one thread between its stops.

mod delivery;
mod dispatch;
mod heritage;

pub(super) use delivery::{FAULT_ADDRESS, SignalAction, SignalDelivery, action, is_raised};
pub(super) use dispatch::{MODE_OFF, MODE_ON, PR_SET_SYSCALL_USER_DISPATCH, SyscallDispatch};
pub(super) use heritage::{Heritage, HeritageTickets};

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
    /// The signal frames that interrupted an instruction whose probe had fired: their address, and
    /// its.
    pub(crate) probed_frames: Vec<(u64, u64)>,
    /// The last of those instructions, to which its handler may come back by another way than
    /// `sigreturn`.
    pub(crate) detour: u64,
}

/// What a thread was last resumed for.
#[derive(Clone, Copy)]
pub(crate) enum ThreadPhase {
    Running,
    /// To make a system call whose result we need.
    EnteringSyscall(PendingSyscall),
    InSyscall(PendingSyscall),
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

/// Where the work on a stopped thread goes on after a [`Holdup`].
#[derive(Clone, Copy)]
pub(crate) enum StopTask {
    /// Deal with the exit that it took to the gate.
    Trap,
    /// Look at the system call that it stands before, whose copy in the cache is at `instruction`.
    Syscall {
        instruction: u64,
    },
    /// Have it make that call.
    MakeSyscall {
        instruction: u64,
        phase: ThreadPhase,
    },
    /// Take it out of the cache, and send it in afresh.
    Enter,
    /// Have it make a call while the others of its process are held.
    Solo,
    Deliver(SignalDelivery),
    Release(Farewell),
}

impl TracedThread {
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
    Sigreturn {
        pc: u64,
        context: u64,
    },
    CodeChanged(ChangedMemory),
    Spawn {
        ticket: u64,
    },
    /// An `execve` that works is never over, and the thread's counts then end `after` it.
    Solo {
        after: u64,
    },
    OpenForWriting,
}

/// How a thread is being let go.
#[derive(Clone, Copy)]
pub(crate) struct Farewell {
    pub(crate) manner: ReleaseManner,
    /// It has been given its last chores.
    pub(crate) has_chores: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum ReleaseManner {
    /// With the rest of its process, or with all threads if the capture is over.
    Together,
    /// Now, while its process is traced on.
    Alone,
    /// After those that it is about to trace, since a thread has only one tracer.
    After(Company),
}
