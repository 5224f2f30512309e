//! A traced process as the kernel sees it: its memory, and the chores that its threads do for the
//! engine.
//!
//! One thread at a time does chores, and the others wait for their turn, so that none finds one
//! half done.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::halt::{Attempt, Halt};
use super::mapping::{Mapper, Purpose};
use super::seccomp::Filters;
use super::segment::{Footprint, Segment};
use crate::engine::software::shared::SharedMemory;
use crate::linux::follower::{Errand, ErrandEnd};
use crate::linux::process::{MapsLine, ProcessMemory};
use crate::{Error, Result};

pub(super) struct Process {
    pub(super) memory: ProcessMemory,
    pub(super) filters: Filters,
    /// The instruction with which its threads make our system calls.
    pub(super) syscall_at: u64,
    /// The engine's memory, each with its address in the process.
    pub(super) segments: Vec<(u64, Arc<Segment>)>,
    /// Of every segment that was made for it, by which they are found in a forked copy.
    pub(super) footprints: Vec<Footprint>,
    /// Memory that was asked for, and has come or been refused.
    pub(super) delivered: Vec<(Purpose, Result<SharedMemory>)>,
    /// It has asked for all that it maps from now on to be locked.
    pub(super) locks_future_memory: bool,
    /// The function that was called last, and its result.
    answer: Option<(u64, Option<u64>)>,
    /// The first is being done, or is next.
    chores: VecDeque<(Errand, Sequel)>,
    /// The thread that does them.
    worker: i32,
}

/// What is to be done with a chore's result.
pub(super) enum Sequel {
    Nothing,
    Map(Mapper),
    Answer { function: u64 },
}

impl Process {
    pub(super) fn open(tid: i32, filters: Filters) -> io::Result<Self> {
        let mut process = Self {
            memory: ProcessMemory::open(tid)?,
            filters,
            syscall_at: 0,
            segments: Vec::new(),
            footprints: Vec::new(),
            delivered: Vec::new(),
            locks_future_memory: false,
            answer: None,
            chores: VecDeque::new(),
            worker: 0,
        };
        process.memory.keep_maps(tid)?;
        Ok(process)
    }

    /// Makes our system calls with an instruction of the program's, for the times when it has none
    /// of our code.
    pub(super) fn borrow_syscall_instruction(&mut self, tid: i32) -> io::Result<()> {
        self.syscall_at = self.find_in_code(tid, &[0x0f, 0x05])?;
        Ok(())
    }

    /// The address of these bytes in the program's own code.
    pub(super) fn find_in_code(&self, tid: i32, wanted: &[u8]) -> io::Result<u64> {
        const STRIDE: usize = 8192;
        let maps = self.memory.maps(tid)?;
        let mut lines: Vec<_> = MapsLine::all(&maps)
            .filter(|line| line.executable && !self.owns(line))
            .collect();
        // The vDSO is small, and the least likely to be unmapped; generated code may change at any
        // time.
        lines.sort_by_key(|line| (line.name != b"[vdso]", !line.is_file()));

        let mut bytes = [0; STRIDE];
        for line in lines {
            for start in line.range.clone().step_by(STRIDE) {
                let in_line = STRIDE.min((line.range.end - start) as usize);
                let len = self.memory.read(start, &mut bytes[..in_line]);
                if let Some(offset) = memchr::memmem::find(&bytes[..len], wanted) {
                    return Ok(start + offset as u64);
                }
            }
        }
        Err(io::Error::other("it has no code that lbr can read"))
    }

    /// Whether a line of its maps is the engine's own memory.
    pub(super) fn owns(&self, line: &MapsLine<'_>) -> bool {
        self.overlaps(line.range.clone())
            || self
                .footprints
                .iter()
                .any(|footprint| footprint.matches(line))
    }

    /// Whether any of `range` is the engine's own memory.
    pub(super) fn overlaps(&self, range: Range<u64>) -> bool {
        let mut ours = self
            .segments
            .iter()
            .map(|(address, segment)| segment.view(*address).addresses());
        ours.any(|ours| ours.start < range.end && range.start < ours.end)
    }

    /// Succeeds once no chore is left. Until then the thread does its own, or waits for another's.
    pub(super) fn finish_chores(&self, tid: i32) -> Attempt {
        match self.chores.front() {
            None => Ok(()),
            Some(&(errand, _)) if self.worker == tid => Err(Halt::Errand(errand)),
            Some(_) => Err(Halt::Wait),
        }
    }

