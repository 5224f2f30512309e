//! Counts, loops, comparisons and files.

use std::hint::black_box;

use lbr_core::analysis::profile::ProfileBuilder;
use lbr_core::format::Input;
use lbr_core::harness::PathMismatch;
use lbr_core::model::{BranchKind, Modules};
use lbr_core::{Recorder, RunProfile, capture, format};

use crate::routines::count_down;

fn three_calls(recorder: &mut Recorder) -> RunProfile {
    recorder
        .profile(|| (count_down(5), count_down(5), count_down(400_000)))
        .unwrap()
        .1
}

#[test]
fn counts_and_trips_are_exact() {
    let profile = three_calls(&mut Recorder::new().unwrap());
    assert_eq!((profile.calls(), profile.calls_to("count_down")), (3, 3));
    assert_eq!(profile.taken_in("count_down"), 400_010);
    assert_eq!(profile.taken_branches(), 400_013);
    assert_eq!(profile.conditionals_executed(), 400_010);
    assert_eq!(profile.iterations_in("count_down").unwrap(), 400_010);
    let histogram = &profile.loops().unwrap().loops[0].trips.histogram;
    assert!(
        matches!(histogram[..], [(5, 2), (200_000..=400_000, 1)]),
        "{histogram:?}"
    );
    assert_eq!(
        profile
            .graph("count_down")
            .unwrap()
            .blocks
            .iter()
            .map(|block| block.count)
            .collect::<Vec<_>>(),
        [3, 400_010, 3]
    );
    assert!(profile.to_string().contains("count_down"));
}

#[test]
fn a_run_past_the_route_limit_keeps_its_counts_and_refuses_comparison() {
    let profile = three_calls(&mut Recorder::builder().route_limit(1000).build().unwrap());
    assert_eq!(
        (profile.taken_branches(), profile.conditionals_executed()),
        (400_013, 400_010)
    );
    assert!(matches!(
        profile.same_path(&profile),
        Err(PathMismatch::Incomparable(_))
    ));
}

#[test]
fn same_path_names_the_first_difference() {
    let mut recorder = Recorder::new().unwrap();
    let four = recorder.profile(|| count_down(4)).unwrap().1;
    four.same_path(&recorder.profile(|| count_down(4)).unwrap().1)
        .unwrap();
    let Err(PathMismatch::Differs(difference)) =
        four.same_path(&recorder.profile(|| count_down(6)).unwrap().1)
    else {
        panic!("they differ");
    };
    assert_eq!(difference.shared, 4);
    assert_eq!(
        [difference.first, difference.second].map(|edge| edge.unwrap().kind),
        [BranchKind::Ret, BranchKind::Cond]
    );
    assert!(difference.to_string().contains("count_down"));

    let [short, long] = [3, 300].map(|n| capture(|| count_down(n)).unwrap().1);
    short.same_path(&short).unwrap();
    assert!(matches!(
        long.same_path(&long),
        Err(PathMismatch::Incomparable(_))
    ));
}

#[test]
fn a_filter_reaches_back_past_what_it_drops() {
    let mut recorder = Recorder::builder()
        .depth(8)
        .filter([BranchKind::Ret])
        .build()
        .unwrap();
    let trace = recorder
        .capture(|| (count_down(300_000), count_down(300_000)))
        .unwrap()
        .1;
    assert_eq!(
        (
            trace.branches_in("count_down").count(),
            trace.branches().len(),
            trace.is_truncated()
        ),
        (2, 2, false)
    );
}

#[test]
fn branches_are_found_by_source_line() {
    let (line, closure) = (line!(), || black_box(count_down(2)));
    let trace = capture(closure).unwrap().1;
    assert!(
        trace
            .branches_on("harness/results.rs", line)
            .any(|branch| branch.kind.is_call()),
        "{trace}"
    );
    assert_eq!(
        trace.branches_on("harness/results.rs", line + 20).count(),
        0
    );
}

#[test]
fn saved_results_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name| {
        let modules = Modules::default();
        let mut builder = ProfileBuilder::new(&modules);
        format::read(
            Input::open(folder.path().join(name)).unwrap(),
            &modules,
            &mut builder,
        )
        .unwrap();
        builder.finish()
    };
    three_calls(&mut Recorder::new().unwrap())
        .save(folder.path().join("profile.lbr"))
        .unwrap();
    capture(|| count_down(5))
        .unwrap()
        .1
        .save(folder.path().join("trace.lbr"))
        .unwrap();
    assert_eq!(
        (read("profile.lbr").entries(), read("trace.lbr").entries()),
        (400_013, 6)
    );
    assert!(!read("profile.lbr").trips().is_empty());
}
