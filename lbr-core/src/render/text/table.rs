//! Rows in aligned columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::width::{cut_at_end, cut_names, width};
use super::{Colour, Style};
use crate::base::safe;

const COLUMN_GAP: &str = "  ";
/// No column is cut to less.
const NARROWEST_COLUMN: usize = 12;

/// Text in columns under a heading. A column with nothing in it is left out, and the widest
/// are cut until it fits.
pub(super) struct TextTable {
    columns: Vec<TableColumn>,
    rows: Vec<Vec<TableCell>>,
    style: Style,
    /// How many columns are taken by what the caller puts before each line.
    margin: usize,
    may_be_ragged: bool,
}

pub(super) struct TableColumn {
    name: &'static str,
    is_right_aligned: bool,
    cut: ColumnCut,
}

/// How cells are made narrower.
#[derive(Clone, Copy, PartialEq)]
enum ColumnCut {
    AsNames,
    AtEnd,
    Never,
}

impl TableColumn {
    /// One of source text or instructions.
    pub fn of_text(self) -> Self {
        Self {
            cut: ColumnCut::AtEnd,
            ..self
        }
    }

    pub fn uncut(self) -> Self {
        Self {
            cut: ColumnCut::Never,
            ..self
        }
    }
}

pub(super) fn left(name: &'static str) -> TableColumn {
    TableColumn {
        name,
        is_right_aligned: false,
        cut: ColumnCut::AsNames,
    }
}

pub(super) fn right(name: &'static str) -> TableColumn {
    TableColumn {
        name,
        is_right_aligned: true,
        cut: ColumnCut::Never,
    }
}

/// Its text is safe to send to a terminal.
#[derive(Default, Clone)]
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
            margin: 0,
            may_be_ragged: false,
        }
    }

    pub fn after_margin(self, margin: usize) -> Self {
        Self { margin, ..self }
    }

    /// A row that fits only if it leaves its columns does so, and is not cut.
    pub fn ragged(self) -> Self {
        Self {
            may_be_ragged: true,
            ..self
        }
    }

    /// Adds a row, which may have fewer cells than there are columns.
    pub fn row(&mut self, cells: impl IntoIterator<Item = TableCell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// The rows without the heading, and without newlines.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let mut widths = self.cell_widths();
        let rows = self.fitted_rows(&mut widths);
        rows.into_iter().map(move |row| self.line(&row, &widths))
    }

    /// Narrows the `widths` until they fit, and cuts the cells to them.
    fn fitted_rows(&self, widths: &mut [usize]) -> Vec<Vec<TableCell>> {
        let with_gaps = widths
            .iter()
            .filter(|&&own| own > 0)
            .map(|own| own + COLUMN_GAP.len());
        let needed = (self.margin + with_gaps.sum::<usize>()).saturating_sub(COLUMN_GAP.len());
        let natural = widths.to_vec();
        for _ in width()..needed {
            let may_shrink = |&index: &usize| {
                let column = &self.columns[index];
                column.cut != ColumnCut::Never
                    && widths[index] > NARROWEST_COLUMN.max(column.name.len())
            };
            match (0..widths.len())
                .filter(may_shrink)
                .max_by_key(|&index| widths[index])
            {
                Some(widest) => widths[widest] -= 1,
                None => break,
            }
        }

        let mut rows = self.rows.clone();
        for index in (0..widths.len()).filter(|&index| widths[index] < natural[index]) {
            let texts: Vec<_> = self
                .rows
                .iter()
                .filter_map(|row| Some(&*row.get(index)?.text))
                .collect();
            let cut = match self.columns[index].cut {
                ColumnCut::AsNames => cut_names(&texts, widths[index]),
                _ => texts
                    .iter()
                    .map(|text| cut_at_end(text, widths[index]))
                    .collect(),
            };
            for (cell, text) in rows
                .iter_mut()
                .filter_map(|row| row.get_mut(index))
                .zip(cut)
            {
                cell.text = text;
            }
        }
        for (row, whole) in rows.iter_mut().zip(&self.rows) {
            if self.may_be_ragged && self.room_for_padding(whole, widths).is_some() {
                row.clone_from(whole);
            }
        }
        rows
    }

    /// `None` if the row is too wide even without any.
    fn room_for_padding(&self, row: &[TableCell], widths: &[usize]) -> Option<usize> {
        let used = row
            .iter()
            .rposition(|cell| !cell.text.is_empty())
            .map_or(0, |last| last + 1);
        let shown = row[..used]
            .iter()
            .zip(widths)
            .filter(|(_, width)| **width > 0);
        let with_gaps: usize = shown
            .map(|(cell, _)| cell.text.width() + COLUMN_GAP.len())
            .sum();
        width().checked_sub(self.margin + with_gaps.saturating_sub(COLUMN_GAP.len()))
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
        let mut room = self.room_for_padding(row, widths).unwrap_or(usize::MAX);
        // How far the cells so far have run past their columns.
        let mut overrun = 0;
        for ((cell, column), &width) in row.iter().zip(&self.columns).zip(widths) {
            if width == 0 {
                continue;
            }
            let end = overrun + cell.text.width();
            let padding = " ".repeat(width.saturating_sub(end).min(room));
            room -= padding.len();
            overrun = end.saturating_sub(width);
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

        let rows = self.fitted_rows(&mut widths);
        let heading: Vec<_> = self.columns.iter().map(|column| dim(column.name)).collect();
        writeln!(f, "{}", self.line(&heading, &widths))?;
        for row in &rows {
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
