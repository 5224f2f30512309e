//! Putting the capture's sites into one space, as probes at the addresses that they have there.

use std::ops::Range;
use std::path::PathBuf;

use super::TracedSpace;
use crate::engine::software::remote::abi::WORD_BYTES;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::engine::software::tracer::routines::MOVING_RETURN_ROUTINE;
use crate::engine::software::translator::{Passage, PassageKind, ProbeCall};
use crate::engine::{Site, SiteKind};
use crate::model::{Mapping, Place, ThreadId};

impl TracedSpace {
    /// Arms code that has just been mapped, each mapping with a path that opens its file.
    pub(crate) fn arm_files(
        &mut self,
        capture: &mut TracerCapture<'_>,
        files: Vec<(Mapping, PathBuf)>,
    ) {
        for (mapping, file) in files {
            let ids = capture.probes_in(mapping.place.module, &file);
            self.arm(capture, mapping, ids);
            self.data
                .add(capture.data_in(mapping.place.module), &mapping);
        }
        self.begin_watching(capture);

        self.probes.sort_by_key(|probe| probe.address);
        self.probes.dedup_by_key(|probe| probe.address);
        self.passages.sort_by_key(|passage| passage.address);
        self.passages.dedup_by_key(|passage| passage.address);
        self.copy_routines(capture);
    }

    /// Arms those of the sites with these `ids` that lie in `mapping`.
    fn arm(&mut self, capture: &TracerCapture<'_>, mapping: Mapping, ids: Range<usize>) {
        for id in ids {
            let site = &capture.armed[id].site;
            if let Some(address) = mapping.runtime_address(site.place) {
                if site.kind == SiteKind::Resolver {
                    self.resolvers.push((address.0, id));
                } else {
                    self.probes.push(self.probe(capture, address.0, id));
                }
            }
            self.add_passages(mapping, site);
        }

        for &(place, id) in &self.chosen {
            if let Some(address) = mapping.runtime_address(place) {
                self.probes.push(self.probe(capture, address.0, id));
            }
        }
    }

    /// Marks the jumps back to a site's entry, and the returns of a Go function.
    fn add_passages(&mut self, mapping: Mapping, site: &Site) {
        let routine = self.vector_of(MOVING_RETURN_ROUTINE);
        let mut add = |offset, kind| {
            if let Some(address) = mapping.runtime_address(Place::new(site.place.module, offset)) {
                self.passages.push(Passage {
                    address: address.0,
                    kind,
                });
            }
        };
        for &offset in &site.shape.jumps_to_entry {
            add(offset, PassageKind::LoopsToProbe);
        }
        for &offset in site.shape.moving_stack_returns.iter().flatten() {
            add(offset, PassageKind::ReturnsThrough { routine });
        }
    }

    fn probe(&self, capture: &TracerCapture<'_>, address: u64, id: usize) -> ProbeCall {
        ProbeCall {
            address,
            id: id as u32,
            routine: self.vector_of(capture.armed[id].routine),
        }
    }

    /// The address of the word that holds a routine's address.
    fn vector_of(&self, routine: usize) -> u32 {
        self.vectors.address() as u32 + (WORD_BYTES * routine) as u32
    }

    pub(crate) fn has_probe_at(&self, address: u64) -> bool {
        self.probes
            .binary_search_by_key(&address, |probe| probe.address)
            .is_ok()
    }

    /// Copies in the routines that have been made since the last call.
    pub(crate) fn copy_routines(&mut self, capture: &TracerCapture<'_>) {
        let (routines, copied) = (&capture.routines, self.routines_copied);
        self.routines.write(copied, &routines.code[copied..]);
        for (index, &offset) in routines.offsets.iter().enumerate() {
            if offset >= copied {
                let address = self.routines.address() + offset as u64;
                self.vectors
                    .write(WORD_BYTES * index, &address.to_ne_bytes());
            }
        }
        self.routines_copied = routines.code.len();
    }

    /// Runs the ifunc resolvers that are `due`, and arms the functions that they choose.
    pub(crate) fn resolve(
        &mut self,
        capture: &mut TracerCapture<'_>,
        thread: ThreadId,
        due: impl Fn(u64) -> bool,
    ) -> Attempt {
        while let Some(index) = self.resolvers.iter().position(|&(address, _)| due(address)) {
            let (resolver, id) = self.resolvers[index];
            let stack_top = self.resolver_stack.addresses().end;
            let answer = self.process.call(thread.tid as i32, resolver, stack_top)?;
            self.resolvers.remove(index);

            // No code lies at 0.
            self.arm_chosen(capture, thread, answer.unwrap_or(0), id)?;
        }
        Ok(())
    }

    /// Arms the `function` that the resolver with the probe `id` has chosen.
    fn arm_chosen(
        &mut self,
        capture: &mut TracerCapture<'_>,
        thread: ThreadId,
        function: u64,
        id: usize,
    ) -> Attempt {
        let region = self.region_at(capture, thread, function)?;
        let name = &capture.armed[id].site.name;
        let Some(region) = region else {
            let text = format!("the resolver of {name} named no function, so it is not armed");
            capture.output.warn(text);
            return Ok(());
        };
        log::debug!("the resolver of {name} chose the function at {function:#x}");

        let place = self.locator.address(function, region.tag).place;
        self.chosen.push((place, id));
        if let Err(index) = self
            .probes
            .binary_search_by_key(&function, |probe| probe.address)
        {
            self.probes.insert(index, self.probe(capture, function, id));
            // It may have been translated already, without its probe.
            self.translator.forget(region.start..region.end);
            self.wants_recall = true;
        }
        Ok(())
    }
}
