//! Chooses the blocks to show, and gathers the rest into stubs.
//!
//! Blocks and loops are given by their indices in the [`Graph`].

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use lbr_core::analysis::Graph;

/// Code that never ran is drawn while the picture has no more boxes than this.
const SMALL_PICTURE: usize = 14;

#[derive(Debug)]
pub(super) struct Folding {
    /// The blocks that are shown, the entry first; then the stubs. Node `n` becomes card `n`.
    pub nodes: Vec<FoldedNode>,
    /// The nodes before this one show one block each.
    pub first_stub: usize,
    /// Each block's node, unless it is left out.
    pub node_of: Vec<Option<usize>>,
    /// The loops that are drawn, each after its parent. The `n`th becomes region `n`.
    pub loops: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct FoldedNode {
    /// One, unless this is a stub.
    pub blocks: Vec<usize>,
    /// Its innermost loop among those that are drawn.
    pub in_loop: Option<usize>,
}

impl Folding {
    /// Shows the `most` blocks of greatest `interest`, and the headers of their loops. An interest
    /// of 0 is none at all. Without `most`, it shows every block.
    pub fn new(graph: &Graph, interest: &[u64], most: Option<usize>) -> Self {
        let choice = BlockChoice::new(graph, interest, most);

        let mut shown: Vec<usize> = (0..graph.blocks.len())
            .filter(|&block| choice.is_shown[block])
            .collect();
        shown.sort_by_key(|&block| block != graph.entry());
        let first_stub = shown.len();

        let mut groups: Vec<Vec<usize>> = shown.into_iter().map(|block| vec![block]).collect();
        groups.extend(choice.colder_stubs(most.unwrap_or(usize::MAX) / 2));
        let unused = choice.unused_stubs();
        if groups.len() + unused.len() <= SMALL_PICTURE {
            groups.extend(unused);
        }

        let mut nodes = Vec::new();
        let mut node_of = vec![None; graph.blocks.len()];
        for blocks in groups {
            for &block in &blocks {
                node_of[block] = Some(nodes.len());
            }
            let in_loop = choice.drawn_loop_of(blocks[0]);
            nodes.push(FoldedNode { blocks, in_loop });
        }

        Self {
            nodes,
            first_stub,
            node_of,
            loops: (0..graph.loops.len())
                .filter(|&index| choice.draws_loop(index))
                .collect(),
        }
    }

    pub fn is_stub(&self, node: usize) -> bool {
        node >= self.first_stub
    }

    /// Whether `block` has a node of its own that is no stub.
    pub fn shows(&self, block: usize) -> bool {
        self.node_of[block].is_some_and(|node| !self.is_stub(node))
    }

    pub fn shows_every_block(&self) -> bool {
        self.first_stub == self.node_of.len()
    }

    /// The region that one of the graph's loops becomes, if it is drawn.
    pub fn region_of(&self, graph_loop: Option<usize>) -> Option<usize> {
        self.loops.binary_search(&graph_loop?).ok()
    }
}

/// Which blocks are shown, from which the stubs for the others follow.
struct BlockChoice<'a> {
    graph: &'a Graph,
    interest: &'a [u64],
    is_shown: Vec<bool>,
}

impl<'a> BlockChoice<'a> {
    fn new(graph: &'a Graph, interest: &'a [u64], most: Option<usize>) -> Self {
        let all_fit = most.is_none_or(|most| graph.blocks.len() <= most.min(SMALL_PICTURE));
        let mut ranked: Vec<usize> = (0..graph.blocks.len())
            .filter(|&block| all_fit || interest[block] > 0)
            .collect();
        ranked.sort_by_key(|&block| Reverse(interest[block]));
        // The entry comes first, however cold, and keeps a picture from being empty.
        if interest[graph.entry()] > 0 || ranked.is_empty() {
            ranked.insert(0, graph.entry());
        }

        let mut is_shown = vec![false; graph.blocks.len()];
        let mut count = 0;
        for block in ranked {
            let headers = loops_around(graph, block).map(|index| graph.loops[index].header);
            for needed in headers.chain([block]) {
                if !is_shown[needed] {
                    is_shown[needed] = true;
                    count += 1;
                }
            }
            if most.is_some_and(|most| count >= most) {
                break;
            }
        }

        Self {
            graph,
            interest,
            is_shown,
        }
    }

