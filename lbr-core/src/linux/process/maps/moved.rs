//! Code that a program has moved onto other memory at the same addresses, as servers do to get huge
//! pages.
//!
//! The maps then no longer say which file it came from, but the file's next mapping says where the
//! file was loaded:
//!
//! ```text
//! 00400000-00600000 r--p 00000000 fe:00 917 /usr/bin/node
//! 00600000-02400000 r-xp 00000000 00:00 0                    <- offset 200000 of /usr/bin/node
//! 02400000-04a00000 r--p 02000000 fe:00 917 /usr/bin/node
//! ```
//!
//! Nothing here uses the global allocator, since the in-process gate calls it.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use libc::{Elf64_Ehdr, Elf64_Phdr, PF_X, PT_LOAD};

use super::MapsLine;

const PAGE: u64 = 4096;
/// Linkers write about a dozen.
const MOST_HEADERS: usize = 64;
/// The longest path, and a prefix in `/proc`.
const PATH_BYTES: usize = libc::PATH_MAX as usize + 64;

/// Passes the maps of `tid` to `write` piece by piece, with each line of moved code rewritten as a
/// line of its file.
pub(super) fn write_with_moved_code(tid: i32, text: &[u8], mut write: impl FnMut(&[u8])) {
    let (mut rest, mut previous_inode) = (text, 0);
    let mut files = FileCursor::default();
    for line_text in text.split_inclusive(|&byte| byte == b'\n') {
        rest = &rest[line_text.len()..];
        let Some(line) = MapsLine::all(line_text).next() else {
            write(line_text);
            continue;
        };

        let mut origin = None;
        if line.executable
            && may_be_copy(&line)
            && let Some(NextFile { mapped, elf }) = files.after(&line, rest)
            // Most JIT regions end here, since a library's first mapping has offset 0. In a small
            // program that lld has linked, all have.
            && (mapped.offset != 0 || mapped.inode == previous_inode)
            && mapped.inode != line.inode
            && let Some(elf) = elf.get_or_init(|| ElfSegments::open(tid, mapped))
        {
            origin = offset_in_file(tid, &line, mapped, elf).map(|offset| (mapped, offset));
        }
        match origin {
            Some((mapped, offset)) => write_line(&line, mapped, offset, &mut write),
            None => write(line_text),
        }
        if !may_be_copy(&line) {
            previous_inode = line.inode;
        }
    }
}

/// Whether it is memory, and not a file on a disk. libhugetlbfs deletes its files, and
/// `memfd_create` never links its.
fn may_be_copy(line: &MapsLine<'_>) -> bool {
    line.name.is_empty()
        || line.name.starts_with(b"[anon")
        || line.name.ends_with(b" (deleted)")
        || line.shared
}

/// Finds the first mapping of a file past a line. It is kept, since a JIT may have thousands of
/// regions before it.
#[derive(Default)]
struct FileCursor<'a> {
    next: Option<NextFile<'a>>,
    is_exhausted: bool,
}

struct NextFile<'a> {
    mapped: MapsLine<'a>,
    elf: OnceCell<Option<ElfSegments>>,
}

impl<'a> FileCursor<'a> {
    fn after(&mut self, line: &MapsLine<'_>, rest: &'a [u8]) -> Option<&NextFile<'a>> {
        let is_ahead = self
            .next
            .as_ref()
            .is_some_and(|file| file.mapped.range.start >= line.range.end);
        if !is_ahead && !self.is_exhausted {
            let mapped = MapsLine::all(rest).find(MapsLine::is_file);
            self.next = mapped.map(|mapped| NextFile {
                mapped,
                elf: OnceCell::new(),
            });
            self.is_exhausted = self.next.is_none();
        }
        self.next.as_ref()
    }
}

fn write_line(
    line: &MapsLine<'_>,
    file: &MapsLine<'_>,
    offset: u64,
    write: &mut impl FnMut(&[u8]),
) {
    let (start, end, inode) = (line.range.start, line.range.end, file.inode);
    let writable = if line.writable { 'w' } else { '-' };
    let mut buffer = [0; 128];
    let fields = format_args!("{start:08x}-{end:08x} r{writable}xp {offset:08x} 00:00 {inode} ");
    write(format_into(&mut buffer, fields, &[]).expect("four numbers fit"));
    write(file.name);
    write(b"\n");
}

