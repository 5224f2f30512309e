//! Finding the file of a module, and the files that hold its debug information.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::Object;
use object::elf::{DF_1_PIE, DT_FLAGS_1, PT_INTERP};
use object::read::elf::{Dyn, ProgramHeader};

use super::elf::Elf;
use super::kernel::Kallsyms;
use crate::model::{BuildId, Module, ModuleKind, Modules};
use crate::{Error, ErrorKind, Result};

pub(super) const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to look for symbols, besides the recorded paths and the system's folders.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Search {
    /// Programs or libraries. Each is matched by build id, else by name, else to the only program
    /// recorded.
    pub binaries: Vec<PathBuf>,
    /// A folder that stands for the root of the recorded machine.
    pub symfs: Option<PathBuf>,
    /// The kernel's ELF file, for lines, inlined frames and code.
    pub vmlinux: Option<PathBuf>,
    /// A copy of the recorded machine's `/proc/kallsyms`, or its `System.map`.
    pub kallsyms: Option<PathBuf>,
}

impl Search {
    /// Fails if a file or folder that was named cannot be used.
    pub fn check(&self) -> Result<()> {
        for path in self.binaries.iter().chain(&self.vmlinux) {
            Elf::open(path).map_err(|error| {
                Error::io(format_args!("read symbols from {}", path.display()), error)
                    .with_remedy("name the uncompressed ELF file that ran, or its debug file")
            })?;
        }
        if let Some(folder) = self.symfs.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{} is not a folder", folder.display()),
            )
            .with_remedy("--symfs takes a folder laid out like the root of the recorded machine"));
        }
        // A pipe can be read only once, and that has to wait until the names are needed.
        let readable_twice = self
            .kallsyms
            .iter()
            .filter(|path| !path.exists() || path.is_file() || path.is_dir());
        readable_twice
            .map(|path| Kallsyms::read(path))
            .try_for_each(|list| list.map(drop))
    }

    /// The file of `module`. `opened` is a way to it that the capture vouches for.
    pub(super) fn find(
        &self,
        module: &Module,
        modules: &Modules,
        opened: Option<&Path>,
        warn: &mut dyn FnMut(String),
    ) -> Option<Elf> {
        let mut wrong = Vec::new();
        let mut agrees = |elf: &Elf| match (&module.build_id, &elf.build_id) {
            (Some(recorded), found) if !same_id(recorded, found.as_ref()) => {
                let found = found.as_ref().map_or("none".into(), BuildId::to_string);
                wrong.push(format!(
                    "{} has build id {found}, but {recorded} was recorded",
                    elf.path.display()
                ));
                false
            }
            _ => true,
        };
        // A live process's file is certain, so a guess that another was meant can only give a false
        // alarm.
        let may_guess = opened.is_none() || module.build_id.is_none();
        let named = self.named_for(module, modules, may_guess);
        let was_named = !named.is_empty();
        let (whole, debug_only): (Vec<_>, Vec<_>) = named
            .into_iter()
            .filter(&mut agrees)
            .partition(Elf::has_code);
        let asked_for_another = was_named && whole.is_empty() && debug_only.is_empty();
        let found = whole.into_iter().next().or_else(|| {
            let opened = opened.and_then(|file| Elf::open(file).ok()).map(|mut elf| {
                elf.path.clone_from(&module.path);
                elf
            });
            let own_vdso = (module.kind == ModuleKind::Vdso)
                .then(own_vdso)
                .and_then(io::Result::ok);
            let own_vdso = own_vdso.filter(|elf| is_build(elf, module.build_id.as_ref()));
            // Without a build id, a debug file that was named is better evidence than a path.
            let paths = if debug_only.is_empty() || module.build_id.is_some() {
                self.candidates(module)
            } else {
                Vec::new()
            };
            let on_disk = paths.into_iter().filter_map(|path| Elf::open(&path).ok());
            opened
                .into_iter()
                .chain(replaced_file(module, modules))
                .chain(own_vdso)
                .chain(on_disk)
                .find(&mut agrees)
                .or(debug_only.into_iter().next())
        });
        let path = module.path.display();
        match (wrong.first(), &found) {
            (Some(wrong), _) if found.is_none() || asked_for_another => {
                warn(format!("{wrong}, so it is not used"))
            }
            (None, None) if module.kind == ModuleKind::File => {
                let error = Elf::open(&self.rooted(&module.path))
                    .err()
                    .filter(|error| error.kind() != io::ErrorKind::NotFound);
                let why = error.map_or("not found".into(), |error| error.to_string());
                let is_named = !modules.symbols(modules.intern(module.clone())).is_empty();
                let what = if is_named {
                    "code or source lines"
                } else {
                    "names"
                };
                warn(format!(
                    "no {what} for {path}: {why}; point to it with --binary or --symfs"
                ));
            }
            (None, Some(elf)) if opened.is_none() && !was_named && is_unproven(elf, module) => {
                warn(format!(
                    "no build id was recorded for {path}, so its names are right only if it has not changed"
                ));
            }
            _ => {}
        }
        found
    }

    /// The files that the user gave for this module.
    fn named_for(&self, module: &Module, modules: &Modules, may_guess: bool) -> Vec<Elf> {
        let paths = if module.kind == ModuleKind::Kernel {
            self.vmlinux.as_slice()
        } else {
            &self.binaries
        };
        let files = paths.iter().filter_map(|path| Elf::open(path).ok());
        let is_meant = |elf: &Elf| {
            self.meant_by(elf, modules, may_guess)
                .iter()
                .any(|meant| **meant == *module)
        };
        files
            .filter(|elf| module.kind == ModuleKind::Kernel || is_meant(elf))
            .collect()
    }

    /// The modules that one of `binaries` stands for.
    fn meant_by(&self, elf: &Elf, modules: &Modules, may_guess: bool) -> Vec<Arc<Module>> {
        let recorded: Vec<_> = modules.ids().map(|id| modules.get(id)).collect();
        let matched = matched_by(elf, &recorded);
        if !matched.is_empty() || !may_guess || is_library(elf) {
            return matched;
        }

        let programs: Vec<_> = recorded
            .iter()
            .filter(|module| module.is_program())
            .cloned()
            .collect();
        let Some(program) = programs.first() else {
            return Vec::new();
        };
        if programs.iter().any(|other| other.path != program.path) {
            return Vec::new();
        }
        // With no build id to tell right from wrong, a guess must not displace a file with a better
        // claim.
        if program.build_id.is_none() && elf.has_code() && self.has_rival(elf, program, &recorded) {
            return Vec::new();
        }
        programs
    }

    /// Whether another of `binaries` has the name of `program`, or is an earlier guess at it than
    /// `elf`.
    fn has_rival(&self, elf: &Elf, program: &Arc<Module>, recorded: &[Arc<Module>]) -> bool {
        let mut is_earlier = true;
        for other in self
            .binaries
            .iter()
            .filter_map(|path| Elf::open(path).ok())
            .filter(Elf::has_code)
        {
            is_earlier &= other.path != elf.path;
            let matched = matched_by(&other, recorded);
            if matched.contains(program) || is_earlier && matched.is_empty() && !is_library(&other)
            {
                return true;
            }
        }
        false
    }

    /// Those of `binaries` that stand for no module.
    pub(super) fn unmatched(&self, modules: &Modules) -> Vec<&Path> {
        let is_unmatched = |path: &&Path| {
            Elf::open(path).is_ok_and(|elf| self.meant_by(&elf, modules, true).is_empty())
        };
        self.binaries
            .iter()
            .map(PathBuf::as_path)
            .filter(is_unmatched)
            .collect()
    }

    /// The lists of a kernel's symbols that this machine has for the same build: the running one's,
    /// and perf's copy.
    pub(super) fn kallsyms_for(&self, id: &BuildId) -> impl Iterator<Item = PathBuf> {
        let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
        let is_running = id.0.len() >= 16 && memchr::memmem::find(&notes, &id.0).is_some();
        is_running
            .then(|| "/proc/kallsyms".into())
            .into_iter()
            .chain(in_perf_cache(id).map(|entry| entry.join("kallsyms")))
    }

    fn candidates(&self, module: &Module) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if module.kind == ModuleKind::File {
            paths.push(self.rooted(&module.path));
            paths.extend(self.symfs.iter().map(|folder| folder.join(&*module.name())));
        }
        // Past here only the build id shows that a file is the right one.
        let Some(id) = &module.build_id else {
            return paths;
        };
        if module.kind == ModuleKind::File {
            paths.push(module.path.clone());
        }
        if let Some(entry) = in_perf_cache(id) {
            paths.extend([
                entry.join("elf"),
                entry.join("vdso"),
                entry.join("debug"),
                entry,
            ]);
        }
        for folder in self.debug_folders() {
            paths.extend(["", ".debug"].map(|suffix| by_build_id(&folder, id, suffix)));
            if module.kind == ModuleKind::Kernel {
                let inside = |name| {
                    folder
                        .join(name)
                        .read_dir()
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|e| e.path())
                };
                let kernels = inside("boot")
                    .chain(inside("lib/modules").map(|release| release.join("vmlinux")));
                paths.extend(
                    kernels
                        .filter(|path| Elf::open(path).is_ok_and(|elf| is_build(&elf, Some(id)))),
                );
            }
        }
        paths
    }

    /// The file that holds the symbols and debug information stripped from `elf`.
    pub(super) fn debug_file(&self, elf: &Elf) -> Option<Elf> {
        let link = elf.parse().and_then(|file| {
            let (name, checksum) = file.gnu_debuglink().ok()??;
            Some((String::from_utf8_lossy(name).into_owned(), checksum))
        });
        let mut paths = [
            self.binaries.clone(),
            self.by_build_id(elf.build_id.as_ref()),
        ]
        .concat();
        paths.push(elf.path.with_file_name("debug"));
        if let Some((name, _)) = &link {
            let real = elf.path.canonicalize().unwrap_or_else(|_| elf.path.clone());
            let folder = real.parent().unwrap_or(Path::new(""));
            paths.extend([folder.join(name), folder.join(".debug").join(name)]);
            paths.extend(
                self.debug_folders()
                    .map(|root| under(&root, folder).join(name)),
            );
        }
        let belongs = |debug: &Elf| match &elf.build_id {
            Some(id) => is_build(debug, Some(id)),
            None => link
                .as_ref()
                .is_some_and(|&(_, checksum)| crc32fast::hash(debug.bytes()) == checksum),
        };
        let useful = |debug: &Elf| debug.has_section(".debug_info") || debug.has_section(".symtab");
        let mut files = paths
            .iter()
            .filter(|path| **path != elf.path)
            .filter_map(|path| Elf::open(path).ok());
        files.find(|debug| useful(debug) && belongs(debug))
    }

    /// The file into which `dwz` moved what `elf` shares with others.
    pub(super) fn shared_debug_file(&self, elf: &Elf) -> Option<Elf> {
        let file = elf.parse()?;
        let (name, id) = file.gnu_debugaltlink().ok()??;
        let (name, id) = (
            PathBuf::from(&*String::from_utf8_lossy(name)),
            BuildId(id.to_vec()),
        );
        let beside = elf.path.canonicalize().ok()?.with_file_name(&name);
        let paths = [self.rooted(&name), beside]
            .into_iter()
            .chain(self.by_build_id(Some(&id)));
        paths
            .filter_map(|path| Elf::open(&path).ok())
            .find(|shared| is_build(shared, Some(&id)))
    }

    fn by_build_id(&self, id: Option<&BuildId>) -> Vec<PathBuf> {
        self.debug_folders()
            .filter_map(|folder| Some(by_build_id(&folder, id?, ".debug")))
            .collect()
    }

    fn debug_folders(&self) -> impl Iterator<Item = PathBuf> {
        let system = Path::new(SYSTEM_DEBUG_FOLDER);
        self.symfs
            .iter()
            .flat_map(|root| [under(root, system), root.clone()])
            .chain([system.into()])
    }

    pub(super) fn rooted(&self, path: &Path) -> PathBuf {
        self.symfs
            .as_ref()
            .map_or_else(|| path.into(), |root| under(root, path))
    }
}

