//! What the names in a condition mean for one function: parameters, fields and constants.

use super::MOST_LISTED;
use super::expression::Term;
use crate::base::{list, near_matches};
use crate::model::{BinaryOp, Condition, IntType, LONGEST_TESTED, Operand, TextSource, UnaryOp};
use crate::values::system::{self, HIGHEST_ERROR};
use crate::values::{ErrorStyle, Prototype, TypeForm, Variable};

/// Why a condition does not fit a function.
pub(super) type Unbound = String;

pub(super) enum Meaning {
    Variable(Variable),
    Number(Condition),
    Comm,
}

pub(super) struct NameResolver<'a> {
    pub function: &'a str,
    pub prototype: &'a Prototype,
}

impl NameResolver<'_> {
    /// A parameter hides anything else of its name, as the `pid` of `kill` does.
    pub fn meaning_of(&self, name: &str) -> Result<Meaning, Unbound> {
        if let Some(parameter) = self.prototype.parameter(name) {
            return Ok(Meaning::Variable(parameter.variable.clone()));
        }
        Ok(Meaning::Number(match name {
            "comm" => return Ok(Meaning::Comm),
            "errno" => self.errno(),
            "pid" => Condition::Register(Operand::Pid),
            "tid" => Condition::Register(Operand::Tid),
            _ => {
                let declared = || self.prototype.constants.as_ref()?(name.rsplit("::").next()?);
                let value = system::constant(name).or_else(declared);
                Condition::Constant(value.ok_or_else(|| self.unknown(name))?)
            }
        }))
    }

    /// Where it is known how a call fails, this is 0 for one that has not.
    fn errno(&self) -> Condition {
        let errno = Condition::Register(Operand::Errno);
        let result = self.prototype.result.as_ref();
        let Some((result, ty)) = result.and_then(|result| result.number().ok()) else {
            return errno;
        };
        let is = |number| {
            result
                .clone()
                .with(BinaryOp::Equal, Condition::Constant(number))
        };

        let (has_failed, error) = match self.prototype.errors {
            ErrorStyle::Unknown => return errno,
            ErrorStyle::Errno if ty == IntType::Pointer => {
                (is(0).with(BinaryOp::Or, is(u64::MAX)), errno)
            }
            ErrorStyle::Errno => (is(u64::MAX), errno),
            ErrorStyle::Negated => {
                let error = result.under(UnaryOp::Negate);
                let at_most = BinaryOp::LessOrEqual { signed: false };
                let highest = Condition::Constant(HIGHEST_ERROR);
                (error.clone().with(at_most, highest), error)
            }
        };
        has_failed.with(BinaryOp::Multiply, error)
    }

    fn unknown(&self, name: &str) -> Unbound {
        let function = self.function;
        let parameters = self.prototype.parameters.iter();
        let names: Vec<_> = parameters.map(|parameter| &*parameter.name).collect();
        if !names.is_empty() {
            let names = list(&names, 2 * MOST_LISTED);
            format!("{name} is no constant, and no parameter of {function}, which has {names}")
        } else if self.prototype.constants.is_some() {
            format!("{name} is no constant, and {function} has no parameters")
        } else {
            format!(
                "{name} is not known, since no debug information describes {function}; use arg0 \
                 to arg5, or build it with -g"
            )
        }
    }

    /// What `ret` or `arg0` stands for.
    pub fn variable_in(&self, operand: Operand, term: &Term) -> Result<Variable, Unbound> {
        let variable = match operand {
            Operand::Ret => self.prototype.result.as_ref(),
            _ => self.prototype.variable_in(operand),
        };
        let unknown = || format!("the type of {term} in {} is not known", self.function);
        variable.cloned().ok_or_else(unknown)
    }
}

/// The field `name` of `holder`, or of what that points to.
pub(super) fn field(mut holder: Variable, term: &Term, name: &str) -> Result<Variable, Unbound> {
    if let TypeForm::Pointer(_) = holder.ty.form {
        let target = holder.target(Condition::Constant(0));
        holder = target.map_err(|why| format!("{term} is {why}"))?;
    }
    if let Some(field) = holder.ty.field(name) {
        return Ok(holder.part(&field));
    }
    if let ("len", Some(length)) = (name, holder.length()) {
        return Ok(length);
    }

    let ty = &holder.ty;
    let fields = ty.fields().iter().map(|field| &*field.name);
    let names: Vec<_> = fields.filter(|name| !name.is_empty()).collect();
    let near = near_matches(name, &names);
    let hint = match &ty.form {
        TypeForm::Unknown => ", being only declared where the function is defined".into(),
        _ if !near.is_empty() => format!("; did you mean {}?", list(&near, MOST_LISTED)),
        _ if !names.is_empty() => format!("; it has {}", list(&names, 2 * MOST_LISTED)),
        _ => String::new(),
    };
    Err(format!("{} has no field {name}{hint}", ty.name))
}

/// The string that `variable` is, or refers to.
pub(super) fn string_in(variable: &Variable, term: &Term) -> Result<TextSource, Unbound> {
    let referred = || variable.referent()?.string();
    let source = match variable.string().or_else(referred) {
        Some(source) => source,
        None => match (variable.number(), variable.address(), &variable.ty.form) {
            (Ok((pointer, IntType::Pointer | IntType::Unknown)), ..) => Ok(string_at(pointer)),
            (_, Some(address), TypeForm::Array { .. }) => Ok(string_at(address)),
            _ => Err("no string"),
        },
    };
    let ty = &variable.ty.name;
    source.map_err(|why| format!("{term} ({ty}) cannot be compared with a string, being {why}"))
}

pub(super) fn string_at(address: Condition) -> TextSource {
    TextSource::Terminated {
        address: address.into(),
        most: LONGEST_TESTED as u32,
    }
}