/// Where `line` starts in the file that `mapped` maps, if it holds that file's code.
fn offset_in_file(
    tid: i32,
    line: &MapsLine<'_>,
    mapped: &MapsLine<'_>,
    elf: &ElfSegments,
) -> Option<u64> {
    // A page of the file may belong to two segments, so `mapped` can be either.
    for segment in elf.segments() {
        let offsets =
            segment.p_offset / PAGE * PAGE..segment.p_offset.saturating_add(segment.p_filesz);
        if !offsets.contains(&mapped.offset) {
            continue;
        }
        let in_elf = segment
            .p_vaddr
            .wrapping_sub(segment.p_offset)
            .wrapping_add(mapped.offset);
        let load_bias = mapped.range.start.wrapping_sub(in_elf);

        for code in elf.segments().filter(|code| code.p_flags & PF_X != 0) {
            let code_start = load_bias.wrapping_add(code.p_vaddr);
            let start = code_start.max(line.range.start);
            let end = code_start.saturating_add(code.p_filesz).min(line.range.end);
            // The address at which the file's first byte would be.
            let base = code_start.wrapping_sub(code.p_offset);
            if start < end
                && base <= line.range.start
                && holds_code(tid, line, start..end, &elf.file, base)
            {
                return Some(line.range.start - base);
            }
        }
    }
    None
}

/// Compares a few stretches of `addresses` with the file. One that is equal is enough, as code may
/// have been patched.
fn holds_code(
    tid: i32,
    line: &MapsLine<'_>,
    addresses: std::ops::Range<u64>,
    file: &File,
    base: u64,
) -> bool {
    const STRETCH: u64 = 256;
    let Some(memory) = open(format_args!("/proc/{tid}/mem"), b"") else {
        return true;
    };
    let len = STRETCH.min(addresses.end - addresses.start);
    let last = addresses.end - len;

    for address in [addresses.start, addresses.start.midpoint(last), last] {
        let (mut now, mut original) = ([0; STRETCH as usize], [0; STRETCH as usize]);
        let (now, original) = (&mut now[..len as usize], &mut original[..len as usize]);
        if file.read_exact_at(original, address - base).is_err() {
            return false;
        }
        if memory.read_exact_at(now, address).is_err() {
            return true;
        }
        // We may look between the program's `mmap` and its `memcpy`.
        let is_being_filled = line.writable && now.iter().all(|&byte| byte == 0);
        if now == original || is_being_filled {
            return true;
        }
    }
    false
}

/// A file with its program headers.
struct ElfSegments {
    file: File,
    /// Those that the file does not have are of type `PT_NULL`.
    headers: [Elf64_Phdr; MOST_HEADERS],
}

impl ElfSegments {
    fn open(tid: i32, mapped: &MapsLine<'_>) -> Option<Self> {
        let file = open_mapped(tid, mapped)?;
        let mut bytes = [0; size_of::<Elf64_Ehdr>()];
        file.read_exact_at(&mut bytes, 0).ok()?;
        // SAFETY: the header is only integers, and of this size.
        let header: Elf64_Ehdr = unsafe { std::mem::transmute(bytes) };
        if !bytes.starts_with(b"\x7fELF")
            || usize::from(header.e_phentsize) != size_of::<Elf64_Phdr>()
        {
            return None;
        }

        let mut bytes = [0; MOST_HEADERS * size_of::<Elf64_Phdr>()];
        let len = usize::from(header.e_phnum) * size_of::<Elf64_Phdr>();
        file.read_exact_at(bytes.get_mut(..len)?, header.e_phoff)
            .ok()?;
        // SAFETY: as for the first header.
        let headers: [Elf64_Phdr; MOST_HEADERS] = unsafe { std::mem::transmute(bytes) };
        Some(Self { file, headers })
    }

    fn segments(&self) -> impl Iterator<Item = &Elf64_Phdr> {
        self.headers
            .iter()
            .filter(|header| header.p_type == PT_LOAD)
    }
}

