//! The system calls that concern the engine. All others go straight to the kernel.

use libc::*;

use super::StoppedThread;
use crate::engine::software::memory_calls;
use crate::engine::software::memory_calls::ChangedMemory;
use crate::engine::software::tracer::abi::{EXECS, SPAWNS, clone_flags, syscall_arguments};
use crate::engine::software::tracer::holdup::Attempt;
use crate::engine::software::tracer::process::{SeccompFilter, SeccompRequest};
use crate::engine::software::tracer::thread::{
    PR_SET_SYSCALL_USER_DISPATCH, PendingSyscall, ReleaseManner, StopTask, ThreadPhase,
};
use crate::engine::software::translator::{Boundary, Refusal};
use crate::linux::follower::{Company, Next};
use crate::linux::process::SYSCALL_BYTES;

/// From arch/x86/include/uapi/asm/prctl.h.
const ARCH_SHSTK_ENABLE: u64 = 0x5001;

impl StoppedThread<'_, '_> {
    /// A thread that is out is about to make a watched call, whose copy in the cache is at
    /// `instruction`.
    #[allow(non_upper_case_globals, reason = "libc's names")]
    pub(super) fn on_syscall(&mut self, instruction: u64) -> Attempt<Next> {
        self.finish_chores()?;
        if self.must_come_out() {
            return self.pursue(StopTask::Enter);
        }
        let registers = self.thread.registers;
        let (number, args @ [first, second, third, ..]) = syscall_arguments(&registers);
        let after = registers.rip + SYSCALL_BYTES;

        let mut phase = ThreadPhase::Running;
        match number {
            SYS_rt_sigreturn => {
                phase = ThreadPhase::EnteringSyscall(PendingSyscall::Sigreturn {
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
            SYS_seccomp | SYS_prctl if let Some(request) = SeccompRequest::of(number, args) => {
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
                    && self.capture.has_triggers() =>
            {
                return self.refuse("switches off the time-stamp counter, which probes read");
            }
            SYS_ptrace if first == u64::from(PTRACE_TRACEME) => {
                self.warn("a process asked for another tracer, so it ran on untraced by lbr");
                return self.release_counting_to(registers.rip, ReleaseManner::Alone);
            }
            SYS_ptrace if first == u64::from(PTRACE_ATTACH) || first == u64::from(PTRACE_SEIZE) => {
                self.capture.output.is_over = true;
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
            SYS_exit => return self.release_counting_to(after, ReleaseManner::Alone),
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
                    phase = ThreadPhase::EnteringSyscall(PendingSyscall::OpenForWriting);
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
                    phase = ThreadPhase::EnteringSyscall(PendingSyscall::CodeChanged(changed));
                }
            }
        }
        self.pursue(StopTask::MakeSyscall { instruction, phase })
    }

    fn is_sigtrap_for_another(&self, tid: u64, signal: u64) -> bool {
        signal as i32 == SIGTRAP && tid as u32 != self.thread.id.tid
    }

    fn warn(&mut self, text: &str) {
        self.capture.output.warn(text.to_owned());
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
    fn take_seccomp_request(&mut self, request: SeccompRequest) -> Option<String> {
        let SeccompRequest::Filter(program) = request else {
            return Some("enters seccomp's strict mode".into());
        };
        // Libraries find out what the kernel supports by passing no filter.
        let filter = SeccompFilter::read(&self.space.process.memory, program)?;
        if let Some(obstacle) = filter.obstacle() {
            return Some(format!("installs a seccomp filter that {obstacle}"));
        }
        self.space.process.filters.add(filter);
        None
    }

    fn make_way_for_tracer(&mut self, company: Company) -> Attempt<Next> {
        self.warn("the program uses ptrace itself, so from there it ran on untraced by lbr");
        self.release_counting_to(self.thread.registers.rip, ReleaseManner::After(company))
    }

    /// Goes on as if the kernel had given this result.
    pub(super) fn skip_syscall(&mut self, result: i32) -> Attempt<Next> {
        self.pass_syscall_instruction();
        self.thread.registers.rax = result as u64;
        self.pursue(StopTask::Enter)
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
            ThreadPhase::InSyscall(pending) => pending,
            ThreadPhase::EnteringSyscall(pending) => {
                self.thread.phase = ThreadPhase::InSyscall(pending);
                return Ok(self.resume(0));
            }
            _ => return Ok(self.resume(0)),
        };
        self.thread.phase = ThreadPhase::Running;
        self.load_registers()?;
        let result = self.thread.registers.rax as i64;

        match pending {
            PendingSyscall::Sigreturn { pc, context } => return self.on_sigreturn(pc, context),
            PendingSyscall::CodeChanged(changed)
                if self.thread.registers.orig_rax as i64 == SYS_munmap =>
            {
                changed
                    .ranges()
                    .for_each(|range| self.space.code_unmapped(range));
            }
            PendingSyscall::CodeChanged(changed) => changed
                .ranges()
                .for_each(|range| self.space.code_changed(range)),
            PendingSyscall::OpenForWriting if result >= 0 => {
                self.space.note_writer(self.thread.id, result as i32)
            }
            PendingSyscall::OpenForWriting => {}
            PendingSyscall::Solo { .. } => self.now_out(Boundary::plain(self.thread.registers.rip)),
            PendingSyscall::Spawn { ticket } => {
                if result < 0 {
                    self.tickets.claim(ticket);
                }
                self.now_out(Boundary::plain(self.thread.registers.rip));
            }
        }
        self.pursue(StopTask::Enter)
    }
}
