//! Taking hold of a running process.

use std::collections::HashSet;

use crate::capture::process::{
    ProcStatus, Registers, Tracee, attach_error, has_restartable_sequences, threads_of,
};
use crate::{Error, ErrorKind, Result};

/// Seizes and interrupts every thread, and returns their ids. Those that they make from now on follow by themselves.
pub(super) fn seize_all(pid: i32, options: i32) -> Result<HashSet<i32>> {
    let (mut seized, mut tried) = (HashSet::new(), HashSet::new());
    let mut first_error = None;
    loop {
        let new: Vec<_> = threads_of(pid).into_iter().filter(|&tid| tried.insert(tid)).collect();
        if new.is_empty() {
            break;
        }
        for tracee in new.into_iter().map(Tracee) {
            // One fails if it has just ended, or is ours already because a seized thread made it.
            match tracee.seize(options).and_then(|()| tracee.interrupt()) {
                Ok(()) => _ = seized.insert(tracee.0),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
    }
    if seized.is_empty() {
        return Err(attach_error(pid, first_error.unwrap_or(std::io::Error::from_raw_os_error(libc::ESRCH))));
    }
    Ok(seized)
}

/// Refuses a thread that already uses what a launched program would be denied.
pub(super) fn check(tid: i32, status: &ProcStatus, registers: &Registers, whole_process: bool) -> Result<()> {
    let own_filters = ProcStatus::of(std::process::id() as i32);
    let filters =
        |status: &ProcStatus| status.field("Seccomp_filters").and_then(|count| count.parse::<u32>().ok());
    let what = if registers.gs_base != 0 {
        "uses the gs register, or is traced by another lbr"
    } else if status.field("x86_Thread_features").is_some_and(|features| features.contains("shstk")) {
        "runs with a shadow stack"
    } else if status.field("Seccomp") == Some("1") || filters(status) > filters(&own_filters) {
        "has a seccomp filter, which may forbid what lbr needs"
    } else if whole_process && has_restartable_sequences(tid) {
        "uses restartable sequences"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unsupported, format!("the software engine cannot attach: the process {what}"))
        .with_remedy("start it under lbr instead, or use --engine hardware"))
}
