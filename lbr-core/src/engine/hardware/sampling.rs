//! A whole run, as sampled branch stacks from a ring on each CPU.

use std::os::fd::AsRawFd;
use std::{fs, io};

use super::kallsyms::{KernelNames, is_kernel, kernel_build_id};
use super::setup::{LbrSetup, Level, SampledCounter};
use super::trial;
use crate::base::list;
use crate::engine::jit_names::JitNames;
use crate::engine::outcome::Command;
use crate::engine::{Outcome, Rate, Request, Target};
use crate::format::perf::{PERF_KERNEL, PerfDecoder};
use crate::linux::machine::{Machine, Pmu};
use crate::linux::perf_event::{EventScope, PerfAttr, PerfEvent, PerfRing, abi};
use crate::linux::perf_records::{Mmap, PerfRecord, RecordLayout, TimeOrder};
use crate::linux::process::{Launched, MapsLine, ModuleFinder, ProcStatus};
use crate::linux::{perf_event, process};
use crate::model::{
    Engine, KindSet, ModuleKind, Modules, RemovalReason, Removed, RuntimeAddress, Sample, Sink,
    ThreadId,
};
use crate::{Error, ErrorKind, Result, engine, model};

const DEFAULT_FREQUENCY: u64 = 4000;
/// Tried in turn. The second is what `kernel.perf_event_mlock_kb` allows anyone by default.
const RING_PAGES: [usize; 4] = [512, 128, 32, 8];
const LONGEST_WAIT_MS: i32 = 50;
const COUNTERS: [(&str, u32); 7] = [
    ("cycles", abi::PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", abi::PERF_COUNT_HW_INSTRUCTIONS),
    ("branches", abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses", abi::PERF_COUNT_HW_BRANCH_MISSES),
    ("cache-references", abi::PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", abi::PERF_COUNT_HW_CACHE_MISSES),
    ("ref-cycles", abi::PERF_COUNT_HW_REF_CPU_CYCLES),
];

/// What to sample on, and how often.
struct SamplingPlan {
    name: String,
    counter: SampledCounter,
    recording: LbrSetup,
    rate: Rate,
}

impl SamplingPlan {
    fn new(request: &Request, options: &engine::Record) -> Result<Self> {
        let usage = |cause: String| Error::new(ErrorKind::Usage, cause);
        let event = options.event.as_deref().unwrap_or("cycles");
        let (name, levels) = event.split_once(':').unwrap_or((
            event,
            if request.target == Target::System {
                "uk"
            } else {
                "u"
            },
        ));
        let generic = COUNTERS
            .iter()
            .find(|known| known.0 == name)
            .map(|known| SampledCounter::Generic(known.1));
        let raw = || {
            u64::from_str_radix(name.strip_prefix('r')?, 16)
                .ok()
                .map(SampledCounter::Raw)
        };
        let level = match levels {
            "u" => Some(Level::User),
            "k" => Some(Level::Kernel),
            "uk" | "ku" => Some(Level::Both),
            _ => None,
        };
        let (counter, level) = generic.or_else(raw).zip(level).ok_or_else(|| {
            let known = list(&COUNTERS.map(|known| known.0), COUNTERS.len());
            usage(format!("`{event}` is no event that lbr knows")).with_remedy(format!(
                "use {known} or a raw code such as r20c4; add :u, :k or :uk for user code, the kernel or both"
            ))
        })?;
        let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").ok();
        let limit = limit
            .and_then(|limit| limit.trim().parse().ok())
            .unwrap_or(u64::MAX);
        let rate = match options
            .rate
            .unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY.min(limit)))
        {
            Rate::Frequency(frequency) if !(1..=limit).contains(&frequency) => {
                return Err(
                    usage(format!("the frequency must be from 1 to {limit}")).with_remedy(
                        "the upper limit is the sysctl kernel.perf_event_max_sample_rate",
                    ),
                );
            }
            // With a period of 1, `branches` means another facility, BTS.
            Rate::Period(..2 | 0x8000_0000_0000_0000..) => {
                return Err(usage("the period must be from 2 to 2^63 - 1".into()));
            }
            rate => rate,
        };
        Ok(Self {
            name: format!("{name}:{levels}"),
            counter,
            recording: LbrSetup {
                level,
                keep: request.filter,
            },
            rate,
        })
    }

    fn attr(&self, pmu: &Pmu, machine: &Machine, target: &Target) -> PerfAttr {
        let mut attr = self.recording.attr(pmu, self.counter);
        attr.sample_type |= u64::from(
            abi::PERF_SAMPLE_IP
                | abi::PERF_SAMPLE_TID
                | abi::PERF_SAMPLE_TIME
                | abi::PERF_SAMPLE_CPU,
        );
        let (Rate::Period(number) | Rate::Frequency(number)) = self.rate;
        attr.sample_period = number;
        attr.set_freq(matches!(self.rate, Rate::Frequency(_)).into());
        attr.set_inherit((*target != Target::System).into());
        attr.set_enable_on_exec(matches!(target, Target::Command(_)).into());
        attr.set_build_id((!machine.kernel_is_before(5, 12)).into());
        attr.clockid = libc::CLOCK_MONOTONIC;
        for set in [
            PerfAttr::set_disabled,
            PerfAttr::set_mmap,
            PerfAttr::set_mmap2,
            PerfAttr::set_comm,
            PerfAttr::set_task,
            PerfAttr::set_sample_id_all,
            PerfAttr::set_use_clockid,
        ] {
            set(&mut attr, 1);
        }
        attr
    }
}

pub(super) fn check(machine: &Machine, request: &Request, options: &engine::Record) -> Result<()> {
    let level = SamplingPlan::new(request, options)?.recording.level;
    if request.target == Target::System {
        trial::system_sampling(machine)
    } else if level == Level::User {
        trial::user_sampling(machine)
    } else {
        trial::kernel_sampling(machine)
    }
}

/// The events on one CPU, which share a ring.
struct CpuSampler {
    events: Vec<PerfEvent>,
    ring: PerfRing,
    layout: RecordLayout,
}

impl CpuSampler {
    /// `None` if every one of `threads` has ended.
    fn open(
        cpu: u32,
        pmu: &Pmu,
        threads: &[Option<i32>],
        sampling: &SamplingPlan,
        machine: &Machine,
        target: &Target,
    ) -> Result<Option<Self>> {
        let attr = sampling.attr(pmu, machine, target);
        let opened = threads.iter().map(|&thread| {
            sampling.recording.open(
                machine,
                attr,
                EventScope {
                    thread,
                    cpu: Some(cpu),
                },
            )
        });
        let events = opened.filter(|event| {
            !event
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        });
        let events: Vec<_> = events.collect::<Result<_>>()?;
        let Some((first, others)) = events.split_first() else {
            return Ok(None);
        };
        let mapped = RING_PAGES[1..]
            .iter()
            .fold(PerfRing::map(first, RING_PAGES[0]), |ring, &pages| {
                ring.or_else(|_| PerfRing::map(first, pages))
            });
        let ring = mapped.map_err(|error| {
            Error::io("map a ring for samples", error).with_remedy(
                "raise the limit on locked memory (`ulimit -l`), or choose fewer CPUs with -C",
            )
        })?;
        others
            .iter()
            .try_for_each(|event| event.share_ring_of(first))
            .map_err(|error| Error::io("share a ring", error))?;
        let name = if pmu.hybrid_type.is_some() {
            format!("{}/{}/", pmu.name, sampling.name)
        } else {
            sampling.name.clone()
        };
        Ok(Some(Self {
            events,
            ring,
            layout: perf_event::layout(&attr, &name),
        }))
    }
}

pub(super) fn run(
    machine: &Machine,
    request: &Request,
    options: &engine::Record,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let (sampling, target) = (SamplingPlan::new(request, options)?, &request.target);
    let mut launched = None;
    let threads: Vec<_> = match target {
        Target::Command(command) => {
            vec![Some(
                launched
                    .insert(Launched::fork(command, request.divert_stdout)?)
                    .pid,
            )]
        }
        Target::Process(pid) => process::threads_of(*pid as i32)
            .into_iter()
            .map(Some)
            .collect(),
        Target::System => vec![None],
    };
    process::raise_file_limit();
    let cpus = machine.cpus_with_pmus(request.cpus.as_deref())?.into_iter();
    let sources = cpus.filter_map(|(cpu, pmu)| {
        CpuSampler::open(cpu, pmu, &threads, &sampling, machine, target).transpose()
    });
    let mut sources: Vec<_> = sources.collect::<Result<_>>()?;
    if let (Target::Process(pid), true) = (target, sources.is_empty()) {
        return Err(process::attach_error(
            *pid as i32,
            io::Error::from_raw_os_error(libc::ESRCH),
        ));
    }
    let mut reader = SampleReader::new(sampling.recording, modules, sink)?;
    if let Some(launched) = &mut launched {
        launched.start();
        launched.exec_result()?;
    } else {
        let mut events = sources.iter().flat_map(|source| &source.events);
        events
            .try_for_each(PerfEvent::enable)
            .map_err(|error| Error::io("start sampling", error))?;
        reader.learn_running(target);
    }

    let mut command = launched
        .as_ref()
        .map_or(Command::None, |launched| Command::Running(launched.pid));
    let poll_for = |source: &CpuSampler| libc::pollfd {
        fd: source.events[0].as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    let (mut waiting, mut order, mut result) = (
        sources.iter().map(poll_for).collect::<Vec<_>>(),
        TimeOrder::default(),
        Ok(()),
    );
    loop {
        let over =
            request.stop.is_requested() || has_ended(target, launched.as_ref(), &mut command);
        for (tag, CpuSampler { ring, layout, .. }) in (0..).zip(&mut sources) {
            ring.drain(|record| order.push(layout.time_of(record).unwrap_or(0), tag, record));
        }
        reader.jit_names.catch_up_with_all();
        let mut take = |tag: u32, record: &[u8]| reader.take(record, &sources[tag as usize].layout);
        result = result.and_then(|()| {
            if over {
                order.finish(&mut take)
            } else {
                order.end_round(&mut take)
            }
        });
        if over || result.is_err() {
            break;
        }
        // SAFETY: the pointer and the length are those of `waiting`.
        unsafe { libc::poll(waiting.as_mut_ptr(), waiting.len() as _, LONGEST_WAIT_MS) };
        // The event of a thread that has ended is ready for ever.
        waiting.retain(|ring| ring.revents & libc::POLLHUP == 0);
    }
    let result = result.and_then(|()| reader.decoder.finish(&mut reader.output));
    Ok(Outcome::new(Engine::Hardware, command).cut_short_by(result.err()))
}

fn has_ended(target: &Target, launched: Option<&Launched>, command: &mut Command) -> bool {
    if let Target::Process(pid) = target {
        return ProcStatus::of(*pid as i32).process_has_ended();
    }
    if let Some(status) = launched.and_then(Launched::try_wait) {
        *command = Command::Ended(status);
    }
    matches!(command, Command::Ended(_))
}

struct SampleReader<'a> {
    decoder: PerfDecoder,
    finder: ModuleFinder,
    jit_names: JitNames,
    output: SampleOutput<'a>,
}

impl<'a> SampleReader<'a> {
    fn new(recording: LbrSetup, modules: &Modules, sink: &'a mut dyn Sink) -> Result<Self> {
        let mut decoder = PerfDecoder::new(modules);
        kernel_build_id()
            .into_iter()
            .for_each(|id| decoder.processes.set_build_id(PERF_KERNEL.into(), id));
        let names = match (recording.level != Level::User)
            .then(|| KernelNames::new(modules))
            .transpose()
        {
            Err(why) => sink
                .event(model::Event::Warning(&format!(
                    "kernel code will have no names: {}",
                    why.cause()
                )))
                .map(|()| None)?,
            Ok(names) => names,
        };
        Ok(Self {
            decoder,
            finder: ModuleFinder::new(modules.clone()),
            jit_names: JitNames::new(modules.clone()),
            output: SampleOutput {
                sink,
                names,
                keep: recording.keep,
            },
        })
    }

    /// The kernel reports only what changes from now on.
    fn learn_running(&mut self, target: &Target) {
        let everything = || {
            fs::read_dir("/proc")
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        };
        let pids: Vec<i32> = match target {
            Target::Process(id) => ProcStatus::of(*id as i32)
                .field("Tgid")
                .and_then(|pid| pid.parse().ok())
                .into_iter()
                .collect(),
            _ => everything().collect(),
        };
        for pid in pids {
            for line in MapsLine::all(&process::read_maps(pid).unwrap_or_default())
                .filter(|line| line.executable)
            {
                self.map(pid as u32, &line);
            }
            for tid in process::threads_of(pid) {
                self.decoder.processes.set_comm(
                    ThreadId {
                        pid: pid as u32,
                        tid: tid as u32,
                    },
                    process::comm_of(tid),
                );
            }
        }
    }

    fn map(&mut self, pid: u32, line: &MapsLine<'_>) {
        self.decoder
            .processes
            .map(pid, self.finder.mapping(pid as i32, pid as i32, line));
        // Every process has the kernel's own code, such as `[vdso]`.
        if !line.is_file() && !line.name.starts_with(b"[v") {
            self.jit_names.catch_up(pid);
        }
    }

    /// Whether new memory at `address` holds the code of the file that was there, moved onto huge
    /// pages.
    fn is_moved_code(&mut self, pid: u32, address: u64) -> bool {
        let place = self
            .decoder
            .processes
            .space(pid)
            .locate(RuntimeAddress(address))
            .place;
        let before = self.finder.modules().get(place.module);
        if before.kind != ModuleKind::File {
            return false;
        }
        // The kernel reports no unmapping, so a library may have made way for a JIT.
        let maps = process::read_maps(pid as i32).unwrap_or_default();
        match MapsLine::all(&maps).find(|line| line.range.contains(&address)) {
            Some(line) => {
                self.finder
                    .mapping(pid as i32, pid as i32, &line)
                    .place
                    .module
                    == place.module
            }
            None => before.is_program(),
        }
    }

    fn take(&mut self, bytes: &[u8], layout: &RecordLayout) -> Result<()> {
        match PerfRecord::parse(bytes, layout) {
            // The kernel gives a build id only if its page happens to be in memory.
            Some(PerfRecord::Mmap(Mmap {
                pid,
                start,
                length,
                offset,
                build_id: None,
                path: name,
            })) => {
                let inode =
                    u64::from(!name.starts_with(b"//anon") && !name.starts_with(b"/memfd:"));
                let line = MapsLine {
                    range: start..start + length,
                    writable: false,
                    executable: true,
                    shared: false,
                    offset,
                    inode,
                    name,
                };
                let is_memory = !line.is_file() || name.ends_with(b" (deleted)");
                if !is_memory || !self.is_moved_code(pid, start) {
                    self.map(pid, &line);
                }
                Ok(())
            }
            Some(record) => self.decoder.take(record, layout, &mut self.output),
            None => Ok(()),
        }
    }
}

/// Stores the kernel's names, and applies the filter that hardware only approximates.
struct SampleOutput<'a> {
    sink: &'a mut dyn Sink,
    names: Option<KernelNames>,
    keep: KindSet,
}

