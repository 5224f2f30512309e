//! Filling in a snapshot from a thread's trail and from a hit.

use std::ops::Range;
use std::sync::Arc;

use super::routes::RouteTracker;
use super::{BranchTrail, ThreadAtHit};
use crate::engine::software::area::{BranchEntry, ProbeHit, RecordingMode, ThreadArea};
use crate::engine::software::pages::PAGE;
use crate::engine::software::tracer::capture::{TracerCapture, TscScale};
use crate::engine::software::tracer::space::TracedSpace;
use crate::engine::{Site, SiteKind};
use crate::linux::process::{ProcessMemory, Registers, comm_of};
use crate::model::{
    Branch, Call, Edge, Engine, IntType, KindSet, LeadUp, Moment, Snapshot, StackCopy, Value,
};

/// How much of a stack is copied for unwinding.
const STACK_BYTES: usize = 256 << 10;
/// How many unreadable pages may lie between the stack pointer and the stack.
const MOST_GUARD_PAGES: u64 = 16;

/// A thread's last branches, oldest first, as a new process takes them over.
#[derive(Default)]
pub(crate) struct PastBranches {
    newest: Vec<Branch>,
    lead_up: Vec<Branch>,
}

impl BranchTrail {
    /// The stream must have been drained.
    pub(crate) fn past(
        &self,
        capture: &TracerCapture<'_>,
        space: &TracedSpace,
        area: &mut ThreadArea,
    ) -> PastBranches {
        let mut newest = Vec::new();
        self.history(capture, space, area, &mut newest);
        let lead_up = self.lead_up(capture, space);
        PastBranches { newest, lead_up }
    }

    /// Puts in the branches, and the stack if that is wanted and the thread is still there. A stream
    /// must have been consumed up to the moment in question.
    pub(crate) fn add_history(
        &self,
        capture: &TracerCapture<'_>,
        space: &TracedSpace,
        area: &mut ThreadArea,
        registers: Option<&Registers>,
        snapshot: &mut Snapshot,
    ) {
        self.history(capture, space, area, &mut snapshot.branches);

        let plan = &capture.plan;
        let registers = registers.filter(|_| plan.wants_stacks() || plan.story().is_some());
        let mut stack_copy = registers.map(|registers| {
            Arc::new(StackCopy {
                ip: registers.rip,
                sp: registers.rsp,
                bp: registers.rbp,
                bytes: read_stack(&space.process.memory, registers.rsp),
                space: Arc::new(space.address_space()),
            })
        });
        snapshot.stack_copy = stack_copy.take_if(|_| plan.wants_stacks());
        snapshot.lead_up = plan.story().map(|_| LeadUp {
            branches: self.lead_up(capture, space),
            stack: None,
            stack_copy,
        });
    }

    fn lead_up(&self, capture: &TracerCapture<'_>, space: &TracedSpace) -> Vec<Branch> {
        let own = self.lead_up.entries().map(|(entry, gap_before)| Branch {
            gap_before,
            ..space.locator.branch(&space.translator.ends, entry)
        });
        let mut branches = own.collect();
        begin_with(
            &mut branches,
            &self.inherited.lead_up,
            capture.plan.lead_up_depth,
        );
        branches
    }

    fn history(
        &self,
        capture: &TracerCapture<'_>,
        space: &TracedSpace,
        area: &mut ThreadArea,
        branches: &mut Vec<Branch>,
    ) {
        let depth = capture.plan.depth;
        let branch = |&entry: &BranchEntry| space.locator.branch(&space.translator.ends, entry);
        branches.clear();
        if area.recording() == RecordingMode::Ring {
            let newest_first = area.ring().into_iter().flatten().rev();
            let written = newest_first.take_while(|entry| entry.source() != 0);
            branches.extend(written.take(depth).map(branch));
            branches.reverse();
        } else {
            branches.extend(self.recent.iter().map(branch));
        }
        begin_with(branches, &self.inherited.newest, depth);
    }

    /// A snapshot with what is the same for every hit at this stop.
    pub(crate) fn blank_snapshot(
        &self,
        capture: &mut TracerCapture<'_>,
        space: &TracedSpace,
    ) -> Snapshot {
        if space.has_jit {
            capture.jit_names.catch_up(self.thread.pid);
        }

        let mut snapshot = Snapshot::new(Engine::Software, 0);
        snapshot.thread = Some(self.thread);
        snapshot.filtered = capture.plan.filter != KindSet::ALL || capture.plan.only().is_some();
        snapshot.comm = comm_of(self.thread.tid as i32);
        snapshot
    }

