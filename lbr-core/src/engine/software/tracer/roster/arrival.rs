//! A thread that has stopped for the first time, and is not in any space yet.

use std::io;

use crate::engine::software::remote::abi::all_arguments;
use crate::engine::software::remote::process::TracedProcess;
use crate::engine::software::tracer::thread::{Heritage, SyscallDispatch};
use crate::linux::follower::Errand;
use crate::linux::process::{Registers, SYSCALL_BYTES, Tracee};
use crate::model::ThreadId;

pub(super) struct Arrival {
    pub(super) id: ThreadId,
    pub(super) tracee: Tracee,
    pub(super) registers: Registers,
    pub(super) origin: ArrivalOrigin,
    pub(super) heritage: Heritage,
    /// The process for which it is building a space.
    pub(super) process: Option<io::Result<TracedProcess>>,
    pub(super) dispatch: Option<SyscallDispatch>,
    /// Its process was made dumpable so that its memory could be opened, which must be undone.
    pub(super) made_dumpable: bool,
    /// It is to be let go, and not traced.
    pub(super) must_leave: bool,
    /// It has begun to take our memory out of its process again.
    pub(super) is_cleaning_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ArrivalOrigin {
    /// A traced thread has made it.
    Spawned,
    /// It has started a program.
    Exec,
    /// It was running before lbr came.
    Attached,
}

impl Arrival {
    /// The errand that makes a child's process dumpable or not; `None` if its filters forbid it.
    pub(super) fn set_dumpable(&self, dumpable: bool) -> Option<Errand> {
        let number = libc::SYS_prctl;
        let args = all_arguments(&[libc::PR_SET_DUMPABLE as u64, dumpable.into()]);
        if !self.heritage.filters.allow(number, &args) {
            return None;
        }
        // It stands just after the instruction that made it.
        let at = self.registers.rip.wrapping_sub(SYSCALL_BYTES);
        Some(Errand::Syscall { at, number, args })
    }
}
