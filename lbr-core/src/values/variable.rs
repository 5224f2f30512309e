//! A value's type and place. Its parts are found without reading it, so that the same path serves
//! a condition that is compiled, a plan of what to copy, and the text that is shown.

use std::sync::Arc;

use super::types::{BitField, RecordView, TypeField, TypeForm, ValueType};
use crate::model::{BinaryOp, Condition, IntType, LONGEST_TESTED, Operand, TextSource};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Storage {
    Registers(Vec<RegisterPiece>),
    /// At this address.
    Memory(Condition),
    /// Why it cannot be read, in a few words.
    Missing(&'static str),
}

/// Some bytes of a value, which are the low ones of a register or a constant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RegisterPiece {
    pub offset: u64,
    pub size: u64,
    pub value: Condition,
}

impl Storage {
    pub const OPTIMISED_OUT: Self = Self::Missing("optimised out");

    pub fn register(operand: Operand) -> Self {
        Self::Registers(vec![RegisterPiece {
            offset: 0,
            size: 8,
            value: Condition::Register(operand),
        }])
    }

    /// Whether any of it is in this register, or is found through it.
    pub fn uses(&self, wanted: &dyn Fn(Operand) -> bool) -> bool {
        match self {
            Self::Registers(pieces) => pieces.iter().any(|piece| piece.value.reads(wanted)),
            Self::Memory(address) => address.reads(wanted),
            Self::Missing(_) => false,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Variable {
    pub ty: Arc<ValueType>,
    pub storage: Storage,
    /// Where it starts within `storage`.
    offset: u64,
    bits: Option<BitField>,
}

impl Variable {
    pub fn new(ty: Arc<ValueType>, storage: Storage) -> Self {
        Self {
            ty,
            storage,
            offset: 0,
            bits: None,
        }
    }

    pub fn part(&self, field: &TypeField) -> Self {
        Self {
            ty: field.ty.clone(),
            storage: self.storage.clone(),
            offset: self.offset.wrapping_add(field.offset),
            bits: field.bits,
        }
    }

    /// The word at this offset in it.
    pub fn word(&self, offset: u64) -> Result<Condition, &'static str> {
        let field = TypeField::new("", offset, ValueType::unknown());
        self.part(&field).raw_bits()
    }

    /// Its address, if it is in memory.
    pub fn address(&self) -> Option<Condition> {
        match &self.storage {
            Storage::Memory(address) => Some(address.clone().plus(self.offset)),
            _ => None,
        }
    }

    /// Its bytes as a number, with whatever a register holds above them.
    pub fn raw_bits(&self) -> Result<Condition, &'static str> {
        let size = match self.bits {
            Some(bits) => bits.shift.saturating_add(bits.width).div_ceil(8),
            None => self.ty.size,
        };
        if !(1..=8).contains(&size) {
            return Err("too wide to read");
        }
        match &self.storage {
            Storage::Missing(why) => Err(why),
            Storage::Memory(address) => Ok(Condition::Load {
                bytes: size as u8,
                address: address.clone().plus(self.offset).into(),
            }),
            Storage::Registers(pieces) => {
                for piece in pieces {
                    if let Some(skipped) = self.offset.checked_sub(piece.offset)
                        && skipped.saturating_add(size) <= piece.size
                    {
                        return Ok(shifted_right(piece.value.clone(), 8 * skipped, false));
                    }
                }
                Err("optimised out")
            }
        }
    }

    /// Its value extended to 64 bits, if it is an integer or a pointer, or only wraps one.
    pub fn number(&self) -> Result<(Condition, IntType), &'static str> {
        let Some(ty) = self.ty.int_type() else {
            return match &self.ty.form {
                TypeForm::Float => Err("a floating-point number"),
                TypeForm::Record {
                    view: RecordView::Interface,
                    ..
                } => Ok((self.word(0)?, IntType::Pointer)),
                _ => match self.ty.only_field() {
                    Some(only) => self.part(only).number(),
                    None => Err("not a number"),
                },
            };
        };

        let raw = self.raw_bits()?;
        let Some(BitField { shift, width }) = self.bits.filter(|bits| bits.width > 0) else {
            // Rust defines only the lowest bit of a `bool` that is in a register.
            let is_bool = matches!(self.ty.form, TypeForm::Bool);
            let raw = if is_bool { lowest_bit(raw) } else { raw };
            return Ok((raw.cast(ty), ty));
        };
        let at_top = raw.with(BinaryOp::ShiftLeft, Condition::Constant(64 - shift - width));
        Ok((shifted_right(at_top, 64 - width, ty.is_signed()), ty))
    }

