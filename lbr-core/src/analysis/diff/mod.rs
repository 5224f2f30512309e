//! What changed between two recordings, of one build or of two.

mod align;
mod graph;
mod lines;
mod path;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use graph::GraphDiff;
use lines::{Key, Matcher};
pub use path::StepChange;

use super::{Analysis, Graph, HotFunction, Instruction, Loop, SourceLine, Walk, total};
use crate::analysis::profile::Measured;
use crate::symbols::split_clone;
use crate::{Error, ErrorKind, Result};

/// Lines and loops are compared in this many functions: those that changed most, then the hottest.
const MOST_DETAILED: usize = 100;

/// A value in each of two recordings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Pair<T> {
    /// In the first.
    pub before: T,
    /// In the second.
    pub after: T,
}

impl<T> Pair<T> {
    /// Applies `function` to both.
    pub fn map<U>(self, mut function: impl FnMut(T) -> U) -> Pair<U> {
        Pair {
            before: function(self.before),
            after: function(self.after),
        }
    }

    /// Borrows both.
    pub fn as_ref(&self) -> Pair<&T> {
        Pair {
            before: &self.before,
            after: &self.after,
        }
    }
}

impl Pair<u64> {
    /// By how much it grew, once the later count is multiplied by `scale`.
    pub fn difference(self, scale: f64) -> f64 {
        self.after as f64 * scale - self.before as f64
    }

    /// The same as a part of the earlier count: 0.05 is 5% more. Growth from 0 is infinite.
    pub fn growth(self, scale: f64) -> f64 {
        if self.after == 0 && self.before == 0 {
            0.0
        } else {
            self.difference(scale) / self.before as f64
        }
    }
}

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

/// How a function changed. Its clones, and others of its name, are counted with it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FunctionChange {
    /// Its name.
    pub function: Arc<str>,
    /// Its module's name.
    pub module: String,
    /// The branches that it took.
    pub branches: Pair<u64>,
    /// How often it was entered.
    pub calls: Pair<u64>,
}

/// How a source line changed.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LineChange {
    /// The function that holds it.
    pub function: Arc<str>,
    /// Where it is: `parse.c:12`, or else an offset.
    pub position: String,
    /// The line in each build that has it.
    pub source: Pair<Option<SourceLine>>,
    /// What it did.
    pub totals: Pair<LineTotals>,
}

/// What the code of one source line did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineTotals {
    /// How often its hottest instruction ran.
    pub count: u64,
    /// Its taken branches, of every kind.
    pub branches: u64,
    /// How often its conditional branches were taken.
    pub taken: u64,
    /// How often they were not.
    pub not_taken: u64,
    /// How often its taken branches were mispredicted, where hardware says.
    pub mispredicts: Option<Measured>,
}

impl LineTotals {
    /// The share of its conditional branches that were taken, if any ran.
    pub fn taken_share(self) -> Option<f64> {
        (self.taken > 0 || self.not_taken > 0)
            .then(|| self.taken as f64 / (self.taken as f64 + self.not_taken as f64))
    }
}

/// A loop in each recording in which it went round.
pub type LoopChange = Pair<Option<Loop>>;

impl LoopChange {
    pub(crate) fn iterations(&self) -> Pair<u64> {
        self.as_ref()
            .map(|own| own.as_ref().map_or(0, |own| own.iterations))
    }
}

/// The functions that go by one name, hottest first.
type Namesakes<'a> = Pair<Vec<(&'a HotFunction, u64)>>;