/// The file that a capture saw, if its path has since been given to another or removed.
fn replaced_file(module: &Module, modules: &Modules) -> Option<Elf> {
    let kept = modules.kept_file(module)?;
    #[cfg(unix)]
    if module
        .path
        .metadata()
        .is_ok_and(|now| std::os::unix::fs::MetadataExt::ino(&now) == kept.inode)
    {
        return None;
    }
    Elf::new(module.path.clone(), kept.bytes.into()).ok()
}

/// The modules that have the build id of `elf`, or else its name.
fn matched_by(elf: &Elf, recorded: &[Arc<Module>]) -> Vec<Arc<Module>> {
    let by_id: Vec<_> = recorded
        .iter()
        .filter(|module| is_build(elf, module.build_id.as_ref()))
        .cloned()
        .collect();
    if !by_id.is_empty() {
        return by_id;
    }
    recorded
        .iter()
        .filter(|module| module.path.file_name() == elf.path.file_name())
        .cloned()
        .collect()
}

/// Whether it is a shared library and no program.
fn is_library(elf: &Elf) -> bool {
    let Some(file) = elf
        .parse()
        .filter(|file| file.kind() == object::ObjectKind::Dynamic)
    else {
        return false;
    };
    // A position-independent program has the same type, but asks for a loader or, if static, has a
    // flag for it.
    let endian = file.endian();
    let has_loader = file
        .elf_program_headers()
        .iter()
        .any(|segment| segment.p_type(endian) == PT_INTERP);
    let is_pie = file.elf_program_headers().iter().any(|segment| {
        let entries = segment
            .dynamic(endian, elf.bytes())
            .ok()
            .flatten()
            .unwrap_or_default();
        entries
            .iter()
            .any(|entry| entry.d_tag(endian) == DT_FLAGS_1 && entry.d_val(endian) & DF_1_PIE.0 != 0)
    });
    // The C library can be run, and so has a loader too.
    !(has_loader || is_pie) || !Module::new(ModuleKind::File, &elf.path).is_program()
}

