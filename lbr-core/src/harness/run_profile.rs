//! The counts of a whole run, and the questions that a test asks of them.

use std::fmt;
use std::path::Path;

use super::path::{PathMismatch, Route};
use super::{path, symbols};
use crate::Result;
use crate::analysis::calls::is_call_of;
use crate::analysis::instructions::executed_conditionals;
use crate::analysis::profile::{Profile, ProfileBuilder};
use crate::analysis::report::{Focus, Report};
use crate::analysis::{Analysis, Graph, Loops, TripCounter};
use crate::engine::in_process::modules;
use crate::engine::software::in_process::WholeRun;
use crate::model::{Edge, Event, KindSet, Sample, Sink, Steps};
use crate::symbols::Symbolizer;
use crate::symbols::selector::{FunctionRole, SelectedCode};

/// How often a closure or a process took each branch, with its loops and graphs. `Display` prints
/// the report.
///
/// From [`sample`](super::Recorder::sample), every count is of what the samples held, not of one
/// run.
///
/// ```
/// use std::hint::black_box;
///
/// #[inline(never)]
/// fn position(haystack: &[u8], needle: u8) -> Option<usize> {
///     haystack.iter().position(|&byte| black_box(byte) == needle)
/// }
///
/// let mut recorder = lbr_core::Recorder::new()?;
/// let (_, early) = recorder.profile(|| position(b"abcxyz", black_box(b'a')))?;
/// let (_, late) = recorder.profile(|| position(b"abcxyz", black_box(b'z')))?;
/// assert!(early.taken_branches() < late.taken_branches());
/// println!("{}", early.same_path(&late).unwrap_err());
/// # Ok::<(), lbr_core::Error>(())
/// ```
#[derive(Clone)]
pub struct RunProfile {
    totals: Profile,
    source: RunSource,
    filter: KindSet,
}

#[derive(Clone)]
enum RunSource {
    Exact(WholeRun),
    Sampled {
        samples: Vec<Sample>,
        lost: u64,
    },
    /// A [`Tracer`](super::Tracer)'s target, with its events as a `.lbr` file.
    Process {
        symbols: Symbolizer,
        file: Vec<u8>,
    },
}

fn sampled_events(samples: &[Sample], lost: u64) -> impl Iterator<Item = Event<'_>> {
    samples
        .iter()
        .map(Event::Sample)
        .chain((lost > 0).then_some(Event::Lost(lost)))
}

impl RunProfile {
    pub(super) fn exact(whole: WholeRun, filter: KindSet) -> Result<Self> {
        let mut builder = ProfileBuilder::new(modules());
        let mut trips = TripCounter::new(&mut builder, symbols().clone());
        if let Some((edges, taken)) = &whole.route {
            trips.event(Event::Steps(Steps::new(whole.counts.thread, edges, taken)))?;
        }
        trips.event(Event::Counts(&whole.counts))?;
        drop(trips);
        Ok(Self {
            totals: builder.finish(),
            source: RunSource::Exact(whole),
            filter,
        })
    }

    pub(super) fn sampled(samples: Vec<Sample>, lost: u64, filter: KindSet) -> Result<Self> {
        let mut builder = ProfileBuilder::new(modules());
        sampled_events(&samples, lost).try_for_each(|event| builder.event(event))?;
        Ok(Self {
            totals: builder.finish(),
            source: RunSource::Sampled { samples, lost },
            filter,
        })
    }

    pub(super) fn of_process(
        totals: Profile,
        symbols: Symbolizer,
        file: Vec<u8>,
        filter: KindSet,
    ) -> Self {
        Self {
            totals,
            source: RunSource::Process { symbols, file },
            filter,
        }
    }

    /// Every edge and straight run with its count, for the rest of this crate's analyses and
    /// exports.
    pub fn totals(&self) -> &Profile {
        &self.totals
    }

    /// Names its places.
    pub fn symbols(&self) -> &Symbolizer {
        match &self.source {
            RunSource::Process { symbols, .. } => symbols,
            RunSource::Exact(_) | RunSource::Sampled { .. } => symbols(),
        }
    }

    fn count(&self, is_meant: impl Fn(&Edge) -> bool) -> u64 {
        self.totals
            .edges()
            .iter()
            .filter(|(edge, _)| is_meant(edge))
            .map(|(_, totals)| totals.count)
            .sum()
    }

    fn taken_from(&self, code: &SelectedCode<'_>) -> u64 {
        self.count(|edge| code.contains(edge.from))
    }

    /// How many branches were taken.
    pub fn taken_branches(&self) -> u64 {
        self.count(|_| true)
    }

