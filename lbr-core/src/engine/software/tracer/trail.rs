//! What the tracer keeps of one thread's branches, and how they become snapshots and counts.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::clock::Scale;
use super::routes::Routes;
use super::session::Session;
use super::space::Space;
use crate::engine::software::area::{BranchEntry, ProbeHit, RecordingMode, ThreadArea};
use crate::engine::software::counter::{CountedSpan, EntryCounter, totals};
use crate::engine::{Hits, SiteKind};
use crate::linux::process::{Registers, comm_of};
use crate::model::{
    Branch, Call, Edge, Engine, Event, IntType, KindSet, Place, Snapshot, StackCopy, Steps,
    ThreadId, Value,
};

/// How much of a stack is copied for unwinding.
const STACK_BYTES: usize = 256 << 10;

pub(super) struct Trail {
    thread: ThreadId,
    /// Where tracing began.
    first: Place,
    /// The parent's last branches before it forked.
    inherited: Vec<Branch>,
    /// The newest entries of the stream that pass the filter, oldest first.
    recent: VecDeque<BranchEntry>,

    counter: Option<EntryCounter>,
    routes: Option<Routes>,
    hits: Vec<ProbeHit>,
    steps: Vec<u32>,
    is_finished: bool,
}

impl Trail {
    pub(super) fn new(
        session: &Session<'_>,
        thread: ThreadId,
        first: Place,
        inherited: Vec<Branch>,
    ) -> Self {
        let snap = session.plan.snap.as_ref();
        Self {
            thread,
            first,
            inherited,
            recent: VecDeque::new(),

            counter: snap.is_none().then(EntryCounter::new),
            routes: snap.filter(|snap| snap.route).map(|_| Routes::default()),
            hits: Vec::new(),
            steps: Vec::new(),
            is_finished: false,
        }
    }

    /// Empties the thread's stream and its log of hits. `registers` are the program's, if it is at
    /// the last hit.
    pub(super) fn drain(
        &mut self,
        session: &mut Session<'_>,
        space: &Space,
        area: &mut ThreadArea,
        registers: Option<&Registers>,
    ) {
        let mut hits = std::mem::take(&mut self.hits);
        area.take_hits(&mut hits);
        if space.has_own_hit_counter {
            hits.iter_mut()
                .for_each(|hit| hit.number = session.count_hit());
            hits.retain(|hit| session.selection.holds(hit.number));
        }
        let mut done = 0;
        if !hits.is_empty() {
            let scale = session.clock.scale();
            let mut snapshot = self.blank_snapshot(session, space, registers);
            let superseded = match session.plan.snap.as_ref().map(|snap| snap.hits) {
                Some(Hits::Last(keep)) => hits.len().saturating_sub(keep),
                _ => 0,
            };
            for hit in hits.drain(..).skip(superseded) {
                if area.recording() != RecordingMode::Ring {
                    let position = area.position_of(hit.cursor).max(done);
                    self.consume(
                        session,
                        space,
                        area.streamed(std::mem::replace(&mut done, position)..position),
                    );
                }
                self.history(session, space, area, &mut snapshot.branches);
                self.describe(session, space, scale, &hit, &mut snapshot);
                session.output.snapshot(&snapshot);
            }
        }
        self.hits = hits;
        if area.recording() != RecordingMode::Ring {
            let position = area.position().max(done);
            self.consume(session, space, area.streamed(done..position));
            area.rewind();
        }
    }

