//! The ways that set bad runs apart from good ones, by their counts alone.

use std::collections::BTreeSet;

use super::counterparts::{Counterpart, Counterparts};
use super::run::ObservedRun;
use super::way::{Turn, Way, WayCounts};
use crate::Result;
use crate::analysis::code::{ControlEffect, control_at, next_instruction};
use crate::analysis::counts::add_to;
use crate::analysis::profile::Profile;
use crate::model::{BranchKind, Edge, ModuleKind, Place};
use crate::symbols::Symbolizer;

/// More than these would push out the suspects that a run's ways point to.
const FEW_EDITED_LINES: usize = 2;

/// A run, asked in terms of the first bad run's build.
pub(super) struct Witness<'a> {
    pub run: &'a ObservedRun,
    counterparts: Counterparts,
}

impl Witness<'_> {
    /// `None` if its build differs there, so that it cannot tell.
    pub fn counts(&self, way: Way) -> Option<WayCounts> {
        match self.counterparts.of(way) {
            Counterpart::Is(own) => Some(own.counts_in(&self.run.profile)),
            Counterpart::Absent => Some(WayCounts::default()),
            Counterpart::Unknown => None,
        }
    }

    pub fn went(&self, way: Way) -> bool {
        self.counts(way).is_some_and(|counts| counts.this_way > 0)
    }

    pub fn is_same_build(&self) -> bool {
        self.counterparts.is_same_build()
    }
}

/// What the good runs, or the bad ones, say of a way.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Testimony {
    pub counts: WayCounts,
    /// How many of the runs went that way.
    pub runs: usize,
}

impl Testimony {
    fn of(witnesses: &[Witness<'_>], way: Way) -> Self {
        let mut all = Self::default();
        for counts in witnesses.iter().filter_map(|witness| witness.counts(way)) {
            add_to(&mut all.counts.this_way, counts.this_way);
            add_to(&mut all.counts.otherwise, counts.otherwise);
            all.runs += usize::from(counts.this_way > 0);
        }
        all
    }
}

/// A way that is more common among bad runs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lead {
    pub way: Way,
    pub good: Testimony,
    pub bad: Testimony,
    /// From 0 to 1, which is for a way that every bad run went and no good one.
    pub separation: f64,
}

pub(super) struct Evidence<'a> {
    pub symbols: &'a Symbolizer,
    pub good: Vec<Witness<'a>>,
    pub bad: Vec<Witness<'a>>,
}

