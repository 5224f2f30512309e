//! Finds the module and offset of what `perf script` printed.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use object::{Object, ObjectSegment};

use super::entry::{End, Spot, take_hex};
use crate::format::named::NamedFunctions;
use crate::format::perf::{Mmap, Processes};
use crate::model::{
    Address, AddressSpace, BuildId, Mapping, Module, ModuleId, ModuleKind, Modules, Place, RuntimeAddress,
    ThreadId,
};

/// Holds every process's mappings, for text without a pid column. Thanks to ASLR they seldom overlap.
const EVERY_PROCESS: u32 = u32::MAX - 1;
/// Linkers put programs that are not position-independent here or higher, and the kernel puts the rest above 4 GiB.
const LOWEST_PROGRAM: u64 = 0x40_0000;
const LOWEST_LIBRARY: u64 = 1 << 32;

pub(super) struct Places {
    modules: Modules,
    processes: Processes,
    /// The process whose addresses are being looked up.
    pid: u32,
    /// The last mapping that held one of them.
    recent: Mapping,
    /// The code of programs that are always loaded at the same address, and so need no mmap line.
    fixed: AddressSpace,
    has_mmaps: bool,
    programs: Vec<PathBuf>,
    dsos: HashMap<Box<str>, Dso>,
    named: HashMap<Box<str>, NamedFunctions>,
}

/// A path in brackets. `brstack` and `brstackoff` look alike, so its first number decides what its numbers are.
#[derive(Clone, Copy)]
struct Dso {
    file: ModuleId,
    /// The module for its numbers, if they are run-time addresses.
    by_address: Option<ModuleId>,
}

impl Places {
    pub(super) fn new(modules: &Modules, programs: &[PathBuf]) -> Self {
        let mut places = Self {
            modules: modules.clone(),
            processes: Processes::new(modules),
            pid: EVERY_PROCESS,
            recent: Mapping::new(0..0, ModuleId::UNMAPPED, 0),
            fixed: AddressSpace::default(),
            has_mmaps: false,
            programs: programs.to_vec(),
            dsos: HashMap::default(),
            named: HashMap::default(),
        };
        for program in programs {
            places.map_fixed(program, program);
        }
        places
    }

    pub(super) fn mmap(&mut self, mmap: Mmap<'_>) {
        if let Some(mapping) = self.processes.mmap(&mmap) {
            self.processes.map(EVERY_PROCESS, mapping);
            self.has_mmaps = true;
        }
    }

    pub(super) fn fork(&mut self, child: ThreadId, parent: ThreadId) {
        self.processes.fork(child, Some(parent));
    }

    /// Starts on a sample, and gives its thread. A lone id may be a process's or a thread's.
    pub(super) fn enter(&mut self, id: Option<u32>, tid: Option<u32>) -> Option<ThreadId> {
        let thread = id.map(|id| match tid {
            Some(tid) => ThreadId { pid: id, tid },
            None => ThreadId { pid: self.processes.pid_of(id).unwrap_or(id), tid: id },
        });
        let mapped = thread.filter(|thread| !self.processes.space(thread.pid).mappings().is_empty());
        self.pid = mapped.map_or(EVERY_PROCESS, |thread| thread.pid);
        self.recent.end = self.recent.start;
        thread
    }

    #[inline]
    pub(super) fn end(&mut self, End { spot, dso }: End<'_>) -> Address {
        match (spot, dso) {
            (Spot::Number(number), None) => self.address(number),
            (Spot::Number(number), Some(dso)) => self.number_in(number, dso, false),
            (Spot::Named(name, offset), _) => self.functions(dso).place(name, offset).into(),
            (Spot::Unknown, _) => self.functions(dso).unknown().into(),
        }
    }

    #[inline(always)]
    pub(super) fn address(&mut self, address: u64) -> Address {
        let address = RuntimeAddress(address);
        if !self.recent.contains(address) {
            self.search(address);
        }
        self.recent.locate(address)
    }

    /// Makes `recent` a mapping that locates `address`.
    #[cold]
    fn search(&mut self, address: RuntimeAddress) {
        let mut locator = self.processes.locator(Some(self.pid));
        let is_unmapped = locator.locate(address.0).place.module == ModuleId::UNMAPPED;
        let fixed = self.fixed.mapping_at(address).filter(|_| is_unmapped);
        self.recent = fixed.copied().unwrap_or(locator.last_mapping());
        if is_unmapped && !self.has_mmaps && self.fixed.mappings().is_empty() {
            self.recent = Mapping::new(0..1 << 63, ModuleId::UNMAPPED, 0);
        }
    }

