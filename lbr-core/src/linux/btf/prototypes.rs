//! The parameters and results of the kernel's functions and tracepoints, with their types.

use std::sync::Arc;

use super::{Btf, BtfType, MEMBER_SIZE, PARAMETER_SIZE, kind, word};
use crate::base::bytes::ByteReader;
use crate::values::{
    BitField, Declaration, Enumeration, ErrorStyle, Pointee, Prototype, RecordView, TypeField,
    TypeForm, ValueType,
};

const DEEPEST_TYPE: usize = 24;

impl Btf {
    pub fn prototype_of_function(self: &Arc<Self>, id: u32) -> Option<Prototype> {
        Some(self.prototype(self.declaration(self.get(id)?.size_or_type)?))
    }

    pub fn prototype_of_tracepoint(self: &Arc<Self>, name: &str) -> Option<Prototype> {
        // Only the function that calls a tracepoint's handlers has names for its parameters.
        let named = self.find(kind::FUNCTION, &format!("__traceiter_{name}"));
        let id = match named {
            Some((_, function)) => function.size_or_type,
            None => {
                let (handler, _) = self.find(kind::TYPEDEF, &format!("btf_trace_{name}"))?;
                self.plain(handler)?.size_or_type
            }
        };
        let mut declaration = self.declaration(id)?;
        // A handler's first argument is its own.
        declaration
            .parameters
            .drain(..declaration.parameters.len().min(1));
        declaration.result = None;
        Some(self.prototype(declaration))
    }

    fn prototype(self: &Arc<Self>, declaration: Declaration) -> Prototype {
        let mut prototype = Prototype::new(declaration);
        prototype.errors = ErrorStyle::Negated;
        let btf = self.clone();
        prototype.constants = Some(Arc::new(move |name| btf.enumerator(name)));
        prototype
    }

    fn declaration(self: &Arc<Self>, id: u32) -> Option<Declaration> {
        let function = self.plain(id).filter(|ty| ty.kind == kind::PROTOTYPE)?;
        let mut declaration = Declaration {
            result: self.value_type(function.size_or_type, DEEPEST_TYPE),
            ..Declaration::default()
        };
        for index in 0..function.items {
            let mut parameter = ByteReader(&self.types).at(function.rest + PARAMETER_SIZE * index);
            let (name, ty) = (self.name(parameter.u32()?), parameter.u32()?);
            // The last is `void` for `...`.
            match self.value_type(ty, DEEPEST_TYPE) {
                Some(ty) if name.is_empty() => {
                    declaration
                        .parameters
                        .push((format!("#{index}").into(), ty));
                }
                Some(ty) => declaration.parameters.push((name.into(), ty)),
                None => declaration.is_variadic = true,
            }
        }
        Some(declaration)
    }

    fn name(&self, offset: u32) -> &str {
        let text = ByteReader(&self.strings).at(offset as usize).c_string();
        str::from_utf8(text).unwrap_or_default()
    }

    fn type_name(&self, id: u32, levels: usize) -> String {
        let (Some(ty), Some(levels)) = (self.get(id), levels.checked_sub(1)) else {
            return "void".into();
        };
        let inner = || self.type_name(ty.size_or_type, levels);
        let name = self.name(ty.name_offset);
        match ty.kind {
            kind::POINTER => format!("{} *", inner()).replace("* *", "**"),
            kind::CONST => format!("const {}", inner()),
            kind::VOLATILE | kind::RESTRICT | kind::TYPE_TAG => inner(),
            kind::STRUCT | kind::FORWARD => format!("struct {name}"),
            kind::UNION => format!("union {name}"),
            kind::ENUM | kind::ENUM64 => format!("enum {name}"),
            kind::PROTOTYPE => "function".into(),
            _ => name.into(),
        }
    }

