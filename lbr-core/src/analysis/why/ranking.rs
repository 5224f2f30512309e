//! Puts the leads in order: by how well they separate the runs, and then by what followed them.

use std::collections::{BTreeMap, BTreeSet};

use super::callers::CallerIndex;
use super::evidence::{Evidence, Lead};
use super::findings::KnownOrder;
use super::run::ObservedRun;
use super::score;
use super::timeline::{ThreadTimeline, Turning};
use super::way::Way;
use crate::model::Edge;

/// Leads that separate at least this nearly as well as the best count as its equals, since a cause
/// does not always lead to a failure.
const NEARLY_AS_WELL: f64 = 0.9;

/// Where a way is in the timelines, and how likely it is to have begun the failure.
#[derive(Clone, Copy)]
struct Placing {
    thread: usize,
    turning: usize,
    score: f64,
}

pub(super) struct Ranking<'a> {
    /// Likeliest first.
    pub leads: Vec<Lead>,
    /// The bad run whose order was followed.
    pub run: &'a ObservedRun,
    callers: CallerIndex<'a>,
    timelines: Vec<ThreadTimeline>,
    placings: BTreeMap<Way, Placing>,
}

impl<'a> Ranking<'a> {
    pub fn new(evidence: &'a Evidence<'a>, leads: Vec<Lead>) -> Self {
        let best = leads.iter().map(|lead| lead.separation).fold(0.0, f64::max);
        let is_strong = |lead: &Lead| lead.separation >= NEARLY_AS_WELL * best;
        let strong = leads.iter().filter(|lead| is_strong(lead));
        let strong: BTreeSet<Way> = strong.map(|lead| lead.way).collect();

        let run = most_telling_run(evidence, &strong);
        let callers = CallerIndex::new(&run.profile, evidence.symbols);
        let timeline_of = |order| ThreadTimeline::new(order, &run.profile, evidence, &strong);
        let timelines: Vec<_> = run.orders.iter().map(timeline_of).collect();
        let placings = placings(&timelines, evidence);

        let unplaced = strong.iter().filter(|way| !placings.contains_key(way));
        let unplaced = unplaced.map(|way| way.at).collect();
        let merit = |lead: &Lead| {
            let separation = if is_strong(lead) {
                best
            } else {
                lead.separation
            };
            match placings.get(&lead.way) {
                Some(placing) => (separation, false, placing.score),
                // The run survived what came in its beginning, if it outlasted its order.
                None => {
                    let is_late = run.order == KnownOrder::Partial;
                    (
                        separation,
                        is_late,
                        score::without_order(evidence, lead, &callers, &unplaced),
                    )
                }
            }
        };
        let mut merits: Vec<_> = leads.iter().map(|lead| (merit(lead), *lead)).collect();
        merits.sort_by(|(a, _), (b, _)| b.partial_cmp(a).expect("no merit is NaN"));
        let leads = merits.into_iter().map(|(_, lead)| lead).collect();

        Self {
            leads,
            run,
            callers,
            timelines,
            placings,
        }
    }

    /// Puts the leads at the branches of `edits` first, and adds those of which there is none.
    pub fn lead_with(&mut self, edits: Vec<Lead>) {
        let is_at_edit = |lead: &Lead| edits.iter().any(|edit| edit.way.at == lead.way.at);
        let (mut first, others): (Vec<_>, Vec<_>) = self.leads.drain(..).partition(is_at_edit);
        for edit in edits {
            if first.iter().all(|lead| lead.way.at != edit.way.at) {
                first.push(edit);
            }
        }
        self.leads = [first, others].concat();
    }

    /// The thread that went a `way`, and the index of that turning.
    pub fn timeline_of(&self, way: Way) -> Option<(&ThreadTimeline, usize)> {
        let placing = self.placings.get(&way)?;
        Some((&self.timelines[placing.thread], placing.turning))
    }

    fn turning_of(&self, way: Way) -> Option<&Turning> {
        self.timeline_of(way)
            .map(|(timeline, index)| &timeline.turnings[index])
    }

    /// The calls that were open when the run first went a `way`, innermost first.
    pub fn calls_at(&self, way: Way) -> Vec<Edge> {
        match self.turning_of(way) {
            Some(turning) => turning.calls.clone(),
            None => self.callers.calls_at(way.at),
        }
    }

    /// Whether one thread is known to have gone a `way` after an `earlier` one.
    pub fn is_after(&self, way: Way, earlier: Way) -> bool {
        let (Some(this), Some(that)) = (self.placings.get(&way), self.placings.get(&earlier))
        else {
            return false;
        };
        this.thread == that.thread && this.turning > that.turning
    }
}

/// The first bad run that went the most of these `ways`.
fn most_telling_run<'a>(evidence: &Evidence<'a>, ways: &BTreeSet<Way>) -> &'a ObservedRun {
    let alike = evidence
        .bad
        .iter()
        .filter(|witness| witness.is_same_build());
    let most = alike
        .rev()
        .max_by_key(|witness| ways.iter().filter(|&&way| witness.went(way)).count());
    most.unwrap_or(&evidence.bad[0]).run
}

fn placings(timelines: &[ThreadTimeline], evidence: &Evidence<'_>) -> BTreeMap<Way, Placing> {
    let mut placings = BTreeMap::<Way, Placing>::new();
    // The thread that ends last is the main one, which may only report another's failure.
    let mut best_of_main = None;
    for (thread, timeline) in timelines.iter().enumerate().rev() {
        let scores = score::scores(timeline, evidence);
        for (turning, &own) in scores.iter().enumerate() {
            let score = own + best_of_main.map_or(0.0, score::handed_over);
            let placing = Placing {
                thread,
                turning,
                score,
            };
            let kept = placings
                .entry(timeline.turnings[turning].way)
                .or_insert(placing);
            if score > kept.score {
                *kept = placing;
            }
        }
        best_of_main = best_of_main.or(scores.into_iter().reduce(f64::max));
    }
    placings
}
