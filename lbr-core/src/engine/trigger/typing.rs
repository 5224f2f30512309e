//! Gives an expression the types of one function.
//!
//! Each register is first extended to 64 bits as its type says. Comparisons are signed, unless one
//! side is a pointer or a 64-bit unsigned number.

use super::expression::{Expression, Term};
use crate::model::{BinaryOp, Condition, IntType, Operand, Signature};

/// The type of arithmetic, and of a test's result.
const WIDE: IntType = IntType::Signed(8);

impl Expression {
    /// The test for the function called `name`, and a warning for each way in which it may not do
    /// what was meant.
    pub fn bind(&self, name: &str, signature: Option<&Signature>) -> (Condition, Vec<String>) {
        let mut binder = Binder {
            name,
            signature,
            warnings: Vec::new(),
        };
        let (condition, _) = binder.bind(&self.0, false);
        (condition, binder.warnings)
    }
}

struct Binder<'a> {
    name: &'a str,
    signature: Option<&'a Signature>,
    warnings: Vec<String>,
}

impl Binder<'_> {
    fn bind(&mut self, node: &Term, is_cast: bool) -> (Condition, IntType) {
        match node {
            Term::Number(number) => {
                let fits_signed = i64::try_from(*number).is_ok();
                let ty = if fits_signed {
                    WIDE
                } else {
                    IntType::Unsigned(8)
                };
                (Condition::Constant(*number), ty)
            }
            Term::Register(operand) => {
                let ty = self.type_of(*operand, is_cast);
                (narrow(Condition::Register(*operand), ty), ty)
            }
            Term::Cast(ty, inner) => (narrow(self.bind(inner, true).0, *ty), *ty),
            Term::Unary(op, inner) => {
                let (inner, ty) = self.bind(inner, false);
                let ty = if is_wide_unsigned(ty) && *op != crate::model::UnaryOp::Not {
                    ty
                } else {
                    WIDE
                };
                (fold(Condition::Unary(*op, inner.into())), ty)
            }
            Term::Binary(sign, left, right) => {
                let (left, right) = (self.bind(left, false), self.bind(right, false));
                self.binary(sign, left, right)
            }
        }
    }

    fn binary(
        &mut self,
        sign: &str,
        left: (Condition, IntType),
        right: (Condition, IntType),
    ) -> (Condition, IntType) {
        let signed = !is_wide_unsigned(left.1) && !is_wide_unsigned(right.1);
        let arithmetic = if signed { WIDE } else { IntType::Unsigned(8) };
        let (op, ty) = match sign {
            ">" => return self.binary("<", right, left),
            ">=" => return self.binary("<=", right, left),
            "<" => (BinaryOp::Less { signed }, WIDE),
            "<=" => (BinaryOp::LessOrEqual { signed }, WIDE),
            "==" => (BinaryOp::Equal, WIDE),
            "!=" => (BinaryOp::NotEqual, WIDE),
            "&&" => (BinaryOp::And, WIDE),
            "||" => (BinaryOp::Or, WIDE),
            "<<" => (BinaryOp::ShiftLeft, arithmetic),
            ">>" => (
                BinaryOp::ShiftRight {
                    signed: !is_wide_unsigned(left.1),
                },
                arithmetic,
            ),
            "&" => (BinaryOp::BitAnd, arithmetic),
            "|" => (BinaryOp::BitOr, arithmetic),
            "^" => (BinaryOp::BitXor, arithmetic),
            "+" => (BinaryOp::Add, arithmetic),
            "-" => (BinaryOp::Subtract, arithmetic),
            _ => (BinaryOp::Multiply, arithmetic),
        };
        if sign == "<" && !left.1.is_signed() && right.0 == Condition::Constant(0) {
            let bits = 8 * left.1.bytes();
            self.warn(format!(
                "an unsigned value of {} is never below 0; cast it, as in (i{bits})",
                self.name
            ));
        }
        // As in C, `== -1` finds the largest value of a 32-bit unsigned number, and `== 0xffffffff`
        // finds an int's -1.
        let like = |side: Condition, other: IntType| match side {
            Condition::Constant(number)
                if matches!(sign, "==" | "!=") && other.bytes() == 4 && fits_32_bits(number) =>
            {
                narrow(side, other)
            }
            _ => side,
        };
        (
            fold(Condition::Binary(
                op,
                like(left.0, right.1).into(),
                like(right.0, left.1).into(),
            )),
            ty,
        )
    }

    fn type_of(&mut self, operand: Operand, is_cast: bool) -> IntType {
        let (register, ty) = match operand {
            Operand::Arg(index) => (
                format!("arg{index}"),
                self.signature
                    .map(|known| known.args.get(usize::from(index)).copied()),
            ),
            Operand::Ret => ("ret".into(), self.signature.map(|known| known.ret)),
        };
        let name = self.name;
        match ty {
            // The signature is known, and has no such register.
            Some(None) => self.warn(format!(
                "{name} has no integer {register}, so that register holds whatever was left in it"
            )),
            None | Some(Some(IntType::Unknown)) if !is_cast => self.warn(format!(
                "the type of {register} in {name} is not known, so it is read as signed 64-bit; \
                 for an int write (i32){register}"
            )),
            _ => {}
        }
        ty.flatten().unwrap_or(IntType::Unknown)
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

fn is_wide_unsigned(ty: IntType) -> bool {
    !ty.is_signed() && ty.bytes() == 8
}

fn fits_32_bits(number: u64) -> bool {
    u32::try_from(number).is_ok() || i32::try_from(number as i64).is_ok()
}

fn narrow(value: Condition, ty: IntType) -> Condition {
    if ty.bytes() == 8 {
        value
    } else {
        fold(Condition::Cast(ty, value.into()))
    }
}

/// Works out an operation on constants now, so that the engine need not at each hit.
fn fold(condition: Condition) -> Condition {
    let is_constant = |inner: &Condition| matches!(inner, Condition::Constant(_));
    let all_constant = match &condition {
        Condition::Cast(_, inner) | Condition::Unary(_, inner) => is_constant(inner),
        Condition::Binary(_, left, right) => is_constant(left) && is_constant(right),
        _ => false,
    };
    if all_constant {
        Condition::Constant(condition.evaluate(&[0; 6], 0))
    } else {
        condition
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For `int f(int, unsigned, char *, size_t)`, called with -1 in the low half of each register.
    fn verdict(text: &str, typed: bool) -> (bool, usize) {
        let args = vec![
            IntType::Signed(4),
            IntType::Unsigned(4),
            IntType::Pointer,
            IntType::Unsigned(8),
        ];
        let signature = Signature {
            args,
            ret: Some(IntType::Signed(4)),
        };
        let (condition, warnings) = text
            .parse::<Expression>()
            .unwrap()
            .bind("f", typed.then_some(&signature));
        (
            condition.evaluate(
                &[0x7777_ffff_ffff, 0xffff_ffff, u64::MAX, u64::MAX, 0, 0],
                0xffff_ffea,
            ) != 0,
            warnings.len(),
        )
    }

    #[test]
    fn types_and_precedence_are_those_of_c() {
        for text in [
            "ret < 0 && ret == -EINVAL",
            "arg0 == -1 && arg0 == 0xffffffff && arg0 >> 4 == -1",
            "arg1 > 0 && arg1 == -1 && (int)arg1 < 0",
            "arg2 > 4096 && arg2 != NULL && (i64)arg2 < 0",
            "arg3 >> 63 == 1 && arg3 >= 1",
            "1 + 2 * 3 == 7 && 1 << 2 + 1 == 8 && 10 - 3 - 2 == 5 && (6 & 3 | 8 ^ 1) == 11",
            "0 && 0 || !0",
            "(unsigned char)~0 == 255 && 'a' == 97 && 0b11 + 0o7 + 1_000UL == 1010",
        ] {
            assert_eq!(verdict(text, true), (true, 0), "{text}");
        }
    }

    #[test]
    fn a_doubtful_test_gets_a_warning() {
        assert_eq!(verdict("ret < 0 || ret < 0", false), (false, 1));
        assert_eq!(verdict("(i32)ret < 0", false), (true, 0));
        assert_eq!(verdict("arg2 < 0", true), (false, 1));
        assert_eq!(verdict("arg4 == 0", true), (true, 1));
    }
}
