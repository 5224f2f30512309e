//! One module's code, addressed by [`Place`].

use std::ops::Range;
use std::sync::Arc;

use iced_x86::Instruction;

use super::binary::Binary;
use super::dwarf::{LineCopies, StatementMarks};
use super::search::SYSTEM_DEBUG_FOLDER;
use super::table::SymbolKind;
use super::{Function, NamePattern, name};
use crate::arch::decode::{MAX_INSTRUCTION_BYTES, decoder_at};
use crate::model::{ModuleId, Place};
use crate::values::Prototype;

/// A module's file, and how offsets in the module turn into its addresses.
pub(crate) struct Image {
    pub(super) binary: Arc<Binary>,
    pub(super) module: ModuleId,
    pub(super) kernel_shift: Option<u64>,
}

impl Image {
    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        let elf = &self.binary.elf;
        match self.kernel_shift {
            Some(shift) => {
                Some(offset.wrapping_sub(shift)).filter(|&address| elf.offset_of(address).is_some())
            }
            None => elf.address_of(offset),
        }
    }

    pub fn place_of(&self, address: u64) -> Option<Place> {
        let in_file = self.binary.elf.offset_of(address)?;
        Some(Place::new(
            self.module,
            self.kernel_shift
                .map_or(in_file, |shift| address.wrapping_add(shift)),
        ))
    }

    pub fn function_at(&self, address: u64) -> Option<Function> {
        let extent = self.binary.extent(address)?;
        let offsets = |range: &Range<u64>| {
            let start = self.place_of(range.start)?.offset.0;
            Some(start..start.saturating_add(range.end.saturating_sub(range.start)))
        };
        let entry = self.place_of(extent.ranges.first()?.start)?;
        let ranges = extent.ranges.iter().filter_map(offsets).collect();
        Some(Function {
            entry,
            name: extent.name,
            mangled: extent.mangled,
            ranges,
        })
    }

    /// Whether its debug information came from a package of the distribution.
    pub fn has_system_debug_file(&self) -> bool {
        self.binary
            .debug_file()
            .is_some_and(|file| file.path.starts_with(SYSTEM_DEBUG_FOLDER))
    }

    pub fn is_go(&self) -> bool {
        self.binary.table().languages.go
    }

    pub fn has_debug_file(&self) -> bool {
        self.binary.debug_file().is_some()
    }

    pub fn has_debug_info(&self) -> bool {
        self.binary.dwarf().is_some()
    }

    pub fn has_lines(&self) -> bool {
        self.has_debug_info() || self.binary.go_table().is_some()
    }

    pub fn is_stripped(&self) -> bool {
        !self.binary.elf.has_section(".symtab")
            && self.binary.debug_file().is_none()
            && self.binary.go_table().is_none()
    }

    pub(super) fn has_symbol_at(&self, place: Place) -> bool {
        let address = self.address_of(place.offset.0);
        address.is_some_and(|address| self.binary.table().at(address).is_some())
    }

    /// The instructions at these addresses, as far as the file holds them.
    pub(super) fn instructions(
        &self,
        code: &Range<u64>,
    ) -> impl Iterator<Item = Instruction> + use<'_> {
        let bytes = self
            .binary
            .elf
            .code(code.start, code.end - code.start)
            .unwrap_or_default();
        decoder_at(bytes, code.start).into_iter()
    }

    pub(super) fn instruction(&self, address: u64) -> Option<Instruction> {
        self.instructions(&(address..address.saturating_add(MAX_INSTRUCTION_BYTES as u64)))
            .next()
    }

    /// The start of each copy of a source line, and the lines of that file that have code.
    pub fn line(&self, file: &str, line: u64) -> (Vec<Place>, Vec<u64>) {
        let LineCopies {
            mut addresses,
            mut lines,
        } = self
            .binary
            .dwarf()
            .map(|dwarf| dwarf.line_copies(file, line))
            .unwrap_or_default();
        if let Some(go) = self.binary.go_table().filter(|_| lines.is_empty()) {
            (addresses, lines) = go.line_starts(file, line);
        }
        (
            addresses
                .into_iter()
                .filter_map(|address| self.place_of(address))
                .collect(),
            lines.into_iter().collect(),
        )
    }

    /// That of the function that starts at `entry`, if its debug information has types.
    pub fn prototype(&self, entry: Place, is_respecified: bool) -> Option<Prototype> {
        let address = self.address_of(entry.offset.0)?;
        self.binary.dwarf()?.prototype(address, is_respecified)
    }

    pub fn statement_marks(&self, place: Place) -> Option<StatementMarks> {
        let address = self.address_of(place.offset.0)?;
        self.binary.dwarf()?.statement_marks(address)
    }

    /// Whether it is the C library, or has that linked in.
    pub fn holds_c_library(&self) -> bool {
        let pattern = NamePattern::new("__libc_start_main");
        !self.functions_named(&pattern).is_empty()
    }

    /// The start of the instruction that covers `place`, where the function around it is known.
    pub fn instruction_at(&self, place: Place) -> Option<Place> {
        let address = self.address_of(place.offset.0)?;
        let part = self
            .binary
            .extent(address)?
            .ranges
            .into_iter()
            .find(|part| part.contains(&address))?;
        let mut instructions = self.instructions(&part);
        self.place_of(
            instructions
                .find(|instruction| instruction.next_ip() > address)?
                .ip(),
        )
    }

    /// The names of its functions, demangled and without clones' suffixes.
    pub fn names(&self, exported_only: bool) -> impl Iterator<Item = String> {
        let symbols = self.binary.table().iter();
        let symbols = symbols.filter(move |(symbol, _)| {
            symbol.kind != SymbolKind::Stub && !(exported_only && symbol.local)
        });
        let languages = self.binary.table().languages;
        symbols.map(move |(_, name)| languages.demangle(name::split_clone(name).0).into_owned())
    }

    /// The name under which a recording keeps the symbol at `place`. It must read the same with no
    /// file at hand.
    pub(super) fn name_to_store(&self, place: Place) -> Option<Arc<str>> {
        let symbol = self.binary.table().at(self.address_of(place.offset.0)?)?;
        let mangled = self.binary.table().name(symbol);
        let name = self.binary.name_of(symbol);
        Some(
            if mangled.starts_with("_Z") || *name == super::demangle(mangled) {
                mangled.into()
            } else {
                name
            },
        )
    }
}
