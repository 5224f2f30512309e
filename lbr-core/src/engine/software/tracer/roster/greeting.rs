//! Finding out where a thread at its first stop comes from, and whether it can be traced at all.

use std::io;
use std::os::unix::fs::MetadataExt;

use super::SoftwareTracer;
use super::arrival::{Arrival, ArrivalOrigin};
use crate::engine::software::remote::abi::{USER_CS_64, clone_flags};
use crate::engine::software::tracer::thread::{Heritage, SyscallDispatch};
use crate::linux::follower::ThreadStop;
use crate::linux::process::{
    ProcStatus, ProcessMemory, Registers, Tracee, has_restartable_sequences,
};
use crate::model::ThreadId;
use crate::{Error, ErrorKind, Result};

impl SoftwareTracer<'_> {
    pub(super) fn greet(
        &mut self,
        pid: i32,
        tracee: Tracee,
        stop: ThreadStop,
    ) -> io::Result<Arrival> {
        let registers = tracee.registers()?;
        let mut arrival = Arrival {
            id: ThreadId {
                pid: pid as u32,
                tid: tracee.0 as u32,
            },
            tracee,
            registers,
            origin: ArrivalOrigin::Attached,
            heritage: Heritage::default(),
            process: None,
            dispatch: None,
            made_dumpable: false,
            must_leave: false,
            is_cleaning_up: false,
        };

        if stop == ThreadStop::Started {
            self.greet_program(&mut arrival);
        } else if let Some(heritage) = self.tickets.claim(registers.gs_base) {
            arrival.registers.gs_base = 0;
            tracee.set_registers(&arrival.registers)?;
            arrival.origin = ArrivalOrigin::Spawned;
            arrival.heritage = heritage;
        } else {
            self.greet_attached(&mut arrival);
        }
        Ok(arrival)
    }

    /// A process is at the first instruction of a new program.
    fn greet_program(&mut self, arrival: &mut Arrival) {
        let (pid, output) = (arrival.tracee.0, &mut self.capture.output);
        arrival.origin = ArrivalOrigin::Exec;
        arrival.heritage = self.kept_through_exec.remove(&pid).unwrap_or_default();
        arrival.heritage.ignores_sigtrap |= ProcStatus::of(pid).has_signal("SigIgn", libc::SIGTRAP);

        let is_the_command = self.is_launching;
        self.is_launching = false;
        if let Err(error) = check_64_bit(pid, &arrival.registers) {
            output.note_failure(error);
            arrival.must_leave = true;
            if is_the_command {
                // SAFETY: our own child, which has not run an instruction of the program.
                unsafe { libc::kill(pid, libc::SIGKILL) };
            }
        } else if lost_setuid(pid) {
            output
                .warn("a setuid program runs without its privilege while it is traced".to_owned());
        }
    }

    /// A thread has no ticket, so it was made before lbr came.
    fn greet_attached(&mut self, arrival: &mut Arrival) {
        let (pid, tid, registers) = (arrival.id.pid as i32, arrival.tracee.0, &arrival.registers);
        arrival.dispatch = SyscallDispatch::take_over(arrival.tracee);
        arrival.heritage.keeps_rseq = true;
        arrival.heritage.ignores_sigtrap = ProcStatus::of(tid).has_signal("SigIgn", libc::SIGTRAP);

        if !self.capture.roots.contains(&pid) {
            // Its parent began to make it before we came. A copy may yet hold what we have mapped
            // since.
            arrival.must_leave = true;
            let parent = ProcStatus::of(tid).number("PPid");
            arrival.heritage.parent = parent.and_then(|parent| self.space_of(parent));
            let is_a_copy = ProcessMemory::open(tid).is_ok_and(|memory| {
                let flags = clone_flags(registers.orig_rax as i64, registers, &memory);
                flags & libc::CLONE_VM as u64 == 0
            });
            // Nothing must be taken out of memory that it may share with the root.
            arrival.is_cleaning_up = !is_a_copy;
        } else if !self.capture.output.is_over
            && let Err(error) = check_attachable(tid, registers, self.space_of(pid).is_none())
        {
            self.capture.output.fail(error);
        }
    }
}

/// The path of the program that a thread runs, for a message.
pub(super) fn program_of(tid: i32) -> String {
    let path = std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
    path.display().to_string()
}

fn check_64_bit(tid: i32, registers: &Registers) -> Result<()> {
    if registers.cs == USER_CS_64 {
        return Ok(());
    }
    let program = program_of(tid);
    let cause = format!("{program} is a 32-bit program, which lbr cannot trace");
    Err(Error::new(ErrorKind::Unsupported, cause).with_remedy("build it for x86-64, without -m32"))
}

/// Refuses a running thread that already uses what a launched program would be denied.
fn check_attachable(tid: i32, registers: &Registers, is_first_thread: bool) -> Result<()> {
    check_64_bit(tid, registers)?;
    let status = ProcStatus::of(tid);
    let features = status.field("x86_Thread_features").unwrap_or_default();

    let what = if registers.gs_base != 0 {
        "uses the gs register, or is traced by another lbr"
    } else if features.contains("shstk") {
        "runs with a shadow stack"
    } else if is_first_thread && has_restartable_sequences(tid) {
        "uses restartable sequences"
    } else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::Unsupported,
        format!("the software engine cannot attach: the process {what}"),
    )
    .with_remedy("start it under lbr instead, or use --engine hardware"))
}

/// Whether a setuid program runs as another user than its owner, as it does under ptrace
/// (execve(2)).
fn lost_setuid(pid: i32) -> bool {
    let Ok(program) = std::fs::metadata(format!("/proc/{pid}/exe")) else {
        return false;
    };
    let Ok(process) = std::fs::metadata(format!("/proc/{pid}")) else {
        return false;
    };
    program.mode() & libc::S_ISUID != 0 && program.uid() != process.uid()
}
