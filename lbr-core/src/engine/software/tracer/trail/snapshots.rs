//! Filling in a snapshot from a thread's trail and from a hit.

use std::ops::Range;
use std::sync::Arc;

use super::BranchTrail;
use crate::engine::SiteKind;
use crate::engine::software::area::{ProbeHit, RecordingMode, ThreadArea};
use crate::engine::software::tracer::capture::{TracerCapture, TscScale};
use crate::engine::software::tracer::space::TracedSpace;
use crate::linux::process::{Registers, comm_of};
use crate::model::{Branch, Call, Edge, Engine, IntType, KindSet, Snapshot, StackCopy, Value};

/// How much of a stack is copied for unwinding.
const STACK_BYTES: usize = 256 << 10;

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
        let (depth, branch) = (capture.plan.depth, |entry| {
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
        if let Some(registers) =
            registers.filter(|_| capture.plan.snap.as_ref().is_some_and(|snap| snap.stack))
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

    pub(super) fn describe(
        &self,
        capture: &TracerCapture<'_>,
        space: &TracedSpace,
        scale: TscScale,
        hit: &ProbeHit,
        snapshot: &mut Snapshot,
    ) {
        let Some(site) = capture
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
        if capture.plan.area.watches_returns {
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
}

/// Collects into the vector of the hit before, since there may be millions.
fn refill<T>(old: Option<Vec<T>>, items: impl Iterator<Item = T>) -> Vec<T> {
    let mut vector = old.unwrap_or_default();
    vector.clear();
    vector.extend(items);
    vector
}
