//! Boxes and arrows: what every graph becomes before it is laid out, as SVG here or by Graphviz
//! from DOT.

mod card;
mod dot;
mod finish;
mod layout;
mod order;
mod paint;
#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;

pub(crate) use card::{Card, Fill, Row, Span, Tone};
pub(crate) use layout::{Geometry, Route};

use crate::frame::Frame;
use crate::stroke::Stroke;

#[derive(Debug, Default)]
pub(crate) struct Diagram {
    pub frame: Frame,
    /// The first is where control comes in.
    pub cards: Vec<Card>,
    pub arrows: Vec<Arrow>,
    /// Each after its parent.
    pub regions: Vec<Region>,
}

/// A loop: a tinted area with one way back to its top.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Region {
    /// The card at its top, which lies in no inner region.
    pub header: usize,
    pub parent: Option<usize>,
}

#[derive(Debug, Clone)]
pub(crate) struct Arrow {
    pub from: usize,
    pub to: usize,
    pub stroke: Stroke,
    /// From 0 to 1: how wide it is, and how straight it is kept.
    pub weight: f64,
    pub label: Vec<String>,
}

const LABEL_SIZE: f64 = 10.0;
const LABEL_LINE: f64 = 12.0;

fn stroke_width(weight: f64) -> f64 {
    1.0 + 4.5 * weight.clamp(0.0, 1.0).sqrt()
}

impl Arrow {
    fn label_size(&self) -> Option<(f64, f64)> {
        let cells = self
            .label
            .iter()
            .map(|line| crate::svg::cells(line))
            .max()?;
        Some((
            crate::svg::mono_width(cells, LABEL_SIZE) + 10.0,
            self.label.len() as f64 * LABEL_LINE + 4.0,
        ))
    }
}

impl Diagram {
    /// The height that labels need under a card.
    fn label_room(&self) -> f64 {
        self.arrows
            .iter()
            .filter_map(Arrow::label_size)
            .map(|size| size.1)
            .fold(LABEL_LINE, f64::max)
            + 8.0
    }

    /// The regions that hold `card`, innermost first.
    fn regions_of(&self, card: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.cards[card].region, |&region| {
            self.regions[region].parent
        })
    }

    /// The region that `arrow` goes round, if it leads back to a header.
    pub fn closes(&self, arrow: &Arrow) -> Option<usize> {
        self.regions_of(arrow.from)
            .find(|&region| self.regions[region].header == arrow.to)
    }
}
