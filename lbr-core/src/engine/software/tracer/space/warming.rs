//! Translating what earlier processes of the same program needed, before a thread stops for it.

use super::TracedSpace;
use crate::engine::software::regions::CodeRegion;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::model::ThreadId;

impl TracedSpace {
    /// Takes note that a thread has stopped for the code at `pc`.
    pub(crate) fn note_need(&self, capture: &mut TracerCapture<'_>, pc: u64, needs_pad: bool) {
        if let Some(region) = self.regions.at(pc).filter(|region| !region.mutable) {
            let place = self.locator.address(pc, region.tag).place;
            capture.needed_code.add(&self.kind, place, needs_pad);
        }
    }

    /// Does its work the first time that a thread is about to run code in `region`.
    pub(crate) fn warm_up(
        &mut self,
        capture: &TracerCapture<'_>,
        thread: ThreadId,
        region: CodeRegion,
    ) -> Attempt {
        if region.mutable || self.warm_regions.contains(&region.tag) {
            return Ok(());
        }

        let first = self.locator.address(region.start, region.tag).place;
        for entry in capture.needed_code.in_module(&self.kind, first.module) {
            let pc = region
                .start
                .wrapping_add(entry.offset.wrapping_sub(first.offset.0));
            if !region.contains(pc) || self.must_see_miss_at(pc) {
                continue;
            }
            self.translate(thread, |translator, host| match entry.needs_pad {
                true => translator.pad(host, region, pc),
                false => translator.body(host, region, pc, false),
            })?;
        }
        self.warm_regions.insert(region.tag);
        Ok(())
    }

    /// It is by a miss that we learn when the program is loaded, and when a resolver can be run.
    fn must_see_miss_at(&self, pc: u64) -> bool {
        self.loading == Some(pc) || self.resolvers.iter().any(|&(resolver, _)| resolver == pc)
    }
}
