//! A profile's edges, indexed both ways, each with a kind even where the hardware gave none.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::finger::SearchFinger;
use crate::analysis::code::{ControlEffect, control_at};
use crate::analysis::counts::total;
use crate::analysis::instructions::is_ordinary;
use crate::analysis::profile::{EdgeTotals, Profile};
use crate::model::{BranchKind, Edge, Place};
use crate::symbols::Symbolizer;

/// The length of a direct x86 call: the opcode E8 and a 32-bit displacement.
const DIRECT_CALL_LENGTH: u64 = 5;
/// The usual lengths of calls of every form, on x86 and Arm.
pub(super) const CALL_LENGTHS: RangeInclusive<u64> = 2..=7;
/// Optimising compilers start functions at multiples of this.
const FUNCTION_ALIGNMENT: u64 = 16;

pub(super) struct EdgeIndex<'a> {
    pub profile: &'a Profile,
    pub symbols: &'a Symbolizer,
    /// Indices into the profile's edges, in order of target.
    by_target: Arc<[u32]>,
    /// For sources whose edges are of unknown kind.
    found_kinds: Arc<HashMap<Place, BranchKind>>,

    source_finger: SearchFinger,
    target_finger: SearchFinger,
    coverage_finger: SearchFinger,
}

impl<'a> EdgeIndex<'a> {
    pub fn new(profile: &'a Profile, symbols: &'a Symbolizer) -> Self {
        // With the targets beside the indices, sorting does not jump about among the edges.
        let targets = profile.edges().iter().map(|(edge, _)| edge.to);
        let mut targets: Vec<(Place, u32)> = targets.zip(0..).collect();
        targets.sort_unstable();
        let by_target = targets.into_iter().map(|(_, index)| index).collect();

        let mut index = Self {
            profile,
            symbols,
            by_target,
            found_kinds: Arc::default(),
            source_finger: SearchFinger::default(),
            target_finger: SearchFinger::default(),
            coverage_finger: SearchFinger::default(),
        };
        let without_code = index.read_kinds_from_code();
        index.guess_kinds(without_code);
        index
    }

    /// The same index for another thread, whose searches go their own way.
    pub fn with_own_fingers(&self) -> Self {
        Self {
            by_target: self.by_target.clone(),
            found_kinds: self.found_kinds.clone(),
            source_finger: SearchFinger::default(),
            target_finger: SearchFinger::default(),
            coverage_finger: SearchFinger::default(),
            ..*self
        }
    }

    pub fn is_exact(&self) -> bool {
        self.profile.is_exact()
    }

    pub fn kind(&self, edge: &Edge) -> BranchKind {
        if edge.kind == BranchKind::Unknown
            && let Some(&found) = self.found_kinds.get(&edge.from)
        {
            return found;
        }
        edge.kind
    }

    /// See [`is_ordinary`].
    pub fn is_ordinary(&self, edge: &Edge) -> bool {
        is_ordinary(self.kind(edge))
    }

    /// Whether it may stay within one call of a function.
    pub fn is_jump(&self, edge: &Edge) -> bool {
        use BranchKind::*;
        matches!(self.kind(edge), Cond | Jump | IndirectJump | Unknown)
            && edge.from.module == edge.to.module
    }

    /// The edges whose sources are from `first` up to the offset `end`.
    pub fn edges_out_of(&self, first: Place, end: u64) -> &'a [(Edge, EdgeTotals)] {
        let edges = self.profile.edges();
        let end = Place::new(first.module, end);

