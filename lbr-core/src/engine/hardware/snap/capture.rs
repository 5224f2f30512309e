//! The state of one capture, and what to do with each record.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::code::ProcessCode;
use super::convert::SnapshotBuilder;
use super::kernel::{KernelPlan, KernelProbes};
use super::process::ArmedProcess;
use super::tools::ArmingTools;
use crate::engine::hardware::bpf;
use crate::engine::hardware::bpf::{
    BpfHook, BpfLink, BpfRing, CallKey, HitKind, HitRecord, ProgramJob, ProgramOptions,
    ProgramSpec, SharedMaps,
};
use crate::engine::hardware::kallsyms::is_kernel;
use crate::engine::hardware::setup::{LbrSetup, Level};
use crate::engine::jit_names::JitNames;
use crate::engine::{Hits, Request, Snap, Target, Triggers};
use crate::linux::btf::Btf;
use crate::linux::machine::Machine;
use crate::linux::process::{ModuleFinder, monotonic_ns};
use crate::model::{BranchKind, Event, Modules, Sink, Snapshot};
use crate::{Error, Result, clean};

pub(super) struct SnapCapture<'a> {
    pub request: &'a Request,
    pub tools: ArmingTools<'a>,
    pub kernel: Option<KernelProbes>,
    pub processes: HashMap<i32, ArmedProcess>,
    /// Each thread and the signal with which a program holds it, and the call that the thread is
    /// about to make.
    pub held: HashMap<(i32, i32), Option<CallKey>>,
    ring: Option<BpfRing>,
    converter: SnapshotBuilder<'a>,
    /// For each process, its last two signals. Whether one is fatal shows only later.
    signals: HashMap<i32, Vec<Snapshot>>,
    _signal_probe: Option<BpfLink>,
    _ptrace_probe: Option<BpfLink>,
    delivered: u64,
    lost: u64,
    crashes: u64,
    failure: Option<Error>,
}

/// Holds each traced thread that calls `ptrace`, so that lbr can get out of its way. Without
/// fentry, such calls fail.
fn watch_ptrace(shared: &SharedMaps, btf: &Btf) -> Option<BpfLink> {
    let (function, _) = btf.function("__x64_sys_ptrace")?;
    ProgramSpec::new(ProgramJob::HoldAfterSyscall, BpfHook::Fentry(function))
        .load(shared)
        .ok()?
        .attach(None)
        .ok()
}

/// What holds for one pass over the ring.
#[derive(Default)]
struct DrainBatch {
    snapshots: Vec<Snapshot>,
    /// The processes whose mappings have been read again.
    refreshed: HashSet<i32>,
    /// Those whose JIT's names have been.
    named: HashSet<i32>,
    /// The mappings of processes that are not traced.
    strangers: HashMap<i32, ProcessCode>,
}

