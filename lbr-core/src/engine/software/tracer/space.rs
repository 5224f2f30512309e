//! One traced address space: its code cache, its modules and its probes.

use std::io;
use std::ops::Range;

use super::halt::{Attempt, Halt, untraceable};
use super::mapping::{Order, Purpose};
use super::moving_stacks;
use super::process::Process;
use super::rewriting::Writers;
use super::routines::{CODE_BYTES, MAX_ROUTINES};
use super::session::Session;
use super::solo::EXECS;
use super::spawn::SPAWNS;
use super::syscalls::WATCHED;
use crate::engine::software::area::ThreadArea;
use crate::engine::software::locator::BranchLocator;
use crate::engine::software::memory_calls::ChangedMemory;
use crate::engine::software::pages::PAGE;
use crate::engine::software::regions::{CodeRegion, CodeRegions, place_near};
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::translator::{
    Passage, ProbeCall, TABLE_BYTES, Translator, TranslatorHost, TranslatorOptions,
};
use crate::linux::process::MapsLine;
use crate::model::{AddressSpace, Mapping, Place, ThreadId};

/// Memory for threads comes in segments that start at this size and double.
const FIRST_AREAS_BYTES: usize = 1 << 20;
const MAX_AREAS_BYTES: usize = 1 << 30;
/// Resolvers get a stack of their own, since a thread's may be as small as a goroutine's.
const RESOLVER_STACK_BYTES: usize = 256 << 10;
const VECTOR_BYTES: usize = 8 * MAX_ROUTINES;

pub(super) struct Space {
    pub(super) translator: Translator,
    pub(super) regions: CodeRegions,
    pub(super) locator: BranchLocator,
    pub(super) process: Process,
    pub(super) writers: Writers,
    /// Both are sorted by address.
    pub(super) probes: Vec<ProbeCall>,
    pub(super) passages: Vec<Passage>,
    /// Ifunc resolvers that have not run yet, each with its probe's id.
    pub(super) resolvers: Vec<(u64, usize)>,
    /// The loader ran them before we came.
    pub(super) resolvers_are_due: bool,
    /// The functions that they chose, which a forked child inherits.
    pub(super) chosen: Vec<(Place, usize)>,
    /// The address at which the program and its libraries will have been loaded, until it is
    /// reached.
    pub(super) loading: Option<u64>,

    pub(super) routines: SharedMemory,
    /// The address of each routine.
    pub(super) vectors: SharedMemory,
    pub(super) routines_copied: usize,
    pub(super) resolver_stack: SharedMemory,
    moving_calls: SharedMemory,
    hit_counter: u64,
    /// It could not map the counter that all processes share, so the tracer numbers its hits.
    pub(super) has_own_hit_counter: bool,
    unused_areas: SharedMemory,
    free_areas: Vec<ThreadArea>,
    arena_bytes: usize,
    full_arenas: Vec<SharedMemory>,

    pub(super) threads: usize,
    /// Translations have become void, so every thread must leave and enter afresh.
    pub(super) wants_recall: bool,
    /// Threads that may still be running void translations.
    pub(super) recalled: usize,
    /// The thread for whose system call the others of its process are held.
    pub(super) soloist: Option<ThreadId>,
    /// Its threads are to be let go.
    pub(super) is_leaving: bool,
    /// Its last thread is taking our memory out of the process.
    pub(super) is_dismantled: bool,
    /// How often it was denied `rseq`. `None` for a process that we attached to: once glibc has had
    /// it for one thread, it aborts if it cannot have it for the next.
    pub(super) rseq_calls: Option<u32>,
    /// Some of its code is generated at run time.
    pub(super) has_jit: bool,
}

/// The segments that a space starts with.
pub(super) struct Layout {
    routines: SharedMemory,
    tables: SharedMemory,
    hit_counter: Option<SharedMemory>,
}

/// What the translator may use of a [`Space`], with a stopped thread through which to map memory.
pub(super) struct Outside<'a> {
    tid: i32,
    process: &'a mut Process,
    probes: &'a [ProbeCall],
    passages: &'a [Passage],
    arena_bytes: usize,
    full_arenas: &'a mut Vec<SharedMemory>,
    wants_recall: &'a mut bool,
}

