//! Boxes and arrows: what every graph becomes before it is laid out, as SVG here or by Graphviz
//! from DOT.
//!
//! [`Diagram::draw`] takes these steps:
//!
//! 1. [`order`] decides which arrows point down.
//! 2. [`layout`] has graphlay place the cards and route the arrows, which gives a [`Geometry`].
//! 3. [`straighten`], [`rail`], [`tighten`] and [`labels`] finish it, in that order.
//! 4. [`paint`] writes it as SVG, with [`card`] for the boxes. [`dot`] needs no geometry.
//!
//! Cards, arrows and regions refer to each other by their indices in the [`Diagram`].

mod card;
mod dot;
mod geometry;
mod labels;
mod layout;
mod order;
mod paint;
mod rail;
mod straighten;
#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;
mod tighten;

pub(crate) use card::{Card, Fill, Row, Span, Tone};
pub(crate) use geometry::{ArrowRoute, Geometry};

use crate::frame::Frame;
use crate::stroke::Stroke;
use crate::svg::{cells, mono_width};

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
    /// Its lines.
    pub label: Vec<String>,
}

const LABEL_SIZE: f64 = 10.0;
const LABEL_LINE: f64 = 12.0;

/// How much harder than the lightest arrow the heaviest pulls its ends into line.
const STRAIGHTNESS: f64 = 40.0;

fn stroke_width(weight: f64) -> f64 {
    1.0 + 4.5 * weight.clamp(0.0, 1.0).sqrt()
}

impl Arrow {
    /// The width and height of its label, if it has one.
    fn label_size(&self) -> Option<(f64, f64)> {
        let widest = self.label.iter().map(|line| cells(line)).max()?;
        let width = mono_width(widest, LABEL_SIZE) + 10.0;
        let height = self.label.len() as f64 * LABEL_LINE + 4.0;
        Some((width, height))
    }
}

impl Diagram {
    /// The height that labels need under a card.
    fn label_room(&self) -> f64 {
        let sizes = self.arrows.iter().filter_map(Arrow::label_size);
        sizes.map(|(_, height)| height).fold(LABEL_LINE, f64::max) + 8.0
    }

    /// The regions that hold `card`, innermost first.
    fn regions_of(&self, card: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.cards[card].region, |&region| {
            self.regions[region].parent
        })
    }

    /// The region that an arrow between these cards goes round, if it leads back to a header.
    pub fn region_closed_by(&self, from: usize, to: usize) -> Option<usize> {
        self.regions_of(from)
            .find(|&region| self.regions[region].header == to)
    }

    pub fn arrows_heaviest_first(&self) -> Vec<usize> {
        let mut arrows: Vec<usize> = (0..self.arrows.len()).collect();
        arrows.sort_by(|&a, &b| self.arrows[b].weight.total_cmp(&self.arrows[a].weight));
        arrows
    }
}
