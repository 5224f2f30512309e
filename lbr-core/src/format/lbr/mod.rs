//! lbr's own files. `docs/lbr-format.md` specifies them.

mod catalog;
mod cut_chunk;
mod decode;
mod encode;
mod merge;
mod reader;
mod writer;

pub use merge::merge;
pub(super) use reader::read;
pub use writer::{LbrFile, LbrWriter};

use crate::model::ModuleKind;

/// As in PNG: a transfer that changes line ends or clears the top bit spoils it at once.
pub(super) const MAGIC: &[u8; 8] = b"\x89LBR\r\n\x1a\n";
const VERSION: u32 = 1;
const CHUNK_HEADER: usize = 12;

const LARGEST_CHUNK: usize = 16 << 20;
const LONGEST_LIST: usize = 1 << 20;
const MOST_MODULES: usize = 1 << 20;
/// What the strings and stacks that have ids may weigh before they are forgotten.
const MOST_REMEMBERED: usize = 32 << 20;

fn string_weight(text: &str) -> usize {
    32 + text.len()
}

fn stack_weight(frames: usize) -> usize {
    32 + 32 * frames
}

mod tag {
    pub(super) const END: u64 = 0;
    pub(super) const ORIGIN: u64 = 1;
    pub(super) const MODULE: u64 = 2;
    pub(super) const SYMBOL: u64 = 3;
    pub(super) const STRING: u64 = 4;
    pub(super) const STACK: u64 = 5;
    pub(super) const FORGET: u64 = 6;
    pub(super) const SAMPLE: u64 = 7;
    pub(super) const SNAPSHOT: u64 = 8;
    pub(super) const COUNTS: u64 = 9;
    pub(super) const TRIPS: u64 = 10;
    pub(super) const LOST: u64 = 11;
    pub(super) const SAMPLED_COUNTS: u64 = 12;
    pub(super) const DETOUR: u64 = 13;
}

/// The bits of a branch's flags. Its kind is above them.
mod flag {
    pub(super) const HAS_CYCLES: u64 = 1 << 0;
    pub(super) const PREDICTED: u64 = 1 << 1;
    pub(super) const MISPREDICTED: u64 = 1 << 2;
    pub(super) const GAP_BEFORE: u64 = 1 << 3;
    pub(super) const DOUBTFUL: u64 = 1 << 4;
    pub(super) const KIND_SHIFT: u32 = 5;
}

/// In the order of their numbers in a file.
const MODULE_KINDS: [ModuleKind; 6] = [
    ModuleKind::File,
    ModuleKind::Vdso,
    ModuleKind::Kernel,
    ModuleKind::Anonymous,
    ModuleKind::Named,
    ModuleKind::Unmapped,
];

fn checksum(sizes: &[u8], stored: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(sizes);
    hasher.update(stored);
    hasher.finalize()
}
