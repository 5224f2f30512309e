//! A profile's edges, indexed both ways, each with a kind even where the hardware gave none.

use foldhash::HashMap;

use super::code::{Control, control_at};
use super::finger::Finger;
use crate::analysis::profile::{EdgeTotals, Profile};
use crate::model::{BranchKind, Edge, Place};
use crate::symbols::Symbolizer;

/// The length of a direct x86 call.
const DIRECT_CALL: u64 = 5;
/// Calls of every form, on x86 and Arm.
pub(super) const CALL_LENGTHS: std::ops::RangeInclusive<u64> = 2..=7;

pub(super) struct Recording<'a> {
    pub profile: &'a Profile,
    pub symbols: &'a Symbolizer,
    /// Indices into the profile's edges, in order of target.
    by_target: Vec<u32>,
    /// For sources whose edges are of unknown kind.
    found_kinds: HashMap<Place, BranchKind>,
    fingers: Fingers,
}

#[derive(Default)]
struct Fingers {
    source: Finger,
    target: Finger,
    coverage: Finger,
}

impl<'a> Recording<'a> {
    pub fn new(profile: &'a Profile, symbols: &'a Symbolizer) -> Self {
        let mut by_target: Vec<u32> = (0..profile.edges().len() as u32).collect();
        by_target.sort_by_key(|&index| profile.edges()[index as usize].0.to);
        let mut recording = Self {
            profile,
            symbols,
            by_target,
            found_kinds: HashMap::default(),
            fingers: Fingers::default(),
        };
        recording.find_kinds();
        recording
    }

    pub fn kind(&self, edge: &Edge) -> BranchKind {
        match edge.kind {
            BranchKind::Unknown => self
                .found_kinds
                .get(&edge.from)
                .copied()
                .unwrap_or(edge.kind),
            known => known,
        }
    }

    /// Whether an instruction made it, as opposed to an interrupt, a signal or the way back from
    /// one.
    pub fn is_ordinary(&self, edge: &Edge) -> bool {
        !matches!(
            self.kind(edge),
            BranchKind::Signal | BranchKind::Interrupt | BranchKind::Syscall
        )
    }

    /// Whether it may stay within one call of a function.
    pub fn is_jump(&self, edge: &Edge) -> bool {
        use BranchKind::*;
        matches!(self.kind(edge), Cond | Jump | IndirectJump | Unknown)
            && edge.from.module == edge.to.module
    }

