//! The loops of one function that changed.

use super::matcher::{CodeMatcher, MatchKey};
use super::pair::{DiffSide, Pair};
use crate::analysis::Loop;
use crate::model::Place;

/// A loop in each recording in which it went round.
pub type LoopChange = Pair<Option<Loop>>;

impl LoopChange {
    pub(crate) fn iterations(&self) -> Pair<u64> {
        self.as_ref()
            .map(|own| own.as_ref().map_or(0, |own| own.iterations))
    }
}

pub(super) fn changed_loops(
    matcher: &CodeMatcher<'_>,
    is_kept: impl Fn(DiffSide, Place) -> bool,
) -> Vec<LoopChange> {
    let is_chosen = |loops: &Pair<Option<&Loop>>| {
        let starts_in_kept_code = |side| {
            loops
                .get(side)
                .is_some_and(|own| is_kept(side, own.header.place))
        };
        starts_in_kept_code(DiffSide::Before) || starts_in_kept_code(DiffSide::After)
    };
    let changed = matched_loops(matcher)
        .into_iter()
        .filter(has_changed)
        .filter(is_chosen);
    changed
        .map(|loops| loops.map(Option::<&Loop>::cloned))
        .collect()
}

/// Loops are matched by the branches that they share; where none can be matched, by their order.
fn matched_loops<'a>(matcher: &CodeMatcher<'a>) -> Vec<Pair<Option<&'a Loop>>> {
    let Pair { before, after } = matcher.graphs;
    let is_by_order = !matcher.can_match() && before.loops.len() == after.loops.len();

    let mut unmatched = Vec::new();
    for (index, earlier) in before.loops.iter().enumerate() {
        unmatched.push((
            &earlier.totals,
            branch_keys(matcher, DiffSide::Before, index),
        ));
    }

    let mut pairs = Vec::new();
    for (index, later) in after.loops.iter().enumerate() {
        let keys = branch_keys(matcher, DiffSide::After, index);

        // The first of those that share the most.
        let mut best = (is_by_order && !unmatched.is_empty()).then_some(0);
        let mut most_shared = 0;
        for (candidate, (_, earlier_keys)) in unmatched.iter().enumerate() {
            let shared = earlier_keys.iter().filter(|key| keys.contains(key)).count();
            if shared > most_shared {
                best = Some(candidate);
                most_shared = shared;
            }
        }

        let earlier = best.map(|best| unmatched.remove(best).0);
        pairs.push(Pair {
            before: earlier,
            after: Some(&later.totals),
        });
    }

    for (earlier, _) in unmatched {
        pairs.push(Pair {
            before: Some(earlier),
            after: None,
        });
    }
    pairs
}

/// The keys of the branches in the loop at `index`, without those of its inner loops.
fn branch_keys(matcher: &CodeMatcher<'_>, side: DiffSide, index: usize) -> Vec<MatchKey> {
    let mut keys = Vec::new();
    for block in &matcher.graphs.get(side).blocks {
        if block.in_loop != Some(index) {
            continue;
        }
        for branch in block.instructions.iter().filter(|own| own.kind.is_some()) {
            // An offset tells apart two loops on one line.
            keys.extend(
                matcher
                    .key_by_offset(side, branch)
                    .or_else(|| matcher.key(side, branch)),
            );
        }
    }
    keys
}

fn has_changed(loops: &Pair<Option<&Loop>>) -> bool {
    let (Some(before), Some(after)) = (loops.before, loops.after) else {
        return true;
    };
    if before.entries != after.entries || before.iterations != after.iterations {
        return true;
    }

    // A recording without trips says nothing of them.
    let (before, after) = (&before.trips.histogram, &after.trips.histogram);
    !before.is_empty() && !after.is_empty() && before != after
}