/// Two analyses, with their functions matched by name.
pub struct Comparison<'a> {
    analyses: Pair<&'a Analysis<'a>>,
    /// The greatest change first.
    functions: Vec<(FunctionChange, Namesakes<'a>)>,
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
        let whole = analyses
            .map(|analysis| total(analysis.functions().iter().map(|hot| hot.branches)).max(1));
        let is_exact = before.profile().is_exact() && after.profile().is_exact();
        let scale = if is_exact {
            1.0
        } else {
            whole.before as f64 / whole.after as f64
        };
        let chosen =
            match name.map(|name| analyses.map(|analysis| analysis.branches_by_function(name))) {
                Some(Pair {
                    before: Err(_),
                    after: Err(error),
                }) => return Err(error),
                Some(found) => found.map(Result::unwrap_or_default),
                None => analyses.map(|analysis| {
                    let functions = analysis.functions().iter();
                    functions.map(|hot| (hot, hot.branches)).collect()
                }),
            };

        // A program may have been renamed between the builds, so a module counts only if both have
        // it.
        let module = |analysis: &Analysis<'_>, hot: &HotFunction| {
            analysis
                .symbols()
                .modules()
                .get(hot.function.entry.module)
                .name()
                .into_owned()
        };
        let modules = analyses.map(|analysis| {
            analysis
                .functions()
                .iter()
                .map(|hot| module(analysis, hot))
                .collect::<std::collections::BTreeSet<_>>()
        });
        let mut namesakes: BTreeMap<(Option<String>, &str), (String, Namesakes<'a>)> =
            BTreeMap::new();
        for (analysis, functions, is_before) in
            [(before, chosen.before, true), (after, chosen.after, false)]
        {
            for (hot, branches) in functions {
                let module = module(analysis, hot);
                let shared = (modules.before.contains(&module) && modules.after.contains(&module))
                    .then(|| module.clone());
                let entry = namesakes
                    .entry((shared, split_clone(&hot.function.name).0))
                    .or_default();
                entry.0 = module;
                if is_before {
                    &mut entry.1.before
                } else {
                    &mut entry.1.after
                }
                .push((hot, branches));
            }
        }
        let summarise = |((_, name), (module, namesakes)): ((_, &str), (String, Namesakes<'a>))| {
            let sum = |count: fn(&(&HotFunction, u64)) -> u64| {
                namesakes.as_ref().map(|all| total(all.iter().map(count)))
            };
            let (branches, calls) = (sum(|(_, branches)| *branches), sum(|(hot, _)| hot.calls));
            (
                FunctionChange {
                    function: name.into(),
                    module,
                    branches,
                    calls,
                },
                namesakes,
            )
        };
        let mut comparison = Self {
            analyses,
            functions: namesakes.into_iter().map(summarise).collect(),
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
        (self.walks, self.scale) = (Some(Pair { before, after }), 1.0);
        self.rank();
        self
    }

    fn rank(&mut self) {
        let size = |change: &FunctionChange| change.branches.difference(self.scale).abs();
        self.functions.sort_by(|(a, _), (b, _)| {
            size(b)
                .total_cmp(&size(a))
                .then(b.branches.after.cmp(&a.branches.after))
        });
    }

    fn graphs(&self, namesakes: &Namesakes<'a>) -> Pair<Option<Graph>> {
        Pair {
            before: namesakes
                .before
                .first()
                .map(|(hot, _)| self.analyses.before.graph(hot)),
            after: namesakes
                .after
                .first()
                .map(|(hot, _)| self.analyses.after.graph(hot)),
        }
    }

    /// The graph of the function that changed most.
    pub fn graph(&self) -> Result<GraphDiff> {
        let graphs = self
            .functions
            .first()
            .map(|(_, namesakes)| self.graphs(namesakes));
        graphs
            .and_then(|graphs| GraphDiff::new(graphs, self.scale))
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "no function ran"))
    }

    /// Everything that changed.
    pub fn diff(&self) -> Diff {
        let sum = |count: fn(&FunctionChange) -> u64| {
            total(self.functions.iter().map(|(change, _)| count(change)))
        };
        let changed = |change: &&FunctionChange| {
            change.branches.before != change.branches.after
                || change.calls.before != change.calls.after
        };
        let mut diff = Diff {
            exact: self.analyses.before.profile().is_exact()
                && self.analyses.after.profile().is_exact(),
            scale: self.scale,
            branches: Pair {
                before: sum(|change| change.branches.before),
                after: sum(|change| change.branches.after),
            },
            functions: self
                .functions
                .iter()
                .map(|(change, _)| change)
                .filter(changed)
                .cloned()
                .collect(),
            lines: Vec::new(),
            loops: Vec::new(),
            path: self.walks.map(path::compare),
        };
        for (change, namesakes) in self.functions.iter().take(MOST_DETAILED) {
            if let Pair {
                before: Some(before),
                after: Some(after),
            } = &self.graphs(namesakes)
            {
                diff.add_details(&change.function, Pair { before, after });
            }
        }
        // A line matters as much as the branches that it gained, lost, turned round or came to
        // mispredict.
        let size = |line: &LineChange| {
            let count =
                |count: fn(LineTotals) -> u64| line.totals.map(count).difference(self.scale).abs();
            let missed = count(|totals| totals.mispredicts.map_or(0, |missed| missed.sum));
            count(|totals| totals.branches)
                + count(|totals| totals.not_taken)
                + missed
                + count(|totals| totals.count) / 1e3
        };
        diff.lines.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let size = |change: &LoopChange| {
            change
                .as_ref()
                .map(|own| own.as_ref().map_or(0, |own| own.iterations))
                .difference(self.scale)
                .abs()
        };
        diff.loops.sort_by(|a, b| size(b).total_cmp(&size(a)));
        diff
    }
}

