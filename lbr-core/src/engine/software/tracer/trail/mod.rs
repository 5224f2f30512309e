//! What the tracer keeps of one thread's branches, and how they become snapshots and counts.

mod routes;
mod snapshots;

use std::collections::VecDeque;

use routes::RouteTracker;

use super::capture::TracerCapture;
use super::space::TracedSpace;
use crate::engine::Hits;
use crate::engine::software::area::{BranchEntry, ProbeHit, RecordingMode, ThreadArea};
use crate::engine::software::counter::EntryCounter;
use crate::engine::software::totals::{CountedSpan, totals};
use crate::linux::process::Registers;
use crate::model::{Branch, Event, KindSet, Place, Steps, ThreadId};

pub(crate) struct BranchTrail {
    thread: ThreadId,
    /// Where tracing began.
    first: Place,
    /// The parent's last branches before it forked.
    inherited: Vec<Branch>,
    /// The newest entries of the stream that pass the filter, oldest first.
    recent: VecDeque<BranchEntry>,

    counter: Option<EntryCounter>,
    routes: Option<RouteTracker>,
    hits: Vec<ProbeHit>,
    steps: Vec<u32>,
    is_finished: bool,
}

impl BranchTrail {
    pub(crate) fn new(
        capture: &TracerCapture<'_>,
        thread: ThreadId,
        first: Place,
        inherited: Vec<Branch>,
    ) -> Self {
        let snap = capture.plan.snap.as_ref();
        Self {
            thread,
            first,
            inherited,
            recent: VecDeque::new(),

            counter: snap.is_none().then(EntryCounter::new),
            routes: snap
                .filter(|snap| snap.route)
                .map(|_| RouteTracker::default()),
            hits: Vec::new(),
            steps: Vec::new(),
            is_finished: false,
        }
    }

    /// Empties the thread's stream and its log of hits. `registers` are the program's, if it is at
    /// the last hit.
    pub(crate) fn drain(
        &mut self,
        capture: &mut TracerCapture<'_>,
        space: &TracedSpace,
        area: &mut ThreadArea,
        registers: Option<&Registers>,
    ) {
        let mut hits = std::mem::take(&mut self.hits);
        area.take_hits(&mut hits);
        if space.has_own_hit_counter {
            hits.iter_mut()
                .for_each(|hit| hit.number = capture.count_hit());
            hits.retain(|hit| capture.selection.holds(hit.number));
        }
        let mut done = 0;
        if !hits.is_empty() {
            let scale = capture.clock.scale();
            let mut snapshot = self.blank_snapshot(capture, space, registers);
            let superseded = match capture.plan.snap.as_ref().map(|snap| snap.hits) {
                Some(Hits::Last(keep)) => hits.len().saturating_sub(keep),
                _ => 0,
            };
            for hit in hits.drain(..).skip(superseded) {
                if area.recording() != RecordingMode::Ring {
                    let position = area.position_of(hit.cursor).max(done);
                    self.consume(
                        capture,
                        space,
                        area.streamed(std::mem::replace(&mut done, position)..position),
                    );
                }
                self.history(capture, space, area, &mut snapshot.branches);
                self.describe(capture, space, scale, &hit, &mut snapshot);
                capture.output.snapshot(&snapshot);
            }
        }
        self.hits = hits;
        if area.recording() != RecordingMode::Ring {
            let position = area.position().max(done);
            self.consume(capture, space, area.streamed(done..position));
            area.rewind();
        }
    }

    fn consume(
        &mut self,
        capture: &mut TracerCapture<'_>,
        space: &TracedSpace,
        entries: &[BranchEntry],
    ) {
        let ends = &space.translator.ends;

        if let Some(routes) = &mut self.routes {
            routes.follow(ends, entries);
        }
        match &mut self.counter {
            Some(counter) if capture.plan.steps => {
                let (edges, ids) = &mut capture.edges;
                let new_id = |entry| {
                    let edge = space.locator.branch(ends, entry).edge();
                    *ids.entry(edge).or_insert_with(|| {
                        edges.push(edge);
                        edges.len() as u32 - 1
                    })
                };
                self.steps.clear();
                counter.count(entries, new_id, |&id| self.steps.push(id));
                capture
                    .output
                    .send(Event::Steps(Steps::new(self.thread, edges, &self.steps)));
            }
            Some(counter) => counter.count(entries, |_| 0, |_| {}),
            None => {
                let (depth, filter) = (capture.plan.depth, capture.plan.filter);
                let kept = |entry: &&BranchEntry| {
                    filter == KindSet::ALL || filter.contains(ends.get(entry.source()).kind)
                };
                let oldest = entries
                    .iter()
                    .enumerate()
                    .rev()
                    .filter(|(_, entry)| kept(entry))
                    .nth(depth - 1);
                self.recent.extend(
                    entries[oldest.map_or(0, |(index, _)| index)..]
                        .iter()
                        .filter(kept),
                );
                self.recent.drain(..self.recent.len().saturating_sub(depth));
            }
        }
    }

    /// Sends all that is left, once. `end` is the instruction that the thread did not get to run,
    /// where that is known.
    pub(crate) fn finish(
        &mut self,
        capture: &mut TracerCapture<'_>,
        space: &TracedSpace,
        area: &mut ThreadArea,
        end: Option<u64>,
    ) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        self.drain(capture, space, area, None);
        let (lost, abandoned) = (
            area.slots().calls_lost,
            area.slots().calls_abandoned + area.hidden_calls(),
        );
        if lost > 0 {
            capture.output.send(Event::Lost(lost));
        }
        capture.calls_abandoned += abandoned;
        let Some(counter) = &self.counter else { return };
        if space.has_jit {
            capture.jit_names.catch_up(self.thread.pid);
        }
        let ends = &space.translator.ends;
        // An exit call may be the last instruction of its mapping.
        let place = |pc: u64| {
            let region = space
                .regions
                .at(pc)
                .or(space.regions.at(pc.wrapping_sub(1)))?;
            Some(space.locator.address(pc, region.tag).place)
        };
        let span = CountedSpan {
            thread: self.thread,
            first: self.first,
            end: end.and_then(place),
        };
        let counted = counter.entries().chain(area.take_counts(ends.len()));
        capture.output.send(Event::Counts(&totals(
            counted,
            ends,
            &space.locator,
            span,
            capture.plan.filter,
        )));
    }
}
