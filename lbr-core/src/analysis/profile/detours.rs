//! Folds detours in exact counts, which do not keep the order of branches.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::analysis::counts::add_to;
use crate::analysis::thunks::Thunks;
use crate::analysis::thunks::code::{self, ThunkRule};
use crate::model::{Edge, Place, Run};

/// Replaces the hops of each detour by one edge, and returns how many branches that removed.
///
/// `followed` are the detours that a `ThunkFollower` saw. Others are folded only as far as the
/// counts leave no doubt: a thunk that several callers share on their way to several targets stays
/// a function.
pub(super) fn fold_totals(
    thunks: &mut Thunks,
    followed: &BTreeMap<(Edge, Vec<Edge>), u64>,
    edges: &mut HashMap<Edge, u64>,
    runs: &mut HashMap<Run, u64>,
) -> u64 {
    let mut folder = DetourFolder {
        edges,
        runs,
        removed: 0,
    };
    for ((edge, hops), &count) in followed {
        folder.replace(hops, *edge, count);
    }

    let ways_out = folder
        .edges
        .keys()
        .filter(|edge| code::can_leave_thunk(edge.kind));
    let mut sources: BTreeSet<Place> = ways_out.map(|edge| edge.from).collect();
    sources.retain(|&source| code::may_end_thunk(&thunks.symbols, source));

    // The inner call is joined to the way out first, and then the way in to that.
    for rule in [code::THROUGH_BODY, code::THROUGH_STUB] {
        sources = folder.fold_at(&sources, thunks, &rule);
    }
    folder.removed
}

struct DetourFolder<'a> {
    edges: &'a mut HashMap<Edge, u64>,
    runs: &'a mut HashMap<Run, u64>,
    removed: u64,
}

/// The edges around one instruction of a thunk, with their counts.
#[derive(Default)]
struct ThunkJunction {
    ways_in: Vec<(Edge, u64)>,
    ways_out: Vec<(Edge, u64)>,
}

impl DetourFolder<'_> {
    /// Joins the edges that leave `sources` to those that led there. Returns the sources of the new
    /// edges.
    fn fold_at(
        &mut self,
        sources: &BTreeSet<Place>,
        thunks: &mut Thunks,
        rule: &ThunkRule,
    ) -> BTreeSet<Place> {
        let mut folded = BTreeSet::new();
        for ThunkJunction { ways_in, ways_out } in self.junctions(sources, rule).into_values() {
            let is_ambiguous = ways_in.len() > 1 && ways_out.len() > 1;
            if is_ambiguous || traffic(&ways_in) != traffic(&ways_out) {
                continue;
            }

            for &(way_in, arrived) in &ways_in {
                for &(way_out, left) in &ways_out {
                    if let Some(edge) = thunks.join(way_in, way_out, rule) {
                        self.replace(&[way_in, way_out], edge, arrived.min(left));
                        folded.insert(edge.from);
                    }
                }
            }
        }
        folded
    }

    fn junctions(
        &self,
        sources: &BTreeSet<Place>,
        rule: &ThunkRule,
    ) -> BTreeMap<Place, ThunkJunction> {
        let mut junctions = BTreeMap::<Place, ThunkJunction>::new();
        if sources.is_empty() {
            return junctions;
        }
        for (&edge, &count) in self.edges.iter() {
            if sources.contains(&edge.from) {
                junctions
                    .entry(edge.from)
                    .or_default()
                    .ways_out
                    .push((edge, count));
            }
            for distance in rule.distances.clone() {
                let source = Place::new(edge.to.module, edge.to.offset.0.wrapping_add(distance));
                if sources.contains(&source) {
                    junctions
                        .entry(source)
                        .or_default()
                        .ways_in
                        .push((edge, count));
                }
            }
        }
        junctions
    }

    /// Does nothing unless every hop was counted that often, which a filter may have prevented.
    fn replace(&mut self, hops: &[Edge], edge: Edge, count: u64) {
        let is_counted = |hop| self.edges.get(hop).is_some_and(|&counted| counted >= count);
        if hops.is_empty() || count == 0 || !hops.iter().all(is_counted) {
            return;
        }

        for hop in hops {
            subtract(self.edges, *hop, count);
        }
        for pair in hops.windows(2) {
            subtract(self.runs, Run::new(pair[0].to, pair[1].from), count);
        }

        add_to(self.edges.entry(edge).or_default(), count);
        add_to(
            &mut self.removed,
            count.saturating_mul(hops.len() as u64 - 1),
        );
    }
}

fn traffic(edges: &[(Edge, u64)]) -> u128 {
    edges.iter().map(|&(_, count)| u128::from(count)).sum()
}

/// Takes `count` off a row, and drops the row if nothing is left.
fn subtract<K: Eq + std::hash::Hash>(table: &mut HashMap<K, u64>, key: K, count: u64) {
    let Some(left) = table.get_mut(&key) else {
        return;
    };
    *left = left.saturating_sub(count);
    if *left == 0 {
        table.remove(&key);
    }
}
