//! The types in a function's integer registers, by the System V calling convention.

use gimli::AttributeValue;

use super::Dwarf;
use super::functions::number;
use super::reader::{Entry, Reader, walk};
use crate::model::{IntType, Signature};

const REGISTERS: usize = 6;
/// Bounds the work on types that damage has made circular.
const DEEPEST_TYPE: usize = 16;
const MOST_MEMBERS: usize = 16;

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
enum Language {
    C,
    Cpp,
    Rust,
    Go,
}

impl Dwarf {
    /// The signature of the function that starts at `address`.
    pub fn signature(&self, address: u64) -> Option<Signature> {
        let reader = Reader::new(self);
        let unit = self.unit_at(&reader, address)?;
        let function = self.function_at(&reader, unit, address)?.1.entry(&reader)?;
        let language = language(&function)?;
        if language == Language::Go {
            // Its first result is in `rax`, but its arguments are in other registers than C's.
            return Some(Signature {
                args: Vec::new(),
                ret: Some(IntType::Unknown),
            });
        }
        let classify = |entry: &_| passing(&reader, &reader.type_of(entry)?, language, 0);
        let mut signature = Signature::default();
        let mut args_known = true;
        match reader
            .chain(&function)
            .any(|entry| entry.die.has_attr(gimli::DW_AT_type))
            .then(|| classify(&function))
        {
            None | Some(Some(Passing::Elsewhere)) => {}
            Some(Some(Passing::Register(ty))) => signature.ret = Some(ty),
            Some(Some(Passing::Pair)) => signature.ret = Some(IntType::Unknown),
            // The caller passes the place for the result first.
            Some(Some(Passing::Memory)) => signature.args.push(IntType::Pointer),
            Some(Some(Passing::Unsure) | None) => {
                signature.ret = Some(IntType::Unknown);
                args_known = language != Language::Cpp;
            }
        }
        // An out-of-line instance may list its parameters in another order than the abstract
        // function does.
        let origin = function.die.attr_value(gimli::DW_AT_abstract_origin);
        let function = origin
            .and_then(|origin| reader.follow(&function.unit, origin))
            .unwrap_or(function);
        let parameters = children(
            &function,
            &[
                gimli::DW_TAG_formal_parameter,
                gimli::DW_TAG_unspecified_parameters,
                gimli::DW_TAG_GNU_formal_parameter_pack,
            ],
        );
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
                Some(Passing::Memory) if language == Language::C => {}
                Some(Passing::Memory) if language == Language::Rust => {
                    signature.args.push(IntType::Pointer)
                }
                _ => signature.args.resize(REGISTERS, IntType::Unknown),
            }
        }
        signature.args.truncate(REGISTERS);
        Some(signature)
    }
}

impl<'a> Reader<'a> {
    fn type_of(&self, entry: &Entry<'a>) -> Option<Entry<'a>> {
        self.chain(entry)
            .find_map(|entry| self.follow(&entry.unit, entry.die.attr_value(gimli::DW_AT_type)?))
    }
}

fn language(function: &Entry<'_>) -> Option<Language> {
    let root = Entry::new(&function.unit, function.unit.get().header.root_offset())?;
    let AttributeValue::Language(language) = root.die.attr_value(gimli::DW_AT_language)? else {
        return None;
    };
    match language {
        gimli::DW_LANG_C89
        | gimli::DW_LANG_C
        | gimli::DW_LANG_C99
        | gimli::DW_LANG_C11
        | gimli::DW_LANG_C17 => Some(Language::C),
        gimli::DW_LANG_C_plus_plus
        | gimli::DW_LANG_C_plus_plus_03
        | gimli::DW_LANG_C_plus_plus_11
        | gimli::DW_LANG_C_plus_plus_14
        | gimli::DW_LANG_C_plus_plus_17
        | gimli::DW_LANG_C_plus_plus_20 => Some(Language::Cpp),
        gimli::DW_LANG_Go => Some(Language::Go),
        gimli::DW_LANG_Rust => Some(Language::Rust),
        _ => None,
    }
}

fn has_types(function: &Entry<'_>) -> bool {
    let mut found = function.die.has_attr(gimli::DW_AT_prototyped);
    if !found {
        walk(
            &function.unit,
            None,
            |tag| tag == gimli::DW_TAG_base_type,
            |_, _| found = true,
        );
    }
    found
}

fn children<'a>(parent: &Entry<'a>, tags: &[gimli::DwTag]) -> Vec<Entry<'a>> {
    let mut children = Vec::new();
    walk(
        &parent.unit,
        Some(parent.die.offset),
        |tag| tags.contains(&tag),
        |die, _| {
            children.extend((die.depth == 1).then(|| Entry {
                unit: parent.unit.clone(),
                die: die.clone(),
            }));
        },
    );
    children
}

