//! One thread of a bad run: when it went each suspect way, and when it was on familiar ground.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::evidence::Evidence;
use super::stacks::{CallIndex, MendedCalls};
use super::way::{Turn, Way};
use crate::analysis::profile::Profile;
use crate::model::{Edge, ModuleId, Order, Place, Stretch};

/// When a thread first went a suspect way.
#[derive(Debug, Clone)]
pub(super) struct Turning {
    pub way: Way,
    pub time: u64,
    /// The calls that were open, innermost first.
    pub calls: Vec<Edge>,
    /// Of those that are strange, the latest of their first times.
    pub strayed: Option<u64>,
    /// The thread came to the same branch again, and did not always go this way there.
    pub recurs: bool,
}

/// The first or the last time that a thread ran a stretch which a good run did too, or the first
/// time that it made a strange call.
#[derive(Debug, Clone, Copy)]
pub(super) struct Footstep {
    pub time: u64,
    /// As for a [`Turning`].
    pub strayed: Option<u64>,
}

/// A call that no good run made.
#[derive(Debug, Clone, Copy)]
pub(super) struct StrangeCall {
    pub edge: Edge,
    pub time: u64,
    /// As for a [`Turning`], of its caller.
    pub strayed: Option<u64>,
}

/// Each list is in order of time.
#[derive(Debug)]
pub(super) struct ThreadTimeline {
    pub turnings: Vec<Turning>,
    footsteps: Vec<Footstep>,
    pub strange_calls: Vec<StrangeCall>,
    /// Where the thread ended, and then the calls that were open, if the order goes that far.
    pub end: Vec<Place>,
}

impl ThreadTimeline {
    /// `profile` is of the run that has this `order`.
    pub fn new(
        order: &Order,
        profile: &Profile,
        evidence: &Evidence<'_>,
        suspects: &BTreeSet<Way>,
    ) -> Self {
        let mut strange_since = HashMap::default();
        for Stretch { edge, first, .. } in &order.stretches {
            if edge.kind.is_call() && !evidence.is_familiar(edge) {
                strange_since.entry(*edge).or_insert(*first);
            }
        }
        let tree = MendedCalls::new(order, profile, evidence.symbols, &strange_since);

        let mut strange_calls = Vec::new();
        for stretch @ &Stretch {
            edge, first: time, ..
        } in &order.stretches
        {
            if strange_since.get(&edge) == Some(&time) {
                let strayed = tree.strayed(tree.before(stretch));
                strange_calls.push(StrangeCall {
                    edge,
                    time,
                    strayed,
                });
            }
        }

        let mut end = Vec::new();
        if let Some(last) = order.stretches.last().filter(|_| order.is_complete) {
            end.push(last.until.unwrap_or(last.edge.to));
            end.extend(tree.calls(tree.after(last)).iter().map(|call| call.from));
        }

        // A library's ways vary with every address and length, so only the suspects' modules count.
        let modules: BTreeSet<ModuleId> = suspects.iter().map(|way| way.at.module).collect();
        let is_ground =
            |edge: &Edge| modules.contains(&edge.from.module) && evidence.is_familiar(edge);
        Self {
            turnings: turnings(order, profile, &tree, suspects),
            footsteps: footsteps(order, &tree, is_ground, &strange_calls),
            strange_calls,
            end,
        }
    }

    pub fn footsteps_between(&self, after: u64, until: u64) -> &[Footstep] {
        let index = |time| self.footsteps.partition_point(|step| step.time <= time);
        &self.footsteps[index(after)..index(until.max(after))]
    }
}

fn turnings(
    order: &Order,
    profile: &Profile,
    tree: &MendedCalls,
    suspects: &BTreeSet<Way>,
) -> Vec<Turning> {
    let mut firsts: Vec<(Way, u64, CallIndex)> = Vec::new();
    let mut seen = BTreeSet::new();
    let mut last_visits = BTreeMap::<Place, u64>::new();
    for stretch in &order.stretches {
        for went in ways_of(stretch, suspects) {
            let last_visit = last_visits.entry(went.at).or_default();
            *last_visit = stretch.last.max(*last_visit);

            if suspects.contains(&went) && seen.insert(went) {
                let call = match went.turn {
                    Turn::FallsThrough => tree.after(stretch),
                    Turn::Taken | Turn::To(_) => tree.before(stretch),
                };
                firsts.push((went, stretch.first, call));
            }
        }
    }

    let turning = |(way, time, call): (Way, u64, CallIndex)| Turning {
        way,
        time,
        calls: tree.calls(call),
        strayed: tree.strayed(call),
        recurs: last_visits[&way.at] > time && way.counts_in(profile).otherwise > 0,
    };
    firsts.into_iter().map(turning).collect()
}

/// The ways that a stretch went at the branches of `suspects`, in order.
fn ways_of(stretch: &Stretch, suspects: &BTreeSet<Way>) -> Vec<Way> {
    let from = |at| {
        suspects
            .range(
                Way {
                    at,
                    turn: Turn::Taken,
                }..,
            )
            .map(|way| way.at)
    };
    let Stretch { edge, until, .. } = *stretch;

    let mut ways = Vec::new();
    if from(edge.from).next() == Some(edge.from) {
        ways.push(Way::of(&edge));
    }
    if let Some(until) = until.filter(|until| until.module == edge.to.module) {
        let passed = from(edge.to).take_while(|&at| at < until);
        ways.extend(passed.map(|at| Way {
            at,
            turn: Turn::FallsThrough,
        }));
    }
    ways
}

fn footsteps(
    order: &Order,
    tree: &MendedCalls,
    is_ground: impl Fn(&Edge) -> bool,
    strange_calls: &[StrangeCall],
) -> Vec<Footstep> {
    let mut times: Vec<u64> = strange_calls.iter().map(|call| call.time).collect();
    for stretch in order
        .stretches
        .iter()
        .filter(|stretch| is_ground(&stretch.edge))
    {
        times.extend([stretch.first, stretch.last]);
    }
    times.sort_unstable();
    times.dedup();

    // Only first times have their calls. But a strange call begins and ends with stretches that are
    // new, so the latest of those tells whether one is open.
    let footstep = |time| {
        let later = order
            .stretches
            .partition_point(|stretch| stretch.first <= time);
        let latest = order.stretches[..later].last();
        Footstep {
            time,
            strayed: latest.and_then(|latest| tree.strayed(tree.after(latest))),
        }
    };
    times.into_iter().map(footstep).collect()
}
