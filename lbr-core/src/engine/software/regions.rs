//! The executable memory of a process, as last seen in its maps. Nothing here uses the global
//! allocator.

use std::ops::Range;

use super::pages::{PageVec, page_vec};
use crate::linux::process::MapsLine;

/// The legacy page of system calls at a fixed address, which the kernel emulates
/// (`VSYSCALL_ADDR` in asm/vsyscall.h).
pub(super) const VSYSCALL_PAGE: u64 = 0xffff_ffff_ff60_0000;

/// Executable memory with one origin and one set of permissions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct CodeRegion {
    pub(super) start: u64,
    pub(super) end: u64,
    /// Names its line of the maps for ever, even after other code has taken its addresses. 0 is no
    /// region.
    pub(super) tag: u32,
    /// Its bytes can change without a system call.
    pub(super) mutable: bool,
}

impl CodeRegion {
    pub(super) fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

#[derive(Clone)]
pub(super) struct CodeRegions {
    /// Sorted and disjoint.
    live: PageVec<CodeRegion>,
    /// The line of each tag, from 1 on.
    lines: PageVec<u8>,
    tags: u32,
}

impl CodeRegions {
    pub(super) fn new() -> Self {
        Self {
            live: page_vec(),
            lines: page_vec(),
            tags: 0,
        }
    }

    pub(super) fn at(&self, address: u64) -> Option<CodeRegion> {
        self.overlapping(address..address.saturating_add(1))
            .first()
            .copied()
    }

    pub(super) fn overlapping(&self, range: Range<u64>) -> &[CodeRegion] {
        &self.live[self.indices(range)]
    }

    /// Whether every address in `range` is in a region.
    pub(super) fn cover(&self, range: Range<u64>) -> bool {
        let mut covered_to = range.start;
        for region in self.overlapping(range.clone()) {
            if region.start > covered_to {
                break;
            }
            covered_to = region.end;
        }
        covered_to >= range.end
    }

    fn indices(&self, range: Range<u64>) -> Range<usize> {
        let live = &self.live;
        let first = live.partition_point(|region| region.end <= range.start);
        let end = live.partition_point(|region| region.start < range.end);
        first..end.max(first)
    }

