//! Turns a diagram that has been laid out into SVG.

use super::{Diagram, Geometry, LABEL_LINE, Stroke, stroke_width};
use crate::Picture;
use crate::svg::{Canvas, Rect, point};

impl Diagram {
    pub fn draw(&self) -> lbr_core::Result<Picture> {
        let geometry = self.lay_out()?;
        Ok(self.picture(&self.canvas(&geometry), geometry.bounds()))
    }

    pub fn picture(&self, canvas: &Canvas, bounds: Rect) -> Picture {
        Picture {
            dot: Some(self.to_dot()),
            ..self.frame.around(canvas, bounds)
        }
    }

    pub fn canvas(&self, geometry: &Geometry) -> Canvas {
        let mut canvas = Canvas::default();
        for (region, &area) in geometry.regions.iter().enumerate() {
            let depth =
                std::iter::successors(Some(region), |&region| self.regions[region].parent).count();
            canvas.rect(
                if depth % 2 == 1 {
                    "region"
                } else {
                    "region inner"
                },
                area,
                12.0,
            );
        }
        let mut lightest_first: Vec<_> = self.arrows.iter().zip(&geometry.routes).collect();
        lightest_first.sort_by(|a, b| a.0.weight.total_cmp(&b.0.weight));
        for &(arrow, route) in &lightest_first {
            let draw = if route.joins_rail {
                Canvas::line
            } else {
                Canvas::arrow
            };
            draw(
                &mut canvas,
                arrow.stroke.class(),
                &route.points,
                stroke_width(arrow.weight),
            );
        }
        for rail in &geometry.rails {
            canvas.arrow(rail.stroke.class(), &rail.points, stroke_width(rail.weight));
        }
        for (card, &at) in self.cards.iter().zip(&geometry.cards) {
            card.paint(&mut canvas, at);
        }
        for (arrow, area) in lightest_first
            .iter()
            .filter_map(|(arrow, route)| Some((arrow, route.label?)))
        {
            let missed = arrow.stroke == Stroke::Alert;
            canvas.rect(if missed { "label missed" } else { "label" }, area, 4.0);
            for (index, line) in arrow.label.iter().enumerate() {
                let at = point(
                    area.centre().x,
                    area.top + (index + 1) as f64 * LABEL_LINE - 0.5,
                );
                canvas.text(
                    if missed {
                        "small middle alert"
                    } else {
                        "small middle"
                    },
                    at,
                    line,
                );
            }
        }
        canvas
    }
}

impl Geometry {
    pub fn bounds(&self) -> Rect {
        let lines = self
            .routes
            .iter()
            .map(|route| &route.points)
            .chain(self.rails.iter().map(|rail| &rail.points));
        let lines = lines.flatten().map(|&at| Rect::around(at, 6.0, 6.0));
        let labels = self.routes.iter().filter_map(|route| route.label);
        let boxes = self.cards.iter().chain(&self.regions).copied();
        boxes
            .chain(lines)
            .chain(labels)
            .reduce(Rect::union)
            .unwrap_or_default()
    }
}
