//! What keeps a process from being traced at all.

use std::os::unix::fs::MetadataExt;

use crate::capture::process::{ProcStatus, Registers, has_restartable_sequences};
use crate::{Error, ErrorKind, Result};

/// The code segment of 64-bit programs, from arch/x86/include/asm/segment.h.
const USER_CS_64: u64 = 0x33;

pub(super) fn is_64_bit(tid: i32, registers: &Registers) -> Result<()> {
    if registers.cs == USER_CS_64 {
        return Ok(());
    }
    let program = std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
    let cause = format!("{} is a 32-bit program, which lbr cannot trace", program.display());
    Err(Error::new(ErrorKind::Unsupported, cause).with_remedy("build it for x86-64, without -m32"))
}

/// Refuses a running thread that already uses what a launched program would be denied.
pub(super) fn can_attach(tid: i32, registers: &Registers, is_first_thread: bool) -> Result<()> {
    is_64_bit(tid, registers)?;
    let status = ProcStatus::of(tid);
    let what = if registers.gs_base != 0 {
        "uses the gs register, or is traced by another lbr"
    } else if status.field("x86_Thread_features").is_some_and(|features| features.contains("shstk")) {
        "runs with a shadow stack"
    } else if is_first_thread && has_restartable_sequences(tid) {
        "uses restartable sequences"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unsupported, format!("the software engine cannot attach: the process {what}"))
        .with_remedy("start it under lbr instead, or use --engine hardware"))
}

pub(super) fn lost_setuid(pid: i32) -> bool {
    let (Ok(program), Ok(process)) =
        (std::fs::metadata(format!("/proc/{pid}/exe")), std::fs::metadata(format!("/proc/{pid}")))
    else {
        return false;
    };
    program.mode() & libc::S_ISUID != 0 && program.uid() != process.uid()
}