impl Diff {
    /// By how much the taken branches grew: 0.05 is 5% more.
    pub fn growth(&self) -> f64 {
        self.branches.growth(self.scale)
    }

    fn add_details(&mut self, function: &Arc<str>, graphs: Pair<&Graph>) {
        let matcher = Matcher::new(graphs);
        let (mut before, after) = (
            matcher.totals(graphs.before, true),
            matcher.totals(graphs.after, false),
        );
        let mut lines: Vec<_> = after
            .into_iter()
            .map(|(key, after)| Pair {
                before: before.remove(&key),
                after: Some(after),
            })
            .collect();
        lines.extend(before.into_values().map(|before| Pair {
            before: Some(before),
            after: None,
        }));
        for line in lines.into_iter().filter(|_| matcher.can_match()) {
            let totals = line.map(|line| line.map_or_else(LineTotals::default, |line| line.1));
            let Some((instruction, _)) = line
                .after
                .or(line.before)
                .filter(|_| totals.before != totals.after)
            else {
                continue;
            };
            let position = instruction.source.as_ref().map_or_else(
                || graphs.after.label(&instruction.location),
                SourceLine::label,
            );
            let source = line.map(|line| line.and_then(|line| line.0.source.clone()));
            self.lines.push(LineChange {
                function: function.clone(),
                position,
                source,
                totals,
            });
        }

        // Loops are matched by the branches that they share; where none can be matched, by their
        // order.
        let keys = |graph: &Graph, nest: usize, is_before: bool| {
            let own = graph
                .blocks
                .iter()
                .filter(|block| block.in_loop == Some(nest))
                .flat_map(|block| &block.instructions);
            let key = |own: &Instruction| {
                if matcher.same_code {
                    Some(Key::Offset(graph.label(&own.location)))
                } else {
                    matcher.key(graph, own, is_before)
                }
            };
            own.filter(|own| own.kind.is_some())
                .filter_map(key)
                .collect::<Vec<_>>()
        };
        let mut earlier: Vec<_> = (0..graphs.before.loops.len())
            .map(|nest| (nest, keys(graphs.before, nest, true)))
            .collect();
        let in_order =
            !matcher.can_match() && graphs.before.loops.len() == graphs.after.loops.len();
        let mut loops = Vec::new();
        for (nest, later) in graphs.after.loops.iter().enumerate() {
            let own = keys(graphs.after, nest, false);
            let shared = |index: &usize| {
                earlier[*index]
                    .1
                    .iter()
                    .filter(|key| own.contains(key))
                    .count()
            };
            let best = (0..earlier.len())
                .rev()
                .max_by_key(shared)
                .filter(|index| in_order || shared(index) > 0);
            loops.push(Pair {
                before: best.map(|index| &graphs.before.loops[earlier.remove(index).0]),
                after: Some(later),
            });
        }
        loops.extend(earlier.iter().map(|&(nest, _)| Pair {
            before: Some(&graphs.before.loops[nest]),
            after: None,
        }));
        for change in loops {
            let counts =
                change.map(|own| own.map(|own| (own.totals.entries, own.totals.iterations)));
            let histograms = change.map(|own| {
                own.map(|own| &own.totals.trips.histogram)
                    .filter(|histogram| !histogram.is_empty())
            });
            if counts.before != counts.after
                || histograms
                    .before
                    .zip(histograms.after)
                    .is_some_and(|(before, after)| before != after)
            {
                self.loops
                    .push(change.map(|own| own.map(|own| own.totals.clone())));
            }
        }
    }
}
