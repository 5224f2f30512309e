//! Starting, stopping and inspecting processes, for both engines.

mod launch;
mod maps;
mod memory;
mod ptrace;
mod waker;

pub(crate) use launch::Launched;
pub(crate) use maps::{MapsLine, ModuleFinder, has_restartable_sequences, read_maps};
pub(crate) use memory::Memory;
pub(crate) use ptrace::{Registers, Status, Tracee, attach_error, wait_for_any};
pub(crate) use waker::{with_waker, with_waker_here};

use std::fs;
use std::sync::Arc;

/// The threads of a process, or none if it has gone.
pub(crate) fn threads_of(pid: i32) -> Vec<i32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect()
}

/// A thread's name.
pub(crate) fn comm_of(tid: i32) -> Option<Arc<str>> {
    let name = fs::read(format!("/proc/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into())
}

/// An entry of a process's auxiliary vector, such as `AT_ENTRY`.
pub(crate) fn auxiliary_value(pid: i32, key: u64) -> Option<u64> {
    let vector = fs::read(format!("/proc/{pid}/auxv")).ok()?;
    let words: Vec<u64> = vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
    words.as_chunks().0.iter().find_map(|&[found, value]| (found == key).then_some(value))
}

/// The text of `/proc/TID/status`.
pub(crate) struct ProcStatus(String);

impl ProcStatus {
    pub(crate) fn of(tid: i32) -> Self {
        let text = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
        Self(String::from_utf8_lossy(&text).into_owned())
    }

    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    /// Whether a signal set such as `SigCgt` holds `signal`.
    pub(crate) fn has_signal(&self, set: &str, signal: i32) -> bool {
        let bits = self.field(set).and_then(|bits| u64::from_str_radix(bits, 16).ok());
        bits.is_some_and(|bits| bits >> (signal - 1) & 1 != 0)
    }
}

/// Lets this process open as many files and events as its hard limit allows. Call it after forking a command, which
/// should keep its own limit.
pub(crate) fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// The time by `CLOCK_MONOTONIC`, which BPF and perf use too.
pub(crate) fn monotonic_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
