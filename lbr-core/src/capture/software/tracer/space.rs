//! One traced address space: its code cache, its modules and its probes.

use std::ops::Range;
use std::rc::Rc;

use super::super::area::Area;
use super::super::locator::Locator;
use super::super::memory_calls::Changed;
use super::super::pages::PAGE;
use super::super::regions::{Region, Regions, place_near};
use super::super::shared::Shared;
use super::super::translator::{Host, Options, Probe, TABLE_BYTES, Translator};
use super::remote::{Fallible, Fault, Remote, find_syscall};
use super::routines::{CODE_BYTES, MAX_ROUTINES};
use super::segment::Segment;
use super::session::Session;
use super::syscalls::WATCHED;
use crate::capture::SiteKind;
use crate::capture::process::{Memory, read_maps};
use crate::model::{AddressSpace, Mapping, Place};
use crate::{Error, ErrorKind};

/// Memory for threads comes in segments that start at this size and double.
const FIRST_AREAS_BYTES: usize = 1 << 20;
const MAX_AREAS_BYTES: usize = 1 << 30;

pub(super) struct Space {
    pub(super) translator: Translator,
    pub(super) regions: Regions,
    pub(super) locator: Locator,
    pub(super) process: Process,
    /// Ifunc resolvers that have not run yet, each with its probe's id.
    resolvers: Vec<(u64, usize)>,
    /// The functions that they chose, which a forked child inherits.
    pub(super) chosen: Vec<(Place, usize)>,
    /// The program's entry point, until it is reached.
    pub(super) entry: Option<u64>,
    pub(super) routines: Shared,
    /// The address of each routine.
    vectors: Shared,
    routines_copied: usize,
    hit_counter: u64,
    unused_areas: Shared,
    free_areas: Vec<Area>,
    pub(super) threads: usize,
    /// Threads that may still be running void translations.
    pub(super) recalled: usize,
    /// Its threads are to be let go.
    pub(super) is_leaving: bool,
    /// How often it was denied `rseq`. `None` for a process that we attached to: once glibc has had it for one
    /// thread, it aborts if it cannot have it for the next.
    pub(super) rseq_calls: Option<u32>,
    /// Some of its code is generated at run time.
    pub(super) has_jit: bool,
}

/// The part of a [`Space`] that the translator works on.
pub(super) struct Process {
    pub(super) memory: Memory,
    pub(super) syscall_at: u64,
    /// Sorted by address.
    pub(super) probes: Vec<Probe>,
    /// Each with its address in the process.
    segments: Vec<(u64, Rc<Segment>)>,
    full_arenas: Vec<Shared>,
    /// Translations have become void, so every thread must leave and enter afresh.
    pub(super) wants_recall: bool,
    arena_bytes: usize,
}

/// A [`Process`], with a stopped thread through which to change it.
pub(super) struct Outside<'a>(pub(super) &'a mut Process, pub(super) &'a mut Remote);

impl Host for Outside<'_> {
    type Error = Fault;

    fn read_page(&self, address: u64, page: &mut [u8], _: bool) -> bool {
        self.0.memory.read(address, page) == page.len()
    }

    fn probes(&self) -> &[Probe] {
        &self.0.probes
    }

    fn map_arena(&mut self, near: u64) -> Fallible<Shared> {
        let (size, flags) = (self.0.arena_bytes, libc::SHM_RDONLY | libc::SHM_EXEC);
        let address = place_near(&read_maps(self.1.tracee.0)?, near, size);
        self.0.attach(self.1, Segment::new(size)?, address, flags)
    }

    fn arena_is_full(&mut self, arena: Shared) {
        self.0.full_arenas.push(arena);
        self.0.wants_recall = true;
    }
}

impl Process {
    fn attach(
        &mut self,
        remote: &mut Remote,
        segment: Rc<Segment>,
        address: Option<u64>,
        flags: i32,
    ) -> Fallible<Shared> {
        let address = segment.attach(remote, self.syscall_at, address, flags)?;
        let view = segment.view(address);
        self.segments.push((address, segment));
        Ok(view)
    }

    /// Whether any of `range` is the engine's own memory.
    pub(super) fn overlaps(&self, range: Range<u64>) -> bool {
        let mut ours = self.segments.iter().map(|(address, segment)| segment.view(*address).addresses());
        ours.any(|ours| ours.start < range.end && range.start < ours.end)
    }