/// Every machine has a `libc.so.6` at the same path, and seldom the same one.
fn is_unproven(elf: &Elf, module: &Module) -> bool {
    let is_system = ["/usr", "/lib", "/lib64", "/bin", "/sbin"]
        .iter()
        .any(|folder| elf.path.starts_with(folder));
    module.build_id.is_none() && is_system
}

fn in_perf_cache(id: &BuildId) -> Option<PathBuf> {
    let folder = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    Some(by_build_id(
        &folder.or_else(|| Some(std::env::home_dir()?.join(".debug")))?,
        id,
        "",
    ))
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn by_build_id(folder: &Path, id: &BuildId, suffix: &str) -> PathBuf {
    let hex = id.to_string();
    let (head, tail) = hex.split_at(hex.len().min(2));
    folder.join(format!(".build-id/{head}/{tail}{suffix}"))
}

fn is_build(elf: &Elf, id: Option<&BuildId>) -> bool {
    id.is_some_and(|id| same_id(id, elf.build_id.as_ref()))
}

/// perf stores 20 bytes of an id, and older versions pad a shorter one with zeros.
fn same_id(recorded: &BuildId, found: Option<&BuildId>) -> bool {
    let padded =
        |id: &BuildId| -> [u8; 20] { std::array::from_fn(|i| id.0.get(i).copied().unwrap_or(0)) };
    found.is_some_and(|found| padded(recorded) == padded(found))
}

/// The vDSO of this process, which is that of every 64-bit process on the running kernel.
fn own_vdso() -> io::Result<Elf> {
    use std::io::{Read, Seek};
    let maps = std::fs::read("/proc/self/maps")?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps
        .lines()
        .find(|line| line.ends_with("[vdso]"))
        .unwrap_or_default();
    let mut bounds = line
        .split(['-', ' '])
        .map_while(|hex| u64::from_str_radix(hex, 16).ok());
    let (start, end) = bounds
        .next()
        .zip(bounds.next())
        .ok_or(io::ErrorKind::NotFound)?;
    let (mut memory, mut image) = (
        std::fs::File::open("/proc/self/mem")?,
        vec![0; (end - start) as usize],
    );
    memory.seek(io::SeekFrom::Start(start))?;
    memory.read_exact(&mut image)?;
    Elf::new("[vdso]".into(), image.into())
}
