//! Chooses the blocks to show, and gathers the rest into stubs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use lbr_core::analysis::Graph;

/// Code that never ran is drawn while the picture has no more boxes than this.
const SMALL_PICTURE: usize = 14;

#[derive(Debug)]
pub(super) struct Folding {
    /// The entry's first.
    pub nodes: Vec<Node>,
    /// Each block's node, unless it is left out.
    pub node_of: Vec<Option<usize>>,
    /// The loops that are drawn, each after its parent.
    pub loops: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Node {
    /// One, unless this is a stub.
    pub blocks: Vec<usize>,
    pub is_stub: bool,
    /// Its innermost loop among those that are drawn.
    pub in_loop: Option<usize>,
}

impl Folding {
    /// Shows the `most` blocks of greatest `interest`, and the headers of their loops. 0 is no
    /// interest at all.
    pub fn new(graph: &Graph, interest: &[u64], most: usize) -> Self {
        let all = || 0..graph.blocks.len();
        let loops_of = |block: usize| {
            std::iter::successors(graph.blocks[block].in_loop, |&nest| {
                graph.loops[nest].parent
            })
        };
        let everything = most == usize::MAX || graph.blocks.len() <= most.min(SMALL_PICTURE);
        let mut ranked: Vec<usize> = all()
            .filter(|&block| everything || interest[block] > 0)
            .collect();
        ranked.sort_by_key(|&block| Reverse(interest[block]));
        let (mut shown, mut count) = (vec![false; graph.blocks.len()], 0);
        for block in Some(graph.entry())
            .filter(|&entry| interest[entry] > 0 || ranked.is_empty())
            .into_iter()
            .chain(ranked)
        {
            for block in loops_of(block)
                .map(|nest| graph.loops[nest].header)
                .chain([block])
            {
                count += usize::from(!std::mem::replace(&mut shown[block], true));
            }
            if count >= most {
                break;
            }
        }
        let is_drawn = |&nest: &usize| shown[graph.loops[nest].header];
        let in_loop = |block: usize| loops_of(block).find(is_drawn);

        let mut singles: Vec<usize> = all().filter(|&block| shown[block]).collect();
        singles.sort_by_key(|&block| block != graph.entry());
        let node = |blocks: Vec<usize>, is_stub| Node {
            in_loop: in_loop(blocks[0]),
            blocks,
            is_stub,
        };
        let mut nodes: Vec<Node> = singles
            .into_iter()
            .map(|block| node(vec![block], false))
            .collect();

        let mut cold: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let leaders = leaders(graph, &shown);
        for block in all().filter(|&block| !shown[block] && interest[block] > 0) {
            cold.entry((in_loop(block), leaders[block]))
                .or_default()
                .push(block);
        }
        let mut cold: Vec<_> = cold.into_values().collect();
        cold.sort_by_key(|blocks| Reverse(blocks.iter().map(|&block| interest[block]).max()));
        let mut leftovers: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
        for blocks in cold.split_off(cold.len().min(most / 2)) {
            leftovers
                .entry(in_loop(blocks[0]))
                .or_default()
                .extend(blocks);
        }
        nodes.extend(
            cold.into_iter()
                .chain(leftovers.into_values())
                .map(|blocks| node(blocks, true)),
        );

        let mut unused = groups(graph, |block| {
            (!shown[block] && interest[block] == 0).then(|| in_loop(block))
        });
        let mut adjoins = vec![false; graph.blocks.len()];
        graph
            .links
            .iter()
            .filter(|link| shown[link.from])
            .for_each(|link| adjoins[link.to] = true);
        unused.retain(|blocks| blocks.iter().any(|&block| adjoins[block]));
        if nodes.len() + unused.len() <= SMALL_PICTURE {
            nodes.extend(unused.into_iter().map(|blocks| node(blocks, true)));
        }

        let mut node_of = vec![None; graph.blocks.len()];
        for (index, node) in nodes.iter().enumerate() {
            node.blocks
                .iter()
                .for_each(|&block| node_of[block] = Some(index));
        }
        Self {
            nodes,
            node_of,
            loops: (0..graph.loops.len()).filter(is_drawn).collect(),
        }
    }
}

/// For each block, the shown one from which the heaviest way leads to it. Blocks that follow the
/// same one share a stub, which keeps what comes before a shown block apart from what comes after
/// it.
fn leaders(graph: &Graph, shown: &[bool]) -> Vec<Option<usize>> {
    let mut leaders = vec![None; shown.len()];
    let roots = (0..shown.len()).filter(|&block| shown[block]);
    let mut pending: BinaryHeap<_> = roots.map(|block| ((true, 0), block, block)).collect();
    while let Some((_, block, leader)) = pending.pop() {
        if leaders[block].is_none() {
            leaders[block] = Some(leader);
            pending.extend(
                graph
                    .links_from(block)
                    .iter()
                    .map(|link| ((false, link.count), link.to, leader)),
            );
        }
    }
    leaders
}

/// The connected sets of blocks that have the same `class`.
fn groups<T: PartialEq>(graph: &Graph, class: impl Fn(usize) -> Option<T>) -> Vec<Vec<usize>> {
    let classes: Vec<_> = (0..graph.blocks.len()).map(class).collect();
    let mut neighbours = vec![Vec::new(); classes.len()];
    for link in graph
        .links
        .iter()
        .filter(|link| classes[link.from] == classes[link.to])
    {
        neighbours[link.from].push(link.to);
        neighbours[link.to].push(link.from);
    }
    let mut free: Vec<bool> = classes.iter().map(Option::is_some).collect();
    let mut groups = Vec::new();
    for first in 0..classes.len() {
        let (mut group, mut pending) = (Vec::new(), vec![first]);
        while let Some(block) = pending.pop() {
            if std::mem::take(&mut free[block]) {
                group.push(block);
                pending.append(&mut neighbours[block]);
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
    }
    groups
}
