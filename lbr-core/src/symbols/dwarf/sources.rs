//! What a unit says of its source files, by which a later edit to them can be noticed.

use std::sync::Arc;

use foldhash::HashMap;
use gimli::AttributeValue;

use super::Dwarf;
use super::lines::file_path;
use super::reader::{Reader, walk};

/// What was true of a source file when it was compiled.
#[derive(Debug, Clone, Default)]
pub(crate) struct SourceFacts {
    /// DWARF 5 has room for it. clang fills it in, and GCC does not.
    pub md5: Option<[u8; 16]>,
    /// The name of each function that it declares, and the line that has the name.
    pub functions: Vec<(String, u64)>,
}

pub(super) type UnitSources = HashMap<Arc<str>, SourceFacts>;

impl Dwarf {
    /// What the unit that holds `address` says of the file at `path`.
    pub fn source_facts(&self, address: u64, path: &str) -> Option<SourceFacts> {
        let reader = Reader::new(self);
        let unit = self.unit_at(&reader, address)?;
        let sources = self.sections().units[unit]
            .sources
            .get_or_init(|| read(&reader, unit).unwrap_or_default());
        sources.get(path).cloned()
    }
}

fn read(reader: &Reader<'_>, index: usize) -> Option<UnitSources> {
    let skeleton = reader.skeleton(index)?;
    let header = skeleton.get().unit.line_program.as_ref()?.header();

    // Files are numbered from 0 in DWARF 5, and from 1 before it.
    let numbers = 0..=header.file_names().len() as u64;
    let paths: Vec<_> = numbers
        .map(|number| file_path(reader, &skeleton, number))
        .collect();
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
    let is_function = |tag| tag == gimli::DW_TAG_subprogram;
    walk(&unit, None, is_function, |die, _| {
        if let Some(AttributeValue::FileIndex(number)) = die.attr_value(gimli::DW_AT_decl_file)
            && let Some(Some(path)) = paths.get(number as usize)
            && let Some(facts) = sources.get_mut(path)
            && let Some(line @ 1..) = die
                .attr_value(gimli::DW_AT_decl_line)
                .and_then(|line| line.udata_value())
            && let Some(Ok(name)) = die
                .attr_value(gimli::DW_AT_name)
                .map(|name| unit.get().attr_string(name))
            && die.attr_value(gimli::DW_AT_artificial).is_none()
        {
            facts
                .functions
                .push((name.to_string_lossy().into_owned(), line));
        }
    });
    Some(sources)
}
