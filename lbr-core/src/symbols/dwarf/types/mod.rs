//! Reads the types of parameters, results and variables.

mod views;

use std::sync::Arc;

use gimli::AttributeValue;

use super::reader::{DebugEntry, UnitReader, children, number};
use super::sections::DebugSections;
use crate::values::{
    BitField, Enumeration, Pointee, RecordView, TypeField, TypeForm, TypeVariant, ValueType,
};

/// These bound the work on one type, which damage may have made circular.
const DEEPEST_TYPE: usize = 24;
const MOST_TYPES: usize = 5000;
/// A name follows this many pointers and qualifiers.
const DEEPEST_NAME: usize = 8;

const MEMBER_TAGS: &[gimli::DwTag] = &[
    gimli::DW_TAG_member,
    gimli::DW_TAG_inheritance,
    gimli::DW_TAG_subprogram,
    gimli::DW_TAG_variant_part,
    gimli::DW_TAG_template_type_parameter,
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum SourceLanguage {
    C,
    Cpp,
    Rust,
    Go,
}

impl SourceLanguage {
    /// That of the unit which holds `entry`.
    pub fn of(entry: &DebugEntry<'_>) -> Option<Self> {
        let root = DebugEntry::root(&entry.unit)?;
        let AttributeValue::Language(language) = root.die.attr_value(gimli::DW_AT_language)? else {
            return None;
        };
        match language {
            gimli::DW_LANG_C89
            | gimli::DW_LANG_C
            | gimli::DW_LANG_C99
            | gimli::DW_LANG_C11
            | gimli::DW_LANG_C17 => Some(Self::C),
            gimli::DW_LANG_C_plus_plus
            | gimli::DW_LANG_C_plus_plus_03
            | gimli::DW_LANG_C_plus_plus_11
            | gimli::DW_LANG_C_plus_plus_14
            | gimli::DW_LANG_C_plus_plus_17
            | gimli::DW_LANG_C_plus_plus_20 => Some(Self::Cpp),
            gimli::DW_LANG_Go => Some(Self::Go),
            gimli::DW_LANG_Rust => Some(Self::Rust),
            _ => None,
        }
    }
}

pub(super) struct TypeReader<'r, 'a> {
    reader: &'r UnitReader<'a>,
    /// For the types that pointers lead to, which are read later.
    sections: &'r Arc<DebugSections>,
    language: SourceLanguage,
    types_left: usize,
}

impl<'r, 'a> TypeReader<'r, 'a> {
    pub fn new(
        reader: &'r UnitReader<'a>,
        sections: &'r Arc<DebugSections>,
        language: SourceLanguage,
    ) -> Self {
        Self {
            reader,
            sections,
            language,
            types_left: 0,
        }
    }

    /// The type that `entry` has, or `None` for `void`.
    pub fn type_of(&mut self, entry: &DebugEntry<'a>) -> Option<Arc<ValueType>> {
        self.types_left = MOST_TYPES;
        self.inner_type(entry, DEEPEST_TYPE)
    }

    fn referred_to(&self, entry: &DebugEntry<'a>) -> Option<DebugEntry<'a>> {
        let mut chain = self.reader.chain(entry);
        chain.find_map(|link| self.reader.follow(&link, gimli::DW_AT_type))
    }

    fn inner_type(&mut self, entry: &DebugEntry<'a>, levels: usize) -> Option<Arc<ValueType>> {
        let mut chain = self.reader.chain(entry);
        if !chain.any(|link| link.die.has_attr(gimli::DW_AT_type)) {
            return None;
        }
        let ty = self
            .referred_to(entry)
            .and_then(|ty| self.read(&ty, levels));
        Some(ty.unwrap_or_else(|| ValueType::new("?", 0, TypeForm::Unknown)))
    }

    fn read(&mut self, ty: &DebugEntry<'a>, levels: usize) -> Option<Arc<ValueType>> {
        let levels = levels.checked_sub(1)?;
        self.types_left = self.types_left.checked_sub(1)?;
        let name = self.name_of(ty, DEEPEST_NAME);
        let mut size = number(&ty.die, gimli::DW_AT_byte_size).unwrap_or(0);

        let form = match ty.die.tag {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => {
                let plain = self.inner_type(ty, levels)?;
                return Some(match plain.form {
                    // These are bytes, and not text.
                    TypeForm::Char { is_signed } if is_name_of_byte(&name) => {
                        ValueType::integer(&name, plain.size, is_signed)
                    }
                    _ => plain.called(name),
                });
            }
            // Go describes a function value as such, though it is a pointer.
            gimli::DW_TAG_subroutine_type if self.language == SourceLanguage::Go => {
                return Some(ValueType::pointer(&name, None));
            }
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => {
                size = 8;
                TypeForm::Pointer(self.pointee(ty))
            }
            gimli::DW_TAG_base_type => base_form(ty, size),
            gimli::DW_TAG_enumeration_type => self.enumeration(ty, size, levels),
            gimli::DW_TAG_array_type => return self.array(ty, levels),
            _ if ty.die.has_attr(gimli::DW_AT_declaration) => TypeForm::Unknown,
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                return Some(self.record(ty, name, size, levels));
            }
            _ => TypeForm::Unknown,
        };
        Some(ValueType::new(name, size, form))
    }

    /// The type that `entry` refers to, to be read when it is needed.
    fn pointee(&self, entry: &DebugEntry<'a>) -> Pointee {
        let (sections, language, key) = (self.sections.clone(), self.language, entry.key());
        Pointee::later(move || {
            let reader = UnitReader::new(&sections);
            let entry = reader.entry_at(key)?;
            TypeReader::new(&reader, &sections, language).type_of(&entry)
        })
    }

    fn name_of(&self, ty: &DebugEntry<'a>, levels: usize) -> String {
        let name = ty.unit.string(&ty.die, gimli::DW_AT_name);
        let inner = || match (self.referred_to(ty), levels.checked_sub(1)) {
            (Some(inner), Some(levels)) => self.name_of(&inner, levels),
            _ => "void".into(),
        };
        let keyword = |keyword: &str| match &name {
            Some(name) if self.language != SourceLanguage::C => name.clone(),
            Some(name) => format!("{keyword} {name}"),
            None => format!("{keyword} {{...}}"),
        };
        let with_mark = |mark: char| match inner() {
            inner if inner.ends_with('*') => format!("{inner}{mark}"),
            inner => format!("{inner} {mark}"),
        };

        match ty.die.tag {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => keyword("struct"),
            gimli::DW_TAG_union_type => keyword("union"),
            gimli::DW_TAG_enumeration_type => keyword("enum"),
            _ if let Some(name) = name => name,
            gimli::DW_TAG_pointer_type => with_mark('*'),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => with_mark('&'),
            gimli::DW_TAG_const_type => match inner() {
                inner if inner.ends_with('*') => inner,
                inner => format!("const {inner}"),
            },
            gimli::DW_TAG_subroutine_type => "function".into(),
            _ => inner(),
        }
    }

    fn enumeration(&mut self, ty: &DebugEntry<'a>, size: u64, levels: usize) -> TypeForm {
        let underlying = self.inner_type(ty, levels).and_then(|ty| ty.int_type());
        let is_signed = underlying.is_none_or(|ty| ty.is_signed());
        if !(1..=8).contains(&size) {
            return TypeForm::Unknown;
        }

        let mut values = Vec::new();
        for enumerator in children(ty, &[gimli::DW_TAG_enumerator]) {
            let name = enumerator.unit.string(&enumerator.die, gimli::DW_AT_name);
            values.extend(name.map(Arc::from).zip(constant_of(&enumerator)));
        }
        TypeForm::Enum(Enumeration::declared(is_signed, values))
    }

    /// One of several dimensions is an array of arrays.
    fn array(&mut self, ty: &DebugEntry<'a>, levels: usize) -> Option<Arc<ValueType>> {
        let mut array = self.inner_type(ty, levels)?;
        let element_name = array.name.clone();
        let mut dimensions = String::new();
        for range in children(ty, &[gimli::DW_TAG_subrange_type]).iter().rev() {
            let last = number(&range.die, gimli::DW_AT_upper_bound);
            let length = number(&range.die, gimli::DW_AT_count)
                .or(last.and_then(|last| last.checked_add(1)))
                .unwrap_or(0);
            dimensions = format!("[{length}]{dimensions}");

            let name = match self.language {
                SourceLanguage::Rust => format!("[{}; {length}]", array.name),
                SourceLanguage::Go => format!("{dimensions}{element_name}"),
                _ => format!("{element_name}{dimensions}"),
            };
            let (size, element) = (array.size.checked_mul(length)?, array);
            array = ValueType::new(name, size, TypeForm::Array { element, length });
        }
        Some(array)
    }

    fn record(
        &mut self,
        ty: &DebugEntry<'a>,
        name: String,
        size: u64,
        levels: usize,
    ) -> Arc<ValueType> {
        let mut fields = Vec::new();
        let mut first_generic = None;
        let mut has_destructor = false;
        for member in children(ty, MEMBER_TAGS) {
            match member.die.tag {
                gimli::DW_TAG_variant_part => {
                    return ValueType::new(name, size, self.variants(&member, levels));
                }
                gimli::DW_TAG_subprogram => has_destructor |= is_own_destructor(&member),
                gimli::DW_TAG_template_type_parameter => {
                    first_generic.get_or_insert_with(|| self.pointee(&member));
                }
                _ => fields.extend(self.field(&member, levels)),
            }
        }

        // clang says how a class is passed. GCC leaves that to be worked out.
        let has_identity = match ty.die.attr_value(gimli::DW_AT_calling_convention) {
            Some(AttributeValue::CallingConvention(way)) => way == gimli::DW_CC_pass_by_reference,
            _ => has_destructor || fields.iter().any(gives_identity),
        };
        let form = TypeForm::Record {
            fields,
            view: RecordView::Fields,
            has_identity,
        };
        let mut record = ValueType::new(name, size, form);
        let found = views::view_of(&record, self.language, first_generic);
        if let TypeForm::Record { view, .. } = &mut Arc::make_mut(&mut record).form {
            *view = found;
        }
        record
    }

    fn field(&mut self, member: &DebugEntry<'a>, levels: usize) -> Option<TypeField> {
        let is_static = member.die.has_attr(gimli::DW_AT_external);
        let ty = self.inner_type(member, levels).filter(|_| !is_static)?;
        let name = member.unit.string(&member.die, gimli::DW_AT_name);
        let mut name = name.as_deref().unwrap_or_default();
        if self.language == SourceLanguage::Rust {
            // The fields of a tuple are called `__0` and so on.
            name = name.strip_prefix("__").unwrap_or(name);
        }

        let attribute = |attribute| number(&member.die, attribute);
        let offset = attribute(gimli::DW_AT_data_member_location).unwrap_or(0);
        let mut field = TypeField::new(name, offset, ty);
        if let Some(width) = attribute(gimli::DW_AT_bit_size) {
            // Before DWARF 4, a position was counted from the top of the field's storage.
            let position = match attribute(gimli::DW_AT_bit_offset) {
                Some(from_top) => {
                    let end = offset.checked_add(field.ty.size)?.checked_mul(8)?;
                    end.checked_sub(from_top.checked_add(width)?)?
                }
                None => attribute(gimli::DW_AT_data_bit_offset)?,
            };
            field.offset = position / 8;
            field.bits = Some(BitField {
                shift: position % 8,
                width,
            });
        }
        Some(field)
    }

    /// A Rust enum is a part with a member for its tag, and for each variant a member whose type
    /// is a structure over the whole enum (DWARF 5, 5.7.10).
    fn variants(&mut self, part: &DebugEntry<'a>, levels: usize) -> TypeForm {
        let tag = self.reader.follow(part, gimli::DW_AT_discr);
        let tag = tag.and_then(|member| self.field(&member, levels));

        let mut variants = Vec::new();
        for variant in children(part, &[gimli::DW_TAG_variant]) {
            let members = children(&variant, &[gimli::DW_TAG_member]);
            let Some(whole) = members.first().and_then(|one| self.field(one, levels)) else {
                return TypeForm::Unknown;
            };
            variants.push(TypeVariant {
                name: whole.name,
                tag: bits_of(variant.die.attr_value(gimli::DW_AT_discr_value)),
                fields: whole.ty.fields().to_vec(),
            });
        }
        TypeForm::Variants { tag, variants }
    }
}

fn base_form(ty: &DebugEntry<'_>, size: u64) -> TypeForm {
    let Some(AttributeValue::Encoding(encoding)) = ty.die.attr_value(gimli::DW_AT_encoding) else {
        return TypeForm::Unknown;
    };
    match encoding {
        // Rust's `()`.
        _ if size == 0 => TypeForm::Record {
            fields: Vec::new(),
            view: RecordView::Fields,
            has_identity: false,
        },
        gimli::DW_ATE_float => TypeForm::Float,
        gimli::DW_ATE_boolean => TypeForm::Bool,
        gimli::DW_ATE_signed => TypeForm::Integer { is_signed: true },
        gimli::DW_ATE_unsigned => TypeForm::Integer { is_signed: false },
        gimli::DW_ATE_signed_char => TypeForm::Char { is_signed: true },
        gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF => TypeForm::Char { is_signed: false },
        _ => TypeForm::Unknown,
    }
}

/// `uint8_t`, `u8` or `Byte`, but not `gchar` or `const char`.
fn is_name_of_byte(name: &str) -> bool {
    !name.to_ascii_lowercase().contains("char")
}

/// A destructor that does something makes a C++ class one that is passed by reference.
fn is_own_destructor(method: &DebugEntry<'_>) -> bool {
    let name = method.unit.string(&method.die, gimli::DW_AT_name);
    name.is_some_and(|name| name.starts_with('~')) && !method.die.has_attr(gimli::DW_AT_defaulted)
}

fn gives_identity(field: &TypeField) -> bool {
    let has_identity = matches!(
        field.ty.form,
        TypeForm::Record {
            has_identity: true,
            ..
        }
    );
    has_identity || field.name.starts_with("_vptr")
}

/// The value of an enumerator or of a constant, in two's complement.
pub(super) fn constant_of(entry: &DebugEntry<'_>) -> Option<u64> {
    bits_of(entry.die.attr_value(gimli::DW_AT_const_value))
}

fn bits_of(value: Option<AttributeValue<super::sections::DwarfSlice<'_>>>) -> Option<u64> {
    match value? {
        AttributeValue::Sdata(value) => Some(value as u64),
        value => value.udata_value(),
    }
}
