//! The running kernel's names. Of some 200,000, a capture needs a few, so the list is searched as
//! text.

use std::collections::HashSet;
use std::fs;

use memchr::{memchr, memmem, memrchr};

use crate::model::{
    Address, BuildId, Module, ModuleId, ModuleKind, Modules, Place, RuntimeAddress, StoredSymbol,
};
use crate::symbols::NamePattern;
use crate::{Error, ErrorKind, Result};

/// What lies further than this past the last name of a module is not part of that function.
const LONGEST_FUNCTION: u64 = 256 << 10;
/// The names of generated code are followed by more of it, which may have none.
const LONGEST_GENERATED: u64 = 4 << 10;

/// One line: `ffffffff81000000 T name`, and perhaps a tab and `[module]`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Symbol<'a> {
    pub address: u64,
    pub name: &'a str,
    pub module: Option<&'a str>,
    is_code: bool,
}

impl<'a> Symbol<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (name, module) = line
            .get(19..)?
            .split_once('\t')
            .map_or((&line[19..], None), |(name, module)| (name, Some(module)));
        Some(Self {
            address: u64::from_str_radix(line.get(..16)?, 16).ok()?,
            is_code: matches!(line.get(17..18)?, "t" | "T" | "w" | "W"),
            module: module.map(|module| module.trim_matches(['[', ']'])),
            name,
        })
    }

    /// Whether callers enter here, as opposed to padding or a part that the compiler split off.
    fn is_function(&self) -> bool {
        self.is_code
            && !["__pfx_", "__cfi_"]
                .iter()
                .any(|padding| self.name.starts_with(padding))
            && !self.name.contains(".cold")
    }
}

pub(super) struct Kallsyms {
    text: String,
    /// The kernel's own lines, which are in address order, end here.
    sorted_end: usize,
    /// The addresses and positions of the other lines, in address order.
    others: Vec<(u64, usize)>,
}

impl Kallsyms {
    pub fn read() -> Result<Self> {
        let list = Self::new(
            fs::read_to_string("/proc/kallsyms")
                .map_err(|error| Error::io("read /proc/kallsyms", error))?,
        );
        if list.named("_stext").is_none_or(|start| start.address == 0) {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "/proc/kallsyms hides the kernel's addresses",
            )
            .with_remedy(
                "run lbr as root, and if that is not enough, `sudo sysctl kernel.kptr_restrict=1`",
            ));
        }
        Ok(list)
    }

    fn new(text: String) -> Self {
        let mut list = Self {
            sorted_end: text.len(),
            text,
            others: Vec::new(),
        };
        if let Some(tab) = memchr(b'\t', list.text.as_bytes()) {
            list.sorted_end = list.line_around(tab).start;
        }
        let tabs = memchr::memchr_iter(b'\t', list.text.as_bytes());
        list.others = tabs
            .filter_map(|tab| Some((list.symbol_around(tab)?.address, tab)))
            .collect();
        list.others.sort_unstable();
        list
    }

    fn line_around(&self, at: usize) -> std::ops::Range<usize> {
        let (before, after) = self.text.as_bytes().split_at(at);
        memrchr(b'\n', before).map_or(0, |end| end + 1)
            ..at + memchr(b'\n', after).unwrap_or(after.len())
    }

    fn symbol_around(&self, at: usize) -> Option<Symbol<'_>> {
        Symbol::parse(&self.text[self.line_around(at)])
    }

    fn containing<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Symbol<'a>> {
        memmem::find_iter(self.text.as_bytes(), text).filter_map(|at| self.symbol_around(at))
    }

    pub fn named<'a>(&'a self, name: &'a str) -> Option<Symbol<'a>> {
        self.containing(name).find(|symbol| symbol.name == name)
    }

    /// The functions that a name or glob means, in address order.
    pub fn functions<'a>(&'a self, wanted: &'a str) -> Vec<Symbol<'a>> {
        let pattern = NamePattern::new(wanted);
        let literal = wanted
            .split(['*', '?'])
            .max_by_key(|part| part.len())
            .filter(|part| !part.is_empty());
        let candidates = self
            .containing(literal.unwrap_or("\n"))
            .filter(Symbol::is_function);
        let is_meant = |symbol: &Symbol<'_>| {
            symbol.name == wanted || pattern.matches(symbol.name) && !symbol.name.contains(".part.")
        };
        let mut found: Vec<_> = candidates.filter(is_meant).collect();
        found.sort_by_key(|symbol| symbol.address);
        found.dedup_by_key(|symbol| symbol.address);
        found
    }

    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.text
            .lines()
            .filter_map(Symbol::parse)
            .filter(Symbol::is_function)
            .map(|symbol| symbol.name)
    }

    /// The last symbol at or below `address` and the first above it, among the kernel's own.
    fn neighbours_in_kernel(&self, address: u64) -> [Option<Symbol<'_>>; 2] {
        let (mut low, mut high, mut found) = (0, self.sorted_end, [None; 2]);
        while low < high {
            let line = self.line_around(low.midpoint(high));
            match Symbol::parse(&self.text[line.clone()]) {
                Some(symbol) if symbol.address > address => {
                    (high, found[1]) = (line.start, Some(symbol))
                }
                symbol => (low, found[0]) = (line.end + 1, symbol),
            }
        }
        found
    }

    fn covering(&self, address: u64) -> Option<StoredSymbol> {
        let above = self.others.partition_point(|other| other.0 <= address);
        let other = |index: usize| self.symbol_around(self.others.get(index)?.1);
        let [own_below, own_above] = self.neighbours_in_kernel(address);
        let symbol = own_below
            .into_iter()
            .chain(above.checked_sub(1).and_then(other))
            .max_by_key(|symbol| symbol.address)?;
        let is_generated = symbol
            .module
            .is_some_and(|module| module.starts_with("__builtin__"));
        let limit = symbol.address.saturating_add(if is_generated {
            LONGEST_GENERATED
        } else {
            LONGEST_FUNCTION
        });
        let end = own_above
            .into_iter()
            .chain(other(above))
            .map(|next| next.address)
            .fold(limit, u64::min);
        (symbol.is_code && address < end)
            .then(|| StoredSymbol::new(symbol.address..end, symbol.name))
    }
}

