//! One traced address space: its code cache, its modules and its probes.

mod arming;
mod code;
mod data;
mod host;
mod layout;
mod scopes;
mod warming;

use std::collections::HashSet;

use data::SpaceData;
use layout::{FirstSegments, RESOLVER_STACK_BYTES, VECTOR_BYTES};
use scopes::SourceScopes;

use super::capture::{ProcessKind, TracerCapture};
use super::routines::moving_calls_bytes;
use crate::engine::software::area::ThreadArea;
use crate::engine::software::locator::BranchLocator;
use crate::engine::software::memory_calls::ChangedMemory;
use crate::engine::software::pages::PAGE;
use crate::engine::software::regions::CodeRegions;
use crate::engine::software::remote::abi::{EXECS, SPAWNS};
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::remote::process::{
    SegmentOrder, SegmentPurpose, TracedProcess, WritableFiles,
};
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::translator::{Passage, ProbeCall, Translator};
use crate::model::{Place, ThreadId};

/// The most memory for threads that is mapped at once.
const MAX_AREAS_BYTES: usize = 1 << 30;

pub(crate) type SpaceId = u64;

/// What the threads of a process share. A child of `vfork` shares its parent's.
pub(crate) struct TracedSpace {
    pub(crate) translator: Translator,
    pub(crate) regions: CodeRegions,
    pub(crate) locator: BranchLocator,
    pub(crate) process: TracedProcess,
    pub(crate) writers: WritableFiles,
    pub(crate) kind: ProcessKind,
    /// The tags of the regions in which what its forerunners needed has been translated.
    warm_regions: HashSet<u32>,

    pub(crate) data: SpaceData,
    pub(crate) scopes: SourceScopes,

    /// Sorted by address.
    pub(crate) probes: Vec<ProbeCall>,
    /// The jumps and returns that matter to those probes, also sorted by address.
    passages: Vec<Passage>,
    /// Ifunc resolvers that have not run yet, each with its probe's id.
    resolvers: Vec<(u64, usize)>,
    /// The loader ran them before we came, so they must be run again to learn what they chose.
    pub(crate) resolvers_are_due: bool,
    /// The functions that they chose, which a forked child inherits.
    pub(crate) chosen: Vec<(Place, usize)>,
    /// The address at which the program and its libraries will have been loaded, until it is
    /// reached.
    pub(crate) loading: Option<u64>,

    pub(crate) routines: SharedMemory,
    /// The address of each routine, through which translated code calls it.
    vectors: SharedMemory,
    /// How many bytes of the routines it has so far.
    routines_copied: usize,
    resolver_stack: SharedMemory,
    /// The table of Go's open calls.
    moving_calls: SharedMemory,
    /// The address of the counter by which its probes number their hits.
    hit_counter: u64,
    /// It could not map the counter that all processes share, so the tracer numbers its hits.
    pub(crate) has_own_hit_counter: bool,
    /// Memory that no thread has had yet.
    unused_areas: SharedMemory,
    /// Those of threads that have gone.
    free_areas: Vec<ThreadArea>,
    arena_bytes: usize,
    /// They are unmapped when every thread has left them.
    full_arenas: Vec<SharedMemory>,

    pub(crate) threads: usize,
    /// Translations have become void, so every thread must leave and enter afresh.
    pub(crate) wants_recall: bool,
    /// How many threads may still be running void translations.
    pub(crate) recalled: usize,
    /// The thread for whose system call the others of its process are held.
    pub(crate) soloist: Option<ThreadId>,
    /// Its threads are to be let go.
    pub(crate) is_leaving: bool,
    /// Its last thread is taking our memory out of the process.
    pub(crate) is_dismantled: bool,
    /// How often it was denied `rseq`. `None` for a process that we attached to: once glibc has had
    /// it for one thread, it aborts if it cannot have it for the next.
    pub(crate) rseq_calls: Option<u32>,
    /// Some of its code is generated at run time.
    pub(crate) has_jit: bool,
}

/// The system calls that stop a thread, beside those that change memory and those that start
/// threads and programs. `stops/syscalls.rs` says what is done about each.
const WATCHED: [i64; 13] = [
    libc::SYS_rt_sigreturn,
    libc::SYS_rt_sigaction,
    libc::SYS_arch_prctl,
    libc::SYS_prctl,
    libc::SYS_rseq,
    libc::SYS_seccomp,
    libc::SYS_ptrace,
    libc::SYS_exit,
    libc::SYS_mlockall,
    libc::SYS_munlockall,
    libc::SYS_open,
    libc::SYS_openat2,
    libc::SYS_tkill,
];

