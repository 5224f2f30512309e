//! Two snapshots side by side.

use super::Pair;
use super::align::common;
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
    let Pair { before, after } = walks.map(|walk| &walk.steps);
    let matches = |name: fn(&Stop) -> Option<String>| {
        let end = |stop: &Stop| {
            (
                stop.function.clone(),
                name(stop).unwrap_or_else(|| stop.label.clone()),
            )
        };
        let keys = |steps: &[WalkStep]| {
            steps
                .iter()
                .map(|step| (end(&step.from), end(&step.to)))
                .collect::<Vec<_>>()
        };
        common(&keys(before), &keys(after))
    };
    // An edit moves the lines of all that follows it, and other flags move the offsets; one of the
    // two will hold.
    let by_line = matches(|stop| stop.source.as_ref().map(|line| line.label()));
    let by_offset = matches(|_| None);
    let same_build = before
        .last()
        .zip(after.last())
        .is_some_and(|(a, b)| a.to.location.module == b.to.location.module);
    let pairs = if same_build || by_offset.len() >= by_line.len() {
        by_offset
    } else {
        by_line
    };

    let times = |step: &WalkStep| step.branches.len() as u64;
    let change = |step: &WalkStep, before, after| StepChange {
        step: step.clone(),
        times: Pair { before, after },
    };
    // Older steps differ only because one snapshot reaches further back.
    let (mut old, mut new) = pairs
        .first()
        .copied()
        .filter(|&(old, new)| old == 0 || new == 0)
        .unwrap_or((0, 0));
    let mut changes = Vec::new();
    for (next_old, next_new) in pairs.into_iter().chain([(before.len(), after.len())]) {
        changes.extend(
            before[old..next_old]
                .iter()
                .map(|step| change(step, times(step), 0)),
        );
        changes.extend(
            after[new..next_new]
                .iter()
                .map(|step| change(step, 0, times(step))),
        );
        let shared = before.get(next_old).zip(after.get(next_new));
        changes.extend(shared.map(|(old, new)| change(new, times(old), times(new))));
        (old, new) = (next_old + 1, next_new + 1);
    }
    changes
}
