//! Leads a loop's back edges onto one rail, which climbs its region's left margin to the header.

use super::Diagram;
use super::card::Card;
use super::geometry::{Geometry, Rail, TOLERANCE};
use crate::stroke::Stroke;
use crate::svg::{Point, point};

/// From a region's border to its rail.
const RAIL_INSET: f64 = 9.0;
/// How far an arrow runs along the rail before it ends, so that it joins in a curve.
const MERGE_LENGTH: f64 = 18.0;

impl Diagram {
    /// `back_edges` are the arrows that close `region`. Without any, it gets no rail.
    pub(super) fn add_rail(&self, region: usize, back_edges: &[usize], geometry: &mut Geometry) {
        let arrows = || back_edges.iter().map(|&arrow| &self.arrows[arrow]);
        let Some(heaviest) = arrows().max_by(|a, b| a.weight.total_cmp(&b.weight)) else {
            return;
        };
        let area = geometry.regions[region];
        let left = area.left + RAIL_INSET;
        let foot = area.bottom() - RAIL_INSET - 4.0;
        let floor = self.bottom_of_cards_in(region, geometry);

        // The rail starts under the arrow that is furthest to the right.
        let mut start = left;
        for &arrow in back_edges {
            let points = &mut geometry.routes[arrow].points;
            if let Some(x) = cut_off_below(points, floor) {
                let merge = (x - MERGE_LENGTH).max(left + RAIL_INSET);
                points.extend([point(x, foot), point(merge, foot)]);
                start = start.max(merge + 1.0);
            }
        }

        let strip = Card::top_strip(geometry.cards[self.regions[region].header]);
        let top = strip.centre().y;
        geometry.rails.push(Rail {
            points: vec![
                point(start, foot),
                point(left, foot),
                point(left, top),
                point(strip.left, top),
            ],
            stroke: match heaviest.stroke {
                Stroke::Alert => Stroke::Back,
                stroke => stroke,
            },
            weight: arrows().map(|arrow| arrow.weight).sum(),
        });
    }

    fn bottom_of_cards_in(&self, region: usize, geometry: &Geometry) -> f64 {
        let mut bottom = geometry.regions[region].top;
        for (card, area) in geometry.cards.iter().enumerate() {
            if self.regions_of(card).any(|own| own == region) {
                bottom = bottom.max(area.bottom());
            }
        }
        bottom
    }
}

/// Ends a back edge where it can drop straight onto the rail, and gives the `x` of that drop.
///
/// Under the `floor` there is no need to find the latch: the rail passes below every arrow.
fn cut_off_below(points: &mut Vec<Point>, floor: f64) -> Option<f64> {
    if let Some(below) = points.iter().position(|at| at.y > floor + 1.0) {
        points.truncate(below + 1);
    }
    let end = points.pop()?;
    if let Some(before) = points.last()
        && (before.x - end.x).abs() > TOLERANCE
    {
        // The last piece is level, so its end stays as a corner.
        points.push(end);
    }
    Some(end.x)
}
