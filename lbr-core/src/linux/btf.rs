//! The kernel's own type information: function ids for fentry, signatures, and two fields of the
//! LBR driver.

use std::fs;

use crate::model::{IntType, Signature};

mod kind {
    pub const INT: u8 = 1;
    pub const POINTER: u8 = 2;
    pub const ARRAY: u8 = 3;
    pub const STRUCT: u8 = 4;
    pub const UNION: u8 = 5;
    pub const ENUM: u8 = 6;
    pub const TYPEDEF: u8 = 8;
    pub const VOLATILE: u8 = 9;
    pub const CONST: u8 = 10;
    pub const RESTRICT: u8 = 11;
    pub const FUNCTION: u8 = 12;
    pub const PROTOTYPE: u8 = 13;
    pub const VARIABLE: u8 = 14;
    pub const SECTION: u8 = 15;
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
    kind: u8,
    items: usize,
    flag: bool,
    size_or_type: u32,
    rest: usize,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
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

    fn extended(mut self, file: &[u8]) -> Option<Self> {
        let body = file
            .strip_prefix(&[0x9f, 0xeb])
            .and(file.get(word(file, 4)? as usize..))?;
        let section = |at| {
            body.get(word(file, at)? as usize..)?
                .get(..word(file, at + 4)? as usize)
        };
        let mut at = self.types.len();
        self.types.extend_from_slice(section(8)?);
        self.strings.extend_from_slice(section(16)?);
        while at + 12 <= self.types.len() {
            self.starts.push(at);
            let items = usize::from(self.types[at + 4]) | usize::from(self.types[at + 5]) << 8;
            at += 12
                + match self.types[at + 7] & 0x1f {
                    kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
                    kind::ARRAY => 12,
                    kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => 12 * items,
                    kind::ENUM | kind::PROTOTYPE => 8 * items,
                    ..=kind::ENUM64 => 0,
                    _ => return None,
                };
        }
        Some(self)
    }

    fn get(&self, id: u32) -> Option<BtfType> {
        let at = *self.starts.get((id as usize).checked_sub(1)?)?;
        let info = word(&self.types, at + 4)?;
        Some(BtfType {
            kind: (info >> 24) as u8 & 0x1f,
            items: info as usize & 0xffff,
            flag: info >> 31 != 0,
            size_or_type: word(&self.types, at + 8)?,
            rest: at + 12,
        })
    }

    fn is_named(&self, name_offset: u32, name: &str) -> bool {
        let text = self.strings.get(name_offset as usize..).unwrap_or_default();
        text.strip_prefix(name.as_bytes())
            .is_some_and(|after| after.starts_with(&[0]))
    }

    /// The last type of this kind and name, which is a module's own if it has one.
    fn find(&self, kind: u8, name: &str) -> Option<(u32, BtfType)> {
        let offset =
            memchr::memmem::rfind(&self.strings, format!("\0{name}\0").as_bytes())? as u32 + 1;
        let wanted = offset.to_le_bytes();
        let index = self.starts.iter().rposition(|&at| {
            self.types[at + 7] & 0x1f == kind && self.types[at..at + 4] == wanted
        })?;
        Some((index as u32 + 1, self.get(index as u32 + 1)?))
    }

    /// The type behind any typedefs and qualifiers.
    fn plain(&self, id: u32) -> Option<BtfType> {
        let is_alias = |ty: &BtfType| {
            matches!(
                ty.kind,
                kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG
            )
        };
        std::iter::successors(self.get(id), |ty| self.get(ty.size_or_type))
            .take(32)
            .find(|ty| !is_alias(ty))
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
        let structure = self.plain(structure).filter(|ty| ty.kind == kind::STRUCT)?;
        let mut members = (0..structure.items).map(|index| structure.rest + 12 * index);
        let member = members
            .find(|&at| word(&self.types, at).is_some_and(|offset| self.is_named(offset, name)))?;
        Some((word(&self.types, member + 8)? & 0xff_ffff) as i32 / 8)
    }

    /// A function's id and signature.
    pub fn function(&self, name: &str) -> Option<(u32, Signature)> {
        let (id, function) = self.find(kind::FUNCTION, name)?;
        Some((id, self.signature(function.size_or_type, 0)?))
    }

    pub fn tracepoint(&self, name: &str) -> Option<Signature> {
        let (handler, _) = self.find(kind::TYPEDEF, &format!("btf_trace_{name}"))?;
        // A handler's first argument is its own.
        self.signature(self.plain(handler)?.size_or_type, 1)
    }

    fn signature(&self, prototype: u32, skipped: usize) -> Option<Signature> {
        let prototype = self
            .plain(prototype)
            .filter(|ty| ty.kind == kind::PROTOTYPE)?;
        let parameters = (skipped..prototype.items)
            .filter_map(|index| word(&self.types, prototype.rest + 8 * index + 4));
        let args = parameters
            .flat_map(|parameter| self.registers(parameter))
            .take(6)
            .collect();
        Some(Signature {
            args,
            ret: self.registers(prototype.size_or_type).first().copied(),
        })
    }

    /// What a value of this type puts in each register that it takes.
    fn registers(&self, id: u32) -> Vec<IntType> {
        let Some(ty) = self.plain(id) else {
            return Vec::new();
        };
        let integer =
            |signed| if signed { IntType::Signed } else { IntType::Unsigned }(ty.size_or_type as u8);
        match (ty.kind, ty.size_or_type) {
            (kind::POINTER, _) => vec![IntType::Pointer],
            (kind::INT, ..=8) => {
                vec![integer(
                    word(&self.types, ty.rest).is_some_and(|encoding| encoding >> 24 & 1 != 0),
                )]
            }
            (kind::ENUM | kind::ENUM64, _) => vec![integer(ty.flag)],
            (_, size @ ..=16) => vec![IntType::Unknown; size.div_ceil(8) as usize],
            _ => Vec::new(),
        }
    }
}
