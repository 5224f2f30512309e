//! The arguments and results of calls.

use std::fmt;

/// Where the linker puts a program that is not position-independent.
const LOWEST_LIKELY_ADDRESS: u64 = 0x40_0000;

/// How to read a 64-bit register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum IntType {
    /// A signed integer of 1, 2, 4 or 8 bytes.
    Signed(u8),
    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    Unsigned(u8),
    /// An address.
    Pointer,
    /// No type is known: it compares as `i64`, and prints in hex when it looks like an address.
    Unknown,
}

impl IntType {
    /// How many of the register's low bytes count.
    pub fn bytes(self) -> u8 {
        match self {
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes.clamp(1, 8),
            Self::Pointer | Self::Unknown => 8,
        }
    }

    /// Whether the top one of those bits is a sign.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_) | Self::Unknown)
    }
}

/// An argument or return value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    bits: u64,
    ty: IntType,
}

impl Value {
    /// The content of a register, read as `ty`.
    pub fn new(register: u64, ty: IntType) -> Self {
        let unused = 64 - 8 * u32::from(ty.bytes());
        let bits = if ty.is_signed() {
            ((register << unused) as i64 >> unused) as u64
        } else {
            register << unused >> unused
        };
        Self { bits, ty }
    }

    /// The value, extended to 64 bits.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// Its type.
    pub fn ty(self) -> IntType {
        self.ty
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let small = (self.bits as i64).unsigned_abs() < LOWEST_LIKELY_ADDRESS;
        match self.ty {
            IntType::Signed(_) => write!(f, "{}", self.bits as i64),
            IntType::Unknown if small => write!(f, "{}", self.bits as i64),
            IntType::Unsigned(_) => write!(f, "{}", self.bits),
            IntType::Pointer | IntType::Unknown => write!(f, "{:#x}", self.bits),
        }
    }
}

/// A parameter, a result or some other value at a hit, as a person reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedValue {
    /// Its name in the source. A result is called `ret`.
    pub name: String,
    /// Its type, as its language spells it.
    pub type_name: String,
    /// Such as `"/etc/passwd"`, `O_RDWR|O_CREAT`, `-1 ENOENT` or `Some(3)`. What could not be read
    /// says why, in angle brackets.
    pub text: String,
}

impl NamedValue {
    pub(crate) const RESULT: &str = "ret";

    pub(crate) fn new(name: &str, type_name: &str, text: String) -> Self {
        Self {
            name: name.into(),
            type_name: type_name.into(),
            text,
        }
    }
}
