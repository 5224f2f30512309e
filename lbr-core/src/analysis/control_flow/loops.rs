//! What is known of each loop.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::measure::Measure;
use super::sampled::LoopSightings;
use super::shape::{FunctionShape, LoopShape};
use crate::analysis::buckets;
use crate::analysis::counts::{add_to, total};
use crate::analysis::label::short_label;
use crate::analysis::profile::Profile;
use crate::analysis::source::SourceLine;
use crate::symbols::{Function, Location};

/// The loops of a recording.
///
/// It prints as the table of `lbr loops`, and serialises as its JSON.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Loops {
    /// Whether every branch was counted.
    pub exact: bool,
    /// What the shares are shares of.
    pub measure: Measure,
    /// How many stacks were read, and how many of them were followed for histograms.
    pub stacks: (u64, u64),
    /// Those that went round at least once, by falling [`own_share`](Loop::own_share).
    pub loops: Vec<Loop>,
}

/// One loop.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Loop {
    /// The function that holds it.
    pub function: Arc<Function>,
    /// Where each iteration begins.
    pub header: Location,
    /// The line that best stands for it, often its `for` or `while`.
    pub source: Option<SourceLine>,
    /// 1 for a loop that lies in no other of its function.
    pub depth: usize,
    /// It has several ways in; `header` is the commonest.
    pub irreducible: bool,
    /// How often it was entered.
    pub entries: u64,
    /// How often its header ran.
    pub iterations: u64,
    /// Its part of the whole recording, from 0 to 1, with inner loops and without the functions
    /// that it calls.
    pub share: f64,
    /// The same without inner loops.
    pub own_share: f64,
    /// How often the header ran for each entry.
    pub trips: TripCounts,
    /// The cycles from one pass of the header to the next, calls included, where hardware measured
    /// them.
    pub cycles_per_iteration: Option<Cycles>,
}

/// How many times a loop's header ran for one entry into the loop.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct TripCounts {
    /// Exact, or from samples an estimate; unknown if no sample shows a way in or out, and for some
    /// irreducible loops.
    pub mean: Option<f64>,
    /// For samples, the bounds of the true mean. The upper one may be infinite.
    pub interval: Option<(f64, f64)>,
    /// Pairs of a trip count and how many entries had it, in rising order; past 1024, a bucket's
    /// lower bound.
    ///
    /// An exact profile has them if it was recorded with trips. From samples they are the entries
    /// that were seen whole, among which short ones are commoner than they really are.
    pub histogram: Vec<(u64, u64)>,
    /// The same for entries of which a sample shows only a part, whose trips were this many or
    /// more.
    pub at_least: Vec<(u64, u64)>,
}

/// The cycles that a loop's iterations took.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Cycles {
    /// The median.
    pub median: u64,
    /// The mean.
    pub mean: f64,
    /// Pairs of a number of cycles and how many iterations took it, in rising order.
    pub histogram: Vec<(u64, u64)>,
}

impl Loop {
    /// Where it is in its function: `gzip.c:120`, or else the header's address.
    pub fn position(&self) -> String {
        match &self.source {
            Some(source) => source.label(),
            None => short_label(&self.header, &self.function),
        }
    }
}

impl Cycles {
    /// `None` if no iteration was timed.
    pub(super) fn of(seen: &LoopSightings) -> Option<Self> {
        let histogram = pairs(&seen.cycles);
        let iterations = times_in(&histogram);
        let mean = weighted_sum(&histogram) / iterations as f64;

        let mut passed = 0;
        for (&cycles, times) in &seen.cycles {
            passed += times;
            if 2 * passed >= iterations {
                return Some(Self {
                    median: cycles,
                    mean,
                    histogram,
                });
            }
        }
        None
    }
}

impl TripCounts {
    pub(super) fn exact(profile: &Profile, shape: &FunctionShape, found: &LoopShape) -> Self {
        let histogram = exact_histogram(profile, shape, found).unwrap_or_default();

        // A loop with several headers starts its trips at any of them, so the main header's count
        // is only near their sum. The histogram has the sum, unless its buckets have blurred it.
        let is_sharp = histogram
            .last()
            .is_some_and(|&(most, _)| buckets::is_exact(most));
        let trips = if found.cycle.headers.len() > 1 && is_sharp {
            weighted_sum(&histogram)
        } else {
            shape.flow.blocks[found.header].count as f64
        };

        // In a tangle such as a threaded interpreter, no one header measures the way round.
        let is_known = found.entries > 0 && found.is_countable;
        Self {
            mean: is_known.then(|| (trips / found.entries as f64).max(1.0)),
            histogram,
            ..Self::default()
        }
    }

    /// A lone stack is not estimated from: the entries that it shows are taken for all there are.
    pub(super) fn of_one_stack(seen: &LoopSightings) -> Self {
        let histogram = pairs(&seen.whole);
        let at_least = pairs(&seen.at_least);
        let entries = times_in(&histogram).saturating_add(times_in(&at_least));
        let least = (weighted_sum(&histogram) + weighted_sum(&at_least)) / entries.max(1) as f64;

        let is_whole =
            at_least.is_empty() && histogram.iter().all(|&(trips, _)| buckets::is_exact(trips));
        let most = if is_whole { least } else { f64::INFINITY };
        Self {
            mean: is_whole.then_some(least),
            interval: Some((least, most)),
            histogram,
            at_least,
        }
    }

