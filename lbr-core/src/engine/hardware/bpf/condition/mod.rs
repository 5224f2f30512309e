//! `--if`, as BPF. A condition that reads no memory has no jumps, so the verifier follows one path
//! however many tests there are.

pub(super) mod memory;

use self::memory::compile_match;
use crate::linux::bpf::asm::Reg::{R0, R1, R2, R3};
use crate::linux::bpf::asm::{AluOp, At, BpfAssembler, BpfLabel, JumpTest, WORD};
use crate::model::{BinaryOp, Condition, Operand, UnaryOp};

/// The words of stack for intermediate values. Their need grows with the logarithm of the terms, and
/// a string takes three.
pub(super) const TEMPORARIES: usize = 16;

/// Shifting by this much leaves only the top bit.
const TOP_BIT: i32 = 63;

/// Where a condition finds its operands, and room for its own use.
#[derive(Clone, Copy)]
pub(super) struct OperandPlaces {
    pub args: At,
    pub ret: At,
    pub temporaries: At,
    /// These are there only in user code.
    pub more_ret: Option<At>,
    pub stack: Option<At>,
    /// It is -1 if that could not be read.
    pub errno: Option<At>,
    /// The process in the high half, and the thread in the low.
    pub ids: At,
    /// Room for the thread's name.
    pub comm: At,
    /// Where to go if something cannot be read.
    pub unreadable: BpfLabel,
}

impl OperandPlaces {
    /// The same, with the first temporary in use.
    pub fn further_on(self) -> Self {
        Self {
            temporaries: self.temporaries.plus(WORD),
            ..self
        }
    }
}

/// Leaves the condition's value in R0.
pub(super) fn compile(asm: &mut BpfAssembler, condition: &Condition, places: OperandPlaces) {
    match condition {
        Condition::Constant(number) => asm.constant(R0, *number),
        Condition::Register(operand) => load(asm, *operand, places),
        Condition::Load { bytes, address } => {
            compile(asm, address, places);
            memory::load(asm, *bytes, places);
        }
        Condition::Matches(source, pattern) => compile_match(asm, source, pattern, places),
        Condition::Binary(op @ (BinaryOp::And | BinaryOp::Or), left, right)
            if !right.is_simple() =>
        {
            let settled = asm.label();
            let settles = if *op == BinaryOp::And {
                JumpTest::Equal
            } else {
                JumpTest::NotEqual
            };
            compile(asm, left, places);
            asm.jump_if(R0, settles, 0, settled);
            compile(asm, right, places);
            asm.bind(settled);
            is_not_zero(asm);
        }
        Condition::Cast(ty, inner) => {
            compile(asm, inner, places);
            // Shifting up and back extends the value with zeros, or with its sign.
            let unused_bits = 64 - 8 * i32::from(ty.bytes());
            asm.op(AluOp::ShiftLeft, R0, unused_bits);
            asm.op(shift_right(ty.is_signed()), R0, unused_bits);
        }
        Condition::Unary(op, inner) => {
            compile(asm, inner, places);
            match op {
                UnaryOp::Not => is_zero(asm),
                UnaryOp::Negate => asm.op(AluOp::Mul, R0, -1),
                UnaryOp::Complement => asm.op(AluOp::Xor, R0, -1),
            }
        }
        Condition::Binary(op, left, right) => {
            // With the larger side first, the temporaries needed grow only with the logarithm of
            // the size.
            let left_first = terms(left) >= terms(right);
            let (first, second) = if left_first {
                (left, right)
            } else {
                (right, left)
            };
            compile(asm, first, places);
            asm.store(places.temporaries, R0);
            compile(asm, second, places.further_on());

            // The left side goes into R0, and the right into R1.
            if left_first {
                asm.mov(R1, R0);
                asm.load(R0, places.temporaries);
            } else {
                asm.load(R1, places.temporaries);
            }
            combine(asm, *op);
        }
    }
}