/// Tries the same paths as [`MapsLine::file`].
fn open_mapped(tid: i32, line: &MapsLine<'_>) -> Option<File> {
    // Opening a device can have an effect.
    if line.name.starts_with(b"/dev/") && !line.name.starts_with(b"/dev/shm/") {
        return None;
    }
    let (start, end) = (line.range.start, line.range.end);
    let candidates = [
        (format_args!(""), line.name),
        (format_args!("/proc/{tid}/root"), line.name),
        (format_args!("/proc/{tid}/exe"), &b""[..]),
        (
            format_args!("/proc/{tid}/map_files/{start:x}-{end:x}"),
            &b""[..],
        ),
    ];
    for (prefix, path) in candidates {
        if let Some(file) = open(prefix, path)
            && file.metadata().is_ok_and(|file| file.ino() == line.inode)
        {
            return Some(file);
        }
    }
    open(format_args!(""), line.name)
}

/// As `File::open`, which allocates for a long path.
fn open(prefix: fmt::Arguments<'_>, path: &[u8]) -> Option<File> {
    let mut buffer = [0; PATH_BYTES];
    let path = CStr::from_bytes_with_nul(format_into(&mut buffer, prefix, &[path, b"\0"])?).ok()?;
    // SAFETY: the path is a C string, and the descriptor is new.
    unsafe {
        let descriptor = libc::open(
            path.as_ptr(),
            libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK,
        );
        (descriptor != -1).then(|| File::from_raw_fd(descriptor))
    }
}

/// Writes `text` and then `more` at the start of `buffer`, if they fit.
fn format_into<'a>(
    buffer: &'a mut [u8],
    text: fmt::Arguments<'_>,
    more: &[&[u8]],
) -> Option<&'a [u8]> {
    let mut free = &mut *buffer;
    free.write_fmt(text).ok()?;
    for bytes in more {
        free.write_all(bytes).ok()?;
    }
    let unused = free.len();
    Some(&buffer[..buffer.len() - unused])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::process::maps::restore_moved_code;

    /// This process's maps as they would be had the code of this test been moved onto `memory`, and
    /// its true line.
    fn with_own_code_on(memory: &str) -> (String, (u64, u64, String)) {
        let here = with_own_code_on as *const () as u64;
        let (mut text, mut truth) = (String::new(), None);
        for line_text in std::fs::read_to_string("/proc/self/maps").unwrap().lines() {
            let line = MapsLine::all(line_text.as_bytes()).next().unwrap();
            if line.range.contains(&here) {
                text += &format!("{:x}-{:x} {memory}\n", line.range.start, line.range.end);
                truth = Some((
                    line.offset,
                    line.inode,
                    String::from_utf8_lossy(line.name).into_owned(),
                ));
            } else {
                text += &format!("{line_text}\n");
            }
        }
        (text, truth.unwrap())
    }

    #[test]
    fn code_is_its_files_on_every_kind_of_huge_page() {
        for memory in [
            "r-xp 00000000 00:00 0 ",
            "r-xp 00000000 00:00 0    [anon:text]",
            "r-xp 00000000 00:0f 41   /anon_hugepage (deleted)",
            "r-xp 00000000 00:2b 42   /dev/hugepages/libhugetlbfs.tmp.Ab12Cd (deleted)",
            "r-xs 00000000 00:2b 43   /mnt/huge/server.text",
            "r-xp 00000000 00:01 44   /memfd:text (deleted)",
        ] {
            let (text, truth) = with_own_code_on(memory);
            let restored = restore_moved_code(std::process::id() as i32, text.as_bytes());
            let here = with_own_code_on as *const () as u64;
            let line = MapsLine::all(&restored)
                .find(|line| line.range.contains(&here))
                .unwrap();
            assert!(
                line.is_file() && line.executable && !line.writable,
                "{memory}"
            );
            assert_eq!(
                (
                    line.offset,
                    line.inode,
                    String::from_utf8_lossy(line.name).into_owned()
                ),
                truth
            );
        }
    }

    #[test]
    fn ordinary_maps_stay_as_they_are() {
        let mut text = b"10000-20000 rwxp 00000000 00:00 0 \n".to_vec();
        text.extend(std::fs::read("/proc/self/maps").unwrap());
        assert_eq!(restore_moved_code(std::process::id() as i32, &text), text);
    }
}
