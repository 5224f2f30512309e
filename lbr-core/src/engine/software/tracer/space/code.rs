//! Keeping up with the code that a program maps, changes and unmaps.

use std::io;
use std::ops::Range;

use super::TracedSpace;
use crate::engine::software::regions::CodeRegion;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::linux::process::MapsLine;
use crate::model::{AddressSpace, Mapping, ThreadId};

const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

impl TracedSpace {
    /// Tells the triggers once a thread has got to where the program is loaded.
    pub(crate) fn note_arrival_at(
        &mut self,
        capture: &mut TracerCapture<'_>,
        thread: ThreadId,
        pc: u64,
    ) -> io::Result<()> {
        if self.loading == Some(pc) {
            self.loading = None;
            self.find_new_code(capture, thread)?;
            self.begin_watching(capture);
            capture.program_loaded();
        }
        Ok(())
    }

    /// The executable memory at `pc`, if there is any.
    pub(crate) fn region_at(
        &mut self,
        capture: &mut TracerCapture<'_>,
        thread: ThreadId,
        pc: u64,
    ) -> io::Result<Option<CodeRegion>> {
        if self.regions.at(pc).is_none() {
            self.find_new_code(capture, thread)?;
        }
        Ok(self.regions.at(pc))
    }

    /// Reads the maps, and arms the probes in modules that are new.
    fn find_new_code(
        &mut self,
        capture: &mut TracerCapture<'_>,
        thread: ThreadId,
    ) -> io::Result<()> {
        let tid = thread.tid as i32;
        let maps = self.process.memory.maps(tid)?;
        self.regions.add_new_or_changing(
            &maps,
            |line| self.process.owns(line),
            |line| self.writers.may_change(tid, line),
        );

        let had_jit = self.has_jit;
        let mut files = Vec::new();
        let note_mapping = |mapping, line: &MapsLine<'_>| {
            if line.is_file() || line.name == b"[vdso]" {
                files.push((mapping, line.file(tid)));
            } else if line.name != b"[vsyscall]" {
                self.has_jit = true;
            }
        };
        self.locator
            .catch_up(&self.regions, &mut capture.finder, thread, note_mapping);

        if self.has_jit && !had_jit {
            log::debug!("process {} generates code", thread.pid);
            capture.jit_names.catch_up(thread.pid);
        }
        if !files.is_empty() {
            self.arm_files(capture, files);
        }
        Ok(())
    }

    /// The program has unmapped `range`, or changed what may be done with it.
    pub(crate) fn code_changed(&mut self, range: Range<u64>) {
        // Mutable code checks itself as it runs. In other code, a thread may be looping where
        // nothing would stop it.
        let regions = self.regions.overlapping(range.clone());
        if regions.iter().any(|region| !region.mutable) {
            self.wants_recall = true;
        }
        self.forget_code(range);
    }

    /// The program has unmapped `range`. No thread can be running code that has gone whole, so none
    /// is disturbed.
    pub(crate) fn code_unmapped(&mut self, range: Range<u64>) {
        let is_whole = |region: &CodeRegion| range.start <= region.start && region.end <= range.end;
        if self.regions.overlapping(range.clone()).iter().all(is_whole) {
            self.forget_code(range);
        } else {
            self.code_changed(range);
        }
    }

    /// Drops the regions that overlap `range`, with their probes and translations.
    fn forget_code(&mut self, range: Range<u64>) {
        let void = self.regions.remove(range);
        self.probes.retain(|probe| !void.contains(&probe.address));
        self.passages
            .retain(|passage| !void.contains(&passage.address));
        self.resolvers
            .retain(|(address, _)| !void.contains(address));
        self.wants_recall |= self.data.forget_watches_of(&void);
        self.translator.forget(void);
    }

    /// The program has opened a file for writing. If that can change its code, all of it is looked
    /// at afresh.
    pub(crate) fn note_writer(&mut self, thread: ThreadId, descriptor: i32) {
        let is_mapped = |inode| MapsLine::all(self.regions.lines()).any(|line| line.inode == inode);
        let may_change_code = self.writers.note(thread.tid as i32, descriptor, is_mapped);
        if may_change_code {
            log::debug!("process {} can now write to its own code", thread.pid);
            self.code_changed(ALL_ADDRESSES);
        }
    }

    /// The code mappings that are live now.
    pub(crate) fn address_space(&self) -> AddressSpace {
        let mut space = AddressSpace::default();
        for region in self.regions.overlapping(ALL_ADDRESSES) {
            let place = self.locator.address(region.start, region.tag).place;
            space.map(Mapping::new(
                region.start..region.end,
                place.module,
                place.offset.0,
            ));
        }
        space
    }
}
