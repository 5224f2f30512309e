//! `lbr snap` on the software engine: conditions, slow calls, groups, stacks and crashes.

use std::path::PathBuf;

use lbr_testdata::Program;
use serde_json::{Value, json};

use crate::snap::{each, last_branch, line_of, snap, snap_json};

fn outcomes(flags: &[&str]) -> PathBuf {
    Program::new("outcomes.c").flags(flags).build()
}

fn misfortunes() -> PathBuf {
    Program::new("misfortunes.c").build()
}

fn functions(snapshot: &Value) -> Vec<&str> {
    snapshot["stack"]
        .as_array()
        .unwrap()
        .iter()
        .map(|frame| frame["symbol"].as_str().unwrap_or("?"))
        .collect()
}

#[test]
fn an_int_result_is_negative_where_its_type_is_known() {
    let failing = |condition, flags| {
        snap(
            &[
                "--on", "validate", "--if", condition, "--count", "all", "--format", "json",
            ],
            &outcomes(flags),
            &[],
        )
    };
    let typed = failing("ret < 0 && arg0 > 1", &[]);
    let hits = typed.json_lines();
    assert_eq!(
        (typed.status, each(&hits, "/ret")),
        (7, json!(["-2", "-3", "-22", "-22"]))
    );
    assert_eq!(
        each(&hits, "/args"),
        json!([["3", "4"], ["5", "6"], ["7", "1"], ["9", "3"]])
    );
    assert_eq!(
        (
            &last_branch(&hits[0])["kind"],
            &last_branch(&hits[0])["from"]["symbol"]
        ),
        (&json!("ret"), &json!("validate"))
    );
    assert!(!typed.stderr.contains("warning"), "{typed:?}");

    for flags in [&["-g0"], &["-g1"]] {
        assert!(failing("ret < 0", flags).stderr.contains("write (i32)ret"));
    }
    let cast = failing("(i32)ret < 0", &["-g0"]);
    assert!(
        cast.json_lines().len() == 5 && !cast.stderr.contains("warning"),
        "{cast:?}"
    );
}

#[test]
fn arguments_are_those_in_integer_registers() {
    let ran = snap(
        &[
            "--on",
            "mixed",
            "--return",
            "--if",
            "arg0 == -3 && arg3 == NULL",
        ],
        &outcomes(&[]),
        &[],
    );
    let call = "arg0 = -3, arg1 = 4, arg2 = 5, arg3 = 0x0, arg4 = 200   returned 207   took ";
    assert!(
        ran.stdout.contains(call) && ran.stdout.contains(" under translation\n"),
        "{ran:?}"
    );
}

#[test]
fn only_the_slow_call_is_taken() {
    let options = ["--on", "nap", "--slower-than", "250ms", "--count", "all"];
    let hits = snap_json(&options, &outcomes(&["-DSLOW"]), &[]);
    assert_eq!(each(&hits, "/args"), json!([["300"]]));
    assert!(hits[0]["duration_ns"].as_u64().unwrap() >= 300_000_000 && hits[0]["ret"].is_null());
}

#[test]
fn five_error_exits_split_a_million_calls_exactly() {
    let groups = snap_json(
        &["--on", "validate", "--group-by", "path,ret", "--depth", "4"],
        &outcomes(&[]),
        &["1000000"],
    );
    assert_eq!(
        each(&groups, "/count"),
        json!([500_000, 100_000, 100_000, 100_000, 100_000, 100_000])
    );
    assert_eq!(
        each(&groups, "/key/ret"),
        json!(["0", "-1", "-2", "-3", "-22", "-22"])
    );
    let tests = [1, 2, 3, 4, 5].map(|number| line_of("outcomes.c", &format!("test {number}")));
    assert_eq!(each(&groups[1..], "/parts_at/line"), json!(tests));
    assert_eq!(
        each(&groups, "/example/args/0"),
        json!(["0", "1", "3", "5", "7", "9"])
    );
}

#[test]
fn the_report_names_where_failing_calls_first_part() {
    let ran = snap(
        &["--on", "validate", "--group-by", "path,ret"],
        &outcomes(&[]),
        &["100"],
    );
    let parting = ran
        .stdout
        .lines()
        .find(|line| line.starts_with("failing calls (ret < 0) first part"))
        .expect(&ran.stdout);
    assert!(
        parting.ends_with(&format!(" outcomes.c:{}", line_of("outcomes.c", "test 1"))),
        "{ran:?}"
    );
    assert!(ran.stdout.starts_with("100 hits in 6 groups\n"));
}

