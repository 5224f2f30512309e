//! The system calls that concern the engine. All others go straight to the kernel.

use libc::*;

use super::StoppedThread;
use crate::engine::software::memory_calls;
use crate::engine::software::memory_calls::ChangedMemory;
use crate::engine::software::remote::abi::{EXECS, SPAWNS, clone_flags, syscall_arguments};
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::remote::process::{SeccompFilter, SeccompRequest};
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
        if !self.must_come_out() {
            self.begin_watched_call();
        }
        // A hit may have ended the capture.
        if self.must_come_out() {
            return self.pursue(StopTask::Enter);
        }
        let registers = self.thread.registers;
        let (number, args) = syscall_arguments(&registers);
        let [first, second, third, ..] = args;
        let after = registers.rip + SYSCALL_BYTES;

        // An arm that does not return has the call made in the cache, and may ask for its result.
        let mut pending = None;
        match number {
            // Signals.
            SYS_rt_sigreturn => {
                let (pc, context) = (registers.rip, registers.rsp);
                pending = Some(PendingSyscall::Sigreturn { pc, context });
            }
            SYS_rt_sigaction if first as i32 == SIGTRAP => self.before_sigtrap_action(second),
            SYS_tkill if self.is_sigtrap_for_another(first, second) => return self.begin_solo(),
            SYS_tgkill | SYS_rt_tgsigqueueinfo if self.is_sigtrap_for_another(second, third) => {
                return self.begin_solo();
            }

            // What the engine needs for itself, or cannot translate.
            SYS_arch_prctl if memory_calls::is_about_gs(first) => {
                return self.refuse(Refusal::UsesGs.describe());
            }
            // Our calls and returns do not use the shadow stack.
            SYS_arch_prctl if first == ARCH_SHSTK_ENABLE => return self.skip_syscall(-EOPNOTSUPP),
            SYS_rseq if self.space.rseq_calls.is_some() => return self.deny_rseq(),
            SYS_prctl
                if first as i32 == PR_SET_TSC
                    && second == PR_TSC_SIGSEGV as u64
                    && self.capture.has_triggers() =>
            {
                return self.refuse("switches off the time-stamp counter, which probes read");
            }

            // Sandboxes.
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

            // Other tracers.
            SYS_ptrace if first == u64::from(PTRACE_TRACEME) => {
                log::info!("thread {} asks for another tracer", self.thread.id.tid);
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

            // Threads and programs.
            _ if SPAWNS.contains(&number) => {
                return self.spawn(clone_flags(number, &registers, &self.space.process.memory));
            }
            _ if EXECS.contains(&number) => return self.begin_solo(),
            // It is let go before the call. It may be the last that we hold, and once it is ending
            // it can no longer take our memory out of the process.
            SYS_exit => return self.release_counting_to(after, ReleaseManner::Alone),

            SYS_exit_group => _ = self.send_handled_fault(),

            // Memory, and the code in it.
            SYS_mlockall => {
                if let Some(next) = self.lock_own_memory(first as i32)? {
                    return Ok(next);
                }
            }
            SYS_munlockall => self.space.process.locks_future_memory = false,
            SYS_open => pending = pending_for_open(second),
            SYS_openat => pending = pending_for_open(third),
            SYS_openat2 => {
                // The flags come first in `struct open_how` (include/uapi/linux/openat2.h).
                let flags = self.space.process.memory.read_word(third).unwrap_or(0);
                pending = pending_for_open(flags);
            }
            _ if self.wants_our_memory(number, args) => {
                return self.refuse("needs addresses at which lbr has put its own memory");
            }
            _ => pending = self.pending_for_changed_code(ChangedMemory::by(number, args)),
        }

        let phase = self.phase_for_call(pending);
        self.pursue(StopTask::MakeSyscall { instruction, phase })
    }

    fn wants_our_memory(&self, number: i64, args: [u64; 6]) -> bool {
        let mut wanted = ChangedMemory::wanted_by(number, args).ranges();
        wanted.any(|range| self.space.process.overlaps(range))
    }

    fn pending_for_changed_code(&self, changed: ChangedMemory) -> Option<PendingSyscall> {
        let holds_code = |range| !self.space.regions.overlapping(range).is_empty();
        changed
            .ranges()
            .any(holds_code)
            .then_some(PendingSyscall::CodeChanged(changed))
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
            self.warn(
                "the program asked for restartable sequences, \
                 and was told that the kernel has none",
            );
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
        log::debug!("process {} installs a seccomp filter", self.thread.id.pid);
        self.space.process.filters.add(filter);
        None
    }

    /// Lets it go after the `company` that it may be about to trace.
    fn make_way_for_tracer(&mut self, company: Company) -> Attempt<Next> {
        log::info!("thread {} is about to trace others", self.thread.id.tid);
        self.warn("the program uses ptrace itself, so from there it ran on untraced by lbr");
        self.release_counting_to(self.thread.registers.rip, ReleaseManner::After(company))
    }

    /// Goes on as if the kernel had given this result.
    pub(super) fn skip_syscall(&mut self, result: i32) -> Attempt<Next> {
        self.pass_syscall_instruction();
        self.thread.registers.rax = result as u64;
        self.end_watched_call(self.thread.registers);
        self.pursue(StopTask::Enter)
    }

    /// Moves it past the `syscall` that it stands before. That instruction leaves the next one's
    /// address in `rcx`, and the flags in `r11`.
    pub(super) fn pass_syscall_instruction(&mut self) {
        let registers = &mut self.thread.registers;
        registers.rip += SYSCALL_BYTES;
        registers.rcx = registers.rip;
        registers.r11 = registers.eflags;
        self.thread.out = Some(Boundary::plain(registers.rip));
    }

    /// It is entering or leaving the call that it was resumed for.
    pub(super) fn on_syscall_stop(&mut self) -> Attempt<Next> {
        let pending = match self.thread.phase {
            ThreadPhase::InSyscall(pending) => pending,
            ThreadPhase::EnteringSyscall(pending) => {
                self.thread.phase = ThreadPhase::InSyscall(pending);
                self.time_watched_call();
                return Ok(self.resume(0));
            }
            _ => return Ok(self.resume(0)),
        };

        self.thread.phase = ThreadPhase::Running;
        self.load_result_of_call()?;
        let result = self.thread.registers.rax as i64;

        match pending {
            PendingSyscall::Sigreturn { pc, context } => return self.on_sigreturn(pc, context),
            PendingSyscall::CodeChanged(changed) => {
                let is_munmap = self.thread.registers.orig_rax as i64 == SYS_munmap;
                for range in changed.ranges() {
                    if is_munmap {
                        self.space.code_unmapped(range);
                    } else {
                        self.space.code_changed(range);
                    }
                }
            }
            PendingSyscall::OpenForWriting => {
                if result >= 0 {
                    self.space.note_writer(self.thread.id, result as i32);
                }
            }
            PendingSyscall::Watched => {}
            PendingSyscall::Solo { .. } => self.now_out(Boundary::plain(self.thread.registers.rip)),
            PendingSyscall::Spawn { ticket } => {
                if result < 0 {
                    self.tickets.cancel(ticket);
                }
                self.now_out(Boundary::plain(self.thread.registers.rip));
            }
        }
        self.pursue(StopTask::Enter)
    }
}

fn pending_for_open(flags: u64) -> Option<PendingSyscall> {
    memory_calls::may_rewrite_file(flags as u8).then_some(PendingSyscall::OpenForWriting)
}
