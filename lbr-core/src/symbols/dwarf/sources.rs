//! What a unit says of its source files, by which a later edit to them can be noticed.

use std::sync::PoisonError;

use foldhash::HashMap;
use gimli::AttributeValue;

use super::Dwarf;
use super::reader::{Die, UnitReader, number, walk};

/// What was true of a source file when it was compiled.
#[derive(Debug, Clone, Default)]
pub(crate) struct SourceFacts {
    /// DWARF 5 has room for it (6.2.4.1). clang fills it in, and GCC does not.
    pub md5: Option<[u8; 16]>,
    /// The name of each function that it declares, and the line that has the name.
    pub functions: Vec<(String, u64)>,
}

/// By the path of a file.
pub(super) type UnitSources = HashMap<String, SourceFacts>;

impl Dwarf {
    /// What the unit that holds `address` says of the file at `path`.
    pub fn source_facts(&self, address: u64, path: &str) -> Option<SourceFacts> {
        let unit = self.unit_holding(address)?;
        let mut by_unit = self.sources.lock().unwrap_or_else(PoisonError::into_inner);
        let sources = by_unit
            .entry(unit)
            .or_insert_with(|| read(&self.reader(), unit).unwrap_or_default());
        sources.get(path).cloned()
    }
}

fn read<'a>(reader: &UnitReader<'a>, index: usize) -> Option<UnitSources> {
    let skeleton = reader.skeleton(index)?;
    let header = skeleton.line_header()?;

    // Files are numbered from 0 in DWARF 5, and from 1 before it.
    let numbers = 0..=header.file_names().len() as u64;
    let paths: Vec<_> = numbers.map(|number| skeleton.file_path(number)).collect();
    let mut sources = UnitSources::default();
    for (number, path) in (0..).zip(&paths) {
        let (Some(path), Some(file)) = (path, header.file(number)) else {
            continue;
        };
        let facts = sources.entry(path.clone()).or_default();
        if header.file_has_md5() && *file.md5() != [0; 16] {
            facts.md5 = Some(*file.md5());
        }
    }

    // Checksums settle the question, which spares a pass over the unit.
    if sources.values().all(|facts| facts.md5.is_some()) {
        return Some(sources);
    }
    let Some(unit) = reader.unit(index) else {
        return Some(sources);
    };
    let note_function = |die: &Die<'a>, _| {
        if let Some(AttributeValue::FileIndex(file)) = die.attr_value(gimli::DW_AT_decl_file)
            && let Some(Some(path)) = paths.get(file as usize)
            && let Some(facts) = sources.get_mut(path)
            && let Some(line @ 1..) = number(die, gimli::DW_AT_decl_line)
            && let Some(name) = unit.string(die, gimli::DW_AT_name)
            && !die.has_attr(gimli::DW_AT_artificial)
        {
            facts.functions.push((name, line));
        }
    };
    walk(
        &unit.get(),
        None,
        |tag| tag == gimli::DW_TAG_subprogram,
        note_function,
    );
    Some(sources)
}
