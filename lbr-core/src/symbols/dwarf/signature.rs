//! The types in a function's integer registers, by the System V calling convention (x86-64 psABI,
//! 3.2.3, "Parameter Passing").

use gimli::AttributeValue;

use super::Dwarf;
use super::reader::{DebugEntry, Die, UnitReader, number, walk};
use crate::model::{IntType, Signature};

/// `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`.
const REGISTERS: usize = 6;
const REGISTER_SIZE: u64 = 8;
/// A larger aggregate travels in memory.
const LARGEST_IN_REGISTERS: u64 = 2 * REGISTER_SIZE;

/// These bound the work on types that damage has made circular. Members multiply the work, so below
/// one fewer levels are followed.
const DEEPEST_TYPE: usize = 17;
const DEEPEST_MEMBER: usize = 4;
const MOST_MEMBERS: usize = 16;

const PARAMETER_TAGS: &[gimli::DwTag] = &[
    gimli::DW_TAG_formal_parameter,
    gimli::DW_TAG_unspecified_parameters,
    gimli::DW_TAG_GNU_formal_parameter_pack,
];
const MEMBER_TAGS: &[gimli::DwTag] = &[
    gimli::DW_TAG_member,
    gimli::DW_TAG_subprogram,
    gimli::DW_TAG_inheritance,
];

/// How a value travels between caller and callee.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Passing {
    Register(IntType),
    /// In no integer register: a float, or nothing at all.
    Elsewhere,
    /// In two integer registers.
    Pair,
    /// A large aggregate.
    Memory,
    /// The rules are too deep for us, or not published.
    Unsure,
}

#[derive(Clone, Copy, PartialEq)]
enum SourceLanguage {
    C,
    Cpp,
    Rust,
    Go,
}

impl Dwarf {
    /// The signature of the function that starts at `address`.
    pub fn signature(&self, address: u64) -> Option<Signature> {
        let reader = self.reader();
        let function = self.function_at(&reader, address)?;
        let language = language(&function)?;
        if language == SourceLanguage::Go {
            // Its first result is in `rax`, but its arguments are in other registers than C's.
            return Some(Signature {
                args: Vec::new(),
                ret: Some(IntType::Unknown),
            });
        }
        let classify = |entry: &_| passing_of(&reader, entry, language, DEEPEST_TYPE);

        let mut signature = Signature::default();
        let mut args_known = true;
        let has_result = reader
            .chain(&function)
            .any(|link| link.die.has_attr(gimli::DW_AT_type));
        if has_result {
            match classify(&function).unwrap_or(Passing::Unsure) {
                Passing::Elsewhere => {}
                Passing::Register(ty) => signature.ret = Some(ty),
                Passing::Pair => signature.ret = Some(IntType::Unknown),
                // The caller passes the place for the result first.
                Passing::Memory => signature.args.push(IntType::Pointer),
                Passing::Unsure => {
                    signature.ret = Some(IntType::Unknown);
                    args_known = language != SourceLanguage::Cpp;
                }
            }
        }

        // An out-of-line instance may list its parameters in another order than the abstract
        // function does.
        let origin = reader.follow(&function, gimli::DW_AT_abstract_origin);
        let function = origin.unwrap_or(function);
        let parameters = children(&function, PARAMETER_TAGS);
        // With `-g1` there are no types at all, which must not read as a function that takes and
        // gives nothing.
        if parameters.is_empty() && signature.ret.is_none() && !has_types(&function) {
            return None;
        }

        for parameter in parameters {
            match classify(&parameter).filter(|_| args_known) {
                Some(Passing::Register(ty)) => signature.args.push(ty),
                Some(Passing::Elsewhere) => {}
                Some(Passing::Pair) if signature.args.len() + 2 <= REGISTERS => {
                    signature.args.extend([IntType::Unknown; 2])
                }
                Some(Passing::Memory) if language == SourceLanguage::C => {}
                Some(Passing::Memory) if language == SourceLanguage::Rust => {
                    signature.args.push(IntType::Pointer)
                }
                _ => signature.args.resize(REGISTERS, IntType::Unknown),
            }
        }
        signature.args.truncate(REGISTERS);
        Some(signature)
    }
}

