//! Which engine recorded a branch, and in which thread.

use std::fmt;

/// What recorded a branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// The CPU's Last Branch Record.
    Hardware,
    /// lbr's binary translator.
    Software,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hardware => "hardware",
            Self::Software => "software",
        })
    }
}

/// A thread and its process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
}
