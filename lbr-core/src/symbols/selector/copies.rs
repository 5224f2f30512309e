//! The inlined copies of the functions that a name means, and where a trigger can catch each.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use iced_x86::{FlowControl, Instruction, Mnemonic};

use crate::model::{Module, ModuleKind, Place};
use crate::symbols::dwarf::InlinedCopy;
use crate::symbols::image::Image;
use crate::symbols::{Inlined, Location, NamePattern, name};

/// Bounds the search for the ways into a copy, which is made for each inlined call.
const MOST_FOLLOWED: usize = 4096;

/// A function with one of these in its name is taken never to return.
const NO_RETURN_WORDS: [&str; 9] = [
    "abort",
    "assert",
    "_fail",
    "exit",
    "fatal",
    "panic",
    "throw",
    "longjmp",
    "Unwind_Resume",
];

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

impl NamedCopy {
    fn at(place: Option<Place>, call: Inlined) -> Self {
        Self {
            call,
            place,
            has_side_entrance: false,
            is_past_head: false,
        }
    }
}

impl Image {
    /// The inlined calls of the functions that `pattern` means.
    ///
    /// Unless `thorough`, gives up on a name that only reading all debug information could rule
    /// out.
    pub fn inlined_copies(&self, pattern: &NamePattern, thorough: bool) -> Vec<NamedCopy> {
        let Some(dwarf) = self.binary.dwarf() else {
            return self.inlined_heads(pattern);
        };
        if !self.may_have_inlined(pattern, thorough) {
            return Vec::new();
        }

        let mut copies = Vec::new();
        for copy in dwarf.inlined_copies(pattern) {
            let Some(start) = copy.address else {
                if !copy.lacks_scope {
                    copies.push(NamedCopy::at(None, copy.call));
                }
                continue;
            };
            if !self.is_in_scope(&copy, pattern) {
                continue;
            }
            copies.push(if copy.is_entry_stated {
                NamedCopy {
                    has_side_entrance: self.has_side_entrance(start, &copy.ranges),
                    ..NamedCopy::at(self.place_of(start), copy.call)
                }
            } else {
                NamedCopy::at(
                    self.place_of(self.likely_entry(start, &copy.ranges)),
                    copy.call,
                )
            });
        }
        copies
    }

    /// With only line tables, rustc calls an inlined `Vec::push` just `push`. Its source file then
    /// stands for its scope, as Rust names files after their modules and often after their types.
    pub(super) fn is_in_scope(&self, copy: &InlinedCopy, pattern: &NamePattern) -> bool {
        !copy.lacks_scope
            || self
                .source_file(copy)
                .is_some_and(|file| pattern.has_scope_of(&file))
    }

    /// The file of the function that was inlined: that of its own code, or of a call in it.
    fn source_file(&self, copy: &InlinedCopy) -> Option<Arc<str>> {
        let place = self.place_of(copy.address?)?;
        let mut location = Location::unnamed(Arc::new(Module::new(ModuleKind::File, "")), place);
        self.binary.dwarf()?.describe(copy.address?, &mut location);

        let mut file = location.file;
        for call in location.inlined {
            if call == copy.call {
                return file;
            }
            file = call.call_file;
        }
        None
    }

    /// A quick test, after which the units of debug information must be read.
    pub(super) fn may_have_inlined(&self, pattern: &NamePattern, thorough: bool) -> bool {
        let dwarf = self.binary.dwarf();
        dwarf.is_some_and(|dwarf| dwarf.mentions(pattern) || (thorough && dwarf.may_hide(pattern)))
    }

