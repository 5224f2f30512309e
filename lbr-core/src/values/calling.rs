//! Where a call puts its parameters and its result.

use super::types::{DEEPEST_FIELD, TypeForm, TypeVariant, ValueType};
use super::variable::{RegisterPiece, Storage};
use crate::model::{Condition, Operand};

/// As many integer registers as engines keep, and as many vector registers as C uses.
pub(super) const INTEGER_REGISTERS: u8 = 6;
const FLOAT_REGISTERS: u8 = 8;
/// Go has more registers for both, and engines keep this many of those for results.
const GO_INTEGER_REGISTERS: u8 = 9;
const KEPT_RESULT_REGISTERS: u8 = 5;
const WORD: u64 = 8;
/// A value with more scalars than this is in memory by every convention.
const MOST_SCALARS: usize = 32;

pub(super) const UNKNOWN_PLACE: Storage = Storage::Missing("place not known");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Convention {
    /// That of C and C++ (x86-64 psABI, 3.2.3).
    #[default]
    SystemV,
    /// The same registers, shared out as rustc does (`adjust_for_rust_abi` in rustc_target).
    Rust,
    /// `rax`, `rbx`, `rcx`, `rdi`, `rsi` and `r8` (src/cmd/compile/abi-internal.md).
    Go,
}

/// One integer, pointer or float within a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Scalar {
    offset: u64,
    size: u64,
    is_float: bool,
}

/// How a value travels.
enum Passing {
    /// Each of these in a register of its own.
    InRegisters(Vec<Scalar>),
    /// A register holds its address.
    ByReference,
    OnStack,
    Unsure,
}

/// Gives out the registers of one call, from its result to its last parameter.
pub(super) struct RegisterAllocator {
    convention: Convention,
    integers: u8,
    floats: u8,
    stack_bytes: u64,
    /// A value whose way is not known has taken an unknown number of registers.
    pub is_lost: bool,
}

impl RegisterAllocator {
    pub fn new(convention: Convention) -> Self {
        Self {
            convention,
            integers: 0,
            floats: 0,
            stack_bytes: 0,
            is_lost: false,
        }
    }

    /// It must be placed first.
    pub fn place_result(&mut self, ty: &ValueType) -> Storage {
        let is_long_double = matches!(ty.form, TypeForm::Float) && ty.size > WORD;
        match passing(self.convention, ty) {
            Passing::InRegisters(scalars) => {
                let (mut integers, mut floats) = (0, 0);
                let mut pieces = Vec::new();
                for scalar in scalars {
                    let operand = match (scalar.is_float, integers) {
                        (true, _) => Operand::FloatRet(floats),
                        (false, 0) => Operand::Ret,
                        (false, KEPT_RESULT_REGISTERS..) => break,
                        (false, _) => Operand::MoreRet(integers - 1),
                    };
                    *(if scalar.is_float {
                        &mut floats
                    } else {
                        &mut integers
                    }) += 1;
                    pieces.push(piece(scalar, operand));
                }
                Storage::Registers(pieces)
            }
            _ if is_long_double || self.convention == Convention::Go => {
                Storage::Missing("not kept")
            }
            // The caller passes the place for it.
            Passing::ByReference | Passing::OnStack => self.by_reference(),
            Passing::Unsure => {
                self.is_lost = true;
                UNKNOWN_PLACE
            }
        }
    }

    pub fn place_parameter(&mut self, ty: &ValueType) -> Storage {
        if self.is_lost {
            return UNKNOWN_PLACE;
        }
        match passing(self.convention, ty) {
            Passing::InRegisters(scalars) => self.in_registers(&scalars, ty),
            Passing::ByReference => self.by_reference(),
            Passing::OnStack => self.on_stack(ty),
            Passing::Unsure => {
                self.is_lost = true;
                UNKNOWN_PLACE
            }
        }
    }

