//! Which of a thread's suspects began the failure.
//!
//! After a harmless turn, a run comes back to the good run's ground and stays there. After the cause
//! it does little but hand the failure up, and each caller in turn goes a new way:
//!
//! ```text
//! main  ────────────────────────────────────╳  if (status != 0)    handed up
//! parse    ───────────────────────────────╳    if (!token)         handed up
//! lex        ──╳────   ───────   ───────╳      if (c > '9')        the cause
//!              harmless
//! ```
//!
//! So a suspect gains for each caller that takes it up, and loses for the familiar ground between
//! those. What happens inside a call that no good run made, such as the printing of a backtrace,
//! counts for neither. The weights were chosen on half of the corpus of `scripts/bench why`.

use std::collections::BTreeSet;

use super::callers::CallerIndex;
use super::evidence::{Evidence, Lead};
use super::timeline::{StrangeCall, ThreadTimeline, Turning};
use crate::model::Place;

const TAKEN_UP_BY_CALLER: f64 = 3.0;
/// The same call got as far as another check, so the first had not made it give up.
const FOLLOWED_IN_SAME_CALL: f64 = -1.0;
const LEADS_TO_STRANGE_CALL: f64 = 1.5;
const REJOINS_AT_ONCE: f64 = -1.0;
/// The run came to the branch again, and also knew its good way.
const RECURS: f64 = -3.0;
const IN_STRANGE_CALL: f64 = -3.0;
/// Of two builds, a line that differs is the first that anybody would look at.
const ON_EDITED_LINE: f64 = 8.0;

/// It is the last turn before the first call of a function that is named for errors. This outweighs
/// one caller, so the test of a lookup's result comes before the lookup.
const RAISES_FIRST_ERROR: f64 = 5.0;
/// Parts of such names, in lower case.
const ERROR_WORDS: [&str; 7] = [
    "error", "fail", "fatal", "panic", "throw", "abort", "invalid",
];

/// Familiar ground costs 1 at this many footsteps, or branches, and 1 more each time that doubles.
const FOOTSTEPS_FOR_ONE: f64 = 8.0;
const BRANCHES_FOR_ONE: f64 = 200.0;
/// No number of callers makes up for a great deal of it.
const FOOTSTEPS_FOR_ONE_MORE: f64 = 200.0;
/// A call is a suspect's own doing if at most this many footsteps lie between them.
const FOOTSTEPS_TO_CALL: usize = 2;

/// Only this many of a thread's last suspects are scored, as each is held against all that follows.
const MOST_SCORED: usize = 400;
const UNSCORED: f64 = -1e9;

impl Turning {
    /// Whether something that had `strayed` then lay in a call that began after this.
    pub fn encloses(&self, strayed: Option<u64>) -> bool {
        strayed.is_some_and(|since| since >= self.time)
    }

    /// Whether `later` was in this one's call, or in one of its callers.
    pub fn hands_up_to(&self, later: &Self) -> bool {
        !self.encloses(later.strayed) && self.calls.ends_with(&later.calls)
    }
}

/// One for each of the timeline's turnings; the likeliest has the highest.
pub(super) fn scores(timeline: &ThreadTimeline, evidence: &Evidence<'_>) -> Vec<f64> {
    let first_scored = timeline.turnings.len().saturating_sub(MOST_SCORED);
    let raiser = raiser_of_first_error(timeline, evidence);
    let score = |(index, turning): (usize, &Turning)| {
        if index < first_scored {
            return UNSCORED;
        }
        let way = turning.way;
        sequel_score(timeline, index)
            + weight(raiser == Some(index), RAISES_FIRST_ERROR)
            + weight(turning.recurs, RECURS)
            + weight(evidence.rejoins(way), REJOINS_AT_ONCE)
            + weight(evidence.is_edited(way.at), ON_EDITED_LINE)
    };
    timeline.turnings.iter().enumerate().map(score).collect()
}