fn passing<'a>(
    reader: &Reader<'a>,
    ty: &Entry<'a>,
    language: Language,
    depth: usize,
) -> Option<Passing> {
    let size = number(&ty.die, gimli::DW_AT_byte_size);
    let inner = |entry| {
        (depth < DEEPEST_TYPE)
            .then(|| passing(reader, &reader.type_of(entry)?, language, depth + 1))?
    };
    Some(match ty.die.tag {
        gimli::DW_TAG_typedef
        | gimli::DW_TAG_const_type
        | gimli::DW_TAG_volatile_type
        | gimli::DW_TAG_restrict_type
        | gimli::DW_TAG_atomic_type => inner(ty)?,
        gimli::DW_TAG_pointer_type
        | gimli::DW_TAG_reference_type
        | gimli::DW_TAG_rvalue_reference_type => Passing::Register(IntType::Pointer),
        gimli::DW_TAG_enumeration_type => {
            inner(ty).or_else(|| scalar(gimli::DW_ATE_signed, size?))?
        }
        gimli::DW_TAG_base_type => match ty.die.attr_value(gimli::DW_AT_encoding)? {
            AttributeValue::Encoding(encoding) => scalar(encoding, size?)?,
            _ => return None,
        },
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
            match size? {
                0 => Passing::Elsewhere,
                17.. => Passing::Memory,
                size => {
                    let members = children(
                        ty,
                        &[
                            gimli::DW_TAG_member,
                            gimli::DW_TAG_subprogram,
                            gimli::DW_TAG_inheritance,
                        ],
                    );
                    let is_data = |member: &&Entry<'_>| member.die.tag == gimli::DW_TAG_member;
                    let fields = members.iter().filter(is_data).take(MOST_MEMBERS);
                    let shallow = |field| {
                        passing(
                            reader,
                            &reader.type_of(field)?,
                            language,
                            depth.max(DEEPEST_TYPE - 4) + 1,
                        )
                    };
                    let fields: Vec<_> = fields
                        .map(|field| (depth < DEEPEST_TYPE).then(|| shallow(field))?)
                        .collect();
                    small_aggregate(
                        &fields,
                        size,
                        language,
                        members.iter().all(|member| is_data(&member)),
                    )
                }
            }
        }
        _ => Passing::Unsure,
    })
}

/// `plain` is false for a C++ class with methods or bases, which may have to be passed by
/// reference.
fn small_aggregate(
    fields: &[Option<Passing>],
    size: u64,
    language: Language,
    plain: bool,
) -> Passing {
    let integers = !fields.is_empty()
        && fields
            .iter()
            .all(|field| matches!(field, Some(Passing::Register(_))));
    match (language, fields) {
        (Language::Rust, &[Some(only)]) => only,
        (Language::Rust, [_, _]) if integers => Passing::Pair,
        (Language::Rust, _) => Passing::Unsure,
        _ if !(plain && integers) => Passing::Unsure,
        (_, &[Some(only)]) => only,
        _ if size <= 8 => Passing::Register(IntType::Unknown),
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
