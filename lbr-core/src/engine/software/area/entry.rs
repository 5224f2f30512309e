//! What translated code records of a taken branch, and where.

/// Where taken branches go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RecordingMode {
    /// The newest overwrite the oldest.
    Ring,
    /// The host takes them all, whenever the buffer is full.
    Stream,
    /// Each direct branch has a counter, and only indirect ones go to the stream.
    Count,
}

/// One taken branch: the index of its source among the translator's ends in the low half, and that
/// of its target in the high half.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct BranchEntry(pub(crate) u64);

impl BranchEntry {
    pub(crate) fn new(source: u32, target: u32) -> Self {
        Self(u64::from(target) << 32 | u64::from(source))
    }

    pub(crate) fn source(self) -> u32 {
        self.0 as u32
    }

    /// 0 for a linked branch, whose source knows its target.
    pub(crate) fn target(self) -> u32 {
        (self.0 >> 32) as u32
    }
}
