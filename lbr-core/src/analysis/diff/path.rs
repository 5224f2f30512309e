//! Two snapshots side by side.

use super::align::common;
use super::pair::Pair;
use crate::analysis::{Stop, Walk, WalkStep};

/// A step that one snapshot or both took, with how many times in a row.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct StepChange {
    /// The step, as the later snapshot has it if it does.
    pub step: WalkStep,
    /// 0 where it was not taken here.
    pub times: Pair<u64>,
}

impl StepChange {
    /// Whether the snapshots disagree on it.
    pub fn differs(&self) -> bool {
        self.times.before != self.times.after
    }
}

/// The steps of both walks in one list, from the oldest that they share.
pub(super) fn compare(walks: Pair<&Walk>) -> Vec<StepChange> {
    let steps = walks.map(|walk| &walk.steps[..]);
    let Pair { before, after } = steps;
    let shared = shared_steps(steps);

    // If either walk begins with a shared step, the other's older ones differ only in that it
    // reaches further back.
    let (mut old, mut new) = match shared.first() {
        Some(&(old, new)) if old == 0 || new == 0 => (old, new),
        _ => (0, 0),
    };

    let times = |step: &WalkStep| step.branches.len() as u64;
    let change = |step: &WalkStep, before, after| StepChange {
        step: step.clone(),
        times: Pair { before, after },
    };
    let mut changes = Vec::new();
    let past_the_ends = (before.len(), after.len());
    for (next_old, next_new) in shared.into_iter().chain([past_the_ends]) {
        for step in &before[old..next_old] {
            changes.push(change(step, times(step), 0));
        }
        for step in &after[new..next_new] {
            changes.push(change(step, 0, times(step)));
        }
        if let (Some(earlier), Some(later)) = (before.get(next_old), after.get(next_new)) {
            changes.push(change(later, times(earlier), times(later)));
        }
        old = next_old + 1;
        new = next_new + 1;
    }
    changes
}

/// The positions in each walk of the steps that both took.
fn shared_steps(steps: Pair<&[WalkStep]>) -> Vec<(usize, usize)> {
    let by_offset = common_by(steps, |stop| stop.label.clone());
    if let (Some(before), Some(after)) = (steps.before.last(), steps.after.last())
        && before.to.location.module == after.to.location.module
    {
        return by_offset;
    }

    // The builds differ. An edit moves the lines of all that follows it, and other flags move the
    // offsets; one of the two will hold.
    let by_line = common_by(steps, |stop| match &stop.source {
        Some(line) => line.label(),
        None => stop.label.clone(),
    });
    if by_offset.len() >= by_line.len() {
        by_offset
    } else {
        by_line
    }
}

/// Steps count as the same if their ends have the same function and `position` in it.
fn common_by(steps: Pair<&[WalkStep]>, position: fn(&Stop) -> String) -> Vec<(usize, usize)> {
    let end = |stop: &Stop| (stop.function.clone(), position(stop));
    let key = |step: &WalkStep| (end(&step.from), end(&step.to));
    let keys = steps.map(|steps| steps.iter().map(key).collect::<Vec<_>>());
    common(&keys.before, &keys.after)
}