    /// With no debug information, an inlined head shows only by the branch to its tail.
    fn inlined_heads(&self, pattern: &NamePattern) -> Vec<NamedCopy> {
        let table = self.binary.table();
        let mut by_tail = HashMap::new();
        for tail in self.binary.symbols_matching(table, pattern) {
            let name = table.name(tail);
            if name::is_tail(name)
                && !name::is_fragment(name)
                && self.follows_head(tail)
                && let Some(function) = self.binary.extent(tail.range.start)
            {
                by_tail.insert(tail.range.start, function);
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
                copies.push(NamedCopy {
                    call: Inlined {
                        function: function.name.clone(),
                        call_file: None,
                        call_line: None,
                    },
                    place: self.place_of(branch.ip()),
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

    /// Whether the function around a copy can reach one of its branches without passing `start`.
    /// Other instructions do not count, since compilers move those ahead of the call that they
    /// belong to.
    fn has_side_entrance(&self, start: u64, copy: &[Range<u64>]) -> bool {
        let Some(function) = self.binary.extent(start).filter(|_| !copy.is_empty()) else {
            return false;
        };
        let is_branch_of_copy = |instruction: &Instruction| {
            let is_branch = match instruction.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::ConditionalBranch => {
                    true
                }
                FlowControl::UnconditionalBranch => {
                    !holds(&function.ranges, instruction.near_branch_target())
                }
                _ => false,
            };
            is_branch && holds(copy, instruction.ip())
        };
        let reached = self.first_reached(&function.ranges, |instruction| {
            instruction.ip() == start || is_branch_of_copy(instruction)
        });
        reached.iter().any(|&address| address != start)
    }

    /// LLVM does not say where a copy is entered. Its lowest address will often do, but may be the
    /// padding before a loop, or code that was laid out ahead of the test that leads to it.
    fn likely_entry(&self, lowest: u64, copy: &[Range<u64>]) -> u64 {
        let Some(function) = self.binary.extent(lowest) else {
            return lowest;
        };
        let entrances = self.first_reached(&function.ranges, |instruction| {
            holds(copy, instruction.ip())
        });
        if entrances.contains(&lowest) {
            return lowest;
        }
        // None is found behind a jump table, or far into a large function.
        let past_padding = || {
            let mut instructions = copy.iter().flat_map(|part| self.instructions(part));
            let first = instructions.find(|instruction| instruction.mnemonic() != Mnemonic::Nop);
            first.map_or(lowest, |instruction| instruction.ip())
        };
        entrances.first().copied().unwrap_or_else(past_padding)
    }

    /// Follows a function's direct branches from its entry, and gives the instructions at which
    /// `is_goal` stopped it.
    fn first_reached(
        &self,
        parts: &[Range<u64>],
        is_goal: impl Fn(&Instruction) -> bool,
    ) -> BTreeSet<u64> {
        let hot_part = &parts[0];
        let mut reached = BTreeSet::new();
        let mut pending = vec![hot_part.start];
        let mut seen = foldhash::HashSet::default();
        while seen.len() < MOST_FOLLOWED
            && let Some(address) = pending.pop()
        {
            if !holds(parts, address) || !seen.insert(address) {
                continue;
            }
            let Some(instruction) = self.instruction(address) else {
                continue;
            };
            if is_goal(&instruction) {
                reached.insert(address);
                continue;
            }

            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next => pending.push(next),
                // Calls in cold parts seldom return, and what follows one belongs to something
                // else.
                FlowControl::Call | FlowControl::IndirectCall
                    if hot_part.contains(&address) && self.may_return(target) =>
                {
                    pending.push(next)
                }
                FlowControl::ConditionalBranch => pending.extend([next, target]),
                FlowControl::UnconditionalBranch => pending.push(target),
                _ => {}
            }
        }
        reached
    }

    fn may_return(&self, callee: u64) -> bool {
        let table = self.binary.table();
        let name = table.at(callee).map_or("", |symbol| table.name(symbol));
        !NO_RETURN_WORDS.iter().any(|word| name.contains(word))
    }
}

fn holds(parts: &[Range<u64>], address: u64) -> bool {
    parts.iter().any(|part| part.contains(&address))
}
