//! A module's symbols of code, gathered from all its tables and searched by address.

use std::ops::Range;

use object::{Object, ObjectSymbol, elf};

use super::elf::ElfFile;
use super::go_table::GoTable;
use super::language::Languages;
use super::{name, plt};

/// How far back a lookup goes for a symbol that encloses smaller ones.
const MOST_NESTED: usize = 16;

/// The code symbols of one module, by address.
#[derive(Default)]
pub(super) struct SymbolTable {
    /// By address; of aliases, the best name comes last.
    symbols: Vec<Symbol>,
    names: String,
    pub languages: Languages,
}

#[derive(Debug, Clone)]
pub(super) struct Symbol {
    pub range: Range<u64>,
    pub kind: SymbolKind,
    pub local: bool,
    /// Which source file's local symbols it is among.
    pub source: u32,
    name: Range<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SymbolKind {
    Function,
    /// The resolver of an ifunc.
    Resolver,
    /// A PLT entry.
    Stub,
}

impl SymbolTable {
    /// The symbols of `main`, and of the files that hold what was stripped from it.
    pub fn read<'a>(
        main: &'a ElfFile,
        extra: impl IntoIterator<Item = &'a ElfFile>,
        go: Option<&GoTable>,
    ) -> Self {
        let mut table = Self::default();
        let sections = main.code_sections();
        for elf in std::iter::once(main).chain(extra) {
            table.add_symbols(elf, &sections);
        }
        table.sort();
        if let Some(go) = go {
            table.add_go_functions(go);
        }

        // Our names for PLT entries replace any that the linker gave.
        let stubs = plt::stubs(main, |address| {
            table
                .at(address)
                .map(|symbol| table.name(symbol).to_owned())
        });
        table.symbols.retain(|symbol| {
            !stubs
                .sections
                .iter()
                .any(|plt| plt.contains(&symbol.range.start))
        });
        for (range, name) in stubs.entries {
            table.push(range, &name, SymbolKind::Stub, true, 0);
        }
        table.sort();
        table.size_labels(&sections);
        table
    }

    /// Adds those that have no symbol.
    fn add_go_functions(&mut self, go: &GoTable) {
        self.languages.go = true;
        let missing: Vec<_> = go
            .functions()
            .filter(|(range, _)| self.at(range.start).is_none())
            .collect();
        for (range, name) in missing {
            self.push(range, name, SymbolKind::Function, false, 0);
        }
        self.sort();
    }

    fn add_symbols(&mut self, elf: &ElfFile, sections: &[Range<u64>]) {
        let Some(file) = elf.parse() else { return };
        let mut source = 0;
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let kind = match symbol.elf_symbol().st_type() {
                elf::STT_FUNC | elf::STT_NOTYPE => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Resolver,
                // The local symbols of each source file follow one that names it.
                elf::STT_FILE => {
                    source += 1;
                    continue;
                }
                _ => continue,
            };
            let name = symbol.name_bytes().unwrap_or_default();
            self.languages.notice(name);

            let start = symbol.address();
            if symbol.section_index().is_none()
                || !sections.iter().any(|section| section.contains(&start))
            {
                continue;
            }
            let name = String::from_utf8_lossy(name);
            let name = name::without_version(&name);
            if names_function(name) {
                let range = start..start.saturating_add(symbol.size());
                self.push(range, name, kind, symbol.is_local(), source);
            }
        }
    }

    fn push(&mut self, range: Range<u64>, name: &str, kind: SymbolKind, local: bool, source: u32) {
        let start = self.names.len();
        self.names.push_str(name);
        self.symbols.push(Symbol {
            range,
            kind,
            local,
            source,
            name: start..self.names.len(),
        });
    }

    fn sort(&mut self) {
        let names = &self.names;
        // Of `malloc`, `__libc_malloc` and `__GI___libc_malloc`, people know the first.
        let obscurity = |symbol: &Symbol| {
            let name = &names[symbol.name.clone()];
            let underscores = name.len() - name.trim_start_matches('_').len();
            (
                symbol.range.is_empty(),
                symbol.local,
                underscores,
                name.len(),
                name,
            )
        };
        self.symbols.sort_unstable_by(|a, b| {
            a.range
                .start
                .cmp(&b.range.start)
                .then_with(|| obscurity(b).cmp(&obscurity(a)))
        });

        // One symbol may be listed both as local and as exported, as glibc's `memcpy` is.
        self.symbols.dedup_by(|twin, kept| {
            let is_same =
                twin.range == kept.range && names[twin.name.clone()] == names[kept.name.clone()];
            if is_same {
                kept.local &= twin.local;
            }
            is_same
        });
    }

    /// Lets a label with no size reach to the next symbol, unless it lies inside a function.
    fn size_labels(&mut self, sections: &[Range<u64>]) {
        let mut covered_to = 0;
        let starts: Vec<_> = self
            .symbols
            .iter()
            .map(|symbol| symbol.range.start)
            .collect();
        for symbol in &mut self.symbols {
            let start = symbol.range.start;
            if !symbol.range.is_empty() {
                covered_to = covered_to.max(symbol.range.end);
            } else if start >= covered_to {
                let next = starts.get(starts.partition_point(|&other| other <= start));
                let section = sections.iter().find(|section| section.contains(&start));
                symbol.range.end = section
                    .map_or(start, |section| section.end)
                    .min(*next.unwrap_or(&u64::MAX));
            }
        }
    }

    pub fn at(&self, address: u64) -> Option<&Symbol> {
        let end = self
            .symbols
            .partition_point(|symbol| symbol.range.start <= address);
        self.symbols[..end]
            .iter()
            .rev()
            .take(MOST_NESTED)
            .find(|symbol| symbol.range.contains(&address))
    }

    pub fn name(&self, symbol: &Symbol) -> &str {
        &self.names[symbol.name.clone()]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Symbol, &str)> {
        self.symbols
            .iter()
            .map(|symbol| (symbol, self.name(symbol)))
    }
}

/// Whether a symbol in code is more than a marker.
fn names_function(name: &str) -> bool {
    // Arm marks code and data with `$x` and `$d`; `.L` starts an assembler's own label.
    let is_label = name.starts_with('$') || name.starts_with(".L");
    // OCaml exports labels around each module's code. In a stripped file, one would name all that
    // follows it.
    let is_boundary =
        name.starts_with("caml") && (name.ends_with("code_begin") || name.ends_with("code_end"));
    !(name.is_empty() || is_label || is_boundary)
}
