//! `watch:`: from the name of a variable, or of a part of one, to the bytes that are watched.

use std::sync::Arc;

use super::MOST_LISTED;
use super::equipping::SiteEquipment;
use super::symptoms::site_without_code;
use crate::base::list;
use crate::engine::{Watch, WatchAddress};
use crate::model::{Condition, Module, Operand};
use crate::symbols::selector::{names_module, split_at_colon};
use crate::symbols::{GlobalVariable, Image, NamePattern};
use crate::values::{Parameter, Prototype, Storage, TypeField, TypeForm, ValueType, Variable};

/// What a `watch:` names.
#[derive(Debug, Clone)]
pub(super) struct WatchName {
    module: Option<String>,
    what: WatchedThing,
}

#[derive(Debug, Clone)]
enum WatchedThing {
    /// `config.limits[2].soft`.
    Path(String),
    /// With a size in bytes, if one was given.
    Address(u64, Option<u64>),
}

impl WatchName {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (module, what) = match split_at_colon(text) {
            Some((module, what)) => (Some(module.into()), what),
            None => (None, text),
        };
        if what.is_empty() || what.contains(char::is_control) {
            return Err("names no variable");
        }
        if what.contains("->") || what.starts_with('*') {
            return Err("goes through a pointer, which cannot be watched; give the address");
        }

        let Some(hex) = what.strip_prefix("0x") else {
            let what = WatchedThing::Path(what.trim_start_matches('&').into());
            return Ok(Self { module, what });
        };
        let (hex, size) = match hex.split_once('/') {
            Some((hex, size)) => (hex, Some(size.parse().ok().filter(|&size| size > 0))),
            None => (hex, None),
        };
        let address = u64::from_str_radix(hex, 16).map_err(|_| "is not an address")?;
        let size = size.map(|size| size.ok_or("has no number of bytes after its /"));
        let what = WatchedThing::Address(address, size.transpose()?);
        Ok(Self { module, what })
    }

    /// The name without its fields, for a search for similar ones.
    pub fn variable_name(&self) -> Option<&str> {
        match &self.what {
            WatchedThing::Path(path) => path.split(['.', '[']).next(),
            WatchedThing::Address(..) => None,
        }
    }

    /// The watch, if the module holds what it names. An error says why that cannot be watched.
    pub fn find(
        &self,
        written: &str,
        module: &Module,
        image: &Image,
        equipment: &mut SiteEquipment,
    ) -> Result<Option<Watch>, String> {
        let is_searched = match (&self.module, &self.what) {
            (Some(given), _) => names_module(given, module),
            (None, WatchedThing::Address(..)) => module.is_program(),
            (None, WatchedThing::Path(_)) => true,
        };
        let found = match &self.what {
            _ if !is_searched => None,
            WatchedThing::Path(path) => part_named(path, image)?,
            WatchedThing::Address(address, size) => Some(part_at(*address, *size, image)),
        };
        let Some(part) = found else {
            return Ok(None);
        };

        let size = match part.bits {
            Some(bits) => (bits.shift + bits.width).div_ceil(8),
            None => part.ty.size,
        };
        if Watch::pieces(part.offset, size).is_none() {
            return Err(format!(
                "it has {size} bytes, and the CPU can watch from 1 to 32, if those are aligned; \
                 name a field or an element of it"
            ));
        }
        let at = match image.data_place(part.offset) {
            Some(place) if image.holds_data_at(part.offset) => WatchAddress::InModule(place),
            _ => WatchAddress::Absolute(part.offset),
        };

        let mut site = site_without_code(written.into(), false);
        equipment.equip(&mut site, None, old_and_new(part))?;
        Ok(Some(Watch { at, size, site }))
    }
}

