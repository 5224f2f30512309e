//! A function's control-flow graph, with its code and counts.

use std::sync::Arc;

use super::code::{Control, Op, Printer};
use super::recording::Recording;
use super::shape::Shape;
use super::source::Sources;
use super::{Loop, Measure, SourceLine};
use crate::analysis::profile::{EdgeTotals, Measured};
use crate::model::{BranchKind, Place};
use crate::symbols::{Function, Location, split_clone};

/// One function's blocks, and how control went between them. It serialises as the JSON of
/// `lbr cfg`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Graph {
    /// Whether every branch was counted.
    pub exact: bool,
    /// The function.
    pub function: Arc<Function>,
    /// Its part of the whole recording, from 0 to 1, without the functions that it calls.
    pub share: f64,
    /// What that is a share of.
    pub measure: Measure,
    /// As [`HotFunction::calls`](super::HotFunction::calls).
    pub calls: u64,
    /// In order of address, and never empty. With the binary, those that never ran are here too.
    pub blocks: Vec<Block>,
    /// In order of source.
    pub links: Vec<Link>,
    /// Each after the loop that it lies in.
    pub loops: Vec<GraphLoop>,
}

/// Instructions that run one after another. A call ends a block only if it did not always return.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Block {
    /// Its first instruction; without the binary, the first that is known.
    pub start: Location,
    /// How often it ran.
    pub count: u64,
    /// How often control came to it from outside the function.
    pub entered: u64,
    /// How often control left the function from it.
    pub left: u64,
    /// Its innermost loop, as an index into [`Graph::loops`].
    pub in_loop: Option<usize>,
    /// Never empty. Without the binary, only the ends of recorded branches.
    pub instructions: Vec<Instruction>,
}

/// One instruction.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Instruction {
    /// Where it is.
    pub location: Location,
    /// The line that it counts for: the innermost whose file is here, or else the outermost.
    pub source: Option<SourceLine>,
    /// In Intel syntax, if the binary is here.
    pub text: Option<String>,
    /// Its kind, if it is a branch.
    pub kind: Option<BranchKind>,
    /// The totals of the times that it was taken.
    pub taken: EdgeTotals,
    /// The other functions that it called or jumped to, and how often; the commonest first.
    pub callees: Vec<(Location, u64)>,
}

/// A way from one block to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// An index into [`Graph::blocks`].
    pub from: usize,
    /// Another.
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

/// A loop, and where it lies in its [`Graph`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct GraphLoop {
    /// An index into [`Graph::blocks`].
    pub header: usize,
    /// The loop that it lies in, as an index into [`Graph::loops`].
    pub parent: Option<usize>,
    /// What is known of it.
    pub totals: Loop,
}

impl Instruction {
    pub(crate) fn may_be_conditional(&self) -> bool {
        matches!(self.kind, Some(BranchKind::Cond | BranchKind::Unknown))
    }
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

impl Graph {
    /// The links that leave the block at this index.
    pub fn links_from(&self, block: usize) -> &[Link] {
        let index = |block| self.links.partition_point(|link| link.from < block);
        &self.links[index(block)..index(block + 1)]
    }

    /// The index of the block at which the function begins, or of the first one if no sample shows
    /// that.
    pub fn entry(&self) -> usize {
        self.blocks
            .iter()
            .position(|block| block.start.place == self.function.entry)
            .unwrap_or(0)
    }

    /// The loop whose header is the block at this index.
    pub(crate) fn loop_headed_by(&self, block: usize) -> Option<&Loop> {
        let innermost = &self.loops[self.blocks[block].in_loop?];
        (innermost.header == block).then_some(&innermost.totals)
    }

    /// How often the block at this index ran on into the next.
    pub(crate) fn fall_throughs(&self, block: usize) -> u64 {
        let mut links = self.links_from(block).iter();
        let link = links.find(|link| link.kind == LinkKind::FallThrough);
        link.map_or(0, |link| link.count)
    }

    /// The share of times that a conditional branch of `block` was taken, if it ran.
    pub(crate) fn taken_share(&self, block: usize, instruction: &Instruction) -> Option<f64> {
        let taken = instruction.taken.count;
        let executed = taken.saturating_add(self.fall_throughs(block));
        (instruction.may_be_conditional() && executed > 0).then(|| taken as f64 / executed as f64)
    }

    /// A short name for a place in this function, such as `+0x1c`. Not escaped.
    pub fn label(&self, location: &Location) -> String {
        short_label(location, &self.function)
    }
}

pub(super) fn short_label(location: &Location, function: &Function) -> String {
    let position = location.address.map_or(location.place.offset.0, u64::from);
    match (&location.symbol, location.offset) {
        (Some(symbol), Some(offset)) if *symbol == function.name => format!("+{offset:#x}"),
        (Some(symbol), Some(offset))
            if function.contains(location.place) && !split_clone(symbol).1.is_empty() =>
        {
            let piece = symbol
                .strip_prefix(&*function.name)
                .unwrap_or(split_clone(symbol).1);
            format!("{piece}+{offset:#x}")
        }
        (None, _) if location.module.kind != crate::model::ModuleKind::Named => {
            format!("{position:#x}")
        }
        _ => location.label(),
    }
}

pub(super) fn blocks(recording: &Recording<'_>, sources: &Sources, shape: &Shape) -> Vec<Block> {
    let (flow, symbols) = (&shape.flow, recording.symbols);
    let mut printer = Printer::new();
    let mut instruction = |&op: &Op| {
        let location = symbols.locate(flow.place(op.offset));
        let target = match op.control {
            Control::Branch(kind, Some(target))
                if kind.is_call() || !flow.function.contains(flow.place(target)) =>
            {
                Some(name_of(recording, flow.place(target)).label())
            }
            Control::Branch(_, Some(target)) => Some(short_label(
                &symbols.locate(flow.place(target)),
                &flow.function,
            )),
            _ => None,
        };
        let outward = flow.edges_from(recording, op.offset).filter(|(edge, _)| {
            let kind = recording.kind(edge);
            kind.is_call() || (kind != BranchKind::Ret && !flow.function.contains(edge.to))
        });
        let mut callees: Vec<_> = outward
            .map(|(edge, totals)| (name_of(recording, edge.to), totals.count))
            .collect();
        callees.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        Instruction {
            source: sources.line_of(&location),
            text: (op.control != Control::Unknown)
                .then(|| printer.print(symbols, location.place, target.as_deref()))
                .flatten(),
            kind: flow.branch_kind(recording, op),
            taken: flow.taken(recording, op.offset),
            callees,
            location,
        }
    };
    let blocks = flow
        .blocks
        .iter()
        .zip(&shape.innermost)
        .map(|(block, &in_loop)| {
            let instructions: Vec<_> = flow.ops[block.ops.clone()]
                .iter()
                .map(&mut instruction)
                .collect();
            let start = instructions[0].location.clone();
            Block {
                start,
                count: block.count,
                entered: block.entered,
                left: block.left,
                in_loop,
                instructions,
            }
        });
    blocks.collect()
}

/// A callee's location, under the name that the list of functions has for it even if it has no
/// symbol.
fn name_of(recording: &Recording<'_>, place: Place) -> Location {
    let mut location = recording.symbols.locate(place);
    if let Some(function) = recording
        .symbols
        .function_at(place)
        .filter(|function| location.symbol.is_none() && function.entry == place)
    {
        (location.symbol, location.offset) = (Some(function.name.clone()), Some(0));
    }
    location
}
