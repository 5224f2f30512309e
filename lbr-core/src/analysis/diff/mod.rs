//! What changed between two recordings, of one build or of two.

mod align;
mod functions;
mod graph;
mod lines;
mod loops;
mod matcher;
mod pair;
mod path;

pub use functions::FunctionChange;
use functions::Namesakes;
pub use graph::GraphDiff;
pub use lines::{LineChange, LineTotals};
pub use loops::LoopChange;
use matcher::CodeMatcher;
pub use pair::Pair;
pub use path::StepChange;

use super::counts::{add_to, total};
use super::{Analysis, Graph, Walk};
use crate::{Error, ErrorKind, Result};

/// Lines and loops are compared in this many functions: those that changed most, then the hottest.
const MOST_DETAILED: usize = 100;

/// The differences between two recordings. It prints as the text of `lbr diff`, and serialises as
/// its JSON.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Diff {
    /// Whether both counted every branch.
    pub exact: bool,
    /// What later counts are multiplied by before they are compared: 1, except that samples are
    /// scaled to the same total.
    pub scale: f64,
    /// The taken branches, of the chosen functions if any were.
    pub branches: Pair<u64>,
    /// The functions that changed, the greatest change first; likewise the other lists.
    pub functions: Vec<FunctionChange>,
    /// The source lines that changed; without debug information, the branches.
    pub lines: Vec<LineChange>,
    /// The loops that changed.
    pub loops: Vec<LoopChange>,
    /// For snapshots, the steps of the first of each, oldest first.
    pub path: Option<Vec<StepChange>>,
}

/// Two analyses, with their functions matched by name.
pub struct Comparison<'a> {
    analyses: Pair<&'a Analysis<'a>>,
    /// The greatest change first.
    functions: Vec<Namesakes<'a>>,
    scale: f64,
    walks: Option<Pair<&'a Walk>>,
}

impl<'a> Comparison<'a> {
    /// Compares the code that `name` means in either, as in [`Analysis::matching`], or all of it.
    /// A function into which that code was inlined counts only the copy's branches.
    pub fn new(
        before: &'a Analysis<'a>,
        after: &'a Analysis<'a>,
        name: Option<&str>,
    ) -> Result<Self> {
        let analyses = Pair { before, after };
        let chosen = match name {
            Some(name) => match analyses.map(|analysis| analysis.branches_by_function(name)) {
                Pair {
                    before: Err(_),
                    after: Err(error),
                } => return Err(error),
                found => found.map(Result::unwrap_or_default),
            },
            None => analyses.map(|analysis| {
                let functions = analysis.functions().iter();
                functions.map(|hot| (hot, hot.branches)).collect()
            }),
        };

        let scale = if is_exact(analyses) {
            1.0
        } else {
            let whole =
                analyses.map(|analysis| total(analysis.functions().iter().map(|hot| hot.branches)));
            whole.before.max(1) as f64 / whole.after.max(1) as f64
        };

        let mut comparison = Self {
            analyses,
            functions: functions::namesakes(analyses, chosen),
            scale,
            walks: None,
        };
        comparison.rank();
        Ok(comparison)
    }

    /// Says that the recordings are of snapshots, and which two to compare step by step. Counts are
    /// then not scaled.
    #[must_use]
    pub fn with_walks(mut self, before: &'a Walk, after: &'a Walk) -> Self {
        self.walks = Some(Pair { before, after });
        self.scale = 1.0;
        self.rank();
        self
    }

    /// Puts the greatest change first, and of equal ones the hottest.
    fn rank(&mut self) {
        let size = |branches: Pair<u64>| branches.difference(self.scale).abs();
        self.functions.sort_by(|a, b| {
            let (a, b) = (a.change.branches, b.change.branches);
            size(b).total_cmp(&size(a)).then(b.after.cmp(&a.after))
        });
    }

    /// The graph of the hottest in each recording.
    fn graphs(&self, namesakes: &Namesakes<'a>) -> Pair<Option<Graph>> {
        let hottest = namesakes.functions.as_ref().map(|side| side.first());
        Pair {
            before: hottest
                .before
                .map(|(hot, _)| self.analyses.before.graph(hot)),
            after: hottest.after.map(|(hot, _)| self.analyses.after.graph(hot)),
        }
    }

    /// The graph of the function that changed most.
    pub fn graph(&self) -> Result<GraphDiff> {
        if let Some(namesakes) = self.functions.first()
            && let Some(graph) = GraphDiff::new(self.graphs(namesakes), self.scale)
        {
            return Ok(graph);
        }
        Err(Error::new(ErrorKind::NotFound, "no function ran"))
    }

    /// Everything that changed.
    pub fn diff(&self) -> Diff {
        let scale = self.scale;

        let mut branches = Pair::default();
        let mut functions = Vec::new();
        for Namesakes { change, .. } in &self.functions {
            add_to(&mut branches.before, change.branches.before);
            add_to(&mut branches.after, change.branches.after);
            if change.branches.before != change.branches.after
                || change.calls.before != change.calls.after
            {
                functions.push(change.clone());
            }
        }

        let mut lines = Vec::new();
        let mut loops = Vec::new();
        for namesakes in self.functions.iter().take(MOST_DETAILED) {
            let graphs = self.graphs(namesakes);
            if let (Some(before), Some(after)) = (&graphs.before, &graphs.after) {
                let matcher = CodeMatcher::new(Pair { before, after });
                lines.extend(lines::changed_lines(&namesakes.change.function, &matcher));
                loops.extend(loops::changed_loops(&matcher));
            }
        }
        lines.sort_by(|a, b| b.size(scale).total_cmp(&a.size(scale)));
        let size = |change: &LoopChange| change.iterations().difference(scale).abs();
        loops.sort_by(|a, b| size(b).total_cmp(&size(a)));

        Diff {
            exact: is_exact(self.analyses),
            scale,
            branches,
            functions,
            lines,
            loops,
            path: self.walks.map(path::compare),
        }
    }
}

impl Diff {
    /// By how much the taken branches grew: 0.05 is 5% more.
    pub fn growth(&self) -> f64 {
        self.branches.growth(self.scale)
    }
}

fn is_exact(analyses: Pair<&Analysis<'_>>) -> bool {
    analyses.before.profile().is_exact() && analyses.after.profile().is_exact()
}
