//! Running the translator on a space.

use super::TracedSpace;
use crate::engine::software::remote::holdup::{Attempt, Holdup};
use crate::engine::software::remote::process::TracedProcess;
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::translator::{Passage, ProbeCall, Translator, TranslatorHost};
use crate::model::ThreadId;

/// What the translator may use of a [`TracedSpace`], with a stopped thread through which to map
/// memory.
pub(crate) struct SpaceHost<'a> {
    tid: i32,
    process: &'a mut TracedProcess,
    probes: &'a [ProbeCall],
    passages: &'a [Passage],
    arena_bytes: usize,
    full_arenas: &'a mut Vec<SharedMemory>,
    wants_recall: &'a mut bool,
}

impl TranslatorHost for SpaceHost<'_> {
    type Error = Holdup;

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
        self.process.map_arena(self.tid, near, self.arena_bytes)
    }

    fn arena_is_full(&mut self, arena: SharedMemory) {
        log::debug!("the arena at {:#x} is full", arena.address());
        self.full_arenas.push(arena);
        *self.wants_recall = true;
    }
}

impl TracedSpace {
    /// Runs the translator on behalf of a stopped thread.
    pub(crate) fn translate<T>(
        &mut self,
        thread: ThreadId,
        work: impl FnOnce(&mut Translator, &mut SpaceHost<'_>) -> T,
    ) -> T {
        let mut host = SpaceHost {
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

    /// Unmaps full arenas, if no thread can be in one.
    pub(crate) fn drop_full_arenas(&mut self, thread: ThreadId) -> Attempt {
        let tid = thread.tid as i32;
        let all_have_left = self.recalled == 0 && !self.wants_recall;
        if all_have_left {
            while let Some(arena) = self.full_arenas.pop() {
                self.translator.drop_arena(arena);
                self.process.unmap(tid, arena.addresses());
            }
        }
        self.process.finish_chores(tid)
    }
}
