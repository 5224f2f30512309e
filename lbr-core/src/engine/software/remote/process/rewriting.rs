//! Code from a file that can change behind its mapping, and so must be compared with its
//! translation as it runs.
//!
//! A private mapping shows what is written to its file, and `/proc/PID/mem` writes to any mapping
//! at all.

use std::collections::HashMap;
use std::fs;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::linux::process::MapsLine;

/// The files that a process has opened for writing.
#[derive(Clone, Default)]
pub(crate) struct WritableFiles {
    /// The inode that each descriptor had when it was opened.
    inodes: HashMap<i32, u64>,
    /// One of them is a process's memory.
    writes_memory: bool,
}

impl WritableFiles {
    /// Takes note of a descriptor that is open for writing. Returns whether code that is mapped
    /// already has become open to change. `is_mapped` says whether the file with an inode is
    /// mapped.
    pub(crate) fn note(
        &mut self,
        tid: i32,
        descriptor: i32,
        is_mapped: impl Fn(u64) -> bool,
    ) -> bool {
        let link = format!("/proc/{tid}/fd/{descriptor}");
        let path = fs::read_link(&link).unwrap_or_default();
        if path.starts_with("/proc") && path.ends_with("mem") {
            let is_news = !self.writes_memory;
            self.writes_memory = true;
            return is_news;
        }

        let Some(file) = fs::metadata(&link).ok().filter(fs::Metadata::is_file) else {
            return false;
        };
        self.inodes.insert(descriptor, file.ino());
        is_mapped(file.ino())
    }

    /// For a process that was running before lbr came.
    pub(crate) fn note_all_open_files(&mut self, tid: i32) {
        let Ok(links) = fs::read_dir(format!("/proc/{tid}/fd")) else {
            return;
        };
        for link in links.flatten() {
            // The link's own permissions say how the file was opened (proc_pid_fd(5)).
            let is_writable = link
                .metadata()
                .is_ok_and(|link| link.permissions().mode() & libc::S_IWUSR != 0);
            if is_writable
                && let Some(descriptor) =
                    link.file_name().to_str().and_then(|name| name.parse().ok())
            {
                self.note(tid, descriptor, |_| false);
            }
        }
    }

    /// Whether the code that `line` maps can change with no call that we see.
    pub(crate) fn may_change(&self, tid: i32, line: &MapsLine<'_>) -> bool {
        let is_still_open = |(descriptor, &inode): (&i32, &u64)| {
            inode == line.inode
                && fs::metadata(format!("/proc/{tid}/fd/{descriptor}"))
                    .is_ok_and(|file| file.ino() == inode)
        };
        line.is_file()
            && (self.writes_memory
                || self.inodes.iter().any(is_still_open)
                || is_scratch_file(tid, line))
    }
}

/// A JIT keeps its code in a file that is no program or library, and that it has often deleted at
/// once.
fn is_scratch_file(tid: i32, line: &MapsLine<'_>) -> bool {
    let mut magic = [0; object::elf::ELFMAG.len()];
    match File::open(line.file(tid)).and_then(|mut file| file.read_exact(&mut magic)) {
        Ok(()) => magic != object::elf::ELFMAG,
        Err(_) => line.name.ends_with(b" (deleted)"),
    }
}