fn load(asm: &mut BpfAssembler, operand: Operand, places: OperandPlaces) {
    let nth = |first: At, index: u8| first.plus(WORD * usize::from(index));
    let place = match operand {
        Operand::Arg(index @ 0..6) => Some(nth(places.args, index)),
        Operand::Ret => Some(places.ret),
        Operand::MoreRet(index @ 0..4) => places.more_ret.map(|first| nth(first, index)),
        Operand::Stack => places.stack,
        Operand::Errno => places.errno,
        Operand::Pid | Operand::Tid => Some(places.ids),
        _ => None,
    };
    let Some(place) = place else {
        // The verifier refuses code that follows a plain jump.
        asm.mov(R0, 0);
        return asm.jump_if(R0, JumpTest::Equal, 0, places.unreadable);
    };

    asm.load(R0, place);
    match operand {
        Operand::Errno => asm.jump_if(R0, JumpTest::Equal, -1, places.unreadable),
        Operand::Pid => asm.op(AluOp::ShiftRight, R0, 32),
        Operand::Tid => asm.op(AluOp::And, R0, i32::MAX),
        _ => {}
    }
}

pub(super) fn terms(condition: &Condition) -> usize {
    let own = match condition {
        Condition::Matches(_, pattern) => pattern.bytes.len(),
        _ => 1,
    };
    own + condition.parts().into_iter().map(terms).sum::<usize>()
}

/// R0 = R0 `op` R1.
fn combine(asm: &mut BpfAssembler, op: BinaryOp) {
    match op {
        BinaryOp::ShiftLeft => shift(asm, AluOp::ShiftLeft),
        BinaryOp::ShiftRight { signed } => shift(asm, shift_right(signed)),
        BinaryOp::Add => asm.op(AluOp::Add, R0, R1),
        BinaryOp::Subtract => asm.op(AluOp::Sub, R0, R1),
        BinaryOp::Multiply => asm.op(AluOp::Mul, R0, R1),
        BinaryOp::BitAnd => asm.op(AluOp::And, R0, R1),
        BinaryOp::BitOr => asm.op(AluOp::Or, R0, R1),
        BinaryOp::BitXor => asm.op(AluOp::Xor, R0, R1),
        BinaryOp::Equal => {
            asm.op(AluOp::Xor, R0, R1);
            is_zero(asm);
        }
        BinaryOp::NotEqual => {
            asm.op(AluOp::Xor, R0, R1);
            is_not_zero(asm);
        }
        BinaryOp::Less { signed } => is_less(asm, signed),
        BinaryOp::LessOrEqual { signed } => {
            swap(asm);
            is_less(asm, signed);
            asm.op(AluOp::Xor, R0, 1);
        }
        BinaryOp::Or => {
            asm.op(AluOp::Or, R0, R1);
            is_not_zero(asm);
        }
        BinaryOp::And => {
            is_not_zero(asm);
            swap(asm);
            is_not_zero(asm);
            asm.op(AluOp::And, R0, R1);
        }
    }
}

fn shift_right(signed: bool) -> AluOp {
    if signed {
        AluOp::ShiftRightSigned
    } else {
        AluOp::ShiftRight
    }
}

/// The count is taken modulo 64.
fn shift(asm: &mut BpfAssembler, op: AluOp) {
    asm.op(AluOp::And, R1, 63);
    asm.op(op, R0, R1);
}

fn swap(asm: &mut BpfAssembler) {
    asm.mov(R2, R0);
    asm.mov(R0, R1);
    asm.mov(R1, R2);
}

/// Either a number or its negation has the top bit set, unless it is 0.
fn is_not_zero(asm: &mut BpfAssembler) {
    asm.mov(R2, 0);
    asm.op(AluOp::Sub, R2, R0);
    asm.op(AluOp::Or, R0, R2);
    asm.op(AluOp::ShiftRight, R0, TOP_BIT);
}

pub(super) fn is_zero(asm: &mut BpfAssembler) {
    is_not_zero(asm);
    asm.op(AluOp::Xor, R0, 1);
}

