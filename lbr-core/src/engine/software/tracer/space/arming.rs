//! Putting the capture's sites into one space, as probes at the addresses that they have there.

use std::ops::Range;
use std::path::PathBuf;

use super::TracedSpace;
use crate::engine::SiteKind;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::engine::software::tracer::holdup::Attempt;
use crate::engine::software::tracer::routines::MOVING_RETURN_ROUTINE;
use crate::engine::software::translator::{Passage, PassageKind, ProbeCall};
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
        }
        self.probes.sort_by_key(|probe| probe.address);
        self.probes.dedup_by_key(|probe| probe.address);
        self.passages.sort_by_key(|passage| passage.address);
        self.passages.dedup_by_key(|passage| passage.address);
        self.copy_routines(capture);
    }

    fn arm(&mut self, capture: &TracerCapture<'_>, mapping: Mapping, ids: Range<usize>) {
        let address_of = |module, offset| {
            mapping
                .runtime_address(Place::new(module, offset))
                .map(|address| address.0)
        };
        for id in ids {
            let site = &capture.armed[id].site;
            match address_of(site.place.module, site.place.offset.0) {
                Some(address) if site.kind == SiteKind::Resolver => {
                    self.resolvers.push((address, id))
                }
                Some(address) => self.probes.push(self.probe(capture, address, id)),
                None => {}
            }

            let jumps = site
                .shape
                .jumps_to_entry
                .iter()
                .map(|&offset| (offset, PassageKind::LoopsToProbe));
            let routine = self.vector_of(MOVING_RETURN_ROUTINE);
            let returns = site.shape.moving_stack_returns.iter().flatten();
            let returns = returns.map(|&offset| (offset, PassageKind::ReturnsThrough { routine }));
            for (offset, kind) in jumps.chain(returns) {
                self.passages.extend(
                    address_of(site.place.module, offset).map(|address| Passage { address, kind }),
                );
            }
        }
        for &(place, id) in &self.chosen {
            let probe = address_of(place.module, place.offset.0)
                .map(|address| self.probe(capture, address, id));
            self.probes.extend(probe);
        }
    }

    fn probe(&self, capture: &TracerCapture<'_>, address: u64, id: usize) -> ProbeCall {
        ProbeCall {
            address,
            id: id as u32,
            routine: self.vector_of(capture.armed[id].routine),
        }
    }

    fn vector_of(&self, routine: usize) -> u32 {
        self.vectors.address() as u32 + 8 * routine as u32
    }

    pub(crate) fn has_probe_at(&self, address: u64) -> bool {
        self.probes
            .binary_search_by_key(&address, |probe| probe.address)
            .is_ok()
    }

    pub(crate) fn copy_routines(&mut self, capture: &TracerCapture<'_>) {
        let routines = &capture.routines;
        self.routines
            .write(self.routines_copied, &routines.code[self.routines_copied..]);
        for (index, &offset) in routines.offsets.iter().enumerate() {
            if offset >= self.routines_copied {
                self.vectors.write(
                    8 * index,
                    &(self.routines.address() + offset as u64).to_ne_bytes(),
                );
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
            let function = self.process.call(
                thread.tid as i32,
                resolver,
                self.resolver_stack.addresses().end,
            )?;
            self.resolvers.remove(index);

            let function = function.unwrap_or(0);
            let Some(region) = self.region_at(capture, thread, function)? else {
                let name = &capture.armed[id].site.name;
                capture.output.warn(format!(
                    "the resolver of {name} named no function, so it is not armed"
                ));
                continue;
            };
            self.chosen
                .push((self.locator.address(function, region.tag).place, id));
            if let Err(index) = self
                .probes
                .binary_search_by_key(&function, |probe| probe.address)
            {
                self.probes.insert(index, self.probe(capture, function, id));
                self.translator.forget(region.start..region.end);
                self.wants_recall = true;
            }
        }
        Ok(())
    }
}
