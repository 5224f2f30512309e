//! A function's parameters and result, and where they are at its first instruction.
//!
//! The calling convention places them. But an optimiser may pass a function's arguments as it likes
//! if it sees every call, so what the debug information says of the entry comes first.

use std::sync::Arc;

use gimli::{AttributeValue, Operation};

use super::Dwarf;
use super::reader::{DebugEntry, EntryKey, UnitReader, children, walk};
use super::sections::{DebugSections, DwarfSlice};
use super::types::{SourceLanguage, TypeReader, constant_of};
use crate::model::{Condition, Operand};
use crate::values::{
    Convention, Declaration, Prototype, RecordView, RegisterPiece, Storage, TypeField, TypeForm,
    ValueType,
};

const PARAMETER_TAGS: &[gimli::DwTag] = &[
    gimli::DW_TAG_formal_parameter,
    gimli::DW_TAG_unspecified_parameters,
    gimli::DW_TAG_GNU_formal_parameter_pack,
];

/// DWARF's numbers for `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`, and for `xmm0` to `xmm7` (x86-64
/// psABI, 3.6.2).
const ARGUMENT_REGISTERS: [u16; 6] = [5, 4, 1, 2, 8, 9];
const FLOAT_REGISTERS: std::ops::Range<u16> = 17..25;

/// What the debug information says of one parameter.
enum StatedPlace {
    OnEntry(Storage),
    /// Only where it is once the function has begun.
    Later,
    Nothing,
}

impl Dwarf {
    /// That of the function that starts at `address`. It `is_respecified` if its symbol says that
    /// the compiler changed its parameters.
    pub fn prototype(&self, address: u64, is_respecified: bool) -> Option<Prototype> {
        let reader = self.reader();
        let function = self.function_at(&reader, address)?;
        let language = SourceLanguage::of(&function)?;

        // An out-of-line instance may list its parameters in another order than the abstract
        // function does.
        let origin = reader.follow(&function, gimli::DW_AT_abstract_origin);
        let declared = origin.as_ref().unwrap_or(&function);
        let declaration = self.declaration(&reader, declared, language);
        // With `-g1` there are no types at all, which must not read as a function that takes and
        // gives nothing.
        if declaration.parameters.is_empty() && declaration.result.is_none() && !has_types(declared)
        {
            return None;
        }

        let mut prototype = Prototype::new(declaration);
        if language != SourceLanguage::Go {
            let mut chain = reader.chain(&function);
            let is_visible = language != SourceLanguage::Rust
                && chain.any(|link| link.die.has_attr(gimli::DW_AT_external));
            let stated = stated_places(&reader, &function, address, &prototype);
            correct(&mut prototype, stated, is_respecified, is_visible);
        }

        let (sections, key) = (self.sections().clone(), function.key());
        prototype.constants = Some(Arc::new(move |name| enumerator(&sections, key, name)));
        Some(prototype)
    }

    fn declaration<'a>(
        &self,
        reader: &UnitReader<'a>,
        function: &DebugEntry<'a>,
        language: SourceLanguage,
    ) -> Declaration {
        let mut types = TypeReader::new(reader, self.sections(), language);
        let mut declaration = Declaration {
            convention: match language {
                SourceLanguage::Go => Convention::Go,
                SourceLanguage::Rust => Convention::Rust,
                SourceLanguage::C | SourceLanguage::Cpp => Convention::SystemV,
            },
            result: types.type_of(function),
            ..Declaration::default()
        };

        let mut go_results = Vec::new();
        for (index, parameter) in children(function, PARAMETER_TAGS).iter().enumerate() {
            if parameter.die.tag != gimli::DW_TAG_formal_parameter {
                declaration.is_variadic = true;
                break;
            }
            let name = reader.string(parameter, gimli::DW_AT_name);
            let name = name.unwrap_or_else(|| format!("#{}", index + 1));
            let ty = types.type_of(parameter).unwrap_or_else(ValueType::unknown);

            let role = parameter.die.attr_value(gimli::DW_AT_variable_parameter);
            if role == Some(AttributeValue::Flag(true)) {
                go_results.push((name, ty));
            } else {
                declaration.parameters.push((name.into(), ty));
            }
        }
        if !go_results.is_empty() {
            declaration.result = Some(as_one_result(go_results));
        }
        declaration
    }
}

