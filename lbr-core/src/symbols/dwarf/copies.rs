//! Finds every copy of a function's body or of a source line.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, SectionId};

use super::functions::{describe_call, number};
use super::lines::{each_row, file_path};
use super::reader::{Die, Entry, Reader, Unit, walk};
use super::{Dwarf, section};
use crate::symbols::{Inlined, NamePattern};

/// A call that was inlined, and where it starts if any code is left of it.
pub(in crate::symbols) struct InlinedCopy {
    pub call: Inlined,
    pub address: Option<u64>,
    /// The compiler said where it is entered. Otherwise `address` is only its lowest.
    pub is_entry_stated: bool,
    pub ranges: Vec<Range<u64>>,
    /// The pattern has a scope and the copy's name has none, so only the rest was compared.
    pub lacks_scope: bool,
}

/// Where a source line starts.
#[derive(Default)]
pub(crate) struct LineCopies {
    pub(in crate::symbols) addresses: Vec<u64>,
    /// The lines of the file that have code.
    pub lines: BTreeSet<u64>,
}

/// A row of the line table that has the wanted line.
struct Mention {
    address: u64,
    column: gimli::ColumnType,
    is_statement: bool,
    /// The statement before it is on the same line.
    continues: bool,
}

impl Dwarf {
    /// Whether the string table holds the name, which is far cheaper to learn than whether it was
    /// inlined.
    pub fn mentions(&self, pattern: &NamePattern) -> bool {
        let shared = self.search.shared_debug_file(&self.file);
        let mut tables = std::iter::once(&*self.file)
            .chain(&shared)
            .map(|file| section(file, SectionId::DebugStr, false));
        tables.any(|strings| pattern.may_be_among(&strings))
    }

    /// Whether a name could be anywhere but in the string table: in place, as short ones and Go's
    /// are, or in a `.dwo`.
    pub fn may_hide(&self, pattern: &NamePattern) -> bool {
        let is_split = || Reader::new(self).has_skeletons();
        // The table is searched for the name as it was written, and for nothing after it.
        let is_respelled = self.languages.ignore_case() || self.languages.gccgo;
        pattern.is_short() || is_respelled || !self.file.has_section(".debug_str") || is_split()
    }

    pub fn inlined_copies(&self, pattern: &NamePattern) -> Vec<InlinedCopy> {
        let reader = Reader::new(self);
        let mut copies = Vec::new();
        (0..self.sections().units.len())
            .for_each(|unit| _ = copies_in(&reader, unit, pattern, &mut copies));
        copies
    }

    /// The unit whose code holds `address`.
    pub fn unit_holding(&self, address: u64) -> Option<usize> {
        self.unit_at(&Reader::new(self), address)
    }

    pub fn inlined_copies_in(&self, unit: usize, pattern: &NamePattern) -> Vec<InlinedCopy> {
        let mut copies = Vec::new();
        copies_in(&Reader::new(self), unit, pattern, &mut copies);
        copies
    }

    pub fn line_copies(&self, file: &str, line: u64) -> LineCopies {
        let reader = Reader::new(self);
        let mut found = LineCopies::default();
        for index in 0..self.sections().units.len() {
            let Some(unit) = reader.skeleton(index) else {
                continue;
            };
            let files = files_named(&reader, &unit, file);
            if files.is_empty() {
                continue;
            }
            let (mut mentions, mut continues, mut optimised) = (Vec::new(), false, false);
            each_row(&reader, &unit, |row| {
                let in_file = !row.end_sequence() && files.contains(&row.file_index());
                let number = row.line().map(u64::from).filter(|_| in_file);
                found.lines.extend(number);
                if number == Some(line) {
                    let (address, column, is_statement) =
                        (row.address(), row.column(), row.is_stmt());
                    mentions.push(Mention {
                        address,
                        column,
                        is_statement,
                        continues,
                    });
                }
                optimised |= !row.is_stmt();
                if row.is_stmt() || row.end_sequence() {
                    continues = number == Some(line);
                }
            });
            found
                .addresses
                .extend(match (is_by_gcc(&reader, index), optimised) {
                    (true, true) if mentions.iter().any(|row| row.is_statement) => {
                        marked_starts(&mentions)
                    }
                    (by_gcc, _) => {
                        self.likely_starts(&reader, index, &mentions, optimised && !by_gcc)
                    }
                });
        }
        found
    }