    /// Puts what is known of `hit` into a snapshot, which may still hold the hit before.
    pub(super) fn describe(
        &mut self,
        capture: &TracerCapture<'_>,
        space: &TracedSpace,
        scale: TscScale,
        hit: &ProbeHit,
        registers: Option<&Registers>,
        snapshot: &mut Snapshot,
    ) {
        // The program can overwrite its log, so the id may be anything.
        let Some(armed) = capture.armed.get(hit.probe as usize) else {
            return;
        };
        let site = &armed.site;
        snapshot.hit = hit.number;
        snapshot.time_ns = Some(scale.time(hit.tsc));
        // This spares a clone for each of what may be millions of hits.
        let has_name = matches!(&snapshot.trigger, Some(name) if Arc::ptr_eq(name, &site.name));
        if !has_name {
            snapshot.trigger = Some(site.name.clone());
        }

        let has_returned = capture.plan.area.watches_returns;
        let pc = match registers {
            _ if has_returned => None,
            Some(registers) => Some(registers.rip),
            None if site.kind == SiteKind::Inside => probe_address(space, hit),
            None => None,
        };
        let locate = |address| space.locator.live_address(&space.regions, address);
        snapshot.moment = pc.map(locate).map(Moment::At);

        let call = &mut snapshot.call;
        let earlier_route = call.route.take();
        let state = ThreadAtHit::of_probe(self.thread, space, site, hit, registers);
        describe_values(site, &state, has_returned, call);
        if site.kind != SiteKind::Inside {
            call.caller = Some(locate(hit.return_address));
            call.duration_ns = has_returned.then(|| scale.between(hit.entry_tsc, hit.tsc));
            if let Some(routes) = &self.routes {
                call.route = Some(refill(earlier_route, route_of(routes, space, site, hit)));
            }
        }

        let is_only_counted = capture.plan.snap.as_ref().is_some_and(|snap| snap.batched)
            && capture.plan.last_hits_kept().is_none()
            && registers.is_none()
            && self.repeats.is_repeat(hit.probe, snapshot);
        if let Some(reading) = site.reading.as_ref().filter(|_| !is_only_counted) {
            reading.name_values(&state, &mut snapshot.call);
        }
    }
}

/// Makes `call` one with nothing but the registers at a hit of `site`, and what it is grouped by.
pub(crate) fn describe_values(
    site: &Site,
    state: &ThreadAtHit<'_>,
    has_returned: bool,
    call: &mut Call,
) {
    let earlier = std::mem::take(call);
    if site.kind != SiteKind::Inside {
        let (arg_types, ret_type) = match &site.signature {
            Some(signature) => (&signature.args[..], signature.ret),
            None => (&[IntType::Unknown; 6][..], Some(IntType::Unknown)),
        };
        let args = state.args.iter().zip(arg_types);
        call.args = Some(refill(
            earlier.args,
            args.map(|(&bits, &ty)| Value::new(bits, ty)),
        ));
        call.ret = ret_type
            .filter(|_| has_returned)
            .map(|ty| Value::new(state.ret, ty));
    }
    if let Some(reading) = &site.reading {
        reading.classify(state, call);
    }
}

/// Fills a young child's history, up to `depth`, with its parent's last branches.
fn begin_with(branches: &mut Vec<Branch>, inherited: &[Branch], depth: usize) {
    let missing = depth.saturating_sub(branches.len()).min(inherited.len());
    if missing > 0 {
        branches.splice(..0, inherited[inherited.len() - missing..].iter().copied());
    }
}

fn probe_address(space: &TracedSpace, hit: &ProbeHit) -> Option<u64> {
    let mut probes = space.probes.iter();
    Some(
        probes
            .find(|probe| u64::from(probe.id) == hit.probe)?
            .address,
    )
}

/// The edges that the call which has just returned took in the function of `site`.
fn route_of(
    routes: &RouteTracker,
    space: &TracedSpace,
    site: &Site,
    hit: &ProbeHit,
) -> impl Iterator<Item = Edge> {
    let ends = &space.translator.ends;
    let entries = routes.finished(ends, probe_address(space, hit).unwrap_or(0));
    let edges = entries
        .iter()
        .map(|&entry| space.locator.branch(ends, entry).edge());

    // What follows a tail call is the callee's.
    edges.take_while(|Edge { from, .. }| {
        let holds =
            |code: &Range<u64>| from.module == site.place.module && code.contains(&from.offset.0);
        site.code.is_empty() || site.code.iter().any(holds)
    })
}

/// The stack from `sp` up. After an overflow `sp` is in a guard page, which is left as zeros.
fn read_stack(memory: &ProcessMemory, sp: u64) -> Vec<u8> {
    let page_bytes = PAGE as u64;
    let mut bytes = vec![0; STACK_BYTES];
    for page in 0..MOST_GUARD_PAGES {
        let in_page = sp.wrapping_add(page * page_bytes);
        let start = (in_page - in_page % page_bytes).max(sp);
        let skipped = (start - sp) as usize;
        let len = memory.read(start, &mut bytes[skipped..]);
        if len > 0 {
            bytes.truncate(skipped + len);
            return bytes;
        }
    }
    Vec::new()
}

/// Collects into the vector of the hit before, since there may be millions.
fn refill<T>(old: Option<Vec<T>>, items: impl Iterator<Item = T>) -> Vec<T> {
    let mut vector = old.unwrap_or_default();
    vector.clear();
    vector.extend(items);
    vector
}
