//! C++ names, by section 5.1 of the Itanium C++ ABI.
//!
//! The `cpp_demangle` crate reads nearly all. It refuses much of what C++20 added: constrained
//! parameters (`Tk`), requires-expressions (`rq`), modules (`W`) and lambdas with template
//! parameters. The parser here is for those symbols. It is small because it writes only what tells
//! functions apart: return types and constraints are read and dropped, and an expression is written
//! as `…`.

mod expressions;
mod names;
mod node;
mod parser;
mod types;

use parser::CppParser;

use super::BoundedText;

pub(super) fn demangle(symbol: &str) -> Option<String> {
    // A dot begins the name of something made from the function, such as a coroutine's `.resume`.
    let (mangled, suffix) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    let (mangled, suffix) = match suffix.strip_prefix(".Frame") {
        Some(suffix) => (coroutine_of(mangled)?, suffix),
        None => (mangled, suffix),
    };
    Some(by_crate(mangled).or_else(|| by_own_parser(mangled))? + suffix)
}

/// GCC's pieces of a coroutine take a pointer to its frame, whose type is named after the
/// coroutine's symbol: `_Z4tickPZ4tickiE14_Z4ticki.Frame.actor`.
fn coroutine_of(piece: &str) -> Option<&str> {
    let is_whole =
        |&at: &usize| piece[..at].ends_with(&(piece.len() - at + ".Frame".len()).to_string());
    let named_at = piece.match_indices("_Z").map(|(at, _)| at).find(is_whole);
    named_at.map(|at| &piece[at..])
}

fn by_crate(mangled: &str) -> Option<String> {
    let (mut text, options) = (
        BoundedText::default(),
        cpp_demangle::DemangleOptions::new().no_return_type(),
    );
    cpp_demangle::Symbol::new(mangled)
        .ok()?
        .structured_demangle(&mut text, &options)
        .ok()?;
    // A constrained friend is called by its name alone, and a pattern may leave the class out.
    Some(text.0.replace("::friend ", "::"))
}

fn by_own_parser(mangled: &str) -> Option<String> {
    let mut parser = CppParser::new(mangled.strip_prefix("_Z")?);
    let function = parser.encoding()?;
    if parser.peek().is_some() {
        None
    } else {
        function.to_text()
    }
}
