//! One shared copy of each path and of each demangled name, since many locations hold the same.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::{HashMap, HashSet};

use crate::symbols::language::Languages;

pub(super) struct Strings {
    languages: Languages,
    paths: Mutex<HashSet<Arc<str>>>,
    /// By symbol.
    names: Mutex<HashMap<Box<[u8]>, Arc<str>>>,
}

impl Strings {
    pub fn new(languages: Languages) -> Self {
        Self {
            languages,
            paths: Mutex::default(),
            names: Mutex::default(),
        }
    }

    pub fn path(&self, path: &str) -> Arc<str> {
        let mut paths = self.paths.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = paths.get(path) {
            return known.clone();
        }
        let path = Arc::<str>::from(path);
        paths.insert(path.clone());
        path
    }

    pub fn demangled(&self, symbol: &[u8]) -> Arc<str> {
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = names.get(symbol) {
            return known.clone();
        }
        let name = Arc::<str>::from(self.languages.demangle(&String::from_utf8_lossy(symbol)));
        names.insert(symbol.into(), name.clone());
        name
    }
}
