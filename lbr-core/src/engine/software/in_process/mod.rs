//! The host that runs the translator inside the traced process, on the calling thread.
//!
//! It owns no signal and no allocator, though it wraps the program's signal [`handlers`].
//! A thread enters the cache by calling [`SoftwareCapture::start_marker`], which
//! returns into the translation of its caller, and leaves it by calling [`stop_marker`].

mod engine;
mod gate;
mod handlers;
mod interrupt;
mod log;
mod own_process;
mod step;
mod x87;

use std::cell::Cell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use engine::ThreadEngine;
use log::BranchLog;
pub(crate) use log::Retention;

use super::area::{MAX_RING_DEPTH, RecordingMode};
use super::counter::{CountedSpan, totals};
use crate::Result;
use crate::engine::in_process::{CaptureGuard, MarkerFn};
use crate::model::{Branch, Counts, Edge, KindSet, Place};

/// Natively it does nothing, and its translation jumps to it.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn stop_marker(_: *mut ()) {
    // The odd nop keeps a linker from merging it with other empty functions.
    std::arch::naked_asm!("nop dword ptr [rax + 0x6c6272]", "ret")
}

/// Engines whose threads have ended. None is ever freed, so memory follows the most threads that
/// traced at once.
static IDLE: Mutex<Vec<&'static mut ThreadEngine>> = Mutex::new(Vec::new());

/// A thread's engine with a ring, and its engine with a stream.
#[derive(Default)]
struct HeldEngines([Cell<Option<&'static mut ThreadEngine>>; 2]);

impl Drop for HeldEngines {
    fn drop(&mut self) {
        idle().extend(self.0.iter().filter_map(Cell::take));
    }
}

fn idle() -> std::sync::MutexGuard<'static, Vec<&'static mut ThreadEngine>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    static HELD: HeldEngines = HeldEngines::default();
}

/// One capture on the calling thread.
pub(crate) struct SoftwareCapture {
    /// The gate reaches it too, so it is not held by reference.
    engine: NonNull<ThreadEngine>,
    _exclusive: CaptureGuard,
}

/// All that a thread did.
#[derive(Clone)]
pub(crate) struct WholeRun {
    pub(crate) counts: Counts,
    /// Where it began.
    pub(crate) first: Place,
    /// The distinct edges, and their indices in the order taken, unless there were too many to
    /// keep.
    pub(crate) route: Option<(Vec<Edge>, Vec<u32>)>,
}

impl SoftwareCapture {
    pub(crate) fn begin(keep: Retention) -> Result<Self> {
        let exclusive = CaptureGuard::take()?;
        let recording = match keep {
            Retention::Last {
                depth,
                filter: KindSet::ALL,
            } if depth + log::MARGIN <= MAX_RING_DEPTH => RecordingMode::Ring,
            _ => RecordingMode::Stream,
        };
        let held = HELD
            .try_with(|held| held.0[usize::from(recording == RecordingMode::Stream)].take())
            .ok()
            .flatten();
        let reused = || {
            idle()
                .extract_if(.., |engine| engine.area.recording() == recording)
                .next()
        };
        let engine = match held.or_else(reused) {
            Some(engine) => engine,
            None => ThreadEngine::create(recording)?,
        };
        let mut session = Self {
            engine: engine.into(),
            _exclusive: exclusive,
        };
        session.engine().prepare(keep)?;
        Ok(session)
    }

    fn engine(&mut self) -> &mut ThreadEngine {
        // SAFETY: only this thread has it, and the gate only runs while no such reference is in
        // use.
        unsafe { self.engine.as_mut() }
    }

    /// The function that starts the trace. Call it once, on this thread, and then [`stop_marker`].
    pub(crate) fn start_marker(&mut self) -> MarkerFn {
        self.engine().start_marker()
    }

    /// Collects what was recorded, once the trace has stopped.
    pub(crate) fn finish(&mut self) -> Result<RecordedBranches<'_>> {
        let engine = self.engine();
        engine.finish()?;
        Ok(RecordedBranches(engine))
    }
}

