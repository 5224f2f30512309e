//! Functions are found and printed as their languages spell them. Each program says how often it
//! calls what.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use lbr_testdata::{Program, repository};
use tempfile::TempDir;

use crate::graphs::{items, json, lbr};
use crate::support::{command, run};

/// A folder that holds `program` as `app`.
pub fn holding(program: &Path) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(program, folder.path().join("app")).unwrap();
    folder
}

/// Checks that each WHERE, armed together with the others, is hit so often under that name, and
/// that nothing else is.
pub fn assert_hits(folder: &TempDir, expected: &[(&str, &str, usize)]) {
    let places: Vec<_> = expected
        .iter()
        .map(|(place, ..)| format!("--on {place}"))
        .collect();
    let options = "--engine software --count all --depth 1 --format json";
    let arguments = format!("snap {options} {} -- ./app", places.join(" "));
    let ran = run(command(arguments.split(' ')).current_dir(folder));
    assert_eq!(ran.status, 0, "{ran:?}");

    let mut hits = BTreeMap::new();
    for hit in ran.json_lines() {
        *hits
            .entry(hit["trigger"].as_str().unwrap().to_owned())
            .or_default() += 1;
    }
    assert_eq!(
        hits,
        expected
            .iter()
            .map(|&(_, name, times)| (name.to_owned(), times))
            .collect()
    );
}

const CPP20_HITS: &[(&str, &str, usize)] = &[
    ("doubled", "doubled<int>(int)", 3),
    ("tripled<int>", "tripled<int>(int)", 3),
    ("halved", "halved<int>(int)", 3),
    ("stepped", "stepped<5>(int)", 3),
    ("squared", "squared<int>(int)", 3),
    ("bumped", "bumped<int>(int)", 3),
    ("summed", "summed<int, long>(int, long)", 3),
    ("Box::opened", "Box<int>::opened() const", 3),
    ("ticking", "ticking(int)", 3),
];

fn check_cpp20(compiler: &str, coroutine: (&str, &str, usize)) {
    let folder = holding(
        &Program::new("languages/modern.cpp")
            .compiler(compiler)
            .flags(["-std=c++20"])
            .build(),
    );
    assert_hits(&folder, &[CPP20_HITS, &[coroutine]].concat());

    let report = lbr(
        &folder,
        "report --engine software --module app --top 0 -- ./app",
    )
    .stdout;
    assert!(
        report.contains("doubled<int>") && !report.contains("_Z"),
        "{report}"
    );
}

#[test]
fn cpp20_by_gcc() {
    // GCC's actor also starts and destroys the coroutine.
    check_cpp20("g++", ("ticking.actor", "ticking(int).actor", 12));
}

#[test]
#[ignore = "needs clang"]
fn cpp20_by_clang() {
    check_cpp20("clang++-19", ("ticking.resume", "ticking(int).resume", 6));
}

#[test]
#[ignore = "needs gfortran"]
fn fortran() {
    let modules = tempfile::tempdir().unwrap();
    let flags = ["-O0".into(), format!("-J{}", modules.path().display())];
    let folder = holding(
        &Program::new("languages/grid.f90")
            .compiler("gfortran")
            .flags(flags)
            .build(),
    );
    assert_hits(
        &folder,
        &[
            ("RELAX", "grid::relax", 6),
            ("relax::clamp", "grid::relax::clamp", 6),
            ("__grid_MOD_smooth", "grid::smooth", 2),
            ("helper", "grid.filters::helper", 2),
            ("legacy", "legacy", 3),
            ("solve", "solve", 1),
            ("report", "solve::report", 1),
        ],
    );

    // A recording keeps the names that only the binary could tell.
    lbr(&folder, "record --engine software -- ./app");
    fs::remove_file(folder.path().join("app")).unwrap();
    for (name, calls) in [("legacy", 3), ("grid::relax::clamp", 6)] {
        let report = json(&folder, &format!("report --fn {name}"));
        let function = &report["functions"][0];
        assert_eq!(
            (&function["function"], &function["calls"]),
            (&name.into(), &calls.into())
        );
    }
}

fn go_program(flags: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let source = repository().join("testdata/programs/languages/tally.go");
    let built = run(Command::new("go")
        .args(["build", "-o", "app"])
        .args(flags)
        .arg(source)
        .current_dir(&folder));
    assert_eq!(built.status, 0, "{built:?}");
    folder
}

#[test]
#[ignore = "needs go"]
fn stripped_go() {
    let builds: [&[&str]; 3] = [
        &["-ldflags=-s -w"],
        &["-ldflags=-s -w", "-buildmode=pie"],
        &["-ldflags=-s -w -linkmode=external", "-buildmode=pie"],
    ];
    for flags in builds {
        let folder = go_program(flags);
        lbr(&folder, "record --engine software -- ./app");
        for (name, printed, calls, line) in [
            ("tally", "main.tally", 7, 14),
            ("Counter.Add", "main.(*Counter).Add", 5, 17),
            ("Counter.Total", "main.Counter.Total", 2, 20),
        ] {
            let report = json(&folder, &format!("report --fn {name}"));
            let [function] = items(&report["functions"]) else {
                panic!("{report}")
            };
            assert_eq!(
                (&function["function"], &function["calls"]),
                (&printed.into(), &calls.into())
            );
            assert!(
                function["entry"]["file"]
                    .as_str()
                    .unwrap()
                    .ends_with("/tally.go")
            );
            assert_eq!(function["entry"]["line"], line, "{name} with {flags:?}");
        }
        assert_hits(
            &folder,
            &[
                ("Add", "main.(*Counter).Add", 5),
                ("tally.go:20", "tally.go:20", 2),
            ],
        );
    }
}

#[test]
#[ignore = "needs go"]
fn a_go_wrapper_is_not_a_second_hit() {
    // Assembly calls `runtime.osinit` once, through a wrapper of the same name.
    for flags in [&[][..], &["-ldflags=-s -w"]] {
        assert_hits(
            &go_program(flags),
            &[("runtime.osinit", "runtime.osinit", 1)],
        );
    }
}

#[test]
#[ignore = "needs go"]
fn a_damaged_go_table_costs_only_names() {
    let folder = go_program(&["-ldflags=-s -w"]);
    lbr(&folder, "record --engine software -- ./app");
    let whole = fs::read(folder.path().join("app")).unwrap();
    let table = whole
        .windows(8)
        .position(|bytes| bytes[1..] == *b"\xff\xff\xff\0\0\x01\x08")
        .unwrap();
    for field in (8..72).step_by(8) {
        for value in [1, u64::MAX] {
            let mut damaged = whole.clone();
            damaged[table + field..][..8].copy_from_slice(&u64::to_le_bytes(value));
            fs::write(folder.path().join("app"), damaged).unwrap();
            let ran = lbr(&folder, "report");
            assert_eq!(ran.status, 0, "{ran:?}");
        }
    }
}
