//! The JSON of `lbr cfg`, `loops` and `annotate`.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{
    Annotation, Block, Cycles, Graph, GraphLoop, Instruction, Link, Loop, Loops, TripCounts,
};
use crate::render::json::SCHEMA;

/// Implements `Serialize` as an object with these members, in this order.
macro_rules! object {
    ($type:ty, $this:ident => { $($key:literal: $value:expr),* $(,)? }) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let ($this, mut object) = (self, serializer.serialize_map(None)?);
                $(object.serialize_entry($key, &$value)?;)*
                object.end()
            }
        }
    };
}

object!(Graph, graph => {
    "schema": SCHEMA,
    "exact": graph.exact,
    "function": *graph.function.name,
    "blocks": graph.blocks,
    "edges": graph.links,
    "loops": graph.loops,
});

object!(Block, block => {
    "start": block.start,
    "count": block.count,
    "entered": block.entered,
    "left": block.left,
    "loop": block.in_loop,
});

object!(Link, link => {
    "from": link.from,
    "to": link.to,
    "kind": link.kind.name(),
    "count": link.count,
    "mispredicts": link.mispredicts.map(|mispredicts| mispredicts.sum),
});

object!(GraphLoop, nest => {
    "header": nest.header,
    "parent": nest.parent,
    "irreducible": nest.totals.irreducible,
    "entries": nest.totals.entries,
    "iterations": nest.totals.iterations,
    "trips": nest.totals.trips,
});

object!(Loops, loops => {
    "schema": SCHEMA,
    "exact": loops.exact,
    "measure": loops.measure.name(),
    "loops": loops.loops,
});

object!(Loop, hot => {
    "function": *hot.function.name,
    "header": hot.header,
    "depth": hot.depth,
    "irreducible": hot.irreducible,
    "share": hot.share,
    "own_share": hot.own_share,
    "entries": hot.entries,
    "iterations": hot.iterations,
    "trips": hot.trips,
    "cycles_per_iteration": hot.cycles_per_iteration,
});

// An exact profile with no histogram was recorded without trips. Samples that show none have an
// empty one.
object!(TripCounts, trips => {
    "mean": trips.mean,
    "interval": trips.interval.map(|(low, high)| (low, high.is_finite().then_some(high))),
    "histogram": (trips.interval.is_some() || !trips.histogram.is_empty()).then_some(&trips.histogram),
    "at_least": trips.at_least,
});

object!(Cycles, cycles => {
    "median": cycles.median,
    "mean": cycles.mean,
    "histogram": cycles.histogram,
});

object!(Annotation<'_>, annotation => {
    "schema": SCHEMA,
    "exact": annotation.graph.exact,
    "function": *annotation.graph.function.name,
    "instructions": (annotation.graph.blocks.iter())
        .flat_map(|block| block.instructions.iter().map(|instruction| Counted(instruction, block.count)))
        .collect::<Vec<_>>(),
});

struct Counted<'a>(&'a Instruction, u64);

object!(Counted<'_>, counted => {
    "location": counted.0.location,
    "text": counted.0.text,
    "count": counted.1,
    "kind": counted.0.kind.map(|kind| kind.name()),
    "taken": counted.0.kind.map(|_| counted.0.taken.count),
    "mispredicts": counted.0.taken.mispredicts.map(|mispredicts| mispredicts.sum),
    "cycles": counted.0.taken.cycles.map(|cycles| cycles.sum),
});