impl Drop for SoftwareCapture {
    fn drop(&mut self) {
        // SAFETY: it does nothing, unless a panic has carried the trace this far.
        unsafe { stop_marker(std::ptr::null_mut()) };
        engine::RUNNING.set(std::ptr::null_mut());
        // SAFETY: it came from such a reference, and the session is over.
        let engine = unsafe { self.engine.as_mut() };
        engine.log.release_memory();
        let mut engine = Some(engine);
        let _ = HELD.try_with(|held| {
            let is_stream = engine
                .as_ref()
                .is_some_and(|engine| engine.area.recording() == RecordingMode::Stream);
            held.0[usize::from(is_stream)].set(engine.take());
        });
        if let Some(engine) = engine {
            idle().push(engine);
        }
    }
}

/// The branches from one marker to the other, both included. Of a long run, only the two ends are
/// listed.
pub(crate) struct RecordedBranches<'a>(&'a mut ThreadEngine);

impl RecordedBranches<'_> {
    fn log(&self) -> &BranchLog {
        &self.0.log
    }

    pub(crate) fn len(&self) -> usize {
        self.log().entries.len()
    }

    pub(crate) fn get(&self, index: usize) -> Branch {
        self.0
            .locator
            .branch(&self.0.translator.ends, self.log().entries[index])
    }

    /// Whether the first is the start marker's, as it is unless a ring has overwritten that.
    pub(crate) fn has_start(&self) -> bool {
        self.log().has_start
    }

    /// How many were taken, listed or not.
    #[cfg_attr(not(feature = "criterion"), expect(dead_code))]
    pub(crate) fn total(&self) -> u64 {
        self.log().total
    }

    /// The last `depth` among `own` that pass the filter, and whether there were more.
    pub(crate) fn last(
        &self,
        own: Range<usize>,
        depth: usize,
        filter: KindSet,
    ) -> (Vec<Branch>, bool) {
        let (ends, entries) = (&self.0.translator.ends, &self.log().entries[own]);
        let filtered: Vec<_>;
        let kept = if filter == KindSet::ALL {
            entries
        } else {
            filtered = entries
                .iter()
                .copied()
                .filter(|entry| filter.contains(ends.get(entry.source()).kind))
                .collect();
            &filtered
        };
        let (dropped, last) = kept.split_at(kept.len().saturating_sub(depth));
        let branches = last
            .iter()
            .map(|&entry| self.0.locator.branch(ends, entry))
            .collect();
        (branches, !dropped.is_empty() || self.log().is_truncated)
    }

    /// The totals of `own`, which must leave out at least one branch at each end.
    pub(crate) fn whole(self, own: Range<usize>, filter: KindSet) -> WholeRun {
        let (first, end) = (
            self.get(own.start - 1).to.place,
            self.get(own.end).from.place,
        );
        let ThreadEngine {
            log,
            locator,
            translator,
            ..
        } = self.0;
        let (mut edges, mut ids, mut taken) =
            (Vec::new(), std::collections::HashMap::new(), Vec::new());
        let mut counter = log.take_counter();
        if log.is_truncated {
            counter.count(&log.entries[own], |_| 0, |_| {});
        } else {
            let new_id = |entry| {
                *ids.entry(locator.branch(&translator.ends, entry).edge())
                    .or_insert_with_key(|&edge| {
                        edges.push(edge);
                        edges.len() as u32 - 1
                    })
            };
            taken.reserve(own.len());
            counter.count(&log.entries[own], new_id, |&id| taken.push(id));
        }
        let span = CountedSpan {
            thread: own_process::this_thread(),
            first,
            end: Some(end),
        };
        let counts = totals(counter.entries(), &translator.ends, locator, span, filter);
        WholeRun {
            counts,
            first,
            route: (!log.is_truncated).then_some((edges, taken)),
        }
    }
}