    /// A frame of a call chain, for which perf prints file offsets where it knows the file.
    pub(super) fn frame(&mut self, number: u64, dso: Option<&str>) -> Address {
        match dso {
            Some(dso) => self.number_in(number, dso, true),
            None => self.address(number),
        }
    }

    fn number_in(&mut self, number: u64, dso: &str, is_frame: bool) -> Address {
        let (path, offset) = split_offset(dso);
        if number >> 63 == 1 || matches!(path, "[unknown]" | "unknown") || path.starts_with("/tmp/perf-") {
            return self.address(number);
        }
        let known = self.dsos.get(path).copied();
        let dso = known.unwrap_or_else(|| self.add_dso(path, number, !is_frame));
        let (mapped, runtime) = (self.address(number), RuntimeAddress(number));
        match (dso.by_address, offset) {
            _ if mapped.place.module == dso.file => mapped,
            (None, _) => Place::new(dso.file, number).into(),
            (Some(_), _) if is_frame && number < LOWEST_LIBRARY => Place::new(dso.file, number).into(),
            (Some(_), _) if mapped.place.module != ModuleId::UNMAPPED => mapped,
            (Some(_), Some(offset)) if offset != number => {
                Address::new(Place::new(dso.file, offset), runtime)
            }
            (Some(module), _) => Address::new(Place::new(module, number), runtime),
        }
    }

    fn add_dso(&mut self, path: &str, first_number: u64, remember: bool) -> Dso {
        let given = self.programs.iter().find(|program| program.file_name() == Path::new(path).file_name());
        let file = given.cloned().unwrap_or_else(|| path.into());
        let module = self.processes.mapped_file(path.as_bytes());
        let module = module.or_else(|| remember.then(|| self.map_fixed(&file, Path::new(path)))?);
        let file = module.unwrap_or_else(|| self.processes.module(self.pid, path.as_bytes(), None).0);
        let lowest = if path.contains(".so") { LOWEST_LIBRARY } else { LOWEST_PROGRAM };
        let are_addresses = first_number >= lowest || self.address(first_number).place.module == file;
        let by_address = are_addresses.then(|| self.modules.intern(Module::new(ModuleKind::Anonymous, path)));
        let dso = Dso { file, by_address };
        if remember {
            self.dsos.insert(path.into(), dso);
        }
        dso
    }

    /// Maps `file` as the module `path`, if it is a program with fixed addresses.
    fn map_fixed(&mut self, file: &Path, path: &Path) -> Option<ModuleId> {
        let file = file.is_file().then(|| std::fs::File::open(file).ok())??;
        let data = object::ReadCache::new(file);
        let elf =
            object::File::parse(&data).ok().filter(|elf| elf.kind() == object::ObjectKind::Executable)?;
        let mut module = Module::new(ModuleKind::File, path);
        module.build_id = elf.build_id().ok().flatten().map(|id| BuildId(id.to_vec()));
        let module = self.modules.intern(module);
        self.recent.end = self.recent.start;
        for segment in elf.segments() {
            let (start, (offset, size)) = (segment.address(), segment.file_range());
            self.fixed.map(Mapping::new(start..start.saturating_add(size), module, offset));
        }
        Some(module)
    }

    fn functions(&mut self, dso: Option<&str>) -> &mut NamedFunctions {
        let name = dso.map_or("[unknown]", |dso| split_offset(dso).0);
        if !self.named.contains_key(name) {
            self.named.insert(name.into(), NamedFunctions::new(&self.modules, name));
        }
        self.named.get_mut(name).expect("it was added above")
    }
}

/// The two parts of `path+0x1f`, as `-F dsoff` prints it.
fn split_offset(dso: &str) -> (&str, Option<u64>) {
    let split = memchr::memrchr(b'+', dso.as_bytes()).and_then(|plus| {
        let mut digits = dso[plus..].strip_prefix("+0x")?;
        Some((&dso[..plus], Some(take_hex(&mut digits).filter(|_| digits.is_empty())?)))
    });
    split.unwrap_or((dso, None))
}
