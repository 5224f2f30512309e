//! The functions of a module that a name means, and what each is to that name.

use std::sync::Arc;

use crate::model::Place;
use crate::symbols::image::Image;
use crate::symbols::table::{Symbol, SymbolKind};
use crate::symbols::{NamePattern, name};

/// The suffixes of clones for which a compiler may have dropped or changed parameters.
const RESPECIFYING_MARKS: [&str; 5] = [".constprop", ".isra", ".part", ".arg", ".specialized"];

/// A symbol that has the wanted name.
pub(crate) struct NamedFunction {
    /// Its first instruction.
    pub place: Place,
    pub name: Arc<str>,
    pub role: FunctionRole,
    pub is_exported: bool,
    /// Its registers may not hold the arguments that the source declares.
    pub is_respecified: bool,
}

/// What a symbol is to the function that the source declares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FunctionRole {
    /// Calls arrive here.
    Entry,
    /// The resolver of an ifunc. The name means the function that it returns.
    Resolver,
    /// Code that a call reaches only after its entry, such as `parse.cold`.
    Piece,
    /// The body of an async function or a coroutine, which is entered at each resumption.
    Body {
        /// The function that starts it has code of its own, so a call can be caught there.
        has_starter: bool,
    },
    /// Go's compiler made it, to go on to another function of the same name.
    Wrapper,
}

impl FunctionRole {
    /// Whether arriving here is a call of the function: a hit for `--on`, and one for `calls_to`.
    pub fn starts_a_call(self) -> bool {
        matches!(
            self,
            Self::Entry | Self::Resolver | Self::Body { has_starter: false }
        )
    }
}

impl Image {
    /// The symbols that `pattern` means, in order of address.
    pub fn functions_named(&self, pattern: &NamePattern) -> Vec<NamedFunction> {
        let mut functions = self.own_symbols(pattern);
        let bodies = self.async_bodies(pattern, &functions);
        functions.extend(bodies);
        functions.extend(self.nameless_function(pattern));
        functions.sort_by_key(|function| function.place);
        functions
    }

    fn own_symbols(&self, pattern: &NamePattern) -> Vec<NamedFunction> {
        let wants_stubs = pattern.spells("@plt") || pattern.spells(".plt");
        let mut functions = Vec::<NamedFunction>::new();
        for symbol in self.binary.symbols_matching(self.binary.table(), pattern) {
            if symbol.kind == SymbolKind::Stub && !wants_stubs {
                continue;
            }
            let Some(function) = self.named(symbol, self.role_of(symbol, pattern)) else {
                continue;
            };
            // Of aliases, the best name is the last.
            functions.pop_if(|alias| alias.place == function.place);
            functions.push(function);
        }

        // A wrapper that leads to no other function of the name is all that there is to catch.
        if functions
            .iter()
            .all(|function| function.role == FunctionRole::Wrapper)
        {
            for function in &mut functions {
                function.role = FunctionRole::Entry;
            }
        }
        functions
    }

    fn named(&self, symbol: &Symbol, role: FunctionRole) -> Option<NamedFunction> {
        let (_, suffix) = name::split_clone(self.binary.table().name(symbol));
        Some(NamedFunction {
            place: self.place_of(symbol.range.start)?,
            name: self.binary.name_of(symbol),
            role,
            is_exported: !symbol.local,
            is_respecified: matches!(role, FunctionRole::Body { .. })
                || RESPECIFYING_MARKS.iter().any(|mark| suffix.contains(mark)),
        })
    }

    fn role_of(&self, symbol: &Symbol, pattern: &NamePattern) -> FunctionRole {
        let mangled = self.binary.table().name(symbol);
        // A tail follows the head of its function, which is caught even where it is inlined.
        let is_piece = name::is_fragment(mangled)
            || (name::is_tail(mangled) && (self.has_debug_info() || self.follows_head(symbol)));
        let is_asked_for =
            || name::piece_marks(mangled).any(|mark| pattern.spells(&format!(".{mark}")));
        let go_table = self.binary.go_table();

        if is_piece && !is_asked_for() {
            FunctionRole::Piece
        } else if go_table.is_some_and(|table| table.is_wrapper(symbol.range.start)) {
            FunctionRole::Wrapper
        } else if symbol.kind == SymbolKind::Resolver {
            FunctionRole::Resolver
        } else {
            FunctionRole::Entry
        }
    }

    /// Whether the head of its function goes on to `tail`. GCC may instead have inlined the tail
    /// there again.
    pub(super) fn follows_head(&self, tail: &Symbol) -> bool {
        let Some(function) = self.binary.extent(tail.range.start) else {
            return false;
        };
        let others = function.ranges.iter().filter(|part| **part != tail.range);
        others
            .flat_map(|part| self.instructions(part))
            .any(|branch| branch.near_branch_target() == tail.range.start)
    }

    /// A compiler turns an async function or a coroutine into two: one of that name, which only
    /// sets the state up, and one that holds the source's code.
    fn async_bodies(&self, pattern: &NamePattern, found: &[NamedFunction]) -> Vec<NamedFunction> {
        let table = self.binary.table();
        let mut bodies = Vec::new();
        for (symbol, mangled) in table.iter() {
            let Some(body) = pattern.as_body(mangled, table.languages) else {
                continue;
            };
            let source_name = || self.binary.dwarf()?.source_name(symbol.range.start);
            if name::is_fragment(mangled) || !body.is_confirmed_by(source_name) {
                continue;
            }
            let has_starter = body.has_starter(found.iter().map(|other| &*other.name));
            if let Some(function) = self.named(symbol, FunctionRole::Body { has_starter })
                && found.iter().all(|other| other.place != function.place)
            {
                bodies.push(function);
            }
        }
        bodies
    }

    /// A function that stripping left nameless, which reports call `sub_4a20`.
    fn nameless_function(&self, pattern: &NamePattern) -> Option<NamedFunction> {
        let address = u64::from_str_radix(pattern.to_string().strip_prefix("sub_")?, 16).ok()?;
        let function = self.function_at(address)?;
        if function.mangled.is_some() || !pattern.matches(&function.name) {
            return None;
        }
        Some(NamedFunction {
            place: function.entry,
            name: function.name,
            role: FunctionRole::Entry,
            // Nothing else can have that name, so it is never passed over as private.
            is_exported: true,
            is_respecified: false,
        })
    }
}