    /// Gives a system call to a thread that has [finished its chores](Self::finish_chores), or has
    /// some left. Returns false, and does nothing, if a seccomp filter forbids it.
    pub(super) fn add_syscall(
        &mut self,
        tid: i32,
        number: i64,
        given: &[u64],
        sequel: Sequel,
    ) -> bool {
        let mut args = [0; 6];
        args[..given.len()].copy_from_slice(given);
        let is_allowed = self.filters.allow(number, args);
        if is_allowed {
            self.add_chore(
                tid,
                Errand::Syscall {
                    at: self.syscall_at,
                    number,
                    args,
                },
                sequel,
            );
        }
        is_allowed
    }

    /// Puts an errand before the chores that a thread has not begun yet.
    pub(super) fn do_first(&mut self, tid: i32, errand: Errand) {
        self.worker = tid;
        self.chores.push_front((errand, Sequel::Nothing));
    }

    pub(super) fn has_chores(&self) -> bool {
        !self.chores.is_empty()
    }

    fn add_chore(&mut self, tid: i32, errand: Errand, sequel: Sequel) {
        debug_assert!(self.chores.is_empty() || self.worker == tid);
        self.worker = tid;
        self.chores.push_back((errand, sequel));
    }

    /// The result of a function with no arguments, which is run natively; `None` if it did not
    /// return.
    pub(super) fn call(&mut self, tid: i32, function: u64, stack_top: u64) -> Attempt<Option<u64>> {
        loop {
            self.finish_chores(tid)?;
            if let Some((_, result)) = self.answer.take_if(|(called, _)| *called == function) {
                return Ok(result);
            }
            self.add_chore(
                tid,
                Errand::call(&self.memory, function, stack_top)?,
                Sequel::Answer { function },
            );
        }
    }

    /// Takes the end of a thread's errand, if that was a chore.
    pub(super) fn on_errand_end(&mut self, tid: i32, end: ErrandEnd) {
        if self.worker != tid {
            return;
        }
        let result = match end {
            ErrandEnd::Done(result) => Some(result),
            ErrandEnd::Failed => None,
        };
        match self.chores.pop_front() {
            None | Some((_, Sequel::Nothing)) => {}
            Some((_, Sequel::Map(mapper))) => {
                self.go_on_mapping(tid, mapper, syscall_result(result))
            }
            Some((_, Sequel::Answer { function })) => self.answer = Some((function, result)),
        }
    }

    /// A thread has gone, and with it the need for its chores.
    pub(super) fn drop_chores_of(&mut self, tid: i32) {
        if self.worker == tid {
            self.chores.clear();
        }
    }

    /// Has a thread take one of the engine's segments out of the process.
    pub(super) fn unmap(&mut self, tid: i32, range: Range<u64>) {
        self.segments.retain(|(address, _)| *address != range.start);
        self.unmap_all_of(tid, &[range]);
    }

    /// Has a thread take all the engine's memory out of the process, that which it inherited too.
    pub(super) fn unmap_everything(&mut self, tid: i32) -> io::Result<()> {
        let maps = self.memory.maps(tid)?;
        let ours: Vec<_> = MapsLine::all(&maps)
            .filter(|line| self.owns(line))
            .map(|line| line.range)
            .collect();
        if !ours.is_empty() {
            self.borrow_syscall_instruction(tid)?;
        }
        for neighbours in ours.chunk_by(|lower, upper| lower.end == upper.start) {
            self.unmap_all_of(tid, neighbours);
        }
        Ok(())
    }

    /// If the process may make neither call, the memory just stays.
    fn unmap_all_of(&mut self, tid: i32, neighbours: &[Range<u64>]) {
        let (first, last) = (&neighbours[0], &neighbours[neighbours.len() - 1]);
        if !self.add_syscall(
            tid,
            libc::SYS_munmap,
            &[first.start, last.end - first.start],
            Sequel::Nothing,
        ) {
            for range in neighbours {
                self.add_syscall(tid, libc::SYS_shmdt, &[range.start], Sequel::Nothing);
            }
        }
    }
}

fn syscall_result(rax: Option<u64>) -> io::Result<u64> {
    match rax.map(|rax| rax as i64) {
        None => Err(io::Error::other("the program's sandbox trapped the call")),
        Some(errno @ -4095..0) => Err(io::Error::from_raw_os_error(-errno as i32)),
        Some(value) => Ok(value as u64),
    }
}

/// Why [`Process::open`] failed.
pub(super) fn unreadable(error: io::Error) -> Error {
    if error.kind() != io::ErrorKind::PermissionDenied {
        return Error::io("read the program's memory", error);
    }
    super::halt::untraceable("keeps its memory from lbr, as one does whose file may not be read")
        .with_remedy("run lbr as root")
}
