//! Types, as far as it takes to read a value of one.

use std::fmt;
use std::sync::{Arc, LazyLock};

use crate::model::{IntType, Operand};

/// How deep fields are followed into fields. Damaged debug information may nest them without end.
pub(super) const DEEPEST_FIELD: usize = 12;

#[derive(Debug, Clone)]
pub(crate) struct ValueType {
    /// As its language spells it.
    pub name: Arc<str>,
    /// In bytes.
    pub size: u64,
    pub form: TypeForm,
}

#[derive(Debug, Clone)]
pub(crate) enum TypeForm {
    /// Nothing is known of what it holds.
    Unknown,
    Integer {
        is_signed: bool,
    },
    Bool,
    /// C's `char`, a pointer to which is a string; or a code point.
    Char {
        is_signed: bool,
    },
    Float,
    Enum(Enumeration),
    /// A file's permissions, which are read in octal.
    Mode,
    Pointer(Pointee),
    /// A pointer to as many bytes as another register says.
    Buffer {
        length: Operand,
    },
    /// A pointer to strings, up to a null one, as `execve` takes.
    TextList,
    SocketAddress,
    /// A pointer to the mangled name of a C++ type.
    TypeName,
    Array {
        element: Arc<ValueType>,
        length: u64,
    },
    /// A structure, class, union or tuple.
    Record {
        fields: Vec<TypeField>,
        view: RecordView,
        /// C++ must run code to copy or destroy it, and so passes it by reference.
        has_identity: bool,
    },
    /// A Rust enum with data. It has no tag if only one variant can occur.
    Variants {
        tag: Option<TypeField>,
        variants: Vec<TypeVariant>,
    },
}

/// Names for numbers. The bits of `mask` hold one of `values`, and the others are `flags`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Enumeration {
    pub is_signed: bool,
    pub mask: u64,
    pub values: Vec<(Arc<str>, u64)>,
    pub flags: Vec<(Arc<str>, u64)>,
}

/// What a record stands for. Numbers are the offsets of its words.
#[derive(Debug, Clone)]
pub(crate) enum RecordView {
    Fields,
    Text {
        pointer: u64,
        length: u64,
    },
    Slice {
        pointer: u64,
        length: u64,
        element: Pointee,
    },
    /// A Go interface, which is `nil` if its first word is.
    Interface,
}

#[derive(Debug, Clone)]
pub(crate) struct TypeField {
    /// Empty for a base class or an anonymous member, whose own fields count as its holder's.
    pub name: Arc<str>,
    /// In bytes.
    pub offset: u64,
    pub bits: Option<BitField>,
    pub ty: Arc<ValueType>,
}

/// The bits that a field takes, counted from the lowest of its first byte.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BitField {
    pub shift: u64,
    pub width: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct TypeVariant {
    pub name: Arc<str>,
    /// `None` for the variant that every other value of the tag means.
    pub tag: Option<u64>,
    /// Their offsets are from the start of the enum.
    pub fields: Vec<TypeField>,
}

type LoadType = Box<dyn FnOnce() -> Option<Arc<ValueType>> + Send>;

/// The type that a pointer leads to. It is read when it is first needed, since types may lead
/// round in circles, and on to most of a program's others.
#[derive(Clone)]
pub(crate) struct Pointee(Arc<LazyLock<Option<Arc<ValueType>>, LoadType>>);

impl Pointee {
    pub fn later(load: impl FnOnce() -> Option<Arc<ValueType>> + Send + 'static) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(load))))
    }

    /// With `None`, that of `void *`.
    pub fn known(ty: Option<Arc<ValueType>>) -> Self {
        Self::later(|| ty)
    }

    pub fn get(&self) -> Option<Arc<ValueType>> {
        LazyLock::force(&self.0).clone()
    }
}

impl fmt::Debug for Pointee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Enumeration {
    /// One that a program declares. If each name stands for a bit of its own, they are flags.
    pub fn declared(is_signed: bool, values: Vec<(Arc<str>, u64)>) -> Self {
        let is_flag_or_none = |&(_, value): &(Arc<str>, u64)| value.count_ones() <= 1;
        let has_gap = values.iter().any(|&(_, value)| value > 2);
        if has_gap && values.iter().all(is_flag_or_none) {
            return Self {
                is_signed,
                flags: values,
                ..Self::default()
            };
        }
        Self {
            is_signed,
            mask: u64::MAX,
            values,
            flags: Vec::new(),
        }
    }