impl TracedSpace {
    pub(crate) fn new(
        capture: &TracerCapture<'_>,
        mut process: TracedProcess,
        layout: FirstSegments,
    ) -> Self {
        let FirstSegments {
            routines,
            tables: mut rest,
            hit_counter,
        } = layout;
        let plan = capture.plan.area;

        // `map_memory` has added up the same sizes.
        let tables = rest.take(capture.plan.translator.table_bytes());
        let vectors = rest.take(VECTOR_BYTES);
        let resolver_stack = rest.take(RESOLVER_STACK_BYTES);
        let moving_calls = rest.take(moving_calls_bytes(plan.watches_returns));
        let own_hit_counter = rest.take(PAGE);
        process.syscall_at = routines.address() + capture.routines.syscall;

        let mut options = capture.plan.translator.clone();
        options.return_routine = plan.watches_returns.then_some(vectors.address() as u32);
        let watched = [&WATCHED[..], &SPAWNS, &EXECS, &ChangedMemory::CALLS].concat();
        let translator = Translator::new(options, tables, routines.address(), &watched);
        translator.watch_by_third_argument();
        for number in capture.system_calls_wanted() {
            translator.watch_syscall(number);
        }

        let mut space = Self {
            translator,
            regions: CodeRegions::new(),
            locator: BranchLocator::default(),
            process,
            writers: WritableFiles::default(),
            kind: ProcessKind::default(),
            warm_regions: HashSet::new(),
            data: SpaceData::default(),
            scopes: SourceScopes::default(),
            probes: Vec::new(),
            passages: Vec::new(),
            resolvers: Vec::new(),
            resolvers_are_due: false,
            chosen: Vec::new(),
            loading: None,
            routines,
            vectors,
            routines_copied: 0,
            resolver_stack,
            moving_calls,
            hit_counter: hit_counter.unwrap_or(own_hit_counter).address(),
            has_own_hit_counter: hit_counter.is_none(),
            unused_areas: rest,
            free_areas: Vec::new(),
            arena_bytes: capture.plan.arena_bytes,
            full_arenas: Vec::new(),
            threads: 0,
            wants_recall: false,
            recalled: 0,
            soloist: None,
            is_leaving: false,
            is_dismantled: false,
            rseq_calls: Some(0),
            has_jit: false,
        };
        space.copy_routines(capture);
        space
    }

    /// Finds an area for a new thread.
    pub(crate) fn add_thread(
        &mut self,
        capture: &TracerCapture<'_>,
        tid: i32,
    ) -> Attempt<ThreadArea> {
        let plan = capture.plan.area;
        let bytes = plan.bytes();
        if self.free_areas.is_empty() && self.unused_areas.len() < bytes {
            // Make room for as many threads again.
            let most_areas = (MAX_AREAS_BYTES / bytes).max(1);
            let len = bytes * self.threads.clamp(1, most_areas);
            let purpose = SegmentPurpose::Threads;
            let order = |_: &TracedProcess| Ok(SegmentOrder::new(purpose, len, None));
            self.unused_areas = self.process.new_segment_for(tid, purpose, order)?;
        }

        let gate = self.routines.address() + capture.routines.gate.start;
        let mut area = match self.free_areas.pop() {
            Some(area) => area,
            None => ThreadArea::new(self.unused_areas.take(bytes), plan, gate),
        };

        area.clear();
        area.stop_after_hits(capture.next_batch());
        let slots = area.slots();
        slots.moving_calls = self.moving_calls.address();
        slots.hit_counter = self.hit_counter;
        if self.has_own_hit_counter {
            // Its numbers mean nothing, so the tracer must see every hit.
            slots.hits_to_skip = 0;
            slots.hits_to_take = u64::MAX;
        } else {
            slots.hits_to_skip = capture.selection.skip;
            slots.hits_to_take = capture.selection.count;
        }
        self.threads += 1;
        Ok(area)
    }

    pub(crate) fn remove_thread(&mut self, area: ThreadArea, was_recalled: bool) {
        self.free_areas.push(area);
        self.threads -= 1;
        if was_recalled {
            self.recalled -= 1;
        }
    }

    /// Ends a thread's solo, if it has one, so that the others of its process can go on.
    pub(crate) fn end_solo_of(&mut self, thread: ThreadId) {
        if self.soloist == Some(thread) {
            self.soloist = None;
        }
    }
}
