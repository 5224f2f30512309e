//! A thread that has stopped for the first time, and is not in any space yet.

use std::io;

use crate::engine::software::tracer::process::TracedProcess;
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
    pub(super) made_dumpable: bool,
    pub(super) must_leave: bool,
    /// It has begun to take our memory out of its process again.
    pub(super) is_cleaning_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArrivalOrigin {
    Spawned,
    Exec,
    Attached,
}

impl Arrival {
    /// For a child, which stands just after the instruction that made it. `None` if its filters
    /// forbid the call.
    pub(super) fn set_dumpable(&self, dumpable: bool) -> Option<Errand> {
        let (number, args) = (
            libc::SYS_prctl,
            [libc::PR_SET_DUMPABLE as u64, dumpable.into(), 0, 0, 0, 0],
        );
        let errand = Errand::Syscall {
            at: self.registers.rip.wrapping_sub(SYSCALL_BYTES),
            number,
            args,
        };
        self.heritage.filters.allow(number, args).then_some(errand)
    }
}
