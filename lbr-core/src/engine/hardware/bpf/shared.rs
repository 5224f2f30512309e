//! The maps and settings that all programs of one capture share.

use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;

use super::record::{CallKey, CallState};
use crate::engine::hardware::setup::{LbrSetup, Level};
use crate::linux::bpf::asm::Reg::{R0, R1, R2, R3};
use crate::linux::bpf::asm::{At, BpfAssembler, BpfHelper, JumpTest};
use crate::linux::bpf::ring::BpfRing;
use crate::linux::bpf::sys::{BpfHook, BpfMap, BpfProgram, MapKind, explain};
use crate::linux::btf::Btf;
use crate::linux::machine::Machine;
use crate::{Error, Result};

/// Past this many open calls, the oldest are forgotten and their returns missed.
const MOST_OPEN_CALLS: usize = 1 << 16;
const MOST_KEYS: usize = 1 << 16;
const ROOT_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Debug, Clone)]
pub(crate) struct ProgramOptions {
    /// The hits that are sent, numbered from 1.
    pub hits: RangeInclusive<u64>,
    /// Only hits on these CPUs count.
    pub cpus: Option<Vec<u32>>,
    pub possible_cpus: u32,
    /// Hits count in every process but lbr's own, not just in those that are marked as traced.
    pub system_wide: bool,
    /// The LBR records kernel branches, so each instruction before the snapshot costs history.
    pub in_kernel: bool,
    pub filtered: bool,
    pub at_return: bool,
    pub slower_than_ns: Option<u64>,
    pub stack: bool,
}

impl ProgramOptions {
    /// Every hit of the traced processes, on entry.
    pub fn new(machine: &Machine, recording: LbrSetup) -> Self {
        Self {
            hits: 1..=u64::MAX,
            cpus: None,
            possible_cpus: machine.possible_cpus,
            system_wide: false,
            in_kernel: recording.level == Level::Kernel,
            filtered: recording.is_filtered(),
            at_return: false,
            slower_than_ns: None,
            stack: false,
        }
    }
}

/// Where the kernel's LBR driver keeps what the snapshot helper does not return.
#[derive(Debug, Clone, Copy)]
pub(super) struct DriverState {
    variable: u32,
    users: i32,
    valid: i32,
}

impl DriverState {
    fn find(btf: &Btf) -> Option<Self> {
        let (variable, ty) = btf.variable("cpu_hw_events")?;
        let state = Self {
            variable,
            users: btf.member(ty, "lbr_users")?,
            valid: btf.member(ty, "lbr_stack")?,
        };
        // Without CONFIG_KALLSYMS_ALL, the kernel cannot find its own variable.
        let mut asm = BpfAssembler::default();
        state.count_valid(&mut asm);
        BpfProgram::load(BpfHook::RawTracepoint, &asm.finish())
            .ok()
            .map(|_| state)
    }

    /// R0 = the number of valid entries in the last snapshot on this CPU. With no event, nothing
    /// was read.
    pub fn count_valid(self, asm: &mut BpfAssembler) {
        let done = asm.label();
        asm.kernel_variable(R1, self.variable);
        asm.call(BpfHelper::ThisCpuPointer);
        asm.mov(R3, R0);
        asm.mov(R0, 0);
        asm.load_u32(R2, At(R3, self.users));
        asm.jump_if(R2, JumpTest::Equal, 0, done);
        asm.load(R0, At(R3, self.valid));
        asm.bind(done);
    }
}

/// Offsets in the kernel's `task_struct`.
#[derive(Debug, Clone, Copy)]
pub(super) struct TaskFields {
    /// The counts of voluntary and of forced context switches.
    pub switches: [i32; 2],
    pub blocked_signals: i32,
}

impl TaskFields {
    fn find(btf: &Btf) -> Option<Self> {
        let task = btf.structure("task_struct")?;
        let member = |name| btf.member(task, name);
        Some(Self {
            switches: [member("nvcsw")?, member("nivcsw")?],
            blocked_signals: member("blocked")?,
        })
    }
}

