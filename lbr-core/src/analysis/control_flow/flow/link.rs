//! Finds the ways between a function's blocks, and how often each was taken.

use std::collections::BTreeMap;

use super::FunctionFlow;
use crate::analysis::code::ControlEffect;
use crate::analysis::control_flow::edge_index::EdgeIndex;
use crate::analysis::control_flow::links::{Link, LinkKind};
use crate::analysis::counts::total;
use crate::analysis::profile::EdgeTotals;
use crate::model::BranchKind;

/// In order of source.
pub(super) fn between_blocks(flow: &FunctionFlow, edges: &EdgeIndex<'_>) -> Vec<Link> {
    let mut links = Vec::new();
    for from in 0..flow.blocks.len() {
        for (to, (kind, totals)) in jumps(flow, edges, from) {
            links.push(Link {
                from,
                to,
                kind: LinkKind::Taken(kind),
                count: totals.count,
                mispredicts: totals.mispredicts,
            });
        }
        if let Some(count) = fall_through(flow, edges, from) {
            links.push(Link {
                from,
                to: from + 1,
                kind: LinkKind::FallThrough,
                count,
                mispredicts: None,
            });
        }
    }
    links
}

/// The jumps from a block, by the block that they lead to.
fn jumps(
    flow: &FunctionFlow,
    edges: &EdgeIndex<'_>,
    from: usize,
) -> BTreeMap<usize, (BranchKind, EdgeTotals)> {
    let last = flow.last_instruction_of(&flow.blocks[from]);

    let mut jumps = BTreeMap::new();
    for (edge, totals) in flow.edges_from(edges, last.offset) {
        if flow.is_local(edges, edge)
            && let Some(to) = flow.block_at(edge.to.offset.0)
        {
            let (_, sum) = jumps
                .entry(to)
                .or_insert((edges.kind(edge), EdgeTotals::default()));
            *sum += *totals;
        }
    }

    // The code shows a direct jump even if it was never taken.
    if let Some((kind, target)) = last.direct_jump()
        && let Some(to) = flow.block_at(target)
    {
        jumps.entry(to).or_insert((kind, EdgeTotals::default()));
    }
    jumps
}

/// How often a block ran on into the next, unless it cannot.
fn fall_through(flow: &FunctionFlow, edges: &EdgeIndex<'_>, from: usize) -> Option<u64> {
    let block = &flow.blocks[from];
    if flow.blocks.get(from + 1)?.instructions.start != block.instructions.end {
        return None;
    }
    let last = flow.last_instruction_of(block);
    let next = flow.instructions[block.instructions.end];

    let mut count = flow.falls(edges, last, next);
    if edges.is_exact() {
        // What the next block gains otherwise, as at a thread's start, did not come from this one.
        let jumps = flow
            .edges_from(edges, last.offset)
            .filter(|(edge, _)| !edges.kind(edge).is_call());
        let jumped = total(jumps.map(|(_, totals)| totals.count));
        let ran = edges.coverage(flow.place(last.offset));
        count = count.min(ran.saturating_sub(jumped));
    }
    if count > 0 {
        return Some(count);
    }

    let could_fall = match flow.branch_kind(edges, last) {
        None | Some(BranchKind::Cond) => true,
        // A call that was made, and from which nothing came back, may never return.
        Some(kind) if kind.is_call() => flow.edges_from(edges, last.offset).next().is_none(),
        Some(_) => false,
    };
    (could_fall && last.control != ControlEffect::Trap && last.adjoins(next)).then_some(0)
}