fn language(function: &DebugEntry<'_>) -> Option<SourceLanguage> {
    let root = DebugEntry::root(&function.unit)?;
    let AttributeValue::Language(language) = root.die.attr_value(gimli::DW_AT_language)? else {
        return None;
    };
    match language {
        gimli::DW_LANG_C89
        | gimli::DW_LANG_C
        | gimli::DW_LANG_C99
        | gimli::DW_LANG_C11
        | gimli::DW_LANG_C17 => Some(SourceLanguage::C),
        gimli::DW_LANG_C_plus_plus
        | gimli::DW_LANG_C_plus_plus_03
        | gimli::DW_LANG_C_plus_plus_11
        | gimli::DW_LANG_C_plus_plus_14
        | gimli::DW_LANG_C_plus_plus_17
        | gimli::DW_LANG_C_plus_plus_20 => Some(SourceLanguage::Cpp),
        gimli::DW_LANG_Go => Some(SourceLanguage::Go),
        gimli::DW_LANG_Rust => Some(SourceLanguage::Rust),
        _ => None,
    }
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

fn children<'a>(parent: &DebugEntry<'a>, tags: &[gimli::DwTag]) -> Vec<DebugEntry<'a>> {
    let mut children = Vec::new();
    let visit = |die: &Die<'a>, _| {
        if die.depth == 1 {
            children.push(DebugEntry {
                unit: parent.unit.clone(),
                die: die.clone(),
            });
        }
    };
    let is_wanted = |tag| tags.contains(&tag);
    walk(
        &parent.unit.get(),
        Some(parent.die.offset),
        is_wanted,
        visit,
    );
    children
}

/// How a value of the type of `entry` travels. It follows at most `levels` references to types.
fn passing_of<'a>(
    reader: &UnitReader<'a>,
    entry: &DebugEntry<'a>,
    language: SourceLanguage,
    levels: usize,
) -> Option<Passing> {
    let levels = levels.checked_sub(1)?;
    let ty = reader
        .chain(entry)
        .find_map(|link| reader.follow(&link, gimli::DW_AT_type))?;
    let size = number(&ty.die, gimli::DW_AT_byte_size);

    match ty.die.tag {
        gimli::DW_TAG_typedef
        | gimli::DW_TAG_const_type
        | gimli::DW_TAG_volatile_type
        | gimli::DW_TAG_restrict_type
        | gimli::DW_TAG_atomic_type => passing_of(reader, &ty, language, levels),
        gimli::DW_TAG_pointer_type
        | gimli::DW_TAG_reference_type
        | gimli::DW_TAG_rvalue_reference_type => Some(Passing::Register(IntType::Pointer)),
        gimli::DW_TAG_enumeration_type => passing_of(reader, &ty, language, levels)
            .or_else(|| scalar(gimli::DW_ATE_signed, size?)),
        gimli::DW_TAG_base_type => match ty.die.attr_value(gimli::DW_AT_encoding)? {
            AttributeValue::Encoding(encoding) => scalar(encoding, size?),
            _ => None,
        },
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
            Some(aggregate(reader, &ty, size?, language, levels))
        }
        _ => Some(Passing::Unsure),
    }
}

fn aggregate<'a>(
    reader: &UnitReader<'a>,
    ty: &DebugEntry<'a>,
    size: u64,
    language: SourceLanguage,
    levels: usize,
) -> Passing {
    if size == 0 {
        return Passing::Elsewhere;
    }
    if size > LARGEST_IN_REGISTERS {
        return Passing::Memory;
    }

    let members = children(ty, MEMBER_TAGS);
    let is_field = |member: &DebugEntry<'_>| member.die.tag == gimli::DW_TAG_member;
    // A C++ class with methods or bases may have to be passed by reference.
    let is_plain = members.iter().all(is_field);
    let fields: Vec<_> = members
        .iter()
        .filter(|member| is_field(member))
        .take(MOST_MEMBERS)
        .map(|field| passing_of(reader, field, language, levels.min(DEEPEST_MEMBER)))
        .collect();
    let is_integer = |field: &Option<Passing>| matches!(field, Some(Passing::Register(_)));
    let all_integers = !fields.is_empty() && fields.iter().all(is_integer);

    match (language, &fields[..]) {
        (SourceLanguage::Rust, &[Some(only)]) => only,
        (SourceLanguage::Rust, [_, _]) if all_integers => Passing::Pair,
        (SourceLanguage::Rust, _) => Passing::Unsure,
        _ if !(is_plain && all_integers) => Passing::Unsure,
        (_, &[Some(only)]) => only,
        _ if size <= REGISTER_SIZE => Passing::Register(IntType::Unknown),
        _ => Passing::Pair,
    }
}

fn scalar(encoding: gimli::DwAte, size: u64) -> Option<Passing> {
    Some(match (encoding, size) {
        (gimli::DW_ATE_float | gimli::DW_ATE_complex_float, _) | (_, 0) => Passing::Elsewhere,
        (gimli::DW_ATE_signed | gimli::DW_ATE_signed_char, 1 | 2 | 4 | 8) => {
            Passing::Register(IntType::Signed(size as u8))
        }
        (_, 1 | 2 | 4 | 8) => Passing::Register(IntType::Unsigned(size as u8)),
        (_, 16) => Passing::Pair,
        _ => return None,
    })
}