    /// `None` for `void`.
    fn value_type(self: &Arc<Self>, id: u32, levels: usize) -> Option<Arc<ValueType>> {
        let (ty, levels) = (self.plain(id)?, levels.checked_sub(1)?);
        let name = self.type_name(id, DEEPEST_TYPE);
        let mut size = u64::from(ty.size_or_type);

        let form = match ty.kind {
            kind::POINTER => {
                size = 8;
                let btf = self.clone();
                let load = move || btf.value_type(ty.size_or_type, DEEPEST_TYPE);
                TypeForm::Pointer(Pointee::later(load))
            }
            kind::INT => self.integer(ty),
            kind::FLOAT => TypeForm::Float,
            kind::ENUM | kind::ENUM64 => {
                let named = |(offset, value)| (self.name(offset).into(), value);
                let values = self.enumerators(ty).map(named).collect();
                TypeForm::Enum(Enumeration::declared(ty.flag, values))
            }
            kind::ARRAY => {
                let element = self.value_type(word(&self.types, ty.rest)?, levels)?;
                let length = u64::from(word(&self.types, ty.rest + 8)?);
                let (name, size) = (format!("{}[{length}]", element.name), element.size * length);
                return Some(ValueType::new(
                    name,
                    size,
                    TypeForm::Array { element, length },
                ));
            }
            kind::STRUCT | kind::UNION => TypeForm::Record {
                fields: (0..ty.items)
                    .filter_map(|index| self.field(ty, index, levels))
                    .collect(),
                view: RecordView::Fields,
                has_identity: false,
            },
            _ => {
                size = 0;
                TypeForm::Unknown
            }
        };
        Some(ValueType::new(name, size, form))
    }

    fn integer(&self, ty: BtfType) -> TypeForm {
        /// `BTF_INT_SIGNED` and `BTF_INT_BOOL`, in their place in the word after the type.
        const SIGNED: u32 = 1 << 24;
        const BOOL: u32 = 4 << 24;

        let encoding = word(&self.types, ty.rest).unwrap_or(0);
        let is_signed = encoding & SIGNED != 0;
        match self.name(ty.name_offset) {
            _ if encoding & BOOL != 0 => TypeForm::Bool,
            "char" => TypeForm::Char { is_signed },
            _ => TypeForm::Integer { is_signed },
        }
    }

    fn field(self: &Arc<Self>, record: BtfType, index: usize, levels: usize) -> Option<TypeField> {
        let mut member = ByteReader(&self.types).at(record.rest + MEMBER_SIZE * index);
        let (name, ty, position) = (member.u32()?, member.u32()?, member.u32()?);
        // `BTF_MEMBER_BITFIELD_SIZE` and `BTF_MEMBER_BIT_OFFSET`.
        let (width, bit) = match record.flag {
            true => (position >> 24, position & 0xff_ffff),
            false => (0, position),
        };

        let ty = self.value_type(ty, levels)?;
        let mut field = TypeField::new(self.name(name), u64::from(bit / 8), ty);
        field.bits = (width > 0).then_some(BitField {
            shift: u64::from(bit % 8),
            width: width.into(),
        });
        Some(field)
    }

    /// The offset of each one's name, and its value.
    fn enumerators(&self, ty: BtfType) -> impl Iterator<Item = (u32, u64)> {
        let mut rest = ByteReader(&self.types).at(ty.rest);
        (0..ty.items).map_while(move |_| {
            let name = rest.u32()?;
            let value = match ty.kind {
                kind::ENUM64 => rest.u64()?,
                _ if ty.flag => rest.u32()? as i32 as u64,
                _ => rest.u32()?.into(),
            };
            Some((name, value))
        })
    }

    fn enumerator(&self, name: &str) -> Option<u64> {
        let types = (1..=self.starts.len() as u32).filter_map(|id| self.get(id));
        let enums = types.filter(|ty| matches!(ty.kind, kind::ENUM | kind::ENUM64));
        let mut all = enums.flat_map(|ty| self.enumerators(ty));
        Some(all.find(|&(offset, _)| self.is_named(offset, name))?.1)
    }
}
