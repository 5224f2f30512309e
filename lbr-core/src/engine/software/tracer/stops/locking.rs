//! `mlockall`, which would lock the engine's memory too, and count it against the program's limit.

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};

use super::StoppedThread;
use crate::engine::software::pages::PAGE;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::remote::process::SOME_ADDRESS;
use crate::linux::follower::Next;
use crate::linux::process::{MapsLine, ProcStatus};

/// From include/uapi/linux/capability.h.
const CAP_IPC_LOCK: u32 = 14;
/// The `uid_map` of the outermost user namespace (user_namespaces(7)).
const ALL_USER_IDS: [&str; 3] = ["0", "0", "4294967295"];

impl StoppedThread<'_, '_> {
    /// Locks the program's own mappings one by one. Returns `None` if the call can go to the kernel
    /// instead, because it is sure to fail or locks nothing that is mapped now.
    pub(super) fn lock_own_memory(&mut self, flags: i32) -> Attempt<Option<Next>> {
        let (tid, process) = (self.thread.tracee.0, &mut self.space.process);
        let is_valid = flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0;
        if !is_valid || !process.filters.allow(libc::SYS_mlockall, &[flags as u64]) {
            return Ok(None);
        }
        if flags & MCL_CURRENT == 0 {
            if flags & MCL_FUTURE != 0 {
                process.locks_future_memory = true;
            }
            return Ok(None);
        }

        let maps = process.memory.maps(tid)?;
        let is_own = |line: &MapsLine<'_>| !process.owns(line) && line.name != b"[vsyscall]";
        let own: Vec<_> = MapsLine::all(&maps)
            .filter(is_own)
            .map(|line| line.range)
            .collect();
        let own_bytes: u64 = own.iter().map(|range| range.end - range.start).sum();
        // What is too much without our memory fails with it in just the same way.
        if own_bytes > lock_limit(tid) {
            return Ok(None);
        }

        let (lock_one, each_flags) = match flags & MCL_ONFAULT {
            0 => (libc::SYS_mlock, 0),
            _ => (libc::SYS_mlock2, libc::MLOCK_ONFAULT),
        };
        let some_call = [SOME_ADDRESS, PAGE as u64, each_flags.into()];
        if !process.filters.allow(lock_one, &some_call) {
            let what = "locks all its memory, and its seccomp filter forbids mlock";
            return Ok(Some(self.refuse(what)?));
        }

        if flags & MCL_FUTURE != 0 {
            process.locks_future_memory = true;
            process.add_syscall(tid, libc::SYS_mlockall, &[(flags & !MCL_CURRENT) as u64]);
        }
        for range in own {
            let args = [range.start, range.end - range.start, each_flags.into()];
            process.add_syscall(tid, lock_one, &args);
        }
        Ok(Some(self.skip_syscall(0)?))
    }
}

/// How many bytes a thread may lock. The capability counts only in the outermost user namespace.
fn lock_limit(tid: i32) -> u64 {
    let user_ids = std::fs::read_to_string(format!("/proc/{tid}/uid_map")).unwrap_or_default();
    let is_outermost = user_ids.is_empty() || user_ids.split_whitespace().eq(ALL_USER_IDS);
    if is_outermost && ProcStatus::of(tid).bits("CapEff") & (1 << CAP_IPC_LOCK) != 0 {
        return u64::MAX;
    }

    let limits = std::fs::read_to_string(format!("/proc/{tid}/limits")).unwrap_or_default();
    for line in limits.lines() {
        if let Some(values) = line.strip_prefix("Max locked memory") {
            // The soft limit comes first. It is a number, or `unlimited`.
            let soft = values.split_whitespace().next().unwrap_or_default();
            return soft.parse().unwrap_or(u64::MAX);
        }
    }
    u64::MAX
}
