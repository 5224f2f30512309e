//! `mlockall`, which would lock the engine's memory too, and count it against the program's limit.

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};

use super::StoppedThread;
use crate::engine::software::tracer::holdup::Attempt;
use crate::engine::software::tracer::process::ChoreSequel;
use crate::linux::follower::Next;
use crate::linux::process::{MapsLine, ProcStatus};

/// From include/uapi/linux/capability.h.
const CAP_IPC_LOCK: u32 = 14;

impl StoppedThread<'_, '_> {
    /// Locks the program's own mappings one by one, unless the call can go to the kernel.
    pub(super) fn lock_own_memory(&mut self, flags: i32) -> Attempt<Option<Next>> {
        let (tid, process) = (self.thread.tracee.0, &mut self.space.process);
        let is_valid = flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0;
        if !is_valid
            || !process
                .filters
                .allow(libc::SYS_mlockall, [flags as u64, 0, 0, 0, 0, 0])
        {
            return Ok(None);
        }
        if flags & MCL_CURRENT == 0 {
            process.locks_future_memory |= flags & MCL_FUTURE != 0;
            return Ok(None);
        }

        let maps = process.memory.maps(tid)?;
        let is_own = |line: &MapsLine<'_>| !process.owns(line) && line.name != b"[vsyscall]";
        let own: Vec<_> = MapsLine::all(&maps)
            .filter(is_own)
            .map(|line| line.range)
            .collect();
        // What is too much without our memory fails with it in just the same way.
        if own.iter().map(|range| range.end - range.start).sum::<u64>() > lock_limit(tid) {
            return Ok(None);
        }

        let (lock_one, each_flags) = match flags & MCL_ONFAULT {
            0 => (libc::SYS_mlock, 0),
            _ => (libc::SYS_mlock2, libc::MLOCK_ONFAULT),
        };
        if !process
            .filters
            .allow(lock_one, [1 << 30, 1 << 12, each_flags.into(), 0, 0, 0])
        {
            return self
                .refuse("locks all its memory, and its seccomp filter forbids mlock")
                .map(Some);
        }
        if flags & MCL_FUTURE != 0 {
            process.locks_future_memory = true;
            process.add_syscall(
                tid,
                libc::SYS_mlockall,
                &[(flags & !MCL_CURRENT) as u64],
                ChoreSequel::Nothing,
            );
        }
        for range in own {
            let args = [range.start, range.end - range.start, each_flags.into()];
            process.add_syscall(tid, lock_one, &args, ChoreSequel::Nothing);
        }
        self.skip_syscall(0).map(Some)
    }
}

/// How many bytes a thread may lock. The capability counts only in the outermost user namespace.
fn lock_limit(tid: i32) -> u64 {
    let user_ids = std::fs::read_to_string(format!("/proc/{tid}/uid_map")).unwrap_or_default();
    let is_outermost =
        user_ids.is_empty() || user_ids.split_whitespace().eq(["0", "0", "4294967295"]);
    if is_outermost && ProcStatus::of(tid).bits("CapEff") >> CAP_IPC_LOCK & 1 != 0 {
        return u64::MAX;
    }
    let limits = std::fs::read_to_string(format!("/proc/{tid}/limits")).unwrap_or_default();
    let soft = limits.lines().find_map(|line| {
        line.strip_prefix("Max locked memory")?
            .split_whitespace()
            .next()
    });
    soft.and_then(|bytes| bytes.parse().ok())
        .unwrap_or(u64::MAX)
}
