//! The system calls that concern the engine. All others go straight to the kernel.

use libc::*;

use super::super::memory_calls::{self, Changed};
use super::super::translator::Refusal;
use super::remote::Fallible;
use super::thread::{Phase, Stopped};
use crate::capture::process::Registers;

/// Beside those that change memory.
pub(super) const WATCHED: &[i64] = &[
    SYS_rt_sigreturn,
    SYS_rt_sigaction,
    SYS_arch_prctl,
    SYS_prctl,
    SYS_rseq,
    SYS_seccomp,
    SYS_ptrace,
    SYS_clone,
    SYS_exit,
    SYS_execve,
    SYS_execveat,
];

const ARCH_SHSTK_ENABLE: u64 = 0x5001;
const ERESTARTNOHAND: i64 = 514;

/// What to do when a system call is over.
#[derive(Clone, Copy)]
pub(super) enum Pending {
    Sigreturn { pc: u64, context: u64 },
    CodeChanged(Changed),
}

/// Whether a thread was interrupted in a system call that the kernel will run again.
pub(super) fn will_restart(registers: &Registers) -> bool {
    registers.orig_rax as i64 >= 0 && matches!(-(registers.rax as i64), 512..=514 | 516)
}

/// The instruction that a thread with the program's registers will run next.
pub(super) fn next_instruction(registers: &Registers) -> u64 {
    if will_restart(registers) { registers.rip - 2 } else { registers.rip }
}

/// Some waits fail with `EINTR` whatever woke them. If only tracing did, this has them run again instead.
pub(super) fn undo_spurious_eintr(registers: &mut Registers) -> bool {
    let is_wait = [
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_accept,
        SYS_accept4,
        SYS_read,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_write,
        SYS_sendto,
        SYS_sendmsg,
    ]
    .contains(&(registers.orig_rax as i64));
    let is_spurious = is_wait && registers.rax as i64 == -i64::from(EINTR);
    if is_spurious {
        registers.rax = -ERESTARTNOHAND as u64;
    }
    is_spurious
}

/// The `clone` flags of the call that a thread is in, which has just made a thread or a process.
pub(super) fn clone_flags(registers: &Registers, read_word: impl FnOnce(u64) -> u64) -> u64 {
    match registers.orig_rax as i64 {
        number if number == SYS_clone => registers.rdi,
        number if number == SYS_clone3 => read_word(registers.rdi),
        number if number == SYS_vfork => CLONE_VM as u64,
        _ => 0,
    }
}