    /// Adds the executable memory in `maps` that is not known yet, unless it `is_left_out`.
    pub(super) fn add_new(&mut self, maps: &[u8], is_left_out: impl Fn(&MapsLine<'_>) -> bool) {
        self.add_new_or_changing(maps, is_left_out, |_| false);
    }

    /// The same, for a host that knows of more files that `may_change` behind their mappings.
    pub(super) fn add_new_or_changing(
        &mut self,
        maps: &[u8],
        is_left_out: impl Fn(&MapsLine<'_>) -> bool,
        may_change: impl Fn(&MapsLine<'_>) -> bool,
    ) {
        for text in maps.split_inclusive(|&byte| byte == b'\n') {
            let Some(line) = MapsLine::all(text).find(|line| line.executable && !is_left_out(line))
            else {
                continue;
            };
            let is_mutable = || !is_fixed(&line, maps) || may_change(&line);
            let is_new = self.fill_gaps(line.range.clone(), self.tags + 1, is_mutable);
            if is_new {
                self.tags += 1;
                self.lines.extend_from_slice(text);
            }
        }
    }

    /// Adds a region for each part of `range` that has none. Returns whether there was such a part.
    fn fill_gaps(&mut self, range: Range<u64>, tag: u32, is_mutable: impl Fn() -> bool) -> bool {
        let mut has_added = false;
        let mut start = range.start;
        while start < range.end {
            let index = self.indices(start..range.end).start;
            let next = self.live.get(index).copied();
            let end = next.map_or(range.end, |next| next.start.min(range.end));
            if start < end {
                let mutable = is_mutable();
                self.live.insert(
                    index,
                    CodeRegion {
                        start,
                        end,
                        tag,
                        mutable,
                    },
                );
                has_added = true;
            }
            start = next.map_or(end, |next| next.end);
        }
        has_added
    }

    /// Drops what lay in `range`, and returns the addresses whose translations are void.
    ///
    /// Fixed code goes a whole region at a time, because its translations are linked to each other.
    pub(super) fn remove(&mut self, range: Range<u64>) -> Range<u64> {
        let indices = self.indices(range.clone());
        let touched = &self.live[indices.clone()];
        let (Some(&low), Some(&high)) = (touched.first(), touched.last()) else {
            return range.start..range.start;
        };
        let start = if low.mutable {
            range.start.max(low.start)
        } else {
            low.start
        };
        let end = if high.mutable {
            range.end.min(high.end)
        } else {
            high.end
        };

        // Put back what is left of the first and the last.
        self.live.drain(indices.clone());
        for rest in [
            CodeRegion { start: end, ..high },
            CodeRegion { end: start, ..low },
        ] {
            if rest.start < rest.end {
                self.live.insert(indices.start, rest);
            }
        }
        start..end
    }

    /// The lines of all tags in their order, as the text of a maps file. It only grows.
    pub(super) fn lines(&self) -> &[u8] {
        &self.lines
    }
}

/// Whether only a system call can change the code that a line of `maps` shows.
fn is_fixed(line: &MapsLine<'_>, maps: &[u8]) -> bool {
    if !line.is_file() {
        return !line.writable && (line.name == b"[vdso]" || line.range.start == VSYSCALL_PAGE);
    }

    // A private mapping shows what is written to its file, until the page is written through the
    // mapping itself.
    let is_alias =
        |other: MapsLine<'_>| other.shared && other.writable && other.inode == line.inode;
    // Few processes have any such mapping, and searching is much faster than parsing.
    let has_alias =
        memchr::memmem::find(maps, b" rw-s ").is_some() && MapsLine::all(maps).any(is_alias);
    !line.writable && !line.name.starts_with(b"/memfd:") && !has_alias
}

/// Where to put `size` bytes of code so that `near` is within reach of 32-bit displacements.
///
/// Mappings grow down from the libraries and the heap grows up from the program, so a gigabyte away
/// leaves the program's own addresses as they would be natively.
pub(super) fn place_near(maps: &[u8], near: u64, size: usize) -> Option<u64> {
    /// Just below 2 GiB, from where all of the lowest 4 GiB is near.
    const LOW_CEILING: u64 = 0x7ff0_0000;
    /// The kernel maps nothing above this unasked (`DEFAULT_MAP_WINDOW` in
    /// arch/x86/include/asm/page_64_types.h).
    const MAP_WINDOW: u64 = 1 << 47;
    const GIB: u64 = 1 << 30;
    const ALIGN: u64 = 2 << 20;

    let ceiling = if near < 4 * GIB {
        LOW_CEILING
    } else {
        near.min(MAP_WINDOW) - GIB
    };

    // Take the top of the highest gap below the ceiling that is large enough.
    let mut gap_start = ALIGN;
    let mut best = None;
    for line in MapsLine::all(maps) {
        let gap_end = line.range.start.min(ceiling);
        let start = gap_end.saturating_sub(size as u64) & !(ALIGN - 1);
        if start >= gap_start {
            best = Some(start);
        }
        gap_start = gap_start.max(line.range.end);
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &[u8] = b"00400000-00500000 r-xp 00001000 fe:00 7 /bin/app\n\
                          00600000-00900000 rwxp 00000000 00:00 0\n\
                          7fd00000-7fe00000 rw-p 00000000 00:00 0\n\
                          7ffd00000000-7ffd00001000 rw-p 00000000 00:00 0 [stack]\n";

    #[test]
    fn a_hole_in_generated_code_is_filled_under_a_new_tag() {
        let mut regions = CodeRegions::new();
        regions.add_new(MAPS, |_| false);
        assert_eq!(regions.remove(0x700000..0x800000), 0x700000..0x800000);
        assert_eq!(regions.at(0x700000), None);
        regions.add_new(MAPS, |_| false);
        let tags = [0x400000, 0x600000, 0x700000, 0x800000]
            .map(|address| regions.at(address).unwrap().tag);
        assert_eq!(tags, [1, 2, 3, 2]);
        assert_eq!(MapsLine::all(regions.lines()).count(), 3);
    }

    #[test]
    fn fixed_code_goes_whole() {
        let mut regions = CodeRegions::new();
        regions.add_new(MAPS, |_| false);
        assert_eq!(regions.remove(0x480000..0x481000), 0x400000..0x500000);
    }

    #[test]
    fn placement_avoids_mappings() {
        assert_eq!(place_near(MAPS, 0x400000, 4 << 20), Some(0x7f800000));
    }
}
