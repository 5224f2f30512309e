//! Making a stopped thread do things for us, unseen by its program.

use std::io;

use super::super::area::Gprs;
use super::gate::SIGTRAP_BIT;
use crate::capture::process::{MapsLine, Memory, Registers, Status, Tracee};
use crate::model::ThreadId;
use crate::{Error, ErrorKind};

/// Why handling a stop could not go on.
#[derive(Debug)]
pub(super) enum Fault {
    /// The thread was killed, which `wait` reports next.
    Gone,
    Failed(Error),
}

pub(super) type Fallible<T = ()> = Result<T, Fault>;

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH | libc::ECHILD) => Self::Gone,
            _ => Self::Failed(Error::io("control the traced program", error)),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) fn with_gprs<T>(registers: &mut Registers, change: impl FnOnce(&mut Gprs) -> T) -> T {
    let Registers { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15, .. } =
        registers;
    let fields = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
    let mut gprs = fields.each_ref().map(|field| **field);
    let result = change(&mut gprs);
    fields.into_iter().zip(gprs).for_each(|(field, value)| *field = value);
    result
}

/// The address of a `syscall` instruction in a process.
pub(super) fn find_syscall(maps: &[u8], memory: &Memory) -> Fallible<u64> {
    let mut lines: Vec<_> = MapsLine::all(maps).filter(|line| line.executable).collect();
    // The vDSO is small and never unmapped.
    lines.sort_by_key(|line| line.name != b"[vdso]");
    let mut bytes = vec![0; 8192];
    let mut starts = lines.into_iter().flat_map(|line| line.range.step_by(8192));
    let found = starts.find_map(|start| {
        let len = memory.read(start, &mut bytes);
        Some(start + memchr::memmem::find(&bytes[..len], &[0x0f, 0x05])? as u64)
    });
    Ok(found
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, "the program has no code that lbr can read"))?)
}

/// A stopped thread.
#[derive(Debug)]
pub(super) struct Remote {
    pub(super) tracee: Tracee,
    pub(super) id: ThreadId,
    /// The report of its death, if that came while we were waiting for something else.
    pub(super) unhandled: Option<Status>,
    /// We ran it through a stop that it must get again: one for job control, or an interrupt.
    pub(super) owed_stop: bool,
}

impl Remote {
    pub(super) fn new(pid: i32, tracee: Tracee) -> Self {
        Self {
            tracee,
            id: ThreadId { pid: pid as u32, tid: tracee.0 as u32 },
            unhandled: None,
            owed_stop: false,
        }
    }

    /// Resumes it, as often as it takes, until it stops at a system call or a signal other than `SIGSTOP`.
    fn run(&mut self, resume: fn(Tracee, i32) -> io::Result<()>) -> Fallible<Status> {
        let mut signal = 0;
        loop {
            resume(self.tracee, std::mem::take(&mut signal))?;
            match self.tracee.wait()? {
                Status::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
                Status::GroupStop | Status::Interrupted => self.owed_stop = true,
                status @ (Status::Syscall | Status::Signal(_)) => return Ok(status),
                status => {
                    self.unhandled = Some(status);
                    return Err(Fault::Gone);
                }
            }
        }
    }

    /// Runs it to its next entry to or exit from a system call.
    pub(super) fn run_to_syscall(&mut self) -> Fallible {
        match self.run(Tracee::resume_to_syscall)? {
            Status::Syscall => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "the program's sandbox forbids a system call that lbr needs",
            )
            .with_remedy("turn the sandbox off, or use --engine hardware")
            .into()),
        }
    }

    /// Runs `work` with no signal delivered, and puts the registers back afterwards.
    fn aside<T>(&mut self, work: impl FnOnce(&mut Self, Registers) -> Fallible<T>) -> Fallible<T> {
        let (registers, mask) = (self.tracee.registers()?, self.tracee.signal_mask()?);
        self.tracee.set_signal_mask(u64::MAX)?;
        let result = work(self, Registers { orig_rax: u64::MAX, ..registers });
        if !matches!(result, Err(Fault::Gone)) {
            self.tracee.set_registers(&registers)?;
            self.tracee.set_signal_mask(mask)?;
        }
        result
    }

    /// Makes a system call with the instruction at `syscall_at`.
    pub(super) fn syscall(
        &mut self,
        syscall_at: u64,
        number: i64,
        args: [u64; 4],
    ) -> Fallible<io::Result<u64>> {
        self.aside(|this, registers| {
            let [rdi, rsi, rdx, r10] = args;
            this.tracee.set_registers(&Registers {
                rip: syscall_at,
                rax: number as u64,
                rdi,
                rsi,
                rdx,
                r10,
                ..registers
            })?;
            this.run_to_syscall()?;
            this.run_to_syscall()?;
            Ok(match this.tracee.registers()?.rax as i64 {
                errno @ -4095..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
                value => Ok(value as u64),
            })
        })
    }

    /// Calls a function natively, with no arguments. It returns to `syscall_at`, where its result stops the thread
    /// as the number of a system call, which is then skipped.
    pub(super) fn call(&mut self, memory: &Memory, syscall_at: u64, function: u64) -> Fallible<u64> {
        self.aside(|this, registers| {
            let rsp = (registers.rsp - 1024) & !15 | 8;
            memory.write(rsp, &syscall_at.to_ne_bytes())?;
            this.tracee.set_registers(&Registers { rip: function, rsp, ..registers })?;
            loop {
                this.run_to_syscall()?;
                let entered = this.tracee.registers()?;
                let returned = entered.rip == syscall_at + 2 && entered.rsp == rsp + 8;
                if returned {
                    this.tracee.set_registers(&Registers { orig_rax: u64::MAX, ..entered })?;
                }
                this.run_to_syscall()?;
                if returned {
                    return Ok(entered.orig_rax);
                }
            }
        })
    }

    /// Steps it until `arrived` holds, with no signal delivered. It ends in a stop from which one can be.
    pub(super) fn step_until(&mut self, arrived: impl Fn(u64) -> bool) -> Fallible<Registers> {
        let mask = self.tracee.signal_mask()?;
        self.tracee.set_signal_mask(!SIGTRAP_BIT)?;
        let mut sent = None;
        let registers = loop {
            if self.run(Tracee::step)? != Status::Signal(libc::SIGTRAP) {
                let cause =
                    "the program faulted inside lbr's own code, perhaps after overwriting lbr's memory";
                return Err(Error::new(ErrorKind::Unsupported, cause)
                    .with_remedy("use --engine hardware")
                    .into());
            }
            sent = Some(self.tracee.signal_info()?).filter(|info| info.si_code <= 0).or(sent);
            let registers = self.tracee.registers()?;
            if arrived(registers.rip) {
                break registers;
            }
        };
        self.tracee.set_signal_mask(mask)?;
        sent.inspect(|info| self.send_again(info));
        Ok(registers)
    }

    /// Makes a `SIGTRAP` pending again that we had to take out of the way.
    pub(super) fn send_again(&self, info: &libc::siginfo_t) {
        // SAFETY: plain system calls, on a thread that we trace and whose id therefore cannot be reused.
        unsafe {
            match info.si_code {
                libc::SI_USER => libc::syscall(libc::SYS_kill, self.id.pid, libc::SIGTRAP),
                _ => libc::syscall(libc::SYS_tgkill, self.id.pid, self.id.tid, libc::SIGTRAP),
            }
        };
    }
}
