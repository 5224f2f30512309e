//! What a caller can choose about a graph.

/// How much a block says of its code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Source and instructions in a small graph, and less as it grows.
    #[default]
    Auto,
    /// Every source line and instruction.
    Full,
    /// Source lines and calls; instructions where there is no source.
    Source,
    /// Instructions.
    Instructions,
    /// Only its place and its count.
    Counts,
}

/// How to draw a [`Graph`](lbr_core::analysis::Graph).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphOptions {
    /// How much a block says of its code.
    pub detail: Detail,
    /// About how many blocks to show; colder ones fold into stubs. `None` shows all, even those
    /// that never ran.
    pub blocks: Option<usize>,
}

impl GraphOptions {
    /// The most blocks that are laid out. Beyond it the time grows fast, and nobody could read the
    /// result.
    pub const MOST_BLOCKS: usize = 500;
}

impl Default for GraphOptions {
    fn default() -> Self {
        Self {
            detail: Detail::Auto,
            blocks: Some(24),
        }
    }
}
