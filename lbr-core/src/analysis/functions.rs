//! Finds the functions that ran. Where no symbol says, code that is joined by jumps counts as one
//! function.

use std::collections::BTreeMap;
use std::sync::Arc;

use petgraph::unionfind::UnionFind;

use super::recording::{CALL_LENGTHS, Recording};
use crate::model::Place;
use crate::symbols::Function;

/// A longer jump is taken to lead to another function, such as a thunk that many share.
const LONGEST_JUMP: u64 = 128 << 10;

/// In order of entry.
pub(super) fn that_ran(recording: &Recording<'_>) -> Vec<Arc<Function>> {
    let mut marks: Vec<Place> = recording
        .profile
        .edges()
        .iter()
        .flat_map(|(edge, _)| [edge.from, edge.to])
        .collect();
    marks.sort_unstable();
    marks.dedup();

    let mut functions: Vec<Arc<Function>> = Vec::new();
    marks.retain(|&mark| {
        let known = functions
            .last()
            .is_some_and(|function| function.contains(mark));
        !known
            && recording
                .symbols
                .function_at(mark)
                .map(|function| functions.push(function))
                .is_none()
    });
    functions.extend(unnamed(recording, &marks));
    functions.sort_by_key(|function| function.entry);
    functions.dedup_by_key(|function| function.entry);
    functions
}

/// Groups `marks`, the ends of branches outside every known function.
fn unnamed(recording: &Recording<'_>, marks: &[Place]) -> impl Iterator<Item = Arc<Function>> {
    let is_called = |place| {
        recording
            .edges_to(place)
            .any(|(edge, _)| recording.kind(edge).is_call())
    };
    let mut sets = UnionFind::<usize>::new(marks.len());
    let mut runs_on = vec![false; marks.len()];
    for (index, &mark) in marks.iter().enumerate() {
        let edges = || {
            recording
                .profile
                .edges_from(mark)
                .iter()
                .map(|(edge, _)| edge)
        };
        let is_near = |to: Place| to.offset.0.abs_diff(mark.offset.0) <= LONGEST_JUMP;
        for edge in edges()
            .filter(|edge| recording.is_jump(edge) && is_near(edge.to) && !is_called(edge.to))
        {
            marks
                .binary_search(&edge.to)
                .into_iter()
                .for_each(|target| _ = sets.union(index, target));
        }
        if let Some(&next) = marks
            .get(index + 1)
            .filter(|next| next.module == mark.module)
        {
            let returned_to = CALL_LENGTHS.contains(&(next.offset.0 - mark.offset.0))
                && edges().any(|edge| recording.kind(edge).is_call());
            if returned_to || recording.falls_into(next) > 0 {
                runs_on[index] = true;
                sets.union(index, index + 1);
            }
        }
    }

    let mut functions: BTreeMap<usize, Function> = BTreeMap::new();
    for (index, &mark) in marks.iter().enumerate() {
        let function = functions
            .entry(sets.find_mut(index))
            .or_insert_with(|| Function {
                entry: mark,
                name: recording.symbols.locate(mark).label().into(),
                mangled: None,
                ranges: Vec::new(),
            });
        // A cold part may lie below the entry.
        if is_called(mark) && !is_called(function.entry) {
            (function.entry, function.name) = (mark, recording.symbols.locate(mark).label().into());
        }
        let end = mark.offset.0.saturating_add(1);
        match function.ranges.last_mut() {
            Some(range) if runs_on[index - 1] => range.end = end,
            _ => function.ranges.push(mark.offset.0..end),
        }
    }
    functions.into_values().map(Arc::new)
}