/// Go's several results, as a tuple. Those that have no name are called `~r0` and so on.
fn as_one_result(mut results: Vec<(String, Arc<ValueType>)>) -> Arc<ValueType> {
    // Go 1.19 may list a result twice.
    results.dedup_by(|a, b| a.0 == b.0);
    if let [(_, only)] = &results[..] {
        return only.clone();
    }
    let names: Vec<_> = results.iter().map(|(_, ty)| &*ty.name).collect();
    let name = format!("({})", names.join(", "));

    let (mut fields, mut size) = (Vec::new(), 0u64);
    for (index, (_, ty)) in results.into_iter().enumerate() {
        let next = size.saturating_add(ty.size.min(u32::MAX.into()).next_multiple_of(8));
        fields.push(TypeField::new(index.to_string(), size, ty));
        size = next;
    }
    let form = TypeForm::Record {
        fields,
        view: RecordView::Fields,
        has_identity: false,
    };
    ValueType::new(name, size, form)
}

fn has_types(function: &DebugEntry<'_>) -> bool {
    if function.die.has_attr(gimli::DW_AT_prototyped) {
        return true;
    }
    let mut found = false;
    let is_type = |tag| tag == gimli::DW_TAG_base_type;
    walk(&function.unit.get(), None, is_type, |_, _| found = true);
    found
}

/// For each of the prototype's parameters.
fn stated_places<'a>(
    reader: &UnitReader<'a>,
    function: &DebugEntry<'a>,
    address: u64,
    prototype: &Prototype,
) -> Vec<StatedPlace> {
    let entries = children(function, &[gimli::DW_TAG_formal_parameter]);
    let names: Vec<_> = entries
        .iter()
        .map(|entry| reader.string(entry, gimli::DW_AT_name))
        .collect();

    let mut places = Vec::new();
    for parameter in &prototype.parameters {
        let is_it = |name: &Option<String>| name.as_deref() == Some(&*parameter.name);
        places.push(match names.iter().position(is_it) {
            Some(index) => stated_place(&entries[index], address, parameter.variable.ty.size),
            None => StatedPlace::Nothing,
        });
    }
    places
}

fn stated_place(parameter: &DebugEntry<'_>, address: u64, size: u64) -> StatedPlace {
    if let Some(value) = constant_of(parameter) {
        return StatedPlace::OnEntry(Storage::Registers(vec![RegisterPiece {
            offset: 0,
            size,
            value: Condition::Constant(value),
        }]));
    }
    let unit = parameter.unit.get();
    let expression = match parameter.die.attr_value(gimli::DW_AT_location) {
        None => return StatedPlace::Nothing,
        Some(AttributeValue::Exprloc(expression)) => Some(expression),
        Some(list) => {
            let entries = unit
                .attr_locations(list)
                .ok()
                .flatten()
                .into_iter()
                .flatten();
            // An empty range at the entry is for a value that only holds before anything has run.
            let holds = |entry: &gimli::LocationListEntry<_>| {
                entry.range.begin == address
                    || (entry.range.begin..entry.range.end).contains(&address)
            };
            let mut entries = entries.map_while(Result::ok);
            entries.find(holds).map(|entry| entry.data)
        }
    };
    match expression.and_then(|expression| storage_of(expression, unit.encoding(), size)) {
        Some(storage) => StatedPlace::OnEntry(storage),
        None => StatedPlace::Later,
    }
}

