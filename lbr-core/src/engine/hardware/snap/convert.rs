//! From a program's record to a cleaned snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use super::code::ProcessCode;
use super::kernel::KernelProbes;
use super::tools::ArmingTools;
use crate::clean;
use crate::clean::{Entry, KernelCapture, UserCapture};
use crate::engine::hardware::bpf::{CallKey, HitHeader, HitKind, HitRecord};
use crate::engine::{Site, SiteKind};
use crate::model::{
    Address, Call, Crash, Engine, IntType, Modules, RuntimeAddress, Snapshot, StackCopy, Value,
};

/// Past this many, the remembered user stacks or held calls are forgotten.
const MOST_REMEMBERED: usize = 1024;

/// Reads entries, and tells the valid ones from those left over.
#[derive(Default)]
pub(crate) struct RawStacks {
    last_by_cpu: HashMap<u64, Vec<Entry>>,
}

impl RawStacks {
    pub fn read(
        &mut self,
        record: &HitRecord<'_>,
        mut locate: impl FnMut(u64) -> Address,
    ) -> Vec<Entry> {
        let entry = |[from, to, flags]: [u64; 3]| Entry::from_perf(locate(from), locate(to), flags);
        let mut raw: Vec<_> = record.entries().into_iter().map(entry).collect();
        match record.header.valid_entries() {
            // What lies past them may be another process's, so it is not even shown as removed.
            Some(valid) => raw.truncate(valid),
            None => {
                let last = self.last_by_cpu.insert(record.header.cpu, raw.clone());
                clean::doubt_stale_tail(&mut raw, &last.unwrap_or_default());
            }
        }
        raw
    }
}

pub(super) struct SnapshotBuilder<'a> {
    modules: &'a Modules,
    raw: RawStacks,
    last_stacks: HashMap<i32, Arc<StackCopy>>,
    held_calls: HashMap<CallKey, HeldCall>,
}

/// A call that was held at its entry, which wiped the LBR.
struct HeldCall {
    history: Vec<Entry>,
    switches: u64,
    went_on: u64,
}

