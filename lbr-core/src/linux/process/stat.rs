//! What `/proc/PID/task/TID/stat` says of a thread. It is much quicker to read than the status.

use std::fs::File;
use std::io::Read;

// Fields of proc_pid_stat(5), counted from the one after the name.
const STATE_FIELD: usize = 0;
const FLAGS_FIELD: usize = 6;
const START_FIELD: usize = 19;

// From include/linux/sched.h.
const PF_EXITING: u64 = 0x4;
const PF_IO_WORKER: u64 = 0x10;
const PF_USER_WORKER: u64 = 0x4000;

/// The fields that we need come long before this.
const MOST_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ThreadStat {
    state: char,
    flags: u64,
    /// When it began, in clock ticks since the boot. It tells apart threads that had one id.
    pub(crate) start_ticks: u64,
}

impl ThreadStat {
    /// `None` if the process has no such thread.
    pub(crate) fn of(pid: i32, tid: i32) -> Option<Self> {
        let mut file = File::open(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
        let mut bytes = [0; MOST_BYTES];
        let len = file.read(&mut bytes).ok()?;
        Self::parse(&String::from_utf8_lossy(&bytes[..len]))
    }

    fn parse(text: &str) -> Option<Self> {
        // The name may hold parentheses of its own.
        let (_, rest) = text.rsplit_once(')')?;
        let field = |index| rest.split_ascii_whitespace().nth(index);
        Some(Self {
            state: field(STATE_FIELD)?.chars().next()?,
            flags: field(FLAGS_FIELD)?.parse().ok()?,
            start_ticks: field(START_FIELD)?.parse().ok()?,
        })
    }

    /// Whether it is on a CPU, or waiting for one.
    pub(crate) fn is_running(&self) -> bool {
        self.state == 'R'
    }

    /// Whether it is in a wait that only a fatal signal can end, as a parent in `vfork` is.
    pub(crate) fn is_in_deep_sleep(&self) -> bool {
        self.state == 'D'
    }

    /// Whether it has begun to end, or has ended.
    pub(crate) fn is_ending(&self) -> bool {
        self.flags & PF_EXITING != 0
    }

    /// Whether it runs only kernel code on its process's behalf, as the workers of io_uring and
    /// vhost do.
    pub(crate) fn is_kernel_worker(&self) -> bool {
        self.flags & (PF_IO_WORKER | PF_USER_WORKER) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_other_fields() {
        let text = "7 (a) S (b) R 1 7 7 0 -1 4194320 90 0 0 0 3 1 0 0 20 0 2 0 4711 8 9\n";
        let stat = ThreadStat::parse(text).unwrap();
        assert_eq!(stat.start_ticks, 4711);
        assert!(stat.is_running() && stat.is_kernel_worker());
    }
}
