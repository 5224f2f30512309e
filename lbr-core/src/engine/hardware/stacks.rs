//! Snapshots of the calling thread's LBR, on demand.

use super::bpf::{
    BpfHook, BpfProgram, BpfRing, HitRecord, ProgramJob, ProgramOptions, ProgramSpec, SharedMaps,
};
use super::setup::{LbrSetup, Level};
use super::snap::{ProcessCode, RawStacks};
use super::{bpf, trial, unsupported};
use crate::clean::UserCapture;
use crate::linux::btf::Btf;
use crate::linux::machine::Machine;
use crate::linux::perf_event::PerfEvent;
use crate::linux::process::ModuleFinder;
use crate::model::{Engine, KindSet, Modules, Snapshot};
use crate::{Error, Result, clean};

/// Keeps the LBR of each CPU recording, and reads it on demand. It needs root.
///
/// While this lives, BPF programs of your own get branches from `bpf_get_branch_snapshot` too. For
/// snapshots at a function, use [`run`](crate::engine::run).
///
/// ```no_run
/// use lbr_core::engine::{BranchStacks, Level};
/// use lbr_core::model::{KindSet, Modules};
///
/// let machine = lbr_core::engine::detect::Machine::detect();
/// let modules = Modules::default();
/// let mut stacks = BranchStacks::open(&machine, None, Level::User, KindSet::ALL, &modules)?;
/// for branch in stacks.snapshot()?.branches {
///     println!("{:#x} -> {:#x}", u64::from(branch.from), u64::from(branch.to));
/// }
/// # Ok::<(), lbr_core::Error>(())
/// ```
pub struct BranchStacks {
    events: Vec<PerfEvent>,
    setup: LbrSetup,
    program: BpfProgram,
    ring: BpfRing,
    raw: RawStacks,
    finder: ModuleFinder,
    taken: u64,
}

impl BranchStacks {
    /// Starts recording the `keep` kinds of branch on `cpus`, or on every online CPU.
    ///
    /// # Errors
    /// If this machine or user cannot take snapshots, or if a CPU is offline.
    pub fn open(
        machine: &Machine,
        cpus: Option<&[u32]>,
        level: Level,
        keep: KindSet,
        modules: &Modules,
    ) -> Result<Self> {
        trial::snapshots(machine)?;
        let setup = LbrSetup { level, keep };
        let options = ProgramOptions {
            hits: 1..=1,
            system_wide: true,
            ..ProgramOptions::new(machine, setup)
        };
        let (shared, ring) = SharedMaps::new(options, Btf::of_kernel().as_ref())?;
        let program = ProgramSpec::new(ProgramJob::Now, BpfHook::RawTracepoint)
            .load(&shared)
            .map_err(bpf::explain)?;
        Ok(Self {
            events: setup.keep_on_for_cpus(machine, cpus)?,
            finder: ModuleFinder::new(modules.clone()),
            raw: RawStacks::default(),
            taken: 0,
            setup,
            program,
            ring,
        })
    }

    /// The last branches of the calling thread since it was last switched in, up to the system call
    /// that reads them.
    ///
    /// # Errors
    /// If another profiler has taken the LBR away, or if the level is not [`Level::User`].
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        if self.setup.level != Level::User {
            return Err(unsupported(
                "the kernel's last branches would be those of this very request",
            )
            .with_remedy("take kernel snapshots at a trigger, with `engine::run`"));
        }
        self.program
            .run()
            .map_err(|error| Error::io("take a snapshot", error))?;
        if self.events.iter().any(PerfEvent::was_evicted) {
            return Err(unsupported("another profiler has taken the LBR")
                .with_remedy("stop it, and open the events again"));
        }

        self.taken += 1;
        let mut snapshot = Snapshot::new(Engine::Hardware, self.taken);
        let mut space = ProcessCode::default();
        space.refresh(std::process::id() as i32, &mut self.finder);
        let capture = UserCapture {
            filtered: self.setup.is_filtered(),
            keep: self.setup.keep,
            ..UserCapture::default()
        };
        self.ring.drain(|bytes| {
            let record = HitRecord::new(bytes);
            record.header.describe(&mut snapshot);
            let raw = self
                .raw
                .read(&record, |address| space.locate(address, None));
            clean::user_snapshot(&raw, &capture, &mut snapshot);
            Ok::<_, Error>(())
        })?;
        Ok(snapshot)
    }
}
