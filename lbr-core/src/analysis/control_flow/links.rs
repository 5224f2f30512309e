//! The ways between the blocks of a function.

use crate::analysis::profile::Measured;
use crate::model::BranchKind;

/// A way from one block to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// An index into [`Graph::blocks`](super::Graph::blocks).
    pub from: usize,
    /// The index of the block that it leads to.
    pub to: usize,
    /// How control goes.
    pub kind: LinkKind,
    /// How often it did.
    pub count: u64,
    /// How often that was mispredicted, where hardware says. It never does for a fall-through.
    pub mispredicts: Option<Measured>,
}

/// How control goes along a [`Link`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkKind {
    /// By a branch.
    Taken(BranchKind),
    /// On to the next instruction.
    FallThrough,
}

impl LinkKind {
    /// The name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Taken(kind) => kind.name(),
            Self::FallThrough => "fall-through",
        }
    }
}

/// Those of `links`, which are in order of source, that leave the block at this index.
pub(super) fn links_from(links: &[Link], block: usize) -> &[Link] {
    let start = links.partition_point(|link| link.from < block);
    let end = links.partition_point(|link| link.from <= block);
    &links[start..end]
}
