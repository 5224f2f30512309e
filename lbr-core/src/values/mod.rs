//! The values at a hit: their types, where they lie, and how they read.
//!
//! | Module | Job |
//! |---|---|
//! | `types` | A type, whether DWARF, BTF or a table here described it |
//! | `variable` | A type and its storage, and from those its fields, as [`Condition`]s to evaluate |
//! | `calling`, `prototype` | Where each convention puts a function's parameters and result |
//! | [`system`] | The prototypes of system calls and of the C library, and their constants |
//! | `text` | A variable's value as a person reads it |
//! | `reading` | All that is read at each hit of one site |
//! | `fetch` | The memory that this takes, for an engine that cannot read it later |
//!
//! [`Condition`]: crate::model::Condition

// Only a capture reads values, but triggers are checked on any system.
#![cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code, unused_imports)
)]

mod calling;
mod fetch;
mod prototype;
mod reading;
pub(crate) mod system;
mod text;
mod types;
mod variable;

pub(crate) use calling::Convention;
pub(crate) use fetch::{LONGEST_FETCH, MemoryFetch};
pub(crate) use prototype::{Declaration, ErrorStyle, Parameter, Prototype};
pub(crate) use reading::{HitReading, SharedReading};
pub(crate) use text::{LONGEST_TEXT, quoted};
pub(crate) use types::{
    BitField, Enumeration, Pointee, RecordView, TypeField, TypeForm, TypeVariant, ValueType,
};
pub(crate) use variable::{RegisterPiece, Storage, Variable};
