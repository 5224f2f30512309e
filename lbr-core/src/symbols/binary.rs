use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::dwarf::Dwarf;
use super::eh_frame::EhFrame;
use super::elf::Elf;
use super::table::{Symbol, Table};
use super::{NamePattern, Search, name};

/// A module's file with all that describes it, each part read when it is first needed. Addresses are ELF addresses.
pub(crate) struct Binary {
    pub(super) elf: Arc<Elf>,
    search: Arc<Search>,
    debug_file: OnceLock<Option<Arc<Elf>>>,
    table: OnceLock<Table>,
    dwarf: OnceLock<Option<Dwarf>>,
    eh_frame: OnceLock<EhFrame>,
    cold_parts: OnceLock<Vec<ColdPart>>,
    instances: OnceLock<HashMap<String, Vec<u64>>>,
}

struct ColdPart {
    range: Range<u64>,
    /// The entry of the function that it was moved out of.
    entry: u64,
}

/// A function's names and parts.
pub(super) struct Extent {
    pub name: Arc<str>,
    pub mangled: Option<Arc<str>>,
    pub ranges: Vec<Range<u64>>,
}

impl Binary {
    pub(super) fn new(elf: Elf, search: Arc<Search>) -> Self {
        Self {
            elf: Arc::new(elf),
            search,
            debug_file: OnceLock::new(),
            table: OnceLock::new(),
            dwarf: OnceLock::new(),
            eh_frame: OnceLock::new(),
            cold_parts: OnceLock::new(),
            instances: OnceLock::new(),
        }
    }

    pub(super) fn debug_file(&self) -> Option<&Arc<Elf>> {
        let find = || (!self.elf.has_section(".debug_info")).then(|| self.search.debug_file(&self.elf))?;
        self.debug_file.get_or_init(|| find().map(Arc::new)).as_ref()
    }

    pub(super) fn table(&self) -> &Table {
        self.table.get_or_init(|| match self.debug_file() {
            _ if self.elf.has_section(".symtab") => Table::read(&self.elf, None),
            Some(debug) => Table::read(&self.elf, Some(&**debug)),
            None => Table::read(&self.elf, self.elf.mini_debug_info().as_ref()),
        })
    }

    pub(super) fn dwarf(&self) -> Option<&Dwarf> {
        let open = || {
            let file = self.debug_file().unwrap_or(&self.elf);
            file.has_section(".debug_info").then(|| Dwarf::new(file.clone(), &self.elf, self.search.clone()))
        };
        self.dwarf.get_or_init(open).as_ref()
    }

    pub(super) fn eh_frame(&self) -> &EhFrame {
        self.eh_frame.get_or_init(|| EhFrame::read(&self.elf))
    }

    /// The demangled name. Legacy Rust symbols leave out generic arguments, which are put back where they matter.
    pub(super) fn name_of(&self, symbol: &Symbol) -> Arc<str> {
        let mangled = self.table().name(symbol);
        let name = name::demangle(mangled);
        let Some(stem) = name::legacy_rust_stem(mangled).filter(|stem| self.has_instances(stem)) else {
            return name.into();
        };
        let in_source = self.dwarf().and_then(|dwarf| dwarf.source_name(symbol.range.start));
        match in_source.as_deref().and_then(|source| source.find('<').map(|at| &source[at..])) {
            Some(arguments) => format!("{name}{arguments}").into(),
            None => format!("{name}<#{}>", &mangled[stem.len() + 3..][..6]).into(),
        }
    }

    /// The symbols of `table` that `pattern` means.
    pub(super) fn symbols_matching<'a>(
        &'a self,
        table: &'a Table,
        pattern: &'a NamePattern,
    ) -> impl Iterator<Item = &'a Symbol> {
        let by_instance = move |symbol, mangled| {
            pattern.has_generic_arguments()
                && name::legacy_rust_stem(mangled).is_some()
                && pattern.may_match(mangled)
                && pattern.matches(&self.name_of(symbol))
        };
        let matching =
            table.iter().filter(move |&(symbol, name)| pattern.matches(name) || by_instance(symbol, name));
        matching.map(|(symbol, _)| symbol)
    }

    fn has_instances(&self, stem: &str) -> bool {
        let instances = self.instances.get_or_init(|| {
            let mut instances = HashMap::<_, Vec<_>>::new();
            for (symbol, mangled) in self.table().iter().filter(|(_, name)| name::hot_part(name).is_none()) {
                if let Some(stem) = name::legacy_rust_stem(mangled) {
                    instances.entry(stem.to_owned()).or_default().push(symbol.range.start);
                }
            }
            instances.retain(|_, starts| starts.first() != starts.last());
            instances
        });
        instances.contains_key(stem)
    }

    /// The function that holds `address`.
    pub(super) fn extent(&self, address: u64) -> Option<Extent> {
        let table = self.table();
        let Some(symbol) = table.at(address) else {
            let range = self.eh_frame().function_at(address)?;
            return Some(Extent {
                name: format!("sub_{:x}", range.start).into(),
                mangled: None,
                ranges: vec![range],
            });
        };
        let parts = self.cold_parts.get_or_init(|| cold_parts(table));
        let owner = name::hot_part(table.name(symbol))
            .and_then(|_| parts.iter().find(|part| part.range == symbol.range));
        let symbol = owner.and_then(|part| table.at(part.entry)).unwrap_or(symbol);
        let own = parts[parts.partition_point(|part| part.entry < symbol.range.start)..].iter();
        let own = own.take_while(|part| part.entry == symbol.range.start).map(|part| part.range.clone());
        Some(Extent {
            name: self.name_of(symbol),
            mangled: Some(table.name(symbol).into()),
            ranges: std::iter::once(symbol.range.clone()).chain(own).collect(),
        })
    }
}

/// Sorted by entry.
fn cold_parts(table: &Table) -> Vec<ColdPart> {
    let cold: Vec<_> =
        table.iter().filter_map(|(symbol, name)| Some((symbol, name::hot_part(name)?))).collect();
    let mut owners: HashMap<_, Vec<&Symbol>> = cold.iter().map(|&(_, name)| (name, Vec::new())).collect();
    for (symbol, name) in table.iter().filter(|_| !cold.is_empty()) {
        owners.entry(name).and_modify(|candidates| candidates.push(symbol));
    }
    let mut parts: Vec<_> = cold
        .iter()
        .filter_map(|&(part, name)| {
            // Static functions in several files may share a name.
            let owner = owners[name]
                .iter()
                .max_by_key(|owner| (owner.local && owner.source == part.source, !owner.local))?;
            Some(ColdPart { range: part.range.clone(), entry: owner.range.start })
        })
        .collect();
    parts.sort_by_key(|part| part.entry);
    parts.dedup_by(|a, b| a.range == b.range);
    parts
}
