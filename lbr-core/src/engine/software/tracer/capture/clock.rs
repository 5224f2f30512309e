//! Probes read the time-stamp counter, which costs no system call. This turns it into time.

use std::time::Duration;

use crate::linux::process::monotonic_ns;

/// Over this long, the error in pairing the two clocks is below 0.1%.
const CALIBRATION_NS: u64 = 1_000_000;

pub(crate) fn ticks_now() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[derive(Debug, Clone, Copy)]
struct ClockReading {
    ticks: u64,
    ns: u64,
}

impl ClockReading {
    /// The best of a few tries, since one may be preempted.
    fn now() -> Self {
        let tries = [(); 3].map(|()| (ticks_now(), monotonic_ns(), ticks_now()));
        let (before, ns, after) = tries
            .into_iter()
            .min_by_key(|(before, _, after)| after.wrapping_sub(*before))
            .expect("three");
        Self {
            ticks: before.midpoint(after),
            ns,
        }
    }
}

#[derive(Debug)]
pub(crate) struct TscClock {
    start: ClockReading,
}

/// The rate of the counter, as measured up to some moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TscScale {
    at: ClockReading,
    ns_per_tick: f64,
}

impl TscClock {
    pub(crate) fn new() -> Self {
        Self {
            start: ClockReading::now(),
        }
    }

    pub(crate) fn scale(&self) -> TscScale {
        std::thread::sleep(Duration::from_nanos(
            (self.start.ns + CALIBRATION_NS).saturating_sub(monotonic_ns()),
        ));
        let at = ClockReading::now();
        TscScale {
            at,
            ns_per_tick: (at.ns - self.start.ns) as f64
                / at.ticks.wrapping_sub(self.start.ticks) as f64,
        }
    }

    pub(crate) fn ticks(&self, duration: Duration) -> u64 {
        (duration.as_nanos() as f64 / self.scale().ns_per_tick) as i64 as u64
    }
}

impl TscScale {
    /// The time from one reading to another.
    pub(crate) fn between(self, from: u64, to: u64) -> u64 {
        (to.wrapping_sub(from) as i64 as f64 * self.ns_per_tick) as u64
    }

    /// When the counter read `ticks`, by `CLOCK_MONOTONIC`.
    pub(crate) fn time(self, ticks: u64) -> u64 {
        self.at
            .ns
            .saturating_sub(self.between(ticks, self.at.ticks))
    }
}
