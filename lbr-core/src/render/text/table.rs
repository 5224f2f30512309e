//! Rows in aligned columns, and rows of CSV.

use std::fmt;

use super::{Colour, Style};
use crate::base::safe;

/// Text in columns under a heading. Cells are made safe, and a column with nothing in it is left
/// out.
pub(crate) struct Table {
    /// Each column's name, and whether it is aligned right.
    columns: Vec<(String, bool)>,
    rows: Vec<Vec<(String, Option<Colour>)>>,
    style: Style,
}

impl Table {
    /// A name that starts with `>` is that of a column aligned right.
    pub fn new<S: AsRef<str>>(names: impl IntoIterator<Item = S>, style: Style) -> Self {
        let column = |name: S| {
            (
                name.as_ref().trim_start_matches('>').into(),
                name.as_ref().starts_with('>'),
            )
        };
        Self {
            columns: names.into_iter().map(column).collect(),
            rows: Vec::new(),
            style,
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = (String, Option<Colour>)>) {
        self.rows.push(
            cells
                .into_iter()
                .map(|(text, colour)| (safe(&text).into(), colour))
                .collect(),
        );
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |(column, (name, _)): (usize, &(String, bool))| {
            let widest = self
                .rows
                .iter()
                .filter_map(|row| Some(row.get(column)?.0.chars().count()))
                .max();
            widest
                .filter(|&widest| widest > 0)
                .map(|widest| widest.max(name.chars().count()))
        };
        let widths: Vec<_> = self.columns.iter().enumerate().map(width).collect();
        let heading: Vec<_> = self
            .columns
            .iter()
            .map(|(name, _)| (name.clone(), Some(Colour::Dim)))
            .collect();
        for row in [&heading].into_iter().chain(&self.rows) {
            let mut line = String::new();
            for (((text, colour), width), &(_, right)) in row.iter().zip(&widths).zip(&self.columns)
            {
                let Some(padding) = width.map(|width| width - text.chars().count()) else {
                    continue;
                };
                let (before, after) = if right {
                    (padding, 2)
                } else {
                    (0, padding + 2)
                };
                let text = colour.map_or(text.into(), |colour| self.style.paint(colour, text));
                line += &format!("{:before$}{text}{:after$}", "", "");
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A CSV field that a spreadsheet reads as text, never as a formula.
pub(crate) fn csv_text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    let text = format!("{guard}{}", safe(text));
    if text.contains([',', '"', ';']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}
