//! A name means the same code to `--on`, to `--fn` and to the library.
//!
//! Each program is a shared library, which the command traces in another process and the library
//! in this one. The counts and the functions in the tables are read off the programs' sources.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::collections::BTreeSet;
use std::ffi::{CString, c_void};
use std::path::Path;

use lbr_core::{Recorder, RunProfile, Trace};
use lbr_testdata::Program;
use serde_json::Value;

use crate::folder::Folder;

/// What a name must mean.
struct Meaning {
    name: &'static str,
    /// How often its code is begun, by a call or in an inlined copy.
    hits: u64,
    calls: u64,
    /// The functions in which its branches lie. None are given for libc's, which vary by CPU.
    functions: &'static [&'static str],
}

const fn called(name: &'static str, calls: u64, functions: &'static [&'static str]) -> Meaning {
    Meaning {
        name,
        hits: calls,
        calls,
        functions,
    }
}

const fn inlined(name: &'static str, hits: u64, functions: &'static [&'static str]) -> Meaning {
    Meaning {
        name,
        hits,
        calls: 0,
        functions,
    }
}

const C_FLAGS: [&str; 3] = ["-O2", "-shared", "-fPIC"];

const C: &[Meaning] = &[
    called("plain", 2, &["plain"]),
    called("nickname", 2, &["plain"]),
    called("names:pla*", 2, &["plain"]),
    inlined("inlined", 3, &["host"]),
    called("cloned", 4, &["cloned.constprop.0"]),
    called("chosen", 5, &["fast"]),
    called("memcpy", 6, &[]),
    called("libc:memcpy", 6, &[]),
    called("l64a", 7, &["l64a"]),
];

const CPP: &[Meaning] = &[
    called(
        "Tree::insert",
        5,
        &["Tree::insert(int)", "Tree::insert(long)"],
    ),
    called("insert(long)", 3, &["Tree::insert(long)"]),
    called("_ZN4Tree6insertEi", 2, &["Tree::insert(int)"]),
    called("plain@plt", 1, &["plain@plt"]),
    called("largest", 4, &["largest<int>(int)"]),
    inlined("detail::helper", 4, &["largest<int>(int)"]),
    called("ticking", 5, &["ticking(int)", "ticking(int).actor"]),
];

const RUST: &[Meaning] = &[
    called("names::fill", 1, &["names::fill"]),
    inlined("Vec::push", 3, &["names::fill"]),
    called("fetch", 2, &["names::fetch::{{closure}}"]),
    inlined("nested", 2, &["names::fetch::{{closure}}"]),
    called("make_closure", 1, &["names::make_closure"]),
    called("wcslen", 5, &[]),
];

/// Traces the library's `run` in this process.
fn trace_here(library: &Path) -> (RunProfile, Trace) {
    let path = CString::new(library.to_str().unwrap()).unwrap();
    // SAFETY: each of the libraries has such a function, and stays loaded.
    let run = unsafe {
        let run = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"run".as_ptr());
        assert!(!run.is_null(), "{library:?}");
        std::mem::transmute::<*mut c_void, extern "C" fn()>(run)
    };
    let mut recorder = Recorder::builder().depth(65536).build().unwrap();
    (
        recorder.profile(|| run()).unwrap().1,
        recorder.capture(|| run()).unwrap().1,
    )
}

fn sum(rows: &Value, field: &str) -> u64 {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].as_u64().unwrap()).sum()
}

fn check(library: Program, table: &[Meaning]) {
    let library = library.build();
    let driver = Program::new("names/driver.c").flags([library.to_str().unwrap()]);
    let folder = Folder::with(&driver.build());
    folder.lbr("record --engine software --trips -o run.lbr -- ./app");
    let (profile, trace) = trace_here(&library);

    for &Meaning {
        name,
        hits,
        calls,
        functions,
    } in table
    {
        let options = "--engine software --count all --depth 1 --format json";
        let snapshots = folder.lbr(&format!("snap {options} --on {name} -- ./app"));
        assert_eq!(
            snapshots.json_lines().len() as u64,
            hits,
            "{name}: {}",
            snapshots.stderr
        );
        assert_eq!(profile.calls_to(name), calls, "{name}");

        let report = folder.report(&format!("--top 0 --fn {name} run.lbr"));
        let branches = sum(&report["edges"], "count");
        assert_eq!(profile.taken_in(name), branches, "{name}");
        assert_eq!(trace.branches_in(name).count() as u64, branches, "{name}");
        let diff = folder.lbr(&format!("diff --format json --fn {name} run.lbr run.lbr"));
        assert_eq!(
            diff.json_lines()[0]["branches"]["after"],
            branches,
            "{name}"
        );

        let holder = |branch: &lbr_core::model::Branch| {
            let function = trace.symbols().function_at(branch.from.place);
            function.unwrap().name.to_string()
        };
        let here: BTreeSet<_> = trace.branches_in(name).map(holder).collect();
        let rows = report["functions"].as_array().unwrap().iter();
        let there: BTreeSet<_> = rows
            .map(|row| row["function"].as_str().unwrap().to_owned())
            .collect();
        assert_eq!(here, there, "{name}");
        if !functions.is_empty() {
            assert_eq!(Vec::from_iter(&here), functions, "{name}");
        }

        let loops = folder.lbr(&format!("loops --format json --top 0 --fn {name} run.lbr"));
        let iterations = sum(&loops.json_lines()[0]["loops"], "iterations");
        assert_eq!(profile.iterations_in(name).unwrap(), iterations, "{name}");

        let drawn = folder.try_lbr(&format!("cfg --fn {name} run.lbr"));
        match profile.graph(name) {
            Ok(graph) => {
                assert!(here.contains(&*graph.function.name), "{name}");
                assert!(
                    drawn.stdout.contains(&*graph.function.name),
                    "{name}: {drawn:?}"
                );
            }
            Err(error) => assert!(
                here.len() > 1 && drawn.stderr.contains(error.cause()),
                "{name}"
            ),
        }
    }
}

#[test]
fn in_c() {
    check(Program::new("names/names.c").flags(C_FLAGS), C);
}

#[test]
fn in_cpp() {
    check(
        Program::new("names/names.cpp").flags([
            "-std=c++20",
            "-fno-exceptions",
            "-shared",
            "-fPIC",
            "-Wl,-z,now",
        ]),
        CPP,
    );
}

#[test]
fn in_rust() {
    check(
        Program::new("names/names.rs").flags(["--crate-type=cdylib", "-Copt-level=2"]),
        RUST,
    );
}

#[test]
fn an_inlined_copy_is_less_than_its_host() {
    let library = Program::new("names/names.c").flags(C_FLAGS);
    let (profile, _) = trace_here(&library.build());
    // `host` has a loop of three trips and then the copy's, and is called three times.
    assert_eq!(profile.iterations_in("host").unwrap(), 18);
    assert_eq!(profile.iterations_in("inlined").unwrap(), 9);
    assert_eq!(
        profile.graph("inlined").unwrap().function.name,
        "host".into()
    );
}

#[test]
fn in_rust_with_only_line_tables() {
    // The later flag wins.
    let flags = [
        "--crate-type=cdylib",
        "-Copt-level=2",
        "-Cdebuginfo=line-tables-only",
    ];
    check(Program::new("names/names.rs").flags(flags), &RUST[1..3]);
}
