//! Weights by call stack, for folded stacks and pprof.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;

use super::Exported;
use super::stacks::Stack;
use crate::analysis::profile::{EdgeTotals, Measured, Profile};
use crate::analysis::report::module_ranks;
use crate::base::safe;
use crate::model::Place;
use crate::symbols::{Location, Symbolizer};

/// How often each call stack was seen.
#[derive(Default)]
pub(super) struct CallStacks {
    /// Innermost first.
    counts: HashMap<Vec<Place>, u64>,
    has_calls: bool,
}

/// Stacks with one value for each measure, in an order that follows the code.
pub(super) struct Weights {
    pub(super) measures: Vec<&'static str>,
    /// Innermost first. Callers are given by a byte of the call, so every frame is looked up alike.
    pub(super) rows: Vec<(Vec<Place>, Vec<u64>)>,
}

impl CallStacks {
    pub(super) fn add(&mut self, stack: &Stack<'_>) {
        let calls = stack.calls.filter(|calls| !calls.is_empty());
        self.has_calls |= calls.is_some();
        let frames =
            calls
                .unwrap_or(stack.ip.as_slice())
                .iter()
                .enumerate()
                .map(|(depth, frame)| {
                    Place::new(
                        frame.place.module,
                        frame.place.offset.0.saturating_sub(u64::from(depth > 0)),
                    )
                });
        let frames: Vec<_> = frames.collect();
        if !frames.is_empty() {
            let count = self.counts.entry(frames).or_default();
            *count = count.saturating_add(stack.times);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_calls
    }

    /// The call stacks if there are any, and otherwise each branch instruction alone.
    pub(super) fn weigh(
        self,
        profile: &Profile,
        symbols: &Symbolizer,
        exported: &mut Exported,
    ) -> Weights {
        let mut weights = if self.has_calls {
            exported
                .notes
                .push("each sample or snapshot counts once, under its call stack".into());
            Weights {
                measures: vec!["samples"],
                rows: self
                    .counts
                    .into_iter()
                    .map(|(frames, count)| (frames, vec![count]))
                    .collect(),
            }
        } else {
            let counts = if profile.is_exact() {
                "exact"
            } else {
                "sampled"
            };
            exported.notes.push(format!(
                "the recording has no call stacks, so these are {counts} counts of taken branches, by function and inlined frame"
            ));
            branch_weights(profile)
        };
        let ranks = module_ranks(symbols);
        let key = |frames: &[Place]| {
            frames
                .iter()
                .map(|place| (ranks[place.module.0 as usize], place.offset))
                .collect::<Vec<_>>()
        };
        weights.rows.sort_by_cached_key(|(frames, _)| key(frames));
        weights
    }
}

fn branch_weights(profile: &Profile) -> Weights {
    type Measure = (&'static str, fn(&EdgeTotals) -> Option<Measured>);
    let optional: [Measure; 2] = [
        ("mispredicts", |totals| totals.mispredicts),
        ("cycles", |totals| totals.cycles),
    ];
    let is_known = |(_, field): &Measure| {
        profile
            .edges()
            .iter()
            .any(|(_, totals)| field(totals).is_some())
    };
    let known: Vec<_> = optional.into_iter().filter(is_known).collect();
    let rows = profile
        .edges()
        .chunk_by(|a, b| a.0.from == b.0.from)
        .map(|edges| {
            let mut sum = EdgeTotals::default();
            edges.iter().for_each(|&(_, totals)| sum += totals);
            let others = known
                .iter()
                .map(|(_, field)| field(&sum).map_or(0, |measured| measured.sum));
            (
                vec![edges[0].0.from],
                [sum.count].into_iter().chain(others).collect(),
            )
        });
    Weights {
        rows: rows.collect(),
        measures: ["branches"]
            .into_iter()
            .chain(known.iter().map(|measure| measure.0))
            .collect(),
    }
}

/// The name of the outer function, or else of the module in square brackets.
pub(super) fn function_name(location: &Location, symbols: &Symbolizer) -> String {
    let function = symbols.function_at(location.place);
    // A symbol may name only a part of its function, but debug information may name one that has no
    // symbol.
    let has_symbol = function
        .as_ref()
        .is_some_and(|function| function.mangled.is_some());
    match location
        .symbol
        .clone()
        .filter(|_| !has_symbol)
        .or(function.map(|function| function.name.clone()))
    {
        Some(name) => name.to_string(),
        None => format!("[{}]", location.module.name().trim_matches(['[', ']'])),
    }
}

/// `outer;inner COUNT`, by the first measure.
pub(super) fn write_folded(
    weights: &Weights,
    symbols: &Symbolizer,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    for (frames, values) in &weights.rows {
        let mut names = Vec::new();
        for location in frames.iter().rev().map(|&frame| symbols.locate(frame)) {
            names.push(function_name(&location, symbols));
            names.extend(
                location
                    .inlined
                    .iter()
                    .rev()
                    .map(|call| call.function.to_string()),
            );
        }
        let names: Vec<_> = names
            .iter()
            .map(|name| safe(name).replace(';', ":"))
            .collect();
        let sum = lines.entry(names.join(";")).or_default();
        *sum = sum.saturating_add(values[0]);
    }
    lines
        .iter()
        .try_for_each(|(stack, count)| writeln!(out, "{stack} {count}"))
}