        let start = self
            .source_finger
            .seek(edges, |(edge, _)| edge.from < first);
        let inside = edges[start..]
            .iter()
            .take_while(|(edge, _)| edge.from < end);
        &edges[start..start + inside.count()]
    }

    /// The edges whose targets are from `first` up to the offset `end`, with their counts, in order
    /// of target.
    pub fn edges_into(&self, first: Place, end: u64) -> impl Iterator<Item = (&'a Edge, u64)> {
        let edge_at = |index: &u32| &self.profile.edges()[*index as usize];
        let end = Place::new(first.module, end);

        let start = self
            .target_finger
            .seek(&self.by_target, |index| edge_at(index).0.to < first);
        self.by_target[start..]
            .iter()
            .map(edge_at)
            .take_while(move |(edge, _)| edge.to < end)
            .map(|(edge, totals)| (edge, totals.count))
    }

    pub fn edges_to(&self, place: Place) -> impl Iterator<Item = (&'a Edge, u64)> {
        self.edges_into(place, place.offset.0.saturating_add(1))
    }

    /// How often the edges to `place` that pass a test were taken.
    pub fn arrivals(&self, place: Place, is_counted: impl Fn(&Edge) -> bool) -> u64 {
        let counted = self.edges_to(place).filter(|(edge, _)| is_counted(edge));
        total(counted.map(|(_, count)| count))
    }

    /// As [`Profile::coverage`].
    pub fn coverage(&self, place: Place) -> u64 {
        self.profile.coverage_by(place, |steps| {
            self.coverage_finger
                .seek(steps, |&(start, _)| start <= place)
        })
    }

    /// How often control came to the instruction at `place` from the one before it, calls aside.
    pub fn falls_into(&self, place: Place) -> u64 {
        // Exact runs may be cut anywhere, so only the edges tell how often control jumped here.
        let jumped_here = if self.is_exact() {
            self.arrivals(place, |edge| self.is_ordinary(edge))
        } else {
            let started = self.profile.runs_from(place);
            total(started.iter().map(|(_, totals)| totals.count))
        };
        self.coverage(place).saturating_sub(jumped_here)
    }

    fn kinds_to_fill(&mut self) -> &mut HashMap<Place, BranchKind> {
        Arc::make_mut(&mut self.found_kinds)
    }

    /// Gives edges of unknown kind that of their instruction. Returns those that are left.
    fn read_kinds_from_code(&mut self) -> Vec<&'a Edge> {
        let mut left = Vec::new();
        for (edge, _) in self.profile.edges() {
            if edge.kind != BranchKind::Unknown {
                continue;
            }
            let kind = match control_at(self.symbols, edge.from) {
                Some(ControlEffect::Branch(kind, _)) => kind,
                Some(_) if edge.from.module != edge.to.module => BranchKind::Interrupt,
                _ => {
                    left.push(edge);
                    continue;
                }
            };
            self.kinds_to_fill().insert(edge.from, kind);
        }
        left
    }

    /// Finds the calls and returns among edges that have no code. A call shows by a branch that
    /// comes back to just after it.
    fn guess_kinds(&mut self, mut edges: Vec<&Edge>) {
        // What is sometimes not taken is neither.
        edges.retain(|edge| !self.is_passed(edge.from));

        for edge in &edges {
            let returns = self.likely_returns(edge);
            if !returns.is_empty() || (self.leaves_function(edge) && self.is_entry(edge.to)) {
                self.kinds_to_fill().insert(edge.from, BranchKind::Call);
            }
            for source in returns {
                self.kinds_to_fill().insert(source, BranchKind::Ret);
            }
        }

        // The returns that are now known give away their other callers. Whatever else leaves its
        // function is taken for a return.
        for edge in edges {
            let is_returned_to = self
                .edges_to_just_after(edge.from)
                .any(|back| self.kind(back) == BranchKind::Ret);
            if is_returned_to {
                self.kinds_to_fill()
                    .entry(edge.from)
                    .or_insert(BranchKind::Call);
            } else if self.leaves_function(edge) {
                self.kinds_to_fill()
                    .entry(edge.from)
                    .or_insert(BranchKind::Ret);
            }
        }
    }

    /// The edges to where a call at `call` could return.
    fn edges_to_just_after(&self, call: Place) -> impl Iterator<Item = &'a Edge> {
        let end = after(call, CALL_LENGTHS.end() + 1);
        self.edges_into(after(call, *CALL_LENGTHS.start()), end.offset.0)
            .map(|(edge, _)| edge)
    }

    /// The sources of what look like returns from `call`.
    fn likely_returns(&self, call: &Edge) -> Vec<Place> {
        let leaves_function = self.leaves_function(call);
        let may_go_to_function = match self.symbols.function_at(call.to) {
            Some(function) => function.entry == call.to,
            None => call.to.offset.0.is_multiple_of(FUNCTION_ALIGNMENT),
        };

        let mut sources = Vec::new();
        for back in self.edges_to_just_after(call.from) {
            let fits_direct_call = may_go_to_function
                && back.to == after(call.from, DIRECT_CALL_LENGTH)
                && back.from >= call.to;
            let fits_symbols =
                leaves_function && self.leaves_function(back) && !self.is_entry(back.to);
            if (fits_direct_call || fits_symbols) && !self.is_passed(back.from) {
                sources.push(back.from);
            }
        }
        sources
    }

    /// Whether the branch at `source` was ever seen not to be taken: a run covers its second byte.
    fn is_passed(&self, source: Place) -> bool {
        self.falls_into(after(source, 1)) > 0
    }

    fn entry_of(&self, place: Place) -> Option<Place> {
        Some(self.symbols.function_at(place)?.entry)
    }

    fn is_entry(&self, place: Place) -> bool {
        self.entry_of(place) == Some(place)
    }

    fn leaves_function(&self, edge: &Edge) -> bool {
        edge.from.module != edge.to.module || self.entry_of(edge.from) != self.entry_of(edge.to)
    }
}

fn after(place: Place, bytes: u64) -> Place {
    Place::new(place.module, place.offset.0.saturating_add(bytes))
}