/// Stores the names of the kernel addresses that a recording refers to, so that it opens on another
/// machine.
pub(super) struct KernelNames {
    pub list: Kallsyms,
    modules: Modules,
    module: ModuleId,
    seen: HashSet<u64, foldhash::fast::RandomState>,
}

impl KernelNames {
    pub fn new(modules: &Modules) -> Result<Self> {
        let list = Kallsyms::read()?;
        let module = modules.intern(Module {
            build_id: kernel_build_id(),
            ..Module::new(ModuleKind::Kernel, "[kernel]")
        });
        // It covers nothing, and tells how far KASLR moved the kernel from where vmlinux has it.
        let marker = list
            .named("_text")
            .map(|text| StoredSymbol::new(text.address..text.address, "_text"));
        modules.add_symbols(module, marker);
        Ok(Self {
            list,
            modules: modules.clone(),
            module,
            seen: HashSet::default(),
        })
    }

    pub fn locate(&mut self, address: u64) -> Address {
        if self.seen.insert(address) {
            self.modules
                .add_symbols(self.module, self.list.covering(address));
        }
        Address::new(Place::new(self.module, address), RuntimeAddress(address))
    }
}

pub(super) fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}

pub(super) fn kernel_build_id() -> Option<BuildId> {
    use object::read::elf::NoteIterator;
    let (notes, endian) = (fs::read("/sys/kernel/notes").ok()?, object::LittleEndian);
    let mut notes = NoteIterator::<object::elf::FileHeader64<_>>::new(endian, 4, &notes)
        .ok()?
        .map_while(|note| note.ok());
    let note = notes.find(|note| {
        note.name() == b"GNU" && note.n_type(endian) == object::elf::NT_GNU_BUILD_ID
    })?;
    Some(BuildId(note.desc().to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "\
ffffffff81000000 T _text
ffffffff81000010 T __pfx_open
ffffffff81000020 T open
ffffffff81000080 t open.cold
ffffffff810000a0 t open_at.isra.0
ffffffff82000000 D data
ffffffffc0002000 t open\t[ext4]
ffffffffc0001000 t bpf_prog_0123_lbr\t[bpf]
";

    #[test]
    fn addresses_find_their_function_in_the_kernel_and_in_modules() {
        let list = Kallsyms::new(LIST.into());
        let name = |address| {
            list.covering(address)
                .map(|symbol| (symbol.name.to_string(), symbol.end - symbol.start))
        };
        assert_eq!(name(0xffffffff81000020), Some(("open".into(), 0x60)));
        assert_eq!(name(0xffffffff8100009f), Some(("open.cold".into(), 0x20)));
        assert_eq!(
            name(0xffffffffc0001004),
            Some(("bpf_prog_0123_lbr".into(), 0x1000))
        );
        assert_eq!(
            [0x1000, 0xffffffff82000008, 0xffffffffd0000000].map(name),
            [None, None, None]
        );
    }

    #[test]
    fn a_name_means_its_clones_and_not_its_padding_or_cold_part() {
        let list = Kallsyms::new(LIST.into());
        let found = |name| {
            list.functions(name)
                .iter()
                .map(|symbol| (symbol.name, symbol.module))
                .collect::<Vec<_>>()
        };
        assert_eq!(found("open"), [("open", None), ("open", Some("ext4"))]);
        assert_eq!(found("open_at"), [("open_at.isra.0", None)]);
        assert_eq!(found("*pen*").len(), 3);
    }
}
