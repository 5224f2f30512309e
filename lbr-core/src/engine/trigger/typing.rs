//! Gives an expression the names and types of one function.
//!
//! Each value is first extended to 64 bits as its type says. Comparisons are signed, unless one
//! side is a pointer or a 64-bit unsigned number.

use super::expression::{Expression, Term};
use super::names::{Meaning, NameResolver, Unbound};
use crate::model::{
    BinaryOp, Condition, IntType, Operand, Signature, TextPattern, TextSource, UnaryOp,
};
use crate::values::system::HIGHEST_ERROR;
use crate::values::{ErrorStyle, Prototype, TypeForm, Variable};

/// The type of arithmetic, and of a test's result.
const WIDE: IntType = IntType::Signed(8);

/// A number, and how it was extended.
type Typed = (Condition, IntType);

impl Expression {
    /// The test for the function called `name`, and a warning for each way in which it may not do
    /// what was meant. If it needs more than the types of registers, no hit passes it.
    pub fn bind(&self, name: &str, signature: Option<&Signature>) -> (Condition, Vec<String>) {
        let prototype = Prototype::of_signature(signature.cloned());
        self.bind_to(name, &prototype)
            .unwrap_or_else(|why| (Condition::Constant(0), vec![why]))
    }

    /// The same for a function of which more may be known. It fails if the function lacks something
    /// that the test needs.
    pub(super) fn bind_to(
        &self,
        name: &str,
        prototype: &Prototype,
    ) -> Result<(Condition, Vec<String>), Unbound> {
        let mut binder = Binder {
            names: NameResolver {
                function: name,
                prototype,
            },
            warnings: Vec::new(),
        };
        let (condition, _) = binder.number(&self.0, false)?;
        Ok((condition, binder.warnings))
    }
}

struct Binder<'a> {
    names: NameResolver<'a>,
    warnings: Vec<String>,
}

