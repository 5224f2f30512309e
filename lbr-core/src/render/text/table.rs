//! Rows in aligned columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::{Colour, Style};
use crate::base::safe;

const COLUMN_GAP: &str = "  ";

/// Text in columns under a heading. A column with nothing in it is left out.
pub(super) struct TextTable {
    columns: Vec<TableColumn>,
    rows: Vec<Vec<TableCell>>,
    style: Style,
}

pub(super) struct TableColumn {
    name: &'static str,
    is_right_aligned: bool,
}

pub(super) fn left(name: &'static str) -> TableColumn {
    TableColumn {
        name,
        is_right_aligned: false,
    }
}

pub(super) fn right(name: &'static str) -> TableColumn {
    TableColumn {
        name,
        is_right_aligned: true,
    }
}

/// Its text is safe to send to a terminal.
#[derive(Default)]
pub(super) struct TableCell {
    text: String,
    colour: Option<Colour>,
}

pub(super) fn coloured(colour: impl Into<Option<Colour>>, text: impl AsRef<str>) -> TableCell {
    TableCell {
        text: safe(text.as_ref()).into_owned(),
        colour: colour.into(),
    }
}

pub(super) fn plain(text: impl AsRef<str>) -> TableCell {
    coloured(None, text)
}

pub(super) fn dim(text: impl AsRef<str>) -> TableCell {
    coloured(Colour::Dim, text)
}

impl TableCell {
    pub fn dimmed(self) -> Self {
        Self {
            colour: Some(Colour::Dim),
            ..self
        }
    }
}

impl TextTable {
    pub fn new(columns: impl IntoIterator<Item = TableColumn>, style: Style) -> Self {
        Self {
            columns: columns.into_iter().collect(),
            rows: Vec::new(),
            style,
        }
    }

    /// Adds a row, which may have fewer cells than there are columns.
    pub fn row(&mut self, cells: impl IntoIterator<Item = TableCell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// The rows without the heading, and without newlines.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let widths = self.cell_widths();
        self.rows.iter().map(move |row| self.line(row, &widths))
    }

    /// The width of each column's widest cell on a terminal, where a character may be double wide.
    fn cell_widths(&self) -> Vec<usize> {
        let mut widths = vec![0; self.columns.len()];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.text.width().max(*width);
            }
        }
        widths
    }

    fn line(&self, row: &[TableCell], widths: &[usize]) -> String {
        let mut line = String::new();
        for ((cell, column), &width) in row.iter().zip(&self.columns).zip(widths) {
            if width == 0 {
                continue;
            }
            let padding = " ".repeat(width - cell.text.width());
            let text = match cell.colour {
                Some(colour) => self.style.paint(colour, &cell.text),
                None => cell.text.as_str().into(),
            };
            if column.is_right_aligned {
                line.extend([&padding, &*text, COLUMN_GAP]);
            } else {
                line.extend([&*text, &padding, COLUMN_GAP]);
            }
        }
        line.truncate(line.trim_end().len());
        line
    }
}

impl fmt::Display for TextTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = self.cell_widths();
        for (width, column) in widths.iter_mut().zip(&self.columns) {
            if *width > 0 {
                *width = column.name.width().max(*width);
            }
        }

        let heading: Vec<_> = self.columns.iter().map(|column| dim(column.name)).collect();
        writeln!(f, "{}", self.line(&heading, &widths))?;
        for row in &self.rows {
            writeln!(f, "{}", self.line(row, &widths))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_combining_characters_keep_columns_aligned() {
        let mut table = TextTable::new([left("name"), left("empty"), right("n")], Style::Plain);
        table.row(["合計値", "", "1"].map(plain));
        table.row(["cafe\u{301}", "", "20"].map(plain));
        assert_eq!(
            table.to_string(),
            "name     n\n合計値   1\ncafe\u{301}    20\n"
        );
    }
}
