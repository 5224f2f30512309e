//! Record the branches a program really took, with or without a Last Branch Record.

pub mod analysis;
pub mod capture;
pub mod clean;
mod error;
pub mod format;
pub mod group;
pub mod json;
pub mod model;
pub mod profile;
pub mod symbols;
pub mod text;
pub mod trigger;

pub use error::{Error, ErrorKind, Result};
