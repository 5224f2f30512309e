//! What the cost of code is measured in.

/// What shares are shares of: the best that a recording knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Measure {
    /// Where hardware measured them.
    Cycles,
    /// Where the binaries are here.
    Instructions,
    /// Taken branches.
    Branches,
}

impl Measure {
    /// The name used in text and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cycles => "cycles",
            Self::Instructions => "instructions",
            Self::Branches => "branches",
        }
    }
}

/// What a block, or several, have cost by each [`Measure`].
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct BlockCosts {
    pub cycles: u64,
    pub instructions: u64,
    pub branches: u64,
}

impl BlockCosts {
    pub fn by(self, measure: Measure) -> u64 {
        match measure {
            Measure::Cycles => self.cycles,
            Measure::Instructions => self.instructions,
            Measure::Branches => self.branches,
        }
    }
}
