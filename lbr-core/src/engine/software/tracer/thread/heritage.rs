//! What a new thread takes over from its parent.
//!
//! In the base of `gs` the child finds a *ticket*, by which it claims its heritage. So it needs no
//! word from its parent, who may have been killed by then.

use std::collections::HashMap;

use crate::engine::software::area::ProbeHit;
use crate::engine::software::tracer::process::{SeccompFilters, SegmentFootprint, WritableFiles};
use crate::engine::software::tracer::space::SpaceId;
use crate::model::{Branch, Place};

/// Tickets count up from here. The kernel takes only a user address as the base of `gs`.
const FIRST_TICKET: u64 = 0x6c62_7200_0000;

/// What a new thread starts with.
#[derive(Default)]
pub(crate) struct Heritage {
    /// The address space of its parent.
    pub(crate) parent: Option<SpaceId>,
    /// It shares that, and has no copy of it.
    pub(crate) shares_memory: bool,
    /// The segments that such a copy holds.
    pub(crate) footprints: Vec<SegmentFootprint>,
    pub(crate) filters: SeccompFilters,
    pub(crate) writers: WritableFiles,
    pub(crate) ignores_sigtrap: bool,
    pub(crate) keeps_rseq: bool,
    pub(crate) branches: Vec<Branch>,
    /// With the address of their `test` relative to the routines.
    pub(crate) open_calls: Vec<ProbeHit>,
    pub(crate) paused_ticks: u64,
    /// The functions that ifunc resolvers chose, each with its probe's id.
    pub(crate) chosen: Vec<(Place, usize)>,
}

/// The heritage of each child that has not stopped yet.
#[derive(Default)]
pub(crate) struct HeritageTickets {
    issued: u64,
    unclaimed: HashMap<u64, Heritage>,
}

impl HeritageTickets {
    pub(crate) fn issue(&mut self, heritage: Heritage) -> u64 {
        self.issued += 1;
        self.unclaimed.insert(FIRST_TICKET + self.issued, heritage);
        FIRST_TICKET + self.issued
    }

    pub(crate) fn claim(&mut self, ticket: u64) -> Option<Heritage> {
        self.unclaimed.remove(&ticket)
    }
}
