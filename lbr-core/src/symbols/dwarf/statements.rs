//! The columns of the line table, and its marks of where statements begin, which addr2line drops.

use std::sync::{Arc, PoisonError};

use super::Dwarf;
use super::line_copies::{each_row, is_by_gcc};
use super::reader::UnitReader;

/// Bounds the memory for the tables that have been read.
const MOST_UNITS: usize = 256;

/// What the line table says of one instruction, beside its line.
#[derive(Debug, Clone)]
pub(crate) struct StatementMarks {
    /// The statements that begin here. Optimised code has many without an instruction of their own.
    pub begun: Vec<StatementStart>,
    /// The instruction's column, from 1.
    pub column: Option<u32>,
    pub reliability: MarkReliability,
    /// Those of its whole compilation unit.
    first_lines: Arc<FirstLines>,
}

/// The lines of each file on which a statement begins.
type FirstLines = foldhash::HashMap<Arc<str>, foldhash::HashSet<u32>>;

/// What a compiler's marks say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MarkReliability {
    /// The code is as it was written.
    Unoptimised,
    /// GCC leaves a mark where its statement was, wherever it moves the instructions.
    StayInPlace,
    /// LLVM marks the first instruction of each line, even if it has moved that before a test.
    MoveWithCode,
}

impl StatementMarks {
    /// Whether a statement begins on this line anywhere in the unit. None does on the later lines of
    /// a long one, or on one that has no code of its own.
    pub fn has_statement(&self, file: &str, line: u32) -> bool {
        self.first_lines
            .get(file)
            .is_some_and(|lines| lines.contains(&line))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct StatementStart {
    pub file: Arc<str>,
    pub line: u32,
    pub column: Option<u32>,
}

pub(super) struct UnitStatements {
    first_lines: Arc<FirstLines>,
    /// In order of address.
    rows: Vec<StatementRow>,
    files: Vec<Option<Arc<str>>>,
    reliability: MarkReliability,
}

struct StatementRow {
    address: u64,
    file: u32,
    line: u32,
    column: u32,
    is_statement: bool,
}

impl Dwarf {
    pub fn statement_marks(&self, address: u64) -> Option<StatementMarks> {
        let unit = self.unit_holding(address)?;
        let mut by_unit = self
            .statements
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if by_unit.len() >= MOST_UNITS && !by_unit.contains_key(&unit) {
            by_unit.clear();
        }
        let table = by_unit
            .entry(unit)
            .or_insert_with(|| read(&self.reader(), unit))
            .as_ref()?;

        let up_to_here = &table.rows[..table.rows.partition_point(|row| row.address <= address)];
        let here = &up_to_here[up_to_here.partition_point(|row| row.address < address)..];
        let position = |row: &StatementRow| {
            Some(StatementStart {
                file: table.files.get(row.file as usize)?.clone()?,
                line: row.line,
                column: Some(row.column).filter(|&column| column > 0),
            })
        };
        let statements = here.iter().filter(|row| row.is_statement);
        let own = up_to_here.last()?;
        Some(StatementMarks {
            first_lines: table.first_lines.clone(),
            begun: statements.filter_map(position).collect(),
            column: Some(own.column).filter(|&column| column > 0),
            reliability: table.reliability,
        })
    }
}

fn read(reader: &UnitReader<'_>, index: usize) -> Option<UnitStatements> {
    let unit = reader.skeleton(index)?;
    let mut rows = Vec::new();
    each_row(reader, &unit, |row| {
        if !row.end_sequence() {
            rows.push(StatementRow {
                address: row.address(),
                file: row.file_index() as u32,
                line: row.line().map_or(0, |line| line.get() as u32),
                column: match row.column() {
                    gimli::ColumnType::Column(column) => column.get() as u32,
                    gimli::ColumnType::LeftEdge => 0,
                },
                is_statement: row.is_stmt(),
            });
        }
    });
    rows.sort_by_key(|row| row.address);

    // Files are numbered from 0 in DWARF 5, and from 1 before it.
    let numbers = 0..=unit.line_header()?.file_names().len() as u64;
    let files: Vec<_> = numbers
        .map(|number| unit.file_path(number).map(Arc::<str>::from))
        .collect();
    let mut first_lines = FirstLines::default();
    for row in rows.iter().filter(|row| row.is_statement) {
        if let Some(Some(file)) = files.get(row.file as usize) {
            first_lines
                .entry(file.clone())
                .or_default()
                .insert(row.line);
        }
    }
    let reliability = match rows.iter().all(|row| row.is_statement) {
        true => MarkReliability::Unoptimised,
        false if is_by_gcc(reader, index) => MarkReliability::StayInPlace,
        false => MarkReliability::MoveWithCode,
    };
    Some(UnitStatements {
        first_lines: first_lines.into(),
        rows,
        files,
        reliability,
    })
}
