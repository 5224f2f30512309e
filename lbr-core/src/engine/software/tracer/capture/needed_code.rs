//! The code for which earlier processes of a program had to stop.
//!
//! A stop costs more than a translation does, and a script runs the same few programs again and
//! again. So when a process first comes to a module, all that its forerunners needed there is
//! translated at once.

use std::collections::{BTreeSet, HashMap};

use crate::model::{ModuleId, Place};

/// Processes that are likely to run the same code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct ProcessKind {
    pub(crate) program: String,
    /// It is a copy, which does not run its program from the start and often soon runs another.
    pub(crate) is_fork: bool,
}

/// A place at which a thread had to stop for a translation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NeededEntry {
    pub(crate) offset: u64,
    /// An indirect branch led there.
    pub(crate) needs_pad: bool,
}

#[derive(Default)]
pub(crate) struct NeededCode(HashMap<ProcessKind, HashMap<ModuleId, BTreeSet<NeededEntry>>>);

impl NeededCode {
    pub(crate) fn add(&mut self, kind: &ProcessKind, place: Place, needs_pad: bool) {
        if !self.0.contains_key(kind) {
            self.0.insert(kind.clone(), HashMap::new());
        }
        let modules = self.0.get_mut(kind).expect("it was just made");
        modules
            .entry(place.module)
            .or_default()
            .insert(NeededEntry {
                offset: place.offset.0,
                needs_pad,
            });
    }

    /// In order of offset.
    pub(crate) fn in_module(
        &self,
        kind: &ProcessKind,
        module: ModuleId,
    ) -> impl Iterator<Item = NeededEntry> + use<'_> {
        let entries = self.0.get(kind).and_then(|modules| modules.get(&module));
        entries.into_iter().flatten().copied()
    }
}
