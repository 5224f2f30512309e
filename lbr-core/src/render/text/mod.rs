//! Text for people to read in a terminal.

mod listing;
mod style;
pub(crate) mod summary;
mod table;

pub use listing::Listing;
pub use style::{Colour, Style};
pub(crate) use table::{Table, csv_text};

pub use crate::base::{
    compact, counted, duration, list, near_matches, percent, safe, shorten, thousands,
};
pub use crate::symbols::abbreviation::abbreviate;
