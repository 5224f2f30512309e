//! Telling the body of an async function or a coroutine by its name.

use super::NamePattern;
use crate::symbols::language::{Languages, Notation};
use crate::symbols::name::split_clone;

/// What clang and GCC add to a coroutine's name for the function that resumes it.
const COROUTINE_SUFFIXES: [&str; 2] = [".resume", ".actor"];

/// What rustc adds for an async function's body, in its legacy and its v0 mangling. A plain closure
/// gets the same.
const CLOSURE_SUFFIXES: [&str; 2] = ["::{{closure}}", "::{closure#0}"];

/// How rustc's debug information, unlike its symbols, starts the name of such a body.
const ASYNC_FN_NAME: &str = "{async_fn#";

/// A symbol that is named like the body of a function that a pattern means.
pub(in crate::symbols) struct LikelyBody {
    /// That function's name, demangled.
    starter: String,
    may_be_a_closure: bool,
}

impl LikelyBody {
    /// Whether it is one, given its name in debug information.
    pub fn is_confirmed_by(&self, source_name: impl FnOnce() -> Option<String>) -> bool {
        !self.may_be_a_closure || source_name().is_some_and(|name| name.starts_with(ASYNC_FN_NAME))
    }

    /// Whether the function that starts it has code, given the functions that have symbols.
    ///
    /// A coroutine's has a frame to allocate, wherever it was inlined. Rust's only fills in a
    /// struct, of which inlining leaves little or nothing.
    pub fn has_starter<'a>(&self, mut functions: impl Iterator<Item = &'a str>) -> bool {
        !self.may_be_a_closure || functions.any(|function| is_instance(function, &self.starter))
    }
}

/// Whether this demangled name is that of an async function's body, or of a closure.
pub(in crate::symbols) fn is_named_like_async_body(name: &str) -> bool {
    CLOSURE_SUFFIXES
        .iter()
        .any(|end| split_clone(name).0.ends_with(end))
}

/// Whether `function` only starts `body`, the body of one of Rust's async functions. Both names
/// are demangled, and the first may lack its scope.
pub(in crate::symbols) fn starts_async_body(function: &str, body: &str) -> bool {
    let body = split_clone(body).0;
    let Some(starter) = CLOSURE_SUFFIXES
        .iter()
        .find_map(|end| body.strip_suffix(end))
    else {
        return false;
    };
    let bare = starter.rsplit("::").next().unwrap_or(starter);
    is_instance(function, starter) || is_instance(function, bare)
}

/// Whether `name` is `function`, or a clone or a generic instance of it.
fn is_instance(name: &str, function: &str) -> bool {
    let rest = split_clone(name).0.strip_prefix(function);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('<'))
}

impl NamePattern {
    /// Looks at `symbol` as the body of an async function or a coroutine that this pattern means.
    pub(in crate::symbols) fn as_body(
        &self,
        symbol: &str,
        languages: Languages,
    ) -> Option<LikelyBody> {
        let is_mangled = symbol.starts_with("_Z") || symbol.starts_with("_R");
        if !is_mangled || !self.may_match(symbol, languages) {
            return None;
        }
        let name = languages.demangle(symbol);
        let name = split_clone(&name).0;
        let without = |suffixes: [&str; 2]| suffixes.iter().find_map(|end| name.strip_suffix(end));

        let closure_of = without(CLOSURE_SUFFIXES);
        let starter = closure_of.or(without(COROUTINE_SUFFIXES))?;
        self.matches_spelled(starter, Notation::Colons)
            .then(|| LikelyBody {
                starter: starter.into(),
                may_be_a_closure: closure_of.is_some(),
            })
    }
}
