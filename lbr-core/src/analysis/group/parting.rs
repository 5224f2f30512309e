//! Where failing calls leave the route of succeeding ones.

use std::fmt;

use super::Group;
use crate::model::{BranchKind, Edge, IntType, Place, Value};

/// A pointer this far below 0 holds an error number; `MAX_ERRNO` in Linux's `include/linux/err.h`.
pub(super) const MAX_ERRNO: i64 = 4095;

/// Which results count as failures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// Those below 0, or a pointer that holds an error number.
    Negative,
    /// 0, a null pointer or `false`.
    Zero,
    /// All but 0.
    NotZero,
    /// `Err`, of Rust's `Result`.
    Err,
    /// `None`, of Rust's `Option`.
    None,
    /// Those that [`TriggerSet::fails_if`](crate::engine::trigger::TriggerSet::fails_if) says.
    Stated,
}

/// The branch at which two routes part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parting {
    /// The branch instruction.
    pub at: Place,
    /// Where failing calls jump to, or `None` if they fall through.
    pub failing: Option<Place>,
    /// Where succeeding calls jump to, or `None` if they fall through.
    pub succeeding: Option<Place>,
    /// How many taken branches the routes share before it.
    pub after: usize,
}

impl Failure {
    /// The convention that fits the results seen, if it finds both failures and successes among
    /// them.
    ///
    /// A test that was given comes first. Else `Err` or `None` fail; else negative results; else all
    /// but an enumerator 0 that is called OK or SUCCESS; else a null pointer or `false`; else 0, if
    /// it is the rarer and the others look like counts. A positive number is never guessed to be an
    /// error, since it may as well be a length.
    pub fn infer(groups: &[Group]) -> Option<Self> {
        let keys = || groups.iter().filter_map(|group| group.key.as_ref());
        let has_variant = |is_it: &dyn Fn(&str) -> bool| {
            keys().any(|key| key.variant.as_deref().is_some_and(is_it))
        };
        let if_both =
            |rule: Self| Some(rule).filter(|rule| matches!(rule.divide(groups), (1.., 1..)));
        if keys().any(|key| key.has_failed.is_some()) {
            return if_both(Self::Stated);
        }
        for (name, rule) in [("Err", Self::Err), ("None", Self::None)] {
            if has_variant(&|variant| variant == name) {
                return if_both(rule);
            }
        }
        if let Some(negative) = if_both(Self::Negative) {
            return Some(negative);
        }

        let is_success = |name: &str| {
            ["OK", "SUCCESS"]
                .iter()
                .any(|end| name.to_uppercase().ends_with(end))
        };
        if has_variant(&|_| true) {
            let mut zeros = keys().filter(|key| key.ret.is_some_and(|ret| ret.bits() == 0));
            return if_both(Self::NotZero)
                .filter(|_| zeros.all(|key| key.variant.as_deref().is_some_and(is_success)));
        }
        let (zero, not_zero) = Self::Zero.divide(groups);
        let mut results = groups.iter().filter_map(Group::ret);
        if_both(Self::Zero).filter(|_| {
            results.all(is_pointer_or_bool) || (zero <= not_zero && !has_error_codes(groups))
        })
    }

    /// How many calls fail by this rule, and how many succeed.
    fn divide(self, groups: &[Group]) -> (u64, u64) {
        let calls = |fail| {
            let chosen = groups
                .iter()
                .filter(|group| self.judge(group) == Some(fail));
            chosen.map(|group| group.count).sum()
        };
        (calls(true), calls(false))
    }

    /// Whether a group's calls fail, unless its key does not tell.
    pub fn judge(self, group: &Group) -> Option<bool> {
        let key = group.key.as_ref()?;
        match self {
            Self::Stated => key.has_failed,
            _ => Some(self.fails(key.ret?)),
        }
    }

    /// Whether `ret` is a failure. For [`Stated`](Self::Stated) it cannot tell, and says no.
    pub fn fails(self, ret: Value) -> bool {
        match self {
            Self::Negative if ret.ty().is_signed() => (ret.bits() as i64) < 0,
            Self::Negative => (-MAX_ERRNO..0).contains(&(ret.bits() as i64)),
            Self::Zero | Self::None => ret.bits() == 0,
            Self::NotZero | Self::Err => ret.bits() != 0,
            Self::Stated => false,
        }
    }

    /// Where a failing `group` leaves the route that the succeeding ones among `all` follow it on
    /// for longest.
    ///
    /// There is none if a succeeding call takes the very same route, as happens when the compiler
    /// uses no branch.
    pub fn parting(self, group: &Group, all: &[Group]) -> Option<Parting> {
        let failing = self.route(group, true)?;
        let shared = |route: &&[Edge]| {
            route
                .iter()
                .zip(failing)
                .take_while(|(a, b)| a == b)
                .count()
        };

        // Of equals `max_by_key` takes the last, which is here the largest group.
        let succeeding = all
            .iter()
            .rev()
            .filter_map(|group| self.route(group, false))
            .max_by_key(shared)?;
        let after = shared(&succeeding);

        // Both ran straight on from the same target, so the branch that comes first is the one that
        // they disagree on.
        let next_edges = [failing.get(after), succeeding.get(after)];
        let first = next_edges
            .into_iter()
            .flatten()
            .min_by_key(|edge| edge.from)?;
        let [failing, succeeding] = next_edges.map(|edge| match edge {
            Some(edge) if edge.from == first.from => Some(edge.to),
            _ => None,
        });

        // Only a conditional branch can be passed by.
        let can_part = matches!(first.kind, BranchKind::Cond | BranchKind::Unknown)
            || (failing.is_some() && succeeding.is_some());
        can_part.then_some(Parting {
            at: first.from,
            failing,
            succeeding,
            after,
        })
    }

    /// The group's route, if that is whole and whether it fails is as `fails` says.
    fn route(self, group: &Group, fails: bool) -> Option<&[Edge]> {
        let key = group.key.as_ref()?;
        if key.partial || self.judge(group)? != fails {
            return None;
        }
        key.path.as_deref()
    }
}

fn is_pointer_or_bool(ret: Value) -> bool {
    ret.ty() == IntType::Pointer || (ret.ty() == IntType::Unsigned(1) && ret.bits() <= 1)
}

/// Whether there are several results besides 0, and each route gives only one. A count or a length
/// varies on one route.
fn has_error_codes(groups: &[Group]) -> bool {
    let keys = groups.iter().filter_map(|group| group.key.as_ref());
    let not_zero: Vec<_> = keys
        .filter(|key| key.ret.is_some_and(|ret| ret.bits() != 0))
        .collect();
    let routes: foldhash::HashSet<_> = not_zero.iter().map(|key| &key.path).collect();
    routes.len() == not_zero.len() && not_zero.iter().any(|key| key.ret != not_zero[0].ret)
}

/// As a condition: `ret < 0`.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Negative => "ret < 0",
            Self::Zero => "ret == 0",
            Self::NotZero => "ret != 0",
            Self::Err => "ret == Err",
            Self::None => "ret == None",
            Self::Stated => "as stated",
        })
    }
}
