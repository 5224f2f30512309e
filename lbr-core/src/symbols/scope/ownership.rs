//! Tells a program's own code from that of the system and of its language.

use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use object::Object;

use super::SourceFrame;
use crate::model::{Module, ModuleId, ModuleKind, Place};
use crate::symbols::{Function, Location, NamePattern, Symbolizer};

const SYSTEM_FOLDERS: [&str; 5] = [
    "/lib/",
    "/lib64/",
    "/usr/lib/",
    "/usr/lib64/",
    "/nix/store/",
];

/// How the names of runtime libraries begin, wherever they lie.
const RUNTIME_LIBRARIES: &str = "ld- libc.so libc-2 libm.so libpthread libdl.so librt.so libstdc++ \
    libc++ libgcc_s libunwind libstd- libgomp libgfortran libasan libubsan libtsan libstdbuf";

/// The paths of the source files of standard libraries hold one of these.
const STANDARD_SOURCES: [&str; 9] = [
    "/rustc/",
    "/rust/deps/",
    "/lib/rustlib/",
    "/usr/src/rustc-",
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/libstdc++-v3/",
];

/// How the names of their functions begin, for code that has no source lines.
const STANDARD_NAMES: &str = "std:: core:: alloc:: hashbrown:: panic_unwind:: __rust rust_ \
    __gnu_cxx:: __cxa_ __cxx __gxx_ _Unwind_ __libc_ __x86_ __do_global_ _dl_";
const START_UP_CODE: &str =
    "_start _init _fini frame_dummy register_tm_clones deregister_tm_clones";

/// The first parts of the paths of Go's standard packages.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database \
    debug embed encoding errors expvar flag fmt go hash html image index internal io iter log maps \
    math mime net os path plugin reflect regexp runtime slices sort strconv strings sync syscall \
    testing text time type unicode unique vendor";

#[derive(Clone, Copy, Default)]
struct OwnModule {
    /// In a static program, the address from which the C library's code lies. The linker takes the
    /// program's own files first, and then what `_start` calls.
    library_start: Option<u64>,
    /// Its entry point, which has no name in a stripped program.
    start: Option<Place>,
    has_lines: bool,
    is_go: bool,
}

/// What has been found out about each module. It is `None` for one that is not the program's.
#[derive(Default)]
pub(super) struct Ownership(Mutex<HashMap<ModuleId, Option<OwnModule>>>);

impl Ownership {
    pub fn has_module(&self, symbols: &Symbolizer, id: ModuleId) -> bool {
        self.module(symbols, id).is_some()
    }

    pub fn has_frame(
        &self,
        symbols: &Symbolizer,
        location: &Location,
        frame: &SourceFrame<'_>,
    ) -> bool {
        let Some(module) = self.module(symbols, location.place.module) else {
            return false;
        };
        let name = frame.function.map_or("", |name| name);
        if name.ends_with("@plt")
            || name.starts_with(".plt")
            || START_UP_CODE.split(' ').any(|known| known == name)
        {
            return false;
        }
        if module.is_go {
            return !is_of_go_itself(name);
        }
        if let Some(file) = frame.file {
            return !STANDARD_SOURCES.iter().any(|part| file.contains(part));
        }

        let address = location.address.map(|address| address.0);
        let is_in_library = match (module.library_start, address) {
            // The library's cold parts lie before all else, but never have lines.
            (Some(start), Some(address)) => module.has_lines || address >= start,
            _ => false,
        };
        // The C `main` of a Rust program only starts its runtime.
        let is_start = |function: Arc<Function>| Some(function.entry) == module.start;
        let is_glue = (module.has_lines && name == "main")
            || symbols.function_at(location.place).is_some_and(is_start);
        !is_in_library && !is_glue && !has_standard_name(name) && !is_in_stubs(symbols, location)
    }

    fn module(&self, symbols: &Symbolizer, id: ModuleId) -> Option<OwnModule> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *known.entry(id).or_insert_with(|| {
            if !is_own(&symbols.modules().get(id)) {
                return None;
            }
            let Some(image) = symbols
                .image(id)
                .filter(|image| image.kernel_shift.is_none())
            else {
                return Some(OwnModule::default());
            };
            let starters = image.functions_named(&NamePattern::new("__libc_start_*"));
            let addresses = starters
                .iter()
                .filter_map(|one| symbols.elf_address(one.place));
            // Without the C library, the entry point is the program's own code.
            let has_c_library = !starters.is_empty() || !symbols.stubs(id).is_empty();
            let entry = image
                .binary
                .elf
                .parse()
                .filter(|_| has_c_library)
                .map(|file| file.entry());
            Some(OwnModule {
                library_start: addresses.map(|address| address.0).min(),
                start: entry.and_then(|address| image.place_of(address)),
                has_lines: image.has_lines(),
                is_go: image.is_go(),
            })
        })
    }
}

fn is_own(module: &Module) -> bool {
    let (name, path) = (module.name(), module.path.to_string_lossy());
    match module.kind {
        ModuleKind::Vdso => false,
        ModuleKind::File
            if RUNTIME_LIBRARIES
                .split(' ')
                .any(|start| name.starts_with(start)) =>
        {
            false
        }
        ModuleKind::File => {
            module.is_program() || !SYSTEM_FOLDERS.iter().any(|start| path.starts_with(start))
        }
        _ => true,
    }
}

/// `<alloc::vec::Vec<T> as core::ops::Drop>::drop` is Rust's, and `<app::Tree as ...>` is not.
fn has_standard_name(name: &str) -> bool {
    let name = name.trim_start_matches(['<', '&', '*']);
    // A C++ template's name begins with its result.
    let after_result = name
        .split_once(" std::")
        .filter(|(before, _)| !before.contains(['(', '<']));
    let is_standard = STANDARD_NAMES
        .split(' ')
        .any(|start| name.starts_with(start));
    is_standard || after_result.is_some_and(|(before, _)| !before.ends_with(" as"))
}

/// Its assembly routines belong to no package at all.
fn is_of_go_itself(name: &str) -> bool {
    let path = name.split('[').next().unwrap_or(name);
    let first = path.split_once('/').or(path.split_once(['.', ':']));
    first.is_none_or(|(first, _)| GO_PACKAGES.split(' ').any(|known| known == first))
}

/// The head of a PLT has no name.
fn is_in_stubs(symbols: &Symbolizer, location: &Location) -> bool {
    location.symbol.is_none()
        && location.address.is_some_and(|address| {
            let stubs = symbols.stubs(location.place.module);
            stubs.iter().any(|stubs| stubs.contains(&address.0))
        })
}
