//! The answers about an address: its location, its inlined calls and its function.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::base::safe;
use crate::model::{BranchKind, Edge, ElfAddress, Module, ModuleKind, Place, RuntimeAddress};

/// All that is known of an address. It prints as `sum+0x19`, and with `{:#}` as
/// `sum+0x19 demo.c:7`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The module that holds it.
    pub module: Arc<Module>,
    /// Its position there.
    pub place: Place,
    /// The address that `objdump` shows, if the module's file was found.
    pub address: Option<ElfAddress>,
    /// Where it lay when it ran.
    pub runtime_address: Option<RuntimeAddress>,
    /// The outer function, demangled.
    pub symbol: Option<Arc<str>>,
    /// That function's name in the symbol table.
    pub mangled: Option<Arc<str>>,
    /// The distance from that symbol's start.
    pub offset: Option<u64>,
    /// The source file of the innermost frame.
    pub file: Option<Arc<str>>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The inlined calls that it is inside, innermost first.
    pub inlined: Vec<Inlined>,
}

/// A call that the compiler replaced by the function's body.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inlined {
    /// The function called, demangled.
    pub function: Arc<str>,
    /// The source file of the call.
    pub call_file: Option<Arc<str>>,
    /// The line of the call.
    pub call_line: Option<u32>,
}

/// A function's name and extent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// Its first instruction, which also tells it from others of the same name.
    pub entry: Place,
    /// Its name, demangled. One that only unwinding tables know is called `sub_` and its address in
    /// hex.
    pub name: Arc<str>,
    /// Its name in the symbol table, if it has one.
    pub mangled: Option<Arc<str>>,
    /// The offsets that it covers in its module: the part with the entry, then any others, such as
    /// `.cold`.
    pub ranges: Vec<Range<u64>>,
}

impl Function {
    /// Whether `place` is in one of its parts.
    pub fn contains(&self, place: Place) -> bool {
        place.module == self.entry.module
            && self
                .ranges
                .iter()
                .any(|range| range.contains(&place.offset.0))
    }

    /// Whether `edge` calls its tail, from code into which its head was inlined.
    pub(crate) fn is_call_past_head(&self, edge: &Edge, kind: BranchKind) -> bool {
        // Without a symbol, the parts are only the stretches that ran.
        let Some((head, others)) = self.ranges.split_first().filter(|_| self.mangled.is_some())
        else {
            return false;
        };
        let is_from_elsewhere = match kind {
            BranchKind::Call => !head.contains(&edge.from.offset.0),
            BranchKind::Jump | BranchKind::Cond => !self.contains(edge.from),
            _ => false,
        };
        is_from_elsewhere && others.iter().any(|part| part.start == edge.to.offset.0)
    }
}

impl Location {
    pub(super) fn unnamed(module: Arc<Module>, place: Place) -> Self {
        Self {
            module,
            place,
            address: None,
            runtime_address: None,
            symbol: None,
            mangled: None,
            offset: None,
            file: None,
            line: None,
            inlined: Vec::new(),
        }
    }

    /// `sum+0x19`; with no symbol `gzip+0x4a20`; with no module the bare address. Not escaped.
    pub fn label(&self) -> String {
        let position = self.address.map_or(self.place.offset.0, u64::from);
        match (&self.symbol, self.offset, self.module.kind) {
            (Some(symbol), None | Some(0), _) => symbol.to_string(),
            (Some(symbol), Some(offset), _) => format!("{symbol}+{offset:#x}"),
            (None, _, ModuleKind::File | ModuleKind::Vdso) => {
                format!("{}+{position:#x}", self.module.name())
            }
            (None, _, ModuleKind::Named) => "[unknown]".into(),
            (None, ..) => self.place.offset.to_string(),
        }
    }

    /// `demo.c:7`: the file without its folder, and the line. Not escaped.
    pub fn source(&self) -> Option<String> {
        Some(short_source(self.file.as_deref()?, self.line))
    }
}

impl Inlined {
    /// The call's place, as [`Location::source`] writes it.
    pub fn call_source(&self) -> Option<String> {
        Some(short_source(self.call_file.as_deref()?, self.call_line))
    }
}

fn short_source(file: &str, line: Option<u32>) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    line.map_or_else(|| name.to_owned(), |line| format!("{name}:{line}"))
}

/// Safe to send to a terminal.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut label = self.label();
        if f.alternate()
            && let Some(source) = self.source()
        {
            label = format!("{label} {source}");
        }
        f.pad(&safe(&label))
    }
}
