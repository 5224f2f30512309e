//! The inlined copies of the functions that a name means.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Module, ModuleKind, Place};
use crate::symbols::dwarf::InlinedCopy;
use crate::symbols::image::Image;
use crate::symbols::pattern::body::is_named_like_async_body;
use crate::symbols::{Inlined, Location, NamePattern, name};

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
                let is_async = is_named_like_async_body(&copy.call.function);
                let entry = self.likely_entry(start, &copy.ranges, is_async);
                NamedCopy::at(self.place_of(entry), copy.call)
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
}