/// An engine gives the address of the new bytes as the first argument, and of the old as the
/// second.
fn old_and_new(part: TypeField) -> Prototype {
    let part = TypeField { offset: 0, ..part };
    let parameter = |name: &str, index| {
        let storage = Storage::Memory(Condition::Register(Operand::Arg(index)));
        Parameter {
            variable: Variable::new(part.ty.clone(), storage.clone()).part(&part),
            ..Parameter::new(name, part.ty.clone(), storage)
        }
    };
    Prototype {
        parameters: vec![parameter("old", 1), parameter("value", 0)],
        ..Prototype::default()
    }
}

/// The variable or part that `path` names. Its offset is its address in the module.
fn part_named(path: &str, image: &Image) -> Result<Option<TypeField>, String> {
    // The name itself may have dots, as in Go's `main.config`, so the longest is tried first.
    let name_end = path.find('[').unwrap_or(path.len());
    let dots = path[..name_end].rmatch_indices('.').map(|(at, _)| at);
    for end in std::iter::once(name_end).chain(dots) {
        let (name, steps) = path.split_at(end);
        let mut variables = image.variables(Some(&NamePattern::new(name)));
        if variables.iter().any(|variable| variable.name == name) {
            variables.retain(|variable| variable.name == name);
        }
        match &variables[..] {
            [] => {}
            [only] if only.is_thread_local => {
                return Err("each thread has its own; give the address of one".into());
            }
            [only] => return follow(whole(only, image), steps).map(Some),
            several => {
                let describe = |one: &GlobalVariable| format!("{} at {:#x}", one.name, one.address);
                let all: Vec<_> = several.iter().map(describe).collect();
                let all = list(&all, MOST_LISTED);
                return Err(format!(
                    "it means several variables ({all}); give the address of one"
                ));
            }
        }
    }
    Ok(None)
}

fn whole(variable: &GlobalVariable, image: &Image) -> TypeField {
    TypeField::new("", variable.address, image.type_of_variable(variable))
}

/// Goes through steps such as `.limits[2]`.
fn follow(mut part: TypeField, mut steps: &str) -> Result<TypeField, String> {
    while let Some(mark) = steps.chars().next() {
        let end = steps[mark.len_utf8()..].find(['.', '[']);
        let (step, rest) = steps.split_at(end.map_or(steps.len(), |end| end + mark.len_utf8()));
        let inner = match (step.strip_prefix('.'), &part.ty.form) {
            _ if &*part.ty.name == "?" => {
                return Err("only debug information tells its parts; build it with -g".into());
            }
            (_, TypeForm::Pointer(_)) => {
                return Err("it goes through a pointer; give the address".into());
            }
            (Some(name), _) => part.ty.field(name),
            (None, TypeForm::Array { element, length }) => element_at(step, element, *length),
            (None, _) => None,
        };
        let Some(inner) = inner else {
            let names: Vec<_> = part.ty.fields().iter().map(|field| &field.name).collect();
            let hint = match names.is_empty() {
                true => String::new(),
                false => format!("; it has {}", list(&names, 2 * MOST_LISTED)),
            };
            return Err(format!("{} has no {step}{hint}", part.ty.name));
        };
        let offset = part.offset.wrapping_add(inner.offset);
        (part, steps) = (TypeField { offset, ..inner }, rest);
    }
    Ok(part)
}

fn element_at(step: &str, element: &Arc<ValueType>, length: u64) -> Option<TypeField> {
    let index: u64 = step.strip_prefix('[')?.strip_suffix(']')?.parse().ok()?;
    (index < length).then(|| TypeField::new("", index * element.size, element.clone()))
}

/// Without a size, it is the variable that starts there, or else the word, as far as that is
/// aligned.
fn part_at(address: u64, size: Option<u64>, image: &Image) -> TypeField {
    let variables = image.variables(None);
    let fits = |one: &&GlobalVariable| Watch::pieces(address, one.size).is_some();
    let mut here = variables
        .iter()
        .filter(|one| one.address == address && !one.is_thread_local);
    if let (None, Some(variable)) = (size, here.find(fits)) {
        return whole(variable, image);
    }
    let size = size.unwrap_or(1 << address.trailing_zeros().min(3));
    TypeField::new("", address, ValueType::of_size(size))
}
