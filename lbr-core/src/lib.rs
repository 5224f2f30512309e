//! Record the branches a program really took, with or without a Last Branch Record.
//!
//! In a test or a benchmark, [`capture()`] gives a closure's last branches. It needs no privilege
//! and no special CPU:
//!
//! ```
//! let data = [2, 3, 5, 7, 11];
//! let (found, trace) = lbr_core::capture(|| data.binary_search(&7))?;
//! assert_eq!(found, Ok(3));
//! println!("{trace}");
//! # Ok::<(), lbr_core::Error>(())
//! ```
//!
//! A [`Recorder`] also counts every branch of a closure, with its loops and graphs; see
//! [`harness`].
//!
//! The other modules are the stages of the `lbr` command, in the order in which data moves:
//!
//! | Stage | Modules |
//! |---|---|
//! | Trace another process, or read a file | [`mod@capture`], [`trigger`], [`detect`], [`mod@format`] |
//! | Remove what capture added | [`clean`] |
//! | Hold branches and totals | [`model`], [`profile`], [`group`] |
//! | Name addresses | [`symbols`] |
//! | Find blocks, loops and differences | [`analysis`], [`report`] |
//! | Write | [`text`], [`json`], [`export`], and the `lbr-viz` crate |

// The layers, lowest first. Each uses only those before it, which `tests/layers` checks.
mod base;

pub mod model;

mod arch;

mod linux;

pub mod symbols;

pub mod clean;

pub mod format;

pub mod engine;

pub mod analysis;

pub mod render;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod harness;

pub mod released;

pub use base::{Error, ErrorKind, Result};
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use harness::{Recorder, RunProfile, Trace, capture};
#[doc(no_inline)]
pub use released::*;
