//! Compiling a [`Condition`] to machine code.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::pieces::{Assembled, field};
use crate::engine::software::area::{ProbeHit, slot};
use crate::engine::software::assembly::gs;
use crate::engine::software::remote::abi::WORD_BYTES;
use crate::model::{BinaryOp, Condition, Operand, UnaryOp};

/// The registers of a function's first integer arguments.
pub(crate) type ArgumentRegisters = [AsmRegister64; 6];

/// System V psABI for x86-64, "Parameter Passing".
pub(crate) const C_ARGUMENTS: ArgumentRegisters = [rdi, rsi, rdx, rcx, r8, r9];
/// src/cmd/compile/abi-internal.md, "amd64 architecture".
pub(crate) const GO_ARGUMENTS: ArgumentRegisters = [rax, rbx, rcx, rdi, rsi, r8];

/// Where a condition finds its operands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OperandSource {
    /// In the [`ProbeHit`] at `rsi`.
    Stored,
    /// In these registers, except that `rax` and `rcx` are [`spilled`]. There is no result yet.
    Live(ArgumentRegisters),
}

/// Where the program's `rax` or `rcx` is kept while a condition is tested on
/// [`OperandSource::Live`].
pub(crate) fn spilled(register: AsmRegister64) -> AsmMemoryOperand {
    let encoding = iced_x86::Register::from(register).number();
    gs(slot!(spilled) + (encoding * WORD_BYTES) as u32)
}

/// The part of `condition` that a routine can test. A hit that fails it fails the whole.
pub(crate) fn simple_part(condition: &Condition) -> Option<Condition> {
    match condition {
        _ if condition.is_simple() => Some(condition.clone()),
        Condition::Binary(BinaryOp::And, left, right) => {
            let parts = [left, right]
                .into_iter()
                .filter_map(|part| simple_part(part));
            parts.reduce(|left, right| left.with(BinaryOp::And, right))
        }
        _ => None,
    }
}

/// Leaves the value of a simple `condition` in `rax`. Uses `rcx`, the flags and the stack.
pub(crate) fn compile(
    asm: &mut CodeAssembler,
    condition: &Condition,
    operands: OperandSource,
) -> Assembled {
    match condition {
        Condition::Constant(value) => asm.mov(rax, *value),
        Condition::Register(operand) => load(asm, operand, operands),
        Condition::Cast(ty, inner) => {
            compile(asm, inner, operands)?;
            let unused = u64::BITS - u8::BITS * u32::from(ty.bytes());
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
                UnaryOp::Not => compare_with_zero(asm, CodeAssembler::sete),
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
        Condition::Load { .. } | Condition::Matches(..) => unreachable!("it is not simple"),
    }
}

/// Leaves an operand in `rax`, or 0 if `source` has no such thing.
fn load(asm: &mut CodeAssembler, operand: &Operand, source: OperandSource) -> Assembled {
    match (operand, source) {
        (&Operand::Arg(index), _) if usize::from(index) >= C_ARGUMENTS.len() => asm.xor(eax, eax),
        (&Operand::Arg(index), OperandSource::Live(arguments)) => {
            let register = arguments[usize::from(index)];
            if [rax, rcx].contains(&register) {
                asm.mov(rax, spilled(register))
            } else {
                asm.mov(rax, register)
            }
        }
        (&Operand::Arg(index), OperandSource::Stored) => {
            let offset = offset_of!(ProbeHit, args) + WORD_BYTES * usize::from(index);
            asm.mov(rax, field(rsi, offset))
        }
        (Operand::Ret, OperandSource::Stored) => {
            asm.mov(rax, field(rsi, offset_of!(ProbeHit, ret)))
        }
        _ => asm.xor(eax, eax),
    }
}

/// How many words of stack the compiled code needs.
pub(crate) fn stack_words(condition: &Condition) -> usize {
    match condition {
        Condition::Cast(_, inner) | Condition::Unary(_, inner) => stack_words(inner),
        Condition::Binary(_, left, right) => stack_words(left).max(1 + stack_words(right)),
        _ => 0,
    }
}

/// `rax = rax op rcx`
fn binary(asm: &mut CodeAssembler, op: BinaryOp) -> Assembled {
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
        BinaryOp::Equal => compare(asm, CodeAssembler::sete),
        BinaryOp::NotEqual => compare(asm, CodeAssembler::setne),
        BinaryOp::Less { signed: true } => compare(asm, CodeAssembler::setl),
        BinaryOp::Less { signed: false } => compare(asm, CodeAssembler::setb),
        BinaryOp::LessOrEqual { signed: true } => compare(asm, CodeAssembler::setle),
        BinaryOp::LessOrEqual { signed: false } => compare(asm, CodeAssembler::setbe),
        BinaryOp::And => {
            asm.test(rax, rax)?;
            asm.cmovne(rax, rcx)?;
            compare_with_zero(asm, CodeAssembler::setne)
        }
        BinaryOp::Or => {
            asm.or(rax, rcx)?;
            compare_with_zero(asm, CodeAssembler::setne)
        }
    }
}

/// One of the `setcc` instructions.
type SetIf = fn(&mut CodeAssembler, AsmRegister8) -> Assembled;

/// Compares `rax` with `rcx`, and leaves 1 or 0 in `rax`.
fn compare(asm: &mut CodeAssembler, set_if: SetIf) -> Assembled {
    asm.cmp(rax, rcx)?;
    set_if(asm, al)?;
    asm.movzx(eax, al)
}

fn compare_with_zero(asm: &mut CodeAssembler, set_if: SetIf) -> Assembled {
    asm.xor(ecx, ecx)?;
    compare(asm, set_if)
}
