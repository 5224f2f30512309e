//! Blocks, control-flow graphs, loops and differences.
//!
//! ```no_run
//! # fn example(profile: &lbr_core::analysis::profile::Profile, symbols: &lbr_core::symbols::Symbolizer) -> lbr_core::Result<()> {
//! println!("{}", profile.loops(symbols)?);
//! for block in profile.graph(symbols, "parse")?.blocks {
//!     println!("{} ran {} times", block.start, block.count);
//! }
//! # Ok(()) }
//! ```
//!
//! An [`Analysis`] answers many such questions for the work of one.

mod annotation;
mod bins;
pub(crate) mod buckets;
mod by_name;
mod code;
mod diff;
mod finger;
mod flow;
mod functions;
mod graph;
pub mod group;
pub(crate) mod history;
mod instructions;
mod loops;
mod nesting;
pub mod profile;
mod recording;
pub mod report;
mod sampled;
mod shape;
mod source;
pub(crate) mod thunks;
mod trips;
mod walk;

use std::sync::Arc;

pub use annotation::{AnnotatedLine, Annotation, LineKind};
pub use bins::{Bin, Bins};
pub use diff::{
    Comparison, Diff, FunctionChange, GraphDiff, LineChange, LineTotals, LoopChange, Pair,
    StepChange,
};
use foldhash::HashMap;
use graph::short_label;
pub use graph::{Block, Graph, GraphLoop, Instruction, Link, LinkKind};
pub use group::routes::{Exit, Routes};
pub(crate) use instructions::{executed_conditionals, executed_instructions, kind_of};
pub use loops::{Cycles, Loop, Loops, TripCounts};
use recording::Recording;
pub(crate) use recording::total;
use sampled::{LoopId, Seen};
use shape::Shape;
pub use source::SourceLine;
use source::Sources;
pub use trips::TripCounter;
pub use walk::{Repeat, Stop, Walk, WalkStep};

use crate::analysis::profile::Profile;
pub use crate::analysis::thunks::ThunkFollower;
use crate::symbols::{Function, Symbolizer};
use crate::{Error, ErrorKind, Result};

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

/// A function that ran.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HotFunction {
    /// Which.
    pub function: Arc<Function>,
    /// Its part of the whole recording, from 0 to 1, without the functions that it calls.
    pub share: f64,
    /// How often it was entered at its top, or at its tail by a caller that has inlined its head.
    pub calls: u64,
    /// The branches that it took.
    pub branches: u64,
}

/// The blocks and loops of every function in a [`Profile`].
pub struct Analysis<'a> {
    recording: Recording<'a>,
    sources: Sources,
    /// Hottest first, like `functions`.
    shapes: Vec<Shape>,
    functions: Vec<HotFunction>,
    seen: HashMap<LoopId, Seen>,
    measure: Measure,
    whole: u64,
}

