//! A call is one hit, whatever brings control back to the function's first instruction.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use lbr_testdata::{Program, repository};
use serde_json::Value;

use crate::support::{command, run};

pub fn reentry() -> PathBuf {
    Program::new("engine/reentry.c").flags(["-w"]).build()
}

/// Builds a file in `testdata/programs`.
pub fn build_go(source: &str) -> PathBuf {
    let source = repository().join("testdata/programs").join(source);
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(source.file_stem().unwrap());
    let built = run(Command::new("go")
        .arg("build")
        .arg("-o")
        .arg(&program)
        .arg(source));
    assert_eq!(built.status, 0, "{built:?}");
    program
}

pub fn goroutines() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build_go("engine/goroutines.go"));
    &BUILT
}

fn hits(options: &str, program: &Path, case: &str) -> Vec<Value> {
    let mut lbr = command("snap --engine software --depth 1 --count all --format json".split(' '));
    let ran = run(lbr
        .args(options.split(' '))
        .arg("--")
        .arg(program)
        .arg(case));
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.json_lines()
}

fn entries_and_returns(function: &str, program: &Path, case: &str) -> [usize; 2] {
    ["", " --return"].map(|moment| hits(&format!("--on {function}{moment}"), program, case).len())
}

#[test]
fn a_loop_at_the_entry_is_no_new_call_and_recursion_is() {
    for (function, calls) in [("drain", 4), ("spill", 4), ("recur", 20)] {
        assert_eq!(
            entries_and_returns(function, &reentry(), "loop"),
            [calls; 2],
            "{function}"
        );
    }
}

#[test]
fn a_handlers_detour_is_no_new_call() {
    assert_eq!(entries_and_returns("load", &reentry(), "fault"), [4; 2]);
    assert_eq!(entries_and_returns("drain", &reentry(), "timer"), [1000; 2]);
}

#[test]
fn the_call_after_one_that_a_handler_ended_is_a_new_one() {
    assert_eq!(hits("--on load", &reentry(), "give-up").len(), 4);
}

#[test]
fn a_handler_on_a_higher_stack_leaves_calls_open() {
    assert_eq!(
        entries_and_returns("signalled", &reentry(), "high-signal-stack"),
        [4; 2]
    );
}

#[test]
fn a_duration_leaves_out_translation_and_keeps_sleep() {
    // A busy machine can only lengthen a call, so the shortest of each is compared.
    let runs = [(); 5].map(|()| hits("--on quick --on slow --return", &reentry(), "first-call"));
    let shortest = |index: usize| {
        runs.iter()
            .map(|hits| hits[index]["duration_ns"].as_u64().unwrap())
            .min()
            .unwrap()
    };
    // With its 48 stops for translation, the quick one would take several milliseconds.
    assert!(
        shortest(0) < 500_000 && shortest(1) >= 19_000_000,
        "{} and {} ns",
        shortest(0),
        shortest(1)
    );
}

#[test]
#[ignore = "needs go"]
fn a_go_function_is_hit_once_and_seen_to_return() {
    assert_eq!(
        entries_and_returns("main.descend", goroutines(), "descend"),
        [101; 2]
    );
    for case in ["yield", "spin"] {
        assert_eq!(
            hits(&format!("--on main.{case}"), goroutines(), case).len(),
            800,
            "{case}"
        );
        let returns = hits(&format!("--on main.{case} --return"), goroutines(), case);
        let mut results: Vec<u64> = returns
            .iter()
            .map(|hit| hit["ret"].as_str().unwrap().parse().unwrap())
            .collect();
        results.sort_unstable();
        assert_eq!(results, Vec::from_iter(0..800), "{case}");
    }
}
