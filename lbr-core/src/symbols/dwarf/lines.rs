use std::sync::Arc;

use foldhash::HashMap;

use super::reader::{Reader, Unit};

/// Marks the row that ends a sequence.
const NO_FILE: u32 = u32::MAX;

/// One unit's line table.
#[derive(Default)]
pub(super) struct Lines {
    /// By address. Each holds until the next.
    rows: Vec<Row>,
    files: HashMap<u32, Option<Arc<str>>>,
}

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
}

impl Lines {
    pub fn read(reader: &Reader<'_>, index: usize) -> Self {
        let Some(unit) = reader.skeleton(index) else {
            return Self::default();
        };
        let mut rows: Vec<Row> = Vec::new();
        each_row(reader, &unit, |row| {
            let file = if row.end_sequence() {
                NO_FILE
            } else {
                row.file_index() as u32
            };
            let row = Row {
                address: row.address(),
                file,
                line: row.line().map_or(0, |line| line.get() as u32),
            };
            rows.pop_if(|last| last.address == row.address && last.file != NO_FILE);
            if rows
                .last()
                .is_none_or(|last| file == NO_FILE || (last.file, last.line) != (file, row.line))
            {
                rows.push(row);
            }
        });
        rows.sort_by_key(|row| (row.address, row.file != NO_FILE));
        rows.shrink_to_fit();
        let mut files = HashMap::default();
        for run in rows
            .chunk_by(|a, b| a.file == b.file)
            .filter(|run| run[0].file != NO_FILE)
        {
            files
                .entry(run[0].file)
                .or_insert_with(|| file_path(reader, &unit, run[0].file.into()));
        }
        Self { rows, files }
    }

    /// The file and line of `address`, if the table covers it. Code that the compiler made up has
    /// no line.
    pub fn at(&self, address: u64) -> Option<(Option<Arc<str>>, Option<u32>)> {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?;
        Some((
            self.files.get(&row.file)?.clone(),
            (row.line != 0).then_some(row.line),
        ))
    }
}

/// Visits the rows of every sequence whose code the linker kept.
pub(super) fn each_row(
    reader: &Reader<'_>,
    unit: &Unit<'_>,
    mut visit: impl FnMut(&gimli::LineRow),
) {
    let Some(program) = unit.get().line_program.clone() else {
        return;
    };
    let (mut rows, mut kept) = (program.rows(), None);
    while let Ok(Some((_, row))) = rows.next_row() {
        if *kept.get_or_insert_with(|| reader.dwarf.is_code(row.address())) {
            visit(row);
        }
        kept = kept.filter(|_| !row.end_sequence());
    }
}

/// The full path of a file in the unit's line table.
pub(super) fn file_path(reader: &Reader<'_>, unit: &Unit<'_>, index: u64) -> Option<Arc<str>> {
    let unit = unit.get();
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let folder = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let mut path = String::new();
    for part in [
        unit.comp_dir,
        folder,
        Some(unit.attr_string(file.path_name()).ok()?),
    ]
    .into_iter()
    .flatten()
    {
        let part = part.to_string_lossy();
        if part.starts_with('/') {
            path.clear();
        } else if !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
        path.push_str(&part);
    }
    Some(reader.dwarf.intern(&path))
}
