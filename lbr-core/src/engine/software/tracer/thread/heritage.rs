//! What a new thread takes over from its parent.
//!
//! In the base of `gs` the child finds a *ticket*, by which it claims its heritage. So it needs no
//! word from its parent, who may have been killed by then.

use std::collections::HashMap;

use crate::engine::software::area::ProbeHit;
use crate::engine::software::remote::process::{SeccompFilters, SegmentFootprint, WritableFiles};
use crate::engine::software::tracer::space::SpaceId;
use crate::engine::software::tracer::trail::PastBranches;
use crate::model::Place;

/// Tickets count up from here. The kernel takes only a user address as the base of `gs`
/// (`putreg` in arch/x86/kernel/ptrace.c). This one spells "lbr", and is unlikely to be in use.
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
    /// Its process may have restartable sequences, since it ran before lbr came.
    pub(crate) keeps_rseq: bool,
    /// Its parent's last branches.
    pub(crate) branches: PastBranches,
    /// Its parent's watched calls, with the address of their `test` relative to the routines.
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
        let ticket = FIRST_TICKET + self.issued;
        self.unclaimed.insert(ticket, heritage);
        ticket
    }

    pub(crate) fn claim(&mut self, ticket: u64) -> Option<Heritage> {
        self.unclaimed.remove(&ticket)
    }

    /// No child was made for this ticket.
    pub(crate) fn cancel(&mut self, ticket: u64) {
        self.unclaimed.remove(&ticket);
    }
}
