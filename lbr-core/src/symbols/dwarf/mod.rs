//! DWARF, read one compilation unit and one function at a time.
//!
//! What is kept is plain data. gimli's readers borrow the sections, so they are made afresh for
//! each piece of work and dropped after it; that costs microseconds, and keeps memory small on a
//! kernel's thousands of units.

mod copies;
mod functions;
mod lines;
mod reader;
mod signature;
mod sources;

use std::convert::Infallible;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashSet;
use gimli::{DwarfPackageSections, DwarfSections, SectionId};

pub(super) use self::copies::{InlinedCopy, LineCopies};
use self::functions::{Function, Functions};
use self::lines::Lines;
use self::reader::Reader;
pub(super) use self::sources::SourceFacts;
use super::bytes::Bytes;
use super::elf::Elf;
use super::language::Languages;
use super::{Location, Search};

/// The debug information of one module.
pub(super) struct Dwarf {
    file: Arc<Elf>,
    /// The module's own path, beside which split DWARF may lie.
    binary_path: PathBuf,
    /// Linkers leave the entries of discarded functions behind, at addresses outside the code.
    code: Vec<Range<u64>>,
    languages: Languages,
    search: Arc<Search>,
    sections: OnceLock<Sections>,
    package: OnceLock<Option<DwarfPackageSections<Bytes>>>,
    /// The units that `.debug_aranges` places, and those that had to be asked.
    listed: OnceLock<RangeMap<usize>>,
    unlisted: OnceLock<RangeMap<usize>>,
    strings: Mutex<HashSet<Arc<str>>>,
}

struct Sections {
    main: DwarfSections<Bytes>,
    units: Vec<UnitSlot>,
    /// What `dwz` moved to a shared file, and its units.
    shared: Option<(DwarfSections<Bytes>, Vec<UnitSlot>)>,
}

/// What has been read of one unit.
#[derive(Default)]
struct UnitSlot {
    offset: usize,
    abbreviations: OnceLock<Option<Arc<gimli::Abbreviations>>>,
    split: OnceLock<Option<Box<DwarfSections<Bytes>>>>,
    lines: OnceLock<Lines>,
    sources: OnceLock<sources::UnitSources>,
    /// Those at the top of the unit, which is all in most C; and all.
    top_functions: OnceLock<Functions>,
    functions: OnceLock<Functions>,
}

impl Dwarf {
    pub fn new(file: Arc<Elf>, binary: &Elf, languages: Languages, search: Arc<Search>) -> Self {
        Self {
            file,
            binary_path: binary.path.clone(),
            code: binary.code_sections(),
            languages,
            search,
            sections: OnceLock::new(),
            package: OnceLock::new(),
            listed: OnceLock::new(),
            unlisted: OnceLock::new(),
            strings: Mutex::default(),
        }
    }

    /// Fills in the source line and the inlined calls, and the function if the symbol table had
    /// none.
    pub fn describe(&self, address: u64, location: &mut Location) {
        let reader = Reader::new(self);
        let Some(unit) = self.unit_at(&reader, address) else {
            return;
        };
        if let Some((file, line)) = self.lines(&reader, unit).at(address) {
            (location.file, location.line) = (file, line);
        }
        let Some((start, function)) = self.function_at(&reader, unit, address) else {
            return;
        };
        location.inlined = function.calls_at(&reader, address);
        if location.symbol.is_none()
            && let Some(name) = function
                .entry(&reader)
                .and_then(|entry| reader.symbol_name(&entry))
        {
            location.symbol = Some(self.languages.demangle(&name).into());
            (location.mangled, location.offset) = (Some(name.into()), Some(address - start));
        }
    }

    /// The name of the function at `address` as its source spells it, with no scope.
    pub fn source_name(&self, address: u64) -> Option<String> {
        let reader = Reader::new(self);
        let unit = self.unit_at(&reader, address)?;
        let entry = self.function_at(&reader, unit, address)?.1.entry(&reader)?;
        reader.string(&entry, gimli::DW_AT_name)
    }

    /// The name of the function at `address` with what it is declared in, such as its module and
    /// its host.
    pub fn scoped_name(&self, address: u64) -> Option<String> {
        let reader = Reader::new(self);
        let unit = self.unit_at(&reader, address)?;
        let entry = self.function_at(&reader, unit, address)?.1.entry(&reader)?;
        let name = reader.string(&entry, gimli::DW_AT_name)?;
        copies::scoped(&reader.chain(&entry).last()?, &name)
    }

