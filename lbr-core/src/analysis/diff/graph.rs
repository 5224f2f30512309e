//! One function's graph with the counts that it had before.

use std::collections::BTreeMap;

use super::lines::counted_lines;
use super::matcher::{CodeMatcher, relative};
use super::pair::{DiffSide, Pair};
use crate::analysis::{Graph, Link, LinkKind};

/// A function's graph, with its counts in two recordings.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct GraphDiff {
    /// The later graph; the earlier one if the function no longer ran.
    pub graph: Graph,
    /// Each block's counts, unless it cannot be matched.
    pub blocks: Vec<Option<Pair<u64>>>,
    /// Each link's, which are known only where the code is the same.
    pub links: Vec<Option<Pair<u64>>>,
    /// The code differs, so a block's counts are those of its source line that changed most.
    pub by_line: bool,
    /// What later counts are multiplied by, to be compared with earlier ones.
    pub scale: f64,
}

impl GraphDiff {
    /// `None` if the function ran in neither recording.
    pub(super) fn new(graphs: Pair<Option<Graph>>, scale: f64) -> Option<Self> {
        match (graphs.before, graphs.after) {
            (Some(before), Some(after)) => Some(Self::of_both(&before, after, scale)),
            (Some(gone), None) => Some(Self::of_one(gone, scale, |before| Pair {
                before,
                after: 0,
            })),
            (None, Some(new)) => Some(Self::of_one(new, scale, |after| Pair { before: 0, after })),
            (None, None) => None,
        }
    }

    fn of_one(graph: Graph, scale: f64, pair: fn(u64) -> Pair<u64>) -> Self {
        Self {
            blocks: graph
                .blocks
                .iter()
                .map(|block| Some(pair(block.count)))
                .collect(),
            links: graph
                .links
                .iter()
                .map(|link| Some(pair(link.count)))
                .collect(),
            graph,
            by_line: false,
            scale,
        }
    }

    fn of_both(before: &Graph, after: Graph, scale: f64) -> Self {
        let matcher = CodeMatcher::new(Pair {
            before,
            after: &after,
        });
        if !matcher.same_code {
            return Self {
                blocks: block_counts_by_line(&matcher, scale),
                links: vec![None; after.links.len()],
                graph: after,
                by_line: true,
                scale,
            };
        }

        let earlier = EarlierCounts::new(before);
        let mut blocks = Vec::new();
        for (index, block) in after.blocks.iter().enumerate() {
            let at_start = earlier.at(start_of(&after, index));
            let at_end = earlier.at(end_of(&after, index));
            blocks.push(Some(Pair {
                before: at_start.max(at_end),
                after: block.count,
            }));
        }
        let mut links = Vec::new();
        for link in &after.links {
            links.push(Some(Pair {
                before: earlier.along(link, &after),
                after: link.count,
            }));
        }
        Self {
            graph: after,
            blocks,
            links,
            by_line: false,
            scale,
        }
    }
}

/// For each block of the later graph, the counts of its line that changed most.
fn block_counts_by_line(matcher: &CodeMatcher<'_>, scale: f64) -> Vec<Option<Pair<u64>>> {
    let earlier_lines = counted_lines(matcher, DiffSide::Before, |_, _| true);
    let later_lines = counted_lines(matcher, DiffSide::After, |_, _| true);
    let size = |counts: Pair<u64>| counts.difference(scale).abs();

    let mut blocks = Vec::new();
    for block in &matcher.graphs.after.blocks {
        let mut greatest = None;
        for instruction in &block.instructions {
            let Some(key) = matcher.key(DiffSide::After, instruction) else {
                continue;
            };
            // A line that also has hotter code elsewhere says nothing of this block.
            if later_lines[&key].totals.count != block.count {
                continue;
            }

            let counts = Pair {
                before: earlier_lines.get(&key).map_or(0, |line| line.totals.count),
                after: block.count,
            };
            if greatest.is_none_or(|greatest| size(counts) >= size(greatest)) {
                greatest = Some(counts);
            }
        }
        blocks.push(greatest);
    }
    blocks
}

/// The counts of the earlier graph of the same code, by [`relative`] offset.
///
/// Its blocks may be split differently even so, as a recording adds the targets of indirect jumps.
struct EarlierCounts<'a> {
    graph: &'a Graph,
    block_by_start: BTreeMap<u64, usize>,
}

impl<'a> EarlierCounts<'a> {
    fn new(graph: &'a Graph) -> Self {
        let starts = (0..graph.blocks.len()).map(|block| (start_of(graph, block), block));
        Self {
            graph,
            block_by_start: starts.collect(),
        }
    }

    fn block_holding(&self, offset: u64) -> Option<usize> {
        let (_, &block) = self.block_by_start.range(..=offset).next_back()?;
        (offset <= end_of(self.graph, block)).then_some(block)
    }

    /// How often the instruction at `offset` ran.
    fn at(&self, offset: u64) -> u64 {
        self.block_holding(offset)
            .map_or(0, |block| self.graph.blocks[block].count)
    }

    /// How often control went the way of `link`, which is of the `later` graph.
    fn along(&self, link: &Link, later: &Graph) -> u64 {
        let from = end_of(later, link.from);
        let Some(block) = self.block_holding(from) else {
            return 0;
        };
        let ends_there = end_of(self.graph, block) == from;

        match link.kind {
            LinkKind::FallThrough if ends_there => self.graph.fall_throughs(block),
            LinkKind::FallThrough => self.graph.blocks[block].count,
            LinkKind::Taken(_) if ends_there => {
                let to = start_of(later, link.to);
                let is_same = |old: &&Link| {
                    old.kind != LinkKind::FallThrough && start_of(self.graph, old.to) == to
                };
                let same = self.graph.links_from(block).iter().find(is_same);
                same.map_or(0, |old| old.count)
            }
            LinkKind::Taken(_) => 0,
        }
    }
}

fn start_of(graph: &Graph, block: usize) -> u64 {
    relative(graph, &graph.blocks[block].instructions[0])
}

fn end_of(graph: &Graph, block: usize) -> u64 {
    let last = graph.blocks[block].instructions.last();
    last.map_or(0, |last| relative(graph, last))
}
