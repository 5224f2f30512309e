//! What is known of each loop.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::buckets;
use super::recording::total;
use super::sampled::Seen;
use super::shape::{Nest, Shape};
use super::{Measure, SourceLine};
use crate::analysis::profile::Profile;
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
        self.source.as_ref().map_or_else(
            || super::short_label(&self.header, &self.function),
            SourceLine::label,
        )
    }
}

impl Cycles {
    pub(super) fn of(seen: &Seen) -> Option<Self> {
        let iterations = total(seen.cycles.values().copied());
        let mut below = 0;
        let (&median, _) = seen.cycles.iter().find(|&(_, times)| {
            below += times;
            2 * below >= iterations
        })?;
        let histogram = pairs(&seen.cycles);
        Some(Self {
            median,
            mean: weighted_sum(&histogram) / iterations as f64,
            histogram,
        })
    }
}

impl TripCounts {
    pub(super) fn exact(profile: &Profile, shape: &Shape, nest: &Nest) -> Self {
        let iterations = shape.flow.blocks[nest.header].count;
        let histogram = exact_histogram(profile, shape, nest).unwrap_or_default();
        let is_ring =
            nest.cycle.headers.len() > 1 && histogram.last().is_some_and(|&(most, _)| most <= 1024);
        let trips = if is_ring {
            weighted_sum(&histogram)
        } else {
            iterations as f64
        };
        // In a tangle such as a threaded interpreter, no one header measures the way round.
        let is_known = nest.entries > 0 && nest.is_countable;
        Self {
            mean: is_known.then(|| (trips / nest.entries as f64).max(1.0)),
            histogram,
            ..Self::default()
        }
    }

    /// One stack is a sample of nothing: the entries that it shows are all there are.
    pub(super) fn of_one_stack(seen: &Seen) -> Self {
        let (histogram, at_least) = (pairs(&seen.whole), pairs(&seen.at_least));
        let entries = total(seen.whole.values().chain(seen.at_least.values()).copied());
        let least = (weighted_sum(&histogram) + weighted_sum(&at_least)) / entries.max(1) as f64;
        let is_whole = at_least.is_empty()
            && histogram
                .iter()
                .all(|pair| buckets::greatest(pair.0) == pair.0);
        let interval = (least, if is_whole { least } else { f64::INFINITY });
        Self {
            mean: is_whole.then_some(least),
            interval: Some(interval),
            histogram,
            at_least,
        }
    }

    /// The mean is one more than the back edges seen for each way in or out.
    pub(super) fn sampled(nest: &Nest, seen: Option<&Seen>) -> Self {
        /// In standard deviations of a Poisson count's square root, which is 1/2.
        const SPREAD: f64 = 3.0 / 2.0;
        let (histogram, at_least) = seen.map_or_else(Default::default, |seen| {
            (pairs(&seen.whole), pairs(&seen.at_least))
        });
        let (repeats, ends) = (
            nest.repeats as f64,
            (nest.entries as f64 + nest.exits as f64) / 2.0,
        );
        let fewer = |count: f64| (count.sqrt() - SPREAD).max(0.0).powi(2);
        let more = |count: f64| ((count + 1.0).sqrt() + SPREAD).powi(2);

        // Samples fall where the time goes, so they favour some parts of a loop. That matters
        // little when a stack holds the loop whole, and can be a factor of two when it holds only a
        // piece.
        let times = |histogram: &[(u64, u64)]| total(histogram.iter().map(|pair| pair.1)) as f64;
        let bias = 2.0 - 0.9 * times(&histogram) / (times(&histogram) + times(&at_least)).max(1.0);
        let (least_ends, most_ends) = (
            nest.entries.min(nest.exits) as f64,
            nest.entries.max(nest.exits) as f64,
        );
        let interval = (
            1.0 + fewer(repeats) / more(most_ends) / bias,
            1.0 + more(repeats) / fewer(least_ends) * bias,
        );
        Self {
            mean: (ends > 0.0).then(|| 1.0 + repeats / ends),
            interval: Some(interval),
            histogram,
            at_least,
        }
    }
}

/// The recorded trips, if they agree with the edge counts.
///
/// They do not if only some of the merged files had trips, or if the program switched stacks inside
/// the loop.
fn exact_histogram(profile: &Profile, shape: &Shape, nest: &Nest) -> Option<Vec<(u64, u64)>> {
    let mut histogram: BTreeMap<u64, u64> = BTreeMap::new();
    for &header in &nest.cycle.headers {
        let place = shape.flow.place(shape.flow.blocks[header].first);
        let Ok(index) = profile
            .trips()
            .binary_search_by_key(&place, |trips| trips.header)
        else {
            continue;
        };
        for &(trips, times) in profile.trips()[index]
            .histogram
            .iter()
            .filter(|pair| pair.0 > 1)
        {
            let sum = histogram.entry(trips).or_default();
            *sum = sum.saturating_add(times);
        }
    }
    let repeats = |trips: fn(u64) -> u64| {
        total(
            histogram
                .iter()
                .map(|(&key, &times)| (trips(key) - 1).saturating_mul(times)),
        )
    };
    // A thread that ends inside the loop may miss one trip. A ring's headers differ by up to one
    // for each entry.
    let slack = if nest.cycle.headers.len() > 1 {
        nest.entries
    } else {
        nest.entries.saturating_sub(nest.exits)
    };
    let possible = repeats(|trips| trips).saturating_sub(slack)
        ..=repeats(buckets::greatest).saturating_add(slack);
    let single = nest
        .entries
        .checked_sub(total(histogram.values().copied()))?;
    if profile.trips().is_empty() || !nest.is_countable || !possible.contains(&nest.repeats) {
        return None;
    }
    histogram.extend((single > 0).then_some((1, single)));
    Some(pairs(&histogram))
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