    fn draws_loop(&self, index: usize) -> bool {
        self.is_shown[self.graph.loops[index].header]
    }

    /// The innermost loop around `block` that is drawn.
    fn drawn_loop_of(&self, block: usize) -> Option<usize> {
        loops_around(self.graph, block).find(|&index| self.draws_loop(index))
    }

    /// Stubs for the blocks that are of interest but found no room. Beyond the `most` stubs of
    /// greatest interest, each loop gets one for all the rest.
    fn colder_stubs(&self, most: usize) -> Vec<Vec<usize>> {
        let leaders = self.leaders();
        let mut by_position: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (block, leader) in leaders.into_iter().enumerate() {
            if !self.is_shown[block] && self.interest[block] > 0 {
                let position = (self.drawn_loop_of(block), leader);
                by_position.entry(position).or_default().push(block);
            }
        }
        let mut stubs: Vec<_> = by_position.into_values().collect();
        stubs.sort_by_key(|blocks| Reverse(blocks.iter().map(|&block| self.interest[block]).max()));

        let mut rest_by_loop: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for blocks in stubs.split_off(stubs.len().min(most)) {
            let in_loop = self.drawn_loop_of(blocks[0]);
            rest_by_loop.entry(in_loop).or_default().extend(blocks);
        }
        stubs.extend(rest_by_loop.into_values());
        stubs
    }

    /// For each block, the shown one from which the heaviest way leads to it. Blocks that follow
    /// the same one share a stub, which keeps what comes before a shown block apart from what comes
    /// after it.
    fn leaders(&self) -> Vec<Option<usize>> {
        let mut pending = BinaryHeap::new();
        for (block, &is_shown) in self.is_shown.iter().enumerate() {
            if is_shown {
                pending.push((Arrival::IsShown, block, block));
            }
        }

        let mut leaders = vec![None; self.is_shown.len()];
        while let Some((_, block, leader)) = pending.pop() {
            if leaders[block].is_some() {
                continue;
            }
            leaders[block] = Some(leader);
            for link in self.graph.links_from(block) {
                pending.push((Arrival::ByLink { count: link.count }, link.to, leader));
            }
        }
        leaders
    }

    /// A stub for each piece of code of no interest to which a shown block could have gone.
    fn unused_stubs(&self) -> Vec<Vec<usize>> {
        let mut follows_shown = vec![false; self.is_shown.len()];
        for link in &self.graph.links {
            follows_shown[link.to] |= self.is_shown[link.from];
        }
        let mut pieces = self.unused_pieces();
        pieces.retain(|blocks| blocks.iter().any(|&block| follows_shown[block]));
        pieces
    }

    /// The connected sets of hidden blocks of no interest. None crosses a drawn loop's border.
    fn unused_pieces(&self) -> Vec<Vec<usize>> {
        let blocks = self.is_shown.len();
        let is_unused = |block: usize| !self.is_shown[block] && self.interest[block] == 0;

        let mut neighbours = vec![Vec::new(); blocks];
        for link in &self.graph.links {
            if is_unused(link.from)
                && is_unused(link.to)
                && self.drawn_loop_of(link.from) == self.drawn_loop_of(link.to)
            {
                neighbours[link.from].push(link.to);
                neighbours[link.to].push(link.from);
            }
        }

        let mut is_in_piece = vec![false; blocks];
        let mut pieces = Vec::new();
        for first in 0..blocks {
            if !is_unused(first) || is_in_piece[first] {
                continue;
            }
            let mut piece = Vec::new();
            let mut pending = vec![first];
            while let Some(block) = pending.pop() {
                if !is_in_piece[block] {
                    is_in_piece[block] = true;
                    piece.push(block);
                    pending.extend(&neighbours[block]);
                }
            }
            pieces.push(piece);
        }
        pieces
    }
}

/// How the search for leaders comes to a block. The greatest is followed first, so a shown block
/// always leads itself.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Arrival {
    ByLink { count: u64 },
    IsShown,
}

/// The loops that hold `block`, innermost first.
fn loops_around(graph: &Graph, block: usize) -> impl Iterator<Item = usize> {
    let innermost = graph.blocks[block].in_loop;
    std::iter::successors(innermost, |&index| graph.loops[index].parent)
}