    /// Here a statement mark only says that the line changed. The line starts at its lowest address
    /// in each function or inlined call, and if code `may_repeat`, wherever that column is come
    /// back to.
    fn likely_starts(
        &self,
        reader: &Reader<'_>,
        unit: usize,
        mentions: &[Mention],
        may_repeat: bool,
    ) -> Vec<u64> {
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for row in mentions {
            let copy = self
                .function_at(reader, unit, row.address)
                .map(|(_, function)| function.copy_at(reader, row.address));
            copies.entry(copy).or_default().push(row);
        }
        let mut starts = Vec::new();
        for mut rows in copies.into_values() {
            rows.sort_by_key(|row| (!row.is_statement, row.address));
            let again =
                |row: &&&Mention| may_repeat && row.is_statement && row.column == rows[0].column;
            starts.extend(
                rows[..1]
                    .iter()
                    .chain(rows[1..].iter().filter(again))
                    .map(|row| row.address),
            );
        }
        starts
    }
}

/// Optimising GCC marks the start of each copy of each statement; the line's first statement stands
/// for it.
fn marked_starts(mentions: &[Mention]) -> Vec<u64> {
    let statements = || mentions.iter().filter(|row| row.is_statement);
    let (first, mut previous) = (statements().map(|row| row.column).min(), None);
    let is_start = |row: &&Mention| {
        let is_repeated = previous.replace(row.column) == Some(row.column) && row.continues;
        Some(row.column) == first && !is_repeated
    };
    statements()
        .filter(is_start)
        .map(|row| row.address)
        .collect()
}

fn copies_in(
    reader: &Reader<'_>,
    index: usize,
    pattern: &NamePattern,
    copies: &mut Vec<InlinedCopy>,
) -> Option<()> {
    let unit = reader.unit(index)?;
    let bare = pattern.without_scopes();
    let mut names = HashMap::new();
    // For each function or call around the current entry, whether the function has code, and its
    // origin.
    let mut around = Vec::new();
    let wanted = |tag| {
        matches!(
            tag,
            gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine
        )
    };
    walk(&unit, None, wanted, |die, nesting| {
        around.truncate(nesting);
        if die.tag == gimli::DW_TAG_subprogram {
            return around.push((reader.ranges(&unit, die).next().is_some(), origin_key(die)));
        }
        let (is_live, parent) = around.last().copied().unwrap_or_default();
        around.push((is_live, origin_key(die)));
        let Some(key) = origin_key(die).filter(|_| is_live) else {
            return;
        };
        let entry = || Entry {
            unit: unit.clone(),
            die: die.clone(),
        };
        let name = names.entry(key).or_insert_with(|| {
            let whole = matching_name(reader, &entry(), pattern).map(|name| (name, false));
            whole.or_else(|| Some((scopeless_name(reader, &entry(), bare.as_ref()?)?, true)))
        });
        if let Some((name, lacks_scope)) = name
            .as_ref()
            .filter(|_| !(parent == Some(key) && is_split_part(reader, &entry())))
        {
            let call = describe_call(reader, index, die, name.clone());
            copies.push(InlinedCopy {
                call,
                address: entry_address(reader, &unit, die),
                lacks_scope: *lacks_scope,
                is_entry_stated: die.has_attr(gimli::DW_AT_entry_pc),
                ranges: reader.ranges(&unit, die).collect(),
            });
        }
    })
}

/// Stands for the abstract function that an inlined call is a copy of, among the calls of one unit.
fn origin_key(call: &Die<'_>) -> Option<(u8, usize)> {
    match call.attr_value(gimli::DW_AT_abstract_origin)? {
        AttributeValue::UnitRef(offset) => Some((0, offset.0)),
        AttributeValue::DebugInfoRef(offset) => Some((1, offset.0)),
        AttributeValue::DebugInfoRefSup(offset) => Some((2, offset.0)),
        _ => None,
    }
}

