//! Symbols as their languages spell them, with a file for each language.
//!
//! Most manglings can be told from a symbol alone. Others look like C: `geo__area` is Ada's
//! `geo.area` only in a file that holds Ada. [`Languages`] notes which of those a file holds, by
//! the symbols of their run-time libraries.

mod ada;
mod cpp;
mod d;
mod fortran;
mod gccgo;
mod objc;
mod ocaml;
mod pascal;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::{self, Write};

use super::name::{is_number, legacy_rust_stem, split_clone};

/// Longer names are left mangled, since they can expand without bound.
const LONGEST: usize = 16 * 1024;
const LONGEST_SPELLING: usize = 4 * LONGEST;

/// What follows the dot in the name of a function that a C compiler made to go with another.
const COMPANIONS: &[&str] = &[
    "resolver", "ifunc", "default", "resume", "destroy", "cleanup", "actor",
];

/// A symbol as its source spells it, if the symbol alone tells its language; any other name as it
/// is.
///
/// That covers C++, Rust, D, OCaml, Free Pascal and Fortran's modules. A
/// [`Symbolizer`](super::Symbolizer) sees the whole file, and knows more.
///
/// ```
/// use lbr_core::symbols::demangle;
/// assert_eq!(demangle("_ZN4Tree6insertEi.cold"), "Tree::insert(int).cold");
/// assert_eq!(demangle("_ZN3app5parse17h0123456789abcdefE"), "app::parse");
/// assert_eq!(demangle("__grid_MOD_relax"), "grid::relax");
/// ```
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    Languages::default().demangle(symbol)
}

/// The languages in a file that bear on how its symbols are read or matched.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Languages {
    pub ada: bool,
    pub fortran: bool,
    pub gccgo: bool,
    pub go: bool,
    pub objc: bool,
    pub pascal: bool,
}

/// How a language writes a function's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Notation {
    /// `app::json::parse`: C, C++ and Rust.
    Colons,
    /// The same in any case: Fortran.
    CaselessColons,
    /// `json.Parse`: Go, D and OCaml.
    Dots,
    /// The same in any case: Ada and Pascal.
    CaselessDots,
    /// `-[Tree insert:at:]`: Objective-C.
    Selector,
}

impl Languages {
    /// Takes note of a symbol that the file defines or imports. It sees them all, so it looks only
    /// at their starts.
    pub fn notice(&mut self, symbol: &[u8]) {
        let starts = |prefix: &str| symbol.starts_with(prefix.as_bytes());
        let holds = |mark: &str| memchr::memmem::find(symbol, mark.as_bytes()).is_some();
        match symbol {
            [b'_', b'Z' | b'R', ..] => {}
            [b'_', ..] => {
                self.ada |= starts("__gnat_");
                self.fortran |=
                    starts("_gfortran_") || starts("_QM") || starts("_QP") || holds("_MOD_");
                self.gccgo |= starts("__go_");
                self.objc |= starts("__objc_");
            }
            [b'A'..=b'Z', ..] => self.pascal |= holds("_$$_"),
            _ => self.go |= starts("runtime."),
        }
    }

    /// Whether a name may be written in another case than its symbol has.
    pub fn ignore_case(self) -> bool {
        self.ada || self.fortran || self.pascal
    }

    /// The symbol as its source spells it, with any clone's suffix.
    pub fn demangle(self, symbol: &str) -> Cow<'_, str> {
        self.spell(symbol).0
    }

    /// The same, and the notation that it is in.
    pub fn spell(self, symbol: &str) -> (Cow<'_, str>, Notation) {
        let (base, mut suffix) = symbol
            .strip_suffix("@plt")
            .map_or_else(|| split_clone(symbol), |base| (base, "@plt"));
        let Some((name, notation)) = self.decode(base) else {
            let notation = if self.has_dotted_scopes(base) {
                Notation::Dots
            } else {
                Notation::Colons
            };
            return (symbol.into(), notation);
        };

        // The number after `.llvm.` only keeps the linker's names apart, as does that of a nested
        // function in Ada.
        suffix = suffix.split(".llvm.").next().unwrap_or_default();
        if notation == Notation::CaselessDots && suffix.strip_prefix('.').is_some_and(is_number) {
            suffix = "";
        }
        ((name + suffix).into(), notation)
    }

    fn decode(self, symbol: &str) -> Option<(String, Notation)> {
        if symbol.len() > LONGEST {
            return None;
        }
        if symbol.starts_with("_R") || legacy_rust_stem(symbol).is_some() {
            return Some((rust(symbol)?, Notation::Colons));
        }
        if symbol.starts_with("_Z") {
            return Some((cpp::demangle(symbol)?, Notation::Colons));
        }

        type Decoder = fn(&str) -> Option<String>;
        let decoders: [(bool, Decoder, Notation); 8] = [
            (true, d::demangle, Notation::Dots),
            (true, ocaml::demangle, Notation::Dots),
            (true, pascal::demangle, Notation::CaselessDots),
            (true, fortran::demangle, Notation::CaselessColons),
            (self.objc, objc::demangle, Notation::Selector),
            (self.gccgo, gccgo::demangle, Notation::Dots),
            (self.ada, ada::demangle, Notation::CaselessDots),
            (self.fortran, fortran::external, Notation::CaselessColons),
        ];
        let mut possible = decoders
            .into_iter()
            .filter(|&(is_possible, ..)| is_possible);
        possible.find_map(|(_, decode, notation)| Some((decode(symbol)?, notation)))
    }

    /// For a name that needs no decoding, such as Go's, a JIT's, or one that a recording stored.
    fn has_dotted_scopes(self, name: &str) -> bool {
        match name.split_once('.') {
            Some((_, rest)) => !name.contains("::") && (self.go || !COMPANIONS.contains(&rest)),
            None => false,
        }
    }
}

fn rust(symbol: &str) -> Option<String> {
    let mut text = BoundedText::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(text.0)
}

/// A string that refuses to grow past [`LONGEST_SPELLING`].
#[derive(Default)]
struct BoundedText(String);

impl Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_SPELLING {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }
}
