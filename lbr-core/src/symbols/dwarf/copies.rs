//! Finds every inlined copy of a function, by its name.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use gimli::{AttributeValue, SectionId};

use super::Dwarf;
use super::reader::{DebugEntry, Die, OpenUnit, UnitReader, number, walk};
use super::sections::section;
use crate::symbols::location::Inlined;
use crate::symbols::pattern::NamePattern;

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

/// Stands for the abstract function that an entry is a copy of, among the entries of one unit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OriginKey {
    Unit(gimli::UnitOffset),
    File(gimli::DebugInfoOffset),
    SharedFile(gimli::DebugInfoOffset),
}

/// A function or an inlined call around the entry that is being visited.
#[derive(Clone, Copy, Default)]
struct EnclosingCall {
    /// Whether the outer function has code. An abstract or a discarded one has none.
    has_code: bool,
    origin: Option<OriginKey>,
}

impl Dwarf {
    /// Whether the string table holds the name, which is far cheaper to learn than whether it was
    /// inlined.
    pub fn mentions(&self, pattern: &NamePattern) -> bool {
        let shared = self.search.shared_debug_file(&self.file);
        let mut files = std::iter::once(&*self.file).chain(&shared);
        files.any(|file| pattern.may_be_among(&section(file, SectionId::DebugStr)))
    }

    /// Whether a name could be anywhere but in the string table: in place, as short ones and Go's
    /// are, or in a `.dwo`.
    pub fn may_hide(&self, pattern: &NamePattern) -> bool {
        // The table is searched for the name as it was written, and for nothing after it.
        let is_respelled = self.languages.ignore_case() || self.languages.gccgo;
        pattern.is_short()
            || is_respelled
            || !self.file.has_section(".debug_str")
            || self.reader().has_skeletons()
    }

    pub fn inlined_copies(&self, pattern: &NamePattern) -> Vec<InlinedCopy> {
        let reader = self.reader();
        (0..reader.unit_count())
            .flat_map(|unit| self.copies_in(&reader, unit, pattern))
            .collect()
    }

    pub fn inlined_copies_in(&self, unit: usize, pattern: &NamePattern) -> Vec<InlinedCopy> {
        self.copies_in(&self.reader(), unit, pattern)
    }

    fn copies_in<'a>(
        &self,
        reader: &UnitReader<'a>,
        index: usize,
        pattern: &NamePattern,
    ) -> Vec<InlinedCopy> {
        let (Some(unit), Some(skeleton)) = (reader.unit(index), reader.skeleton(index)) else {
            return Vec::new();
        };
        let bare = pattern.without_scopes();
        let mut copies = Vec::new();
        let mut names = HashMap::new();
        let mut around: Vec<EnclosingCall> = Vec::new();

        let visit = |die: &Die<'a>, nesting| {
            around.truncate(nesting);
            let origin = origin_key(die);
            if die.tag == gimli::DW_TAG_subprogram {
                let has_code = reader.ranges(&unit, die).next().is_some();
                around.push(EnclosingCall { has_code, origin });
                return;
            }
            let parent = around.last().copied().unwrap_or_default();
            around.push(EnclosingCall { origin, ..parent });
            if !parent.has_code || origin.is_none() {
                return;
            }

            let entry = || DebugEntry {
                unit: unit.clone(),
                die: die.clone(),
            };
            let name = names.entry(origin).or_insert_with(|| {
                match self.matching_name(reader, &entry(), pattern) {
                    Some(name) => Some((name, false)),
                    None => Some((self.scopeless_name(reader, &entry(), bare.as_ref()?)?, true)),
                }
            });
            let Some((name, lacks_scope)) = name else {
                return;
            };
            if parent.origin == origin && is_split_part(reader, &entry()) {
                return;
            }

            copies.push(InlinedCopy {
                call: skeleton.describe_call(die, name.clone(), &self.strings),
                address: entry_address(reader, &unit, die),
                is_entry_stated: die.has_attr(gimli::DW_AT_entry_pc),
                ranges: reader.ranges(&unit, die).collect(),
                lacks_scope: *lacks_scope,
            });
        };
        let tags = [gimli::DW_TAG_subprogram, gimli::DW_TAG_inlined_subroutine];
        walk(&unit.get(), None, |tag| tags.contains(&tag), visit);
        copies
    }

    /// The demangled name of the function that `call` inlines, if `pattern` means it.
    fn matching_name<'a>(
        &self,
        reader: &UnitReader<'a>,
        call: &DebugEntry<'a>,
        pattern: &NamePattern,
    ) -> Option<Arc<str>> {
        let name = reader.symbol_name(call)?;
        let languages = self.languages;
        let is_async_body = || {
            let body = pattern.as_body(&name, languages);
            body.is_some_and(|body| body.is_confirmed_by(|| reader.string(call, gimli::DW_AT_name)))
        };
        if pattern.matches_in(&name, languages) || is_async_body() {
            return Some(languages.demangle(&name).into());
        }

        // GCC gives no mangled name to a C++ or Fortran function that other files cannot see.
        let is_worth_reading = (pattern.is_scoped() || languages.fortran)
            && pattern.may_match(&name, languages)
            && languages.demangle(&name) == name;
        if !is_worth_reading {
            return None;
        }
        let name = reader.with_scopes(call, &name)?;
        pattern
            .matches_in_full(&name, languages.fortran)
            .then(|| name.into())
    }

    /// The name of a function that has no mangled one, if `bare` means it.
    fn scopeless_name<'a>(
        &self,
        reader: &UnitReader<'a>,
        call: &DebugEntry<'a>,
        bare: &NamePattern,
    ) -> Option<Arc<str>> {
        let name = reader.symbol_name(call)?;
        let is_meant = bare.may_match(&name, self.languages) && bare.matches_in_full(&name, false);
        is_meant.then(|| name.into())
    }
}

fn origin_key(die: &Die<'_>) -> Option<OriginKey> {
    match die.attr_value(gimli::DW_AT_abstract_origin)? {
        AttributeValue::UnitRef(offset) => Some(OriginKey::Unit(offset)),
        AttributeValue::DebugInfoRef(offset) => Some(OriginKey::File(offset)),
        AttributeValue::DebugInfoRefSup(offset) => Some(OriginKey::SharedFile(offset)),
        _ => None,
    }
}

/// GCC cuts a function in two and may inline the tail again, as a "call" at the function's own
/// declaration.
fn is_split_part<'a>(reader: &UnitReader<'a>, call: &DebugEntry<'a>) -> bool {
    let agree = |of_call, of_declaration| {
        let called_at = number(&call.die, of_call);
        let declared_at = reader
            .chain(call)
            .find_map(|link| number(&link.die, of_declaration));
        called_at.is_some() && called_at == declared_at
    };
    agree(gimli::DW_AT_call_line, gimli::DW_AT_decl_line)
        && agree(gimli::DW_AT_call_column, gimli::DW_AT_decl_column)
}

fn entry_address<'a>(reader: &UnitReader<'a>, unit: &OpenUnit<'a>, die: &Die<'a>) -> Option<u64> {
    let address = |attribute| unit.get().attr_address(die.attr_value(attribute)?).ok()?;
    let stated = address(gimli::DW_AT_entry_pc).or_else(|| address(gimli::DW_AT_low_pc));
    stated
        .filter(|&address| reader.sections.is_code(address))
        .or_else(|| Some(reader.ranges(unit, die).next()?.start))
}
