//! A function is one function however it was split or hardened. Each program says how often it
//! calls what.

use std::fs;

use lbr_testdata::Program;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::graphs::{items, json, lbr, recorded};
use crate::languages::{assert_hits, holding};

/// The names and calls of the functions that `name` means in the folder's recording.
fn functions(folder: &TempDir, name: &str) -> Value {
    let report = json(folder, &format!("report --fn {name}"));
    items(&report["functions"])
        .iter()
        .map(|row| json!([row["function"], row["calls"]]))
        .collect()
}

/// `suffix` is that of a part which the build must have, for the test to mean anything.
fn check_split(program: &Program, suffix: &str, calls: u64) -> TempDir {
    let folder = recorded(program);
    assert!(
        lbr(&folder, "report --fn checked --top 0")
            .stdout
            .contains(&format!("checked{suffix}"))
    );
    // Any row after it is of a caller, into which its head was inlined.
    assert_eq!(functions(&folder, "checked")[0], json!(["checked", calls]));
    assert!(
        lbr(&folder, "cfg --fn checked")
            .stdout
            .contains(&format!(" {calls} calls "))
    );

    let loops = json(&folder, "loops --fn checked");
    let hottest = &loops["loops"][0];
    assert_eq!(
        (&hottest["entries"], &hottest["iterations"]),
        (&7.into(), &140.into())
    );

    let folded = lbr(&folder, "export --to folded").stdout;
    assert!(
        folded.contains("checked") && !folded.contains("checked."),
        "{folded}"
    );
    folder
}

#[test]
fn gccs_tail_and_cold_part_belong_to_their_function() {
    // One call ends within the head that `main` has inlined.
    let folder = check_split(&Program::new("split.c").flags(["-O2"]), ".part.0.cold", 9);
    assert_hits(&folder, &[("checked", "checked", 10)]);
    assert_hits(&folder, &[("checked.part.0", "checked.part.0", 7)]);

    fs::remove_file(folder.path().join("app")).unwrap();
    assert_eq!(functions(&folder, "checked"), json!([["checked", 9]]));
}

#[test]
fn head_and_tail_are_one_hit_without_debug_information() {
    let folder = holding(&Program::new("split.c").flags(["-O2", "-g0"]).build());
    assert_hits(&folder, &[("checked", "checked", 9)]);
    assert!(
        lbr(&folder, "snap --engine software --on checked -- ./app")
            .stderr
            .contains("may be missed")
    );
}

#[test]
#[ignore = "needs clang"]
fn clangs_block_sections_belong_to_their_function() {
    let flags = ["-O2", "-fno-inline", "-fbasic-block-sections=all"];
    let folder = check_split(
        &Program::new("split.c").compiler("clang-19").flags(flags),
        ".__part.",
        10,
    );
    assert_hits(&folder, &[("checked", "checked", 10)]);
}

fn by_gcc(flags: &[&str]) -> Program {
    Program::new("hardened.c")
        .flags(["-O2", "-fcf-protection=none"])
        .flags(flags)
}

const THUNKS: &[&str] = &["-mindirect-branch=thunk", "-mfunction-return=thunk"];
const INLINED_THUNKS: &[&str] = &[
    "-mindirect-branch=thunk-inline",
    "-mfunction-return=thunk-inline",
];

/// How often the report has a branch of this kind between two functions.
fn taken(report: &Value, kind: &str, from: &str, to: &str) -> u64 {
    let is_meant = |edge: &&Value| {
        edge["kind"] == kind && edge["from"]["symbol"] == from && edge["to"]["symbol"] == to
    };
    items(&report["edges"])
        .iter()
        .filter(is_meant)
        .map(|edge| edge["count"].as_u64().unwrap())
        .sum()
}

fn check_dispatch(program: &Program) -> TempDir {
    let folder = holding(&program.build());
    lbr(&folder, "record --engine software -- ./app");
    let report = json(&folder, "report --top 0");
    assert_eq!(
        ["add_one", "negate"].map(|to| taken(&report, "indirect-call", "dispatch", to)),
        [5, 3]
    );

    // Every branch that ran is either shown or counted as removed.
    let shown: u64 = items(&report["edges"])
        .iter()
        .map(|edge| edge["count"].as_u64().unwrap())
        .sum();
    assert_eq!(
        report["entries"],
        shown + report["removed"]["thunk"].as_u64().unwrap()
    );

    let listing = lbr(&folder, "snap --engine software --on negate -- ./app").stdout;
    let last = listing.trim_end().lines().last().unwrap();
    assert!(
        last.contains("indirect-call  dispatch+") && last.contains("via thunk"),
        "{listing}"
    );

    // Several callers share the thunk on their way to several targets.
    lbr(&folder, "record --engine software -o shared.lbr -- ./app 0");
    let report = json(&folder, "report --top 0 shared.lbr");
    for (kind, from, counts) in [
        ("indirect-call", "dispatch", [5, 3]),
        ("indirect-call", "other", [2, 4]),
        ("indirect-jump", "forward", [0, 6]),
    ] {
        assert_eq!(
            ["add_one", "negate"].map(|to| taken(&report, kind, from, to)),
            counts,
            "{from}"
        );
    }
    for export in ["callgrind", "folded"] {
        assert!(
            !lbr(&folder, &format!("export shared.lbr --to {export}"))
                .stdout
                .contains("_thunk")
        );
    }

    // Snapshots are folded one by one, whoever shares the thunk.
    lbr(
        &folder,
        "snap --engine software --on negate --count all --depth 4 -o hits.lbr -- ./app 0",
    );
    let report = json(&folder, "report --top 0 hits.lbr");
    assert!(
        taken(&report, "indirect-call", "other", "negate") >= 4,
        "{report}"
    );
    assert_eq!(taken(&report, "indirect-jump", "forward", "negate"), 6);
    folder
}

