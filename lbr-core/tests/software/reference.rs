//! What a program really does, found by stepping it natively one instruction at a time.
//!
//! It shares nothing with the engine: it watches the instruction pointer, and reads opcodes by
//! itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use lbr_core::model::BranchKind;
use lbr_core::model::BranchKind::*;

pub type Taken = (u64, u64, BranchKind);

#[derive(Default)]
pub struct Reference {
    pub branches: Vec<Taken>,
    /// How often each instruction ran.
    pub executed: BTreeMap<u64, u64>,
    pub exit_code: i32,
}

enum Opcode {
    Always(BranchKind),
    Conditional { len: u64 },
    Syscall,
    Other,
}

fn classify(bytes: &[u8]) -> Opcode {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let prefixes = bytes.iter().take_while(is_prefix).count();
    match bytes[prefixes..] {
        [0x70..=0x7f | 0xe0..=0xe3, ..] => Opcode::Conditional {
            len: prefixes as u64 + 2,
        },
        [0x0f, 0x80..=0x8f, ..] => Opcode::Conditional {
            len: prefixes as u64 + 6,
        },
        [0x0f, 0x05, ..] => Opcode::Syscall,
        [0xe9 | 0xeb, ..] => Opcode::Always(Jump),
        [0xe8, ..] => Opcode::Always(Call),
        [0xc2 | 0xc3, ..] => Opcode::Always(Ret),
        [0xff, modrm, ..] if modrm >> 3 & 7 == 2 => Opcode::Always(IndirectCall),
        [0xff, modrm, ..] if modrm >> 3 & 7 == 4 => Opcode::Always(IndirectJump),
        _ => Opcode::Other,
    }
}

struct Child(i32);

impl Child {
    fn request(&self, request: u32, data: usize) {
        // SAFETY: callers pass a number, or a pointer to registers.
        assert_eq!(unsafe { libc::ptrace(request, self.0, 0usize, data) }, 0);
    }

    fn wait(&self) -> i32 {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        status
    }

    fn step(&self, signal: i32) -> i32 {
        self.request(libc::PTRACE_SINGLESTEP, signal as usize);
        self.wait()
    }

    fn registers(&self) -> libc::user_regs_struct {
        // SAFETY: they are all integers.
        let mut registers = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, &raw mut registers as usize);
        registers
    }
}

/// Runs a single-threaded program, all of whose signals have handlers, to its exit.
pub fn single_step(mut command: Command) -> Reference {
    // SAFETY: `ptrace` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(_ = libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize))) };
    let child = Child(command.spawn().unwrap().id() as i32);
    child.wait();
    let memory = File::open(format!("/proc/{}/mem", child.0)).unwrap();
    let mut reference = Reference::default();
    let (mut before, mut previous) = (child.registers(), 0);
    loop {
        let mut bytes = [0; 16];
        let _ = memory.read_at(&mut bytes, before.rip);
        let opcode = classify(&bytes);
        if matches!(opcode, Opcode::Syscall) && before.rax == libc::SYS_rseq as u64 {
            // The engine denies rseq, which changes the C library's path; an unknown call fails in
            // the same way.
            before.rax = 0xfff;
            child.request(libc::PTRACE_SETREGS, &raw mut before as usize);
        }
        let status = child.step(0);
        if libc::WIFEXITED(status) {
            *reference.executed.entry(before.rip).or_default() += 1;
            return Reference {
                exit_code: libc::WEXITSTATUS(status),
                ..reference
            };
        }
        assert!(libc::WIFSTOPPED(status), "the program was killed");
        let kind = if libc::WSTOPSIG(status) != libc::SIGTRAP {
            assert_eq!(child.registers().rip, before.rip);
            child.step(libc::WSTOPSIG(status));
            Some(Signal)
        } else {
            // Each round of a `rep` is a step of its own.
            let is_repeat = matches!(opcode, Opcode::Other) && before.rip == previous;
            *reference.executed.entry(before.rip).or_default() += u64::from(!is_repeat);
            match opcode {
                Opcode::Always(kind) => Some(kind),
                Opcode::Conditional { len } => {
                    (child.registers().rip != before.rip + len).then_some(Cond)
                }
                Opcode::Syscall => (before.rax == libc::SYS_rt_sigreturn as u64).then_some(Signal),
                Opcode::Other => None,
            }
        };
        let after = child.registers();
        reference
            .branches
            .extend(kind.map(|kind| (before.rip, after.rip, kind)));
        (previous, before) = (before.rip, after);
    }
}
