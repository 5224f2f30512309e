//! Programs that inspect, move or generate their code.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use lbr_testdata::Program;
use serde_json::Value;

use crate::snap::{last_branch, snap_json};
use crate::support::{command, run};

const WAYS_TO_MOVE: [&str; 6] = ["whole", "part", "fixed", "writable", "shared", "private"];

/// The function at one end of each hit's last branch.
fn functions(hits: &[Value], end: &str) -> Vec<String> {
    hits.iter()
        .map(|hit| {
            last_branch(hit)[end]["symbol"]
                .as_str()
                .unwrap_or_default()
                .into()
        })
        .collect()
}

#[test]
fn the_x87_instruction_pointer_is_the_programs_own() {
    let (program, folder) = (
        Program::new("engine/x87.c").build(),
        tempfile::tempdir().unwrap(),
    );
    let native = run(&mut Command::new(&program)).stdout;
    assert!(native.contains("own"), "{native}");
    for mode in [
        &["record"][..],
        &["snap", "--on-crash"],
        &["snap", "--on-crash", "--depth", "500"],
    ] {
        let mut lbr = command(mode);
        lbr.args(["--engine", "software", "-o"])
            .arg(folder.path().join("out.lbr"))
            .arg("--")
            .arg(&program);
        assert_eq!(run(&mut lbr).stdout, native, "{mode:?}");
    }
}

#[test]
fn code_that_is_moved_keeps_its_triggers_and_names() {
    // The second has its code in the segment that starts the file.
    for flags in [&[][..], &["-no-pie", "-Wl,-z,noseparate-code"]] {
        let program = Program::new("engine/moved.c").flags(flags).build();
        for how in WAYS_TO_MOVE {
            let hits = snap_json(
                &["--on", "step", "--count", "all", "--depth", "1"],
                &program,
                &[how],
            );
            assert_eq!(functions(&hits, "to"), ["step"; 101], "{how} {flags:?}");
        }
    }
}

#[test]
fn code_that_was_moved_before_an_attach_keeps_them_too() {
    let program = Program::new("engine/moved.c").build();
    let attach = |how: &str, trigger: &str| {
        let mut child = Command::new(&program)
            .args([how, "wait"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        let mut lbr = command([
            "snap",
            "--engine",
            "software",
            "--format",
            "json",
            "--duration",
            "20s",
        ]);
        let ran = run(lbr.args([
            "--on",
            trigger,
            "--count",
            "2",
            "-p",
            &child.id().to_string(),
        ]));
        child.kill().unwrap();
        child.wait().unwrap();
        ran
    };
    for how in WAYS_TO_MOVE {
        assert_eq!(
            functions(&attach(how, "step").json_lines(), "to"),
            ["step"; 2],
            "{how}"
        );
    }

    // Other code at the same addresses is not the file's.
    let hits = attach("replaced", "libc.so.6:usleep").json_lines();
    let mut sources = hits[1]["branches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|branch| branch["from"].to_string());
    assert!(sources.any(|source| source.contains("[jit:")), "{hits:?}");
}

fn callers_of_hit(program: &Path, args: &[&str]) -> Vec<String> {
    functions(
        &snap_json(
            &["--on", "named_jit:hit", "--count", "2", "--depth", "1"],
            program,
            args,
        ),
        "from",
    )
}

#[test]
fn generated_code_is_named_anew_when_its_address_is_reused() {
    assert_eq!(
        callers_of_hit(&Program::new("engine/named_jit.c").build(), &[]),
        ["first", "second"]
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn generated_code_is_named_in_a_container() {
    let program = Program::new("engine/named_jit.c").build();
    // The program is opened first, in case it lies in the /tmp that is about to be hidden.
    let script = r#"exec 3<"$0" && mount -t tmpfs none /tmp && exec /proc/self/fd/3"#;
    let args = [
        "--map-root-user",
        "--pid",
        "--fork",
        "--mount",
        "sh",
        "-c",
        script,
        program.to_str().unwrap(),
    ];
    assert_eq!(
        callers_of_hit(Path::new("unshare"), &args),
        ["first", "second"]
    );
}

#[test]
fn a_recording_keeps_both_names_of_a_reused_address() {
    let (program, folder) = (
        Program::new("engine/named_jit.c").build(),
        tempfile::tempdir().unwrap(),
    );
    let file = folder.path().join("jit.lbr");
    crate::snap::snap(
        &["--on", "hit", "--count", "2", "-o", file.to_str().unwrap()],
        &program,
        &[],
    );
    let hits = run(command(["show", "--format", "json"]).arg(file)).json_lines();
    assert_eq!(functions(&hits, "from"), ["first", "second"]);
}
