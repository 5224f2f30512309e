//! Compiling a [`Condition`] to machine code.

use std::mem::offset_of;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use crate::Result;
use crate::engine::software::area::{ProbeHit, slot};
use crate::engine::software::assembly::gs;
use crate::model::{BinaryOp, Condition, Operand, UnaryOp};

pub(crate) const ARGUMENTS: [AsmRegister64; 6] = [rdi, rsi, rdx, rcx, r8, r9];

/// Where a condition finds its operands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OperandSource {
    /// In the [`ProbeHit`] at `rsi`.
    Stored,
    /// In their registers, except that `rcx` is in its spill slot. There is no result yet.
    Live,
}

pub(crate) fn spilled_rcx() -> AsmMemoryOperand {
    gs(slot!(spilled) + 8)
}

/// Leaves the value of `condition` in `rax`. Uses `rcx`, the flags and the stack.
pub(crate) fn compile(
    asm: &mut CodeAssembler,
    condition: &Condition,
    operands: OperandSource,
) -> Result<(), IcedError> {
    match condition {
        Condition::Constant(value) => asm.mov(rax, *value),
        Condition::Register(operand) => match (operand, operands) {
            (Operand::Arg(3), OperandSource::Live) => asm.mov(rax, spilled_rcx()),
            (Operand::Arg(index @ 0..6), OperandSource::Live) => {
                asm.mov(rax, ARGUMENTS[usize::from(*index)])
            }
            (Operand::Arg(index @ 0..6), OperandSource::Stored) => asm.mov(
                rax,
                qword_ptr(rsi + offset_of!(ProbeHit, args) + 8 * usize::from(*index)),
            ),
            (Operand::Ret, OperandSource::Stored) => {
                asm.mov(rax, qword_ptr(rsi + offset_of!(ProbeHit, ret)))
            }
            _ => asm.xor(eax, eax),
        },
        Condition::Cast(ty, inner) => {
            compile(asm, inner, operands)?;
            let unused = 64 - 8 * u32::from(ty.bytes());
            asm.shl(rax, unused)?;
            if ty.is_signed() {
                asm.sar(rax, unused)
            } else {
                asm.shr(rax, unused)
            }
        }
        Condition::Unary(op, inner) => {
            compile(asm, inner, operands)?;
            match op {
                UnaryOp::Negate => asm.neg(rax),
                UnaryOp::Complement => asm.not(rax),
                UnaryOp::Not => {
                    asm.xor(ecx, ecx)?;
                    binary(asm, BinaryOp::Equal)
                }
            }
        }
        Condition::Binary(op, left, right) => {
            compile(asm, left, operands)?;
            if let Condition::Constant(value) = **right {
                asm.mov(rcx, value)?;
            } else {
                asm.push(rax)?;
                compile(asm, right, operands)?;
                asm.mov(rcx, rax)?;
                asm.pop(rax)?;
            }
            binary(asm, *op)
        }
    }
}

/// How many words of stack the compiled code needs.
pub(crate) fn stack_words(condition: &Condition) -> usize {
    match condition {
        Condition::Constant(_) | Condition::Register(_) => 0,
        Condition::Cast(_, inner) | Condition::Unary(_, inner) => stack_words(inner),
        Condition::Binary(_, left, right) => stack_words(left).max(1 + stack_words(right)),
    }
}

/// `rax = rax op rcx`
fn binary(asm: &mut CodeAssembler, op: BinaryOp) -> Result<(), IcedError> {
    let test = |asm: &mut CodeAssembler,
                set: fn(&mut CodeAssembler, AsmRegister8) -> Result<(), IcedError>| {
        asm.cmp(rax, rcx)?;
        set(asm, al)?;
        asm.movzx(eax, al)
    };
    match op {
        BinaryOp::Add => asm.add(rax, rcx),
        BinaryOp::Subtract => asm.sub(rax, rcx),
        BinaryOp::Multiply => asm.imul_2(rax, rcx),
        BinaryOp::BitAnd => asm.and(rax, rcx),
        BinaryOp::BitOr => asm.or(rax, rcx),
        BinaryOp::BitXor => asm.xor(rax, rcx),
        BinaryOp::ShiftLeft => asm.shl(rax, cl),
        BinaryOp::ShiftRight { signed: true } => asm.sar(rax, cl),
        BinaryOp::ShiftRight { signed: false } => asm.shr(rax, cl),
        BinaryOp::Equal => test(asm, CodeAssembler::sete),
        BinaryOp::NotEqual => test(asm, CodeAssembler::setne),
        BinaryOp::Less { signed: true } => test(asm, CodeAssembler::setl),
        BinaryOp::Less { signed: false } => test(asm, CodeAssembler::setb),
        BinaryOp::LessOrEqual { signed: true } => test(asm, CodeAssembler::setle),
        BinaryOp::LessOrEqual { signed: false } => test(asm, CodeAssembler::setbe),
        BinaryOp::And | BinaryOp::Or => {
            if op == BinaryOp::And {
                asm.test(rax, rax)?;
                asm.cmovne(rax, rcx)?;
            } else {
                asm.or(rax, rcx)?;
            }
            asm.xor(ecx, ecx)?;
            binary(asm, BinaryOp::NotEqual)
        }
    }
}
