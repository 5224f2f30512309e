//! Why translated code gives control to the host.
//!
//! Each exit is a stub that puts its id in the thread's `exit` slot, and jumps to the host's
//! *gate*.

use super::mutable_units::UnitId;
use super::state::Boundary;

/// What the `exit` slot holds once a thread has reached its options' `leave_at`. No arena has an
/// exit with this id.
pub(crate) const EXIT_LEFT: u32 = 0xff;

#[derive(Debug, Clone, Copy)]
pub(crate) struct CacheExit {
    pub(crate) reason: ExitReason,
    pub(crate) at: Boundary,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExitReason {
    /// The next instruction has no translation that can be jumped to.
    Untranslated,
    /// The stream must be emptied.
    StreamFull,
    /// The host wants to see this system call. It can then be run at `instruction`, with the
    /// program's registers.
    Syscall { instruction: u64 },
    /// Mutable code has changed since this unit was made from it.
    Stale { unit: UnitId },
    /// Other code has, which only a host that has all of it verified gets to know.
    Replaced,
    /// The next bytes are no instruction that we know.
    Undecodable,
    /// The next instruction cannot be run under translation.
    Refused(Refusal),
}

/// Something that the program does and translated code cannot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    UsesGs,
    FarTransfer,
    /// Only for a host that asks for it.
    EntersKernel,
}

impl Refusal {
    /// Completes "the program ...".
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::UsesGs => "uses the gs register, which the software engine needs for itself",
            Self::FarTransfer => "makes a far transfer or a 32-bit system call",
            Self::EntersKernel => "makes a system call or traps",
        }
    }
}
