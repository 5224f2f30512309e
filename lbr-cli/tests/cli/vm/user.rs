//! User triggers. The software engine, run on this machine, gives the right answers.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::guest::{Case, Guest, Ran, case, column, history, items, json_lines, newest, snap};

const LOOP_AT_ENTRY: &str =
    "lbr snap --engine hardware --on drain --count all -o entries.lbr -- $REENTRY loop
    lbr snap --engine hardware --on drain --return --count all -o returns.lbr -- $REENTRY loop";
const GO_STACK_GROWTH: &str = "export GODEBUG=asyncpreemptoff=1
    lbr snap --engine hardware --on main.descend --count all -o entries.lbr -- $GOROUTINES descend
    lbr snap --engine hardware --on main.descend --return --count all -o returns.lbr -- $GOROUTINES descend";

pub fn cases(guest: Guest) -> Vec<Case> {
    vec![
        snap(
            "endbr64, through a shell",
            "--on target --count all -- sh -c '$HISTORY_CET; exit 3'",
            move |hits, ran| {
                assert_eq!((hits.len(), ran.status), (40, 3));
                assert_suffixes(guest, hits, &by_software(ran, "target", "full", &[]));
            },
        ),
        threads(guest),
        attached(guest),
        more_sites_than_breakpoints(),
        snap(
            "library, twice loaded",
            "--on plugin --count all -- $CALLS library $PLUGIN",
            |hits, _| {
                assert_eq!(column(hits, "/args/0"), ["1", "2"]);
                assert_eq!(newest(&hits[1]), ["indirect-call", "main", "plugin"]);
            },
        ),
        snap("fork", "--on leaf --count all -- $CALLS fork", |hits, _| {
            assert_eq!(column(hits, "/args/0"), ["1", "2"]);
            assert_ne!(hits[0]["pid"], hits[1]["pid"]);
        }),
        snap("ifunc", "--on indirect -- $CALLS ifunc", |hits, _| {
            assert_eq!(newest(&hits[0])[2], "chosen")
        }),
        snap(
            "filter and CPU",
            "--on target --filter call --last 30 -C 1 -- $HISTORY threads",
            move |hits, _| {
                assert_eq!(
                    column(hits, "/args/0"),
                    (110..140).map(|call| call.to_string()).collect::<Vec<_>>()
                );
                let kinds: HashSet<_> = hits
                    .iter()
                    .flat_map(|hit| column(items(&hit["branches"]), "/kind"))
                    .collect();
                assert_eq!(kinds, HashSet::from(["call", "indirect-call"]));
                assert!(
                    hits.iter()
                        .any(|hit| items(&hit["branches"]).len() == guest.depth()),
                    "the hardware itself filters"
                );
            },
        ),
        tight_loop(2),
        case("loop at the entry", LOOP_AT_ENTRY, |ran| {
            assert_eq!(
                ["entries.lbr", "returns.lbr"].map(|file| ran.snapshots(file).len()),
                [4, 4]
            );
        }),
        case("go stack growth", GO_STACK_GROWTH, |ran| {
            assert_eq!(
                ["entries.lbr", "returns.lbr"].map(|file| ran.snapshots(file).len()),
                [101, 101]
            );
        }),
        snap(
            "debugger",
            "--on leaf --count all -- $CALLS debugger",
            |hits, ran| {
                assert_eq!((hits.len(), ran.status), (1, 7));
                ran.says("asked for another tracer");
                ran.says("uses ptrace itself");
            },
        ),
        snap(
            "moved uprobes",
            "--on 'stage?' --count all -- $CALLS move",
            |hits, ran| {
                assert_eq!(ran.status, 7);
                assert!(
                    (6..12).contains(&hits.len()),
                    "all before the move, and those with breakpoints after it"
                );
                ran.says("moved its code");
            },
        ),
    ]
}

pub fn threads(guest: Guest) -> Case {
    snap(
        "threads",
        "--on target --count all -- $HISTORY threads",
        move |hits, ran| {
            assert_eq!(hits.len(), 80);
            assert_eq!(
                hits.iter()
                    .map(|hit| hit["cpu"].as_u64().unwrap())
                    .collect::<HashSet<_>>(),
                [0, 1].into()
            );
            assert_suffixes(
                guest,
                hits,
                &by_software(ran, "target", "none", &["threads"]),
            );
        },
    )
}