    /// The edges whose sources are from `first` up to `end`.
    pub fn edges_out_of(&self, first: Place, end: u64) -> &'a [(Edge, EdgeTotals)] {
        let (edges, end) = (self.profile.edges(), Place::new(first.module, end));
        let rest = &edges[self
            .fingers
            .source
            .seek(edges, |(edge, _)| edge.from < first)..];
        &rest[..rest.iter().take_while(|(edge, _)| edge.from < end).count()]
    }

    /// As [`Profile::coverage`].
    pub fn coverage(&self, place: Place) -> u64 {
        self.profile.coverage_by(place, |steps| {
            self.fingers
                .coverage
                .seek(steps, |&(start, _)| start <= place)
        })
    }

    /// The edges whose targets are from `first` up to `end`, with their counts, in order of target.
    pub fn edges_into(&self, first: Place, end: u64) -> impl Iterator<Item = (&'a Edge, u64)> {
        let edge = |index: &u32| &self.profile.edges()[*index as usize];
        let start = self
            .fingers
            .target
            .seek(&self.by_target, |index| edge(index).0.to < first);
        let inside = move |(edge, _): &(&Edge, u64)| edge.to < Place::new(first.module, end);
        self.by_target[start..]
            .iter()
            .map(edge)
            .map(|(edge, totals)| (edge, totals.count))
            .take_while(inside)
    }

    pub fn edges_to(&self, place: Place) -> impl Iterator<Item = (&'a Edge, u64)> {
        self.edges_into(place, place.offset.0.saturating_add(1))
    }

    /// How often control came to the instruction at `place` from the one before it, calls aside.
    pub fn falls_into(&self, place: Place) -> u64 {
        let arrived = if self.profile.is_exact() {
            total(
                self.edges_to(place)
                    .filter(|(edge, _)| self.is_ordinary(edge))
                    .map(|(_, count)| count),
            )
        } else {
            let started = self.profile.runs_in(
                place.module,
                place.offset.0..place.offset.0.saturating_add(1),
            );
            total(started.iter().map(|(_, totals)| totals.count))
        };
        self.coverage(place).saturating_sub(arrived)
    }

    fn find_kinds(&mut self) {
        let mut undecoded = Vec::new();
        for (edge, _) in self
            .profile
            .edges()
            .iter()
            .filter(|(edge, _)| edge.kind == BranchKind::Unknown)
        {
            match control_at(self.symbols, edge.from) {
                Some(Control::Branch(kind, _)) => _ = self.found_kinds.insert(edge.from, kind),
                Some(_) if edge.from.module != edge.to.module => {
                    self.found_kinds.insert(edge.from, BranchKind::Interrupt);
                }
                _ => undecoded.push(edge),
            }
        }
        undecoded.retain(|edge| !self.is_passed(edge.from));
        // With no code, a call shows by a branch that comes back to just after it.
        for edge in &undecoded {
            let returns: Vec<Place> = self.returns_after(edge).collect();
            if !returns.is_empty() || (self.leaves_function(edge) && self.is_entry(edge.to)) {
                self.found_kinds.insert(edge.from, BranchKind::Call);
            }
            self.found_kinds
                .extend(returns.into_iter().map(|from| (from, BranchKind::Ret)));
        }
        for edge in undecoded {
            let mut after = self.edges_into(
                after(edge.from, *CALL_LENGTHS.start()),
                after(edge.from, 8).offset.0,
            );
            let is_call = after.any(|(back, _)| self.kind(back) == BranchKind::Ret);
            drop(after);
            if is_call || self.leaves_function(edge) {
                let kind = if is_call {
                    BranchKind::Call
                } else {
                    BranchKind::Ret
                };
                self.found_kinds.entry(edge.from).or_insert(kind);
            }
        }
    }

    /// The sources of what look like returns from `call`.
    fn returns_after(&self, call: &Edge) -> impl Iterator<Item = Place> {
        let far = self.leaves_function(call);
        let like_function = self.is_entry(call.to)
            || (call.to.offset.0.is_multiple_of(16) && self.symbols.function_at(call.to).is_none());
        let candidates = self.edges_into(
            after(call.from, *CALL_LENGTHS.start()),
            after(call.from, 8).offset.0,
        );
        let is_return = move |back: &&Edge| {
            let direct =
                like_function && back.to == after(call.from, DIRECT_CALL) && back.from >= call.to;
            let distant = far && self.leaves_function(back) && !self.is_entry(back.to);
            (direct || distant) && !self.is_passed(back.from)
        };
        candidates
            .map(|(back, _)| back)
            .filter(is_return)
            .map(|back| back.from)
    }

    /// Whether the branch at `source` was ever seen not to be taken.
    fn is_passed(&self, source: Place) -> bool {
        self.falls_into(after(source, 1)) > 0
    }

    fn is_entry(&self, place: Place) -> bool {
        self.symbols
            .function_at(place)
            .is_some_and(|function| function.entry == place)
    }

    fn leaves_function(&self, edge: &Edge) -> bool {
        let entry = |place| {
            self.symbols
                .function_at(place)
                .map(|function| function.entry)
        };
        edge.from.module != edge.to.module || entry(edge.from) != entry(edge.to)
    }
}

fn after(place: Place, bytes: u64) -> Place {
    Place::new(place.module, place.offset.0.saturating_add(bytes))
}

/// A sum that no file can make overflow.
pub(crate) fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