impl Sink for SampleOutput<'_> {
    fn event(&mut self, event: model::Event<'_>) -> Result<()> {
        let model::Event::Sample(sample) = event else {
            return self.sink.event(event);
        };
        if let Some(names) = &mut self.names {
            let addresses = sample
                .branches
                .iter()
                .flat_map(|branch| [branch.from, branch.to])
                .chain(sample.ip);
            addresses
                .map(u64::from)
                .filter(|&address| is_kernel(address))
                .for_each(|address| _ = names.locate(address));
        }
        if self.keep == KindSet::ALL {
            self.sink.event(event)
        } else {
            self.sink
                .event(model::Event::Sample(&filtered(sample, self.keep)))
        }
    }
}

/// `sample` with only the `keep` kinds.
pub(crate) fn filtered(sample: &Sample, keep: KindSet) -> Sample {
    let mut result = Sample {
        filtered: true,
        branches: Vec::new(),
        ..sample.clone()
    };
    let mut indices = (0..sample.branches.len() + sample.removed.len()).rev();
    let mut follows_removal = false;
    for branch in &sample.branches {
        let index = indices
            .find(|&index| sample.removed.iter().all(|removed| removed.index != index))
            .unwrap_or(0);
        if keep.contains(branch.kind) {
            result.branches.push(model::Branch {
                cycles: branch.cycles.filter(|_| !follows_removal),
                ..*branch
            });
        } else {
            result
                .removed
                .push(Removed::new(index, *branch, RemovalReason::Filtered));
        }
        follows_removal = !keep.contains(branch.kind);
    }
    result
        .removed
        .sort_by_key(|removed| std::cmp::Reverse(removed.index));
    result
}