    /// How many a function took, in its own code or where it was inlined. `name` is as for
    /// `lbr snap --on`.
    pub fn taken_in(&self, name: &str) -> u64 {
        self.taken_from(&self.totals.select(name, self.symbols()))
    }

    /// How many were taken on a source line. `file` is the end of its path. This needs debug
    /// information.
    pub fn taken_on(&self, file: &str, line: u32) -> u64 {
        self.taken_in(&format!("{file}:{line}"))
    }

    /// How many conditional branches were executed, taken or not. Branchless code has none.
    pub fn conditionals_executed(&self) -> u64 {
        executed_conditionals(&self.totals, self.symbols())
    }

    /// How many calls were made.
    pub fn calls(&self) -> u64 {
        self.count(|edge| edge.kind.is_call())
    }

    /// How often a function was entered, by a call or a tail call. Inlined copies are not entered.
    pub fn calls_to(&self, name: &str) -> u64 {
        let code = self.totals.select(name, self.symbols());
        self.count(|edge| {
            self.symbols().function_at(edge.to).is_some_and(|callee| {
                is_call_of(&callee, edge, edge.kind)
                    && code
                        .role_of(&callee)
                        .is_some_and(FunctionRole::starts_a_call)
            })
        })
    }

    /// How often the headers of a function's loops ran, inlined loops included.
    ///
    /// # Errors
    /// As [`loops`](Self::loops).
    pub fn iterations_in(&self, name: &str) -> Result<u64> {
        let code = self.totals.select(name, self.symbols());
        let loops = Analysis::new(&self.totals, self.symbols())?.loops_within(&code);
        Ok(loops.loops.iter().map(|found| found.iterations).sum())
    }

    /// Its loops with their trip counts, hottest first. `lbr_viz::save` draws them.
    ///
    /// # Errors
    /// If it has no branches, or was recorded with a filter.
    pub fn loops(&self) -> Result<Loops> {
        self.totals.loops(self.symbols())
    }

    /// The control-flow graph of a function. `lbr_viz::save` draws it.
    ///
    /// # Errors
    /// If `name` means no function that ran, or several; the error lists them.
    pub fn graph(&self, name: &str) -> Result<Graph> {
        self.totals.graph(self.symbols(), name)
    }

    /// Checks that two runs took the same branches in the same order.
    ///
    /// That is how to check that code does not branch on a secret. It says nothing of the addresses
    /// that were read.
    ///
    /// # Errors
    /// With the first difference, or if either run is sampled, filtered or longer than its
    /// recorder's [`route_limit`](super::RecorderBuilder::route_limit).
    pub fn same_path(&self, other: &Self) -> Result<(), PathMismatch> {
        path::compare(self.route()?, other.route()?)
    }

    fn route(&self) -> Result<Route<impl Iterator<Item = Edge>>, PathMismatch> {
        path::refuse_filtered(self.filter)?;
        let whole = match &self.source {
            RunSource::Exact(whole) => whole,
            RunSource::Sampled { .. } => {
                return Err(path::incomparable(
                    "a run was sampled",
                    "record it with `profile`",
                ));
            }
            RunSource::Process { .. } => {
                return Err(path::incomparable(
                    "a run was of another process",
                    "compare closures",
                ));
            }
        };
        let too_long = || {
            path::incomparable(
                "a run was too long to keep whole",
                "raise the recorder's `route_limit`",
            )
        };
        let (edges, taken) = whole.route.as_ref().ok_or_else(too_long)?;
        Ok(Route {
            first: whole.first,
            edges: taken.iter().map(|&id| edges[id as usize]),
        })
    }

    /// Writes it as a `.lbr` file, for `lbr report`, `lbr view` and `lbr diff`.
    ///
    /// # Errors
    /// If the file cannot be written; an earlier file of that name then stays.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        match &self.source {
            RunSource::Exact(whole) => super::save(
                path.as_ref(),
                self.totals
                    .trips()
                    .iter()
                    .map(Event::Trips)
                    .chain([Event::Counts(&whole.counts)]),
            ),
            RunSource::Sampled { samples, lost } => {
                super::save(path.as_ref(), sampled_events(samples, *lost))
            }
            RunSource::Process { file, .. } => super::save_bytes(path.as_ref(), file),
        }
    }
}

impl fmt::Display for RunProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Report::new(&self.totals, self.symbols(), &Focus::default()) {
            Ok(report) => report.fmt(f),
            Err(error) => writeln!(f, "{}", error.cause()),
        }
    }
}

impl fmt::Debug for RunProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunProfile")
            .field("taken_branches", &self.taken_branches())
            .finish_non_exhaustive()
    }
}