impl<'a> Evidence<'a> {
    /// There must be a bad run.
    pub fn new(
        good: &'a [ObservedRun],
        bad: &'a [ObservedRun],
        symbols: &'a Symbolizer,
    ) -> Result<Self> {
        let witness = |run: &'a ObservedRun| {
            let counterparts = Counterparts::new(&bad[0].profile, &run.profile, symbols)?;
            Ok(Witness { run, counterparts })
        };
        Ok(Self {
            symbols,
            good: good.iter().map(witness).collect::<Result<_>>()?,
            bad: bad.iter().map(witness).collect::<Result<_>>()?,
        })
    }

    pub fn witnesses(&self) -> impl Iterator<Item = &Witness<'a>> {
        self.good.iter().chain(&self.bad)
    }

    /// Whether a good run took `edge`, or may have.
    pub fn is_familiar(&self, edge: &Edge) -> bool {
        let counts = |witness: &Witness<'_>| witness.counts(Way::of(edge));
        let mut all = self.good.iter().map(counts);
        all.any(|counts| counts.is_none_or(|counts| counts.this_way > 0))
    }

    /// The first instruction on a way. Without the binary, only a branch that was taken tells it.
    pub fn start_of(&self, way: Way) -> Option<Place> {
        let symbols = self.symbols;
        match (way.turn, control_at(symbols, way.at)) {
            (Turn::To(target), _) => Some(target),
            (Turn::FallsThrough, _) => next_instruction(symbols, way.at),
            (Turn::Taken, Some(ControlEffect::Branch(_, Some(target)))) => {
                Some(Place::new(way.at.module, target))
            }
            (Turn::Taken, _) => {
                let profiles = self.witnesses().map(|witness| &witness.run.profile);
                let mut edges = profiles.flat_map(|profile| profile.edges_from(way.at));
                edges
                    .find(|(edge, _)| Way::of(edge) == way)
                    .map(|(edge, _)| edge.to)
            }
        }
    }

    /// Whether the source line of the branch at `place` differs from every good build's.
    pub fn is_edited(&self, place: Place) -> bool {
        self.good
            .iter()
            .all(|witness| witness.counterparts.is_edited(place))
    }

    /// Whether a way leads straight to code that a good run ran.
    pub fn rejoins(&self, way: Way) -> bool {
        let Some(start) = self.start_of(way) else {
            return false;
        };
        self.good.iter().any(|witness| {
            let own = witness.counterparts.place(start);
            own.is_some_and(|own| witness.run.profile.coverage(own) > 0)
        })
    }

    /// The ways of branches that good runs reached too, where bad runs went more readily.
    pub fn leads(&self) -> Vec<Lead> {
        let mut leads = Vec::new();
        for way in self.choices() {
            let (good, bad) = (
                Testimony::of(&self.good, way),
                Testimony::of(&self.bad, way),
            );
            let is_commoner = bad.runs * self.good.len() > good.runs * self.bad.len();
            let is_added = |witness: &Witness<'_>| witness.counterparts.is_added(way.at);
            if is_commoner && (good.counts.otherwise > 0 || self.good.iter().all(is_added)) {
                // Ochiai's coefficient.
                let spread = (self.bad.len() * (bad.runs + good.runs)) as f64;
                let separation = bad.runs as f64 / spread.sqrt();
                leads.push(Lead {
                    way,
                    good,
                    bad,
                    separation,
                });
            }
        }
        leads
    }

    /// Of two builds, the edited conditionals that a bad run came to, each by its rarer way, if they
    /// are on few lines. Such a one may do its harm with no way that is new.
    pub fn few_edits(&self) -> Vec<Lead> {
        let mut leads = Vec::new();
        let mut lines = BTreeSet::new();
        let conditionals = self.good[0].counterparts.conditionals().iter();
        for &at in conditionals.filter(|&&at| self.is_edited(at)) {
            let lead = |turn| {
                let way = Way { at, turn };
                let (good, bad) = (
                    Testimony::of(&self.good, way),
                    Testimony::of(&self.bad, way),
                );
                (bad.runs > 0).then_some(Lead {
                    way,
                    good,
                    bad,
                    separation: 0.0,
                })
            };
            let ways = [Turn::Taken, Turn::FallsThrough]
                .into_iter()
                .filter_map(lead);
            if let Some(rarer) = ways.min_by_key(|lead| lead.bad.counts.this_way) {
                let location = self.symbols.locate(at);
                lines.insert((location.file, location.line));
                leads.push(rarer);
            }
        }
        if lines.len() > FEW_EDITED_LINES {
            leads.clear();
        }
        leads
    }

    /// The conditionals at which every bad run kept to one way, and every good run also went the
    /// other.
    pub fn omissions(&self) -> Vec<Lead> {
        let mut leads = Vec::new();
        for way in self.choices() {
            let Some(omitted) = way.opposite() else {
                continue;
            };
            let (good, bad) = (
                Testimony::of(&self.good, way),
                Testimony::of(&self.bad, way),
            );
            if bad.runs == self.bad.len()
                && bad.counts.otherwise == 0
                && self.good.iter().all(|witness| witness.went(omitted))
            {
                leads.push(Lead {
                    way,
                    good,
                    bad,
                    separation: 0.0,
                });
            }
        }
        leads
    }

    /// Both ways of each conditional that some run took, and each target of an indirect branch.
    fn choices(&self) -> BTreeSet<Way> {
        let mut ways = BTreeSet::new();
        for witness in self.witnesses() {
            let matched = witness.counterparts.conditionals().iter();
            ways.extend(matched.map(|&at| Way {
                at,
                turn: Turn::Taken,
            }));
            self.add_taken_ways(&witness.run.profile, &mut ways);
        }
        let opposites: Vec<_> = ways.iter().filter_map(|way| way.opposite()).collect();
        ways.extend(opposites);
        ways
    }

    fn add_taken_ways(&self, profile: &Profile, ways: &mut BTreeSet<Way>) {
        let modules = self.symbols.modules();
        // Generated code lies elsewhere in each run.
        for module in modules
            .ids()
            .filter(|&id| modules.get(id).kind != ModuleKind::Anonymous)
        {
            let stubs = self.symbols.stubs(module);
            for (edge, _) in profile.edges_in(module, 0..u64::MAX) {
                let kind = match (edge.kind, edge.from) {
                    (BranchKind::Unknown, from) => match control_at(self.symbols, from) {
                        Some(ControlEffect::Branch(kind, _)) => kind,
                        _ => continue,
                    },
                    (kind, _) => kind,
                };
                // A PLT's jump goes another way once its function has been looked up.
                let is_in_stub = || {
                    let address = self.symbols.elf_address(edge.from);
                    address
                        .is_some_and(|address| stubs.iter().any(|stub| stub.contains(&address.0)))
                };
                let is_choice = match kind {
                    BranchKind::Cond | BranchKind::IndirectCall => true,
                    BranchKind::IndirectJump => !is_in_stub(),
                    _ => false,
                };
                if is_choice {
                    ways.insert(Way::of(&Edge { kind, ..*edge }));
                }
            }
        }
    }
}
