//! A snapshot's branches with names and source lines, repeats folded, ready to be drawn.

use std::sync::Arc;

use super::SourceLine;
use super::source::Sources;
use crate::analysis::thunks::Thunks;
use crate::base::repeats::fold;
use crate::model::{Branch, BranchKind, Snapshot};
use crate::render::text::{Listing, summary};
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
    /// Another, or the same.
    pub last: usize,
    /// How often they came.
    pub times: usize,
}

impl Stop {
    pub(super) fn new(location: Location, symbols: &Symbolizer, sources: &Sources) -> Self {
        let (function, label) = match symbols.function_at(location.place) {
            Some(function) => (
                function.name.clone(),
                super::short_label(&location, &function),
            ),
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
    /// The way to a snapshot's trigger.
    pub fn new(snapshot: &Snapshot, symbols: &Symbolizer) -> Self {
        let folded = Thunks::new(symbols).fold(&snapshot.branches, &snapshot.removed);
        let folded = folded.map(|folded| Snapshot {
            branches: folded.branches,
            removed: folded.removed,
            ..snapshot.clone()
        });
        let snapshot = folded.as_ref().unwrap_or(snapshot);
        let heading = Listing::new(snapshot, symbols).heading(snapshot);
        let end = match (&snapshot.crash, &snapshot.trigger) {
            (Some(crash), _) => Some(summary::crash(crash, symbols).replace("  <- crash", "")),
            (None, Some(trigger)) if snapshot.call.has_returned() => {
                Some(format!("trigger: {trigger} returns"))
            }
            (None, trigger) => trigger
                .as_ref()
                .map(|trigger| format!("trigger: {trigger}")),
        };
        let caption = [heading.1]
            .into_iter()
            .chain(summary::call(snapshot))
            .collect::<Vec<_>>()
            .join("   ");
        Self {
            title: heading.0,
            caption: caption.replace("   ", " · ").replace(" = ", "="),
            end,
            ..Self::of_branches(&snapshot.branches, symbols)
        }
    }

    /// Branches alone, given oldest first, such as a sample's.
    pub fn of_branches(branches: &[Branch], symbols: &Symbolizer) -> Self {
        let folded = Thunks::new(symbols).fold(branches, &[]);
        let branches = folded.as_ref().map_or(branches, |folded| &folded.branches);
        let sources = Sources::new(symbols);
        let keys = branches
            .iter()
            .enumerate()
            .map(|(index, branch)| (branch.edge(), branch.gap_before.then_some(index)));
        let (mut steps, mut repeats, mut open) = (Vec::new(), Vec::new(), Vec::new());
        for (index, line) in fold(keys).into_iter().enumerate() {
            repeats.extend((line.times > 1).then_some(Repeat {
                first: index,
                last: index,
                times: line.times,
            }));
            open.extend(
                line.cycles
                    .iter()
                    .filter(|cycle| cycle.first)
                    .map(|_| index),
            );
            for cycle in line.cycles.iter().rev().filter(|cycle| cycle.last) {
                repeats.extend(open.pop().map(|first| Repeat {
                    first,
                    last: index,
                    times: cycle.times,
                }));
            }
            let branch = branches[line.items[0]];
            let [from, to] = [branch.from, branch.to]
                .map(|end| Stop::new(symbols.locate(end), symbols, &sources));
            let descent = match branch.kind {
                BranchKind::Call | BranchKind::IndirectCall => Some(1),
                BranchKind::Ret => Some(-1),
                _ if from.function == to.function => None,
                BranchKind::Cond | BranchKind::Jump | BranchKind::IndirectJump => Some(0),
                _ => Some(
                    to.location
                        .offset
                        .map_or(0, |offset| if offset == 0 { 1 } else { -1 }),
                ),
            };
            let mut items = line.items;
            items.sort_unstable();
            let branches = items.iter().map(|&item| branches[item]).collect();
            steps.push(WalkStep {
                number: items[0] + 1,
                branches,
                from,
                to,
                descent,
            });
        }
        let caption = crate::base::counted(branches.len() as u64, "branch", "branches");
        Self {
            title: "Branches".into(),
            caption,
            steps,
            repeats,
            end: None,
        }
    }
}