/// Reads the expressions that name argument registers, or memory that one points to.
fn storage_of(
    expression: gimli::Expression<DwarfSlice<'_>>,
    encoding: gimli::Encoding,
    size: u64,
) -> Option<Storage> {
    let operations: Result<Vec<_>, _> = expression.operations(encoding).collect();
    let operations = operations.ok()?;
    if let [
        Operation::RegisterOffset {
            register, offset, ..
        },
    ] = operations[..]
    {
        return Some(Storage::Memory(argument(register)?.plus(offset as u64)));
    }

    let (mut pieces, mut offset) = (Vec::new(), 0u64);
    for part in operations.split_inclusive(|one| matches!(one, Operation::Piece { .. })) {
        let (size, place) = match part.split_last()? {
            (Operation::Piece { size_in_bits, .. }, place) => (size_in_bits / 8, place),
            _ => (size, part),
        };
        match place {
            [] => {}
            [Operation::Register { register }] => pieces.push(RegisterPiece {
                offset,
                size: size.min(8),
                value: argument(*register)?,
            }),
            _ => return None,
        }
        offset = offset.checked_add(size)?;
    }
    (!pieces.is_empty()).then_some(Storage::Registers(pieces))
}

fn argument(register: gimli::Register) -> Option<Condition> {
    let operand = match ARGUMENT_REGISTERS.iter().position(|&one| one == register.0) {
        Some(index) => Operand::Arg(index as u8),
        None if FLOAT_REGISTERS.contains(&register.0) => {
            Operand::FloatArg((register.0 - FLOAT_REGISTERS.start) as u8)
        }
        None => return None,
    };
    Some(Condition::Register(operand))
}

/// Takes the stated places, and keeps the convention's for the rest only if it has been kept to.
/// A function that `is_visible` to other files must be, even for a parameter that it never uses.
fn correct(
    prototype: &mut Prototype,
    stated: Vec<StatedPlace>,
    is_respecified: bool,
    is_visible: bool,
) {
    let mut keeps_convention = !is_respecified;
    for (parameter, place) in prototype.parameters.iter().zip(&stated) {
        if let StatedPlace::OnEntry(storage) = place {
            let expected = &parameter.variable.storage;
            let is_constant = !storage.uses(&|_| true);
            let is_elsewhere = storage.uses(&|used| !expected.uses(&|own| own == used));
            keeps_convention &= !is_constant && !is_elsewhere;
        }
    }

    for (parameter, place) in prototype.parameters.iter_mut().zip(stated) {
        let takes_no_room = parameter.variable.storage == Storage::Registers(Vec::new());
        let is_unnamed = parameter.name.starts_with('#');
        match place {
            StatedPlace::OnEntry(storage) => parameter.variable.storage = storage,
            _ if takes_no_room => {}
            StatedPlace::Later if keeps_convention => {}
            StatedPlace::Nothing if keeps_convention && (is_visible || is_unnamed) => {}
            StatedPlace::Nothing => {
                // The optimiser may have dropped it, and moved those after it up.
                keeps_convention = false;
                parameter.variable.storage = Storage::OPTIMISED_OUT;
            }
            StatedPlace::Later => parameter.variable.storage = Storage::OPTIMISED_OUT,
        }
    }
}

/// The enumerator called `name` in the unit of the entry at `key`.
fn enumerator(sections: &DebugSections, key: EntryKey, name: &str) -> Option<u64> {
    let reader = UnitReader::new(sections);
    let unit = reader.entry_at(key)?.unit;
    let mut value = None;
    let is_wanted = |tag| tag == gimli::DW_TAG_enumerator;
    walk(&unit.get(), None, is_wanted, |die, _| {
        if value.is_none() && unit.string(die, gimli::DW_AT_name).as_deref() == Some(name) {
            value = constant_of(&DebugEntry {
                unit: unit.clone(),
                die: die.clone(),
            });
        }
    });
    value
}
