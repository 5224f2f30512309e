//! Whether two runs took the same branches.

use std::fmt;

use super::symbols;
use crate::model::{BranchKind, Edge, KindSet, Place};
use crate::{Error, ErrorKind};

/// Why two runs are not known to have taken the same path. `Debug` prints what `Display` does, for
/// `unwrap`.
#[derive(Clone)]
#[non_exhaustive]
pub enum PathMismatch {
    /// They took different branches.
    Differs(Difference),
    /// One of them does not hold all its branches.
    Incomparable(Error),
}

/// The first branch that two runs do not share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// How many branches they shared before it.
    pub shared: u64,
    /// The first run's next branch, unless it had ended.
    pub first: Option<Edge>,
    /// The second run's.
    pub second: Option<Edge>,
}

pub(super) struct Route<I> {
    /// Where the closure began.
    pub(super) first: Place,
    pub(super) edges: I,
}

pub(super) fn incomparable(cause: &str, remedy: &str) -> PathMismatch {
    PathMismatch::Incomparable(
        Error::new(
            ErrorKind::Usage,
            format!("cannot compare the paths: {cause}"),
        )
        .with_remedy(remedy),
    )
}

pub(super) fn refuse_filtered(filter: KindSet) -> Result<(), PathMismatch> {
    if filter == KindSet::ALL {
        Ok(())
    } else {
        Err(incomparable(
            "one was recorded with a filter",
            "record without it",
        ))
    }
}

/// An edge, without what depends on which closure it was in.
#[derive(PartialEq)]
enum Step {
    Outside(Edge),
    Leaves(BranchKind, Place),
    Returns(Place),
    Inside(BranchKind, u64),
}

pub(super) fn compare(
    a: Route<impl Iterator<Item = Edge>>,
    b: Route<impl Iterator<Item = Edge>>,
) -> Result<(), PathMismatch> {
    // Two closures that make the same calls lie at different addresses, and that alone is no
    // difference.
    let step_in = |first: Place| {
        let closure = (a.first != b.first)
            .then(|| symbols().function_at(first))
            .flatten();
        move |edge: Edge| match [edge.from, edge.to].map(|place| {
            closure
                .as_ref()
                .is_some_and(|closure| closure.contains(place))
        }) {
            [false, false] => Step::Outside(edge),
            [true, false] => Step::Leaves(edge.kind, edge.to),
            [false, true] => Step::Returns(edge.from),
            [true, true] => {
                Step::Inside(edge.kind, edge.to.offset.0.wrapping_sub(edge.from.offset.0))
            }
        }
    };
    let (step_a, step_b, mut edges_a, mut edges_b) =
        (step_in(a.first), step_in(b.first), a.edges, b.edges);
    let mut shared = 0;
    loop {
        let (first, second) = (edges_a.next(), edges_b.next());
        if first.map(&step_a) != second.map(&step_b) {
            return Err(PathMismatch::Differs(Difference {
                shared,
                first,
                second,
            }));
        }
        if first.is_none() {
            return Ok(());
        }
        shared += 1;
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the paths part after {}",
            crate::base::counted(self.shared, "branch", "branches")
        )?;
        for (run, edge) in [("first ", self.first), ("second", self.second)] {
            match edge.map(|edge| {
                (
                    edge.kind,
                    symbols().locate(edge.from),
                    symbols().locate(edge.to),
                )
            }) {
                Some((kind, from, to)) => write!(f, "\n  {run}  {kind}  {from}  ->  {to}")?,
                None => write!(f, "\n  {run}  took no more branches")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for PathMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Differs(difference) => difference.fmt(f),
            Self::Incomparable(error) => error.fmt(f),
        }
    }
}

impl fmt::Debug for PathMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PathMismatch {}