    fn in_registers(&mut self, scalars: &[Scalar], ty: &ValueType) -> Storage {
        let floats = scalars.iter().filter(|scalar| scalar.is_float).count() as u8;
        let integers = scalars.len() as u8 - floats;
        let most_integers = match self.convention {
            Convention::Go => GO_INTEGER_REGISTERS,
            _ => INTEGER_REGISTERS,
        };
        if self.integers + integers > most_integers || self.floats + floats > FLOAT_REGISTERS {
            return match self.convention {
                Convention::Rust if scalars.len() > 1 => self.one_by_one(scalars),
                _ => self.on_stack(ty),
            };
        }

        let mut pieces = Vec::new();
        for &scalar in scalars {
            if scalar.is_float {
                pieces.push(piece(scalar, Operand::FloatArg(self.floats)));
                self.floats += 1;
            } else {
                pieces.push(piece(scalar, Operand::Arg(self.integers)));
                self.integers += 1;
            }
        }
        if self.integers > INTEGER_REGISTERS && integers > 0 {
            return Storage::Missing("not kept");
        }
        Storage::Registers(pieces)
    }

    /// rustc passes the halves of a pair as two parameters, so one may get the last register.
    fn one_by_one(&mut self, scalars: &[Scalar]) -> Storage {
        if scalars.iter().any(|scalar| scalar.is_float) {
            self.is_lost = true;
            return UNKNOWN_PLACE;
        }
        let mut pieces = Vec::new();
        for &Scalar { offset, size, .. } in scalars {
            let Some(value) = self.next_word() else {
                return UNKNOWN_PLACE;
            };
            pieces.push(RegisterPiece {
                offset,
                size,
                value,
            });
        }
        Storage::Registers(pieces)
    }

    /// The next parameter, taken as a word.
    fn next_word(&mut self) -> Option<Condition> {
        match self.place_parameter(&ValueType::pointer("", None)) {
            Storage::Registers(mut pieces) => Some(pieces.remove(0).value),
            Storage::Memory(address) => Some(Condition::Load {
                bytes: WORD as u8,
                address: address.into(),
            }),
            _ => None,
        }
    }

    fn by_reference(&mut self) -> Storage {
        self.next_word().map_or(UNKNOWN_PLACE, Storage::Memory)
    }

    fn on_stack(&mut self, ty: &ValueType) -> Storage {
        if self.is_lost || self.convention == Convention::Go {
            return Storage::Missing("not kept");
        }
        let is_wide_scalar = matches!(ty.form, TypeForm::Float | TypeForm::Integer { .. });
        let alignment = if is_wide_scalar { ty.size } else { WORD }.clamp(WORD, 2 * WORD);
        let offset = self.stack_bytes.next_multiple_of(alignment);
        self.stack_bytes = offset + ty.size.min(u32::MAX.into());
        // The return address comes first.
        Storage::Memory(Condition::Register(Operand::Stack).plus(WORD + offset))
    }
}

fn piece(scalar: Scalar, operand: Operand) -> RegisterPiece {
    RegisterPiece {
        offset: scalar.offset,
        size: scalar.size,
        value: Condition::Register(operand),
    }
}

fn passing(convention: Convention, ty: &ValueType) -> Passing {
    if let TypeForm::Record {
        has_identity: true, ..
    } = ty.form
    {
        return Passing::ByReference;
    }
    match convention {
        Convention::SystemV if ty.size > 2 * WORD => return Passing::OnStack,
        // It may be a pair of which one half takes two registers.
        Convention::Rust if ty.size == 4 * WORD && has_wide_integer(ty) => return Passing::Unsure,
        Convention::Rust if ty.size > 2 * WORD => return Passing::ByReference,
        _ => {}
    }

    let mut contents = TypeContents::default();
    if contents.add(ty, 0, DEEPEST_FIELD).is_none() {
        return Passing::Unsure;
    }
    let TypeContents {
        mut scalars,
        is_lump,
        ..
    } = contents;
    scalars.sort();
    scalars.dedup();

    match convention {
        Convention::SystemV => by_eightbytes(&scalars, ty.size),
        Convention::Rust => as_rustc_does(scalars, is_lump, ty.size),
        Convention::Go if is_lump => Passing::OnStack,
        Convention::Go => Passing::InRegisters(scalars),
    }
}