    fn sections(&self) -> &Sections {
        self.sections.get_or_init(|| {
            let main = load(&self.file, false);
            let units = reader::unit_slots(&main);
            let shared = self.search.shared_debug_file(&self.file).map(|file| {
                let sections = load(&file, false);
                let units = reader::unit_slots(&sections);
                (sections, units)
            });
            Sections {
                main,
                units,
                shared,
            }
        })
    }

    fn lines(&self, reader: &Reader<'_>, unit: usize) -> &Lines {
        self.sections().units[unit]
            .lines
            .get_or_init(|| Lines::read(reader, unit))
    }

    fn function_at(
        &self,
        reader: &Reader<'_>,
        unit: usize,
        address: u64,
    ) -> Option<(u64, &Function)> {
        let slot = &self.sections().units[unit];
        let top = slot
            .top_functions
            .get_or_init(|| Functions::read(reader, unit, true));
        top.at(address).or_else(|| {
            slot.functions
                .get_or_init(|| Functions::read(reader, unit, false))
                .at(address)
        })
    }

    fn unit_at(&self, reader: &Reader<'_>, address: u64) -> Option<usize> {
        let listed = self
            .listed
            .get_or_init(|| RangeMap::new(reader.listed_ranges()));
        let unlisted = || {
            let placed: HashSet<_> = listed.0.iter().map(|entry| entry.value).collect();
            let units = (0..self.sections().units.len()).filter(|unit| !placed.contains(unit));
            RangeMap::new(units.flat_map(|unit| {
                reader
                    .unit_ranges(unit)
                    .into_iter()
                    .map(move |range| (range, unit))
            }))
        };
        // Units may claim more than they hold, so prefer one that has a line for the address.
        let best = |map: &RangeMap<usize>| {
            let mut units = map.at(address).map(|(_, &unit)| unit);
            let first = units.next()?;
            let has_line = |&unit: &usize| self.lines(reader, unit).at(address).is_some();
            std::iter::once(first)
                .chain(units)
                .find(has_line)
                .or(Some(first))
        };
        best(listed).or_else(|| best(self.unlisted.get_or_init(unlisted)))
    }

    fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|section| section.contains(&address))
    }

    fn intern(&self, text: &str) -> Arc<str> {
        let mut strings = self.strings.lock().unwrap_or_else(PoisonError::into_inner);
        strings.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            strings.insert(text.clone());
            text
        })
    }
}

fn load(file: &Elf, split: bool) -> DwarfSections<Bytes> {
    let Ok(sections) = DwarfSections::load(|id| Ok::<_, Infallible>(section(file, id, split)));
    sections
}

/// A section's bytes; none for those that we never read, which spares decompressing them.
fn section(file: &Elf, id: SectionId, split: bool) -> Bytes {
    use SectionId::*;
    let unread = matches!(
        id,
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
    );
    let name = if split {
        id.dwo_name()
    } else {
        Some(id.name())
    };
    // The index of a `.dwp` has offsets into every section, and gimli checks them all.
    name.filter(|_| split || !unread)
        .and_then(|name| file.section(name))
        .map(|(_, bytes)| bytes)
        .unwrap_or_default()
}

/// Values for address ranges, which may overlap.
#[derive(Default)]
struct RangeMap<T>(Vec<RangeEntry<T>>);

struct RangeEntry<T> {
    range: Range<u64>,
    /// The highest end of this entry and all before it.
    reach: u64,
    value: T,
}

impl<T> RangeMap<T> {
    fn new(entries: impl IntoIterator<Item = (Range<u64>, T)>) -> Self {
        let mut entries: Vec<_> = entries
            .into_iter()
            .map(|(range, value)| RangeEntry {
                range,
                reach: 0,
                value,
            })
            .collect();
        // Reversed first, so that of equal ranges a lookup meets the earliest.
        entries.reverse();
        entries.sort_by_key(|entry| entry.range.start);
        entries.shrink_to_fit();
        let mut reach = 0;
        for entry in &mut entries {
            reach = entry.range.end.max(reach);
            entry.reach = reach;
        }
        Self(entries)
    }

    /// The start and value of each range that holds `address`, the latest start first.
    fn at(&self, address: u64) -> impl Iterator<Item = (u64, &T)> {
        let below = &self.0[..self.0.partition_point(|entry| entry.range.start <= address)];
        let near = below
            .iter()
            .rev()
            .take_while(move |entry| entry.reach > address);
        near.filter(move |entry| entry.range.end > address)
            .map(|entry| (entry.range.start, &entry.value))
    }
}
