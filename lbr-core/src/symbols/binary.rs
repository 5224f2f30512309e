use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::dwarf::Dwarf;
use super::eh_frame::EhFrame;
use super::elf::Elf;
use super::go_table::GoTable;
use super::parts::{Named, Parts};
use super::table::{Symbol, Table};
use super::{NamePattern, Search, name};

/// The symbols of a Fortran main program, from gfortran and from flang.
const FORTRAN_PROGRAMS: [&str; 2] = ["MAIN__", "_QQmain"];

/// A module's file with all that describes it, each part read when it is first needed. Addresses
/// are ELF addresses.
pub(crate) struct Binary {
    pub(super) elf: Arc<Elf>,
    search: Arc<Search>,
    debug_file: OnceLock<Option<Arc<Elf>>>,
    table: OnceLock<Table>,
    dwarf: OnceLock<Option<Dwarf>>,
    eh_frame: OnceLock<EhFrame>,
    go_table: OnceLock<Option<GoTable>>,
    parts: OnceLock<Parts>,
    instances: OnceLock<HashMap<String, Vec<u64>>>,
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
            go_table: OnceLock::new(),
            parts: OnceLock::new(),
            instances: OnceLock::new(),
        }
    }

    pub(super) fn debug_file(&self) -> Option<&Arc<Elf>> {
        let find =
            || (!self.elf.has_section(".debug_info")).then(|| self.search.debug_file(&self.elf))?;
        self.debug_file
            .get_or_init(|| find().map(Arc::new))
            .as_ref()
    }

    pub(super) fn table(&self) -> &Table {
        let read = |extra: Option<&Elf>| Table::read(&self.elf, extra, self.go_table());
        self.table.get_or_init(|| match self.debug_file() {
            _ if self.elf.has_section(".symtab") => read(None),
            Some(debug) => read(Some(debug)),
            None => read(self.elf.mini_debug_info().as_ref()),
        })
    }

    pub(super) fn go_table(&self) -> Option<&GoTable> {
        self.go_table
            .get_or_init(|| GoTable::read(&self.elf))
            .as_ref()
    }

    pub(super) fn dwarf(&self) -> Option<&Dwarf> {
        let open = || {
            let file = self.debug_file().unwrap_or(&self.elf);
            let new = || {
                Dwarf::new(
                    file.clone(),
                    &self.elf,
                    self.table().languages,
                    self.search.clone(),
                )
            };
            file.has_section(".debug_info").then(new)
        };
        self.dwarf.get_or_init(open).as_ref()
    }

    pub(super) fn eh_frame(&self) -> &EhFrame {
        self.eh_frame.get_or_init(|| EhFrame::read(&self.elf))
    }

    /// The demangled name, with what its symbol leaves out: a legacy Rust symbol its generic
    /// arguments, and a Fortran symbol the name of the program or of a host procedure.
    pub(super) fn name_of(&self, symbol: &Symbol) -> Arc<str> {
        let mangled = self.table().name(symbol);
        if self.lacks_fortran_name(mangled)
            && let Some(name) = self
                .dwarf()
                .and_then(|dwarf| dwarf.scoped_name(symbol.range.start))
        {
            return name.into();
        }
        let name = self.table().languages.demangle(mangled);
        let Some(stem) = name::legacy_rust_stem(mangled).filter(|stem| self.has_instances(stem))
        else {
            return name.into();
        };
        let in_source = self
            .dwarf()
            .and_then(|dwarf| dwarf.source_name(symbol.range.start));
        match in_source
            .as_deref()
            .and_then(|source| source.find('<').map(|at| &source[at..]))
        {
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
        let languages = table.languages;
        let by_full_name = move |symbol, mangled| {
            let is_instance =
                pattern.has_generic_arguments() && name::legacy_rust_stem(mangled).is_some();
            let is_worth_reading = (is_instance || self.lacks_fortran_name(mangled))
                && (pattern.may_match(mangled, languages) || FORTRAN_PROGRAMS.contains(&mangled));
            is_worth_reading && pattern.matches_in_full(&self.name_of(symbol), !is_instance)
        };
        let matching = table.iter().filter(move |&(symbol, name)| {
            pattern.matches_in(name, languages) || by_full_name(symbol, name)
        });
        matching.map(|(symbol, _)| symbol)
    }

    /// gfortran calls a contained procedure `clamp.0`, whatever contains it.
    fn lacks_fortran_name(&self, symbol: &str) -> bool {
        let is_contained = || {
            symbol
                .split_once('.')
                .is_some_and(|(_, number)| name::is_number(number))
        };
        self.table().languages.fortran && (FORTRAN_PROGRAMS.contains(&symbol) || is_contained())
    }

    fn has_instances(&self, stem: &str) -> bool {
        let instances = self.instances.get_or_init(|| {
            let mut instances = HashMap::<_, Vec<_>>::new();
            for (symbol, mangled) in self
                .table()
                .iter()
                .filter(|(_, name)| name::wholes(name).is_empty())
            {
                if let Some(stem) = name::legacy_rust_stem(mangled) {
                    instances
                        .entry(stem.to_owned())
                        .or_default()
                        .push(symbol.range.start);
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
        let parts = self.parts.get_or_init(|| parts(table));
        let symbol = parts
            .entry_of(symbol.range.start)
            .and_then(|entry| table.at(entry))
            .unwrap_or(symbol);
        Some(Extent {
            name: self.name_of(symbol),
            mangled: Some(table.name(symbol).into()),
            ranges: parts.ranges(symbol.range.clone()),
        })
    }
}

fn parts(table: &Table) -> Parts {
    // In Go, `main.cold` is a function of the package `main`.
    let symbols = table
        .iter()
        .filter(|&(_, name)| !(table.languages.go && name == "main"));
    let named = symbols.map(|(symbol, name)| Named {
        range: symbol.range.clone(),
        name,
        source: symbol.local.then_some(symbol.source),
    });
    Parts::find(&named.collect::<Vec<_>>())
}
