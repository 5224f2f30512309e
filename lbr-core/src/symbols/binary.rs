//! One module's file, with its symbols, debug information and unwinding tables.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::dwarf::Dwarf;
use super::eh_frame::EhFrame;
use super::elf::ElfFile;
use super::go_table::GoTable;
use super::parts::{FunctionParts, NamedRange};
use super::table::{Symbol, SymbolTable};
use super::{NamePattern, Search, name};

/// The symbols of a Fortran main program, from gfortran and from flang.
const FORTRAN_PROGRAMS: [&str; 2] = ["MAIN__", "_QQmain"];

/// How much of its hash tells an instance of a Rust function from the others, without DWARF.
const HASH_DIGITS_SHOWN: usize = 6;

/// A module's file with all that describes it, each part read when it is first needed. Addresses
/// are ELF addresses.
pub(crate) struct Binary {
    pub(super) elf: Arc<ElfFile>,
    search: Arc<Search>,
    debug_file: OnceLock<Option<Arc<ElfFile>>>,
    table: OnceLock<SymbolTable>,
    dwarf: OnceLock<Option<Dwarf>>,
    eh_frame: OnceLock<EhFrame>,
    go_table: OnceLock<Option<GoTable>>,
    parts: OnceLock<FunctionParts>,
    /// The starts of the legacy Rust symbols that have several instances, by their stems.
    instances: OnceLock<HashMap<String, Vec<u64>>>,
}

/// A function's names and parts.
pub(super) struct FunctionExtent {
    pub name: Arc<str>,
    pub mangled: Option<Arc<str>>,
    pub ranges: Vec<Range<u64>>,
}

impl Binary {
    pub(super) fn new(elf: ElfFile, search: Arc<Search>) -> Self {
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

    pub(super) fn debug_file(&self) -> Option<&Arc<ElfFile>> {
        let find = || {
            if self.elf.has_section(".debug_info") {
                return None;
            }
            self.search.debug_file(&self.elf).map(Arc::new)
        };
        self.debug_file.get_or_init(find).as_ref()
    }

    pub(super) fn table(&self) -> &SymbolTable {
        let read = |extra: Option<&ElfFile>| SymbolTable::read(&self.elf, extra, self.go_table());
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
            let file = self.debug_file().unwrap_or(&self.elf).clone();
            if !file.has_section(".debug_info") {
                return None;
            }
            let (binary, search) = (self.elf.clone(), self.search.clone());
            Some(Dwarf::new(file, binary, self.table().languages, search))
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
        if let Some(in_source) = in_source
            && let Some(arguments) = in_source.find('<')
        {
            return format!("{name}{}", &in_source[arguments..]).into();
        }
        let hash = &mangled[stem.len() + name::RUST_HASH_MARK.len()..];
        format!("{name}<#{}>", &hash[..HASH_DIGITS_SHOWN]).into()
    }

    /// The symbols of `table` that `pattern` means.
    pub(super) fn symbols_matching<'a>(
        &'a self,
        table: &'a SymbolTable,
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
            for (symbol, mangled) in self.table().iter() {
                let is_piece = !name::wholes(mangled).is_empty();
                if !is_piece && let Some(stem) = name::legacy_rust_stem(mangled) {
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
    pub(super) fn extent(&self, address: u64) -> Option<FunctionExtent> {
        let table = self.table();
        let Some(symbol) = table.at(address) else {
            let range = self.eh_frame().function_at(address)?;
            return Some(FunctionExtent {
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
        Some(FunctionExtent {
            name: self.name_of(symbol),
            mangled: Some(table.name(symbol).into()),
            ranges: parts.ranges(symbol.range.clone()),
        })
    }
}

fn parts(table: &SymbolTable) -> FunctionParts {
    // In Go, `main.cold` is a function of the package `main`.
    let symbols = table
        .iter()
        .filter(|&(_, name)| !(table.languages.go && name == "main"));
    let named = symbols.map(|(symbol, name)| NamedRange {
        range: symbol.range.clone(),
        name,
        source: symbol.local.then_some(symbol.source),
    });
    FunctionParts::find(&named.collect::<Vec<_>>())
}