fn has_wide_integer(ty: &ValueType) -> bool {
    let mut contents = TypeContents::default();
    contents.add(ty, 0, DEEPEST_FIELD);
    contents.has_wide_integer
}

/// Each eight bytes take a vector register if they hold only floats, and else an integer one.
fn by_eightbytes(scalars: &[Scalar], size: u64) -> Passing {
    if scalars.iter().any(|one| one.is_float && one.size > WORD) {
        return Passing::OnStack;
    }
    let mut words = Vec::new();
    for offset in (0..size).step_by(WORD as usize) {
        let is_inside = |one: &&Scalar| one.offset / WORD == offset / WORD;
        let inside: Vec<_> = scalars.iter().filter(is_inside).collect();
        if !inside.is_empty() {
            words.push(Scalar {
                offset,
                size: WORD,
                is_float: inside.iter().all(|one| one.is_float),
            });
        }
    }
    Passing::InRegisters(words)
}

/// One or two scalars go as they are. Any other value goes as one integer if it fits one.
fn as_rustc_does(scalars: Vec<Scalar>, is_lump: bool, size: u64) -> Passing {
    let overlaps = |pair: &[Scalar]| pair[0].offset + pair[0].size > pair[1].offset;
    if scalars.len() <= 2 && !is_lump && !scalars.windows(2).any(overlaps) {
        Passing::InRegisters(scalars)
    } else if size <= WORD {
        Passing::InRegisters(vec![Scalar {
            offset: 0,
            size: WORD,
            is_float: false,
        }])
    } else {
        Passing::ByReference
    }
}

/// The scalars of a type, in all its variants.
#[derive(Default)]
struct TypeContents {
    scalars: Vec<Scalar>,
    /// Go and Rust do not take it apart into registers, as they do not an array.
    is_lump: bool,
    has_wide_integer: bool,
}

impl TypeContents {
    /// Gives `None` if the type is not wholly known.
    fn add(&mut self, ty: &ValueType, offset: u64, levels: usize) -> Option<()> {
        let levels = levels.checked_sub(1)?;
        if self.scalars.len() > MOST_SCALARS {
            self.is_lump = true;
            return Some(());
        }
        let mut add_scalar = |offset, size, is_float| {
            self.scalars.push(Scalar {
                offset,
                size,
                is_float,
            });
        };

        match &ty.form {
            TypeForm::Unknown => return None,
            _ if ty.size == 0 => {}
            TypeForm::Array { element, length } => {
                self.is_lump |= *length > 1;
                for index in 0..(*length).min(MOST_SCALARS as u64) {
                    let start = offset.checked_add(index.checked_mul(element.size)?)?;
                    self.add(element, start, levels)?;
                }
            }
            TypeForm::Record { fields, .. } => {
                for field in fields {
                    self.add(&field.ty, offset.checked_add(field.offset)?, levels)?;
                }
            }
            TypeForm::Variants { tag, variants } => {
                // The tag is in a niche of one variant, and another has data too
                // (`layout_of_enum` in rustc_abi).
                let has_data =
                    |variant: &&TypeVariant| variant.fields.iter().any(|field| field.ty.size > 0);
                let has_niche = variants.iter().any(|variant| variant.tag.is_none());
                self.is_lump |= has_niche && variants.iter().filter(has_data).count() > 1;

                let fields = variants.iter().flat_map(|variant| &variant.fields);
                for field in tag.iter().chain(fields) {
                    self.add(&field.ty, offset.checked_add(field.offset)?, levels)?;
                    self.scalars.sort();
                    self.scalars.dedup();
                }
            }
            TypeForm::Float => add_scalar(offset, ty.size.min(2 * WORD), true),
            _ if ty.size > WORD => {
                add_scalar(offset, WORD, false);
                add_scalar(offset.checked_add(WORD)?, WORD, false);
                self.has_wide_integer = true;
            }
            _ => add_scalar(offset, ty.size, false),
        }
        offset.checked_add(2 * WORD).map(drop)
    }
}
