//! A function's blocks with its loops and costs: all that is kept of it until its graph is asked
//! for.

use std::sync::Arc;

use super::flow::Flow;
use super::nesting::{Cycle, Neighbours};
use super::recording::{Recording, total};
use super::{Link, Measure};
use crate::symbols::Function;

/// Checking an irreducible loop takes one pass over it for each header.
const MOST_RING_HEADERS: usize = 32;

#[derive(Debug)]
pub(super) struct Shape {
    pub flow: Flow,
    /// Those that went round at least once, each after its parent.
    pub loops: Vec<Nest>,
    /// Each block's innermost loop.
    pub innermost: Vec<Option<usize>>,
    costs: Vec<[u64; 3]>,
}

#[derive(Debug)]
pub(super) struct Nest {
    pub cycle: Cycle,
    /// The header by which it is most often entered.
    pub header: usize,
    pub depth: usize,
    /// Whether counting the returns to the header by which it was entered gives its trips.
    pub is_countable: bool,
    /// The flow along its back edges, into it, and out of it.
    pub repeats: u64,
    pub entries: u64,
    pub exits: u64,
    /// The block whose back edge is taken most.
    pub latch: usize,
}

impl Shape {
    pub fn new(recording: &Recording<'_>, function: Arc<Function>) -> Self {
        let flow = Flow::new(recording, function);
        let costs = flow
            .blocks
            .iter()
            .map(|block| flow.costs(recording, block))
            .collect();
        let mut shape = Self {
            innermost: vec![None; flow.blocks.len()],
            flow,
            loops: Vec::new(),
            costs,
        };
        shape.find_loops(recording.profile.is_exact());
        shape
    }

    pub fn cost(&self, blocks: impl IntoIterator<Item = usize>, measure: Measure) -> u64 {
        total(
            blocks
                .into_iter()
                .map(|block| self.costs[block][measure as usize]),
        )
    }

    /// The loops that hold `block`, innermost first.
    pub fn loops_of(&self, block: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.innermost[block], |&inner| {
            self.loops[inner].cycle.parent
        })
    }

    fn find_loops(&mut self, exact: bool) {
        let Flow {
            blocks,
            links,
            function,
            ..
        } = &self.flow;
        let entry = self.flow.block_at(function.entry.offset.0);
        // Samples miss rare edges, so the code's own edges stand in. An exact run has missed none.
        let live = self.reachable(entry);
        let used = links
            .iter()
            .filter(|link| link.count > 0 || (!exact && live[link.from]));
        let mut edges: Vec<_> = used.map(|link| (link.from, link.to)).collect();

        // A call that throws comes back at a landing pad, which would otherwise be a second way
        // into its loop.
        let is_landing = |block: usize| Some(block) != entry && blocks[block].entered > 0;
        let throws = |block: &usize| exact && blocks[*block].left > 0 && self.ends_in_call(*block);
        let unwinder = blocks.len();
        edges.extend(
            (0..blocks.len())
                .filter(throws)
                .map(|block| (block, unwinder)),
        );
        let is_unwound = edges.last().is_some_and(|edge| edge.1 == unwinder);
        edges.extend(
            (0..blocks.len())
                .filter(|&block| is_landing(block))
                .map(|block| (unwinder, block)),
        );

        let graph = Neighbours::new(blocks.len() + 1, edges);
        let cycles =
            graph.cycles(|block| Some(block) == entry || (block == unwinder && !is_unwound));
        let mut kept: Vec<Option<usize>> = Vec::new();
        for mut cycle in cycles {
            let is_countable = cycle.headers.len() == 1
                || (cycle.headers.len() <= MOST_RING_HEADERS && graph.is_one_ring(&cycle));
            cycle.parent = cycle.parent.and_then(|parent| kept[parent]);
            cycle.nodes.retain(|&block| block != unwinder);
            cycle.headers.retain(|&block| block != unwinder);
            let parent = cycle.parent;
            let Some(nest) = self.measure(cycle, is_countable, exact) else {
                kept.push(parent);
                continue;
            };
            nest.cycle
                .nodes
                .iter()
                .for_each(|&block| self.innermost[block] = Some(self.loops.len()));
            kept.push(Some(self.loops.len()));
            self.loops.push(nest);
        }
    }

    fn ends_in_call(&self, block: usize) -> bool {
        let last = self.flow.ops[self.flow.blocks[block].ops.end - 1];
        matches!(last.control, super::code::Control::Branch(kind, _) if kind.is_call())
    }

    /// The blocks that ran, and those that the code could reach from them or from the entry.
    fn reachable(&self, entry: Option<usize>) -> Vec<bool> {
        let mut live = vec![false; self.flow.blocks.len()];
        let mut pending: Vec<_> = (0..live.len())
            .filter(|&block| self.flow.blocks[block].count > 0)
            .chain(entry)
            .collect();
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut live[block], true) {
                pending.extend(self.links_from(block).iter().map(|link| link.to));
            }
        }
        live
    }

    fn links_from(&self, block: usize) -> &[Link] {
        let index = |block| self.flow.links.partition_point(|link| link.from < block);
        &self.flow.links[index(block)..index(block + 1)]
    }

    fn measure(&self, cycle: Cycle, is_countable: bool, exact: bool) -> Option<Nest> {
        let blocks = &self.flow.blocks;
        let links = || cycle.nodes.iter().flat_map(|&block| self.links_from(block));
        let mut returns = vec![0u64; cycle.headers.len()];
        for link in links() {
            if let Ok(header) = cycle.headers.binary_search(&link.to) {
                returns[header] = returns[header].saturating_add(link.count);
            }
        }
        let entries_at = |index: usize| {
            let header = cycle.headers[index];
            if exact {
                return blocks[header].count.saturating_sub(returns[index]);
            }
            let inward = self
                .flow
                .links
                .iter()
                .filter(|link| link.to == header && !cycle.contains(link.from));
            total(
                inward
                    .map(|link| link.count)
                    .chain([blocks[header].entered]),
            )
        };
        let entries: Vec<u64> = (0..returns.len()).map(entries_at).collect();
        let main = (0..returns.len())
            .rev()
            .max_by_key(|&index| (returns[index] > 0, entries[index], returns[index]))?;
        let (header, repeats) = (cycle.headers[main], returns[main]);
        let latch = links()
            .filter(|link| link.to == header && link.count > 0)
            .max_by_key(|link| link.count)?
            .from;
        let outward = links()
            .filter(|link| !cycle.contains(link.to))
            .map(|link| link.count);
        let leaving = cycle
            .nodes
            .iter()
            .filter(|_| !exact)
            .map(|&block| blocks[block].left);
        let exits = total(outward.chain(leaving));
        let depth = cycle
            .parent
            .map_or(1, |parent| self.loops[parent].depth + 1);
        Some(Nest {
            cycle,
            header,
            depth,
            is_countable,
            repeats,
            entries: total(entries),
            exits,
            latch,
        })
    }
}