impl TranslatorHost for Outside<'_> {
    type Error = Halt;

    fn read_page(&self, address: u64, page: &mut [u8], _: bool) -> bool {
        self.process.memory.read(address, page) == page.len()
    }

    fn probes(&self) -> &[ProbeCall] {
        self.probes
    }

    fn passages(&self) -> &[Passage] {
        self.passages
    }

    fn map_arena(&mut self, near: u64) -> Attempt<SharedMemory> {
        let (tid, purpose, len) = (self.tid, Purpose::Arena { near }, self.arena_bytes);
        self.process.new_segment_for(tid, purpose, |process| {
            Ok(Order::new(
                purpose,
                len,
                place_near(&process.memory.maps(tid)?, near, len),
            ))
        })
    }

    fn arena_is_full(&mut self, arena: SharedMemory) {
        self.full_arenas.push(arena);
        *self.wants_recall = true;
    }
}

impl Space {
    /// Maps the first segments, side by side below 2 GiB, where an instruction can name them.
    pub(super) fn map_memory(
        session: &Session<'_>,
        process: &mut Process,
        tid: i32,
    ) -> Attempt<Layout> {
        let plan = session.plan.area;
        let tables_len = TABLE_BYTES
            + VECTOR_BYTES
            + RESOLVER_STACK_BYTES
            + moving_stacks::table_bytes(plan.watches_returns)
            + PAGE
            + FIRST_AREAS_BYTES.max(plan.bytes());

        let routines = process.segment_for(tid, Purpose::Routines, |process| {
            let address = place_near(
                &process.memory.maps(tid)?,
                0,
                CODE_BYTES + tables_len + PAGE,
            );
            Ok(Order::new(Purpose::Routines, CODE_BYTES, address))
        })??;
        let tables = process.segment_for(tid, Purpose::Tables, |_| {
            Ok(Order::new(
                Purpose::Tables,
                tables_len,
                Some(routines.addresses().end),
            ))
        })??;
        if tables.addresses().end > 1 << 31 {
            return Err(untraceable("has left no room below 2 GiB for lbr's tables").into());
        }

        let mut hit_counter = None;
        if let Some(shared) = session
            .hit_counter
            .as_ref()
            .filter(|_| session.plan.snap.is_some())
        {
            let order = Order::new(Purpose::HitCounter, PAGE, Some(tables.addresses().end));
            let order = Order {
                existing: Some(shared.clone()),
                ..order
            };
            hit_counter = process
                .segment_for(tid, Purpose::HitCounter, |_| Ok(order.clone()))?
                .ok();
        }
        Ok(Layout {
            routines,
            tables,
            hit_counter,
        })
    }

