//! The JSON of `lbr loops`.

use serde::{Serialize, Serializer};

use super::SCHEMA;
use crate::analysis::{Cycles, Loop, Loops, TripCounts};
use crate::symbols::Location;

#[derive(Serialize)]
struct LoopsObject<'a> {
    schema: u32,
    exact: bool,
    measure: &'static str,
    loops: &'a [Loop],
}

impl Serialize for Loops {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = LoopsObject {
            schema: SCHEMA,
            exact: self.exact,
            measure: self.measure.name(),
            loops: &self.loops,
        };
        object.serialize(serializer)
    }
}

#[derive(Serialize)]
struct LoopObject<'a> {
    function: &'a str,
    header: &'a Location,
    depth: usize,
    irreducible: bool,
    share: f64,
    own_share: f64,
    entries: u64,
    iterations: u64,
    trips: &'a TripCounts,
    cycles_per_iteration: Option<&'a Cycles>,
}

impl Serialize for Loop {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = LoopObject {
            function: &self.function.name,
            header: &self.header,
            depth: self.depth,
            irreducible: self.irreducible,
            share: self.share,
            own_share: self.own_share,
            entries: self.entries,
            iterations: self.iterations,
            trips: &self.trips,
            cycles_per_iteration: self.cycles_per_iteration.as_ref(),
        };
        object.serialize(serializer)
    }
}

#[derive(Serialize)]
struct TripsObject<'a> {
    mean: Option<f64>,
    interval: Option<(f64, Option<f64>)>,
    histogram: Option<&'a [(u64, u64)]>,
    at_least: &'a [(u64, u64)],
}

impl Serialize for TripCounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // An exact profile with no histogram was recorded without trips, so it gets `null`. Samples
        // that show no whole entry get an empty one.
        let is_sampled = self.interval.is_some();
        let has_histogram = is_sampled || !self.histogram.is_empty();

        let object = TripsObject {
            mean: self.mean,
            interval: self
                .interval
                .map(|(low, high)| (low, high.is_finite().then_some(high))),
            histogram: has_histogram.then_some(&self.histogram),
            at_least: &self.at_least,
        };
        object.serialize(serializer)
    }
}

#[derive(Serialize)]
struct CyclesObject<'a> {
    median: u64,
    mean: f64,
    histogram: &'a [(u64, u64)],
}

impl Serialize for Cycles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = CyclesObject {
            median: self.median,
            mean: self.mean,
            histogram: &self.histogram,
        };
        object.serialize(serializer)
    }
}