/// The threads are made after lbr has attached.
fn attached(guest: Guest) -> Case {
    let script = "$HISTORY wait go & target=$!
        sleep 0.5
        lbr snap --on target --count all --format json -p $target >hits &
        await hits; touch go; wait";
    case("attached", script, move |ran| {
        let mut hits = json_lines(&ran.read("hits"));
        hits.retain(|hit| hit["args"][0] != "-1");
        assert_eq!(hits.len(), 80);
        ran.says("hardware engine");
        assert_suffixes(
            guest,
            &hits,
            &by_software(ran, "target", "none", &["threads"]),
        );
    })
}

/// Each function starts with `endbr64`, which a uprobe single-steps, and few branches lie between
/// two hits.
fn more_sites_than_breakpoints() -> Case {
    snap(
        "uprobes",
        "--on 'step*' --count all -- $HISTORY_CET many",
        |hits, ran| {
            assert_eq!(
                column(hits, "/args/0"),
                (0..64).map(|call| call.to_string()).collect::<Vec<_>>()
            );
            let lengths = suffix_lengths(hits, &by_software(ran, "step*", "full", &["many"]));
            assert!(
                lengths.iter().filter(|&&length| length >= 10).count() >= 56,
                "{lengths:?}"
            );
        },
    )
}

pub fn tight_loop(runs: usize) -> Case {
    let script = format!(
        "for run in $(seq {runs}); do lbr snap --engine hardware --on leaf --skip $((run - 1)) --count 3 -o $run.lbr -- $CALLS tight; done"
    );
    case("tight loop", script, move |ran| {
        for run in 1..=runs {
            let hits = ran.snapshots(&format!("{run}.lbr"));
            assert_eq!(
                column(&hits, "/args/0"),
                [run - 1, run, run + 1].map(|call| call.to_string())
            );
            assert_eq!(hits[0]["hit"], run);
        }
    })
}

fn edges(snapshot: &Value) -> Vec<[&str; 3]> {
    let branches = items(&snapshot["branches"]);
    let [kinds, from, to] =
        ["/kind", "/from/file_offset", "/to/file_offset"].map(|pointer| column(branches, pointer));
    (0..branches.len())
        .map(|index| [kinds[index], from[index], to[index]])
        .collect()
}

/// The exact snapshots, by their first argument.
fn by_software(
    ran: &Ran,
    trigger: &str,
    protection: &str,
    arguments: &[&str],
) -> HashMap<String, Value> {
    let program = if protection == "full" {
        history(&["-fcf-protection=full"])
    } else {
        history(&[])
    };
    let options = [
        "--engine",
        "software",
        "--on",
        trigger,
        "--count",
        "all",
        "--",
        program.to_str().unwrap(),
    ];
    ran.lbr("snap", &[&options, arguments].concat())
        .into_iter()
        .map(|hit| (hit["args"][0].to_string(), hit))
        .collect()
}

fn suffix_lengths(hits: &[Value], exact: &HashMap<String, Value>) -> Vec<usize> {
    let length = |hit: &Value| {
        let (seen, exact) = (edges(hit), edges(&exact[&hit["args"][0].to_string()]));
        assert!(
            exact.ends_with(&seen),
            "hit {}:\n{seen:?}\n{exact:?}",
            hit["hit"]
        );
        assert!(
            items(&hit["branches"])
                .iter()
                .all(|branch| branch["gap_before"] == false && branch["doubtful"] == false)
        );
        seen.len()
    };
    hits.iter().map(length).collect()
}

fn assert_suffixes(guest: Guest, hits: &[Value], exact: &HashMap<String, Value>) {
    let lengths = suffix_lengths(hits, exact);
    let full = lengths
        .iter()
        .filter(|&&length| length + 4 >= guest.depth())
        .count();
    println!(
        "{full} of {} snapshots are within 4 entries of the depth; the first has {}",
        hits.len(),
        lengths[0]
    );
    assert!(10 * full >= 9 * hits.len(), "{lengths:?}");
}
