//! The folders in which systems and perf keep files by their build ids.

use std::path::{Path, PathBuf};

use super::Search;
use crate::linux::kallsyms::{PROC_KALLSYMS, kernel_build_id};
use crate::model::BuildId;
use crate::symbols::elf::ElfFile;

pub(in crate::symbols) const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// perf stores this many bytes of an id, and older versions pad a shorter one with zeros.
const PERF_ID_SIZE: usize = 20;

impl Search {
    pub(super) fn debug_folders(&self) -> impl Iterator<Item = PathBuf> {
        let system = Path::new(SYSTEM_DEBUG_FOLDER);
        self.symfs
            .iter()
            .flat_map(|root| [under(root, system), root.clone()])
            .chain([system.into()])
    }

    /// Where a path of the recorded machine is on this one.
    pub(in crate::symbols) fn rooted(&self, path: &Path) -> PathBuf {
        match &self.symfs {
            Some(root) => under(root, path),
            None => path.into(),
        }
    }
}

/// The lists of a kernel's symbols that this machine has for the same build: the running one's,
/// and perf's copy.
pub(in crate::symbols) fn kallsyms_for(id: &BuildId) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if kernel_build_id().is_some_and(|running| same_id(id, &running)) {
        paths.push(PROC_KALLSYMS.into());
    }
    if let Some(entry) = in_perf_cache(id) {
        paths.push(entry.join("kallsyms"));
    }
    paths
}

pub(super) fn in_perf_cache(id: &BuildId) -> Option<PathBuf> {
    let folder = match std::env::var_os("PERF_BUILDID_DIR") {
        Some(folder) => folder.into(),
        None => std::env::home_dir()?.join(".debug"),
    };
    Some(by_build_id(&folder, id, ""))
}

pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

pub(super) fn by_build_id(folder: &Path, id: &BuildId, suffix: &str) -> PathBuf {
    let hex = id.to_string();
    let (head, tail) = hex.split_at(hex.len().min(2));
    folder.join(format!(".build-id/{head}/{tail}{suffix}"))
}

/// Whether there is an `id`, and `elf` has it.
pub(super) fn is_build(elf: &ElfFile, id: Option<&BuildId>) -> bool {
    match (id, &elf.build_id) {
        (Some(wanted), Some(found)) => same_id(wanted, found),
        _ => false,
    }
}

fn same_id(a: &BuildId, b: &BuildId) -> bool {
    let byte = |id: &BuildId, at: usize| id.0.get(at).copied().unwrap_or(0);
    (0..PERF_ID_SIZE).all(|at| byte(a, at) == byte(b, at))
}
