//! The last touches to a layout: straighter arrows, and places for their labels.

use super::{Diagram, Geometry, stroke_width};
use crate::svg::{Point, Rect, distance, point, towards};

/// A sideways step shorter than this looks like a mistake.
const SHORTEST_STEP: f64 = 60.0;
const LEAST_CLEARANCE: f64 = 8.0;
const HEADROOM: f64 = 18.0;
const WIDEST_GAP: f64 = 12.0;

impl Diagram {
    /// Removes the small steps that arrows take where they cross a region's border, as far as there
    /// is room.
    pub(super) fn straighten(&self, geometry: &mut Geometry) {
        for arrow in self.heaviest_first() {
            let steps =
                |geometry: &Geometry| 0..geometry.routes[arrow].points.len().saturating_sub(3);
            while let Some(points) =
                steps(geometry).find_map(|at| self.without_step(geometry, arrow, at))
            {
                geometry.routes[arrow].points = points;
            }
        }
    }

    /// The arrow's points with the two upright pieces from `at` on brought into line, by moving
    /// either.
    fn without_step(&self, geometry: &Geometry, arrow: usize, at: usize) -> Option<Vec<Point>> {
        let route = &geometry.routes[arrow];
        let [a, b, c, d] = route.points[at..at + 4] else {
            return None;
        };
        let is_step =
            (a.x - b.x).abs() < 0.5 && (c.x - d.x).abs() < 0.5 && (b.y - a.y) * (d.y - c.y) > 0.0;
        if !is_step || (b.x - c.x).abs() > SHORTEST_STEP {
            return None;
        }
        let over = |card: usize, x: f64| {
            (geometry.cards[card].left + 9.0..geometry.cards[card].right() - 9.0).contains(&x)
        };
        let fits = |&x: &f64| {
            let piece = Rect::spanning(point(x, a.y), point(x, d.y));
            let lane = Rect {
                left: x - LEAST_CLEARANCE,
                width: 2.0 * LEAST_CLEARANCE,
                top: piece.top + 0.5,
                height: piece.height - 1.0,
            };
            let others = geometry
                .routes
                .iter()
                .enumerate()
                .filter(|&(other, _)| other != arrow);
            let mut uprights = others
                .flat_map(|(_, other)| other.points.windows(2))
                .filter(|ends| (ends[0].x - ends[1].x).abs() < 0.5);
            let mut sides = geometry.regions.iter().flat_map(|region| {
                [
                    Rect {
                        width: 12.0,
                        ..*region
                    },
                    Rect {
                        left: region.right(),
                        width: 0.0,
                        ..*region
                    },
                ]
            });
            (at > 0 || over(self.arrows[arrow].from, x))
                && (at + 4 < route.points.len()
                    || route.joins_rail
                    || over(self.arrows[arrow].to, x))
                && !geometry.cards.iter().any(|card| card.overlaps(lane))
                && !uprights.any(|ends| Rect::spanning(ends[0], ends[1]).overlaps(lane))
                && !sides.any(|side| side.overlaps(lane))
        };
        // Only an end may move, as moving a middle piece would lengthen the one beyond it.
        let choices = [
            (at + 4 == route.points.len()).then_some(a.x),
            (at == 0).then_some(d.x),
        ];
        let x = choices.into_iter().flatten().find(fits)?;
        let mut points = route.points.clone();
        points.splice(at..at + 4, [point(x, a.y), point(x, d.y)]);
        Some(points)
    }