    /// Takes the engine's memory out of this process, or out of a copy of it.
    pub(super) fn detach_all(&self, remote: &mut Remote) -> Fallible {
        self.segments.iter().try_for_each(|(address, _)| self.detach(remote, *address))
    }

    fn detach(&self, remote: &mut Remote, address: u64) -> Fallible {
        remote.syscall(self.syscall_at, libc::SYS_shmdt, [address, 0, 0, 0]).map(drop)
    }
}

impl Space {
    /// Prepares the process of a stopped thread.
    pub(super) fn new(session: &mut Session<'_>, remote: &mut Remote) -> Fallible<Self> {
        let unreadable = |error| {
            Error::io("read the program's memory", error).with_remedy(
                "raise `ulimit -n`; for a program that is not dumpable or not readable, run lbr as root",
            )
        };
        let memory = Memory::open(remote.tracee.0).map_err(unreadable)?;
        let maps = read_maps(remote.tracee.0).map_err(unreadable)?;
        let mut process = Process {
            syscall_at: find_syscall(&maps, &memory)?,
            memory,
            probes: Vec::new(),
            segments: Vec::new(),
            full_arenas: Vec::new(),
            wants_recall: false,
            arena_bytes: session.plan.arena_bytes,
        };
        let areas = FIRST_AREAS_BYTES.max(session.plan.area.bytes());
        let size = TABLE_BYTES + CODE_BYTES + 8 * MAX_ROUTINES + areas;
        let address = place_near(&maps, 0, size + PAGE);
        let mut low = process.attach(remote, Segment::new(size)?, address, libc::SHM_EXEC)?;
        if low.addresses().end > 1 << 31 {
            process.detach_all(remote)?;
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the program has left no room below 2 GiB for lbr's tables",
            )
            .with_remedy("use --engine hardware")
            .into());
        }
        let hit_counter = match session.plan.snap {
            Some(_) => {
                process.attach(remote, session.hit_counter.clone(), Some(low.addresses().end), 0)?.address()
            }
            None => 0,
        };
        let (tables, routines, vectors) =
            (low.take(TABLE_BYTES), low.take(CODE_BYTES), low.take(8 * MAX_ROUTINES));
        let mut options = Options::new(session.plan.area.recording);
        options.looks_ahead = true;
        options.return_routine = session.plan.area.watches_returns.then_some(vectors.address() as u32);
        Ok(Self {
            translator: Translator::new(
                options,
                tables,
                routines.address(),
                &[WATCHED, &Changed::CALLS].concat(),
            ),
            regions: Regions::new(),
            locator: Locator::default(),
            process,
            resolvers: Vec::new(),
            chosen: Vec::new(),
            entry: None,
            routines,
            vectors,
            routines_copied: 0,
            hit_counter,
            unused_areas: low,
            free_areas: Vec::new(),
            threads: 0,
            recalled: 0,
            is_leaving: false,
            rseq_calls: Some(0),
            has_jit: false,
        })
    }

    pub(super) fn add_thread(&mut self, session: &Session<'_>, remote: &mut Remote) -> Fallible<Area> {
        let (plan, bytes) = (session.plan.area, session.plan.area.bytes());
        let mut area = match self.free_areas.pop() {
            Some(area) => area,
            None => {
                if self.unused_areas.len() < bytes {
                    let size = bytes * self.threads.clamp(1, (MAX_AREAS_BYTES / bytes).max(1));
                    self.unused_areas = self.process.attach(remote, Segment::new(size)?, None, 0)?;
                }
                Area::new(
                    self.unused_areas.take(bytes),
                    plan,
                    self.routines.address() + session.routines.gate.start,
                )
            }
        };
        area.clear();
        area.slots().hit_counter = self.hit_counter;
        self.threads += 1;
        Ok(area)
    }

    pub(super) fn remove_thread(&mut self, area: Area, was_recalled: bool) {
        self.free_areas.push(area);
        self.threads -= 1;
        self.recalled -= usize::from(was_recalled);
    }

    /// Unmaps full arenas, if no thread can be in one.
    pub(super) fn drop_full_arenas(&mut self, remote: &mut Remote) -> Fallible {
        while let Some(arena) =
            self.process.full_arenas.pop_if(|_| self.recalled == 0 && !self.process.wants_recall)
        {
            self.process.detach(remote, arena.address())?;
            self.translator.drop_arena(arena);
            self.process.segments.retain(|(address, _)| *address != arena.address());
        }
        Ok(())
    }

    /// The executable memory at `pc`, if there is any.
    pub(super) fn region_at(
        &mut self,
        session: &mut Session<'_>,
        remote: &Remote,
        pc: u64,
    ) -> Fallible<Option<Region>> {
        if self.regions.at(pc).is_none() {
            self.find_new_code(session, remote)?;
        }
        Ok(self.regions.at(pc))
    }

    /// Reads the maps, and arms the probes in modules that are new.
    pub(super) fn find_new_code(&mut self, session: &mut Session<'_>, remote: &Remote) -> Fallible {
        let maps = read_maps(remote.tracee.0)?;
        self.regions.add_new(&maps, |line| self.process.overlaps(line.range.clone()));
        let mut files = Vec::new();
        self.locator.catch_up(&self.regions, &mut session.finder, remote.id, |mapping, line| {
            if line.is_file() || line.name == b"[vdso]" {
                files.push((mapping, line.file(remote.tracee.0)));
            } else {
                self.has_jit |= line.name != b"[vsyscall]";
            }
        });
        for (mapping, file) in files {
            let ids = session.probes_in(mapping.place.module, &file);
            self.arm(session, mapping, ids);
        }
        self.process.probes.sort_by_key(|probe| probe.address);
        self.process.probes.dedup_by_key(|probe| probe.address);
        self.copy_routines(session);
        Ok(())
    }

    fn arm(&mut self, session: &Session<'_>, mapping: Mapping, ids: Range<usize>) {
        for id in ids {
            let site = &session.armed[id].site;
            match mapping.runtime_address(site.place) {
                Some(address) if site.kind == SiteKind::Resolver => self.resolvers.push((address.0, id)),
                Some(address) => self.process.probes.push(self.probe(session, address.0, id)),
                None => {}
            }
        }
        for &(place, id) in &self.chosen {
            let probe = mapping.runtime_address(place).map(|address| self.probe(session, address.0, id));
            self.process.probes.extend(probe);
        }
    }

    fn probe(&self, session: &Session<'_>, address: u64, id: usize) -> Probe {
        Probe {
            address,
            id: id as u32,
            routine: self.vectors.address() as u32 + 8 * session.armed[id].routine as u32,
        }
    }

    fn copy_routines(&mut self, session: &Session<'_>) {
        let routines = &session.routines;
        self.routines.write(self.routines_copied, &routines.code[self.routines_copied..]);
        for (index, &offset) in
            routines.offsets.iter().enumerate().filter(|(_, offset)| **offset >= self.routines_copied)
        {
            self.vectors.write(8 * index, &(self.routines.address() + offset as u64).to_ne_bytes());
        }
        self.routines_copied = routines.code.len();
    }

    /// Runs the ifunc resolvers that are `due`, and arms the functions that they choose.
    pub(super) fn resolve(
        &mut self,
        session: &mut Session<'_>,
        remote: &mut Remote,
        due: impl Fn(u64) -> bool,
    ) -> Fallible {
        while let Some(index) = self.resolvers.iter().position(|&(address, _)| due(address)) {
            let (resolver, id) = self.resolvers.swap_remove(index);
            let function = remote.call(&self.process.memory, self.process.syscall_at, resolver)?;
            let Some(region) = self.region_at(session, remote, function)? else { continue };
            self.chosen.push((self.locator.address(function, region.tag).place, id));
            if let Err(index) = self.process.probes.binary_search_by_key(&function, |probe| probe.address) {
                self.process.probes.insert(index, self.probe(session, function, id));
                self.translator.forget(region.start..region.end);
                self.process.wants_recall = true;
            }
        }
        Ok(())
    }

    /// The program has unmapped `range`, or changed what may be done with it.
    pub(super) fn code_changed(&mut self, range: Range<u64>) {
        let regions = self.regions.overlapping(range.clone());
        // A thread may be looping in the part of a library that is left, where nothing would stop it.
        self.process.wants_recall |= regions.iter().any(|region| !region.mutable);
        let void = self.regions.remove(range);
        self.process.probes.retain(|probe| !void.contains(&probe.address));
        self.resolvers.retain(|(address, _)| !void.contains(address));
        self.translator.forget(void);
    }

    /// The code mappings that are live now.
    pub(super) fn address_space(&self) -> AddressSpace {
        let mut space = AddressSpace::default();
        for region in self.regions.overlapping(0..u64::MAX) {
            let place = self.locator.address(region.start, region.tag).place;
            space.map(Mapping::new(region.start..region.end, place.module, place.offset.0));
        }
        space
    }
}
