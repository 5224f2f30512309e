//! One module's code, addressed by [`Place`]: the questions that triggers ask of it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::binary::Binary;
use super::dwarf::LineCopies;
use super::search::SYSTEM_DEBUG_FOLDER;
use super::table::{Symbol, SymbolKind};
use super::{Function, Inlined, NamePattern, name};
use crate::model::{ModuleId, Place, Signature};

/// Bounds the search for a side entrance, which is made for each inlined call.
const MOST_FOLLOWED: usize = 4096;

/// A module's file, and how offsets in the module turn into its addresses.
pub(crate) struct Image {
    pub(super) binary: Arc<Binary>,
    pub(super) module: ModuleId,
    pub(super) kernel_shift: Option<u64>,
}

/// The first instruction of a function that has the wanted name.
pub(crate) struct NamedEntry {
    pub place: Place,
    pub name: Arc<str>,
    pub is_resolver: bool,
    pub is_exported: bool,
    /// A clone for which the compiler dropped or changed parameters.
    pub is_respecified: bool,
}

/// An inlined call of a function that has the wanted name.
pub(crate) struct NamedCopy {
    pub call: Inlined,
    /// Its first instruction, if any code is left of it.
    pub place: Option<Place>,
    /// The optimiser made a way into it that does not pass `place`.
    pub has_side_entrance: bool,
    /// `place` is only where it goes on to the part that was not inlined.
    pub is_past_head: bool,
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

    /// The functions that `pattern` means, without the pieces that are only reached from inside
    /// one.
    pub fn entries(&self, pattern: &NamePattern) -> Vec<NamedEntry> {
        let table = self.binary.table();
        let mut entries = Vec::new();
        for symbol in self.binary.symbols_matching(table, pattern) {
            let mangled = table.name(symbol);
            let (_, suffix) = name::split_clone(mangled);
            // A tail follows the head of its function, which is caught even where it is inlined.
            let is_piece = name::is_fragment(mangled)
                || (name::is_tail(mangled) && (self.has_debug_info() || self.follows_head(symbol)));
            let is_wanted = match symbol.kind {
                SymbolKind::Stub => pattern.spells("@plt"),
                _ => {
                    !is_piece
                        || name::piece_marks(mangled)
                            .any(|mark| pattern.spells(&format!(".{mark}")))
                }
            };
            entries.extend(
                self.place_of(symbol.range.start)
                    .filter(|_| is_wanted)
                    .map(|place| NamedEntry {
                        place,
                        name: self.binary.name_of(symbol),
                        is_resolver: symbol.kind == SymbolKind::Resolver,
                        is_exported: !symbol.local,
                        is_respecified: [".constprop", ".isra", ".part", ".arg", ".specialized"]
                            .iter()
                            .any(|mark| suffix.contains(mark)),
                    }),
            );
        }
        // Of aliases, the best name is the last.
        entries.reverse();
        entries.dedup_by_key(|entry| entry.place);
        entries.reverse();

        // Go's wrappers have the names of the functions that they go on to call.
        if entries.iter().any(|entry| !self.is_go_wrapper(entry.place)) {
            entries.retain(|entry| !self.is_go_wrapper(entry.place));
        }
        entries
    }

    fn is_go_wrapper(&self, entry: Place) -> bool {
        let table = self.binary.go_table().zip(self.address_of(entry.offset.0));
        table.is_some_and(|(table, entry)| table.is_wrapper(entry))
    }

    /// Whether the head of its function goes on to `tail`. GCC may instead have inlined the tail
    /// there again.
    fn follows_head(&self, tail: &Symbol) -> bool {
        let Some(function) = self.binary.extent(tail.range.start) else {
            return false;
        };
        let others = function.ranges.iter().filter(|part| **part != tail.range);
        others
            .flat_map(|part| self.instructions(part))
            .any(|branch| branch.near_branch_target() == tail.range.start)
    }

    fn instructions(&self, code: &Range<u64>) -> impl Iterator<Item = Instruction> {
        let bytes = self
            .binary
            .elf
            .code(code.start, code.end - code.start)
            .unwrap_or_default();
        Decoder::with_ip(64, bytes, code.start, DecoderOptions::NONE).into_iter()
    }