#[test]
fn a_call_through_a_retpoline_is_one_branch() {
    check_dispatch(&by_gcc(THUNKS));

    let folder = check_dispatch(&by_gcc(INLINED_THUNKS));
    assert_eq!(
        taken(
            &json(&folder, "report --top 0"),
            "ret",
            "negate",
            "dispatch"
        ),
        3
    );
    let graph = lbr(&folder, "cfg --fn dispatch").stdout;
    assert!(
        graph.contains("8 calls") && !graph.contains("never ran"),
        "{graph}"
    );
}

#[test]
fn a_route_goes_on_through_a_retpoline() {
    let folder = holding(&by_gcc(&["-mindirect-branch=thunk"]).build());
    let group = json(
        &folder,
        "snap --engine software --on interpret --return --group-by path -- ./app 0",
    );
    let last = items(&group["key"]["path"]).last().unwrap();
    assert_eq!(
        (&last["from"]["line"], &last["to"]["line"]),
        (&29.into(), &31.into()),
        "{group}"
    );
}

#[test]
#[ignore = "needs clang and lld"]
fn so_it_is_with_clang_and_lld() {
    for flags in [
        ["-mretpoline", "-Wl,-z,retpolineplt,-z,lazy"],
        ["-mlvi-cfi", "-Wl,-z,retpolineplt,-z,now"],
    ] {
        let folder = check_dispatch(&by_gcc(&flags).compiler("clang-19").flags(["-fuse-ld=lld"]));
        let hit = json(&folder, "snap --engine software --on strtol@plt -- ./app 0");
        assert_eq!(hit["trigger"], "strtol@plt");
    }
}

#[test]
fn a_loop_through_a_thunk_keeps_its_trips() {
    for flags in [&[][..], THUNKS, INLINED_THUNKS] {
        let folder = holding(&by_gcc(flags).build());
        let loops = json(&folder, "loops --engine software --fn interpret -- ./app 0");
        let [only] = items(&loops["loops"]) else {
            panic!("{loops}")
        };
        assert_eq!(
            (&only["entries"], &only["iterations"]),
            (&2.into(), &18.into()),
            "{flags:?}"
        );
        assert!(
            lbr(&folder, "loops --engine software --fn interpret -- ./app 0")
                .stdout
                .contains("all 9")
        );
    }
}

#[test]
fn hardening_alone_changes_no_count_of_calls() {
    let calls = |flags| {
        let folder = holding(&by_gcc(flags).build());
        lbr(&folder, "record --engine software -- ./app 0");
        let report = json(&folder, "report --module app --top 0");
        let rows = items(&report["functions"])
            .iter()
            .filter(|row| row["function"].is_string());
        rows.map(|row| (row["function"].to_string(), row["calls"].as_u64()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    assert_eq!(calls(THUNKS), calls(&[]));
    assert_eq!(calls(INLINED_THUNKS), calls(&[]));
}

#[test]
fn stripping_does_not_hide_a_thunk() {
    let folder = holding(&by_gcc(THUNKS).flags(["-s"]).build());
    let report = json(
        &folder,
        "report --engine software --module app --top 0 -- ./app",
    );
    let calls = items(&report["edges"])
        .iter()
        .filter(|edge| edge["kind"] == "indirect-call");
    let counts: Vec<_> = calls
        .map(|edge| edge["count"].as_u64().unwrap())
        .filter(|&count| count > 1)
        .collect();
    assert_eq!(counts, [5, 3]);
}

#[test]
fn files_raw_listings_and_optimisers_keep_every_hop() {
    let folder = holding(&by_gcc(THUNKS).build());
    lbr(
        &folder,
        "snap --engine software --on negate --depth 3 -o hit.lbr -- ./app",
    );
    let raw = lbr(&folder, "show --raw hit.lbr").stdout;
    let kinds: Vec<_> = raw
        .lines()
        .filter(|line| line.contains("->"))
        .map(|line| &line[..4])
        .collect();
    assert_eq!(kinds, ["call", "call", "ret "], "{raw}");

    let hit = json(&folder, "show hit.lbr");
    let removed: Value = items(&hit["removed"])
        .iter()
        .map(|hop| json!([hop["index"], hop["reason"]]))
        .collect();
    assert_eq!(
        (items(&hit["branches"]).len(), removed),
        (1, json!([[1, "thunk"], [0, "thunk"]]))
    );

    let script = lbr(&folder, "export hit.lbr --to perf-script").stdout;
    assert_eq!(script.matches("/0x").count(), 3, "{script}");
    assert!(
        !lbr(&folder, "export hit.lbr --to perfetto")
            .stdout
            .contains("thunk")
    );
}

#[test]
fn counts_that_leave_a_doubt_are_not_guessed_at() {
    // Started by a shell, the program is only counted, and two callers share the thunk.
    let folder = holding(&by_gcc(THUNKS).build());
    fs::write(folder.path().join("script"), "./app 0").unwrap();
    let report = json(&folder, "report --engine software --top 0 -- sh script");
    assert_eq!(
        taken(&report, "call", "dispatch", "__x86_indirect_thunk_rax"),
        8
    );
    assert_eq!(
        taken(
            &report,
            "indirect-jump",
            "__x86_indirect_thunk_rax",
            "add_one"
        ),
        7
    );
}