#[test]
fn hits_group_by_caller_and_by_thread() {
    let groups = snap_json(
        &["--on", "tick", "--group-by", "caller"],
        &outcomes(&[]),
        &[],
    );
    assert_eq!(each(&groups, "/count"), json!([5, 1]));
    assert_eq!(
        each(&groups, "/key/caller/line"),
        json!(["worker ticks", "main ticks"].map(|call| line_of("outcomes.c", call)))
    );
    let groups = snap_json(
        &["--on", "tick", "--group-by", "thread"],
        &outcomes(&[]),
        &[],
    );
    assert_eq!(
        (each(&groups, "/count"), &groups[1]["key"]["thread"]),
        (json!([5, 1]), &groups[1]["example"]["pid"])
    );
}

#[test]
fn a_stack_is_unwound_by_whichever_table_there_is() {
    let folder = tempfile::tempdir().unwrap();
    let without_eh_frame = |flags: &[&str], name| {
        let (copy, mut objcopy) = (
            folder.path().join(name),
            std::process::Command::new("objcopy"),
        );
        objcopy
            .args(["--rename-section", ".eh_frame=.unused"])
            .arg(outcomes(flags))
            .arg(&copy);
        assert!(objcopy.status().unwrap().success());
        copy
    };
    let sframe = without_eh_frame(&["-Wa,--gsframe"], "sframe");
    let frame_pointers = without_eh_frame(&["-fno-omit-frame-pointer"], "frame-pointers");
    for program in [outcomes(&[]), sframe, frame_pointers] {
        let hits = snap_json(
            &["--on", "nap", "--if", "arg0 == 0", "--stack"],
            &program,
            &[],
        );
        assert_eq!(
            functions(&hits[0])[..6],
            ["nap", "descend", "descend", "descend", "descend", "main"],
            "{program:?}"
        );
        let lines = [1, 5].map(|frame| &hits[0]["stack"][frame]["line"]);
        assert_eq!(
            json!(lines),
            json!(["the bottom", "descends"].map(|call| line_of("outcomes.c", call)))
        );
    }
}

#[test]
fn equal_stacks_share_an_id() {
    let hits = snap_json(
        &["--on", "tick", "--count", "all", "--stack"],
        &outcomes(&[]),
        &[],
    );
    let mut ids = each(&hits, "/stack_id").as_array().unwrap().clone();
    ids.dedup();
    assert_eq!(
        (hits.len(), ids.len(), functions(&hits[5]).last()),
        (6, 2, Some(&"_start"))
    );
}

#[test]
fn a_stack_goes_through_a_signal_handler() {
    let hits = snap_json(&["--on", "handler", "--stack"], &misfortunes(), &["signal"]);
    let own: Vec<_> = functions(&hits[0])
        .into_iter()
        .filter(|name| ["handler", "interrupted", "main"].contains(name))
        .collect();
    assert_eq!(
        (own, &last_branch(&hits[0])["kind"]),
        (vec!["handler", "interrupted", "main"], &json!("signal"))
    );
}

#[test]
fn a_crash_shows_how_it_was_reached() {
    let ran = snap(
        &["--on-crash", "--stack", "--format", "json"],
        &misfortunes(),
        &["null"],
    );
    let crash = &ran.json_lines()[0];
    assert_eq!(
        (
            ran.status,
            &crash["crash"]["name"],
            &crash["crash"]["fault_address"]
        ),
        (139, &json!("SIGSEGV"), &json!("0x0"))
    );
    assert_eq!(
        last_branch(crash)["from"]["line"],
        line_of("misfortunes.c", "calls null")
    );
    assert_eq!(functions(crash)[..3], ["?", "call_null", "main"]);

    let ran = snap(&["--on-crash", "--stack"], &misfortunes(), &["smash"]);
    assert!(
        ran.stdout
            .contains("SIGSEGV at 0x41414141, fault address 0x41414141  <- crash"),
        "{ran:?}"
    );
    assert!(ran.stdout.lines().any(|line| line.starts_with("ret")
        && line.contains("smash+")
        && line.ends_with("0x41414141")));

    let ran = snap(&["--on-crash", "--stack"], &misfortunes(), &["overflow"]);
    assert!(
        ran.stdout.contains("SIGSEGV at overflow") && ran.stdout.lines().count() < 20,
        "{ran:?}"
    );

    let ran = snap(&["--on-crash"], &misfortunes(), &[]);
    assert!(
        ran.status == 0 && ran.stdout.is_empty() && ran.stderr.contains("nothing crashed"),
        "{ran:?}"
    );
}
