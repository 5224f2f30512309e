//! Probes read the time-stamp counter, which costs no system call. This turns it into time.

use std::time::Duration;

use crate::linux::process::monotonic_ns;

/// Over this long, the error in pairing the two clocks is below 0.1%.
const CALIBRATION_NS: u64 = 1_000_000;

/// The time-stamp counter.
pub(crate) fn ticks_now() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// One moment, by the counter and by `CLOCK_MONOTONIC`.
#[derive(Debug, Clone, Copy)]
struct ClockReading {
    ticks: u64,
    ns: u64,
}

impl ClockReading {
    /// The best of a few tries, since one may be preempted.
    fn now() -> Self {
        const TRIES: usize = 3;
        let tries = [(); TRIES].map(|()| (ticks_now(), monotonic_ns(), ticks_now()));
        let quickest = tries
            .into_iter()
            .min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        let (before, ns, after) = quickest.expect("there are some");
        Self {
            ticks: before.midpoint(after),
            ns,
        }
    }
}

/// Measures the rate of the counter, from the start of a capture on.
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

    /// The rate so far. At the very start this sleeps, until there is enough time to measure.
    pub(crate) fn scale(&self) -> TscScale {
        let still_to_wait = (self.start.ns + CALIBRATION_NS).saturating_sub(monotonic_ns());
        std::thread::sleep(Duration::from_nanos(still_to_wait));

        let at = ClockReading::now();
        let ns = at.ns - self.start.ns;
        let ticks = at.ticks.wrapping_sub(self.start.ticks);
        TscScale {
            at,
            ns_per_tick: ns as f64 / ticks as f64,
        }
    }

    /// A duration in ticks. It is at most `i64::MAX`, since routines compare it as signed.
    pub(crate) fn ticks(&self, duration: Duration) -> u64 {
        (duration.as_nanos() as f64 / self.scale().ns_per_tick) as i64 as u64
    }
}

impl TscScale {
    /// The nanoseconds from one count of ticks to another, or 0 if that is the earlier.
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