    /// With no debug information, an inlined head shows only by the branch to its tail.
    fn inlined_heads(&self, pattern: &NamePattern) -> Vec<NamedCopy> {
        let table = self.binary.table();
        let mut by_tail = HashMap::new();
        for tail in self.binary.symbols_matching(table, pattern) {
            let name = table.name(tail);
            if name::is_tail(name) && !name::is_fragment(name) && self.follows_head(tail) {
                by_tail.extend(
                    self.binary
                        .extent(tail.range.start)
                        .map(|function| (tail.range.start, function)),
                );
            }
        }
        if by_tail.is_empty() || pattern.spells(".part") {
            return Vec::new();
        }

        let mut copies = Vec::new();
        for branch in table
            .iter()
            .flat_map(|(caller, _)| self.instructions(&caller.range))
        {
            let Some(function) = by_tail.get(&branch.near_branch_target()) else {
                continue;
            };
            // Within the function, a jump is the head's or a loop's, and a call outside the head is
            // recursion.
            let part = function
                .ranges
                .iter()
                .position(|part| part.contains(&branch.ip()));
            if part.is_none_or(|part| part > 0 && branch.is_call_near()) {
                let call = Inlined {
                    function: function.name.clone(),
                    call_file: None,
                    call_line: None,
                };
                let place = self.place_of(branch.ip());
                copies.push(NamedCopy {
                    call,
                    place,
                    has_side_entrance: false,
                    is_past_head: true,
                });
            }
        }
        // A caller may have aliases.
        copies.sort_by_key(|copy| copy.place);
        copies.dedup_by_key(|copy| copy.place);
        copies
    }

    /// The inlined calls of those functions.
    ///
    /// Unless `thorough`, gives up on a name that only reading all debug information could rule
    /// out.
    pub fn inlined_copies(&self, pattern: &NamePattern, thorough: bool) -> Vec<NamedCopy> {
        if !self.has_debug_info() {
            return self.inlined_heads(pattern);
        }
        let dwarf = self
            .binary
            .dwarf()
            .filter(|dwarf| dwarf.mentions(pattern) || (thorough && dwarf.may_hide(pattern)));
        let copies = dwarf
            .into_iter()
            .flat_map(|dwarf| dwarf.inlined_copies(pattern));
        copies
            .map(|copy| NamedCopy {
                call: copy.call,
                place: copy.address.and_then(|address| self.place_of(address)),
                has_side_entrance: copy
                    .address
                    .is_some_and(|start| self.branches_without(start, &copy.ranges).is_some()),
                is_past_head: false,
            })
            .collect()
    }

    /// A branch within `ranges` that their function can reach without passing `start`. Other
    /// instructions do not count, since compilers move those ahead of the call that they belong to.
    fn branches_without(&self, start: u64, ranges: &[Range<u64>]) -> Option<u64> {
        ranges.first()?;
        let parts = self.binary.extent(start)?.ranges;
        let (mut pending, mut seen) = (vec![parts.first()?.start], foldhash::HashSet::default());
        while let Some(address) = pending.pop().filter(|_| seen.len() < MOST_FOLLOWED) {
            if address == start
                || !parts.iter().any(|part| part.contains(&address))
                || !seen.insert(address)
            {
                continue;
            }
            let instruction = Decoder::with_ip(
                64,
                self.binary.elf.code(address, 15)?,
                address,
                DecoderOptions::NONE,
            )
            .decode();
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            let is_inside = ranges.iter().any(|range| range.contains(&address));
            match instruction.flow_control() {
                FlowControl::Next => pending.push(next),
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::ConditionalBranch
                    if is_inside =>
                {
                    return Some(address);
                }
                FlowControl::UnconditionalBranch
                    if is_inside && !parts.iter().any(|part| part.contains(&target)) =>
                {
                    return Some(address);
                }
                // Calls in cold parts seldom return, and what follows one belongs to something
                // else.
                FlowControl::Call | FlowControl::IndirectCall
                    if parts[0].contains(&address) && self.may_return(target) =>
                {
                    pending.push(next)
                }
                FlowControl::ConditionalBranch => pending.extend([next, target]),
                FlowControl::UnconditionalBranch => pending.push(target),
                _ => {}
            }
        }
        None
    }

    fn may_return(&self, callee: u64) -> bool {
        let name = self
            .binary
            .table()
            .at(callee)
            .map_or("", |symbol| self.binary.table().name(symbol));
        ![
            "abort",
            "assert",
            "_fail",
            "exit",
            "fatal",
            "panic",
            "throw",
            "longjmp",
            "Unwind_Resume",
        ]
        .iter()
        .any(|word| name.contains(word))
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

    pub fn signature(&self, entry: Place) -> Option<Signature> {
        self.binary
            .dwarf()?
            .signature(self.address_of(entry.offset.0)?)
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
        let code = self.binary.elf.code(part.start, part.end - part.start)?;
        let mut instructions =
            Decoder::with_ip(64, code, part.start, DecoderOptions::NONE).into_iter();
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
