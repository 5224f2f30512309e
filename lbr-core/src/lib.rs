//! Record the branches a program really took, with or without a Last Branch Record.

pub mod capture;
mod error;
pub mod model;

pub use error::{Error, ErrorKind, Result};
