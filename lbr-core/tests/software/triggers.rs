//! What the engine makes of a trigger: which hits count, and what it knows of each.

use lbr_core::engine::{Hits, Mode, Snap};
use lbr_core::model::{BranchKind, Snapshot};
use lbr_testdata::Program;

use crate::support::*;

fn calls(case: &str, snap: Snap, on: &[&str], condition: Option<&str>) -> Traced {
    let program = Program::new("engine/calls.cpp").flags(["-O2"]).build();
    let traced = trace(&request(&program, &[case], Mode::Snap(snap)), on, condition);
    assert!(traced.status.success(), "{case}: {}", traced.status);
    traced
}

fn returns(case: &str, on: &[&str]) -> Traced {
    let mut snap = every_hit(8);
    snap.at_return = true;
    calls(case, snap, on, None)
}

fn argument(snapshot: &Snapshot) -> i64 {
    snapshot.call.args.as_ref().unwrap()[0].bits() as i64
}

/// Each hit's function, first argument and result.
fn results(traced: &Traced) -> Vec<(&str, i64, i64)> {
    let snapshots = traced.events.snapshots.iter();
    snapshots
        .inspect(|snapshot| assert_eq!(snapshot.branches.last().unwrap().kind, BranchKind::Ret))
        .map(|snapshot| {
            (
                snapshot.trigger.as_deref().unwrap(),
                argument(snapshot),
                snapshot.call.ret.unwrap().bits() as i64,
            )
        })
        .collect()
}

#[test]
fn returns_are_matched_to_their_calls_under_recursion() {
    let expected = [(0, 0), (1, 1), (2, 3), (3, 6)].map(|(n, sum)| ("triangle", n, sum));
    assert_eq!(results(&returns("recursion", &["triangle"])), expected);
}

#[test]
fn one_return_ends_a_whole_chain_of_tail_calls() {
    assert_eq!(
        results(&returns("tail", &["outer", "inner"])),
        [("inner", 6, -6), ("outer", 5, -6)]
    );
}

#[test]
fn calls_left_by_longjmp_or_an_exception_are_not_returns() {
    for case in ["longjmp", "throw"] {
        let traced = returns(case, &["escape", "guard"]);
        let expected = [
            ("escape", 0, 10),
            ("guard", 0, 10),
            ("guard", 1, -1),
            ("escape", 2, 12),
            ("guard", 2, 12),
        ];
        assert_eq!(results(&traced), expected, "{case}");
        assert!(
            traced
                .events
                .notes
                .iter()
                .any(|note| note.starts_with("1 of the calls never returned"))
        );
    }
}

#[test]
fn a_call_that_forks_returns_in_both_processes() {
    let traced = returns("fork", &["split"]);
    let mut found = results(&traced);
    found.sort();
    assert_eq!(found, [("split", 7, 0), ("split", 7, 1)]);
    assert!(
        traced
            .events
            .snapshots
            .iter()
            .all(|snapshot| snapshot.branches.len() == 8)
    );
}

#[test]
fn hits_are_numbered_once_across_threads_and_processes() {
    for case in ["threads", "processes"] {
        let mut snap = every_hit(4);
        (snap.skip, snap.hits) = (3990, Hits::First(50));
        let numbers: Vec<_> = calls(case, snap, &["inner"], None)
            .events
            .snapshots
            .iter()
            .map(|snapshot| snapshot.hit)
            .collect();
        assert_eq!(numbers, Vec::from_iter(3991..=4000), "{case}");
    }
}

#[test]
fn batched_hits_have_the_same_history_as_prompt_ones() {
    without_aslr();
    let history = |batched| {
        let mut snap = every_hit(40);
        (snap.batched, snap.at_return) = (batched, true);
        let snapshots = calls(
            "many",
            snap,
            &["inner"],
            Some("arg0 > 100 && (ret & 63) == 0"),
        )
        .events
        .snapshots;
        snapshots
            .iter()
            .map(|snapshot| (snapshot.hit, argument(snapshot), taken(&snapshot.branches)))
            .collect::<Vec<_>>()
    };
    let prompt = history(false);
    assert_eq!(prompt.len(), (101..200_000).filter(|n| n % 64 == 0).count());
    assert_same(&history(true), &prompt, "batched");
}

#[test]
fn compiled_conditions_agree_with_rust() {
    type Case = (&'static str, fn(i64) -> bool);
    let cases: [Case; 8] = [
        ("arg0 < -3 || arg0 >= 18", |n| !(-3..18).contains(&n)),
        ("(u8)arg0 > 250", |n| n as u8 > 250),
        ("(u64)arg0 <= 2", |n| n as u64 <= 2),
        ("arg0 * 3 - 1 == 8 + arg0 - arg0", |n| n == 3),
        ("!(arg0 & 7) && arg0 != 0", |n| n & 7 == 0 && n != 0),
        ("arg0 >> 2 == -2", |n| n >> 2 == -2),
        ("(~arg0 ^ 1) << 1 == (-arg0 | 6)", |n| {
            (!n ^ 1) << 1 == (-n | 6)
        }),
        ("arg0", |n| n != 0),
    ];
    for (text, holds) in cases {
        let found: Vec<_> = calls("range", every_hit(1), &["inner"], Some(text))
            .events
            .snapshots
            .iter()
            .map(argument)
            .collect();
        assert_eq!(
            found,
            Vec::from_iter((-20..20).filter(|&n| holds(n))),
            "{text}"
        );
    }
}

#[test]
fn routes_ignore_trip_counts_and_callees() {
    let mut snap = every_hit(1);
    (snap.at_return, snap.route, snap.batched) = (true, true, true);
    let mut results_by_route = std::collections::HashMap::<_, std::collections::BTreeSet<_>>::new();
    for snapshot in calls("routes", snap, &["scan"], None).events.snapshots {
        results_by_route
            .entry(snapshot.call.route.unwrap())
            .or_default()
            .insert(snapshot.call.ret.unwrap().bits() as i64);
    }
    let mut groups: Vec<Vec<_>> = results_by_route.into_values().map(Vec::from_iter).collect();
    groups.sort();
    assert_eq!(groups, [[-2], [-1], [0]]);
}

#[test]
fn a_route_ends_at_a_tail_call() {
    let mut snap = every_hit(1);
    (snap.at_return, snap.route) = (true, true);
    let snapshots = calls("tail-routes", snap, &["scan_all"], None)
        .events
        .snapshots;
    let kinds = |snapshot: &Snapshot| {
        snapshot
            .call
            .route
            .iter()
            .flatten()
            .map(|edge| edge.kind)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        snapshots.iter().map(kinds).collect::<Vec<_>>(),
        [[BranchKind::Jump]; 3]
    );
}

#[test]
fn each_argument_is_read_from_its_own_register() {
    let condition =
        "arg0 == 1 && arg1 == 11 && arg2 == 21 && arg3 == 31 && arg4 == 41 && arg5 == 51";
    for at_return in [false, true] {
        let mut snap = every_hit(1);
        snap.at_return = at_return;
        let snapshots = calls("six", snap, &["six"], Some(condition))
            .events
            .snapshots;
        let arguments = |snapshot: &Snapshot| {
            Vec::from_iter(
                snapshot
                    .call
                    .args
                    .iter()
                    .flatten()
                    .map(|value| value.bits()),
            )
        };
        assert_eq!(
            Vec::from_iter(snapshots.iter().map(arguments)),
            [[1, 11, 21, 31, 41, 51]]
        );
    }
}
