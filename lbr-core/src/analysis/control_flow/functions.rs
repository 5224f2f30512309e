//! Finds the functions that ran. Where no symbol says, code that is joined by jumps counts as one
//! function.

use std::collections::BTreeMap;
use std::sync::Arc;

use petgraph::unionfind::UnionFind;

use super::edge_index::{CALL_LENGTHS, EdgeIndex};
use crate::model::Place;
use crate::symbols::Function;

/// A longer jump is taken to lead to another function, such as a thunk that many share.
const LONGEST_JUMP: u64 = 128 << 10;

/// In order of entry.
pub(super) fn that_ran(edges: &EdgeIndex<'_>) -> Vec<Arc<Function>> {
    // A mark is either end of a recorded branch, so an instruction is known to start there.
    let mut marks = Vec::new();
    for (edge, _) in edges.profile.edges() {
        marks.extend([edge.from, edge.to]);
    }
    marks.sort_unstable();
    marks.dedup();

    let mut functions: Vec<Arc<Function>> = Vec::new();
    let mut nameless = Vec::new();
    for mark in marks {
        if functions
            .last()
            .is_some_and(|function| function.contains(mark))
        {
            continue;
        }
        match edges.symbols.function_at(mark) {
            Some(function) => functions.push(function),
            None => nameless.push(mark),
        }
    }
    functions.extend(group_into_functions(edges, &nameless));

    // A function in several parts was found once for each.
    functions.sort_by_key(|function| function.entry);
    functions.dedup_by_key(|function| function.entry);
    functions
}

/// Makes functions of `marks`, which are in order and outside every known function.
fn group_into_functions(edges: &EdgeIndex<'_>, marks: &[Place]) -> Vec<Arc<Function>> {
    let mut sets = UnionFind::<usize>::new(marks.len());
    let mut follows_previous = vec![false; marks.len()];
    for (index, &mark) in marks.iter().enumerate() {
        for (edge, _) in edges.profile.edges_from(mark) {
            let is_near = edge.to.offset.0.abs_diff(mark.offset.0) <= LONGEST_JUMP;
            if edges.is_jump(edge)
                && is_near
                && !is_called(edges, edge.to)
                && let Ok(target) = marks.binary_search(&edge.to)
            {
                sets.union(index, target);
            }
        }

        if let Some(&next) = marks.get(index + 1)
            && runs_on(edges, mark, next)
        {
            follows_previous[index + 1] = true;
            sets.union(index, index + 1);
        }
    }

    let name_at = |place| edges.symbols.locate(place).label().into();
    let mut functions: BTreeMap<usize, Function> = BTreeMap::new();
    for (index, &mark) in marks.iter().enumerate() {
        let function = functions
            .entry(sets.find_mut(index))
            .or_insert_with(|| Function {
                entry: mark,
                name: name_at(mark),
                mangled: None,
                ranges: Vec::new(),
            });

        // The lowest mark need not be the entry, as a cold part may lie below it.
        if is_called(edges, mark) && !is_called(edges, function.entry) {
            function.entry = mark;
            function.name = name_at(mark);
        }

        let end = mark.offset.0.saturating_add(1);
        match function.ranges.last_mut() {
            Some(range) if follows_previous[index] => range.end = end,
            _ => function.ranges.push(mark.offset.0..end),
        }
    }
    functions.into_values().map(Arc::new).collect()
}

fn is_called(edges: &EdgeIndex<'_>, place: Place) -> bool {
    edges
        .edges_to(place)
        .any(|(edge, _)| edges.kind(edge).is_call())
}

/// Whether control goes from `mark` to the `next` one up: straight, or by a call that returns.
fn runs_on(edges: &EdgeIndex<'_>, mark: Place, next: Place) -> bool {
    if mark.module != next.module {
        return false;
    }
    let mut leaving = edges.profile.edges_from(mark).iter();
    let is_returned_to = CALL_LENGTHS.contains(&(next.offset.0 - mark.offset.0))
        && leaving.any(|(edge, _)| edges.kind(edge).is_call());
    is_returned_to || edges.falls_into(next) > 0
}
