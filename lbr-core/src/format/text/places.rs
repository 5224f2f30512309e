//! Finds the module and offset of what `perf script` printed.

use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::entry::{TextEnd, TextSpot, take_hex};
use super::program::GivenProgram;
use super::side_band::SideBand;
use crate::Result;
use crate::base::list;
use crate::format::named::NamedFunctions;
use crate::format::perf::PerfProcesses;
use crate::linux::KERNEL_HALF;
use crate::linux::perf_records::Mmap;
use crate::model::{
    Address, Event, Mapping, Module, ModuleId, ModuleKind, Modules, Place, RuntimeAddress, Sink,
    ThreadId,
};

/// Holds every process's mappings, for text without a pid column. Thanks to ASLR they seldom
/// overlap.
const EVERY_PROCESS: u32 = u32::MAX - 1;
/// Linkers put programs that are not position-independent here or higher, and the kernel puts the
/// rest above 4 GiB.
const LOWEST_PROGRAM: u64 = 0x40_0000;
const LOWEST_LIBRARY: u64 = 1 << 32;
const MOST_IDS_LISTED: usize = 3;

pub(super) struct TextPlaces {
    modules: Modules,
    processes: PerfProcesses,
    /// The process whose addresses are being looked up.
    pid: u32,
    /// The last mapping that held one of them.
    recent: Mapping,
    /// The files that the user named.
    given: Vec<GivenProgram>,
    /// Programs that are always loaded at the same address, and so need no mmap line.
    fixed: Vec<GivenProgram>,
    /// The one of `given` that is position-independent, but whose link-time addresses the text may
    /// hold.
    unplaced: Option<usize>,
    /// Its path, once an address was taken for one of those.
    assumed: Option<PathBuf>,
    has_mmaps: bool,
    builds: HashMap<Box<str>, BuildTarget>,
    dsos: HashMap<Box<str>, Dso>,
    named: HashMap<Box<str>, NamedFunctions>,
}

/// What a build id before an address stands for.
#[derive(Clone, Copy)]
enum BuildTarget {
    /// An index into `given`, and that file's module.
    Given(usize, ModuleId),
    /// No file says where its code lies, so its offsets are the addresses themselves.
    Missing(ModuleId),
}

/// A path in brackets. `brstack` and `brstackoff` look alike, so its first number decides what its
/// numbers are.
#[derive(Clone, Copy)]
struct Dso {
    file: ModuleId,
    /// The module for its numbers, if they are run-time addresses.
    by_address: Option<ModuleId>,
}

impl TextPlaces {
    pub(super) fn new(modules: &Modules, programs: &[PathBuf]) -> Self {
        let given = GivenProgram::open_all(programs);
        Self {
            modules: modules.clone(),
            processes: PerfProcesses::new(modules),
            pid: EVERY_PROCESS,
            recent: Mapping::new(0..0, ModuleId::UNMAPPED, 0),
            fixed: given
                .iter()
                .filter(|program| program.is_fixed)
                .cloned()
                .collect(),
            unplaced: GivenProgram::main_of(&given).filter(|&main| !given[main].is_fixed),
            given,
            assumed: None,
            has_mmaps: false,
            builds: HashMap::default(),
            dsos: HashMap::default(),
            named: HashMap::default(),
        }
    }

    /// Takes a record that may change what addresses mean.
    pub(super) fn follow(&mut self, record: SideBand<'_>) {
        match record {
            SideBand::Mmap(mmap, build_id) => self.mmap(Mmap {
                build_id: build_id.as_deref(),
                ..mmap
            }),
            SideBand::Fork { child, parent } => self.processes.fork(child, Some(parent)),
            SideBand::KernelSymbol(range, name) => {
                self.processes.add_kernel_symbol(range, name.as_bytes())
            }
            SideBand::Lost(_) | SideBand::LostSamples(_) | SideBand::Damaged | SideBand::Other => {}
        }
    }

    fn mmap(&mut self, mmap: Mmap<'_>) {
        let Some(mapping) = self.processes.mmap(&mmap) else {
            return;
        };
        self.processes.map(EVERY_PROCESS, mapping);
        self.has_mmaps = true;
        self.forget_recent();

        // The text now says what lies there, which is better than any assumption.
        self.unplaced = None;
        self.fixed.retain(|program| {
            program.extent().end <= mapping.start.0 || mapping.end.0 <= program.extent().start
        });
    }

    /// Makes `recent` empty, so that the next address is searched for.
    fn forget_recent(&mut self) {
        self.recent.end = self.recent.start;
    }

