use foldhash::HashMap;

use crate::model::{Module, ModuleId, ModuleKind, Modules, Place, StoredSymbol};

/// The made-up size of each function, and so the largest offset.
pub(super) const FUNCTION_SIZE: u64 = 1 << 24;

/// Makes up places for functions that text gives by name alone.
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
        let start = self
            .starts
            .get(name)
            .copied()
            .unwrap_or_else(|| self.add(name));
        Place::new(self.module, start + offset.min(FUNCTION_SIZE - 1))
    }

    fn add(&mut self, name: &str) -> u64 {
        let is_free = |&start: &u64| {
            let taken_by = self.modules.symbol_at(Place::new(self.module, start));
            start != 0 && taken_by.is_none_or(|symbol| *symbol.name == *name)
        };
        let first = u64::from(crc32fast::hash(name.as_bytes())) << 6;
        let start = (first..)
            .map(|slot| slot * FUNCTION_SIZE)
            .find(is_free)
            .unwrap_or(0);
        self.modules.add_symbols(
            self.module,
            [StoredSymbol::new(start..start + FUNCTION_SIZE, name)],
        );
        self.starts.insert(name.into(), start);
        start
    }
}