    /// The mean is one more than the back edges seen for each way in or out.
    pub(super) fn sampled(found: &LoopShape, seen: Option<&LoopSightings>) -> Self {
        let (histogram, at_least) = match seen {
            Some(seen) => (pairs(&seen.whole), pairs(&seen.at_least)),
            None => (Vec::new(), Vec::new()),
        };
        let repeats = found.repeats as f64;
        let ends = (found.entries as f64 + found.exits as f64) / 2.0;

        // Entries and exits are as many in truth, so each bound takes the one that widens it.
        let fewest_ends = likely_least(found.entries.min(found.exits));
        let most_ends = likely_most(found.entries.max(found.exits));
        let bias = sampling_bias(times_in(&histogram), times_in(&at_least));
        let low = 1.0 + likely_least(found.repeats) / most_ends / bias;
        let high = 1.0 + likely_most(found.repeats) / fewest_ends * bias;

        Self {
            mean: (ends > 0.0).then(|| 1.0 + repeats / ends),
            interval: Some((low, high)),
            histogram,
            at_least,
        }
    }
}

/// Three standard deviations of a Poisson count's square root, each of which is 1/2.
const SPREAD: f64 = 3.0 / 2.0;

/// The least expected count that could well have given this one.
fn likely_least(count: u64) -> f64 {
    ((count as f64).sqrt() - SPREAD).max(0.0).powi(2)
}

fn likely_most(count: u64) -> f64 {
    ((count as f64 + 1.0).sqrt() + SPREAD).powi(2)
}

/// The factor by which an estimate may be off, given how many entries were seen whole and in part.
///
/// Samples fall where the time goes, so they favour some parts of a loop. That matters little when
/// a stack holds the loop whole, and can be a factor of two when it holds only a piece.
fn sampling_bias(whole: u64, partial: u64) -> f64 {
    const WITH_NONE_WHOLE: f64 = 2.0;
    const LESS_WITH_ALL_WHOLE: f64 = 0.9;

    let all = (whole as f64 + partial as f64).max(1.0);
    WITH_NONE_WHOLE - LESS_WITH_ALL_WHOLE * whole as f64 / all
}

/// The recorded trips, if they agree with the edge counts.
///
/// They do not if only some of the merged files had trips, or if the program switched stacks inside
/// the loop.
fn exact_histogram(
    profile: &Profile,
    shape: &FunctionShape,
    found: &LoopShape,
) -> Option<Vec<(u64, u64)>> {
    let recorded = profile.trips();
    if recorded.is_empty() || !found.is_countable {
        return None;
    }

    let mut histogram: BTreeMap<u64, u64> = BTreeMap::new();
    for &header in &found.cycle.headers {
        let place = shape.flow.place(shape.flow.blocks[header].first);
        let Ok(index) = recorded.binary_search_by_key(&place, |trips| trips.header) else {
            continue;
        };
        for &(trips, times) in &recorded[index].histogram {
            if trips > 1 {
                add_to(histogram.entry(trips).or_default(), times);
            }
        }
    }
    if !explains_back_edges(&histogram, found) {
        return None;
    }

    // An entry with one trip takes no back edge, so nothing recorded it.
    let single_trips = found
        .entries
        .checked_sub(total(histogram.values().copied()))?;
    if single_trips > 0 {
        histogram.insert(1, single_trips);
    }
    Some(pairs(&histogram))
}

/// Whether these trips would take the loop's back edges as often as they were taken.
fn explains_back_edges(histogram: &BTreeMap<u64, u64>, found: &LoopShape) -> bool {
    let mut least = 0;
    let mut most = 0;
    for (&trips, &times) in histogram {
        add_to(&mut least, (trips - 1).saturating_mul(times));
        add_to(
            &mut most,
            (buckets::greatest(trips) - 1).saturating_mul(times),
        );
    }

    let slack = if found.cycle.headers.len() > 1 {
        // The counts of its headers differ by up to one for each entry.
        found.entries
    } else {
        // A thread that ends inside the loop may miss one trip.
        found.entries.saturating_sub(found.exits)
    };
    (least.saturating_sub(slack)..=most.saturating_add(slack)).contains(&found.repeats)
}

fn times_in(histogram: &[(u64, u64)]) -> u64 {
    total(histogram.iter().map(|&(_, times)| times))
}

fn pairs(histogram: &BTreeMap<u64, u64>) -> Vec<(u64, u64)> {
    histogram
        .iter()
        .map(|(&value, &times)| (value, times))
        .collect()
}

fn weighted_sum(histogram: &[(u64, u64)]) -> f64 {
    histogram
        .iter()
        .map(|&(value, times)| value as f64 * times as f64)
        .sum()
}