    fn consume(&mut self, session: &mut Session<'_>, space: &Space, entries: &[BranchEntry]) {
        let ends = &space.translator.ends;

        if let Some(routes) = &mut self.routes {
            routes.follow(ends, entries);
        }
        match &mut self.counter {
            Some(counter) if session.plan.steps => {
                let (edges, ids) = &mut session.edges;
                let new_id = |entry| {
                    let edge = space.locator.branch(ends, entry).edge();
                    *ids.entry(edge).or_insert_with(|| {
                        edges.push(edge);
                        edges.len() as u32 - 1
                    })
                };
                self.steps.clear();
                counter.count(entries, new_id, |&id| self.steps.push(id));
                session
                    .output
                    .send(Event::Steps(Steps::new(self.thread, edges, &self.steps)));
            }
            Some(counter) => counter.count(entries, |_| 0, |_| {}),
            None => {
                let (depth, filter) = (session.plan.depth, session.plan.filter);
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

    /// The last branches, oldest first. A stream must have been consumed up to the moment in
    /// question.
    pub(super) fn history(
        &self,
        session: &Session<'_>,
        space: &Space,
        area: &mut ThreadArea,
        branches: &mut Vec<Branch>,
    ) {
        let (depth, branch) = (session.plan.depth, |entry| {
            space.locator.branch(&space.translator.ends, entry)
        });
        branches.clear();
        match area.recording() {
            RecordingMode::Ring => {
                let newest_first = area.ring().into_iter().flatten().rev().copied();
                branches.extend(
                    newest_first
                        .take_while(|entry| entry.source() != 0)
                        .take(depth)
                        .map(branch),
                );
                branches.reverse();
            }
            _ => branches.extend(self.recent.iter().copied().map(branch)),
        }
        let missing = (depth - branches.len()).min(self.inherited.len());
        if missing > 0 {
            branches.splice(
                ..0,
                self.inherited[self.inherited.len() - missing..]
                    .iter()
                    .copied(),
            );
        }
    }

    /// A snapshot with what is the same for every hit at this stop.
    pub(super) fn blank_snapshot(
        &self,
        session: &mut Session<'_>,
        space: &Space,
        registers: Option<&Registers>,
    ) -> Snapshot {
        if space.has_jit {
            session.jit_names.catch_up(self.thread.pid);
        }
        let mut snapshot = Snapshot::new(Engine::Software, 0);
        snapshot.thread = Some(self.thread);
        snapshot.filtered = session.plan.filter != KindSet::ALL;
        snapshot.comm = comm_of(self.thread.tid as i32);
        if let Some(registers) =
            registers.filter(|_| session.plan.snap.as_ref().is_some_and(|snap| snap.stack))
        {
            let (ip, sp, bp) = (registers.rip, registers.rsp, registers.rbp);
            let mut bytes = vec![0; STACK_BYTES];
            // After an overflow, the stack pointer is in the guard page.
            let mut starts = (0..16).map(|page| (sp.wrapping_add(page * 4096) & !4095).max(sp));
            let len = starts.find_map(|start| {
                let skipped = (start - sp) as usize;
                Some(space.process.memory.read(start, &mut bytes[skipped..]))
                    .filter(|&len| len > 0)
                    .map(|len| skipped + len)
            });
            bytes.truncate(len.unwrap_or(0));
            snapshot.stack_copy = Some(Arc::new(StackCopy {
                ip,
                sp,
                bp,
                bytes,
                space: Arc::new(space.address_space()),
            }));
        }
        snapshot
    }

    fn describe(
        &self,
        session: &Session<'_>,
        space: &Space,
        scale: Scale,
        hit: &ProbeHit,
        snapshot: &mut Snapshot,
    ) {
        let Some(site) = session
            .armed
            .get(hit.probe as usize)
            .map(|armed| &armed.site)
        else {
            return;
        };
        snapshot.hit = hit.number;
        snapshot.time_ns = Some(scale.time(hit.tsc));
        if snapshot
            .trigger
            .as_ref()
            .is_none_or(|name| !Arc::ptr_eq(name, &site.name))
        {
            snapshot.trigger = Some(site.name.clone());
        }
        let Call { args, route, .. } = std::mem::take(&mut snapshot.call);
        if site.kind == SiteKind::Inside {
            return;
        }
        let call = &mut snapshot.call;
        let types = site
            .signature
            .as_ref()
            .map_or(&[IntType::Unknown; 6][..], |signature| &signature.args);
        call.args = Some(refill(
            args,
            hit.args
                .iter()
                .zip(types)
                .map(|(&bits, &ty)| Value::new(bits, ty)),
        ));
        call.caller = Some(
            space
                .locator
                .live_address(&space.regions, hit.return_address),
        );
        if session.plan.area.watches_returns {
            let ty = site
                .signature
                .as_ref()
                .map_or(Some(IntType::Unknown), |signature| signature.ret);
            call.ret = ty.map(|ty| Value::new(hit.ret, ty));
            call.duration_ns = Some(scale.between(hit.entry_tsc, hit.tsc));
        }
        if let Some(routes) = &self.routes {
            let ends = &space.translator.ends;
            let entry = space
                .probes
                .iter()
                .find(|probe| u64::from(probe.id) == hit.probe);
            let own = routes.finished(ends, entry.map_or(0, |probe| probe.address));
            // What follows a tail call is the callee's.
            let is_own = |Edge { from, .. }: &Edge| {
                let holds = |code: &Range<u64>| {
                    from.module == site.place.module && code.contains(&from.offset.0)
                };
                site.code.is_empty() || site.code.iter().any(holds)
            };
            let edges = own
                .iter()
                .map(|&entry| space.locator.branch(ends, entry).edge());
            call.route = Some(refill(route, edges.take_while(is_own)));
        }
    }

    /// Sends all that is left, once. `end` is the instruction that the thread did not get to run,
    /// where that is known.
    pub(super) fn finish(
        &mut self,
        session: &mut Session<'_>,
        space: &Space,
        area: &mut ThreadArea,
        end: Option<u64>,
    ) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        self.drain(session, space, area, None);
        let (lost, abandoned) = (
            area.slots().calls_lost,
            area.slots().calls_abandoned + area.hidden_calls(),
        );
        if lost > 0 {
            session.output.send(Event::Lost(lost));
        }
        session.calls_abandoned += abandoned;
        let Some(counter) = &self.counter else { return };
        if space.has_jit {
            session.jit_names.catch_up(self.thread.pid);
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
        session.output.send(Event::Counts(&totals(
            counted,
            ends,
            &space.locator,
            span,
            session.plan.filter,
        )));
    }
}

/// Collects into the vector of the hit before, since there may be millions.
fn refill<T>(old: Option<Vec<T>>, items: impl Iterator<Item = T>) -> Vec<T> {
    let mut vector = old.unwrap_or_default();
    vector.clear();
    vector.extend(items);
    vector
}
