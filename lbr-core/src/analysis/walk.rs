//! A snapshot's branches with names and source lines, repeats folded, ready to be drawn.

use std::sync::Arc;

use super::label::short_label;
use super::source::{SourceFiles, SourceLine};
use crate::base::repeats::{FoldedLine, fold};
use crate::model::{Branch, BranchKind};
use crate::symbols::{Location, Symbolizer};

/// The way that one thread went, oldest step first.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Walk {
    /// What it leads to, such as `parse, hit 1`.
    pub title: String,
    /// Who recorded it, and what is known of the call.
    pub caption: String,
    /// Its branches.
    pub steps: Vec<WalkStep>,
    /// The stretches of steps that came several times in a row, inner ones first.
    pub repeats: Vec<Repeat>,
    /// The trigger or the crash at its end, if there is one.
    pub end: Option<String>,
}

/// One branch of a [`Walk`], with its repeats.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct WalkStep {
    /// The position of its first occurrence, from 1.
    pub number: usize,
    /// Every occurrence.
    pub branches: Vec<Branch>,
    /// The branch instruction.
    pub from: Stop,
    /// Its target.
    pub to: Stop,
    /// By how many calls it goes deeper, if it leaves the running call: 1, -1, or 0 for a jump to
    /// another function.
    pub descent: Option<i8>,
}

/// One end of a [`WalkStep`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Stop {
    /// Where it is.
    pub location: Location,
    /// Its function's name, or else its module's.
    pub function: Arc<str>,
    /// Its place in that, such as `+0x1c`.
    pub label: String,
    /// The line that it counts for.
    pub source: Option<SourceLine>,
}

/// Steps that came several times in a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repeat {
    /// An index into [`Walk::steps`].
    pub first: usize,
    /// The index of its last step, which may be the first.
    pub last: usize,
    /// How often they came.
    pub times: usize,
}

impl Stop {
    fn new(location: Location, symbols: &Symbolizer, sources: &SourceFiles) -> Self {
        let (function, label) = match symbols.function_at(location.place) {
            Some(function) => (function.name.clone(), short_label(&location, &function)),
            None => (location.module.name().into(), location.label()),
        };
        let label = label.strip_prefix(&*function).unwrap_or(&label).into();
        Self {
            source: sources.line_of(&location),
            location,
            function,
            label,
        }
    }
}

impl Walk {
    /// The steps of `branches`, given oldest first. `render::text` adds the words around them.
    pub(crate) fn untitled(branches: &[Branch], symbols: &Symbolizer) -> Self {
        // A branch whose key holds its index equals no other, so no repeat spans a gap.
        let keys = branches
            .iter()
            .enumerate()
            .map(|(index, branch)| (branch.edge(), branch.gap_before.then_some(index)));
        let lines = fold(keys);
        let repeats = repeats_in(&lines);

        let sources = SourceFiles::new(symbols);
        let mut steps = Vec::new();
        for FoldedLine { mut items, .. } in lines {
            items.sort_unstable();
            let branch = branches[items[0]];
            let from = Stop::new(symbols.locate(branch.from), symbols, &sources);
            let to = Stop::new(symbols.locate(branch.to), symbols, &sources);
            steps.push(WalkStep {
                number: items[0] + 1,
                branches: items.iter().map(|&item| branches[item]).collect(),
                descent: descent(branch.kind, &from, &to),
                from,
                to,
            });
        }

        Self {
            title: String::new(),
            caption: String::new(),
            steps,
            repeats,
            end: None,
        }
    }
}

/// Inner ones first.
fn repeats_in(lines: &[FoldedLine]) -> Vec<Repeat> {
    let mut repeats = Vec::new();
    // The first line of each cycle that has begun and not ended.
    let mut open = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        if line.times > 1 {
            repeats.push(Repeat {
                first: index,
                last: index,
                times: line.times,
            });
        }
        for cycle in &line.cycles {
            if cycle.first {
                open.push(index);
            }
        }
        for cycle in line.cycles.iter().rev() {
            if cycle.last
                && let Some(first) = open.pop()
            {
                repeats.push(Repeat {
                    first,
                    last: index,
                    times: cycle.times,
                });
            }
        }
    }
    repeats
}

/// See [`WalkStep::descent`].
fn descent(kind: BranchKind, from: &Stop, to: &Stop) -> Option<i8> {
    match kind {
        BranchKind::Call | BranchKind::IndirectCall => Some(1),
        BranchKind::Ret => Some(-1),
        _ if from.function == to.function => None,
        BranchKind::Cond | BranchKind::Jump | BranchKind::IndirectJump => Some(0),
        // The kind does not tell. A call lands at a function's top, and a return in its middle.
        _ => match to.location.offset {
            Some(0) => Some(1),
            Some(_) => Some(-1),
            None => Some(0),
        },
    }
}
