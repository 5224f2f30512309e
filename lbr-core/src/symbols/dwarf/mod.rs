//! A module's DWARF, read one compilation unit at a time.
//!
//! The addr2line crate gives the line and the inlined calls at an address (`frames`). What it lacks
//! is read with gimli (`reader`): the types of values, the marks of statements, the copies of a function or of a line,
//! and the checksums of source files.

mod copies;
mod frames;
mod globals;
mod line_copies;
mod misnested;
mod prototype;
mod reader;
mod sections;
mod sources;
mod statements;
mod strings;
mod types;
mod unit_map;

use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;

pub(super) use self::copies::InlinedCopy;
use self::frames::{FrameFinder, Frames};
pub(super) use self::line_copies::LineCopies;
use self::reader::{DebugEntry, UnitReader};
use self::sections::DebugSections;
pub(super) use self::sources::SourceFacts;
use self::sources::UnitSources;
use self::statements::UnitStatements;
pub(crate) use self::statements::{MarkReliability, StatementMarks};
use self::strings::Strings;
use super::elf::ElfFile;
use super::language::Languages;
use super::location::Location;
use super::search::Search;

/// The debug information of one module.
pub(super) struct Dwarf {
    /// The file that holds it, which is `binary` itself unless that was stripped.
    file: Arc<ElfFile>,
    binary: Arc<ElfFile>,
    languages: Languages,
    search: Arc<Search>,
    /// Loading may have to decompress them, so it waits until a question needs them.
    sections: OnceLock<Arc<DebugSections>>,
    finder: OnceLock<FrameFinder>,
    /// By the index of a unit.
    sources: Mutex<HashMap<usize, UnitSources>>,
    statements: Mutex<HashMap<usize, Option<UnitStatements>>>,
    strings: Strings,
}

impl Dwarf {
    pub fn new(
        file: Arc<ElfFile>,
        binary: Arc<ElfFile>,
        languages: Languages,
        search: Arc<Search>,
    ) -> Self {
        Self {
            file,
            binary,
            languages,
            search,
            sections: OnceLock::new(),
            finder: OnceLock::new(),
            sources: Mutex::default(),
            statements: Mutex::default(),
            strings: Strings::new(languages),
        }
    }

    /// Fills in the source line and the inlined calls, and the function if the symbol table had
    /// none.
    pub fn describe(&self, address: u64, location: &mut Location) {
        let Some(frames) = self.frames_at(address) else {
            return;
        };
        if location.symbol.is_none()
            && let Some((name, start)) = self.function_symbol(&frames, address)
        {
            location.symbol = Some(self.strings.demangled(name.as_bytes()));
            location.mangled = Some(name.into());
            location.offset = Some(address - start);
        }
        location.file = frames.file;
        location.line = frames.line;
        location.inlined = frames.inlined;
    }

    /// The name of the function at `address` as its source spells it, with no scope.
    pub fn source_name(&self, address: u64) -> Option<String> {
        let reader = self.reader();
        let function = self.function_at(&reader, address)?;
        reader.string(&function, gimli::DW_AT_name)
    }

    /// The name of the function at `address` with what it is declared in, such as its module and
    /// its host.
    pub fn scoped_name(&self, address: u64) -> Option<String> {
        let reader = self.reader();
        let function = self.function_at(&reader, address)?;
        let name = reader.string(&function, gimli::DW_AT_name)?;
        reader.with_scopes(&function, &name)
    }

    /// The index of the unit whose code holds `address`.
    pub fn unit_holding(&self, address: u64) -> Option<usize> {
        Some(self.frames_at(address)?.unit)
    }

    /// The outer function's symbol, and the start of its part that holds `address`.
    fn function_symbol(&self, frames: &Frames, address: u64) -> Option<(String, u64)> {
        let reader = self.reader();
        let function = reader.entry(frames.unit, frames.function?)?;
        let mut parts = reader.ranges(&function.unit, &function.die);
        let part = parts.find(|part| part.contains(&address))?;
        Some((reader.symbol_name(&function)?, part.start))
    }

    fn function_at<'a>(&self, reader: &UnitReader<'a>, address: u64) -> Option<DebugEntry<'a>> {
        let frames = self.frames_at(address)?;
        reader.entry(frames.unit, frames.function?)
    }

    fn frames_at(&self, address: u64) -> Option<Frames> {
        self.finder().at(address, &self.strings)
    }

    fn finder(&self) -> &FrameFinder {
        self.finder
            .get_or_init(|| FrameFinder::new(self.sections().clone()))
    }

    fn reader(&self) -> UnitReader<'_> {
        UnitReader::new(self.sections())
    }

    fn sections(&self) -> &Arc<DebugSections> {
        let load = || DebugSections::load(&self.file, &self.binary, self.search.clone());
        self.sections.get_or_init(|| Arc::new(load()))
    }
}
