//! The executable memory of a process, as last seen in its maps. Nothing here uses the global
//! allocator.

use std::ops::Range;

use super::pages::{PageVec, page_vec};
use crate::linux::process::MapsLine;

/// The legacy page of system calls at a fixed address, which the kernel emulates.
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

    fn indices(&self, range: Range<u64>) -> Range<usize> {
        let first = self
            .live
            .partition_point(|region| region.end <= range.start);
        first
            ..self
                .live
                .partition_point(|region| region.start < range.end)
                .max(first)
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
            let tag = self.tags + 1;
            let mut start = line.range.start;
            while start < line.range.end {
                let index = self.indices(start..line.range.end).start;
                let next = self.live.get(index).copied();
                let end = next.map_or(line.range.end, |next| next.start.min(line.range.end));
                if start < end {
                    let mutable = !is_fixed(&line, maps) || may_change(&line);
                    self.live.insert(
                        index,
                        CodeRegion {
                            start,
                            end,
                            tag,
                            mutable,
                        },
                    );
                    self.tags = tag;
                }
                start = next.map_or(end, |next| next.end);
            }
            if self.tags == tag {
                self.lines.extend_from_slice(text);
            }
        }
    }

    /// Drops what lay in `range`, and returns the addresses whose translations are void.
    ///
    /// Fixed code goes a whole region at a time, because its translations are linked to each other.
    pub(super) fn remove(&mut self, range: Range<u64>) -> Range<u64> {
        let indices = self.indices(range.clone());
        let (Some(&low), Some(&high)) = (
            self.live[indices.clone()].first(),
            self.live[indices.clone()].last(),
        ) else {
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
    let has_alias =
        memchr::memmem::find(maps, b" rw-s ").is_some() && MapsLine::all(maps).any(is_alias);
    !line.writable && !line.name.starts_with(b"/memfd:") && !has_alias
}

/// Where to put `size` bytes of code so that `near` is within reach of 32-bit displacements.
///
/// Mappings grow down from the libraries and the heap grows up from the program, so a gigabyte away
/// leaves the program's own addresses as they would be natively.
pub(super) fn place_near(maps: &[u8], near: u64, size: usize) -> Option<u64> {
    const LOW_LIMIT: u64 = 0x7ff0_0000;
    const ALIGN: u64 = 2 << 20;
    let ceiling = if near < 1 << 32 {
        LOW_LIMIT
    } else {
        near.min(1 << 47) - (1 << 30)
    };
    let (mut floor, mut best) = (ALIGN, None);
    for line in MapsLine::all(maps) {
        let start = line.range.start.min(ceiling).saturating_sub(size as u64) & !(ALIGN - 1);
        best = Some(start).filter(|&start| start >= floor).or(best);
        floor = floor.max(line.range.end);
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
