//! Keeping up with the code that a program maps, changes and unmaps.

use std::io;
use std::ops::Range;

use super::TracedSpace;
use crate::engine::software::regions::CodeRegion;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::linux::process::MapsLine;
use crate::model::{AddressSpace, Mapping, ThreadId};

impl TracedSpace {
    /// Tells the triggers once a thread has got to where the program is loaded.
    pub(crate) fn note_arrival_at(
        &mut self,
        capture: &mut TracerCapture<'_>,
        thread: ThreadId,
        pc: u64,
    ) -> io::Result<()> {
        if self.loading.take_if(|loaded_at| *loaded_at == pc).is_some() {
            self.find_new_code(capture, thread)?;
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

        let (mut files, had_jit) = (Vec::new(), self.has_jit);
        self.locator.catch_up(
            &self.regions,
            &mut capture.finder,
            thread,
            |mapping, line| {
                if line.is_file() || line.name == b"[vdso]" {
                    files.push((mapping, line.file(tid)));
                } else {
                    self.has_jit |= line.name != b"[vsyscall]";
                }
            },
        );
        if self.has_jit && !had_jit {
            capture.jit_names.catch_up(thread.pid);
        }
        if !files.is_empty() {
            self.arm_files(capture, files);
        }
        Ok(())
    }

    /// The program has unmapped `range`, or changed what may be done with it.
    pub(crate) fn code_changed(&mut self, range: Range<u64>) {
        let regions = self.regions.overlapping(range.clone());
        // A thread may be looping in the part of a library that is left, where nothing would stop
        // it.
        self.wants_recall |= regions.iter().any(|region| !region.mutable);
        let void = self.regions.remove(range);
        self.probes.retain(|probe| !void.contains(&probe.address));
        self.passages
            .retain(|passage| !void.contains(&passage.address));
        self.resolvers
            .retain(|(address, _)| !void.contains(address));
        self.translator.forget(void);
    }

    /// The program has unmapped `range`. No thread can be running code that has gone whole, so none
    /// is disturbed.
    pub(crate) fn code_unmapped(&mut self, range: Range<u64>) {
        let is_whole = |region: &CodeRegion| range.start <= region.start && region.end <= range.end;
        let needs_recall =
            self.wants_recall || !self.regions.overlapping(range.clone()).iter().all(is_whole);
        self.code_changed(range);
        self.wants_recall &= needs_recall;
    }

    /// The program has opened a file for writing. If that can change its code, all of it is looked
    /// at afresh.
    pub(crate) fn note_writer(&mut self, thread: ThreadId, descriptor: i32) {
        let is_mapped = |inode| MapsLine::all(self.regions.lines()).any(|line| line.inode == inode);
        if self.writers.note(thread.tid as i32, descriptor, is_mapped) {
            self.code_changed(0..u64::MAX);
        }
    }

    /// The code mappings that are live now.
    pub(crate) fn address_space(&self) -> AddressSpace {
        let mut space = AddressSpace::default();
        for region in self.regions.overlapping(0..u64::MAX) {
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
