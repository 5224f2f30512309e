//! What a CPU's branch recorder is, and what it can do.

use std::fmt;

/// What a branch recorder can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lbr {
    /// Its design.
    pub kind: LbrKind,
    /// How many branches it holds.
    pub depth: usize,
    /// It can leave out a privilege level or a kind of branch.
    pub filters: bool,
    /// It can keep a stack of open calls.
    pub call_stack: bool,
    /// It says which branches were mispredicted.
    pub mispredicts: bool,
    /// It counts the cycles between branches.
    pub cycles: bool,
}

/// The design of a branch recorder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LbrKind {
    /// Intel's, up to Ice Lake and Tremont.
    ModelSpecific,
    /// Intel's, from Alder Lake and Sapphire Rapids.
    Architectural,
    /// AMD's, from Zen 4.
    AmdLbrV2,
    /// AMD's branch sampling on Zen 3 servers, which takes no snapshots.
    AmdBrs,
}

impl fmt::Display for LbrKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ModelSpecific => "Intel model-specific LBR",
            Self::Architectural => "Intel architectural LBR",
            Self::AmdLbrV2 => "AMD LbrExtV2",
            Self::AmdBrs => "AMD branch sampling (BRS)",
        })
    }
}