/// The index of that turning.
fn raiser_of_first_error(timeline: &ThreadTimeline, evidence: &Evidence<'_>) -> Option<usize> {
    let is_error = |call: &&StrangeCall| {
        let callee = evidence.symbols.function_at(call.edge.to);
        let name = callee.map(|callee| own_name(&callee.name).to_lowercase());
        name.is_some_and(|name| ERROR_WORDS.iter().any(|word| name.contains(word)))
    };
    let call = timeline.strange_calls.iter().find(is_error)?;
    let is_before = |turning: &Turning| turning.time < call.time && turning.strayed == call.strayed;
    timeline.turnings.iter().rposition(is_before)
}

/// What a suspect of another thread or process gains if the main thread has one too, which may only
/// have learnt of it.
pub(super) fn handed_over(best_of_main_thread: f64) -> f64 {
    best_of_main_thread + TAKEN_UP_BY_CALLER
}

/// A guess, for a way that is in no order. `suspects` are the branches of all such ways.
pub(super) fn without_order(
    evidence: &Evidence<'_>,
    lead: &Lead,
    callers: &CallerIndex<'_>,
    suspects: &BTreeSet<Place>,
) -> f64 {
    let calls = callers.calls_at(lead.way.at);
    let is_in_strange_call = calls.iter().any(|call| !evidence.is_familiar(call));
    let is_repeated = lead.bad.counts.this_way > lead.bad.runs as u64;
    callers.handings_up(lead.way.at, suspects) as f64
        + weight(is_in_strange_call, IN_STRANGE_CALL)
        + weight(is_repeated, RECURS)
        + weight(evidence.rejoins(lead.way), REJOINS_AT_ONCE)
        + weight(evidence.is_edited(lead.way.at), ON_EDITED_LINE)
}

/// Without its parameters and generic arguments, which often name a type of errors.
fn own_name(function: &str) -> &str {
    let method = function
        .rsplit_once(">::")
        .map_or(function, |(_, method)| method);
    method.split(['<', '(']).next().unwrap_or(method)
}

fn weight(holds: bool, weight: f64) -> f64 {
    if holds { weight } else { 0.0 }
}

/// How well the rest of the thread reads as the handing up of the turning at `index`.
fn sequel_score(timeline: &ThreadTimeline, index: usize) -> f64 {
    let cause = &timeline.turnings[index];
    let mut score = 0.0;
    let mut previous = cause;
    for later in &timeline.turnings[index + 1..] {
        if cause.hands_up_to(later) {
            let is_caller = later.calls.len() < previous.calls.len();
            score += if is_caller {
                TAKEN_UP_BY_CALLER
            } else {
                FOLLOWED_IN_SAME_CALL
            };
            score -= ground_cost(timeline, cause, previous.time, later.time);
            previous = later;
        }
    }
    score -= ground_cost(timeline, cause, previous.time, u64::MAX);

    let next_footsteps = timeline.footsteps_between(cause.time, u64::MAX).iter();
    let mut soon = next_footsteps.take(FOOTSTEPS_TO_CALL + 1);
    score
        + weight(
            soon.any(|step| cause.encloses(step.strayed)),
            LEADS_TO_STRANGE_CALL,
        )
}

/// What the familiar ground between two times says against a `cause`.
fn ground_cost(timeline: &ThreadTimeline, cause: &Turning, after: u64, until: u64) -> f64 {
    let (mut footsteps, mut branches) = (0, 0);
    let mut on_ground_since = Some(after);
    for step in timeline.footsteps_between(after, until) {
        branches += on_ground_since.map_or(0, |since| step.time - since);
        on_ground_since = (!cause.encloses(step.strayed)).then_some(step.time);
        footsteps += u64::from(on_ground_since.is_some());
    }
    let (footsteps, branches) = (footsteps as f64, branches as f64);
    (1.0 + footsteps / FOOTSTEPS_FOR_ONE + branches / BRANCHES_FOR_ONE).log2()
        + footsteps / FOOTSTEPS_FOR_ONE_MORE
}