#[derive(Debug)]
pub(crate) struct SharedMaps {
    pub options: ProgramOptions,
    pub(super) ring: BpfMap,
    /// The hits so far, and the snapshots for which the ring had no room.
    pub(super) counters: BpfMap,
    /// The processes whose hits count.
    pub(super) traced: BpfMap,
    /// The calls that have not returned yet.
    pub(super) calls: BpfMap,
    /// Each process, return address and site for which a probe waits.
    pub(super) callers: BpfMap,
    pub(super) driver: Option<DriverState>,
    pub(super) task: Option<TaskFields>,
    /// The device and inode of lbr's pid namespace, unless that is the outermost.
    pub(super) namespace: Option<(u64, u64)>,
}

impl SharedMaps {
    pub(super) const HITS: i32 = 0;
    pub(super) const LOST: i32 = 8;

    pub fn new(options: ProgramOptions, btf: Option<&Btf>) -> Result<(Self, BpfRing)> {
        let wanted = options
            .hits
            .end()
            .saturating_sub(*options.hits.start())
            .min(1 << 20) as usize
            + 1;
        let each = if options.stack { 64 << 10 } else { 2 << 10 };
        let ring_size = (wanted * each)
            .next_power_of_two()
            .clamp(1 << 20, if options.stack { 32 << 20 } else { 16 << 20 });
        let open_calls = if options.at_return {
            MOST_OPEN_CALLS
        } else {
            1
        };
        let namespace = std::fs::metadata("/proc/self/ns/pid")
            .ok()
            .map(|file| (file.dev(), file.ino()));
        let create = || -> io::Result<_> {
            let shared = Self {
                ring: BpfMap::new(MapKind::Ring, 0, 0, ring_size)?,
                counters: BpfMap::single(16)?,
                traced: BpfMap::new(MapKind::Hash, 8, 8, MOST_KEYS)?,
                calls: BpfMap::new(
                    MapKind::LruHash,
                    size_of::<CallKey>(),
                    size_of::<CallState>(),
                    open_calls,
                )?,
                callers: BpfMap::new(MapKind::Hash, 24, 8, MOST_KEYS)?,
                driver: btf.and_then(DriverState::find),
                task: btf.and_then(TaskFields::find),
                namespace: namespace.filter(|&(_, inode)| inode != ROOT_PID_NAMESPACE),
                options,
            };
            BpfRing::map(&shared.ring, ring_size).map(|ring| (shared, ring))
        };
        create().map_err(explain)
    }

    /// The hits so far, and how many of their snapshots were lost.
    pub fn hits_and_lost(&self) -> [u64; 2] {
        self.counters.get(&[0]).unwrap_or_default()
    }

    pub fn trace_process(&self, pid: i32) -> Result<()> {
        self.traced
            .set(&[pid as u64], [1])
            .map_err(|error| Error::io("follow another process", error))
    }

    pub fn forget_process(&self, pid: i32) {
        self.traced.remove(&[pid as u64]);
    }

    /// Stops holding the threads of `pid` that call `site` from `caller`.
    pub fn add_caller(&self, pid: i32, caller: u64, site: usize) -> Result<()> {
        self.callers
            .set(&[pid as u64, caller, site as u64], [1])
            .map_err(|error| Error::io("follow another caller", error))
    }

    pub fn forget_caller(&self, pid: i32, caller: u64, site: usize) {
        self.callers.remove(&[pid as u64, caller, site as u64]);
    }

    /// Starts a call's clock again, so that its duration leaves out the time for which lbr held it.
    pub fn restart_clock(&self, key: CallKey, now: u64) {
        let key = [key.task, key.frame, key.site];
        if let Some(mut call) = self.calls.get::<{ size_of::<CallState>() / 8 }>(&key) {
            call[std::mem::offset_of!(CallState, entered) / 8] = now;
            // At worst, the duration includes the hold.
            let _ = self.calls.set(&key, call);
        }
    }
}
