//! perf's records, from a live ring or a perf.data file.
//!
//! Bytes become a [`Record`] by their event's [`Layout`]. [`TimeOrder`] merges the CPUs' records,
//! and a [`Decoder`] follows each process's mappings and turns samples into events. Only `file`,
//! `stream` and what they use know of perf.data.

pub(crate) mod abi;
mod decoder;
mod features;
mod file;
mod layout;
mod order;
mod processes;
mod record;
mod stream;
mod zstd;

pub(crate) use decoder::Decoder;
pub(super) use file::{is_perf_data, read};
pub(crate) use layout::Layout;
pub(crate) use order::TimeOrder;
pub(crate) use processes::{PERF_KERNEL, Processes};
pub(crate) use record::{Mmap, Record};