impl<'a> SnapCapture<'a> {
    pub fn new(
        machine: &'a Machine,
        request: &'a Request,
        snap: &'a Snap,
        triggers: Option<&'a mut dyn Triggers>,
        modules: &'a Modules,
        sink: &'a mut dyn Sink,
    ) -> Result<Self> {
        let btf = Btf::of_kernel();
        let in_kernel = triggers
            .as_ref()
            .map(|triggers| triggers.kernel_triggers())
            .filter(|list| !list.is_empty());
        let plan = in_kernel
            .map(|list| KernelPlan::new(list, snap, machine, btf.as_ref(), modules))
            .transpose()?;
        let mut recording = LbrSetup {
            level: if plan.is_some() {
                Level::Kernel
            } else {
                Level::User
            },
            keep: request.filter,
        };
        if request.filter.contains(BranchKind::Unknown)
            && let Some(keep) = plan.as_ref().and_then(|plan| plan.narrower_filter(machine))
        {
            sink.event(Event::Note("recording only conditional branches, as with `--filter cond`: here the probe itself would overwrite all the others"))?;
            recording.keep = keep;
        }
        let last = if let Hits::First(count) = snap.hits {
            snap.skip.saturating_add(count)
        } else {
            u64::MAX
        };
        let options = ProgramOptions {
            hits: snap.skip.saturating_add(1)..=last,
            cpus: request.cpus.clone(),
            system_wide: request.target == Target::System,
            at_return: snap.at_return,
            slower_than_ns: snap.slower_than.map(|limit| limit.as_nanos() as u64),
            stack: snap.stack,
            ..ProgramOptions::new(machine, recording)
        };
        let (shared, ring) = SharedMaps::new(options, btf.as_ref())?;
        let watch_signals = || {
            ProgramSpec::new(ProgramJob::Signal, BpfHook::RawTracepoint)
                .load(&shared)?
                .attach(Some("signal_generate"))
        };
        let signal_probe = snap
            .on_crash
            .then(watch_signals)
            .transpose()
            .map_err(bpf::explain)?;
        let ptrace_probe = btf
            .as_ref()
            .filter(|_| request.target != Target::System)
            .and_then(|btf| watch_ptrace(&shared, btf));
        let (finder, (sites, cache)) = (ModuleFinder::new(modules.clone()), Default::default());
        let jit_names = JitNames::new(modules.clone());
        let mut tools = ArmingTools {
            jit_names,
            machine,
            snap,
            recording,
            shared,
            btf,
            finder,
            triggers,
            sink,
            sites,
            cache,
        };
        let (processes, held, signals) = Default::default();
        Ok(Self {
            kernel: plan.map(|plan| plan.arm(request, &mut tools)).transpose()?,
            ring: Some(ring),
            converter: SnapshotBuilder::new(modules),
            _signal_probe: signal_probe,
            _ptrace_probe: ptrace_probe,
            delivered: 0,
            lost: 0,
            crashes: 0,
            failure: None,
            request,
            tools,
            processes,
            held,
            signals,
        })
    }

    /// Keeps the first failure, which ends the capture.
    pub fn note(&mut self, result: Result<()>) {
        self.failure = self.failure.take().or(result.err());
    }

    pub fn is_over(&self) -> bool {
        let snap = self.tools.snap;
        let has_count =
            matches!(snap.hits, Hits::First(count) if self.delivered + self.lost >= count);
        self.failure.is_some() || self.request.stop.is_requested() || has_count && !snap.on_crash
    }

    /// Passes on what is waiting.
    pub fn drain(&mut self) {
        let Some(mut ring) = self.ring.take_if(|_| self.failure.is_none()) else {
            return;
        };
        let mut batch = DrainBatch::default();
        let taken = ring.drain(|bytes| self.take(&HitRecord::new(bytes), &mut batch));
        self.ring = Some(ring);
        // Two CPUs may queue their snapshots in the other order than they numbered them.
        batch.snapshots.sort_by_key(|snapshot| snapshot.hit);
        let delivered = batch
            .snapshots
            .iter()
            .try_for_each(|snapshot| self.deliver(snapshot));
        let result = taken.and(delivered).and_then(|()| self.report_losses());
        self.note(result);
    }

