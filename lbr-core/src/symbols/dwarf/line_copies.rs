//! Finds where each copy of a source line starts. That takes the marks of statements, which
//! addr2line drops from the line table.

use std::collections::{BTreeMap, BTreeSet};

use super::Dwarf;
use super::reader::{DebugEntry, OpenUnit, UnitReader};

/// Where a source line starts.
#[derive(Default)]
pub(crate) struct LineCopies {
    pub(in crate::symbols) addresses: Vec<u64>,
    /// The lines of the file that have code.
    pub lines: BTreeSet<u64>,
}

/// A row of the line table that has the wanted line.
struct LineMention {
    address: u64,
    column: gimli::ColumnType,
    is_statement: bool,
    /// The statement before it is on the same line.
    continues: bool,
}

impl Dwarf {
    pub fn line_copies(&self, file: &str, line: u64) -> LineCopies {
        let reader = self.reader();
        let mut found = LineCopies::default();
        for index in 0..reader.unit_count() {
            let Some(unit) = reader.skeleton(index) else {
                continue;
            };
            let files = files_named(&unit, file);
            if files.is_empty() {
                continue;
            }

            let mut mentions = Vec::new();
            let mut continues = false;
            let mut is_optimised = false;
            each_row(&reader, &unit, |row| {
                let in_file = !row.end_sequence() && files.contains(&row.file_index());
                let number = row.line().map(u64::from).filter(|_| in_file);
                found.lines.extend(number);
                if number == Some(line) {
                    mentions.push(LineMention {
                        address: row.address(),
                        column: row.column(),
                        is_statement: row.is_stmt(),
                        continues,
                    });
                }
                is_optimised |= !row.is_stmt();
                if row.is_stmt() || row.end_sequence() {
                    continues = number == Some(line);
                }
            });

            let is_by_gcc = is_by_gcc(&reader, index);
            let has_statement = mentions.iter().any(|row| row.is_statement);
            let starts = if is_by_gcc && is_optimised && has_statement {
                marked_starts(&mentions)
            } else {
                self.likely_starts(index, &mentions, is_optimised && !is_by_gcc)
            };
            found.addresses.extend(starts);
        }
        found
    }

    /// For tables in which a statement mark only says that the line changed. The line starts at its
    /// lowest address in each function or inlined call. If its code `may_repeat`, it also starts at
    /// each later statement with the same column.
    fn likely_starts(&self, unit: usize, mentions: &[LineMention], may_repeat: bool) -> Vec<u64> {
        let mut by_copy = BTreeMap::<_, Vec<_>>::new();
        for row in mentions {
            let frames = self.finder().in_unit(unit, row.address, &self.strings);
            let copy = frames.and_then(|frames| frames.innermost);
            by_copy.entry(copy).or_default().push(row);
        }

        let mut starts = Vec::new();
        for mut rows in by_copy.into_values() {
            rows.sort_by_key(|row| (!row.is_statement, row.address));
            let first = rows[0];
            starts.push(first.address);
            for row in &rows[1..] {
                if may_repeat && row.is_statement && row.column == first.column {
                    starts.push(row.address);
                }
            }
        }
        starts
    }
}

/// Optimising GCC marks the start of each copy of each statement; the line's first statement stands
/// for it.
fn marked_starts(mentions: &[LineMention]) -> Vec<u64> {
    let statements = || mentions.iter().filter(|row| row.is_statement);
    let first_column = statements().map(|row| row.column).min();

    let mut starts = Vec::new();
    let mut previous_column = None;
    for row in statements() {
        let is_repeated = row.continues && previous_column == Some(row.column);
        if first_column == Some(row.column) && !is_repeated {
            starts.push(row.address);
        }
        previous_column = Some(row.column);
    }
    starts
}

/// Visits the rows of every sequence whose code the linker kept.
pub(super) fn each_row(
    reader: &UnitReader<'_>,
    unit: &OpenUnit<'_>,
    mut visit: impl FnMut(&gimli::LineRow),
) {
    let Some(program) = unit.get().line_program.clone() else {
        return;
    };
    let mut rows = program.rows();
    let mut starts_sequence = true;
    let mut is_kept = false;
    while let Ok(Some((_, row))) = rows.next_row() {
        if starts_sequence {
            is_kept = reader.sections.is_code(row.address());
        }
        if is_kept {
            visit(row);
        }
        starts_sequence = row.end_sequence();
    }
}

/// The numbers of the unit's files whose paths end in `wanted`.
fn files_named(unit: &OpenUnit<'_>, wanted: &str) -> Vec<u64> {
    let wanted = components(wanted);
    let (Some(header), Some(wanted_name)) = (unit.line_header(), wanted.last()) else {
        return Vec::new();
    };

    let mut numbers = Vec::new();
    for number in 0..=header.file_names().len() as u64 {
        // The bare name rules out most files, without the cost of putting a path together.
        if let Some(file) = header.file(number)
            && let Ok(name) = unit.get().attr_string(file.path_name())
            && name.slice().ends_with(wanted_name.as_bytes())
            && let Some(path) = unit.file_path(number)
            && components(&path).ends_with(&wanted)
        {
            numbers.push(number);
        }
    }
    numbers
}

/// The names in a path, with `.` and `..` resolved.
fn components(path: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            _ => names.push(name),
        }
    }
    names
}

pub(super) fn is_by_gcc(reader: &UnitReader<'_>, index: usize) -> bool {
    let root = reader.unit(index).and_then(|unit| DebugEntry::root(&unit));
    root.and_then(|root| reader.string(&root, gimli::DW_AT_producer))
        .is_some_and(|producer| producer.starts_with("GNU"))
}
