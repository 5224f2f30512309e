//! Results as text, JSON, CSV and the formats of other tools. Nothing here decides anything.
//!
//! The types that [`analysis`](crate::analysis) returns get their `to_text`, `to_csv`, `Display`
//! and `Serialize` from here, so most programs never name this module. Pictures are drawn by the
//! `lbr-viz` crate.

mod csv;
pub mod export;
pub mod json;
pub mod text;
