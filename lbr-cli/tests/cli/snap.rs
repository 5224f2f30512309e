//! `lbr snap` on the software engine: places, hits and the listing.

use std::path::{Path, PathBuf};
use std::process::Command;

use lbr_testdata::Program;
use serde_json::{Value, json};

use crate::support::{Ran, command, run};

/// Runs `lbr snap OPTIONS -- PROGRAM ARGS`.
pub fn snap(options: &[&str], program: &Path, args: &[&str]) -> Ran {
    run(command(["snap", "--engine", "software"])
        .args(options)
        .arg("--")
        .arg(program)
        .args(args))
}

pub fn snap_json(options: &[&str], program: &Path, args: &[&str]) -> Vec<Value> {
    snap(&[&["--format", "json"], options].concat(), program, args).json_lines()
}

fn all_hits(place: &str, program: &Path) -> Vec<Value> {
    snap_json(
        &["--on", place, "--count", "all", "--depth", "2"],
        program,
        &[],
    )
}

/// The value at a JSON pointer in each of `objects`.
pub fn each(objects: &[Value], pointer: &str) -> Value {
    objects
        .iter()
        .map(|object| object.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

pub fn last_branch(snapshot: &Value) -> &Value {
    snapshot["branches"].as_array().unwrap().last().unwrap()
}

/// The number of the line of a test program that ends in this comment.
pub fn line_of(source: &str, comment: &str) -> usize {
    let text = std::fs::read_to_string(
        lbr_testdata::repository()
            .join("testdata/programs")
            .join(source),
    )
    .unwrap();
    1 + text
        .lines()
        .position(|line| line.ends_with(&format!("// {comment}")))
        .unwrap()
}

fn inlined(flags: &[&str]) -> PathBuf {
    Program::new("inlined.c")
        .flags(["-O2"])
        .flags(flags)
        .build()
}

fn address_of(program: &Path, symbol: &str) -> String {
    let symbols = run(Command::new("nm").arg(program)).stdout;
    let line = symbols
        .lines()
        .find(|line| line.ends_with(&format!(" {symbol}")))
        .unwrap();
    format!("{:#x}", u64::from_str_radix(&line[..16], 16).unwrap())
}

/// Function, file and line of both ends of each branch, from the start of `main`.
fn history(program: &Path) -> Vec<String> {
    let [snapshot] = &snap_json(&["--on", "classify"], program, &[])[..] else {
        panic!("one snapshot")
    };
    let branches = snapshot["branches"].as_array().unwrap().iter();
    let end = |end: &Value| format!("{} {}", end["symbol"].as_str().unwrap(), end["line"]);
    let own = branches.skip_while(|branch| branch["from"]["symbol"] != "main");
    own.map(|branch| {
        format!(
            "{} {} -> {}",
            branch["kind"].as_str().unwrap(),
            end(&branch["from"]),
            end(&branch["to"])
        )
    })
    .collect()
}

#[test]
fn the_listing_reads_down_to_the_trigger_with_loops_folded() {
    let ran = snap(
        &["--on", "classify", "--depth", "8"],
        &Program::new("demo.c").build(),
        &[],
    );
    let words = |line: &str| {
        line.split_whitespace()
            .map(|word| word.split('+').next().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let lines: Vec<_> = ran.stdout.lines().map(words).collect();
    assert!(
        lines[0].starts_with("classify, hit 1 pid")
            && lines[0].ends_with("software engine, 8 branches"),
        "{ran:?}"
    );
    assert_eq!(
        lines[1..8],
        [
            "arg0 = 15",
            "classify(total = 15)",
            "",
            "call main demo.c:20 -> sum demo.c:6",
            "cond sum demo.c:6 -> sum demo.c:7 x5",
            "ret sum demo.c:9 -> main demo.c:20",
            "call main demo.c:21 -> classify demo.c:13 <- trigger",
        ]
    );
    assert_eq!((ran.status, lines.last().unwrap().as_str()), (0, "odd"));
}

#[test]
fn json_has_every_field_and_invents_no_cycles() {
    let program = Program::new("demo.c").flags(["-no-pie"]).build();
    let ran = snap(&["--on", "classify", "--format", "json"], &program, &[]);
    let [snapshot] = &ran.json_lines()[..] else {
        panic!("{ran:?}")
    };
    assert!(
        ran.stderr.contains("odd"),
        "the program's own output moves aside: {ran:?}"
    );
    for field in
        "schema engine trigger hit time_ns comm pid tid cpu args ret duration_ns stack branches removed"
            .split(' ')
    {
        assert!(snapshot.get(field).is_some(), "{field}");
    }
    let (last, address) = (last_branch(snapshot), address_of(&program, "classify"));
    assert_eq!(
        [&last["to"]["address"], &last["to"]["runtime_address"]],
        [&json!(address); 2]
    );
    assert_eq!(
        [&last["cycles"], &last["mispredicted"], &last["kind"]],
        [&Value::Null, &Value::Null, &json!("call")]
    );
    assert_eq!(last["to"]["module"], json!(program));
}

#[test]
#[ignore = "needs lld and mold"]
fn every_linker_gives_the_same_functions_and_lines() {
    let expected = history(&Program::new("demo.c").build());
    assert_eq!(expected.len(), 8);
    for linker in ["-fuse-ld=lld", "-fuse-ld=mold"] {
        assert_eq!(
            history(&Program::new("demo.c").flags([linker]).build()),
            expected
        );
        let hit = snap_json(
            &["--on", "libc.so.6:puts", "--depth", "1"],
            &Program::new("demo.c").flags([linker, "-Wl,-z,now"]).build(),
            &[],
        );
        assert_eq!(last_branch(&hit[0])["from"]["symbol"], "puts@plt");
    }
}

#[test]
fn odd_segment_layouts_resolve() {
    let expected = history(&Program::new("demo.c").build());
    assert_eq!(
        history(
            &Program::new("demo.c")
                .flags(["-Wl,-z,max-page-size=65536"])
                .build()
        ),
        expected
    );
    assert_eq!(
        history(&Program::new("demo.c").flags(["-static"]).build()),
        expected
    );

    let tiny = Program::new("tiny.s")
        .flags(["-nostdlib", "-static", "-Wl,-z,noseparate-code"])
        .build();
    let hits = all_hits("leave", &tiny);
    assert_eq!(each(&hits, "/branches/0/from/symbol"), json!(["_start"]));
    assert_eq!(
        each(&hits, "/branches/0/to/address"),
        json!([address_of(&tiny, "leave")])
    );
}

#[test]
fn an_odd_name_survives() {
    const NAME: &str = "a=b/c <d>&e";
    let program = inlined(&["-DODD_NAME"]);
    assert_eq!(
        last_branch(&all_hits(NAME, &program)[0])["to"]["symbol"],
        NAME
    );

    let folder = tempfile::tempdir().unwrap();
    let renamed = folder.path().join("app\x1b[2J");
    run(Command::new("objcopy")
        .args(["--redefine-sym", "target=\"x\x1b[2J\ny"])
        .arg(&program)
        .arg(&renamed));
    let ran = snap(&["--on", "\"x*", "--on", "missing"], &renamed, &[]);
    assert!(
        ran.stdout.contains(r#""x\x1b[2J\x0ay"#)
            && !(ran.stdout.clone() + &ran.stderr).contains('\x1b'),
        "{ran:?}"
    );
}

#[test]
fn a_rust_name_needs_no_hash_and_means_every_instance() {
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let program = Program::new("instances.rs").flags(flags).build();
        let hits = snap_json(
            &[
                "--on",
                "instances::json::parse",
                "--on",
                "largest",
                "--count",
                "all",
            ],
            &program,
            &[],
        );
        let names = each(&hits, "/trigger").to_string().replace("::<", "<");
        let parse = "instances::json::parse";
        assert_eq!(
            names,
            json!([
                parse,
                parse,
                "instances::largest<u8>",
                "instances::largest<i64>"
            ])
            .to_string()
        );
        assert_eq!(each(&hits[..2], "/args/2"), json!(["10", "16"]));
        assert_eq!(all_hits("largest<i64>", &program).len(), 1);
    }
}

#[test]
fn overloads_are_listed_and_can_be_chosen() {
    let program = Program::new("overloads.cpp").build();
    let ran = snap(&["--on", "Tree::insert", "-v"], &program, &[]);
    assert!(
        ran.stderr
            .contains("2 functions (Tree::insert(int), Tree::insert(char const*))"),
        "{ran:?}"
    );
    for (place, expected) in [
        (
            "insert",
            json!(["Tree::insert(int)", "Tree::insert(char const*)"]),
        ),
        ("Tree::insert(int)", json!(["Tree::insert(int)"])),
        ("_ZN4Tree6insertEPKc", json!(["Tree::insert(char const*)"])),
        (
            "larg*",
            json!(["largest<int>(int, int)", "largest<long>(long, long)"]),
        ),
        ("detail::bump", json!(["detail::bump"])),
    ] {
        assert_eq!(
            each(
                &all_hits(&format!("overloads:{place}"), &program),
                "/trigger"
            ),
            expected
        );
    }
}

#[test]
fn a_tight_loop_gives_exactly_the_count_every_time() {
    let program = Program::new("outcomes.c").flags(["-g0", "-static"]).build();
    for _ in 0..200 {
        let hits = snap_json(
            &["--on", "validate", "--count", "3", "--depth", "1"],
            &program,
            &["1000"],
        );
        assert_eq!(each(&hits, "/hit"), json!([1, 2, 3]));
    }
}

/// The symbolizer's own tests compare whole functions with llvm-symbolizer.
#[test]
fn inlined_frames_are_shown() {
    let program = inlined(&[]);
    let from = last_branch(&all_hits("target", &program)[0])["from"].clone();
    let calls = from["inlined"].as_array().unwrap();
    assert_eq!(
        each(calls, "/function"),
        json!(["inner", "middle", "outer"])
    );
    assert_eq!(
        each(calls, "/call_line"),
        json!(
            ["calls inner", "calls middle", "calls outer"].map(|call| line_of("inlined.c", call))
        )
    );
    assert_eq!(
        (&from["symbol"], &from["line"]),
        (&json!("main"), &json!(line_of("inlined.c", "calls target")))
    );
    assert!(
        snap(&["--on", "target"], &program, &[])
            .stdout
            .contains(" > outer > middle > inner ")
    );
}

#[test]
fn inlined_calls_are_hit_or_named() {
    let program = inlined(&[]);
    assert_eq!(all_hits("thrice", &program).len(), 3);
    assert!(
        !snap(&["--on", "thrice"], &program, &[])
            .stderr
            .contains("warning")
    );
    let ran = snap(
        &[
            "--on", "thrice", "--if", "arg0 > 0", "--count", "all", "--format", "json",
        ],
        &program,
        &[],
    );
    assert_eq!(each(&ran.json_lines(), "/args"), json!([["2"]]));
    let [first, second] =
        ["first copy", "second copy"].map(|comment| line_of("inlined.c", comment));
    assert!(
        ran.stderr
            .contains(&format!("inlined.c:{first}, inlined.c:{second}")),
        "{ran:?}"
    );
}

#[test]
fn a_function_that_the_compiler_cut_in_two_is_hit_once_a_call_or_warned_of() {
    let program = inlined(&[]);
    address_of(&program, "split.part.0");
    let ran = snap(
        &["--on", "split", "--count", "all", "--format", "json"],
        &program,
        &["a", "b"],
    );
    // GCC knows that the last call does its work whenever the second did, and may jump past its
    // start.
    let missable = format!(
        "more than one way into its copy at inlined.c:{}",
        line_of("inlined.c", "second split")
    );
    let named = ran.stderr.contains(&missable)
        && ran.stderr.contains(&format!(
            ", inlined.c:{}\n",
            line_of("inlined.c", "last split")
        ));
    assert!(
        matches!((ran.json_lines().len(), named), (3, _) | (2, true)),
        "{ran:?}"
    );
}

fn assert_lines_are_hit_as_often_as_they_run(program: &Path) {
    for (comment, times) in [("in thrice", 3), ("in the loop", 4), ("calls target", 1)] {
        let place = format!("programs/inlined.c:{}", line_of("inlined.c", comment));
        assert_eq!(
            all_hits(&place, program).len(),
            times,
            "{comment} in {program:?}"
        );
    }
}

#[test]
fn a_line_is_hit_at_every_copy() {
    for flags in [&["-O0"][..], &["-O1"], &["-O2"], &["-O3", "-funroll-loops"]] {
        assert_lines_are_hit_as_often_as_they_run(&inlined(flags));
    }
}

#[test]
#[ignore = "needs clang"]
fn a_line_is_hit_at_every_copy_that_clang_makes() {
    for level in ["-O0", "-O1", "-O2"] {
        let program = Program::new("inlined.c")
            .compiler("clang-19")
            .flags([level, "-fno-unroll-loops"])
            .build();
        assert_lines_are_hit_as_often_as_they_run(&program);
        assert_eq!(all_hits("thrice", &program).len(), 3);
    }
    // With one argument the loop has five trips: four in the unrolled copy, which is one hit, and
    // one in the remainder.
    let unrolled = Program::new("inlined.c")
        .compiler("clang-19")
        .flags(["-O2"])
        .build();
    let place = format!("inlined.c:{}", line_of("inlined.c", "in the loop"));
    assert_eq!(
        snap_json(&["--on", &place, "--count", "all"], &unrolled, &["x"]).len(),
        2
    );
}

#[test]
fn addresses_offsets_libraries_and_the_vdso_are_places() {
    let program = inlined(&[]);
    let address = address_of(&program, "target");
    for place in [
        &address,
        "target+0",
        &format!("inlined+{address}"),
        &format!("inlined:{address}"),
    ] {
        assert_eq!(
            each(&all_hits(place, &program), "/branches/1/to/symbol"),
            json!(["target"]),
            "{place}"
        );
    }
    // `strlen` is an ifunc, so the hit is in the implementation that it chose and not in its
    // resolver.
    let hits = snap_json(
        &["--on", "libc:strlen", "--last", "1", "--filter", "call"],
        &Program::new("inlined.c")
            .flags(["-O0", "-fno-builtin", "-Wl,-z,now"])
            .build(),
        &[],
    );
    assert_eq!(last_branch(&hits[0])["to"]["symbol"], "strlen@plt");
    let hits = all_hits("[vdso]:clock_gettime", &program);
    assert_eq!(each(&hits, "/branches/1/to/module"), json!(["[vdso]"]));
}

#[test]
fn hits_are_chosen_by_skip_count_and_last() {
    let program = Program::new("outcomes.c").build();
    let hits =
        |options: &[&str]| snap_json(&[&["--on", "validate"], options].concat(), &program, &[]);
    assert_eq!(
        each(&hits(&["--skip", "2", "--count", "2"]), "/args/0"),
        json!(["2", "3"])
    );
    assert_eq!(each(&hits(&["--last", "2"]), "/hit"), json!([9, 10]));
    assert_eq!(
        each(
            &hits(&["--on", "mixed", "--skip", "9", "--count", "all"]),
            "/trigger"
        ),
        json!(["validate", "mixed"])
    );
    let calls = hits(&["--filter", "call", "--depth", "3", "--skip", "2"]);
    assert_eq!(
        each(calls[0]["branches"].as_array().unwrap(), "/to/symbol"),
        json!(["note", "note", "validate"])
    );
}

#[test]
fn a_name_may_come_with_dlopen_or_exec() {
    let (host, plugin) = (
        Program::new("misfortunes.c").build(),
        inlined(&["-shared", "-fPIC"]),
    );
    let options = ["--on", "target", "--format", "json"];
    let loaded = snap(&options, &host, &["plugin", plugin.to_str().unwrap()]);
    let executed = snap(
        &options,
        Path::new("sh"),
        &["-c", inlined(&[]).to_str().unwrap()],
    );
    for (ran, argument) in [(loaded, "9"), (executed, "3")] {
        assert_eq!(
            (ran.status, each(&ran.json_lines(), "/args/0")),
            (0, json!([argument]))
        );
        assert!(ran.stderr.contains("target is not here yet"), "{ran:?}");
    }
}

#[test]
fn what_cannot_be_done_gets_a_cause_and_its_own_status() {
    let no_code = format!("inlined.c:{}", line_of("inlined.c", "no code here"));
    for (options, flags, status, message) in [
        (&["--on", "tagret"][..], &[][..], 125, "did you mean target"),
        (&["--on", "target"], &["-s"], 125, "inlined is stripped"),
        (&["--on", "inlined.c:16"], &["-g0"], 125, "build it with -g"),
        (&["--on", &no_code], &[], 125, "has no code; the nearest"),
        (
            &["--on", "target+1"],
            &[],
            125,
            "in the middle of the instruction at target",
        ),
        (&["--on", "target+0x900"], &[], 125, "ends before"),
        (
            &["--on", "libz.so:inflate"],
            &[],
            125,
            "nothing called libz.so was loaded",
        ),
        (&["--on", "inner", "--return"], &[], 125, "was inlined"),
        (
            &["--on", "complain"],
            &[],
            0,
            "warning: complain was never hit",
        ),
        (
            &["--on", "target", "--if", "arg0 > 99"],
            &[],
            0,
            "never hit with the condition true",
        ),
        (
            &["--on", "target", "--if", "arg0 = 3"],
            &[],
            2,
            "arg0 = 3\n          ^",
        ),
        (&["--on", "inlined.c:16", "--return"], &[], 2, "not a call"),
        (&["--on", "target+"], &[], 2, "no offset"),
        (
            &["--on", "target", "--count", "2", "--last", "1"],
            &[],
            2,
            "cannot be used with",
        ),
        (&["--on", "target", "--depth", "65537"], &[], 2, "65536"),
    ] {
        let ran = snap(options, &inlined(flags), &[]);
        assert!(
            ran.status == status && ran.stderr.contains(message) && ran.stdout.is_empty(),
            "{options:?}: {ran:?}"
        );
    }
}