impl Stopped<'_, '_> {
    /// A thread that is out is about to make a watched call, whose copy in the cache is at `instruction`.
    #[allow(non_upper_case_globals, reason = "libc's names")]
    pub(super) fn on_syscall(&mut self, registers: Registers, instruction: u64) -> Fallible {
        let args @ [first, second, third, ..] =
            [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9];
        let number = i64::from(registers.rax as i32);
        let mut phase = Phase::Running;
        match number {
            SYS_rt_sigreturn => {
                phase =
                    Phase::EnteringSyscall(Pending::Sigreturn { pc: registers.rip, context: registers.rsp });
            }
            SYS_rt_sigaction if first as i32 == SIGTRAP => {
                self.repair_sigtrap()?;
                if let Ok(handler) = self.space.process.memory.read_word(second) {
                    self.thread.ignores_sigtrap.set(handler == SIG_IGN as u64);
                }
            }
            SYS_arch_prctl if memory_calls::is_about_gs(first) => {
                return self.refuse(registers, Refusal::UsesGs.describe());
            }
            // Our calls and returns do not use the shadow stack.
            SYS_arch_prctl if first == ARCH_SHSTK_ENABLE => return self.fail_syscall(registers, EOPNOTSUPP),
            // The kernel would never abort a translated critical section, since it knows them by address.
            SYS_rseq if let Some(calls) = &mut self.space.rseq_calls => {
                *calls += 1;
                // The C library always tries once, and needs it for nothing that a program can see.
                if *calls > 1 {
                    let text =
                        "the program asked for restartable sequences, and was told that the kernel has none";
                    self.session.output.warn(text.to_owned());
                }
                return self.fail_syscall(registers, ENOSYS);
            }
            SYS_seccomp | SYS_prctl if installs_seccomp(number, [first, second, third]) => {
                return self.refuse(registers, "installs a seccomp filter, which may forbid what lbr needs");
            }
            SYS_ptrace if first == u64::from(PTRACE_TRACEME) => {
                self.session
                    .output
                    .warn("a process asked for another tracer, so it ran on untraced by lbr".to_owned());
                return self.release(registers);
            }
            SYS_ptrace if first == u64::from(PTRACE_ATTACH) || first == u64::from(PTRACE_SEIZE) => {
                self.session.output.is_over = true;
                return self.park(registers);
            }
            // This is how LeakSanitizer starts its own tracer, at exit.
            SYS_clone if first & CLONE_UNTRACED as u64 != 0 => {
                self.let_process_go();
                return self.park(registers);
            }
            // A thread that is ending can no longer take our memory out of the process, should it be the last we hold.
            SYS_exit => return self.release_counting_to(registers, registers.rip + 2),
            SYS_execve | SYS_execveat => phase = Phase::Executing(registers.rip + 2),
            _ => {
                let changed = Changed::by(number, args);
                if changed.ranges().any(|range| self.space.process.overlaps(range)) {
                    return self.refuse(registers, "needs addresses at which lbr has put its own memory");
                }
                if changed.ranges().any(|range| !self.space.regions.overlapping(range).is_empty()) {
                    phase = Phase::EnteringSyscall(Pending::CodeChanged(changed));
                }
            }
        }
        self.run_in_cache(Registers { rip: instruction, ..registers }, phase)
    }

    /// A thread has only one tracer, so the threads that this one will trace must be let go before it is.
    fn park(&mut self, registers: Registers) -> Fallible {
        self.session
            .output
            .warn("the program uses ptrace itself, so from there it ran on untraced by lbr".to_owned());
        self.thread.phase = Phase::Parked(registers);
        Ok(())
    }

    fn fail_syscall(&mut self, registers: Registers, errno: i32) -> Fallible {
        let next = registers.rip + 2;
        self.enter(Registers { rip: next, rcx: next, r11: registers.eflags, rax: -errno as u64, ..registers })
    }

    /// It is entering or leaving the call that it was resumed for.
    pub(super) fn on_syscall_stop(&mut self) -> Fallible {
        match self.thread.phase {
            Phase::EnteringSyscall(pending) => {
                self.thread.phase = Phase::InSyscall(pending);
                self.resume(0)
            }
            Phase::InSyscall(Pending::Sigreturn { pc, context }) => {
                let registers = self.thread.remote.tracee.registers()?;
                self.on_sigreturn(registers, pc, context)
            }
            Phase::InSyscall(Pending::CodeChanged(changed)) => {
                let registers = self.settle(self.thread.remote.tracee.registers()?)?;
                changed.ranges().for_each(|range| self.space.code_changed(range));
                self.enter(registers)
            }
            _ => self.resume(0),
        }
    }
}

/// Libraries find out what the kernel supports by passing no filter.
fn installs_seccomp(number: i64, [first, second, third]: [u64; 3]) -> bool {
    let (strict, filter) = match number == SYS_prctl {
        true if first != PR_SET_SECCOMP as u64 => return false,
        true => (second == u64::from(SECCOMP_MODE_STRICT), second == u64::from(SECCOMP_MODE_FILTER)),
        false => (
            first == u64::from(SECCOMP_SET_MODE_STRICT) && second == 0,
            first == u64::from(SECCOMP_SET_MODE_FILTER),
        ),
    };
    strict || (filter && third != 0)
}
