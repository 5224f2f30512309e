//! Counts how often each block ran, and how often control entered or left the function there.

use super::{FlowBlock, FunctionFlow};
use crate::analysis::control_flow::edge_index::EdgeIndex;
use crate::analysis::counts::add_to;
use crate::model::BranchKind;

pub(super) fn fill_blocks(flow: &mut FunctionFlow, edges: &EdgeIndex<'_>) {
    let mut inflows = vec![0; flow.blocks.len()];
    let mut outflows = vec![0; flow.blocks.len()];
    for link in &flow.links {
        add_to(&mut inflows[link.to], link.count);
        add_to(&mut outflows[link.from], link.count);
    }

    for (index, (inflow, outflow)) in inflows.into_iter().zip(outflows).enumerate() {
        let mut block = flow.blocks[index].clone();
        if edges.is_exact() {
            // What the links do not account for came from outside, or went there.
            block.count = edges.coverage(flow.place(block.first));
            block.entered = block.count.saturating_sub(inflow);
            block.left = block.count.saturating_sub(outflow);
        } else {
            block.entered = seen_entering(flow, edges, &block);
            block.left = seen_leaving(flow, edges, &block);
            // Stacks begin and end anywhere, so each of these can miss what another saw.
            block.count = seen_running(flow, edges, &block)
                .max(inflow.saturating_add(block.entered))
                .max(outflow.saturating_add(block.left));
        }
        flow.blocks[index] = block;
    }
}

fn seen_entering(flow: &FunctionFlow, edges: &EdgeIndex<'_>, block: &FlowBlock) -> u64 {
    edges.arrivals(flow.place(block.first), |edge| {
        edges.is_ordinary(edge)
            && !flow.is_local(edges, edge)
            && edges.kind(edge) != BranchKind::Ret
    })
}

fn seen_leaving(flow: &FunctionFlow, edges: &EdgeIndex<'_>, block: &FlowBlock) -> u64 {
    let mut left = 0;
    for (edge, totals) in flow.edges_from(edges, block.last) {
        if !flow.is_local(edges, edge) && !edges.kind(edge).is_call() {
            add_to(&mut left, totals.count);
        }
    }
    left
}

/// The most that any of its instructions was seen.
fn seen_running(flow: &FunctionFlow, edges: &EdgeIndex<'_>, block: &FlowBlock) -> u64 {
    let mut most = 0;
    for instruction in flow.instructions_of(block) {
        let covered = edges.coverage(flow.place(instruction.offset));
        let taken = flow.taken(edges, instruction.offset).count;
        most = most.max(covered).max(taken);
    }
    most
}
