//! Samples of many runs. The counter runs only between the markers, and carries over from one run
//! to the next.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU32, Ordering};

use super::markers::{MarkedBranches, MarkerCode, ioctls, spin};
use super::{EVERYTHING, OwnMappings, ThreadSampler};
use crate::engine::hardware::setup::SampledCounter;
use crate::engine::in_process::MarkerFn;
use crate::linux::machine::Machine;
use crate::linux::perf_event::{PerfEvent, abi};
use crate::model::Modules;
use crate::{Error, Result};

/// Primes, so that a loop is not always met at the same point.
const PERIODS: [u64; 7] = [211, 1_009, 5_003, 25_013, 125_003, 625_007, 3_125_009];
const LONGEST_PERIOD: u64 = 15_625_007;
/// More than this would disturb a run, and overflow the ring.
const MOST_SAMPLES_A_RUN: u64 = 32;
/// The most trips that chance adds to the stop marker's loop.
const MOST_JITTER: u64 = 32;
/// The trips of the start marker's loop.
///
/// On Haswell and some others, Linux lets no counter overflow within 32 events of being switched on
/// (`hsw_limit_period` in arch/x86/events/intel/core.c). The samples that this delays must pile up
/// in a loop of ours, and not at one point of the routine.
static RUN_UP: AtomicU32 = AtomicU32::new(40);
const RING_PAGES: usize = 32;

/// Samples the thread that opened it.
pub(crate) struct Repeater {
    /// They keep the LBR recording while the samplers are off.
    _keep_alive: Vec<PerfEvent>,
    samplers: Vec<ThreadSampler>,
    markers: MarkerCode,
    mappings: OwnMappings,
    /// The trips of the stop marker's loop, which keeps a run's last branches in view for as long
    /// as any other.
    padding: Box<AtomicU32>,
    depth: u32,
    runs: u64,
}

impl Repeater {
    pub fn open(machine: &Machine, modules: &Modules) -> Result<Self> {
        let keep_alive = EVERYTHING.keep_on_for_thread(machine, 0)?;
        let samplers = ThreadSampler::for_each_pmu(
            machine,
            SampledCounter::BRANCHES,
            LONGEST_PERIOD,
            RING_PAGES,
        )?;
        let depth = machine.depth().unwrap_or(0) as u32;
        let padding = Box::new(AtomicU32::new(1));

        let markers = MarkerCode::new(
            &|asm| {
                ioctls(asm, &samplers, abi::ENABLE, 0)?;
                spin(asm, &RUN_UP)
            },
            &|asm| {
                spin(asm, &padding)?;
                ioctls(asm, &samplers, abi::DISABLE, 0)
            },
        )?;
        Ok(Self {
            _keep_alive: keep_alive,
            samplers,
            markers,
            mappings: OwnMappings::new(modules),
            padding,
            depth,
            runs: 0,
        })
    }

    /// `run` must call the two markers, once each. Returns the run's samples, and how many were
    /// lost.
    ///
    /// The first run shows how long one is, which sets the period for the others.
    pub fn run(
        &mut self,
        run: impl FnOnce(MarkerFn, MarkerFn),
    ) -> Result<(Vec<MarkedBranches>, u64)> {
        let (start, stop) = self.markers.functions();
        // Were every run as long as the next, the samples could all fall on the same few branches.
        let jitter = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.runs) % MOST_JITTER;
        self.padding
            .store(self.depth + 1 + jitter as u32, Ordering::Relaxed);
        self.runs += 1;
        run(start, stop);

        let (mut stacks, mut lost) = (Vec::new(), 0);
        for sampler in &mut self.samplers {
            lost += sampler.drain(|entries| stacks.push(entries.to_vec()));
        }
        if self.runs == 1 {
            self.set_period()
                .map_err(|error| Error::io("set the sampling period", error))?;
            self.mappings.refresh();
            return Ok((Vec::new(), 0));
        }

        let mut samples = Vec::new();
        for entries in &stacks {
            let marked = self.markers.between(&self.mappings.clean(entries));
            if !marked.branches.is_empty() {
                samples.push(marked);
            }
        }
        Ok((samples, lost))
    }

    /// Chooses the shortest period that suits a run as long as the first.
    fn set_period(&self) -> std::io::Result<()> {
        let mut branches = 0;
        for sampler in &self.samplers {
            branches += sampler.event.count()?;
        }
        let period = PERIODS
            .into_iter()
            .find(|period| period * MOST_SAMPLES_A_RUN >= branches)
            .unwrap_or(LONGEST_PERIOD);

        for sampler in &self.samplers {
            sampler.event.set_period(period)?;
        }
        Ok(())
    }
}
