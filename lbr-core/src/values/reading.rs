//! What is read at each hit of one site.

use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::prototype::{ErrorStyle, Prototype};
use super::system::{error_name, negated_error};
use super::text::{named, text_of};
use super::types::{TypeForm, ValueType};
use super::variable::{Storage, Variable};
use crate::model::{Call, Condition, HitState, IntType, NamedValue, Operand, ResultVariant, Value};

#[derive(Debug, Clone, Default)]
pub(crate) struct HitReading {
    /// The function or system call whose values these are, if they are a call's.
    pub function: Option<Arc<str>>,
    /// It has a result only if hits are returns.
    pub prototype: Prototype,
    /// `errno` is shown as a value of its own.
    pub shows_errno: bool,
    /// Whether a call has failed, as the user has defined that.
    pub failure: Option<Condition>,
}

impl HitReading {
    /// Whether what decides a hit's group is in more than the registers that a probe logs.
    pub fn groups_need_more_than_registers(&self) -> bool {
        let index = self
            .prototype
            .result
            .as_ref()
            .and_then(Variable::variant_index);
        let index = index.and_then(Result::ok);
        index
            .iter()
            .chain(&self.failure)
            .any(|test| !test.is_simple())
    }

    /// Whether anything reads it: a value, or the site's condition.
    pub fn needs_errno(&self) -> bool {
        self.shows_errno || self.prototype.errors == ErrorStyle::Errno
    }

    /// Fills in what a hit is grouped by, which is quick.
    pub fn classify(&self, state: &dyn HitState, call: &mut Call) {
        let failure = self.failure.as_ref();
        call.has_failed = failure.map(|test| test.evaluate_in(state).is_some_and(|bits| bits != 0));

        let result = self.prototype.result.as_ref();
        call.variant = result.and_then(|result| variant_of(result, state));
        if call.ret.is_none()
            && let Some(variant) = &call.variant
        {
            call.ret = Some(variant.number);
        }
    }

    /// Fills in the values by name, with the result last.
    pub fn name_values(&self, state: &dyn HitState, call: &mut Call) {
        call.function.clone_from(&self.function);
        call.values.clear();
        let mut add = |name: &str, ty: &ValueType, text: String| {
            call.values.push(NamedValue::new(name, &ty.name, text));
        };

        for parameter in &self.prototype.parameters {
            let test = parameter.exists_if.as_ref();
            if test.is_none_or(|test| test.evaluate_in(state) != Some(0)) {
                let variable = &parameter.variable;
                add(&parameter.name, &variable.ty, text_of(variable, state));
            }
        }
        if self.shows_errno {
            let errno = errno_variable();
            let name = state.operand(Operand::Errno).and_then(error_name);
            let text = name.map_or_else(|| text_of(&errno, state), Into::into);
            add("errno", &errno.ty, text);
        }
        if let Some(result) = &self.prototype.result {
            add(
                NamedValue::RESULT,
                &result.ty,
                self.result_text(result, state),
            );
        }
    }

    /// `-1 ENOENT`, for a call that has failed so.
    fn result_text(&self, result: &Variable, state: &dyn HitState) -> String {
        let text = text_of(result, state);
        let number = result.number().ok();
        let Some(bits) = number.and_then(|(number, _)| number.evaluate_in(state)) else {
            return text;
        };
        let is_pointer = result.ty.int_type() == Some(IntType::Pointer);

        match self.prototype.errors {
            ErrorStyle::Negated if let Some(name) = negated_error(bits).and_then(error_name) => {
                format!("{} {name}", bits as i64)
            }
            ErrorStyle::Errno if bits == u64::MAX || (is_pointer && bits == 0) => {
                let shown = if bits == 0 { "NULL" } else { "-1" };
                match state.operand(Operand::Errno).and_then(error_name) {
                    Some(name) => format!("{shown} {name}"),
                    None => shown.into(),
                }
            }
            _ => text,
        }
    }
}

fn errno_variable() -> Variable {
    Variable::new(
        ValueType::integer("int", 4, true),
        Storage::register(Operand::Errno),
    )
}

/// The variant of a Rust enum, or the enumerator, that a result is.
fn variant_of(result: &Variable, state: &dyn HitState) -> Option<ResultVariant> {
    match &result.ty.form {
        TypeForm::Variants { variants, .. } => {
            let index = result.variant_index()?.ok()?.evaluate_in(state)?;
            Some(ResultVariant {
                name: variants.get(index as usize)?.name.clone(),
                number: Value::new(index, IntType::Unsigned(4)),
            })
        }
        TypeForm::Enum(enumeration) => {
            let (number, ty) = result.number().ok()?;
            let number = Value::new(number.evaluate_in(state)?, ty);
            Some(ResultVariant {
                name: named(enumeration, number).into(),
                number,
            })
        }
        _ => None,
    }
}

/// A [`HitReading`] as a site holds it. Two are equal if they are one and the same.
#[derive(Debug, Clone)]
pub(crate) struct SharedReading(Arc<HitReading>);

impl From<HitReading> for SharedReading {
    fn from(reading: HitReading) -> Self {
        Self(Arc::new(reading))
    }
}

impl Deref for SharedReading {
    type Target = HitReading;

    fn deref(&self) -> &HitReading {
        &self.0
    }
}

impl PartialEq for SharedReading {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedReading {}

// All that ever changes in it is that a type gets read, which happens whole or not at all.
impl UnwindSafe for SharedReading {}
impl RefUnwindSafe for SharedReading {}
