//! What an engine is told of the triggers that are no instruction, and of a module's data.

#![cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code)
)]

use std::ops::Range;
use std::sync::Arc;

use super::Site;
use crate::symbols::{DataPlace, ErrnoPlace};

/// Each thread has this many debug registers for addresses, which it shares with debuggers.
pub(crate) const DEBUG_REGISTERS: usize = 4;

/// Something that a program does or meets, wherever it is.
#[derive(Debug, Clone)]
pub struct Symptom {
    pub(crate) kind: SymptomKind,
    /// Its place means nothing.
    pub(crate) site: Site,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SymptomKind {
    /// By its number.
    SystemCall(i64),
    /// That system call writes this text, or the last part of it.
    Output(i64, Arc<[u8]>),
    Signal(i32),
}

/// What the triggers need of a module beside its code.
#[derive(Debug, Clone, Default)]
pub struct ModuleData {
    pub(crate) errno: Option<ErrnoPlace>,
    pub(crate) watches: Vec<Watch>,
}

/// Some bytes, a write to any of which is a hit.
#[derive(Debug, Clone)]
pub(crate) struct Watch {
    pub at: WatchAddress,
    pub size: u64,
    pub site: Site,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum WatchAddress {
    InModule(DataPlace),
    Absolute(u64),
}

impl Watch {
    /// The bytes as debug registers take them: 1, 2, 4 or 8 at a time, and aligned so (Intel SDM
    /// vol. 3B, 18.2.5). `None` if there are no bytes, or too many.
    pub fn pieces(address: u64, size: u64) -> Option<Vec<Range<u64>>> {
        let (mut start, end) = (address, address.checked_add(size)?);
        let mut pieces = Vec::new();
        while start < end && pieces.len() < DEBUG_REGISTERS {
            let length = 1 << start.trailing_zeros().min((end - start).ilog2()).min(3);
            pieces.push(start..start + length);
            start += length;
        }
        (size > 0 && start == end).then_some(pieces)
    }
}
