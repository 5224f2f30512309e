//! Programs that end, or keep lbr busy, at the worst moment for it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use lbr_testdata::Program;
use serde_json::Value;

use crate::keeper::{Family, lbr_words};
use crate::procfs::{eventually, holds_within};

/// Waits for lbr and all that it started to end well, and returns the output.
#[track_caller]
fn finish(mut lbr: Family) -> String {
    *lbr.stdin() = None;
    assert!(
        holds_within(Duration::from_secs(120), || lbr.is_gone()),
        "it hangs; {}",
        lbr.describe()
    );
    assert!(lbr.head_ending().unwrap().success(), "{}", lbr.describe());
    lbr.stdout()
}

#[track_caller]
fn run(arguments: &str, more: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    finish(Family::start(
        folder.path(),
        "lbr",
        &lbr_words(arguments, more),
    ))
}

fn build(name: &str) -> String {
    Program::new(format!("engine/{name}.c"))
        .build()
        .display()
        .to_string()
}

/// The process exits while lbr, which has its count, is letting the other threads go.
fn snap_at_exit(times: usize, command: &[&str]) {
    for _ in 0..times {
        let output = run("snap --on libc.so.6:_exit --depth 2 --", command);
        assert_eq!(output.matches("<- trigger").count(), 1, "{output}");
    }
}

#[test]
fn a_process_may_exit_while_it_is_let_go() {
    snap_at_exit(40, &[&build("idle_thread")]);
}

#[test]
fn a_child_runs_although_its_parent_was_killed_in_fork() {
    for _ in 0..3 {
        run("record -o out.lbr --", &[&build("killed_forker")]);
    }
}

#[test]
fn busy_threads_do_not_starve_the_one_that_would_stop_them() {
    let threads = 4 * std::thread::available_parallelism().unwrap().get() + 4;
    // The shell keeps the main thread from being lbr's own child, which `wait` would favour.
    let script = format!("{} {threads} 100; true", build("crowd"));
    for _ in 0..3 {
        run(
            "snap --on work --group-by thread --",
            &["sh", "-c", &script],
        );
    }
}

const CROWD: usize = 32;
const EVEN_SHARE: usize = 200;

fn snap_crowd() -> String {
    let hits = CROWD * EVEN_SHARE;
    format!("snap --on work --depth 1 --count {hits} -o hits.json")
}

fn assert_fair(folder: &Path) {
    let mut hits = BTreeMap::<u64, usize>::new();
    for line in std::fs::read_to_string(folder.join("hits.json"))
        .unwrap()
        .lines()
    {
        let snapshot: Value = serde_json::from_str(line).unwrap();
        *hits.entry(snapshot["tid"].as_u64().unwrap()).or_default() += 1;
    }
    assert_eq!(hits.len(), CROWD, "{hits:?}");
    assert!(
        hits.values().all(|&count| count >= EVEN_SHARE / 4),
        "{hits:?}"
    );
}

#[test]
fn each_of_32_busy_threads_gets_its_share_of_hits() {
    let folder = tempfile::tempdir().unwrap();
    let words = lbr_words(
        &snap_crowd(),
        &["--", &build("crowd"), &CROWD.to_string(), "0"],
    );
    let mut lbr = Family::start(folder.path(), "lbr", &words);
    lbr.stdin().as_mut().unwrap().write_all(b"x").unwrap();
    eventually("the last hit", || folder.path().join("hits.json").exists());
    assert_fair(folder.path());
}

#[test]
fn each_of_32_busy_threads_gets_its_share_of_hits_when_attached() {
    let folder = tempfile::tempdir().unwrap();
    let mut crowd = Family::start(
        folder.path(),
        "crowd",
        &[&build("crowd"), &CROWD.to_string(), "0"],
    );
    eventually("the program's start", || !crowd.stdout().is_empty());
    crowd.stdin().as_mut().unwrap().write_all(b"x").unwrap();
    let words = lbr_words(&snap_crowd(), &["-p", &crowd.head().to_string()]);
    finish(Family::start(folder.path(), "lbr", &words));
    assert_fair(folder.path());
}

mod slow {
    use super::*;

    const TIMES: usize = 200;

    #[test]
    #[ignore = "needs node"]
    fn node_ends_at_every_snapshot_of_its_exit() {
        snap_at_exit(TIMES, &["node", "-e", "1"]);
    }

    #[test]
    #[ignore = "needs xz"]
    fn xz_ends_at_every_snapshot_of_its_exit() {
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("numbers");
        std::fs::write(
            &input,
            (0..50_000)
                .map(|number| format!("{number}\n"))
                .collect::<String>(),
        )
        .unwrap();
        // Small blocks, so that both threads are started.
        snap_at_exit(
            TIMES,
            &[
                "xz",
                "-T2",
                "-1",
                "--block-size=64KiB",
                "-kf",
                input.to_str().unwrap(),
            ],
        );
    }

    #[test]
    #[ignore = "needs Python"]
    fn python_with_daemon_threads_ends_at_every_snapshot_of_its_exit() {
        // `python3` may be a wrapper script, whose own children would exit first.
        let mut ask = std::process::Command::new("python3");
        let python =
            crate::support::run(ask.args(["-c", "import sys; print(sys.executable)"])).stdout;
        let script = "import threading, time\n\
            for _ in range(3): threading.Thread(target=time.sleep, args=[1000], daemon=True).start()";
        snap_at_exit(TIMES, &[python.trim(), "-S", "-c", script]);
    }
}
