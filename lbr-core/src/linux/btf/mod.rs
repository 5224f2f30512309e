//! The kernel's own type information: function ids for fentry, prototypes, and two fields of the
//! LBR driver.
//!
//! The layouts are those of include/uapi/linux/btf.h.

mod prototypes;

use std::fs;

use crate::base::bytes::ByteReader;

const MAGIC: [u8; 2] = 0xeb9f_u16.to_le_bytes();
/// The sizes of `btf_type`, `btf_member` and `btf_param`.
const TYPE_SIZE: usize = 12;
const MEMBER_SIZE: usize = 12;
const PARAMETER_SIZE: usize = 8;
/// Ends a chain of typedefs that leads back to itself.
const LONGEST_ALIAS_CHAIN: usize = 32;

/// `BTF_KIND_*`.
mod kind {
    pub const INT: u8 = 1;
    pub const POINTER: u8 = 2;
    pub const ARRAY: u8 = 3;
    pub const STRUCT: u8 = 4;
    pub const UNION: u8 = 5;
    pub const ENUM: u8 = 6;
    pub const FORWARD: u8 = 7;
    pub const TYPEDEF: u8 = 8;
    pub const VOLATILE: u8 = 9;
    pub const CONST: u8 = 10;
    pub const RESTRICT: u8 = 11;
    pub const FUNCTION: u8 = 12;
    pub const PROTOTYPE: u8 = 13;
    pub const VARIABLE: u8 = 14;
    pub const SECTION: u8 = 15;
    pub const FLOAT: u8 = 16;
    pub const DECLARATION_TAG: u8 = 17;
    pub const TYPE_TAG: u8 = 18;
    pub const ENUM64: u8 = 19;
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Btf {
    types: Vec<u8>,
    strings: Vec<u8>,
    /// Where each type starts in `types`. Id 0 is `void`, so the first of these has id 1.
    starts: Vec<usize>,
}

/// The three words that every type starts with, and where the rest of it lies.
#[derive(Debug, Clone, Copy)]
struct BtfType {
    name_offset: u32,
    kind: u8,
    /// How many members, parameters or values follow.
    items: usize,
    /// For an enum, that it is signed.
    flag: bool,
    /// The size of a type that has one of its own, and otherwise the id of the type referred to.
    size_or_type: u32,
    rest: usize,
}

impl BtfType {
    fn parse(types: &[u8], at: usize) -> Option<Self> {
        let info = word(types, at + 4)?;
        Some(Self {
            name_offset: word(types, at)?,
            kind: (info >> 24) as u8 & 0x1f,
            items: info as usize & 0xffff,
            flag: info >> 31 != 0,
            size_or_type: word(types, at + 8)?,
            rest: at + TYPE_SIZE,
        })
    }

    /// Where the next type starts; `None` after a kind that is newer than this reader.
    fn end(self) -> Option<usize> {
        let rest_size = match self.kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
            kind::ARRAY => 12,
            kind::STRUCT | kind::UNION => MEMBER_SIZE * self.items,
            kind::PROTOTYPE => PARAMETER_SIZE * self.items,
            kind::SECTION | kind::ENUM64 => 12 * self.items,
            kind::ENUM => 8 * self.items,
            ..=kind::ENUM64 => 0,
            _ => return None,
        };
        Some(self.rest + rest_size)
    }

    fn is_alias(self) -> bool {
        matches!(
            self.kind,
            kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG
        )
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    ByteReader(bytes).at(at).u32()
}

impl Btf {
    pub fn of_kernel() -> Option<Self> {
        Self::default().extended(&fs::read("/sys/kernel/btf/vmlinux").ok()?)
    }

    /// A module's types go on from where the kernel's end.
    pub fn with_module(&self, module: &str) -> Option<Self> {
        self.clone()
            .extended(&fs::read(format!("/sys/kernel/btf/{module}")).ok()?)
    }

    /// Adds the types and strings of a file.
    fn extended(mut self, file: &[u8]) -> Option<Self> {
        let mut header = ByteReader(file.strip_prefix(&MAGIC)?);
        let _version_and_flags = header.u16()?;
        let body = file.get(header.u32()? as usize..)?;
        let mut next_section = || {
            let (offset, length) = (header.u32()?, header.u32()?);
            body.get(offset as usize..)?.get(..length as usize)
        };

        let mut at = self.types.len();
        self.types.extend_from_slice(next_section()?);
        self.strings.extend_from_slice(next_section()?);
        while let Some(ty) = BtfType::parse(&self.types, at) {
            self.starts.push(at);
            at = ty.end()?;
        }
        Some(self)
    }

    fn get(&self, id: u32) -> Option<BtfType> {
        let at = *self.starts.get((id as usize).checked_sub(1)?)?;
        BtfType::parse(&self.types, at)
    }

    fn is_named(&self, name_offset: u32, name: &str) -> bool {
        let text = self.strings.get(name_offset as usize..).unwrap_or_default();
        text.strip_prefix(name.as_bytes())
            .is_some_and(|after| after.starts_with(&[0]))
    }

    /// The last type of this kind and name, which is a module's own if it has one.
    fn find(&self, kind: u8, name: &str) -> Option<(u32, BtfType)> {
        // Each string is stored once, so types can be told by the offsets of their names.
        let between_zeros = format!("\0{name}\0");
        let name_offset = memchr::memmem::rfind(&self.strings, between_zeros.as_bytes())? + 1;
        for id in (1..=self.starts.len() as u32).rev() {
            let ty = self.get(id)?;
            if ty.kind == kind && ty.name_offset as usize == name_offset {
                return Some((id, ty));
            }
        }
        None
    }

    /// The type behind any typedefs and qualifiers.
    fn plain(&self, mut id: u32) -> Option<BtfType> {
        for _ in 0..LONGEST_ALIAS_CHAIN {
            let ty = self.get(id)?;
            if !ty.is_alias() {
                return Some(ty);
            }
            id = ty.size_or_type;
        }
        None
    }

    /// A per-CPU variable's id, and that of its type.
    pub fn variable(&self, name: &str) -> Option<(u32, u32)> {
        self.find(kind::VARIABLE, name)
            .map(|(id, variable)| (id, variable.size_or_type))
    }

    pub fn structure(&self, name: &str) -> Option<u32> {
        self.find(kind::STRUCT, name).map(|(id, _)| id)
    }

    /// The offset in bytes of a member of a structure.
    pub fn member(&self, structure: u32, name: &str) -> Option<i32> {
        Some(self.member_with_type(structure, name)?.0)
    }

    fn member_with_type(&self, structure: u32, name: &str) -> Option<(i32, u32)> {
        let structure = self.plain(structure).filter(|ty| ty.kind == kind::STRUCT)?;
        for index in 0..structure.items {
            let mut member = ByteReader(&self.types).at(structure.rest + MEMBER_SIZE * index);
            let (name_offset, ty, position) = (member.u32()?, member.u32()?, member.u32()?);
            if self.is_named(name_offset, name) {
                // `BTF_MEMBER_BIT_OFFSET`: the top byte may hold the size of a bit field.
                let bit_offset = position & 0xff_ffff;
                return Some((bit_offset as i32 / 8, ty));
            }
        }
        None
    }

    pub fn function(&self, name: &str) -> Option<u32> {
        self.find(kind::FUNCTION, name).map(|(id, _)| id)
    }

    /// The offset in bytes of a member of a structure that is itself a member of one.
    pub fn inner_member(&self, structure: u32, outer: &str, inner: &str) -> Option<i32> {
        let (offset, ty) = self.member_with_type(structure, outer)?;
        Some(offset + self.member(ty, inner)?)
    }
}
