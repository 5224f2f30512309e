//! A recording's order, against the list of all its branches, which `exactness` checks in turn.

use std::collections::BTreeMap;

use lbr_core::engine::Mode;
use lbr_core::model::{BranchKind, Edge, Order, Place};
use lbr_testdata::Program;

use crate::support::*;

/// Its long loop fills the stream twice, and repeats itself exactly.
fn run(mode: Mode) -> Events {
    without_aslr();
    let program = Program::new("why/orders.c").flags(["-static"]).build();
    let arguments = ["-w300000", "1", "2x3", "4"];
    trace(&request(&program, &arguments, mode), &[], None).events
}

/// For each branch with the source of the next: its first and last times, and its first calls.
type Sightings = BTreeMap<(Edge, Place), (u64, u64, Vec<Edge>)>;

fn from_steps(steps: &[Edge]) -> Sightings {
    let (mut sightings, mut calls) = (Sightings::new(), Vec::new());
    for (pair, time) in steps.windows(2).zip(1..) {
        if pair[0].kind.is_call() {
            calls.push(pair[0]);
        } else if pair[0].kind == BranchKind::Ret {
            calls.pop();
        }
        let new = || (time, time, calls.iter().rev().copied().collect());
        sightings
            .entry((pair[0], pair[1].from))
            .or_insert_with(new)
            .1 = time;
    }
    sightings
}

/// Without the last stretch, which no branch ends.
fn from_order(order: &Order) -> Sightings {
    let mut sightings = Sightings::new();
    for stretch in &order.stretches[..order.stretches.len() - 1] {
        let call = |index: Option<u32>| Some(order.calls[index? as usize]);
        let calls = std::iter::successors(call(stretch.call), |inner| call(inner.caller));
        let new = (
            stretch.first,
            stretch.last,
            calls.map(|call| call.edge).collect(),
        );
        // Code may be translated twice, and then has two stretches.
        let known = sightings
            .entry((stretch.edge, stretch.until.unwrap()))
            .or_insert(new);
        known.1 = known.1.max(stretch.last);
    }
    sightings
}

#[test]
fn times_calls_and_counts_are_those_of_the_steps() {
    let stepped = run(record(true));
    // All in one way, all in the other, and first in that and then with counters.
    for (branches, is_complete) in [(u64::MAX, true), (10_000_000, true), (1000, false)] {
        let ordered = run(ordered(branches));
        let (counts, expected) = (&ordered.counts[0], &stepped.counts[0]);
        assert_same(&counts.edges, &expected.edges, "edges");
        assert_same(&counts.runs, &expected.runs, "runs");

        let [order] = &ordered.orders[..] else {
            panic!("one thread, one order")
        };
        let length = order.stretches.last().unwrap().first as usize;
        assert_eq!(order.is_complete, is_complete);
        assert_eq!(length == stepped.steps.len(), is_complete);
        assert_same(
            &Vec::from_iter(from_order(order)),
            &Vec::from_iter(from_steps(&stepped.steps[..length])),
            "stretches",
        );
    }
}
