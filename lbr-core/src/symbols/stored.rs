//! Functions by the names that a recording or a kernel's list holds, where no file gives any.

use std::sync::Arc;

use super::parts::{FunctionParts, NamedRange};
use super::{Function, demangle};
use crate::model::{ModuleId, Place, StoredSymbol};

/// One module's names, with the pieces among them given to their functions.
#[derive(Default)]
pub(super) struct StoredNames {
    /// By address.
    symbols: Arc<[StoredSymbol]>,
    parts: FunctionParts,
}

impl StoredNames {
    pub fn new(symbols: Arc<[StoredSymbol]>) -> Self {
        let named: Vec<_> = symbols
            .iter()
            .map(|symbol| NamedRange {
                range: symbol.start..symbol.end,
                name: &symbol.name,
                source: None,
            })
            .collect();
        let parts = FunctionParts::find(&named);
        Self { symbols, parts }
    }

    /// The symbol that covers `offset`.
    pub fn at(&self, offset: u64) -> Option<&StoredSymbol> {
        let after = self
            .symbols
            .partition_point(|symbol| symbol.start <= offset);
        self.symbols[..after]
            .last()
            .filter(|symbol| offset < symbol.end)
    }

    pub fn symbols(&self) -> &[StoredSymbol] {
        &self.symbols
    }

    /// The function that `symbol` is, or is a piece of.
    pub fn function(&self, module: ModuleId, symbol: &StoredSymbol) -> Function {
        let symbol = self
            .parts
            .entry_of(symbol.start)
            .and_then(|entry| self.at(entry))
            .unwrap_or(symbol);
        Function {
            entry: Place::new(module, symbol.start),
            name: demangle(&symbol.name).into(),
            ranges: self.parts.ranges(symbol.start..symbol.end),
            mangled: Some(symbol.name.clone()),
        }
    }
}
