//! The nested calls that a stack of branches shows, each with its start and end.

use std::sync::Arc;

use super::instructions::kind_of;
use crate::model::{Branch, BranchKind, Place};
use crate::symbols::Symbolizer;

/// The part of one call that a stack shows.
pub(crate) struct TimedCall {
    pub function: NamedCode,
    pub start: u64,
    pub end: u64,
    /// Lower is further out. Callers that appear only when they are returned to go below 0.
    depth: i64,
}

/// A function, or else all the code of a module that lies in none.
#[derive(PartialEq)]
pub(crate) struct NamedCode {
    pub name: Arc<str>,
    entry: Option<Place>,
}

impl NamedCode {
    fn at(place: Place, symbols: &Symbolizer) -> Self {
        match symbols.function_at(place) {
            Some(function) => Self {
                name: function.name.clone(),
                entry: Some(function.entry),
            },
            None => Self {
                name: symbols.modules().get(place.module).name().into(),
                entry: None,
            },
        }
    }
}

/// What a branch does to the calls that are open.
enum CallTransition {
    Stays,
    Calls,
    /// To the open call at this index.
    ReturnsTo(usize),
    /// A tail call, or a return to a caller that had made one.
    Replaces,
    /// To a caller that has been waiting since before the stack began.
    ReturnsToUnseen,
}

/// The calls in `branches`, which have no gap between them, by their start and outermost first.
///
/// `times` has the start, the time of each branch, and the end.
pub(crate) fn timed_calls(
    branches: &[Branch],
    times: &[u64],
    symbols: &Symbolizer,
) -> Vec<TimedCall> {
    let beginning = times[0];
    let end = times[times.len() - 1];
    let function = NamedCode::at(branches[0].from.place, symbols);

    let mut open = vec![TimedCall {
        function,
        start: beginning,
        end,
        depth: 0,
    }];
    let mut calls = Vec::new();
    for (branch, &now) in branches.iter().zip(&times[1..]) {
        let function = NamedCode::at(branch.to.place, symbols);
        let running = open.len() - 1;
        let depth = open[running].depth;

        // How many calls stay open, and the start and depth of a new one.
        let (kept, opened) = match transition(&open, &function, branch, symbols) {
            CallTransition::Stays => continue,
            CallTransition::Calls => (open.len(), Some((now, depth + 1))),
            CallTransition::ReturnsTo(caller) => (caller + 1, None),
            CallTransition::Replaces => (running, Some((now, depth))),
            CallTransition::ReturnsToUnseen => (0, Some((beginning, depth - 1))),
        };
        for call in open.drain(kept..) {
            calls.push(TimedCall { end: now, ..call });
        }
        if let Some((start, depth)) = opened {
            open.push(TimedCall {
                function,
                start,
                end,
                depth,
            });
        }
    }

    calls.extend(open);
    calls.sort_by_key(|call| (call.start, call.depth));
    calls
}

/// `target` is the code to which `branch` leads.
fn transition(
    open: &[TimedCall],
    target: &NamedCode,
    branch: &Branch,
    symbols: &Symbolizer,
) -> CallTransition {
    let (callers, running) = open.split_at(open.len() - 1);
    let kind = kind_of(&branch.edge(), symbols);
    if kind.is_call() {
        return CallTransition::Calls;
    }
    if kind != BranchKind::Ret && *target == running[0].function {
        return CallTransition::Stays;
    }

    // A branch into the middle of a caller goes back to it, whatever its kind: `longjmp` jumps.
    let is_at_entry = target.entry == Some(branch.to.place);
    if !is_at_entry && let Some(caller) = callers.iter().rposition(|call| call.function == *target)
    {
        return CallTransition::ReturnsTo(caller);
    }

    let returns = match kind {
        BranchKind::Cond | BranchKind::Jump | BranchKind::IndirectJump => {
            return CallTransition::Replaces;
        }
        BranchKind::Ret => true,
        BranchKind::Unknown => !is_at_entry,
        // A signal, an interrupt or a system call.
        _ => false,
    };
    if !returns {
        CallTransition::Calls
    } else if callers.is_empty() {
        CallTransition::ReturnsToUnseen
    } else {
        CallTransition::Replaces
    }
}
