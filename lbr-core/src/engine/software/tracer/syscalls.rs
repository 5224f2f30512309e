//! The system calls that concern the engine. All others go straight to the kernel.

use libc::*;

use super::dispatch::PR_SET_SYSCALL_USER_DISPATCH;
use super::halt::Attempt;
use super::release::Manner;
use super::seccomp;
use super::seccomp::Filter;
use super::solo::EXECS;
use super::spawn::{SPAWNS, clone_flags};
use super::thread::{Phase, Stopped, Task};
use crate::engine::software::memory_calls;
use crate::engine::software::memory_calls::ChangedMemory;
use crate::engine::software::translator::{Boundary, Refusal};
use crate::linux::follower::{Company, Next};
use crate::linux::process::{Registers, SYSCALL_BYTES};

/// Beside those that change memory, and those that start threads and programs.
pub(super) const WATCHED: [i64; 13] = [
    SYS_rt_sigreturn,
    SYS_rt_sigaction,
    SYS_arch_prctl,
    SYS_prctl,
    SYS_rseq,
    SYS_seccomp,
    SYS_ptrace,
    SYS_exit,
    SYS_mlockall,
    SYS_munlockall,
    SYS_open,
    SYS_openat2,
    SYS_tkill,
];

/// From arch/x86/include/uapi/asm/prctl.h.
const ARCH_SHSTK_ENABLE: u64 = 0x5001;

/// What to do when a system call is over.
#[derive(Clone, Copy)]
pub(super) enum Pending {
    Sigreturn {
        pc: u64,
        context: u64,
    },
    CodeChanged(ChangedMemory),
    Spawn {
        ticket: u64,
    },
    /// An `execve` that works is never over, and the thread's counts then end `after` it.
    Solo {
        after: u64,
    },
    OpenForWriting,
}

pub(super) fn syscall_arguments(registers: &Registers) -> (i64, [u64; 6]) {
    let args = [
        registers.rdi,
        registers.rsi,
        registers.rdx,
        registers.r10,
        registers.r8,
        registers.r9,
    ];
    (i64::from(registers.rax as i32), args)
}

impl Stopped<'_, '_> {
    /// A thread that is out is about to make a watched call, whose copy in the cache is at
    /// `instruction`.
    #[allow(non_upper_case_globals, reason = "libc's names")]
    pub(super) fn on_syscall(&mut self, instruction: u64) -> Attempt<Next> {
        self.finish_chores()?;
        if self.must_come_out() {
            return self.pursue(Task::Enter);
        }
        let registers = self.thread.registers;
        let (number, args @ [first, second, third, ..]) = syscall_arguments(&registers);
        let after = registers.rip + SYSCALL_BYTES;

        let mut phase = Phase::Running;
        match number {
            SYS_rt_sigreturn => {
                phase = Phase::EnteringSyscall(Pending::Sigreturn {
                    pc: registers.rip,
                    context: registers.rsp,
                });
            }
            SYS_rt_sigaction if first as i32 == SIGTRAP => self.before_sigtrap_action(second),
            SYS_arch_prctl if memory_calls::is_about_gs(first) => {
                return self.refuse(Refusal::UsesGs.describe());
            }
            // Our calls and returns do not use the shadow stack.
            SYS_arch_prctl if first == ARCH_SHSTK_ENABLE => return self.skip_syscall(-EOPNOTSUPP),
            SYS_rseq if self.space.rseq_calls.is_some() => return self.deny_rseq(),
            SYS_seccomp | SYS_prctl if let Some(request) = seccomp::Request::of(number, args) => {
                if let Some(obstacle) = self.take_seccomp_request(request) {
                    return self.refuse(&obstacle);
                }
            }
            SYS_prctl if first as i32 == PR_SET_SYSCALL_USER_DISPATCH => {
                if let Some(next) = self.set_dispatch(args)? {
                    return Ok(next);
                }
            }
            SYS_prctl
                if first as i32 == PR_SET_TSC
                    && second == PR_TSC_SIGSEGV as u64
                    && self.session.has_triggers() =>
            {
                return self.refuse("switches off the time-stamp counter, which probes read");
            }
            SYS_ptrace if first == u64::from(PTRACE_TRACEME) => {
                self.warn("a process asked for another tracer, so it ran on untraced by lbr");
                return self.release_counting_to(registers.rip, Manner::Alone);
            }
            SYS_ptrace if first == u64::from(PTRACE_ATTACH) || first == u64::from(PTRACE_SEIZE) => {
                self.session.output.is_over = true;
                return self.make_way_for_tracer(Company::All);
            }
            // This is how LeakSanitizer starts its own tracer, at exit.
            SYS_clone if first & CLONE_UNTRACED as u64 != 0 => {
                self.let_process_go(None);
                return self.make_way_for_tracer(Company::ItsProcess);
            }
            _ if SPAWNS.contains(&number) => {
                return self.spawn(clone_flags(number, &registers, &self.space.process.memory));
            }
            // A thread that is ending can no longer take our memory out of the process, should it
            // be the last we hold.
            SYS_exit => return self.release_counting_to(after, Manner::Alone),
            _ if EXECS.contains(&number) => return self.begin_solo(),
            SYS_tkill if self.is_sigtrap_for_another(first, second) => return self.begin_solo(),
            SYS_tgkill | SYS_rt_tgsigqueueinfo if self.is_sigtrap_for_another(second, third) => {
                return self.begin_solo();
            }
            SYS_mlockall => {
                if let Some(next) = self.lock_own_memory(first as i32)? {
                    return Ok(next);
                }
            }
            SYS_munlockall => self.space.process.locks_future_memory = false,
            SYS_open | SYS_openat | SYS_openat2 => {
                let flags = match number {
                    SYS_open => second,
                    SYS_openat => third,
                    _ => self.space.process.memory.read_word(third).unwrap_or(0),
                };
                if memory_calls::may_rewrite_file(flags as u8) {
                    phase = Phase::EnteringSyscall(Pending::OpenForWriting);
                }
            }
            _ => {
                let changed = ChangedMemory::by(number, args);
                if ChangedMemory::wanted_by(number, args)
                    .ranges()
                    .any(|range| self.space.process.overlaps(range))
                {
                    return self.refuse("needs addresses at which lbr has put its own memory");
                }
                if changed
                    .ranges()
                    .any(|range| !self.space.regions.overlapping(range).is_empty())
                {
                    phase = Phase::EnteringSyscall(Pending::CodeChanged(changed));
                }
            }
        }
        self.pursue(Task::MakeSyscall { instruction, phase })
    }