/// R0 = R0 < R1.
///
/// If the two have the same top bit, the answer is the top bit of their difference. If not, it is
/// that of R0 for signed numbers, and of R1 for unsigned ones. So it is the top bit of
/// `difference ^ ((R0 ^ R1) & (that_side ^ difference))`.
fn is_less(asm: &mut BpfAssembler, signed: bool) {
    asm.mov(R2, R0);
    asm.op(AluOp::Sub, R2, R1);
    asm.mov(R3, if signed { R0 } else { R1 });
    asm.op(AluOp::Xor, R3, R2);
    asm.op(AluOp::Xor, R0, R1);
    asm.op(AluOp::And, R0, R3);
    asm.op(AluOp::Xor, R0, R2);
    asm.op(AluOp::ShiftRight, R0, TOP_BIT);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::linux::bpf::asm::Reg;
    use crate::linux::bpf::sys::BpfInstruction;
    use crate::model::IntType;

    /// Runs straight-line BPF, by the instruction set's definition. The frame register indexes
    /// `memory`.
    fn interpret(code: &[BpfInstruction], memory: &mut [u64]) -> u64 {
        let mut registers = [0u64; 11];
        for (at, instruction) in code.iter().enumerate() {
            let (to, from) = (
                usize::from(instruction.registers & 15),
                usize::from(instruction.registers >> 4),
            );
            let (a, word) = (registers[to], instruction.offset as usize / 8);
            let b = if instruction.code & 8 != 0 {
                registers[from]
            } else {
                instruction.immediate as u64
            };
            registers[to] = match instruction.code & !8 {
                0x00 | 0x95 => a,
                0x10 => {
                    u64::from(instruction.immediate as u32) | (code[at + 1].immediate as u64) << 32
                }
                0x71 => memory[word],
                0x73 => {
                    memory[word] = b;
                    a
                }
                0x07 => a.wrapping_add(b),
                0x17 => a.wrapping_sub(b),
                0x27 => a.wrapping_mul(b),
                0x47 => a | b,
                0x57 => a & b,
                0x67 => a << b,
                0x77 => a >> b,
                0xa7 => a ^ b,
                0xb7 => b,
                0xc7 => (a as i64 >> b) as u64,
                other => panic!("unexpected opcode {other:#x}"),
            };
        }
        registers[0]
    }

    fn number() -> impl Strategy<Value = u64> {
        prop_oneof![
            any::<u64>(),
            select(&[0, 1, 2, 64, 1 << 31, 1 << 63, (1 << 63) - 1, u64::MAX][..])
        ]
    }

    fn condition() -> impl Strategy<Value = Condition> {
        use BinaryOp::*;
        let with_sign = [false, true].map(|signed| {
            [
                ShiftRight { signed },
                Less { signed },
                LessOrEqual { signed },
            ]
        });
        let binary = [
            &[
                Add, Subtract, Multiply, BitAnd, BitOr, BitXor, ShiftLeft, Equal, NotEqual, And, Or,
            ],
            with_sign.as_flattened(),
        ]
        .concat();
        let leaf = prop_oneof![
            number().prop_map(Condition::Constant),
            (0..7u8).prop_map(|index| Condition::Register(if index == 6 {
                Operand::Ret
            } else {
                Operand::Arg(index)
            })),
        ];
        leaf.prop_recursive(5, 30, 2, move |inner| {
            let types = vec![
                IntType::Signed(1),
                IntType::Signed(4),
                IntType::Unsigned(2),
                IntType::Pointer,
            ];
            let unary = vec![UnaryOp::Not, UnaryOp::Negate, UnaryOp::Complement];
            let cast =
                (select(types), inner.clone()).prop_map(|(ty, a)| Condition::Cast(ty, a.into()));
            let unary =
                (select(unary), inner.clone()).prop_map(|(op, a)| Condition::Unary(op, a.into()));
            let binary = (select(binary.clone()), inner.clone(), inner)
                .prop_map(|(op, a, b)| Condition::Binary(op, a.into(), b.into()));
            prop_oneof![1 => cast, 1 => unary, 5 => binary]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn compiled_conditions_mean_what_the_reference_does(
            condition in condition(),
            args in prop::array::uniform6(number()),
            ret in number(),
        ) {
            let mut asm = BpfAssembler::default();
            let word = |index: i32| At(Reg::Frame, 8 * index);
            let places = OperandPlaces {
                args: word(0),
                ret: word(6),
                temporaries: word(7),
                more_ret: None,
                stack: None,
                errno: None,
                ids: word(0),
                comm: word(0),
                unreadable: asm.label(),
            };
            compile(&mut asm, &condition, places);
            let mut memory = [&args[..], &[ret], &[0; TEMPORARIES]].concat();
            prop_assert_eq!(interpret(&asm.finish(), &mut memory), condition.evaluate(&args, ret));
        }
    }
}
