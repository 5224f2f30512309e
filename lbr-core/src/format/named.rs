//! Made-up places for functions that text gives by name alone.

use foldhash::HashMap;

use crate::model::{Module, ModuleId, ModuleKind, Modules, Place, StoredSymbol};

/// The made-up size of each function, and so the largest offset.
pub(super) const FUNCTION_SIZE: u64 = 1 << 24;
/// Each hash of a name has this many slots, for the names that share it.
const SLOTS_A_HASH: u64 = 64;

/// The functions of one module, each in a slot of [`FUNCTION_SIZE`] bytes.
///
/// A place follows from the name, so that files that were read apart can be added up.
pub(super) struct NamedFunctions {
    modules: Modules,
    module: ModuleId,
    starts: HashMap<Box<str>, u64>,
}

impl NamedFunctions {
    pub(super) fn new(modules: &Modules, module_name: impl Into<std::path::PathBuf>) -> Self {
        let module = modules.intern(Module::new(ModuleKind::Named, module_name));
        Self {
            modules: modules.clone(),
            module,
            starts: HashMap::default(),
        }
    }

    /// The place that stands for all code without a name.
    pub(super) fn unknown(&self) -> Place {
        Place::new(self.module, 0)
    }

    pub(super) fn place(&mut self, name: &str, offset: u64) -> Place {
        let start = match self.starts.get(name) {
            Some(&start) => start,
            None => self.add(name),
        };
        Place::new(self.module, start + offset.min(FUNCTION_SIZE - 1))
    }

    fn add(&mut self, name: &str) -> u64 {
        let mut start = u64::from(crc32fast::hash(name.as_bytes())) * SLOTS_A_HASH * FUNCTION_SIZE;
        while !self.is_free_for(name, start) {
            start += FUNCTION_SIZE;
        }
        let symbol = StoredSymbol::new(start..start + FUNCTION_SIZE, name);
        self.modules.add_symbols(self.module, [symbol]);
        self.starts.insert(name.into(), start);
        start
    }

    /// The first slot is that of [`unknown`](Self::unknown).
    fn is_free_for(&self, name: &str, start: u64) -> bool {
        let taken_by = self.modules.symbol_at(Place::new(self.module, start));
        start != 0 && taken_by.is_none_or(|symbol| *symbol.name == *name)
    }
}
