//! The LBR of the calling thread, with no privilege. Only a sample can read it, so each use here arranges for one.

use std::arch::asm;

use super::perf::{self, Event, Ring, Scope, abi};
use super::recording::{Counter, Level, Recording};
use crate::detect::{Machine, Pmu};
use crate::format::perf::{Layout, Record};
use crate::model::KindSet;
use crate::{Error, Result};

const EVERYTHING: Recording = Recording { level: Level::User, keep: KindSet::ALL };

/// A sampling event of this thread on one type of core, off at first.
struct Sampler {
    event: Event,
    ring: Ring,
    layout: Layout,
}

impl Sampler {
    fn open(machine: &Machine, pmu: &Pmu, counter: Counter, period: u64, pages: usize) -> Result<Self> {
        let mut attr = EVERYTHING.attr(pmu, counter);
        attr.sample_type |= u64::from(abi::PERF_SAMPLE_IP);
        attr.sample_period = period;
        attr.set_disabled(1);
        let event = EVERYTHING.open(machine, attr, Scope::THIS_THREAD)?;
        let ring = Ring::map(&event, pages).map_err(|error| {
            Error::io("map a ring for samples", error)
                .with_remedy("raise the limit on locked memory (`ulimit -l`)")
        })?;
        Ok(Self { event, ring, layout: perf::layout(&attr, "") })
    }

    /// Passes each sample's instruction pointer and entries to `take`, and returns how many samples were lost.
    fn drain(&mut self, mut take: impl FnMut(u64, &[[u64; 3]])) -> u64 {
        let mut lost = 0;
        self.ring.drain(|bytes| match Record::parse(bytes, &self.layout) {
            Some(Record::Sample(sample)) => {
                let words = |entry: &[u8; 24]| {
                    std::array::from_fn(|index| u64::from_ne_bytes(entry.as_chunks().0[index]))
                };
                take(sample.ip.unwrap_or(0), &sample.entries.iter().map(words).collect::<Vec<_>>());
            }
            Some(Record::Lost(count)) => lost += count,
            _ => {}
        });
        lost
    }
}

/// Whether sampling a loop finds the loop's branch.
pub(crate) fn samples_show_a_known_loop(machine: &Machine) -> Result<bool> {
    const ATTEMPTS: usize = 200;
    let open = |pmu| Sampler::open(machine, pmu, Counter::CYCLES, 20_011, 2);
    let mut samplers = machine.pmus.iter().map(open).collect::<Result<Vec<_>>>()?;
    samplers
        .iter()
        .try_for_each(|sampler| sampler.event.enable())
        .map_err(|error| Error::io("start sampling", error))?;
    Ok((0..ATTEMPTS).any(|_| {
        let (start, mut found): (u64, _);
        // SAFETY: the loop touches only its two registers and the flags.
        unsafe { asm!("lea {0}, [rip]", "2: dec {1:e}", "jnz 2b", out(reg) start, inout(reg) 50_000 => _, options(nomem, nostack)) };
        found = false;
        samplers.iter_mut().for_each(|sampler| _ = sampler.drain(|_, entries| found |= entries.iter().any(|entry| entry[1] == start)));
        found
    }))
}