impl<'a> SnapshotBuilder<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        let (raw, last_stacks, held_calls) = Default::default();
        Self {
            modules,
            raw,
            last_stacks,
            held_calls,
        }
    }

    pub fn call_is_held(&mut self, record: &HitRecord<'_>, space: &ProcessCode) {
        if self.held_calls.len() == MOST_REMEMBERED {
            self.held_calls.clear();
        }
        let history = self.raw.read(record, |address| space.locate(address, None));
        self.held_calls.insert(
            record.header.key,
            HeldCall {
                history,
                switches: record.header.switches,
                went_on: 0,
            },
        );
    }

    pub fn call_goes_on(&mut self, call: CallKey, now: u64) {
        self.held_calls
            .entry(call)
            .and_modify(|held| held.went_on = now);
    }

    /// Puts back what led to a held call, if the newer entries leave room. They reach back to the
    /// hold unless the thread was switched out again, or the stack filled up with returns from the
    /// kernel, which Linux hides.
    fn restore_history(&mut self, header: &HitHeader, raw: &mut Vec<Entry>, depth: usize) {
        let held = self
            .held_calls
            .remove(&header.key)
            .filter(|held| held.went_on == header.call.entered);
        let Some(held) = held.filter(|_| !raw.is_empty() && raw.len() + 4 < depth) else {
            return;
        };
        if header.switches != held.switches + 1 || raw.len() > depth / 2 {
            raw.last_mut()
                .into_iter()
                .for_each(|oldest| oldest.branch.gap_before = true);
        }
        raw.last_mut()
            .into_iter()
            .for_each(|oldest| oldest.branch.cycles = None);
        raw.extend(held.history);
        raw.truncate(depth);
    }

    pub fn user(
        &mut self,
        record: &HitRecord<'_>,
        space: &ProcessCode,
        probed_branches: &[Address],
        tools: &ArmingTools<'_>,
    ) -> Snapshot {
        let (header, recording) = (&record.header, tools.recording);
        let mut snapshot = self.begin(record, space, tools);
        let mut raw = self.raw.read(record, |address| space.locate(address, None));
        self.restore_history(header, &mut raw, tools.machine.depth().unwrap_or_default());
        let uprobe_page = space.uprobe_page.clone();
        let capture = UserCapture {
            filtered: recording.is_filtered(),
            keep: recording.keep,
            uprobe_page,
            probed_branches,
        };
        clean::user_snapshot(&raw, &capture, &mut snapshot);
        if header.kind() == HitKind::Signal {
            let fault = header.fault_address().map(RuntimeAddress);
            snapshot.crash = Some(Crash::new(
                header.signal as i32,
                space.locate(header.ip, None),
                fault,
            ));
        } else if tools.sites[header.site()].kind == SiteKind::Entry {
            snapshot.call.caller = Some(space.locate(header.call.caller, None));
        }
        cut_to_depth(snapshot, tools)
    }

    pub fn kernel(
        &mut self,
        record: &HitRecord<'_>,
        space: &ProcessCode,
        kernel: &mut KernelProbes,
        tools: &ArmingTools<'_>,
    ) -> Snapshot {
        let mut snapshot = self.begin(record, space, tools);
        let site = &tools.sites[record.header.site()];
        let frames: Vec<_> = record
            .kernel_frames()
            .map(|frame| kernel.names.locate(frame))
            .collect();
        let is_in_site = |frame: &Address| {
            self.modules
                .symbol_at(frame.place)
                .is_some_and(|symbol| symbol.start == site.place.offset.0)
        };
        let own = frames
            .iter()
            .position(|frame| is_in_site(frame) || !clean::is_probe_frame(*frame, self.modules));
        let mut frames = frames[own.unwrap_or(frames.len())..].to_vec();
        if site.kind == SiteKind::Entry {
            // Probes differ in whether they leave a frame in the function itself, and where.
            let has_own_frame = frames.first().is_some_and(|frame| {
                is_in_site(frame) && frame.place.offset.0 - site.place.offset.0 <= 9
            });
            frames.drain(..usize::from(has_own_frame));
            snapshot.call.caller = frames.first().copied();
            if !tools.snap.at_return {
                frames.insert(0, kernel.names.locate(site.place.offset.0));
            }
        }
        snapshot.stack = tools.snap.stack.then(|| frames.into());

        let raw = self.raw.read(record, |address| {
            space.locate(address, Some(&mut kernel.names))
        });
        let by_breakpoint = kernel.breakpoints.contains(&record.header.site());
        let breakpoints: Vec<_> = kernel
            .breakpoints
            .iter()
            .filter(|_| by_breakpoint)
            .map(|&site| tools.sites[site].place)
            .collect();
        let capture = KernelCapture {
            filtered: Some(tools.recording.is_filtered()),
            keep: tools.recording.keep,
            breakpoints: &breakpoints,
            return_address: snapshot.call.caller.filter(|_| tools.snap.at_return),
        };
        clean::kernel_snapshot(&raw, &capture, self.modules, &mut snapshot);
        cut_to_depth(snapshot, tools)
    }

    fn begin(
        &mut self,
        record: &HitRecord<'_>,
        space: &ProcessCode,
        tools: &ArmingTools<'_>,
    ) -> Snapshot {
        let header = &record.header;
        let mut snapshot = Snapshot::new(Engine::Hardware, header.hit);
        header.describe(&mut snapshot);
        if header.kind() == HitKind::Snapshot {
            let site = &tools.sites[header.site()];
            snapshot.trigger = Some(site.name.clone());
            snapshot.call = call(header, site, tools.snap.at_return);
        }
        // A kernel thread has no user stack.
        if tools.snap.stack && header.sp != 0 {
            snapshot.stack_copy = Some(self.stack_copy(record, space));
        }
        snapshot
    }

    /// Hits within one system call have the same user stack, and share one copy so that it is
    /// unwound once.
    fn stack_copy(&mut self, record: &HitRecord<'_>, space: &ProcessCode) -> Arc<StackCopy> {
        let (&HitHeader { ip, sp, bp, .. }, bytes) = (&record.header, record.user_stack());
        let last = self.last_stacks.get(&record.header.tid());
        if let Some(same) =
            last.filter(|last| (last.ip, last.sp, last.bp, &last.bytes[..]) == (ip, sp, bp, bytes))
        {
            return same.clone();
        }
        if self.last_stacks.len() == MOST_REMEMBERED {
            self.last_stacks.clear();
        }
        let copy = Arc::new(StackCopy {
            ip,
            sp,
            bp,
            bytes: bytes.to_vec(),
            space: space.code.clone(),
        });
        self.last_stacks.insert(record.header.tid(), copy.clone());
        copy
    }
}

fn call(header: &HitHeader, site: &Site, at_return: bool) -> Call {
    let untyped = site.kind == SiteKind::Entry || site.condition.is_some();
    let types = site
        .signature
        .as_ref()
        .map(|signature| &signature.args[..])
        .or(untyped.then_some(&[IntType::Unknown; 6]));
    let returns = site
        .signature
        .as_ref()
        .map_or(Some(IntType::Unknown), |signature| signature.ret);
    Call {
        args: types.map(|types| {
            header
                .call
                .args
                .iter()
                .zip(types)
                .map(|(&bits, &ty)| Value::new(bits, ty))
                .collect()
        }),
        ret: returns
            .filter(|_| at_return)
            .map(|ty| Value::new(header.ret, ty)),
        duration_ns: (header.call.entered != 0)
            .then(|| header.time.saturating_sub(header.call.entered)),
        ..Call::default()
    }
}

fn cut_to_depth(mut snapshot: Snapshot, tools: &ArmingTools<'_>) -> Snapshot {
    let extra = snapshot
        .branches
        .len()
        .saturating_sub(tools.snap.depth.unwrap_or(usize::MAX));
    if extra > 0 {
        let (mut older, mut oldest_kept) =
            (extra, snapshot.branches.len() + snapshot.removed.len());
        // Raw positions count down from the oldest entry, whether it was kept or removed.
        while older > 0 {
            oldest_kept -= 1;
            older -= usize::from(
                snapshot
                    .removed
                    .iter()
                    .all(|removed| removed.index != oldest_kept),
            );
        }
        snapshot
            .removed
            .retain(|removed| removed.index < oldest_kept);
        snapshot.branches.drain(..extra);
    }
    snapshot
}
