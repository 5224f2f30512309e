//! Folds each loop of an activation to its last trip.

use foldhash::HashMap;

use super::LoopTrips;
use super::activations::{Step, StoryCall};
use super::facts::CodeFacts;
use super::syntax::is_loop_head;
use crate::model::Place;

pub(super) fn fold(activation: &mut StoryCall, facts: &CodeFacts) {
    let mut steps = std::mem::take(&mut activation.steps);
    if !activation.is_whole {
        drop_part_of_a_trip(&mut steps);
    }

    let kept = &mut activation.steps;
    let mut index_of: HashMap<Place, usize> = HashMap::default();
    // For each loop, by the index of its first step: the trip before the one that is kept.
    let mut trips_before: Vec<(usize, Vec<Step>)> = Vec::new();
    for mut step in steps {
        let place = step.facts.place;
        // `setjmp` has returned again. That is no loop, and what led to the `longjmp` matters.
        if kept
            .last()
            .is_some_and(|last| last.facts.is_call() && last.facts.next() != place)
            && let Some(&first) = index_of.get(&place)
        {
            index_of.retain(|_, &mut index| index < first);
        }

        let earlier = index_of.get(&place).copied();
        if let Some(first) =
            earlier.filter(|&first| kept.get(first).is_some_and(|old| old.facts.place == place))
        {
            let trip = kept.split_off(first);
            let (before, level) = trip[0]
                .trips
                .map_or((1, usize::MAX), |(trips, level)| (trips.count, level));
            let trips = LoopTrips {
                count: before + 1,
                may_be_more: !activation.is_whole,
            };
            step.trips = Some((trips, level.min(level_of(&trip))));
            trips_before.retain(|&(inner, _)| inner < first);
            trips_before.push((first, trip));
        }

        // The trip that has the clue stays, and any later ones are another loop.
        if step.holds_clue || step.was_interrupted {
            index_of.clear();
        } else {
            index_of.insert(place, kept.len());
        }
        kept.push(step);
    }

    for (first, mut trip) in trips_before.into_iter().rev() {
        if ends_at_its_test(&kept[first..], &trip, facts) {
            trip[0].trips = kept[first].trips.take();
            if let Some((trips, _)) = &mut trip[0].trips {
                trips.count -= 1;
            }
            kept.splice(first..first, trip);
        }
    }
}

/// A history that begins in a loop would have each trip begin at that point.
fn drop_part_of_a_trip(steps: &mut Vec<Step>) {
    let Some(first) = steps.first().map(|step| step.facts.place) else {
        return;
    };
    let Some(again) = steps
        .iter()
        .skip(1)
        .position(|step| step.facts.place == first)
    else {
        return;
    };
    let top = (0..=again)
        .min_by_key(|&index| steps[index].facts.place)
        .unwrap_or(0);
    if !steps[..top].iter().any(|step| step.holds_clue) {
        steps.drain(..top);
    }
}

/// The level of the function whose loop it is: the deepest that the whole trip stays in.
fn level_of(trip: &[Step]) -> usize {
    let first = &trip[0].facts.levels;
    let shared_with_first = |step: &Step| {
        let own = &step.facts.levels;
        let same = first
            .iter()
            .zip(own)
            .take_while(|(one, other)| one == other)
            .count();
        same.min(first.len().min(own.len()).saturating_sub(1))
    };
    trip.iter().map(shared_with_first).min().unwrap_or(0)
}

/// Whether `last` begins with the test that ends a `for` or `while`, and so with no trip at all.
fn ends_at_its_test(last: &[Step], trip_before: &[Step], facts: &CodeFacts) -> bool {
    let Some((_, level)) = last[0].trips else {
        return false;
    };
    let position_of = |step: &Step| {
        step.facts
            .levels
            .get(level)
            .and_then(|own| own.position.clone())
    };
    let head = position_of(&last[0]);
    let text = head
        .as_ref()
        .and_then(|head| facts.text_of(last[0].facts.place, head));
    match text {
        Some(text) if is_loop_head(&text) => {}
        Some(_) => return false,
        None => return leaves_at_once(last, trip_before),
    }

    let is_elsewhere =
        |step: &&Step| position_of(step).is_some_and(|position| Some(position) != head);
    let first_elsewhere =
        |steps: &[Step]| steps.iter().find(is_elsewhere).map(|step| step.facts.place);
    let has_test = last
        .iter()
        .take_while(|step| !is_elsewhere(step))
        .any(|step| step.facts.is_test());
    let ways = first_elsewhere(last).zip(first_elsewhere(trip_before));
    has_test && ways.is_some_and(|(now, before)| now != before)
}

/// The same without the source: the loop has other tests or calls, and is left at its first test.
fn leaves_at_once(last: &[Step], trip_before: &[Step]) -> bool {
    let is_notable = |step: &&Step| step.facts.is_test() || step.facts.is_call();
    let Some(test) = last.iter().position(|step| step.facts.is_test()) else {
        return false;
    };
    let places = || trip_before.iter().map(|step| step.facts.place);
    let is_outside =
        |next: &Step| !(places().min()..=places().max()).contains(&Some(next.facts.place));
    last.get(test + 1).is_some_and(is_outside)
        && trip_before
            .iter()
            .skip(test + 1)
            .any(|step| is_notable(&step))
}
