//! Text for people to read in a terminal.

// What the rest are made of.
mod style;
mod table;

// One snapshot or sample.
mod listing;
mod summary;
mod walk;

// The results of analyses.
mod annotation;
mod arrows;
mod diff;
mod graph;
mod groups;
mod loops;
mod report;

pub use groups::GroupReport;
pub use listing::Listing;
pub use style::{Colour, Style};

pub use crate::base::{
    compact, counted, duration, list, near_matches, percent, safe, shorten, thousands,
};
pub use crate::symbols::abbreviation::abbreviate;
