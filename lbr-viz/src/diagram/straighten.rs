//! Removes the small sideways steps that arrows take where they cross a region's border.
//!
//! ```text
//!     a              a
//!     │              │
//!     b─c     ->     │
//!       │            │
//!       d            d
//! ```

use super::Diagram;
use super::geometry::{Geometry, TOLERANCE, pieces};
use crate::svg::{Point, Rect, point};

/// A sideways step shorter than this looks like a mistake.
const SHORTEST_STEP: f64 = 60.0;
/// Between an upright piece and whatever is beside it.
const LEAST_CLEARANCE: f64 = 8.0;
/// An arrow meets a card no nearer than this to a corner.
const CORNER_CLEARANCE: f64 = 9.0;
/// The strip inside a region's left border, which its rail will take.
const RAIL_LANE: f64 = 12.0;

impl Diagram {
    /// Removes the steps as far as there is room, which goes to the heaviest arrows first.
    pub(super) fn straighten(&self, geometry: &mut Geometry) {
        for arrow in self.arrows_heaviest_first() {
            while let Some(points) = self.with_one_step_less(geometry, arrow) {
                geometry.routes[arrow].points = points;
            }
        }
    }

    /// The arrow's points without the first step that can go.
    fn with_one_step_less(&self, geometry: &Geometry, arrow: usize) -> Option<Vec<Point>> {
        let route = &geometry.routes[arrow];
        let source = geometry.cards[self.arrows[arrow].from];
        let target = geometry.cards[self.arrows[arrow].to];

        for (at, corners) in route.points.windows(4).enumerate() {
            let [a, b, c, d] = [corners[0], corners[1], corners[2], corners[3]];
            if !is_small_step([a, b, c, d]) {
                continue;
            }

            // Only an end may move, as moving a middle piece would lengthen the one beyond it.
            let is_first = at == 0;
            let is_last = at + 4 == route.points.len();
            for (may_move, x) in [(is_last, a.x), (is_first, d.x)] {
                let straight = [point(x, a.y), point(x, d.y)];
                let leaves_source = !is_first || can_meet(source, x);
                let reaches_target = !is_last || route.joins_rail || can_meet(target, x);
                if may_move
                    && leaves_source
                    && reaches_target
                    && is_clear(geometry, arrow, straight)
                {
                    let mut points = route.points.clone();
                    points.splice(at..at + 4, straight);
                    return Some(points);
                }
            }
        }
        None
    }
}

fn is_small_step([a, b, c, d]: [Point; 4]) -> bool {
    let are_upright = (a.x - b.x).abs() < TOLERANCE && (c.x - d.x).abs() < TOLERANCE;
    let go_the_same_way = (b.y - a.y) * (d.y - c.y) > 0.0;
    are_upright && go_the_same_way && (b.x - c.x).abs() <= SHORTEST_STEP
}

/// Whether an upright line at `x` meets the card away from its corners.
fn can_meet(card: Rect, x: f64) -> bool {
    (card.left + CORNER_CLEARANCE..card.right() - CORNER_CLEARANCE).contains(&x)
}

/// Whether an upright piece of `arrow` would keep away from cards, from other arrows' upright
/// pieces, and from the sides of regions.
fn is_clear(geometry: &Geometry, arrow: usize, [from, to]: [Point; 2]) -> bool {
    let piece = Rect::spanning(from, to);
    let lane = Rect {
        left: from.x - LEAST_CLEARANCE,
        width: 2.0 * LEAST_CLEARANCE,
        top: piece.top + TOLERANCE,
        height: piece.height - 2.0 * TOLERANCE,
    };

    if geometry.cards.iter().any(|card| card.overlaps(lane)) {
        return false;
    }
    let runs_alongside = |piece: Rect| piece.width < TOLERANCE && piece.overlaps(lane);
    for (other, route) in geometry.routes.iter().enumerate() {
        if other != arrow && pieces(&route.points).any(runs_alongside) {
            return false;
        }
    }
    for region in &geometry.regions {
        let left_side = Rect::new(region.left, region.top, RAIL_LANE, region.height);
        let right_side = Rect::new(region.right(), region.top, 0.0, region.height);
        if left_side.overlaps(lane) || right_side.overlaps(lane) {
            return false;
        }
    }
    true
}
