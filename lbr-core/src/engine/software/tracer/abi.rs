//! The conventions of x86-64 Linux that several parts of the tracer need.

use crate::engine::software::area::Gprs;
use crate::linux::process::{ProcessMemory, Registers};

pub(super) const SPAWNS: [i64; 4] = [
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_fork,
    libc::SYS_vfork,
];

pub(super) const EXECS: [i64; 2] = [libc::SYS_execve, libc::SYS_execveat];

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

/// The flags of a call that makes a thread or a process, with the registers of the parent or of the
/// child.
pub(super) fn clone_flags(number: i64, registers: &Registers, memory: &ProcessMemory) -> u64 {
    match number {
        _ if number == libc::SYS_clone => registers.rdi,
        _ if number == libc::SYS_clone3 => memory.read_word(registers.rdi).unwrap_or(0),
        _ if number == libc::SYS_vfork => libc::CLONE_VM as u64,
        _ => 0,
    }
}

pub(super) fn with_gprs<T>(registers: &mut Registers, change: impl FnOnce(&mut Gprs) -> T) -> T {
    let Registers {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        ..
    } = registers;
    let fields = [
        rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
    ];
    let mut gprs = fields.each_ref().map(|field| **field);
    let result = change(&mut gprs);
    for (field, value) in fields.into_iter().zip(gprs) {
        *field = value;
    }
    result
}
