//! Source files, by as much of their paths as tells them apart.

use std::collections::{BTreeSet, HashMap};

use crate::model::ModuleKind;
use crate::symbols::Location;

/// The top folders of Linux's source.
const KERNEL_FOLDERS: &str = "arch block certs crypto drivers fs include init io_uring ipc kernel lib mm net rust security sound virt";
/// A project has many files of these names.
const COMMON_NAMES: [&str; 1] = ["mod.rs"];

/// The files of one listing or table.
#[derive(Default)]
pub(super) struct SourceNames {
    by_name: HashMap<String, BTreeSet<String>>,
}

impl SourceNames {
    pub fn add(&mut self, file: &str) {
        let paths = self.by_name.entry(tail(file, 1).into()).or_default();
        if !paths.contains(file) {
            paths.insert(file.into());
        }
    }

    pub fn of<'a>(locations: impl IntoIterator<Item = &'a Location>) -> Self {
        let mut names = Self::default();
        for location in locations {
            for file in location.frames().iter().filter_map(|frame| frame.file) {
                names.add(file);
            }
        }
        names
    }

    /// `demo.c:7`, `json/parse.c:7` or `kernel/events/core.c:7`.
    pub fn label(&self, file: &str, line: Option<u32>, is_kernel: bool) -> String {
        let name = in_kernel_tree(file)
            .filter(|_| is_kernel)
            .unwrap_or_else(|| self.shortest(file));
        line.map_or_else(|| name.into(), |line| format!("{name}:{line}"))
    }

    /// Empty if it has no file.
    pub fn source_of(&self, location: &Location) -> String {
        let is_kernel = location.module.kind == ModuleKind::Kernel;
        let file = location.file.as_ref();
        file.map(|file| self.label(file, location.line, is_kernel))
            .unwrap_or_default()
    }

    fn shortest<'a>(&self, file: &'a str) -> &'a str {
        let name = tail(file, 1);
        let others = || {
            self.by_name
                .get(name)
                .into_iter()
                .flatten()
                .filter(|other| *other != file)
        };
        let least = 1 + usize::from(COMMON_NAMES.contains(&name));
        let is_enough =
            |&parts: &usize| others().all(|other| tail(other, parts) != tail(file, parts));
        let parts = (least..=file.split('/').count()).find(is_enough);
        parts.map_or(file, |parts| tail(file, parts))
    }
}

/// The last so many `parts` of a path.
fn tail(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/')
        .nth(parts - 1)
        .map_or(path, |(at, _)| &path[at + 1..])
}

/// Its path from the top of the kernel's source. That is below the last folder with a version or
/// `linux` in its name, if there is one.
fn in_kernel_tree(file: &str) -> Option<&str> {
    let parts: Vec<_> = file.split('/').collect();
    let is_top = |index: &usize| {
        KERNEL_FOLDERS
            .split(' ')
            .any(|known| known == parts[*index])
    };
    let is_tree = |index: &usize| {
        let (part, above) = (parts[*index], parts[..*index].last());
        part.starts_with("linux") && !above.is_some_and(|above| ["include", "uapi"].contains(above))
    };
    let tree = (0..parts.len() - 1).rev().find(is_tree).unwrap_or(0);
    let top = (tree..parts.len() - 1).find(is_top)?;
    Some(tail(file, parts.len() - top))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_what_tells_it_apart() {
        let files = [
            "/app/src/json/parse.c",
            "/app/src/yaml/parse.c",
            "/app/src/main.c",
            "/app/src/net/mod.rs",
        ];
        let mut names = SourceNames::default();
        files.iter().for_each(|file| names.add(file));
        let labels = files.map(|file| names.label(file, Some(7), false));
        assert_eq!(
            labels,
            [
                "json/parse.c:7",
                "yaml/parse.c:7",
                "main.c:7",
                "net/mod.rs:7"
            ]
        );
    }

    #[test]
    fn a_kernels_paths_are_from_its_top() {
        for (file, expected) in [
            (
                "/usr/lib/src/linux-6.1.76/kernel/events/core.c",
                "kernel/events/core.c",
            ),
            (
                "debian/build/build_amd64/./arch/x86/kernel/process.c",
                "arch/x86/kernel/process.c",
            ),
            ("/build/linux/include/linux/list.h", "include/linux/list.h"),
        ] {
            assert_eq!(SourceNames::default().label(file, None, true), expected);
        }
    }
}
