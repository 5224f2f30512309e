//! The calls that led to a place, for a run whose order is not known.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use crate::analysis::profile::Profile;
use crate::model::{BranchKind, Edge, Place};
use crate::symbols::Symbolizer;

/// How far after a call the test of its result is looked for.
const BYTES_TO_TEST: u64 = 48;

pub(super) struct CallerIndex<'a> {
    symbols: &'a Symbolizer,
    /// Every edge but the returns, by its target.
    arrivals: HashMap<Place, Vec<Edge>>,
}

impl<'a> CallerIndex<'a> {
    pub fn new(profile: &Profile, symbols: &'a Symbolizer) -> Self {
        let mut arrivals = HashMap::<_, Vec<_>>::default();
        for (edge, _) in profile.edges() {
            // In samples, the only caller that was seen need not be the only one.
            if profile.is_exact() && edge.kind != BranchKind::Ret {
                arrivals.entry(edge.to).or_default().push(*edge);
            }
        }
        Self { symbols, arrivals }
    }

    /// The calls that were open at `place`, innermost first, as far out as there is no choice.
    pub fn calls_at(&self, mut place: Place) -> Vec<Edge> {
        let mut calls = Vec::new();
        while let [only] = self.calls_of(place)[..]
            && !calls.contains(&only)
        {
            calls.push(only);
            place = only.from;
        }
        calls
    }

    /// How many of the `suspects` seem to hand up the one at `place`: each tests the result of a
    /// call that leads to the one before.
    pub fn handings_up(&self, place: Place, suspects: &BTreeSet<Place>) -> usize {
        let mut seen = BTreeSet::from([place]);
        let mut pending = VecDeque::from([(place, 0)]);
        let mut most = 0;
        while let Some((place, handings)) = pending.pop_front() {
            most = most.max(handings);
            let calls = self.calls_of(place);
            for Edge { from, .. } in &calls {
                let reach = Place::new(from.module, from.offset.0.saturating_add(BYTES_TO_TEST));
                let next = match suspects.range(*from..reach).next() {
                    Some(&test) => (test, handings + 1),
                    None if calls.len() == 1 => (*from, handings),
                    None => continue,
                };
                if seen.insert(next.0) {
                    pending.push_back(next);
                }
            }
        }
        most
    }

    /// The calls that led to the function at `place`, directly or by tail calls.
    fn calls_of(&self, place: Place) -> Vec<Edge> {
        let entry_of = |place| Some(self.symbols.function_at(place)?.entry);
        let mut calls = Vec::new();
        let mut entries = Vec::from_iter(entry_of(place));
        let mut next = 0;
        while let Some(entry) = entries.get(next) {
            for edge in self.arrivals.get(entry).into_iter().flatten() {
                if edge.kind.is_call() {
                    calls.push(*edge);
                } else if let Some(jumper) = entry_of(edge.from)
                    && !entries.contains(&jumper)
                {
                    entries.push(jumper);
                }
            }
            next += 1;
        }
        calls
    }
}
