//! One function's graph with the counts that it had before.

use std::collections::BTreeMap;

use super::Pair;
use super::lines::{Matcher, relative};
use crate::analysis::{Block, Graph, Link, LinkKind};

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
    pub(super) fn new(graphs: Pair<Option<Graph>>, scale: f64) -> Option<Self> {
        let (before, after) = match graphs {
            Pair {
                before: Some(before),
                after: Some(after),
            } => (before, after),
            Pair { before, after } => {
                let is_new = after.is_some();
                let pair = |count| {
                    Some(if is_new {
                        Pair {
                            before: 0,
                            after: count,
                        }
                    } else {
                        Pair {
                            before: count,
                            after: 0,
                        }
                    })
                };
                let graph = after.or(before)?;
                let blocks = graph.blocks.iter().map(|block| pair(block.count)).collect();
                let links = graph.links.iter().map(|link| pair(link.count)).collect();
                return Some(Self {
                    graph,
                    blocks,
                    links,
                    by_line: false,
                    scale,
                });
            }
        };
        let matcher = Matcher::new(Pair {
            before: &before,
            after: &after,
        });
        let (blocks, links) = if matcher.same_code {
            by_offset(&before, &after)
        } else {
            let lines = Pair {
                before: matcher.totals(&before, true),
                after: matcher.totals(&after, false),
            };
            let counts = |block: &Block| {
                let keys = block
                    .instructions
                    .iter()
                    .filter_map(|instruction| matcher.key(&after, instruction, false));
                // A line that also has hotter code elsewhere says nothing of this block.
                let own = keys.filter(|key| lines.after[key].1.count == block.count);
                let pairs = own.map(|key| Pair {
                    before: lines.before.get(&key).map_or(0, |line| line.1.count),
                    after: block.count,
                });
                pairs.max_by(|a, b| {
                    a.difference(scale)
                        .abs()
                        .total_cmp(&b.difference(scale).abs())
                })
            };
            (
                after.blocks.iter().map(counts).collect(),
                vec![None; after.links.len()],
            )
        };
        Some(Self {
            graph: after,
            blocks,
            links,
            by_line: !matcher.same_code,
            scale,
        })
    }
}

type Counts = Vec<Option<Pair<u64>>>;

/// Blocks may be split differently even so, as a recording adds the targets of indirect jumps.
fn by_offset(before: &Graph, after: &Graph) -> (Counts, Counts) {
    let start = |graph: &Graph, block: usize| relative(graph, &graph.blocks[block].instructions[0]);
    let end = |graph: &Graph, block: usize| {
        graph.blocks[block]
            .instructions
            .last()
            .map_or(0, |last| relative(graph, last))
    };
    let spans: BTreeMap<u64, usize> = (0..before.blocks.len())
        .map(|block| (start(before, block), block))
        .collect();
    let holding = |offset: u64| {
        spans
            .range(..=offset)
            .next_back()
            .map(|span| *span.1)
            .filter(|&block| offset <= end(before, block))
    };
    let count_at = |offset: u64| holding(offset).map_or(0, |block| before.blocks[block].count);
    let blocks = after.blocks.iter().enumerate().map(|(index, block)| {
        Some(Pair {
            before: count_at(start(after, index)).max(count_at(end(after, index))),
            after: block.count,
        })
    });
    let link = |link: &Link| {
        let (from, to, falls) = (
            end(after, link.from),
            start(after, link.to),
            link.kind == LinkKind::FallThrough,
        );
        let earlier = holding(from).map_or(0, |block| {
            if end(before, block) != from {
                return if falls { before.blocks[block].count } else { 0 };
            }
            let same = |old: &&Link| {
                (old.kind == LinkKind::FallThrough) == falls
                    && (falls || start(before, old.to) == to)
            };
            before
                .links_from(block)
                .iter()
                .find(same)
                .map_or(0, |old| old.count)
        });
        Some(Pair {
            before: earlier,
            after: link.count,
        })
    };
    (blocks.collect(), after.links.iter().map(link).collect())
}