    pub fn value_of(&self, name: &str) -> Option<u64> {
        let mut all = self.values.iter().chain(&self.flags);
        Some(all.find(|(known, _)| **known == *name)?.1)
    }
}

impl TypeField {
    pub fn new(name: impl Into<Arc<str>>, offset: u64, ty: Arc<ValueType>) -> Self {
        Self {
            name: name.into(),
            offset,
            bits: None,
            ty,
        }
    }
}

impl ValueType {
    pub fn new(name: impl Into<Arc<str>>, size: u64, form: TypeForm) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            size,
            form,
        })
    }

    pub fn integer(name: &str, size: u64, is_signed: bool) -> Arc<Self> {
        Self::new(name, size, TypeForm::Integer { is_signed })
    }

    /// A word of which nothing is known.
    pub fn unknown() -> Arc<Self> {
        Self::new("?", 8, TypeForm::Unknown)
    }

    /// Where only the size is known: an integer if it has the size of one, and else bytes.
    pub fn of_size(size: u64) -> Arc<Self> {
        match size {
            0 | 8 => Self::unknown(),
            1 | 2 | 4 => Self::integer("?", size, true),
            length => {
                let element = Self::integer("?", 1, false);
                Self::new("?", length, TypeForm::Array { element, length })
            }
        }
    }

    pub fn pointer(name: &str, target: Option<Arc<Self>>) -> Arc<Self> {
        Self::new(name, 8, TypeForm::Pointer(Pointee::known(target)))
    }

    /// `const char *`.
    pub fn text() -> Arc<Self> {
        let char = Self::new("char", 1, TypeForm::Char { is_signed: true });
        Self::pointer("const char *", Some(char))
    }

    /// The same type under another name.
    pub fn called(&self, name: impl Into<Arc<str>>) -> Arc<Self> {
        Self::new(name, self.size, self.form.clone())
    }

    /// How to read it from a register, if it is one integer or pointer.
    pub fn int_type(&self) -> Option<IntType> {
        let is_signed = match &self.form {
            _ if !(1..=8).contains(&self.size) => return None,
            TypeForm::Integer { is_signed } | TypeForm::Char { is_signed } => *is_signed,
            TypeForm::Enum(enumeration) => enumeration.is_signed,
            TypeForm::Bool | TypeForm::Mode => false,
            TypeForm::Pointer(_)
            | TypeForm::Buffer { .. }
            | TypeForm::TextList
            | TypeForm::SocketAddress
            | TypeForm::TypeName => return Some(IntType::Pointer),
            TypeForm::Unknown if self.size == 8 => return Some(IntType::Unknown),
            _ => return None,
        };
        Some(if is_signed {
            IntType::Signed(self.size as u8)
        } else {
            IntType::Unsigned(self.size as u8)
        })
    }

    /// The fields of a record, or none.
    pub fn fields(&self) -> &[TypeField] {
        match &self.form {
            TypeForm::Record { fields, .. } => fields,
            _ => &[],
        }
    }

    /// The field of a record that has only one that takes any room, and at its start.
    pub fn only_field(&self) -> Option<&TypeField> {
        let mut sized = self.fields().iter().filter(|field| field.ty.size > 0);
        let only = sized.next().filter(|field| field.offset == 0)?;
        sized.next().is_none().then_some(only)
    }

    /// The first field at any depth that is `wanted`, with its offset from the start of this type.
    pub fn find_field(&self, wanted: &dyn Fn(&TypeField) -> bool) -> Option<TypeField> {
        self.search(wanted, &|_| true, DEEPEST_FIELD)
    }

    /// The field called `name`, which may be in a base class or an anonymous member.
    pub fn field(&self, name: &str) -> Option<TypeField> {
        let is_anonymous = |field: &TypeField| field.name.is_empty();
        self.search(&|field| *field.name == *name, &is_anonymous, DEEPEST_FIELD)
    }

    fn search(
        &self,
        wanted: &dyn Fn(&TypeField) -> bool,
        may_enter: &dyn Fn(&TypeField) -> bool,
        levels: usize,
    ) -> Option<TypeField> {
        if let Some(found) = self.fields().iter().find(|field| wanted(field)) {
            return Some(found.clone());
        }
        let levels = levels.checked_sub(1)?;
        for holder in self.fields().iter().filter(|field| may_enter(field)) {
            if let Some(mut found) = holder.ty.search(wanted, may_enter, levels) {
                found.offset = found.offset.wrapping_add(holder.offset);
                return Some(found);
            }
        }
        None
    }
}