fn matching_name<'a>(
    reader: &Reader<'a>,
    entry: &Entry<'a>,
    pattern: &NamePattern,
) -> Option<Arc<str>> {
    let name = reader.symbol_name(entry)?;
    let languages = reader.dwarf.languages;
    let is_async_body = || {
        let body = pattern.as_body(&name, languages);
        body.is_some_and(|body| body.is_confirmed_by(|| reader.string(entry, gimli::DW_AT_name)))
    };
    if pattern.matches_in(&name, languages) || is_async_body() {
        return Some(languages.demangle(&name).into());
    }
    // GCC gives no mangled name to a C++ or Fortran function that other files cannot see.
    let is_worth_reading = pattern.is_scoped() || languages.fortran;
    let unmangled = is_worth_reading
        && pattern.may_match(&name, languages)
        && languages.demangle(&name) == name;
    let name = unmangled.then(|| scoped(&reader.chain(entry).last()?, &name))??;
    pattern
        .matches_in_full(&name, languages.fortran)
        .then(|| name.into())
}

/// The name of a function that has no mangled one, if `bare` means it.
fn scopeless_name<'a>(
    reader: &Reader<'a>,
    entry: &Entry<'a>,
    bare: &NamePattern,
) -> Option<Arc<str>> {
    let name = reader.symbol_name(entry)?;
    let is_meant =
        bare.may_match(&name, reader.dwarf.languages) && bare.matches_in_full(&name, false);
    is_meant.then(|| name.into())
}

pub(super) fn scoped(entry: &Entry<'_>, name: &str) -> Option<String> {
    let mut scopes: Vec<(isize, String)> = Vec::new();
    walk(
        &entry.unit,
        None,
        |_| true,
        |die, _| {
            if die.offset <= entry.die.offset {
                while scopes.pop_if(|(depth, _)| *depth >= die.depth).is_some() {}
            }
            if die.offset < entry.die.offset && die.has_children {
                let name = die
                    .attr_value(gimli::DW_AT_name)
                    .and_then(|name| entry.unit.get().attr_string(name).ok());
                scopes.extend(name.map(|name| (die.depth, name.to_string_lossy().into_owned())));
            }
        },
    )?;
    Some(
        scopes
            .into_iter()
            .map(|(_, scope)| scope + "::")
            .collect::<String>()
            + name,
    )
}

/// GCC cuts a function in two and may inline the tail again, as a "call" at the function's own
/// declaration.
fn is_split_part<'a>(reader: &Reader<'a>, call: &Entry<'a>) -> bool {
    let declared = |name| {
        reader
            .chain(call)
            .find_map(|entry| number(&entry.die, name))
    };
    let same =
        |called, name| number(&call.die, called).is_some_and(|value| Some(value) == declared(name));
    same(gimli::DW_AT_call_line, gimli::DW_AT_decl_line)
        && same(gimli::DW_AT_call_column, gimli::DW_AT_decl_column)
}

fn entry_address<'a>(reader: &Reader<'a>, unit: &Unit<'a>, die: &Die<'a>) -> Option<u64> {
    let address = |name| unit.get().attr_address(die.attr_value(name)?).ok()?;
    let stated = address(gimli::DW_AT_entry_pc).or_else(|| address(gimli::DW_AT_low_pc));
    stated
        .filter(|&address| reader.dwarf.is_code(address))
        .or_else(|| Some(reader.ranges(unit, die).next()?.start))
}

/// The numbers of the unit's files whose paths end in `wanted`.
fn files_named(reader: &Reader<'_>, unit: &Rc<Unit<'_>>, wanted: &str) -> Vec<u64> {
    let parts = |path: &str| {
        let mut parts = Vec::new();
        for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part == ".." {
                _ = parts.pop()
            } else {
                parts.push(part.to_owned())
            }
        }
        parts
    };
    let (view, wanted) = (unit.get(), parts(wanted));
    let Some((program, last)) = view.line_program.as_ref().zip(wanted.last()) else {
        return Vec::new();
    };
    let header = program.header();
    let is_wanted = |&index: &u64| {
        let name = header
            .file(index)
            .and_then(|file| view.attr_string(file.path_name()).ok());
        name.is_some_and(|name| name.slice().ends_with(last.as_bytes()))
            && file_path(reader, unit, index).is_some_and(|path| parts(&path).ends_with(&wanted))
    };
    (0..=header.file_names().len() as u64)
        .filter(is_wanted)
        .collect()
}

fn is_by_gcc(reader: &Reader<'_>, index: usize) -> bool {
    let root = reader
        .unit(index)
        .and_then(|unit| Entry::new(&unit, unit.get().header.root_offset()));
    root.and_then(|root| reader.string(&root, gimli::DW_AT_producer))
        .is_some_and(|name| name.starts_with("GNU"))
}
