//! From recorded entries to branches between modules.

use super::area::BranchEntry;
use super::regions::CodeRegions;
use super::translator::BranchEnds;
use crate::linux::process::{MapsLine, ModuleFinder};
use crate::model::{
    Address, Branch, FileOffset, Mapping, ModuleId, Place, RuntimeAddress, ThreadId,
};

/// Stands in for the mapping of an address in no region. Its offsets are run-time addresses.
static UNMAPPED: Mapping = Mapping {
    start: RuntimeAddress(0),
    end: RuntimeAddress(u64::MAX),
    place: Place {
        module: ModuleId::UNMAPPED,
        offset: FileOffset(0),
    },
};

/// The mapping behind each tag of a process's [`CodeRegions`].
#[derive(Debug, Default)]
pub(super) struct BranchLocator {
    mappings: Vec<Mapping>,
    /// How much of the regions' text they come from.
    bytes_read: usize,
}

impl BranchLocator {
    /// Identifies the modules of regions that are new since the last call, and shows each to
    /// `found`.
    pub(super) fn catch_up(
        &mut self,
        regions: &CodeRegions,
        finder: &mut ModuleFinder,
        thread: ThreadId,
        mut found: impl FnMut(Mapping, &MapsLine<'_>),
    ) {
        for line in MapsLine::all(&regions.lines()[self.bytes_read..]) {
            let mapping = finder.mapping(thread.pid as i32, thread.tid as i32, &line);
            self.mappings.push(mapping);
            found(mapping, &line);
        }
        self.bytes_read = regions.lines().len();
    }

    pub(super) fn is_behind(&self, regions: &CodeRegions) -> bool {
        self.bytes_read < regions.lines().len()
    }

    #[inline(always)]
    fn mapping(&self, tag: u32) -> Option<&Mapping> {
        // Tags count from 1.
        self.mappings.get((tag as usize).wrapping_sub(1))
    }

    /// What lay at `pc` in the region with this `tag`, even if that is gone.
    #[inline(always)]
    pub(super) fn address(&self, pc: u64, tag: u32) -> Address {
        let pc = RuntimeAddress(pc);
        self.mapping(tag).unwrap_or(&UNMAPPED).locate(pc)
    }

    /// What lies at `pc` now.
    pub(super) fn live_address(&self, regions: &CodeRegions, pc: u64) -> Address {
        self.address(pc, regions.at(pc).map_or(0, |region| region.tag))
    }

    /// The branch that translated code recorded as `entry`.
    #[inline(always)]
    pub(super) fn branch(&self, ends: &BranchEnds, entry: BranchEntry) -> Branch {
        let (source, (target, tag)) = ends.of(entry);
        Branch::new(
            self.address(source.pc, source.region),
            self.address(target, tag),
            source.kind,
        )
    }
}