impl<'a> Analysis<'a> {
    /// Fails if the profile is empty, or was recorded with a filter.
    pub fn new(profile: &'a Profile, symbols: &'a Symbolizer) -> Result<Self> {
        if profile.edges().is_empty() {
            return Err(
                Error::new(ErrorKind::NotFound, "the recording holds no branches").with_remedy(
                    "record for longer, or leave out -p, --tid and --event when reading it",
                ),
            );
        }
        let recording = Recording::new(profile, symbols);
        let shapes = functions::that_ran(&recording)
            .into_iter()
            .map(|function| Shape::new(&recording, function));
        let mut shapes: Vec<_> = shapes
            .filter(|shape| !shape.flow.blocks.is_empty())
            .collect();
        if profile.is_exact()
            && profile.runs().is_empty()
            && !profile.edges().is_empty()
            && !profile.is_filtered()
        {
            let cause = "blocks and loops need a whole thread's counts, and these were cut short";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .with_remedy("`lbr report` shows what is left; for the rest, record again"));
        }
        if is_filtered(&recording, &shapes) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "blocks and loops need every kind of branch, and some were filtered out",
            )
            .with_remedy("record again without --filter, or with `perf record -b`"));
        }

        let cost = |shape: &Shape, measure| shape.cost(0..shape.flow.blocks.len(), measure);
        let whole = |measure| total(shapes.iter().map(|shape| cost(shape, measure)));
        let undecoded = shapes.iter().filter(|shape| !shape.flow.has_code());
        let measure = match total(undecoded.map(|shape| cost(shape, Measure::Branches))) {
            _ if whole(Measure::Cycles) > 0 => Measure::Cycles,
            undecoded if undecoded <= whole(Measure::Branches) / 20 => Measure::Instructions,
            _ => Measure::Branches,
        };
        let whole = whole(measure).max(1);
        shapes.sort_by_cached_key(|shape| std::cmp::Reverse(cost(shape, measure)));
        let summary = |shape: &Shape| {
            let flow = &shape.flow;
            HotFunction {
                function: flow.function.clone(),
                share: cost(shape, measure) as f64 / whole as f64,
                calls: flow.calls(&recording),
                branches: cost(shape, Measure::Branches),
            }
        };
        let (functions, seen) = (
            shapes.iter().map(summary).collect(),
            sampled::follow(&recording, &shapes),
        );
        Ok(Self {
            recording,
            sources: Sources::new(symbols),
            shapes,
            functions,
            seen,
            measure,
            whole,
        })
    }

    /// The profile that it is of.
    pub fn profile(&self) -> &'a Profile {
        self.recording.profile
    }

    /// What names its addresses.
    pub fn symbols(&self) -> &'a Symbolizer {
        self.recording.symbols
    }

    /// What its shares are shares of.
    pub fn measure(&self) -> Measure {
        self.measure
    }

    /// The functions that ran, hottest first.
    pub fn functions(&self) -> &[HotFunction] {
        &self.functions
    }

    /// The graph of one of its [`functions`](Self::functions).
    ///
    /// # Panics
    /// If the function came from another analysis.
    pub fn graph(&self, function: &HotFunction) -> Graph {
        let index = self
            .functions
            .iter()
            .position(|own| own.function.entry == function.function.entry);
        let index = index.expect("the function is of this analysis");
        let shape = &self.shapes[index];
        let loops = shape.loops.iter().enumerate().map(|(at, nest)| GraphLoop {
            header: nest.header,
            parent: nest.cycle.parent,
            totals: self.describe((index, at)),
        });
        Graph {
            exact: self.profile().is_exact(),
            function: function.function.clone(),
            share: function.share,
            measure: self.measure,
            calls: function.calls,
            blocks: graph::blocks(&self.recording, &self.sources, shape),
            links: shape.flow.links.clone(),
            loops: loops.collect(),
        }
    }

    /// Every loop that went round.
    pub fn loops(&self) -> Loops {
        let ids = self
            .shapes
            .iter()
            .enumerate()
            .flat_map(|(index, shape)| (0..shape.loops.len()).map(move |at| (index, at)));
        let mut loops: Vec<Loop> = ids.map(|id| self.describe(id)).collect();
        loops.sort_by(|a, b| b.own_share.total_cmp(&a.own_share));
        let profile = self.profile();
        let stacks = (
            profile.samples(),
            total(profile.stacks().weighted().map(|(_, times)| times)),
        );
        Loops {
            exact: profile.is_exact(),
            measure: self.measure,
            stacks,
            loops,
        }
    }

    fn describe(&self, id: LoopId) -> Loop {
        let (shape, seen) = (&self.shapes[id.0], self.seen.get(&id));
        let (flow, nest) = (&shape.flow, &shape.loops[id.1]);
        let header = self
            .symbols()
            .locate(flow.place(flow.blocks[nest.header].first));
        let latch = self
            .symbols()
            .locate(flow.place(flow.blocks[nest.latch].last));
        let source = match [&header, &latch].map(|location| self.sources.line_of(location)) {
            [Some(top), Some(bottom)] if bottom.file == top.file && bottom.line < top.line => {
                Some(bottom)
            }
            [top, bottom] => top.or(bottom),
        };
        let share = |own: bool| {
            let blocks = nest
                .cycle
                .nodes
                .iter()
                .copied()
                .filter(|&block| !own || shape.innermost[block] == Some(id.1));
            shape.cost(blocks, self.measure) as f64 / self.whole as f64
        };
        Loop {
            function: flow.function.clone(),
            header,
            source,
            depth: nest.depth,
            irreducible: nest.cycle.headers.len() > 1,
            entries: nest.entries,
            iterations: flow.blocks[nest.header].count,
            share: share(false),
            own_share: share(true),
            trips: match seen {
                _ if self.profile().is_exact() => TripCounts::exact(self.profile(), shape, nest),
                Some(seen) if self.profile().samples() == 1 => TripCounts::of_one_stack(seen),
                _ => TripCounts::sampled(nest, seen),
            },
            cycles_per_iteration: seen.and_then(Cycles::of),
        }
    }
}

/// Samples with a filter have no straight runs. An exact profile with one has blocks that nothing
/// leaves.
fn is_filtered(recording: &Recording<'_>, shapes: &[Shape]) -> bool {
    let profile = recording.profile;
    if !profile.is_exact() {
        let is_broken =
            profile.runs().is_empty() && profile.stacks().iter().any(|stack| stack.len() > 2);
        return is_broken || profile.is_filtered();
    }
    let blocks = || {
        shapes.iter().flat_map(|shape| {
            shape
                .flow
                .blocks
                .iter()
                .map(move |block| (&shape.flow, block))
        })
    };
    let dead_ends = blocks().map(|(flow, block)| {
        block
            .left
            .saturating_sub(flow.taken(recording, block.last).count)
    });
    total(dead_ends) > 16 + total(blocks().map(|(_, block)| block.count)) / 50
}

impl Profile {
    /// Its loops, hottest first.
    pub fn loops(&self, symbols: &Symbolizer) -> Result<Loops> {
        Ok(Analysis::new(self, symbols)?.loops())
    }

    /// The control-flow graph of the one function that `name` means; see [`Analysis::matching`].
    pub fn graph(&self, symbols: &Symbolizer, name: &str) -> Result<Graph> {
        let analysis = Analysis::new(self, symbols)?;
        Ok(analysis.graph(analysis.find(Some(name))?))
    }
}