    fn is_sigtrap_for_another(&self, tid: u64, signal: u64) -> bool {
        signal as i32 == SIGTRAP && tid as u32 != self.thread.id.tid
    }

    fn warn(&mut self, text: &str) {
        self.session.output.warn(text.to_owned());
    }

    /// Each `int3` of ours makes the kernel forget that `SIGTRAP` is ignored, so we remember.
    fn before_sigtrap_action(&mut self, new_action: u64) {
        self.repair_sigtrap();
        match self.space.process.memory.read_word(new_action) {
            Ok(handler) if handler == SIG_IGN as u64 => {
                self.session.ignoring_sigtrap.insert(self.thread.id.pid)
            }
            Ok(_) => self.session.ignoring_sigtrap.remove(&self.thread.id.pid),
            Err(_) => false,
        };
    }

    /// The kernel would never abort a translated critical section, since it knows them by address.
    fn deny_rseq(&mut self) -> Attempt<Next> {
        let earlier_calls = self.space.rseq_calls.unwrap_or(0);
        self.space.rseq_calls = Some(earlier_calls + 1);
        // The C library always tries once, and needs it for nothing that a program can see.
        if earlier_calls > 0 {
            self.warn("the program asked for restartable sequences, and was told that the kernel has none");
        }
        self.skip_syscall(-ENOSYS)
    }

    /// Returns why the process must be let go instead, if it must.
    fn take_seccomp_request(&mut self, request: seccomp::Request) -> Option<String> {
        let seccomp::Request::Filter(program) = request else {
            return Some("enters seccomp's strict mode".into());
        };
        // Libraries find out what the kernel supports by passing no filter.
        let filter = Filter::read(&self.space.process.memory, program)?;
        if let Some(obstacle) = filter.obstacle() {
            return Some(format!("installs a seccomp filter that {obstacle}"));
        }
        self.space.process.filters.add(filter);
        None
    }

    fn make_way_for_tracer(&mut self, company: Company) -> Attempt<Next> {
        self.warn("the program uses ptrace itself, so from there it ran on untraced by lbr");
        self.release_counting_to(self.thread.registers.rip, Manner::After(company))
    }

    /// Goes on as if the kernel had given this result.
    pub(super) fn skip_syscall(&mut self, result: i32) -> Attempt<Next> {
        self.pass_syscall_instruction();
        self.thread.registers.rax = result as u64;
        self.pursue(Task::Enter)
    }

    pub(super) fn pass_syscall_instruction(&mut self) {
        let registers = &mut self.thread.registers;
        registers.rip += SYSCALL_BYTES;
        (registers.rcx, registers.r11) = (registers.rip, registers.eflags);
        self.thread.out = Some(Boundary::plain(registers.rip));
    }

    /// It is entering or leaving the call that it was resumed for.
    pub(super) fn on_syscall_stop(&mut self) -> Attempt<Next> {
        let pending = match self.thread.phase {
            Phase::InSyscall(pending) => pending,
            Phase::EnteringSyscall(pending) => {
                self.thread.phase = Phase::InSyscall(pending);
                return Ok(self.resume(0));
            }
            _ => return Ok(self.resume(0)),
        };
        self.thread.phase = Phase::Running;
        self.load_registers()?;
        let result = self.thread.registers.rax as i64;

        match pending {
            Pending::Sigreturn { pc, context } => return self.on_sigreturn(pc, context),
            Pending::CodeChanged(changed)
                if self.thread.registers.orig_rax as i64 == SYS_munmap =>
            {
                changed
                    .ranges()
                    .for_each(|range| self.space.code_unmapped(range));
            }
            Pending::CodeChanged(changed) => changed
                .ranges()
                .for_each(|range| self.space.code_changed(range)),
            Pending::OpenForWriting if result >= 0 => {
                self.space.note_writer(self.thread.id, result as i32)
            }
            Pending::OpenForWriting => {}
            Pending::Solo { .. } => self.now_out(Boundary::plain(self.thread.registers.rip)),
            Pending::Spawn { ticket } => {
                if result < 0 {
                    self.session.tickets.claim(ticket);
                }
                self.now_out(Boundary::plain(self.thread.registers.rip));
            }
        }
        self.pursue(Task::Enter)
    }
}
