//! Measurements for criterion that a noisy machine does not disturb.
//!
//! ```no_run
//! use criterion::{Criterion, criterion_group, criterion_main};
//! use lbr_core::harness::criterion::TakenBranches;
//!
//! fn bench(criterion: &mut Criterion<TakenBranches>) {
//!     criterion.bench_function("parse", |bencher| {
//!         bencher.iter(|| std::hint::black_box("12").parse::<u32>())
//!     });
//! }
//!
//! criterion_group! {
//!     name = benches;
//!     config = Criterion::default().with_measurement(TakenBranches::new()).without_plots();
//!     targets = bench
//! }
//! criterion_main!(benches);
//! ```

use ::criterion::Throughput;
use ::criterion::measurement::{Measurement, ValueFormatter};

use crate::Result;
use crate::engine::detect::Machine;
use crate::engine::hardware::in_process::MispredictCounter;
use crate::engine::software::in_process::{Retention, SoftwareCapture, stop_marker};

/// The two markers' own branches, which are not the routine's.
const MARKER_BRANCHES: u64 = 2;

/// Counts taken branches exactly, with the software engine.
///
/// Criterion's own loop is inside the measurement, and adds up to one branch to each iteration.
///
/// # Panics
/// A measurement cannot fail in criterion, so it panics where
/// [`Recorder::capture`](super::Recorder::capture) would return an error.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TakenBranches;

impl TakenBranches {
    /// The measurement.
    pub fn new() -> Self {
        Self
    }
}

/// A measurement of [`TakenBranches`] that is under way.
pub struct Counting(SoftwareCapture);

impl Measurement for TakenBranches {
    type Intermediate = Counting;
    type Value = u64;

    #[inline(always)]
    fn start(&self) -> Counting {
        let mut capture =
            SoftwareCapture::begin(Retention::Total).unwrap_or_else(|error| panic!("{error}"));
        // SAFETY: the capture is this thread's and has not been started. Dropping it stops the
        // trace.
        unsafe { capture.start_marker()(std::ptr::null_mut()) };
        Counting(capture)
    }

    #[inline(always)]
    fn end(&self, mut counting: Counting) -> u64 {
        // SAFETY: it only ends the trace.
        unsafe { stop_marker(std::ptr::null_mut()) };
        match counting.0.finish() {
            Ok(recorded) => recorded.total().saturating_sub(MARKER_BRANCHES),
            Err(error) => panic!("{error}"),
        }
    }

    fn add(&self, a: &u64, b: &u64) -> u64 {
        a + b
    }

    fn zero(&self) -> u64 {
        0
    }

    fn to_f64(&self, value: &u64) -> f64 {
        *value as f64
    }

    fn formatter(&self) -> &dyn ValueFormatter {
        &CountFormatter {
            plain: "branches",
            per_byte: "branches/byte",
            per_element: "branches/element",
        }
    }
}

/// Counts the branches that the CPU mispredicts in user code, on the thread that made it.
///
/// It needs performance counters, but no LBR. To find out which branches they are, use
/// [`Recorder::sample`](super::Recorder::sample).
///
/// # Panics
/// A measurement panics if another profiler takes the counter away.
pub struct Mispredicts(MispredictCounter);

impl Mispredicts {
    /// Starts the counter.
    ///
    /// # Errors
    /// If the machine has no performance counters, or `kernel.perf_event_paranoid` is above 2.
    pub fn new() -> Result<Self> {
        MispredictCounter::open(&Machine::detect()).map(Self)
    }
}

impl Measurement for Mispredicts {
    type Intermediate = u64;
    type Value = u64;

    fn start(&self) -> u64 {
        self.0.read().unwrap_or_else(|error| panic!("{error}"))
    }

    fn end(&self, before: u64) -> u64 {
        self.start() - before
    }

    fn add(&self, a: &u64, b: &u64) -> u64 {
        a + b
    }

    fn zero(&self) -> u64 {
        0
    }

    fn to_f64(&self, value: &u64) -> f64 {
        *value as f64
    }

    fn formatter(&self) -> &dyn ValueFormatter {
        &CountFormatter {
            plain: "mispredicts",
            per_byte: "mispredicts/byte",
            per_element: "mispredicts/element",
        }
    }
}

/// Prints counts as they are, and throughput as a count for each byte or element.
struct CountFormatter {
    plain: &'static str,
    per_byte: &'static str,
    per_element: &'static str,
}

impl ValueFormatter for CountFormatter {
    fn scale_values(&self, _: f64, _: &mut [f64]) -> &'static str {
        self.plain
    }

    fn scale_throughputs(
        &self,
        _: f64,
        throughput: &Throughput,
        values: &mut [f64],
    ) -> &'static str {
        let (items, unit) = match *throughput {
            Throughput::Bits(bits) => (bits as f64 / 8.0, self.per_byte),
            Throughput::Bytes(bytes) | Throughput::BytesDecimal(bytes) => {
                (bytes as f64, self.per_byte)
            }
            Throughput::Elements(elements) | Throughput::ElementsAndBytes { elements, .. } => {
                (elements as f64, self.per_element)
            }
        };
        for value in values {
            *value /= items;
        }
        unit
    }

    fn scale_for_machines(&self, _: &mut [f64]) -> &'static str {
        self.plain
    }
}
