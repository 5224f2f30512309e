//! The totals of a function and of its loops: all that is kept of it until its graph is asked for.
//!
//! The blocks of a compiler's functions would take hundreds of megabytes, and few are ever looked
//! at.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::edge_index::EdgeIndex;
use super::loops::TripCounts;
use super::measure::BlockCosts;
use super::shape::{FunctionShape, LoopShape};
use crate::analysis::counts::add_to;
use crate::model::Place;
use crate::symbols::Function;

/// A thread takes this many functions at a time, and fewer are not worth starting one for.
const BATCH: usize = 256;
/// More would mostly wait for memory.
const MOST_THREADS: usize = 8;

pub(super) struct FunctionSummary {
    pub function: Arc<Function>,
    pub costs: BlockCosts,
    pub calls: u64,
    /// Whether its binary is here.
    pub has_code: bool,
    /// How often its blocks ran, and how often control left one by no recorded branch.
    pub blocks_run: u64,
    pub dead_ends: u64,
    /// In the order of its shape's.
    pub loops: Vec<LoopSummary>,
    /// Kept only for samples, whose stacks are followed through the blocks.
    pub shape: Option<Box<FunctionShape>>,
}

pub(super) struct LoopSummary {
    /// The first instruction of its header, and the last of its latch.
    pub header: Place,
    pub latch: Place,
    pub depth: usize,
    pub irreducible: bool,
    pub entries: u64,
    pub iterations: u64,
    /// With its inner loops, and without.
    pub costs: BlockCosts,
    pub own_costs: BlockCosts,
    /// For an exact profile.
    pub trips: Option<TripCounts>,
}

/// The summaries of those `functions` that have any block, in their order.
pub(super) fn summarise(
    edges: &EdgeIndex<'_>,
    functions: &[Arc<Function>],
) -> Vec<FunctionSummary> {
    let batches: Vec<_> = functions.chunks(BATCH).collect();
    let next_batch = AtomicUsize::new(0);
    let work = || {
        let edges = edges.with_own_fingers();
        let mut done = Vec::new();
        while let Some(&batch) = batches.get(next_batch.fetch_add(1, Ordering::Relaxed)) {
            let summaries = batch
                .iter()
                .map(|function| FunctionSummary::new(&edges, function));
            done.extend(summaries.flatten());
        }
        done
    };

    let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
    let threads = cpus.min(MOST_THREADS).min(batches.len());
    let mut summaries = std::thread::scope(|scope| {
        // If one cannot be started, the others do its share.
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(start).collect();
        let mut summaries = work();
        for helper in helpers {
            summaries.extend(
                helper
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            );
        }
        summaries
    });
    summaries.sort_by_key(|summary| summary.function.entry);
    summaries
}

impl FunctionSummary {
    fn new(edges: &EdgeIndex<'_>, function: &Arc<Function>) -> Option<Self> {
        let shape = FunctionShape::new(edges, function.clone());
        let flow = &shape.flow;
        if flow.blocks.is_empty() {
            return None;
        }

        let (mut blocks_run, mut dead_ends) = (0, 0);
        for block in &flow.blocks {
            add_to(&mut blocks_run, block.count);
            if block.left > 0 {
                let taken = flow.taken(edges, block.last).count;
                add_to(&mut dead_ends, block.left.saturating_sub(taken));
            }
        }

        let loops = shape.loops.iter().enumerate();
        Some(Self {
            function: function.clone(),
            costs: shape.costs_of(0..flow.blocks.len()),
            calls: flow.calls(edges),
            has_code: flow.has_code(),
            blocks_run,
            dead_ends,
            loops: loops
                .map(|(index, found)| LoopSummary::new(edges, &shape, index, found))
                .collect(),
            shape: (!edges.is_exact()).then(|| Box::new(shape)),
        })
    }
}

impl LoopSummary {
    fn new(edges: &EdgeIndex<'_>, shape: &FunctionShape, index: usize, found: &LoopShape) -> Self {
        let flow = &shape.flow;
        let blocks = found.cycle.nodes.iter().copied();
        let own_blocks = blocks
            .clone()
            .filter(|&block| shape.innermost[block] == Some(index));
        Self {
            header: flow.place(flow.blocks[found.header].first),
            latch: flow.place(flow.blocks[found.latch].last),
            depth: found.depth,
            irreducible: found.cycle.headers.len() > 1,
            entries: found.entries,
            iterations: flow.blocks[found.header].count,
            costs: shape.costs_of(blocks),
            own_costs: shape.costs_of(own_blocks),
            trips: edges
                .is_exact()
                .then(|| TripCounts::exact(edges.profile, shape, found)),
        }
    }
}
