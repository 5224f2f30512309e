//! The code of a process, as its maps showed it at the last visit.

use std::ops::Range;

use crate::engine::software::locator::BranchLocator;
use crate::engine::software::regions::{CodeRegion, CodeRegions};
use crate::engine::software::sampler::capture::SamplerCapture;
use crate::linux::process::MapsLine;
use crate::model::ThreadId;

/// Which code a mapping holds, wherever in it one looks.
#[derive(PartialEq)]
struct CodeOrigin {
    inode: u64,
    name: Vec<u8>,
    /// The address that offset 0 of a file would have.
    file_start: Option<u64>,
    writable: bool,
}

impl CodeOrigin {
    fn of(line: &MapsLine<'_>) -> Self {
        let file_start = line.range.start.wrapping_sub(line.offset);
        Self {
            inode: line.inode,
            name: line.name.to_vec(),
            file_start: line.is_file().then_some(file_start),
            // A JIT may switch this on and off all the time, and its code is mutable either way.
            writable: line.writable && line.is_file(),
        }
    }
}

pub(crate) struct KnownCode {
    /// Only what can be translated.
    pub(crate) regions: CodeRegions,
    pub(crate) locator: BranchLocator,
    /// For each tag, from 1 on.
    origins: Vec<CodeOrigin>,
    has_jit: bool,
}

impl KnownCode {
    pub(super) fn new() -> Self {
        Self {
            regions: CodeRegions::new(),
            locator: BranchLocator::default(),
            origins: Vec::new(),
            has_jit: false,
        }
    }

    /// Drops the regions that `maps` no longer shows, and returns the addresses whose translations
    /// are void.
    pub(super) fn remove_what_has_gone(&mut self, maps: &[u8]) -> Vec<Range<u64>> {
        let lines: Vec<_> = MapsLine::all(maps)
            .filter(|line| line.executable && line.readable)
            .collect();
        let mut gone = Vec::new();
        for region in self.regions.overlapping(0..u64::MAX) {
            if !self.is_still_shown(region, &lines) {
                gone.push(region.start..region.end);
            }
        }
        for range in &mut gone {
            *range = self.regions.remove(range.clone());
        }
        gone
    }

    /// Whether sorted `lines` cover all of a region, with what it held before.
    fn is_still_shown(&self, region: &CodeRegion, lines: &[MapsLine<'_>]) -> bool {
        let origin = &self.origins[region.tag as usize - 1];
        let first = lines.partition_point(|line| line.range.end <= region.start);
        let mut covered_to = region.start;
        for line in &lines[first..] {
            if line.range.start > covered_to || CodeOrigin::of(line) != *origin {
                break;
            }
            covered_to = line.range.end;
        }
        covered_to >= region.end
    }

    pub(super) fn add_new(
        &mut self,
        capture: &mut SamplerCapture<'_>,
        thread: ThreadId,
        maps: &[u8],
        is_ours: impl Fn(&MapsLine<'_>) -> bool,
    ) {
        let mut starts_of_new = Vec::new();
        for line in MapsLine::all(maps).filter(|line| line.executable && !is_ours(line)) {
            let is_known = self.regions.cover(line.range.clone());
            if !is_known && capture.can_translate(thread, &line) {
                starts_of_new.push(line.range.start);
            }
        }
        if starts_of_new.is_empty() {
            return;
        }
        self.regions
            .add_new(maps, |line| !starts_of_new.contains(&line.range.start));

        let had_jit = self.has_jit;
        let note_line = |_, line: &MapsLine<'_>| {
            self.origins.push(CodeOrigin::of(line));
            self.has_jit |= line.may_be_jit();
        };
        self.locator
            .catch_up(&self.regions, &mut capture.finder, thread, note_line);
        if self.has_jit && !had_jit {
            capture.jit_names.catch_up(thread.pid);
        }
    }
}
