//! Putting the session's sites into one space, as probes at the addresses that they have there.

use std::ops::Range;
use std::path::PathBuf;

use super::halt::Attempt;
use super::routines::MOVING_RETURN_ROUTINE;
use super::session::Session;
use super::space::Space;
use crate::engine::SiteKind;
use crate::engine::software::translator::{Passage, PassageKind, ProbeCall};
use crate::model::{Mapping, Place, ThreadId};

impl Space {
    /// Arms code that has just been mapped, each mapping with a path that opens its file.
    pub(super) fn arm_files(&mut self, session: &mut Session<'_>, files: Vec<(Mapping, PathBuf)>) {
        for (mapping, file) in files {
            let ids = session.probes_in(mapping.place.module, &file);
            self.arm(session, mapping, ids);
        }
        self.probes.sort_by_key(|probe| probe.address);
        self.probes.dedup_by_key(|probe| probe.address);
        self.passages.sort_by_key(|passage| passage.address);
        self.passages.dedup_by_key(|passage| passage.address);
        self.copy_routines(session);
    }

    fn arm(&mut self, session: &Session<'_>, mapping: Mapping, ids: Range<usize>) {
        let address_of = |module, offset| {
            mapping
                .runtime_address(Place::new(module, offset))
                .map(|address| address.0)
        };
        for id in ids {
            let site = &session.armed[id].site;
            match address_of(site.place.module, site.place.offset.0) {
                Some(address) if site.kind == SiteKind::Resolver => {
                    self.resolvers.push((address, id))
                }
                Some(address) => self.probes.push(self.probe(session, address, id)),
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
                .map(|address| self.probe(session, address, id));
            self.probes.extend(probe);
        }
    }

    fn probe(&self, session: &Session<'_>, address: u64, id: usize) -> ProbeCall {
        ProbeCall {
            address,
            id: id as u32,
            routine: self.vector_of(session.armed[id].routine),
        }
    }

    fn vector_of(&self, routine: usize) -> u32 {
        self.vectors.address() as u32 + 8 * routine as u32
    }

    pub(super) fn has_probe_at(&self, address: u64) -> bool {
        self.probes
            .binary_search_by_key(&address, |probe| probe.address)
            .is_ok()
    }

    pub(super) fn copy_routines(&mut self, session: &Session<'_>) {
        let routines = &session.routines;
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
    pub(super) fn resolve(
        &mut self,
        session: &mut Session<'_>,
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
            let Some(region) = self.region_at(session, thread, function)? else {
                let name = &session.armed[id].site.name;
                session.output.warn(format!(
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
                self.probes.insert(index, self.probe(session, function, id));
                self.translator.forget(region.start..region.end);
                self.wants_recall = true;
            }
        }
        Ok(())
    }
}
