//! Shorthand for the hosts' routines, which are assembled before any tracing and so may allocate.

use iced_x86::code_asm::*;

/// In the order of their encoding.
pub(super) const GPRS: [AsmRegister64; 16] = [
    rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15,
];

/// The word at this offset among the thread's slots.
pub(super) fn gs(slot: u32) -> AsmMemoryOperand {
    qword_ptr(slot).gs()
}