    /// What it points to, `index` elements on.
    pub fn target(&self, index: Condition) -> Result<Self, &'static str> {
        let (element, start) = match &self.ty.form {
            TypeForm::Pointer(pointee) => (pointee.get(), self.raw_bits()?),
            TypeForm::Buffer { .. } => (Some(ValueType::integer("u8", 1, false)), self.raw_bits()?),
            TypeForm::TextList => (Some(ValueType::text()), self.raw_bits()?),
            TypeForm::Record {
                view: RecordView::Slice {
                    pointer, element, ..
                },
                ..
            } => (element.get(), self.word(*pointer)?),
            TypeForm::Array { element, .. } => {
                if let Condition::Constant(index) = index {
                    let offset = index.wrapping_mul(element.size);
                    return Ok(self.part(&TypeField::new("", offset, element.clone())));
                }
                (Some(element.clone()), self.address().ok_or("in registers")?)
            }
            _ => return Err("no pointer or array of a known type"),
        };
        let element = element.ok_or("a pointer to nothing that is known")?;
        let distance = index.with(BinaryOp::Multiply, Condition::Constant(element.size));
        let address = start.with(BinaryOp::Add, distance);
        Ok(Self::new(element, Storage::Memory(address)))
    }

    /// The value that it refers to, if that is one which is better shown than its address.
    pub fn referent(&self) -> Option<Self> {
        let TypeForm::Pointer(pointee) = &self.ty.form else {
            return None;
        };
        let is_worth_showing = match &pointee.get()?.form {
            TypeForm::Record { view, .. } => !matches!(view, RecordView::Fields),
            TypeForm::Variants { .. } => true,
            _ => false,
        };
        is_worth_showing.then(|| self.target(Condition::Constant(0)).ok())?
    }

    /// Where its characters are, if it is a string in its language.
    pub fn string(&self) -> Option<Result<TextSource, &'static str>> {
        let is_char = |ty: &ValueType| matches!(ty.form, TypeForm::Char { .. }) && ty.size == 1;
        let terminated = |address: Condition, most: u64| TextSource::Terminated {
            address: address.into(),
            most: most.min(LONGEST_TESTED as u64) as u32,
        };
        let counted = |address: Result<Condition, _>, length: Result<Condition, _>| {
            Ok(TextSource::Counted {
                address: address?.into(),
                length: length?.into(),
            })
        };

        Some(match &self.ty.form {
            TypeForm::Pointer(pointee) if pointee.get().is_some_and(|ty| is_char(&ty)) => {
                self.raw_bits().map(|at| terminated(at, u64::MAX))
            }
            TypeForm::TypeName => self.raw_bits().map(|at| terminated(at, u64::MAX)),
            TypeForm::Array { element, length } if is_char(element) => {
                // One of no length is a flexible array at the end of a structure.
                let most = if *length == 0 { u64::MAX } else { *length };
                Ok(terminated(self.address()?, most))
            }
            TypeForm::Buffer { length } => {
                counted(self.raw_bits(), Ok(Condition::Register(*length)))
            }
            TypeForm::Record {
                view: RecordView::Text { pointer, length },
                ..
            } => counted(self.word(*pointer), self.word(*length)),
            _ => return None,
        })
    }

    /// The length of a string or a slice that keeps one.
    pub fn length(&self) -> Option<Self> {
        let TypeForm::Record {
            view: RecordView::Text { length, .. } | RecordView::Slice { length, .. },
            ..
        } = self.ty.form
        else {
            return None;
        };
        let ty = ValueType::integer("usize", 8, false);
        Some(self.part(&TypeField::new("len", length, ty)))
    }

    /// Which of its variants it is, counted from 0 in the order of their declaration.
    pub fn variant_index(&self) -> Option<Result<Condition, &'static str>> {
        let TypeForm::Variants { tag, variants } = &self.ty.form else {
            return None;
        };
        let Some(tag) = tag else {
            return Some(Ok(Condition::Constant(0)));
        };
        let mut read = match self.part(tag).raw_bits() {
            Ok(raw) => raw.cast(IntType::Unsigned(tag.ty.size as u8)),
            Err(why) => return Some(Err(why)),
        };
        // A tag that can only be 0 or 1 travels as a `bool` does.
        let is_binary = variants.iter().all(|one| matches!(one.tag, Some(0 | 1)));
        if is_binary {
            read = lowest_bit(read);
        }

        // Start from the variant that any other tag means, and add the way to the one that matches.
        let otherwise = variants.iter().position(|one| one.tag.is_none());
        let otherwise = otherwise.unwrap_or(0) as u64;
        let mut index = Condition::Constant(otherwise);
        for (own, variant) in (0u64..).zip(variants) {
            if let Some(value) = variant.tag.filter(|_| own != otherwise) {
                let value = Condition::Constant(value).cast(IntType::Unsigned(tag.ty.size as u8));
                let matches = read.clone().with(BinaryOp::Equal, value);
                let step = Condition::Constant(own.wrapping_sub(otherwise));
                index = index.with(BinaryOp::Add, matches.with(BinaryOp::Multiply, step));
            }
        }
        Some(Ok(index))
    }
}

fn lowest_bit(value: Condition) -> Condition {
    value.with(BinaryOp::BitAnd, Condition::Constant(1))
}

fn shifted_right(value: Condition, bits: u64, signed: bool) -> Condition {
    value.with(BinaryOp::ShiftRight { signed }, Condition::Constant(bits))
}