    pub(super) fn new(session: &Session<'_>, mut process: Process, layout: Layout) -> Self {
        let Layout {
            routines,
            tables: mut rest,
            hit_counter,
        } = layout;
        let plan = session.plan.area;
        let tables = rest.take(TABLE_BYTES);
        let vectors = rest.take(VECTOR_BYTES);
        let resolver_stack = rest.take(RESOLVER_STACK_BYTES);
        let moving_calls = rest.take(moving_stacks::table_bytes(plan.watches_returns));
        let own_hit_counter = rest.take(PAGE);
        process.syscall_at = routines.address() + session.routines.syscall;

        let mut options = TranslatorOptions::new(plan.recording);
        options.looks_ahead = true;
        options.return_routine = plan.watches_returns.then_some(vectors.address() as u32);
        let watched = [&WATCHED[..], &SPAWNS, &EXECS, &ChangedMemory::CALLS].concat();
        let translator = Translator::new(options, tables, routines.address(), &watched);
        translator.watch_by_third_argument();

        let mut space = Self {
            translator,
            regions: CodeRegions::new(),
            locator: BranchLocator::default(),
            process,
            writers: Writers::default(),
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
            arena_bytes: session.plan.arena_bytes,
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
        space.copy_routines(session);
        space
    }

    /// Runs the translator on behalf of a stopped thread.
    pub(super) fn translate<T>(
        &mut self,
        thread: ThreadId,
        work: impl FnOnce(&mut Translator, &mut Outside<'_>) -> T,
    ) -> T {
        let mut host = Outside {
            tid: thread.tid as i32,
            process: &mut self.process,
            probes: &self.probes,
            passages: &self.passages,
            arena_bytes: self.arena_bytes,
            full_arenas: &mut self.full_arenas,
            wants_recall: &mut self.wants_recall,
        };
        work(&mut self.translator, &mut host)
    }

    pub(super) fn add_thread(&mut self, session: &Session<'_>, tid: i32) -> Attempt<ThreadArea> {
        let (plan, bytes) = (session.plan.area, session.plan.area.bytes());
        if self.free_areas.is_empty() && self.unused_areas.len() < bytes {
            let len = bytes * self.threads.clamp(1, (MAX_AREAS_BYTES / bytes).max(1));
            let order = Order::new(Purpose::Threads, len, None);
            self.unused_areas = self
                .process
                .new_segment_for(tid, Purpose::Threads, |_| Ok(order.clone()))?;
        }
        let gate = self.routines.address() + session.routines.gate.start;
        let mut area = self
            .free_areas
            .pop()
            .unwrap_or_else(|| ThreadArea::new(self.unused_areas.take(bytes), plan, gate));

        area.clear();
        let slots = area.slots();
        slots.moving_calls = self.moving_calls.address();
        slots.hit_counter = self.hit_counter;
        (slots.hits_to_skip, slots.hits_to_take) = match self.has_own_hit_counter {
            true => (0, u64::MAX),
            false => (session.selection.skip, session.selection.count),
        };
        self.threads += 1;
        Ok(area)
    }

    pub(super) fn remove_thread(&mut self, area: ThreadArea, was_recalled: bool) {
        self.free_areas.push(area);
        self.threads -= 1;
        self.recalled -= usize::from(was_recalled);
    }

    /// Unmaps full arenas, if no thread can be in one.
    pub(super) fn drop_full_arenas(&mut self, thread: ThreadId) -> Attempt {
        while let Some(arena) = self
            .full_arenas
            .pop_if(|_| self.recalled == 0 && !self.wants_recall)
        {
            self.translator.drop_arena(arena);
            self.process.unmap(thread.tid as i32, arena.addresses());
        }
        self.process.finish_chores(thread.tid as i32)
    }

    /// Tells the triggers once a thread has got to where the program is loaded.
    pub(super) fn note_arrival_at(
        &mut self,
        session: &mut Session<'_>,
        thread: ThreadId,
        pc: u64,
    ) -> io::Result<()> {
        if self.loading.take_if(|loaded_at| *loaded_at == pc).is_some() {
            self.find_new_code(session, thread)?;
            session.program_loaded();
        }
        Ok(())
    }

    /// The executable memory at `pc`, if there is any.
    pub(super) fn region_at(
        &mut self,
        session: &mut Session<'_>,
        thread: ThreadId,
        pc: u64,
    ) -> io::Result<Option<CodeRegion>> {
        if self.regions.at(pc).is_none() {
            self.find_new_code(session, thread)?;
        }
        Ok(self.regions.at(pc))
    }

    /// Reads the maps, and arms the probes in modules that are new.
    fn find_new_code(&mut self, session: &mut Session<'_>, thread: ThreadId) -> io::Result<()> {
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
            &mut session.finder,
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
            session.jit_names.catch_up(thread.pid);
        }
        if !files.is_empty() {
            self.arm_files(session, files);
        }
        Ok(())
    }

    /// The program has unmapped `range`, or changed what may be done with it.
    pub(super) fn code_changed(&mut self, range: Range<u64>) {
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
    pub(super) fn code_unmapped(&mut self, range: Range<u64>) {
        let is_whole = |region: &CodeRegion| range.start <= region.start && region.end <= range.end;
        let needs_recall =
            self.wants_recall || !self.regions.overlapping(range.clone()).iter().all(is_whole);
        self.code_changed(range);
        self.wants_recall &= needs_recall;
    }

    /// The program has opened a file for writing. If that can change its code, all of it is looked
    /// at afresh.
    pub(super) fn note_writer(&mut self, thread: ThreadId, descriptor: i32) {
        let is_mapped = |inode| MapsLine::all(self.regions.lines()).any(|line| line.inode == inode);
        if self.writers.note(thread.tid as i32, descriptor, is_mapped) {
            self.code_changed(0..u64::MAX);
        }
    }

    /// The code mappings that are live now.
    pub(super) fn address_space(&self) -> AddressSpace {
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
