//! Record the branches a program really took, with or without a Last Branch Record.

pub mod analysis;
pub mod capture;
pub mod clean;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod detect;
mod error;
pub mod export;
pub mod format;
pub mod group;
pub mod json;
pub mod model;
pub mod profile;
pub mod report;
pub mod symbols;
pub mod text;
pub mod trigger;

pub use error::{Error, ErrorKind, Result};
