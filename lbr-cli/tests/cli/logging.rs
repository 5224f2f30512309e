//! `-v` and `LBR_LOG`.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use lbr_testdata::Program;

use crate::folder::Folder;
use crate::support::run;

const SNAP: &str = "snap --engine software --on classify --format json";

#[test]
fn the_log_says_as_much_as_is_asked_and_stays_off_standard_output() {
    let folder = Folder::with(&Program::new("demo.c").build());
    let log = |flags: &str, variable: &str| {
        let mut command = folder.command(&format!("{SNAP} {flags} -- ./app"));
        let ran = run(command.env("LBR_LOG", variable));
        assert_eq!((ran.status, ran.json_lines().len()), (0, 1), "{ran:?}");
        ran.stderr
    };
    let (summary, detail) = ("run as", "classify means classify");

    assert!(!log("", "").contains("log:"));
    let verbose = log("-v", "");
    assert!(
        verbose.contains(summary) && !verbose.contains(detail),
        "{verbose}"
    );
    assert!(log("-vv", "").contains(detail));
    assert!(log("", "debug").contains(detail));
    let one_part = log("", "lbr_core::engine::trigger=debug");
    assert!(
        one_part.contains(detail) && !one_part.contains(summary),
        "{one_part}"
    );
}

#[test]
fn a_malformed_variable_is_refused_before_anything_runs() {
    let folder = Folder::with(&Program::new("demo.c").build());
    let ran = run(folder
        .command("record -- touch ran")
        .env("LBR_LOG", "engine=loud"));
    assert!(
        ran.status == 2 && ran.stderr.contains("bad LBR_LOG"),
        "{ran:?}"
    );
    assert_eq!(folder.names(), ["app"]);
}
