//! A function's control-flow graph as a picture.
//!
//! [`GraphDiagram::new`] takes these steps:
//!
//! 1. [`fold`] chooses the blocks to show, and gathers the rest into stubs.
//! 2. [`cards`] writes what each box says, with the code from [`listing`].
//! 3. [`arrows`] joins the boxes.
//! 4. [`legend`] adds the title, and says what was left out.

mod arrows;
pub(crate) mod cards;
mod fold;
mod legend;
mod listing;
mod options;

use fold::Folding;
use lbr_core::Result;
use lbr_core::analysis::Graph;
pub use options::{Detail, GraphOptions};

use crate::Picture;
use crate::diagram::{Diagram, Region};

/// Draws a control-flow graph.
pub fn graph(graph: &Graph, options: &GraphOptions) -> Result<Picture> {
    let counts: Vec<u64> = graph.blocks.iter().map(|block| block.count).collect();
    GraphDiagram::new(graph, &counts, options).diagram.draw()
}

/// A graph's diagram, and what its arrows and cards stand for.
pub(crate) struct GraphDiagram {
    pub diagram: Diagram,
    /// For each arrow, indices into the graph's links.
    pub links: Vec<Vec<usize>>,
    /// For each card, indices into the graph's blocks.
    pub blocks: Vec<Vec<usize>>,
}

impl GraphDiagram {
    /// `interest` says how much each block deserves to be shown. In a plain graph that is its
    /// count.
    pub fn new(graph: &Graph, interest: &[u64], options: &GraphOptions) -> Self {
        let folding = Folding::new(graph, interest, most_blocks(graph, options));
        let mut diagram = Diagram {
            cards: cards::for_nodes(graph, &folding, options.detail),
            regions: regions(graph, &folding),
            ..Diagram::default()
        };

        let mut links = arrows::add(&mut diagram, graph, &folding, interest);
        let dropped = arrows::thin_out(&mut diagram, &mut links, folding.first_stub);
        diagram.frame = legend::frame(graph, &diagram, &folding, dropped);

        Self {
            diagram,
            links,
            blocks: folding.nodes.into_iter().map(|node| node.blocks).collect(),
        }
    }
}

/// How many blocks to show, or `None` for all, even those that never ran.
fn most_blocks(graph: &Graph, options: &GraphOptions) -> Option<usize> {
    match options.blocks {
        Some(blocks) => Some(blocks.min(GraphOptions::MOST_BLOCKS)),
        None if graph.blocks.len() > GraphOptions::MOST_BLOCKS => Some(GraphOptions::MOST_BLOCKS),
        None => None,
    }
}

/// One for each loop that is drawn.
fn regions(graph: &Graph, folding: &Folding) -> Vec<Region> {
    let mut regions = Vec::new();
    for &index in &folding.loops {
        let drawn = &graph.loops[index];
        regions.push(Region {
            header: folding.node_of[drawn.header].expect("a loop is drawn only with its header"),
            parent: folding.region_of(drawn.parent),
        });
    }
    regions
}