    fn take(&mut self, record: &HitRecord<'_>, batch: &mut DrainBatch) -> Result<()> {
        let (header, tools) = (&record.header, &mut self.tools);
        let (pid, tid) = (header.pid(), header.tid());
        let mut process = self.processes.get_mut(&pid);
        if let kind @ (HitKind::Hold | HitKind::NewCaller) = header.kind() {
            if self
                .held
                .insert(
                    (tid, header.signal as i32),
                    (kind == HitKind::NewCaller).then_some(header.key),
                )
                .is_some()
            {
                tools.warn_once("a thread blocks SIGURG, with which lbr holds it while arming, so its first hits in a new library or from a new caller may be missed".into())?;
            }
            return match process {
                Some(process) if kind == HitKind::Hold => process.held_at(header.ip, tid, tools),
                Some(process) => {
                    process.arm_return(header.site(), header.call.caller, tools)?;
                    self.converter.call_is_held(record, &process.space);
                    Ok(())
                }
                None => Ok(()),
            };
        }
        if let Some(process) = &mut process
            && record
                .entries()
                .iter()
                .flat_map(|entry| &entry[..2])
                .chain([&header.ip])
                .any(|&address| {
                    address != 0 && !is_kernel(address) && !process.space.holds(address)
                })
            && batch.refreshed.insert(pid)
        {
            process.refresh(tools);
        }
        let space = match &process {
            Some(process) => &process.space,
            None => batch.strangers.entry(pid).or_insert_with(|| {
                let mut space = ProcessCode::default();
                space.refresh(pid, &mut tools.finder);
                space
            }),
        };
        if space.has_jit && batch.named.insert(pid) {
            tools.jit_names.catch_up(pid as u32);
        }
        let snapshot = match &mut self.kernel {
            Some(kernel) => self.converter.kernel(record, space, kernel, tools),
            None => {
                let probed_branches = process
                    .as_ref()
                    .map(|process| process.probed_branches())
                    .unwrap_or_default();
                self.converter.user(record, space, &probed_branches, tools)
            }
        };
        if header.kind() == HitKind::Signal {
            let signals = self.signals.entry(pid).or_default();
            signals.drain(..signals.len().saturating_sub(1));
            signals.push(snapshot);
        } else {
            batch.snapshots.push(snapshot);
        }
        Ok(())
    }

    /// A call that was held at its entry is about to go on.
    pub fn release_call(&mut self, call: CallKey) {
        let now = monotonic_ns();
        self.tools.shared.restart_clock(call, now);
        self.converter.call_goes_on(call, now);
    }

    fn deliver(&mut self, snapshot: &Snapshot) -> Result<()> {
        if clean::overwritten(snapshot) {
            self.tools.warn_once("capture overwrote the whole history of a snapshot: a narrower --filter, such as cond, leaves more".into())?;
        }
        self.delivered += 1;
        self.tools.sink.event(Event::Snapshot(snapshot))
    }

    fn report_losses(&mut self) -> Result<()> {
        let [_, lost] = self.tools.shared.hits_and_lost();
        match lost.saturating_sub(std::mem::replace(&mut self.lost, lost)) {
            0 => Ok(()),
            newly => self.tools.sink.event(Event::Lost(newly)),
        }
    }

    /// Sends the snapshot of the signal that killed a process, if one did.
    pub fn report_death(&mut self, pid: i32, status: ExitStatus) -> Result<()> {
        let signals = self.signals.remove(&pid).unwrap_or_default();
        let Some(signal) = status.signal().filter(|_| self.tools.snap.on_crash) else {
            return Ok(());
        };
        let Some(last) = signals
            .iter()
            .rfind(|snapshot| snapshot.crash.is_some_and(|crash| crash.signal == signal))
        else {
            return self.tools.warn_once(format!("signal {signal} came to process {pid} from outside, so the LBR held no branches that led to it"));
        };
        // A handler that steps aside makes the instruction fault again, with only the handler in
        // its history.
        let first = signals
            .iter()
            .find(|earlier| (earlier.crash, earlier.thread) == (last.crash, last.thread));
        self.crashes += 1;
        let hit = self.tools.shared.hits_and_lost()[0] + self.crashes;
        self.tools.sink.event(Event::Snapshot(&Snapshot {
            hit,
            ..first.unwrap_or(last).clone()
        }))
    }

    /// Takes every probe down, and passes on what they left.
    pub fn disarm(&mut self) {
        self.drain();
        if self.kernel.as_mut().is_some_and(KernelProbes::disarm) {
            let warned = self.tools.warn_once(
                "another profiler took the LBR away, so some snapshots are empty".into(),
            );
            self.note(warned);
        }
        for (_, process) in std::mem::take(&mut self.processes) {
            let released = process.release(&mut self.tools);
            self.note(released);
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.drain();
        self.tools.jit_names.catch_up_with_all();
        self.failure.map_or(Ok(()), Err)
    }
}
