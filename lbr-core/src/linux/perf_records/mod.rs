//! The records that a perf event writes, whether they come from a live ring or a perf.data file.
//!
//! Bytes become a [`PerfRecord`] by their event's [`RecordLayout`], and [`TimeOrder`] merges the
//! CPUs' records.

pub(crate) mod abi;
mod layout;
mod order;
mod record;

pub(crate) use layout::RecordLayout;
pub(crate) use order::TimeOrder;
pub(crate) use record::{Mmap, PerfRecord, RawSample};
