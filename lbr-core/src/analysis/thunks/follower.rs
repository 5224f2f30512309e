//! Sees which way in to a thunk led to which target, from the stream of every branch.

use std::path::Path;

use foldhash::HashMap;

use super::{LONGEST_DETOUR, Thunks, code};
use crate::Result;
use crate::model::{Counts, Detour, Edge, Event, Sink, Steps, ThreadId};
use crate::symbols::{Symbolizer, has_code};

/// The code that marks a thunk: `pause; lfence; jmp` from GCC and LLVM,
/// `pause; jmp; mov [rsp], rax` from Go, and `lfence; jmp r11` from clang's `-mlvi-cfi`.
const MARKS: [&[u8]; 3] = [
    b"\xf3\x90\x0f\xae\xe8\xeb\xf9",
    b"\xf3\x90\xeb\xfc\x48\x89\x04\x24",
    b"\x0f\xae\xe8\x41\xff\xe3",
];

/// A [`Sink`] that finds each [`Event::Detour`] in [`Event::Steps`], and passes the steps on with
/// each detour as one.
///
/// Counts alone cannot tell which caller of a shared retpoline went to which target.
pub struct ThunkFollower<'a> {
    sink: &'a mut dyn Sink,
    thunks: Thunks,
    /// The edges of the steps that are passed on: the engine's, and the folded ones.
    edges: Vec<Edge>,
    folded_ids: HashMap<Edge, u32>,
    /// For each of the engine's edges, its index in `edges` and whether it may be the way out of a
    /// thunk.
    known: Vec<(u32, bool)>,
    /// Until a thunk is seen, the two lists of edges are the same.
    has_thunks: bool,
    threads: HashMap<ThreadId, ThunkThread>,
}

#[derive(Default)]
struct ThunkThread {
    /// Steps that have not been passed on, as they may turn out to begin a detour.
    held: Vec<u32>,
    /// By the steps that end with a way out: the detour that they end with, and the step that
    /// stands for it.
    seen: HashMap<[Option<u32>; LONGEST_DETOUR], Option<(Detour, u32)>>,
}

impl<'a> ThunkFollower<'a> {
    /// Follows thunks for `sink`. `symbols` must share its modules with the capture.
    pub fn new(sink: &'a mut dyn Sink, symbols: &Symbolizer) -> Self {
        Self {
            sink,
            thunks: Thunks::new(symbols),
            edges: Vec::new(),
            folded_ids: HashMap::default(),
            known: Vec::new(),
            has_thunks: false,
            threads: HashMap::default(),
        }
    }

    /// Whether a program or library has thunks, so that recording it is worth the cost of
    /// [`Event::Steps`].
    pub fn is_needed_for(file: &Path) -> bool {
        has_code(file, &MARKS)
    }

    fn follow(&mut self, steps: Steps<'_>) -> Result<()> {
        for edge in steps.edges.iter().skip(self.known.len()) {
            let is_way_out = code::can_leave_thunk(edge.kind)
                && code::may_end_thunk(&self.thunks.symbols, edge.from);
            self.has_thunks |= is_way_out;
            self.known.push((self.edges.len() as u32, is_way_out));
            self.edges.push(*edge);
        }

        let mut thread = self.threads.remove(&steps.thread).unwrap_or_default();
        if self.has_thunks {
            for &step in steps.taken {
                let Some(&(id, is_way_out)) = self.known.get(step as usize) else {
                    continue;
                };
                thread.held.push(id);
                if is_way_out {
                    self.fold(steps.thread, &mut thread);
                }
            }
        } else {
            thread.held.extend_from_slice(steps.taken);
        }

        // The newest steps wait for the next batch, which may complete a detour.
        let ready = thread.held.len().saturating_sub(LONGEST_DETOUR - 1);
        let sent = self.sink.event(Event::Steps(Steps::new(
            steps.thread,
            &self.edges,
            &thread.held[..ready],
        )));
        thread.held.drain(..ready);
        self.threads.insert(steps.thread, thread);
        sent
    }

    /// Folds the detour that the thread's steps end with, if they do.
    fn fold(&mut self, id: ThreadId, thread: &mut ThunkThread) {
        let recent = &thread.held[thread.held.len().saturating_sub(LONGEST_DETOUR)..];
        let key = std::array::from_fn(|index| recent.get(index).copied());
        let seen = thread
            .seen
            .entry(key)
            .or_insert_with(|| self.new_detour(id, recent));
        if let Some((detour, step)) = seen {
            detour.count += 1;
            thread.held.truncate(thread.held.len() - detour.hops.len());
            thread.held.push(*step);
        }
    }

    fn new_detour(&mut self, thread: ThreadId, recent: &[u32]) -> Option<(Detour, u32)> {
        let recent: Vec<Edge> = recent
            .iter()
            .map(|&id| self.edges.get(id as usize).copied())
            .collect::<Option<_>>()?;
        let (edge, length) = self.thunks.detour(&recent)?;

        let step = *self
            .folded_ids
            .entry(edge)
            .or_insert(self.edges.len() as u32);
        if step as usize == self.edges.len() {
            self.edges.push(edge);
        }

        let hops = recent[recent.len() - length..].to_vec();
        Some((
            Detour {
                thread,
                edge,
                hops,
                count: 0,
            },
            step,
        ))
    }

    fn end_thread(&mut self, counts: &Counts) -> Result<()> {
        let Some(thread) = self.threads.remove(&counts.thread) else {
            return self.sink.event(Event::Counts(counts));
        };
        self.sink.event(Event::Steps(Steps::new(
            counts.thread,
            &self.edges,
            &thread.held,
        )))?;

        self.sink.event(Event::Counts(counts))?;

        let mut detours: Vec<_> = thread
            .seen
            .into_values()
            .flatten()
            .map(|(detour, _)| detour)
            .collect();
        detours.sort_unstable();
        for detour in &detours {
            self.sink.event(Event::Detour(detour))?;
        }
        Ok(())
    }
}

impl Sink for ThunkFollower<'_> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Steps(steps) => self.follow(steps),
            Event::Counts(counts) => self.end_thread(counts),
            _ => self.sink.event(event),
        }
    }
}
