//! The ways that a branch can go, and how often a run went each.

use crate::analysis::counts::add_to;
use crate::analysis::profile::Profile;
use crate::model::{BranchKind, Edge, Place};

/// A branch instruction, and one of the things that it can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Way {
    pub at: Place,
    pub turn: Turn,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Turn {
    /// A direct branch is taken.
    Taken,
    /// A conditional is not.
    FallsThrough,
    /// An indirect branch goes to this place.
    To(Place),
}

/// What some runs did at a branch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct WayCounts {
    /// How often they went the way in question.
    pub this_way: u64,
    /// How often they went another.
    pub otherwise: u64,
}

impl Way {
    pub fn of(edge: &Edge) -> Self {
        let turn = match edge.kind {
            BranchKind::Cond | BranchKind::Jump | BranchKind::Call => Turn::Taken,
            _ => Turn::To(edge.to),
        };
        Self {
            at: edge.from,
            turn,
        }
    }

    /// The other way of a conditional.
    pub fn opposite(self) -> Option<Self> {
        let turn = match self.turn {
            Turn::Taken => Turn::FallsThrough,
            Turn::FallsThrough => Turn::Taken,
            Turn::To(_) => return None,
        };
        Some(Self { turn, ..self })
    }

    pub fn counts_in(self, profile: &Profile) -> WayCounts {
        let (mut taken, mut to_target) = (0, 0);
        for (edge, totals) in profile.edges_from(self.at) {
            // These leave before the instruction has run.
            if matches!(edge.kind, BranchKind::Signal | BranchKind::Interrupt) {
                continue;
            }
            add_to(&mut taken, totals.count);
            if self.turn == Turn::To(edge.to) {
                add_to(&mut to_target, totals.count);
            }
        }
        let not_taken = profile.executed(self.at).unwrap_or(0).saturating_sub(taken);

        let (this_way, otherwise) = match self.turn {
            Turn::Taken => (taken, not_taken),
            Turn::FallsThrough => (not_taken, taken),
            Turn::To(_) => (to_target, taken - to_target),
        };
        WayCounts {
            this_way,
            otherwise,
        }
    }
}