    /// Tells what had to be assumed, and what got no names.
    pub(super) fn finish(&self, name: &str, sink: &mut dyn Sink) -> Result<()> {
        if let Some(path) = &self.assumed {
            let path = path.display();
            sink.event(Event::Note(&format!(
                "{name} has no mmap lines, so its addresses are taken to be those that objdump \
                 shows for {path}"
            )))?;
        }
        let missing = self
            .builds
            .iter()
            .filter(|(_, build)| matches!(build, BuildTarget::Missing(_)));
        let mut ids: Vec<_> = missing.map(|(id, _)| id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        ids.sort();
        let ids = list(&ids, MOST_IDS_LISTED);
        sink.event(Event::Warning(&format!(
            "no names for the code with build id {ids}; point to it with --binary"
        )))
    }

    /// Whether an mmap or fork line has named this process or thread.
    pub(super) fn knows(&self, id: u32) -> bool {
        self.processes.pid_of(id).is_some() || !self.processes.space(id).mappings().is_empty()
    }

    /// Starts on a sample, and gives its thread. A lone id may be a process's or a thread's.
    pub(super) fn enter(&mut self, id: Option<u32>, tid: Option<u32>) -> Option<ThreadId> {
        let thread = id.map(|id| match tid {
            Some(tid) => ThreadId { pid: id, tid },
            None => ThreadId {
                pid: self.processes.pid_of(id).unwrap_or(id),
                tid: id,
            },
        });
        let mapped =
            thread.filter(|thread| !self.processes.space(thread.pid).mappings().is_empty());
        self.pid = mapped.map_or(EVERY_PROCESS, |thread| thread.pid);
        self.forget_recent();
        thread
    }

    #[inline]
    pub(super) fn end(&mut self, TextEnd { spot, dso }: TextEnd<'_>) -> Address {
        match (spot, dso) {
            (TextSpot::Number(number), None) => self.address(number),
            (TextSpot::Number(number), Some(dso)) => self.number_in(number, dso, false),
            (TextSpot::InBuild(id, number), _) => self.address_in(Some(id), number),
            (TextSpot::Named(name, offset), _) => self.functions(dso).place(name, offset).into(),
            (TextSpot::Unknown, _) => self.functions(dso).unknown().into(),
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
        let is_mapped = locator.locate(address.0).place.module != ModuleId::UNMAPPED;
        self.recent = locator.last_mapping();
        if is_mapped {
            return;
        }

        let unplaced = self.unplaced.map(|index| &self.given[index]);
        let mut end_of_programs = 0;
        for program in self.fixed.iter().chain(unplaced) {
            if let Some(mapping) = program.mapping_at(address, &self.modules) {
                self.recent = mapping;
                if !program.is_fixed && self.assumed.is_none() {
                    self.assumed = Some(program.module.path.clone());
                }
                return;
            }
            end_of_programs = program.extent().end.max(end_of_programs);
        }
        // This spares the search for the next address.
        if !self.has_mmaps && address.0 >= end_of_programs {
            self.recent = Mapping::new(
                end_of_programs..KERNEL_HALF,
                ModuleId::UNMAPPED,
                end_of_programs,
            );
        }
    }

    /// An address that may have a build id before it.
    ///
    /// With one, it is where the linker put the code, unless an mmap line has moved that.
    pub(super) fn address_in(&mut self, build_id: Option<&str>, number: u64) -> Address {
        let Some(id) = build_id else {
            return self.address(number);
        };
        let runtime = RuntimeAddress(number);
        if self.has_mmaps || number >= KERNEL_HALF {
            let mapped = self.processes.locator(Some(self.pid)).locate(number);
            let recorded = self
                .modules
                .get(mapped.place.module)
                .build_id
                .as_ref()
                .map(ToString::to_string);
            if mapped.place.module != ModuleId::UNMAPPED
                && recorded.is_none_or(|known| known.starts_with(id))
            {
                return mapped;
            }
        }

        let build = match self.builds.get(id) {
            Some(&known) => known,
            None => self.add_build(id),
        };
        match build {
            BuildTarget::Given(index, module) => match self.given[index].offset_of(number) {
                Some(offset) => Address::new(Place::new(module, offset), runtime),
                None => Address::unmapped(runtime),
            },
            BuildTarget::Missing(module) => Address::new(Place::new(module, number), runtime),
        }
    }

    fn add_build(&mut self, id: &str) -> BuildTarget {
        let build = match self
            .given
            .iter()
            .position(|program| program.has_build_id(id))
        {
            Some(index) => BuildTarget::Given(index, self.given[index].intern(&self.modules)),
            None => BuildTarget::Missing(
                self.modules
                    .intern(Module::new(ModuleKind::Anonymous, format!("[{id}]"))),
            ),
        };
        self.builds.insert(id.into(), build);
        build
    }

    /// A frame of a call chain, for which perf prints file offsets where it knows the file.
    pub(super) fn frame(&mut self, number: u64, dso: Option<&str>) -> Address {
        match dso {
            Some(dso) => self.number_in(number, dso, true),
            None => self.address(number),
        }
    }

    /// A number that a path in brackets follows. It may be an address or an offset.
    fn number_in(&mut self, number: u64, dso: &str, is_frame: bool) -> Address {
        // Numbers that name their file need no assumption, and a small one may be an offset into
        // any file.
        self.unplaced = None;
        let (path, offset) = split_offset(dso);
        if number >= KERNEL_HALF
            || matches!(path, "[unknown]" | "unknown")
            || path.starts_with("/tmp/perf-")
        {
            return self.address(number);
        }

        // A frame is an offset even where entries are addresses, so it decides nothing for them.
        let dso = match self.dsos.get(path) {
            Some(&known) => known,
            None => self.add_dso(path, number, !is_frame),
        };
        let mapped = self.address(number);
        if mapped.place.module == dso.file {
            return mapped;
        }
        let as_offset = Place::new(dso.file, number).into();
        let Some(by_address) = dso.by_address else {
            return as_offset;
        };
        if is_frame && number < LOWEST_LIBRARY {
            return as_offset;
        }

        // It is a run-time address. A mapping places it, or else the offset that perf printed.
        if mapped.place.module != ModuleId::UNMAPPED {
            return mapped;
        }
        let place = match offset {
            Some(offset) if offset != number => Place::new(dso.file, offset),
            _ => Place::new(by_address, number),
        };
        Address::new(place, RuntimeAddress(number))
    }

    fn add_dso(&mut self, path: &str, first_number: u64, remember: bool) -> Dso {
        let mut module = self.processes.mapped_file(path.as_bytes());
        if module.is_none() && remember {
            module = self.map_fixed(Path::new(path), first_number);
        }
        let file = match module {
            Some(known) => known,
            None => self.processes.module(self.pid, path.as_bytes(), None).0,
        };

        let lowest = if path.contains(".so") {
            LOWEST_LIBRARY
        } else {
            LOWEST_PROGRAM
        };
        let are_addresses =
            first_number >= lowest || self.address(first_number).place.module == file;
        let mut dso = Dso {
            file,
            by_address: None,
        };
        if are_addresses {
            let module = Module::new(ModuleKind::Anonymous, path);
            dso.by_address = Some(self.modules.intern(module));
        }
        if remember {
            let what = if are_addresses {
                "addresses"
            } else {
                "offsets"
            };
            log::debug!("the numbers in {path} are taken for {what}, by {first_number:#x}");
            self.dsos.insert(path.into(), dso);
        }
        dso
    }

    /// Maps the module `path`, if it is a program with fixed addresses. `number` lies in it.
    ///
    /// Its file is the one given with that name, else the one given that has code there, else the
    /// one at `path`.
    fn map_fixed(&mut self, path: &Path, number: u64) -> Option<ModuleId> {
        let by_name = self
            .given
            .iter()
            .find(|program| program.module.path.file_name() == path.file_name());
        let by_address = self
            .given
            .iter()
            .find(|program| program.is_fixed && program.offset_of(number).is_some());
        // Fixed programs share addresses, so only the first can be found by one.
        let by_address =
            by_address.filter(|_| self.dsos.values().all(|dso| !self.is_fixed(dso.file)));
        let mut program = match by_name.or(by_address) {
            Some(program) => program.clone(),
            None => GivenProgram::open(path)?,
        };
        if !program.is_fixed {
            return None;
        }

        program.module.path = path.into();
        let module = program.intern(&self.modules);
        self.fixed.insert(0, program);
        self.forget_recent();
        Some(module)
    }

    fn is_fixed(&self, module: ModuleId) -> bool {
        let module = self.modules.get(module);
        self.fixed.iter().any(|program| program.module == *module)
    }

    fn functions(&mut self, dso: Option<&str>) -> &mut NamedFunctions {
        let name = dso.map_or("[unknown]", |dso| split_offset(dso).0);
        if !self.named.contains_key(name) {
            self.named
                .insert(name.into(), NamedFunctions::new(&self.modules, name));
        }
        self.named.get_mut(name).expect("it was added above")
    }
}

/// The two parts of `path+0x1f`, as `-F dsoff` prints it.
fn split_offset(dso: &str) -> (&str, Option<u64>) {
    if let Some(plus) = memchr::memrchr(b'+', dso.as_bytes())
        && let Some(mut digits) = dso[plus..].strip_prefix("+0x")
        && let Some(offset) = take_hex(&mut digits)
        && digits.is_empty()
    {
        return (&dso[..plus], Some(offset));
    }
    (dso, None)
}
