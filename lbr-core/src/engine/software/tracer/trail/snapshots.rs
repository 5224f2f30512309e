//! Filling in a snapshot from a thread's trail and from a hit.

use std::ops::Range;
use std::sync::Arc;

use super::BranchTrail;
use super::routes::RouteTracker;
use crate::engine::software::area::{BranchEntry, ProbeHit, RecordingMode, ThreadArea};
use crate::engine::software::pages::PAGE;
use crate::engine::software::tracer::capture::{TracerCapture, TscScale};
use crate::engine::software::tracer::space::TracedSpace;
use crate::engine::{Site, SiteKind};
use crate::linux::process::{ProcessMemory, Registers, comm_of};
use crate::model::{Branch, Edge, Engine, IntType, KindSet, Snapshot, StackCopy, Value};

/// How much of a stack is copied for unwinding.
const STACK_BYTES: usize = 256 << 10;
/// How many unreadable pages may lie between the stack pointer and the stack.
const MOST_GUARD_PAGES: u64 = 16;

impl BranchTrail {
    /// The last branches, oldest first. A stream must have been consumed up to the moment in
    /// question.
    pub(crate) fn history(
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

        // A young child's history begins with its parent's.
        let missing = (depth - branches.len()).min(self.inherited.len());
        if missing > 0 {
            let inherited = &self.inherited[self.inherited.len() - missing..];
            branches.splice(..0, inherited.iter().copied());
        }
    }

    /// A snapshot with what is the same for every hit at this stop.
    pub(crate) fn blank_snapshot(
        &self,
        capture: &mut TracerCapture<'_>,
        space: &TracedSpace,
        registers: Option<&Registers>,
    ) -> Snapshot {
        if space.has_jit {
            capture.jit_names.catch_up(self.thread.pid);
        }

        let mut snapshot = Snapshot::new(Engine::Software, 0);
        snapshot.thread = Some(self.thread);
        snapshot.filtered = capture.plan.filter != KindSet::ALL;
        snapshot.comm = comm_of(self.thread.tid as i32);
        if capture.plan.wants_stacks()
            && let Some(registers) = registers
        {
            snapshot.stack_copy = Some(Arc::new(StackCopy {
                ip: registers.rip,
                sp: registers.rsp,
                bp: registers.rbp,
                bytes: read_stack(&space.process.memory, registers.rsp),
                space: Arc::new(space.address_space()),
            }));
        }
        snapshot
    }

    /// Puts what is known of `hit` into a snapshot, which may still hold the hit before.
    pub(super) fn describe(
        &self,
        capture: &TracerCapture<'_>,
        space: &TracedSpace,
        scale: TscScale,
        hit: &ProbeHit,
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

        let earlier = std::mem::take(&mut snapshot.call);
        if site.kind == SiteKind::Inside {
            return;
        }
        let call = &mut snapshot.call;
        let (arg_types, ret_type) = match &site.signature {
            Some(signature) => (&signature.args[..], signature.ret),
            None => (&[IntType::Unknown; 6][..], Some(IntType::Unknown)),
        };
        let args = hit.args.iter().zip(arg_types);
        call.args = Some(refill(
            earlier.args,
            args.map(|(&bits, &ty)| Value::new(bits, ty)),
        ));
        call.caller = Some(
            space
                .locator
                .live_address(&space.regions, hit.return_address),
        );

        if capture.plan.area.watches_returns {
            call.ret = ret_type.map(|ty| Value::new(hit.ret, ty));
            call.duration_ns = Some(scale.between(hit.entry_tsc, hit.tsc));
        }
        if let Some(routes) = &self.routes {
            call.route = Some(refill(earlier.route, route_of(routes, space, site, hit)));
        }
    }
}

/// The edges that the call which has just returned took in the function of `site`.
fn route_of(
    routes: &RouteTracker,
    space: &TracedSpace,
    site: &Site,
    hit: &ProbeHit,
) -> impl Iterator<Item = Edge> {
    let ends = &space.translator.ends;
    let probe = space
        .probes
        .iter()
        .find(|probe| u64::from(probe.id) == hit.probe);
    let entries = routes.finished(ends, probe.map_or(0, |probe| probe.address));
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
