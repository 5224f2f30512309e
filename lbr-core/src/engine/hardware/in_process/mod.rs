//! The LBR of the calling thread, with no privilege. Only a sample can read it, so each use here
//! arranges for one.

mod markers;
mod repeat;
mod sled;

use std::arch::asm;

pub(crate) use repeat::Repeater;
pub(crate) use sled::Sled;

use super::setup::{LbrSetup, Level, SampledCounter};
use super::snap::ProcessCode;
use crate::clean::{Entry, UserCapture};
use crate::linux::machine::{Machine, Pmu};
use crate::linux::perf_event;
use crate::linux::perf_event::{EventScope, PerfEvent, PerfRing};
use crate::linux::perf_records::{PerfRecord, RecordLayout};
use crate::linux::process::ModuleFinder;
use crate::model::{Branch, Engine, KindSet, Modules, Snapshot};
use crate::{Error, Result, clean};

const EVERYTHING: LbrSetup = LbrSetup {
    level: Level::User,
    keep: KindSet::ALL,
};

/// A sampling event of this thread on one type of core, off at first.
struct Sampler {
    event: PerfEvent,
    ring: PerfRing,
    layout: RecordLayout,
}

impl Sampler {
    fn for_each_pmu(
        machine: &Machine,
        counter: SampledCounter,
        period: u64,
        pages: usize,
    ) -> Result<Vec<Self>> {
        machine
            .pmus
            .iter()
            .map(|pmu| Self::open(machine, pmu, counter, period, pages))
            .collect()
    }

    fn open(
        machine: &Machine,
        pmu: &Pmu,
        counter: SampledCounter,
        period: u64,
        pages: usize,
    ) -> Result<Self> {
        let mut attr = EVERYTHING.attr(pmu, counter);

        attr.sample_period = period;
        attr.set_disabled(1);
        let event = EVERYTHING.open(machine, attr, EventScope::THIS_THREAD)?;
        let ring = PerfRing::map(&event, pages).map_err(|error| {
            Error::io("map a ring for samples", error)
                .with_remedy("raise the limit on locked memory (`ulimit -l`)")
        })?;
        Ok(Self {
            event,
            ring,
            layout: perf_event::layout(&attr, ""),
        })
    }

    /// Passes each sample's entries to `take`, and returns how many samples were lost.
    fn drain(&mut self, mut take: impl FnMut(&[[u64; 3]])) -> u64 {
        let mut lost = 0;
        self.ring
            .drain(|bytes| match PerfRecord::parse(bytes, &self.layout) {
                Some(PerfRecord::Sample(sample)) => {
                    let words = |entry: &[u8; 24]| {
                        std::array::from_fn(|index| u64::from_ne_bytes(entry.as_chunks().0[index]))
                    };
                    take(&sample.entries.iter().map(words).collect::<Vec<_>>());
                }
                Some(PerfRecord::Lost(count)) => lost += count,
                _ => {}
            });
        lost
    }
}

/// This process's mappings.
struct OwnCode {
    finder: ModuleFinder,
    space: ProcessCode,
}

impl OwnCode {
    fn new(modules: &Modules) -> Self {
        Self {
            finder: ModuleFinder::new(modules.clone()),
            space: ProcessCode::default(),
        }
    }

    fn refresh(&mut self) {
        self.space
            .refresh(std::process::id() as i32, &mut self.finder);
    }

    /// Oldest first.
    fn clean(&mut self, entries: &[[u64; 3]]) -> Vec<Branch> {
        if entries
            .iter()
            .any(|&[_, to, _]| to != 0 && !self.space.holds(to))
        {
            self.refresh();
        }
        let locate = |address| self.space.locate(address, None);
        let raw: Vec<_> = entries
            .iter()
            .map(|&[from, to, flags]| Entry::from_perf(locate(from), locate(to), flags))
            .collect();
        let mut snapshot = Snapshot::new(Engine::Hardware, 1);
        clean::user_snapshot(&raw, &UserCapture::default(), &mut snapshot);
        snapshot.branches
    }
}

/// Counts the mispredicted branches of the user code in the thread that opened it. It needs no LBR.
#[cfg(feature = "criterion")]
pub(crate) struct MispredictCounter(Vec<PerfEvent>);

#[cfg(feature = "criterion")]
impl MispredictCounter {
    pub fn open(machine: &Machine) -> Result<Self> {
        let open = |pmu| {
            let mut attr = EVERYTHING.attr(
                pmu,
                SampledCounter::Generic(perf_event::abi::PERF_COUNT_HW_BRANCH_MISSES),
            );
            (attr.sample_type, attr.branch_sample_type) = (0, 0);
            attr.set_pinned(1);
            EVERYTHING.open(machine, attr, EventScope::THIS_THREAD)
        };
        if machine.pmus.is_empty() {
            return Err(Error::new(
                crate::ErrorKind::Unavailable,
                "this machine has no performance counters",
            )
            .with_remedy("run on bare metal, or measure `TakenBranches`"));
        }
        machine
            .pmus
            .iter()
            .map(open)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn read(&self) -> Result<u64> {
        let total = self
            .0
            .iter()
            .map(PerfEvent::count)
            .sum::<std::io::Result<u64>>();
        total.map_err(|error| {
            Error::io(
                "read the counter, which another profiler may have taken",
                error,
            )
        })
    }
}

/// Whether sampling a loop finds the loop's branch.
pub(crate) fn samples_show_a_known_loop(machine: &Machine) -> Result<bool> {
    const ATTEMPTS: usize = 200;
    let mut samplers = Sampler::for_each_pmu(machine, SampledCounter::CYCLES, 20_011, 2)?;
    samplers
        .iter()
        .try_for_each(|sampler| sampler.event.enable())
        .map_err(|error| Error::io("start sampling", error))?;
    Ok((0..ATTEMPTS).any(|_| {
        let start: u64;
        // SAFETY: the loop touches only its two registers and the flags.
        unsafe { asm!("lea {0}, [rip]", "2: dec {1:e}", "jnz 2b", out(reg) start, inout(reg) 50_000 => _, options(nomem, nostack)) };
        let mut found = false;
        samplers.iter_mut().for_each(|sampler| _ = sampler.drain(|entries| found |= entries.iter().any(|entry| entry[1] == start)));
        found
    }))
}
