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

use super::order::Order;
use super::{Card, Diagram, Stroke, stroke_width};
use crate::svg::{Point, Rect, point};

const REGION_PADDING: f64 = 28.0;
/// From a region's border to its rail.
const RAIL_INSET: f64 = 9.0;
/// One for each row that an arrow passes. The time that a layout takes follows their number.
const MOST_WAYPOINTS: usize = 20_000;
const LATCH_WIDTH_PER_ARROW: f64 = 14.0;

#[derive(Debug, Default)]
pub(crate) struct Geometry {
    pub cards: Vec<Rect>,
    pub regions: Vec<Rect>,
    /// One for each arrow.
    pub routes: Vec<Route>,
    /// One for each region that has back edges.
    pub rails: Vec<Rail>,
}

#[derive(Debug, Default)]
pub(crate) struct Route {
    pub points: Vec<Point>,
    /// It ends on a rail, and so has no head.
    pub joins_rail: bool,
    pub label: Option<Rect>,
}

#[derive(Debug)]
pub(crate) struct Rail {
    pub points: Vec<Point>,
    pub stroke: Stroke,
    pub weight: f64,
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
    options.effort = if cards > 24 {
        Effort::Fast
    } else {
        Effort::Balanced
    };
    let spacing = &mut options.spacing;
    (spacing.layer_gap, spacing.node_gap, spacing.dummy_gap) = (label_room + 18.0, 26.0, 16.0);
    (spacing.port_gap, spacing.port_stroke_clear, spacing.stub) = (14.0, 9.0, 12.0);
    (
        spacing.compound_padding,
        spacing.edge_label_margin,
        spacing.isolated_gap,
    ) = (REGION_PADDING, 20.0, 26.0);
    options
}

impl Diagram {
    pub fn lay_out(&self) -> Result<Geometry> {
        let order = Order::of(self);
        let node = |index: usize| NodeId(index as u32);
        let region_node =
            |region: Option<usize>| region.map(|region| node(self.cards.len() + region));
        let mut graph = GraphBuilder::new();
        for card in &self.cards {
            let (width, height) = card.size();
            graph.add_node(Node {
                size: Size::new(width, height),
                parent: region_node(card.region),
                ..Node::default()
            });
        }
        for region in &self.regions {
            graph.add_node(Node {
                size: Size::new(1.0, 1.0),
                parent: region_node(region.parent),
                ..Node::default()
            });
        }

        let closes: Vec<_> = self.arrows.iter().map(|arrow| self.closes(arrow)).collect();
        let mut latches = vec![None; self.regions.len()];
        for (arrow, &closed) in self.arrows.iter().zip(&closes) {
            let (from, to) = match closed {
                Some(region) => {
                    let arrows = closes.iter().filter(|&&other| other == closed).count();
                    let size = Size::new(LATCH_WIDTH_PER_ARROW * arrows as f64, 2.0);
                    let latch = Node {
                        size,
                        parent: region_node(closed),
                        rank: RankConstraint::Last,
                        ..Node::default()
                    };
                    (
                        node(arrow.from),
                        *latches[region].get_or_insert_with(|| graph.add_node(latch)),
                    )
                }
                None if order.rank[arrow.from] > order.rank[arrow.to] => {
                    (node(arrow.to), node(arrow.from))
                }
                None => (node(arrow.from), node(arrow.to)),
            };
            let weight = 1.0 + 40.0 * arrow.weight;
            graph.add_edge(Edge {
                weight,
                thickness: stroke_width(arrow.weight),
                ..Edge::new(from, to)
            });
        }
        // These are never drawn. They keep a header alone in its row, which its rail must cross.
        for &(header, card) in &order.unreached {
            graph.add_edge(Edge {
                weight: 0.1,
                ..Edge::new(node(header), node(card))
            });
        }

        let layout = graphlay::layout(
            &graph.build(),
            &options(self.cards.len(), self.label_room()),
        )
        .map_err(|error| {
            Error::new(
                ErrorKind::Unsupported,
                format!("cannot lay the graph out: {error}"),
            )
            .with_remedy("show fewer blocks with --blocks")
        })?;
        let mut rects = layout.nodes.iter().map(|placed| {
            Rect::around(
                point(placed.center.x, placed.center.y),
                placed.size.width,
                placed.size.height,
            )
        });
        let mut geometry = Geometry {
            cards: rects.by_ref().take(self.cards.len()).collect(),
            regions: rects.take(self.regions.len()).collect(),
            ..Geometry::default()
        };
        for ((arrow, closed), route) in self.arrows.iter().zip(&closes).zip(&layout.edges) {
            let mut points: Vec<_> = route.points.iter().map(|at| point(at.x, at.y)).collect();
            if closed.is_none() && order.rank[arrow.from] > order.rank[arrow.to] {
                points.reverse();
            }
            geometry.routes.push(Route {
                points,
                joins_rail: closed.is_some(),
                label: None,
            });
        }
        self.straighten(&mut geometry);
        (0..self.regions.len()).for_each(|region| self.add_rail(region, &closes, &mut geometry));
        self.tighten(&mut geometry);
        self.place_labels(&mut geometry);
        Ok(geometry)
    }

    fn add_rail(&self, region: usize, closes: &[Option<usize>], geometry: &mut Geometry) {
        let area = geometry.regions[region];
        let (left, foot) = (area.left + RAIL_INSET, area.bottom() - RAIL_INSET - 4.0);
        let joining: Vec<usize> = (0..closes.len())
            .filter(|&arrow| closes[arrow] == Some(region))
            .collect();
        let inside =
            (0..self.cards.len()).filter(|&card| self.regions_of(card).any(|own| own == region));
        let floor = inside
            .map(|card| geometry.cards[card].bottom())
            .fold(area.top, f64::max);
        let mut start = left;
        for &arrow in &joining {
            let points = &mut geometry.routes[arrow].points;
            // Under the last card there is no need to find the latch: the rail passes below every
            // arrow.
            if let Some(below) = points.iter().position(|at| at.y > floor + 1.0) {
                points.truncate(below + 1);
            }
            let Some(end) = points.pop() else { continue };
            if points
                .last()
                .is_some_and(|before| (before.x - end.x).abs() > 0.5)
            {
                points.push(end);
            }
            let merge = (end.x - 18.0).max(left + RAIL_INSET);
            points.extend([point(end.x, foot), point(merge, foot)]);
            start = start.max(merge + 1.0);
        }
        let weight = |&arrow: &usize| self.arrows[arrow].weight;
        let Some(heaviest) = joining
            .iter()
            .max_by(|a, b| weight(a).total_cmp(&weight(b)))
        else {
            return;
        };
        let strip = Card::top_strip(geometry.cards[self.regions[region].header]);
        let top = strip.centre().y;
        geometry.rails.push(Rail {
            points: vec![
                point(start, foot),
                point(left, foot),
                point(left, top),
                point(strip.left, top),
            ],
            stroke: match self.arrows[*heaviest].stroke {
                Stroke::Alert => Stroke::Back,
                stroke => stroke,
            },
            weight: joining.iter().map(weight).sum(),
        });
    }
}
