//! The test of `--if`, with the types of one function, as engines compile it.

use crate::model::IntType;

/// A register that a [`Condition`] reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operand {
    /// Integer argument 0 to 5, as it was on entry.
    Arg(u8),
    /// The return value.
    Ret,
}

/// A test on a call's arguments and result, which each engine compiles to run where the hit
/// happens.
///
/// Every value is 64 bits wide, and a hit passes when the result is not 0.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// A number.
    Constant(u64),
    /// A whole register.
    Register(Operand),
    /// The low bytes of a value, extended as the type says.
    Cast(IntType, Box<Condition>),
    /// An operator on one value.
    Unary(UnaryOp, Box<Condition>),
    /// An operator on two values.
    Binary(BinaryOp, Box<Condition>, Box<Condition>),
}

/// An operator on one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnaryOp {
    /// `!`: 1 for 0, else 0.
    Not,
    /// `-`
    Negate,
    /// `~`
    Complement,
}

/// An operator on two values. Arithmetic wraps, shifts use the low 6 bits of their count, and tests
/// give 0 or 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the C operator of that name")]
pub enum BinaryOp {
    Add,
    Subtract,
    Multiply,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight { signed: bool },
    Equal,
    NotEqual,
    Less { signed: bool },
    LessOrEqual { signed: bool },
    And,
    Or,
}

impl Condition {
    /// The reference meaning, which compiled conditions must match.
    pub fn evaluate(&self, args: &[u64; 6], ret: u64) -> u64 {
        match self {
            Self::Constant(value) => *value,
            Self::Register(Operand::Arg(index)) => {
                args.get(usize::from(*index)).copied().unwrap_or(0)
            }
            Self::Register(Operand::Ret) => ret,
            Self::Cast(ty, inner) => {
                crate::model::Value::new(inner.evaluate(args, ret), *ty).bits()
            }
            Self::Unary(op, inner) => op.apply(inner.evaluate(args, ret)),
            Self::Binary(op, left, right) => {
                op.apply(left.evaluate(args, ret), right.evaluate(args, ret))
            }
        }
    }
}

impl UnaryOp {
    fn apply(self, value: u64) -> u64 {
        match self {
            Self::Not => u64::from(value == 0),
            Self::Negate => value.wrapping_neg(),
            Self::Complement => !value,
        }
    }
}

impl BinaryOp {
    fn apply(self, a: u64, b: u64) -> u64 {
        let order = |signed| {
            if signed {
                (a as i64).cmp(&(b as i64))
            } else {
                a.cmp(&b)
            }
        };
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::ShiftLeft => a << (b & 63),
            Self::ShiftRight { signed: true } => (a as i64 >> (b & 63)) as u64,
            Self::ShiftRight { signed: false } => a >> (b & 63),
            Self::Equal => u64::from(a == b),
            Self::NotEqual => u64::from(a != b),
            Self::Less { signed } => u64::from(order(signed).is_lt()),
            Self::LessOrEqual { signed } => u64::from(order(signed).is_le()),
            Self::And => u64::from(a != 0 && b != 0),
            Self::Or => u64::from(a != 0 || b != 0),
        }
    }
}
