//! Choosing branches by the names that a programmer knows.

use std::path::Path;

use super::symbols;
use crate::model::Place;
use crate::symbols::NamePattern;

/// Whether a place is in a function that `name` means, or in an inlined copy of one.
pub(super) fn in_function(name: &str) -> impl Fn(Place) -> bool {
    let pattern = NamePattern::new(name);
    move |place| {
        let location = symbols().locate(place);
        let outer = location.mangled.iter().chain(&location.symbol);
        outer
            .chain(location.inlined.iter().map(|inlined| &inlined.function))
            .any(|name| pattern.matches(name))
    }
}

/// Whether a place is the first instruction of a function that `name` means.
pub(super) fn is_entry_of(name: &str) -> impl Fn(Place) -> bool {
    let pattern = NamePattern::new(name);
    move |place| {
        let function = symbols()
            .function_at(place)
            .filter(|function| function.entry == place);
        function.is_some_and(|function| {
            pattern.matches(function.mangled.as_ref().unwrap_or(&function.name))
        })
    }
}

/// Whether a place is on a line of a file whose path ends in `file`, or in a call that was inlined
/// there.
pub(super) fn on_line(file: &str, line: u32) -> impl Fn(Place) -> bool {
    move |place| {
        let location = symbols().locate(place);
        let calls = location
            .inlined
            .iter()
            .map(|inlined| (&inlined.call_file, inlined.call_line));
        calls
            .chain([(&location.file, location.line)])
            .any(|(path, number)| {
                number == Some(line)
                    && path
                        .as_deref()
                        .is_some_and(|path| Path::new(path).ends_with(file))
            })
    }
}
