//! Places cards and routes arrows. Only this file knows graphlay.
//!
//! Back edges are not given to it as such. They all run down to a small *latch* at the foot of
//! their region, and from there one rail climbs the region's left margin to the header:
//!
//! ```text
//!     ┌─> header
//!     │    │   └─> body ─> exit
//!     │    v        │
//!     └─ latch <────┘
//! ```

use graphlay::{
    CycleStrategy, Direction, Edge, Effort, GraphBuilder, LayoutOptions, Node, NodeId, PortSides,
    RankConstraint, Size,
};
use lbr_core::{Error, ErrorKind, Result};

use super::geometry::{ArrowRoute, Geometry};
use super::order::CardOrder;
use super::{Diagram, STRAIGHTNESS, stroke_width};
use crate::svg::{Rect, point};

const REGION_PADDING: f64 = 28.0;
/// One for each row that an arrow passes. The time that a layout takes follows their number.
const MOST_WAYPOINTS: usize = 20_000;
/// With more cards than this, speed counts for more than a few crossings.
const MANY_CARDS: usize = 24;
const LATCH_WIDTH_PER_ARROW: f64 = 14.0;

/// How an arrow is put to graphlay, whose edges must all point down.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    Down,
    /// It is laid out backwards, and then turned round.
    Up,
    /// It closes this region.
    ToLatchOf(usize),
}

impl Diagram {
    pub fn lay_out(&self) -> Result<Geometry> {
        let order = CardOrder::of(self);
        let courses = self.courses(&order);
        let mut geometry = self.place(&order, &courses)?;

        self.straighten(&mut geometry);
        for region in 0..self.regions.len() {
            self.add_rail(region, &back_edges(&courses, region), &mut geometry);
        }
        self.tighten(&mut geometry);
        self.place_labels(&mut geometry);
        Ok(geometry)
    }

    /// One for each arrow.
    fn courses(&self, order: &CardOrder) -> Vec<Course> {
        let mut courses = Vec::new();
        for arrow in &self.arrows {
            courses.push(match self.region_closed_by(arrow.from, arrow.to) {
                Some(region) => Course::ToLatchOf(region),
                None if order.rank[arrow.from] > order.rank[arrow.to] => Course::Up,
                None => Course::Down,
            });
        }
        courses
    }

    /// The geometry as graphlay gives it.
    fn place(&self, order: &CardOrder, courses: &[Course]) -> Result<Geometry> {
        let mut graph = GraphBuilder::new();
        self.add_nodes(&mut graph);
        self.add_edges(&mut graph, order, courses);
        let options = options(self.cards.len(), self.label_room());
        let layout = graphlay::layout(&graph.build(), &options).map_err(|error| {
            let cause = format!("cannot lay the graph out: {error}");
            Error::new(ErrorKind::Unsupported, cause).with_remedy("show fewer blocks with --blocks")
        })?;

        let mut areas = layout.nodes.iter().map(|node| {
            let centre = point(node.center.x, node.center.y);
            Rect::around(centre, node.size.width, node.size.height)
        });
        let mut geometry = Geometry {
            cards: areas.by_ref().take(self.cards.len()).collect(),
            regions: areas.take(self.regions.len()).collect(),
            ..Geometry::default()
        };
        for (&course, edge) in courses.iter().zip(&layout.edges) {
            let mut points: Vec<_> = edge.points.iter().map(|at| point(at.x, at.y)).collect();
            if course == Course::Up {
                points.reverse();
            }
            geometry.routes.push(ArrowRoute {
                points,
                joins_rail: matches!(course, Course::ToLatchOf(_)),
                label: None,
            });
        }
        Ok(geometry)
    }

    /// Nodes are numbered as they are added: first the cards, then the regions.
    fn add_nodes(&self, graph: &mut GraphBuilder) {
        for card in &self.cards {
            let (width, height) = card.size();
            graph.add_node(Node {
                size: Size::new(width, height),
                parent: card.region.map(|region| self.region_node(region)),
                ..Node::default()
            });
        }
        for region in &self.regions {
            graph.add_node(Node {
                size: Size::new(1.0, 1.0),
                parent: region.parent.map(|parent| self.region_node(parent)),
                ..Node::default()
            });
        }
    }

    /// Adds an edge for each arrow, in their order, and the latches that they need.
    fn add_edges(&self, graph: &mut GraphBuilder, order: &CardOrder, courses: &[Course]) {
        let mut latches = vec![None; self.regions.len()];
        for (arrow, &course) in self.arrows.iter().zip(courses) {
            let (from, to) = (card_node(arrow.from), card_node(arrow.to));
            let edge = match course {
                Course::Down => Edge::new(from, to),
                Course::Up => Edge::new(to, from),
                Course::ToLatchOf(region) => {
                    let add_latch = || graph.add_node(self.latch(region, courses));
                    Edge::new(from, *latches[region].get_or_insert_with(add_latch))
                }
            };
            graph.add_edge(Edge {
                weight: 1.0 + STRAIGHTNESS * arrow.weight,
                thickness: stroke_width(arrow.weight),
                ..edge
            });
        }

        // These are never drawn. They keep a header alone in its row, which its rail must cross.
        for &(header, card) in &order.unreached {
            graph.add_edge(Edge {
                weight: 0.1,
                ..Edge::new(card_node(header), card_node(card))
            });
        }
    }

    fn latch(&self, region: usize, courses: &[Course]) -> Node {
        let arrows = back_edges(courses, region).len();
        Node {
            size: Size::new(LATCH_WIDTH_PER_ARROW * arrows as f64, 2.0),
            parent: Some(self.region_node(region)),
            rank: RankConstraint::Last,
            ..Node::default()
        }
    }

    fn region_node(&self, region: usize) -> NodeId {
        NodeId((self.cards.len() + region) as u32)
    }
}

fn card_node(card: usize) -> NodeId {
    NodeId(card as u32)
}

/// The arrows that close `region`.
fn back_edges(courses: &[Course], region: usize) -> Vec<usize> {
    (0..courses.len())
        .filter(|&arrow| courses[arrow] == Course::ToLatchOf(region))
        .collect()
}

fn options(cards: usize, label_room: f64) -> LayoutOptions {
    let mut options = LayoutOptions::layered_default();
    options.direction = Direction::TopBottom;
    options.cycles.strategy = CycleStrategy::FollowFlow;
    options.routing.port_sides = PortSides::FacingOnly;
    options.routing.bundle_parallel = false;
    options.routing.lane_gap = 9.0;
    // That pass parts arrows on a box's adjacent sides, which ours never use, and takes minutes on
    // a busy box.
    options.tuning.routing.port_relax_rounds = 0;
    options.limits.max_dummies = Some(MOST_WAYPOINTS);
    options.effort = if cards > MANY_CARDS {
        Effort::Fast
    } else {
        Effort::Balanced
    };

    let spacing = &mut options.spacing;
    spacing.layer_gap = label_room + 18.0;
    spacing.node_gap = 26.0;
    spacing.isolated_gap = 26.0;
    spacing.dummy_gap = 16.0;
    spacing.port_gap = 14.0;
    spacing.port_stroke_clear = 9.0;
    spacing.stub = 12.0;
    spacing.compound_padding = REGION_PADDING;
    spacing.edge_label_margin = 20.0;
    options
}