    /// Takes the spare height out of regions and from between rows.
    pub(super) fn tighten(&self, geometry: &mut Geometry) {
        let Geometry {
            cards,
            regions,
            routes,
            rails,
        } = geometry;
        let lines = routes
            .iter_mut()
            .map(|route| &mut route.points)
            .chain(rails.iter_mut().map(|rail| &mut rail.points));
        let mut lines: Vec<_> = lines.collect();
        let levels: Vec<Rect> = lines
            .iter()
            .flat_map(|points| points.windows(2))
            .filter(|ends| (ends[0].y - ends[1].y).abs() < 0.5)
            .map(|ends| Rect::spanning(ends[0], ends[1]))
            .collect();
        for (area, region) in regions.iter_mut().zip(&self.regions) {
            let inside = levels
                .iter()
                .filter(|level| level.overlaps(*area))
                .map(|level| level.top);
            let top = (inside.fold(cards[region.header].top, f64::min) - HEADROOM).max(area.top);
            *area = Rect {
                top,
                height: area.bottom() - top,
                ..*area
            };
        }

        // The heights that something needs, which include room for labels under each card.
        let room = self.label_room();
        let mut used: Vec<(f64, f64)> = cards
            .iter()
            .map(|card| (card.top - 6.0, card.bottom() + room))
            .collect();
        let borders = regions.iter().flat_map(|area| [area.top, area.bottom()]);
        used.extend(
            borders
                .chain(levels.iter().map(|level| level.top))
                .map(|y| (y - 1.0, y + 1.0)),
        );
        used.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut cuts, mut floor) = (Vec::new(), used.first().map_or(0.0, |first| first.0));
        for (top, bottom) in used {
            cuts.extend((top - floor > WIDEST_GAP).then_some((floor + WIDEST_GAP, top)));
            floor = bottom.max(floor);
        }
        let moved = |y: f64| {
            y - cuts
                .iter()
                .map(|&(top, bottom)| y.clamp(top, bottom) - top)
                .sum::<f64>()
        };
        for area in cards.iter_mut().chain(regions) {
            *area = Rect {
                top: moved(area.top),
                height: moved(area.bottom()) - moved(area.top),
                ..*area
            };
        }
        lines
            .iter_mut()
            .flat_map(|points| points.iter_mut())
            .for_each(|at| at.y = moved(at.y));
    }

    fn heaviest_first(&self) -> Vec<usize> {
        let mut arrows: Vec<usize> = (0..self.arrows.len()).collect();
        arrows.sort_by(|&a, &b| self.arrows[b].weight.total_cmp(&self.arrows[a].weight));
        arrows
    }

    /// Puts each label on or beside its arrow, as near the branch as there is room.
    pub(super) fn place_labels(&self, geometry: &mut Geometry) {
        let mut boxes: Vec<Rect> = geometry.cards.iter().map(|card| card.grown(4.0)).collect();
        let mut lines: Vec<(Option<usize>, Rect)> = Vec::new();
        for (arrow, route) in geometry.routes.iter().enumerate() {
            lines.extend(
                route
                    .points
                    .windows(2)
                    .map(|ends| (Some(arrow), Rect::spanning(ends[0], ends[1]).grown(2.5))),
            );
            boxes.extend(
                route
                    .points
                    .last()
                    .filter(|_| !route.joins_rail)
                    .map(|&tip| Rect::around(tip, 12.0, 20.0)),
            );
        }
        for rail in &geometry.rails {
            lines.extend(
                rail.points
                    .windows(2)
                    .map(|ends| (None, Rect::spanning(ends[0], ends[1]).grown(3.0))),
            );
        }
        for arrow in self.heaviest_first() {
            let Some((width, height)) = self.arrows[arrow].label_size() else {
                continue;
            };
            let aside = width / 2.0 + stroke_width(self.arrows[arrow].weight) / 2.0 + 2.0;
            // The arrows of a jump table leave side by side, and can only be told apart where they
            // arrive.
            let mut points = geometry.routes[arrow].points.clone();
            if self
                .arrows
                .iter()
                .filter(|other| other.from == self.arrows[arrow].from)
                .count()
                > 3
            {
                points.reverse();
            }
            let spots = along(&points).flat_map(|(travelled, at)| {
                [(0.0, 0.0), (aside, 25.0), (-aside, 26.0)].map(|(shift, cost)| {
                    (
                        travelled + cost,
                        Rect::around(point(at.x + shift, at.y), width, height),
                    )
                })
            });
            let mut best: Option<(f64, Rect)> = None;
            for (cost, spot) in spots {
                if best.is_some_and(|best| best.0 <= cost)
                    || boxes.iter().any(|other| other.overlaps(spot))
                {
                    continue;
                }
                let hidden = lines
                    .iter()
                    .filter(|(owner, line)| *owner != Some(arrow) && line.overlaps(spot));
                let cost = cost + 400.0 * hidden.count() as f64;
                best = best.filter(|best| best.0 <= cost).or(Some((cost, spot)));
            }
            geometry.routes[arrow].label = best.map(|(_, spot)| spot);
            boxes.extend(best.map(|(_, spot)| spot.grown(2.0)));
        }
    }
}

/// Points at short intervals along a line, each with its distance from the start.
fn along(points: &[Point]) -> impl Iterator<Item = (f64, Point)> {
    const INTERVAL: f64 = 2.0;
    let mut travelled = 0.0;
    points.windows(2).flat_map(move |ends| {
        let (before, length) = (travelled, distance(ends[0], ends[1]));
        travelled += length;
        let offsets = (0..=(length / INTERVAL) as usize).map(|step| step as f64 * INTERVAL);
        offsets.map(move |offset| (before + offset, towards(ends[0], ends[1], offset)))
    })
}