impl Binder<'_> {
    fn number(&mut self, term: &Term, is_cast: bool) -> Result<Typed, Unbound> {
        Ok(match term {
            Term::Number(number) => constant(*number),
            Term::Register(operand) => self.register(*operand, is_cast)?,
            Term::Name(name) => match self.names.meaning_of(name)? {
                Meaning::Variable(variable) => number_in(&variable, term)?,
                Meaning::Number(number) => (number, WIDE),
                Meaning::Comm => return Err("comm is a string: compare it with one".into()),
            },
            Term::Field(..) | Term::Index(..) => number_in(&self.variable(term)?, term)?,
            Term::Text(_) => return Err("a string can only stand beside ==, != or ~".into()),
            Term::Cast(ty, inner) => (self.number(inner, true)?.0.cast(*ty), *ty),
            Term::Unary(op, inner) => {
                let (inner, ty) = self.number(inner, false)?;
                let stays_unsigned = is_wide_unsigned(ty) && *op != UnaryOp::Not;
                (inner.under(*op), if stays_unsigned { ty } else { WIDE })
            }
            Term::Binary(sign, left, right) => self.binary(sign, left, right)?,
        })
    }

    fn variable(&mut self, term: &Term) -> Result<Variable, Unbound> {
        match term {
            Term::Register(operand) => self.names.variable_in(*operand, term),
            Term::Name(name) => match self.names.meaning_of(name)? {
                Meaning::Variable(variable) => Ok(variable),
                _ => Err(format!("{name} is no variable")),
            },
            Term::Field(holder, name) => super::names::field(self.variable(holder)?, holder, name),
            Term::Index(array, index) => {
                let (index, _) = self.number(index, false)?;
                let element = self.variable(array)?.target(index);
                element.map_err(|why| format!("{array} is {why}"))
            }
            _ => Err(format!("{term} is no variable")),
        }
    }

    fn binary(&mut self, sign: &str, left: &Term, right: &Term) -> Result<Typed, Unbound> {
        let test = match (sign, left, right) {
            ("==" | "!=" | "~", _, Term::Text(text)) => {
                Some(self.matches(left, text, sign == "~")?)
            }
            ("==" | "!=", Term::Text(text), _) => Some(self.matches(right, text, false)?),
            ("~", ..) => return Err("~ needs a pattern in double quotes on its right".into()),
            ("==" | "!=", ..) => self
                .is_named_value(left, right)
                .or_else(|| self.is_named_value(right, left)),
            _ => None,
        };
        match test {
            Some(test) if sign == "!=" => return Ok((test.under(UnaryOp::Not), WIDE)),
            Some(test) => return Ok((test, WIDE)),
            None => {}
        }

        let mut sides = [self.number(left, false)?, self.number(right, false)?];
        if matches!(sign, "<" | "<=" | ">" | ">=") {
            for (side, term) in sides.iter_mut().zip([left, right]) {
                if self.is_kernel_pointer_result(term, side.1) {
                    *side = (error_or_positive(side.0.clone()), WIDE);
                }
            }
        }
        let [left, right] = sides;
        Ok(self.arithmetic(sign, left, right))
    }

    fn matches(&mut self, term: &Term, text: &[u8], is_glob: bool) -> Result<Condition, Unbound> {
        let pattern = TextPattern {
            bytes: text.into(),
            is_glob,
        };
        if let Term::Name(name) = term
            && let Meaning::Comm = self.names.meaning_of(name)?
        {
            return Ok(Condition::Matches(TextSource::Comm, pattern));
        }

        let source = match self.variable(term) {
            Ok(variable) => super::names::string_in(&variable, term)?,
            // Any register may hold a pointer to a string.
            Err(_) if let Term::Register(operand) = term => {
                super::names::string_at(Condition::Register(*operand))
            }
            Err(why) => return Err(why),
        };
        Ok(Condition::Matches(source, pattern))
    }

    /// `ret == Err`, or `kind == CIRCLE`, where the name is one that the other side's type has.
    fn is_named_value(&mut self, side: &Term, name: &Term) -> Option<Condition> {
        let Term::Name(name) = name else { return None };
        if self.names.prototype.parameter(name).is_some() {
            return None;
        }
        let name = name.rsplit("::").next()?;
        let variable = self.variable(side).ok()?;
        let variable = variable.referent().unwrap_or(variable);

        let (found, wanted) = match &variable.ty.form {
            TypeForm::Variants { variants, .. } => {
                let index = variants.iter().position(|variant| *variant.name == *name)?;
                let wanted = Condition::Constant(index as u64);
                (variable.variant_index()?.ok()?, wanted)
            }
            TypeForm::Enum(names) => {
                let (found, ty) = variable.number().ok()?;
                (found, Condition::Constant(names.value_of(name)?).cast(ty))
            }
            _ => return None,
        };
        Some(found.with(BinaryOp::Equal, wanted))
    }

    fn is_kernel_pointer_result(&self, term: &Term, ty: IntType) -> bool {
        matches!(term, Term::Register(Operand::Ret))
            && ty == IntType::Pointer
            && self.names.prototype.errors != ErrorStyle::Unknown
    }

    fn arithmetic(&mut self, sign: &str, left: Typed, right: Typed) -> Typed {
        let signed = !is_wide_unsigned(left.1) && !is_wide_unsigned(right.1);
        let arithmetic = if signed { WIDE } else { IntType::Unsigned(8) };
        let (op, ty) = match sign {
            ">" => return self.arithmetic("<", right, left),
            ">=" => return self.arithmetic("<=", right, left),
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
                self.names.function
            ));
        }
        // As in C, `== -1` finds the largest value of a 32-bit unsigned number, and `== 0xffffffff`
        // finds an int's -1.
        let like = |side: Condition, other: IntType| match side {
            Condition::Constant(number)
                if matches!(sign, "==" | "!=") && other.bytes() == 4 && fits_32_bits(number) =>
            {
                side.cast(other)
            }
            _ => side,
        };
        (like(left.0, right.1).with(op, like(right.0, left.1)), ty)
    }

    fn register(&mut self, operand: Operand, is_cast: bool) -> Result<Typed, Unbound> {
        let (term, prototype) = (Term::Register(operand), self.names.prototype);
        let known = prototype.signature.as_ref();
        let ty = match operand {
            Operand::Arg(index) => known.map(|known| known.args.get(usize::from(index)).copied()),
            _ => known.map(|known| known.ret),
        };
        let result = prototype
            .result
            .as_ref()
            .filter(|_| operand == Operand::Ret);
        if let Some(result) = result
            && (ty == Some(None) || matches!(result.ty.form, TypeForm::Variants { .. }))
        {
            return number_in(result, &term);
        }

        let name = self.names.function;
        match ty {
            // The signature is known, and has no such register.
            Some(None) => self.warn(format!(
                "{name} has no integer {term}, so that register holds whatever was left in it"
            )),
            None | Some(Some(IntType::Unknown)) if !is_cast => self.warn(format!(
                "the type of {term} in {name} is not known, so it is read as signed 64-bit; \
                 for an int write (i32){term}"
            )),
            _ => {}
        }
        let ty = ty.flatten().unwrap_or(IntType::Unknown);
        Ok((Condition::Register(operand).cast(ty), ty))
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

fn constant(number: u64) -> Typed {
    let fits_signed = i64::try_from(number).is_ok();
    let ty = if fits_signed {
        WIDE
    } else {
        IntType::Unsigned(8)
    };
    (Condition::Constant(number), ty)
}

/// A Rust enum counts as the index of its variant: 0 for `Ok` and `None`.
fn number_in(variable: &Variable, term: &Term) -> Result<Typed, Unbound> {
    let number = match variable.variant_index() {
        Some(index) => index.map(|index| (index, WIDE)),
        None => variable.number(),
    };
    number.map_err(|why| {
        let ty = &variable.ty.name;
        format!("{term} ({ty}) cannot be tested as a number, being {why}")
    })
}

/// A pointer that holds an error is that negative number. Any other is made positive, though the
/// kernel's addresses have their top bit set.
fn error_or_positive(pointer: Condition) -> Condition {
    let least_error = Condition::Constant(HIGHEST_ERROR.wrapping_neg());
    let is_error = least_error.with(BinaryOp::LessOrEqual { signed: false }, pointer.clone());
    let top_bit = is_error.with(BinaryOp::ShiftLeft, Condition::Constant(63));
    let mask = top_bit.with(BinaryOp::BitOr, Condition::Constant(i64::MAX as u64));
    pointer.with(BinaryOp::BitAnd, mask)
}

fn is_wide_unsigned(ty: IntType) -> bool {
    !ty.is_signed() && ty.bytes() == 8
}

fn fits_32_bits(number: u64) -> bool {
    u32::try_from(number).is_ok() || i32::try_from(number as i64).is_ok()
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
