//! The test of `--if`, with the types of one function, as engines compile it.

mod hit_state;

pub(crate) use hit_state::{HitState, LONGEST_TESTED};
pub use hit_state::{TextPattern, TextSource};

use super::{IntType, Value};

/// A register that a [`Condition`] reads, or some other number that is known at a hit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operand {
    /// Integer argument 0 to 5, as it was on entry.
    Arg(u8),
    /// The return value.
    Ret,
    /// A further register of the result, from 0: `rdx`; or in Go, `rbx`, `rcx`, `rdi` and `rsi`.
    MoreRet(u8),
    /// The low bits of a vector register that holds an argument.
    FloatArg(u8),
    /// The same for one that holds the result.
    FloatRet(u8),
    /// The stack pointer on entry.
    Stack,
    /// The thread's `errno`.
    Errno,
    /// The process's id.
    Pid,
    /// The thread's id.
    Tid,
}

/// A test on a call's arguments and result, which each engine compiles to run where the hit
/// happens.
///
/// Every value is 64 bits wide, and a hit passes when the result is not 0. If memory that is needed
/// cannot be read, it does not pass.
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
    /// A number in memory, extended with zeros.
    #[non_exhaustive]
    Load {
        /// From 1 to 8.
        bytes: u8,
        /// Where it is.
        address: Box<Condition>,
    },
    /// 1 if a string matches, else 0.
    Matches(TextSource, TextPattern),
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
/// give 0 or 1. `&&` and `||` look at their right side only if they must.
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
    /// The reference meaning, which compiled conditions must match. One that needs more than these
    /// registers gives 0.
    pub fn evaluate(&self, args: &[u64; 6], ret: u64) -> u64 {
        self.evaluate_in(&(args, ret)).unwrap_or(0)
    }

    /// `None` if something that it needs cannot be read.
    pub(crate) fn evaluate_in(&self, state: &dyn HitState) -> Option<u64> {
        Some(match self {
            Self::Constant(value) => *value,
            Self::Register(operand) => state.operand(*operand)?,
            Self::Cast(ty, inner) => Value::new(inner.evaluate_in(state)?, *ty).bits(),
            Self::Unary(op, inner) => op.apply(inner.evaluate_in(state)?),
            Self::Binary(op, left, right) => match (op, left.evaluate_in(state)?) {
                (BinaryOp::And, 0) => 0,
                (BinaryOp::Or, 1..) => 1,
                (_, left) => op.apply(left, right.evaluate_in(state)?),
            },
            Self::Load { bytes, address } => {
                let mut word = [0; 8];
                let wanted = word.get_mut(..usize::from(*bytes))?;
                if state.read(address.evaluate_in(state)?, wanted) < wanted.len() {
                    return None;
                }
                u64::from_le_bytes(word)
            }
            Self::Matches(source, pattern) => pattern.matches(source, state)?.into(),
        })
    }

    /// The conditions that it is made of.
    pub(crate) fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Constant(_) | Self::Register(_) => Vec::new(),
            Self::Cast(_, inner) | Self::Unary(_, inner) => vec![inner],
            Self::Binary(_, left, right) => vec![left, right],
            Self::Load { address, .. } => vec![address],
            Self::Matches(source, _) => source.parts(),
        }
    }

    /// Whether it, or a part of it at any depth, is `wanted`.
    pub(crate) fn has(&self, wanted: &dyn Fn(&Self) -> bool) -> bool {
        wanted(self) || self.parts().into_iter().any(|part| part.has(wanted))
    }

    pub(crate) fn reads(&self, wanted: &dyn Fn(Operand) -> bool) -> bool {
        self.has(&|part| matches!(part, Self::Register(operand) if wanted(*operand)))
    }

    /// Whether it needs only the integer arguments and `rax`.
    pub(crate) fn is_simple(&self) -> bool {
        !self.has(&|part| match part {
            Self::Register(operand) => !matches!(operand, Operand::Arg(_) | Operand::Ret),
            _ => matches!(part, Self::Load { .. } | Self::Matches(..)),
        })
    }

    /// `self op right`. What can be worked out now is, so that no engine need do it at each hit.
    pub(crate) fn with(self, op: BinaryOp, right: Self) -> Self {
        use BinaryOp::{Add, Multiply, ShiftLeft, ShiftRight};
        match (op, self, right) {
            (_, Self::Constant(left), Self::Constant(right)) => {
                Self::Constant(op.apply(left, right))
            }
            (Add | ShiftLeft | ShiftRight { .. }, same, Self::Constant(0))
            | (Add, Self::Constant(0), same)
            | (Multiply, same, Self::Constant(1)) => same,
            (_, left, right) => Self::Binary(op, left.into(), right.into()),
        }
    }

    pub(crate) fn plus(self, number: u64) -> Self {
        self.with(BinaryOp::Add, Self::Constant(number))
    }

    pub(crate) fn under(self, op: UnaryOp) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(op.apply(value)),
            inner => Self::Unary(op, inner.into()),
        }
    }

    /// Its low bytes, extended as `ty` says.
    pub(crate) fn cast(self, ty: IntType) -> Self {
        match self {
            same if ty.bytes() == 8 => same,
            Self::Constant(value) => Self::Constant(Value::new(value, ty).bits()),
            inner => Self::Cast(ty, inner.into()),
        }
    }
}

/// The integer arguments and the result.
impl HitState for (&[u64; 6], u64) {
    fn operand(&self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Arg(index) => Some(self.0.get(usize::from(index)).copied().unwrap_or(0)),
            Operand::Ret => Some(self.1),
            _ => None,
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
