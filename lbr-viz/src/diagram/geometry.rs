//! Where the parts of a diagram lie. Every piece of a line is either upright or level.

use crate::stroke::Stroke;
use crate::svg::{Point, Rect};

/// Coordinates that differ by less than this count as the same.
pub(super) const TOLERANCE: f64 = 0.5;

#[derive(Debug, Default)]
pub(crate) struct Geometry {
    pub cards: Vec<Rect>,
    pub regions: Vec<Rect>,
    /// One for each arrow.
    pub routes: Vec<ArrowRoute>,
    /// One for each region that has back edges.
    pub rails: Vec<Rail>,
}

#[derive(Debug, Default)]
pub(crate) struct ArrowRoute {
    pub points: Vec<Point>,
    /// It ends on a rail, and so has no head.
    pub joins_rail: bool,
    pub label: Option<Rect>,
}

/// The line from the foot of a region back to its header.
#[derive(Debug)]
pub(crate) struct Rail {
    pub points: Vec<Point>,
    pub stroke: Stroke,
    pub weight: f64,
}

impl Geometry {
    /// The points of each route, and then of each rail.
    pub fn lines(&self) -> impl Iterator<Item = &[Point]> {
        let routes = self.routes.iter().map(|route| &route.points[..]);
        routes.chain(self.rails.iter().map(|rail| &rail.points[..]))
    }

    /// The area that holds everything.
    pub fn bounds(&self) -> Rect {
        let boxes = self.cards.iter().chain(&self.regions).copied();
        let corners = self.lines().flatten().map(|&at| Rect::around(at, 6.0, 6.0));
        let labels = self.routes.iter().filter_map(|route| route.label);
        let all = boxes.chain(corners).chain(labels);
        all.reduce(Rect::union).unwrap_or_default()
    }
}

/// The straight pieces of a line, each as a rectangle with no width or no height.
pub(super) fn pieces(line: &[Point]) -> impl Iterator<Item = Rect> {
    line.windows(2).map(|ends| Rect::spanning(ends[0], ends[1]))
}
