//! Results as text, JSON, CSV and the formats of other tools. Nothing here decides anything.
//!
//! Pictures are drawn by the `lbr-viz` crate.

pub mod export;
pub mod json;
pub mod text;
