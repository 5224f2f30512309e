//! Under the software engine, a program does what it does natively.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use lbr_testdata::{Program, repository};

use crate::support::{Ran, command, run};

/// Each uses another kind of translated code: a ring that is never let go, counters, and a stream.
const RING: &[&str] = &["snap", "--on-crash"];
const COUNTERS: &[&str] = &["record"];
const STREAM: &[&str] = &["snap", "--on-crash", "--depth", "500"];

fn native(words: &[impl AsRef<OsStr>]) -> (i32, Vec<u8>) {
    let output = Command::new(&words[0]).args(&words[1..]).output().unwrap();
    (
        output
            .status
            .code()
            .unwrap_or_else(|| 128 + output.status.signal().unwrap()),
        output.stdout,
    )
}

fn traced(mode: &[&str], words: &[impl AsRef<OsStr>], folder: &tempfile::TempDir) -> Command {
    let mut lbr = command(mode);
    lbr.args(["--engine", "software", "-o"])
        .arg(folder.path().join("out.lbr"))
        .arg("--")
        .args(words);
    lbr
}

fn assert_as_native(modes: &[&[&str]], words: &[impl AsRef<OsStr> + std::fmt::Debug]) {
    let (expected, folder) = (native(words), tempfile::tempdir().unwrap());
    assert!(
        !expected.1.is_empty() || expected.0 > 128,
        "{words:?} should do something"
    );
    for mode in modes {
        let output = traced(mode, words, &folder).output().unwrap();
        let text =
            |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(2000)]).into_owned();
        assert!(
            (output.status.code(), &output.stdout) == (Some(expected.0), &expected.1),
            "{mode:?} {words:?}: {}, not {}\n{}\nnatively:\n{}\n{}",
            output.status,
            expected.0,
            text(&output.stdout),
            text(&expected.1),
            text(&output.stderr)
        );
    }
}

pub fn processes() -> PathBuf {
    Program::new("engine/processes.c").flags(["-w"]).build()
}

fn assert_cases(program: PathBuf, modes: &[&[&str]], cases: &[&str]) {
    cases
        .iter()
        .for_each(|case| assert_as_native(modes, &[program.as_os_str(), case.as_ref()]));
}

fn signals() -> PathBuf {
    Program::new("engine/signals.c").flags(["-w"]).build()
}

#[test]
fn handlers_see_and_may_change_the_programs_own_registers() {
    assert_cases(
        signals(),
        &[RING, COUNTERS, STREAM],
        &["faults", "edit", "overflow"],
    );
}

#[test]
fn signals_arrive_as_they_do_natively() {
    let cases = [
        "restart",
        "suspend",
        "real-time",
        "ignored-wakeup",
        "storm",
        "job-control",
        "die",
        "crash",
    ];
    assert_cases(signals(), &[RING], &cases);
}

#[test]
fn sigtrap_stays_blocked_or_ignored() {
    assert_cases(signals(), &[RING], &["blocked-trap", "ignored-trap"]);
}

#[test]
fn a_sigtrap_for_another_thread_is_not_lost_among_lbrs_own() {
    assert_cases(signals(), &[RING], &["sent-trap"]);
}

fn bystanders() -> PathBuf {
    Program::new("engine/bystanders.c").flags(["-w"]).build()
}

#[test]
fn one_threads_stop_does_not_disturb_another() {
    assert_cases(
        bystanders(),
        &[RING],
        &["stop-in-exec", "ignore-sigtrap", "unload"],
    );
}

#[test]
fn a_probe_survives_a_function_that_has_no_return_address() {
    let mut lbr = command(["snap", "--engine", "software", "--on", "exit_with_7", "--"]);
    let ran = run(lbr.arg(bystanders()).arg("empty-stack"));
    assert_eq!(
        (ran.status, ran.stdout.matches("<- trigger").count()),
        (7, 1),
        "{ran:?}"
    );
}

#[test]
fn threads_and_processes_come_and_go() {
    assert_cases(
        processes(),
        &[RING, COUNTERS],
        &["threads", "forks", "thread-exec", "main-exits", "debugger"],
    );
    assert_as_native(
        &[RING, COUNTERS],
        &[Program::new("engine/threads.rs").build()],
    );
}

#[test]
fn code_may_be_generated_patched_and_replaced() {
    assert_cases(processes(), &[RING, COUNTERS], &["jit", "hot-patch"]);
    let [one, two] = ["-DVALUE=1", "-DVALUE=2"].map(|value| {
        Program::new("engine/plugin.c")
            .flags(["-shared", "-fPIC", value])
            .build()
    });
    assert_as_native(&[RING], &[processes(), "plugins".into(), one, two]);
}

#[test]
fn a_command_runs_on_natively_once_the_count_is_reached() {
    let program = processes();
    for case in ["threads", "forks", "main-exits", "orphan-guard"] {
        assert_as_native(
            &[&["snap", "--on", "work"]],
            &[program.as_os_str(), case.as_ref()],
        );
    }
    let script = "/bin/true; grep -c -e 'TracerPid:.0' /proc/$$/status; grep -c SYSV /proc/$$/maps";
    assert_as_native(
        &[&["snap", "--on", "exit"]],
        &["sh", "-c", &script.replace(';', "; sleep 0.3;")],
    );
}

/// What the first process stopped for is translated in advance for the others.
#[test]
fn later_processes_of_a_program_have_the_hits_of_the_first() {
    let script = "for round in 1 2 3; do /bin/echo >/dev/null; done";
    let mut lbr =
        command("snap --engine software --on strlen --count all --format json".split(' '));
    let hits = run(lbr.args(["--", "sh", "-c", script])).json_lines();

    let in_echo: Vec<_> = hits.iter().filter(|hit| hit["comm"] == "echo").collect();
    let by_process = in_echo.chunk_by(|a, b| a["pid"] == b["pid"]);
    let counts: Vec<_> = by_process.map(<[_]>::len).collect();
    assert!(
        matches!(counts[..], [a, b, c] if a == b && b == c),
        "{counts:?}"
    );
}

#[test]
fn a_full_code_cache_is_replaced() {
    let source = repository().join("testdata/programs/demo.c");
    let words = [
        "cc".as_ref(),
        "-O2".as_ref(),
        "-S".as_ref(),
        "-o-".as_ref(),
        source.as_os_str(),
    ];
    let ran =
        run(traced(RING, &words, &tempfile::tempdir().unwrap()).env("LBR_CODE_CACHE_MIB", "4"));
    assert_eq!(
        (ran.status, ran.stdout.into_bytes()),
        native(&words),
        "{}",
        ran.stderr
    );
}

fn refused(words: &[&OsStr]) -> Ran {
    let ran = run(&mut traced(COUNTERS, words, &tempfile::tempdir().unwrap()));
    assert_eq!(ran.status, 125, "{ran:?}");
    ran
}

#[test]
fn what_cannot_be_traced_is_refused_and_runs_on() {
    let program = processes();
    let words = [program.as_os_str(), "gs".as_ref()];
    let ran = refused(&words);
    assert!(
        ran.stderr.contains("uses the gs register") && ran.stdout.as_bytes() == native(&words).1,
        "{ran:?}"
    );
}

#[test]
fn a_32_bit_program_is_refused() {
    let program = Program::new("engine/exit32.s")
        .flags(["-m32", "-nostdlib", "-static"])
        .build();
    let ran = refused(&[program.as_os_str()]);
    // A kernel without 32-bit support refuses it first.
    let is_runnable = Command::new(&program)
        .status()
        .is_ok_and(|status| status.success());
    assert!(
        ran.stderr.contains("32-bit"),
        "runnable: {is_runnable}, {ran:?}"
    );
}

#[test]
fn a_sandbox_that_forbids_ptrace_gets_a_cause_and_a_remedy() {
    let lbr = [
        env!("CARGO_BIN_EXE_lbr"),
        "snap",
        "--engine",
        "software",
        "--on",
        "exit",
        "--",
        "echo",
        "ran",
    ];
    let ran = run(Command::new(processes()).arg("forbid-ptrace").args(lbr));
    let lines: Vec<_> = ran.stderr.lines().collect();
    assert!(
        matches!(lines[..], [cause, remedy] if cause.contains("ptrace") && remedy.contains("SYS_PTRACE")),
        "{ran:?}"
    );
    assert_eq!((ran.status, &*ran.stdout), (125, ""));
}

#[test]
#[ignore = "needs gzip, xz, sqlite3, python3 and git"]
fn everyday_programs_behave() {
    let file = repository().join("Cargo.lock");
    let file = file.to_str().unwrap();
    let query = "with recursive c(x) as (select 1 union all select x+1 from c where x<5000) select sum(x*x%7) from c";
    let python = "import hashlib, subprocess, threading\n\
                  t = threading.Thread(target=lambda: print(subprocess.check_output(['echo', 'x'])))\n\
                  t.start(); t.join(); print(hashlib.sha1(b'x').hexdigest())";
    for words in [
        &["gzip", "-c", file][..],
        &["xz", "-T2", "-c", file],
        &["sqlite3", ":memory:", query],
        &["/usr/bin/python3", "-c", python],
        &["git", "diff", "--no-index", file, "/dev/null"],
        &["env", "X=1", "sh", "-c", "echo $X | sort; exit 4"],
    ] {
        assert_as_native(&[RING, COUNTERS], words);
    }
}

#[test]
#[ignore = "needs libasan and libtsan"]
fn sanitizer_builds_behave() {
    for sanitizer in ["-fsanitize=address,undefined", "-fsanitize=thread"] {
        let program = Program::new("demo.c").flags([sanitizer, "-no-pie"]).build();
        // Their fixed layouts clash with the wide randomisation of newer kernels.
        assert_as_native(
            &[RING],
            &["setarch".as_ref(), "-R".as_ref(), program.as_os_str()],
        );
    }
}

#[test]
#[ignore = "needs go"]
fn go_behaves() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (
        repository().join("testdata/programs/engine/collector.go"),
        folder.path().join("collector"),
    );
    assert!(
        Command::new("go")
            .arg("build")
            .arg("-o")
            .arg(&program)
            .arg(source)
            .status()
            .unwrap()
            .success()
    );
    assert_as_native(&[RING, COUNTERS], &[program]);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs node"]
    fn node_behaves_and_its_generated_code_is_named() {
        let script = "function hottest(n) { let s = 0; for (let i = 0; i < n; i++) s = (s * 31 + i) | 0; return s }\n\
                      for (let round = 0; round < 3; round++) console.log(hottest(5e6))";
        assert_as_native(&[RING], &["node", "-e", script]);
        let folder = tempfile::tempdir().unwrap();
        let mut lbr = command([
            "report",
            "--engine",
            "software",
            "--",
            "node",
            "--perf-basic-prof",
            "-e",
            script,
        ]);
        let ran = run(lbr.current_dir(&folder));
        assert!(ran.stdout.contains("hottest"), "{ran:?}");
    }

    #[test]
    #[ignore = "needs a JDK"]
    fn a_jvm_behaves() {
        let folder = tempfile::tempdir().unwrap();
        let source = repository().join("testdata/programs/engine/Hot.java");
        assert!(
            Command::new("javac")
                .arg("-d")
                .arg(folder.path())
                .arg(source)
                .status()
                .unwrap()
                .success()
        );
        assert_as_native(
            &[RING],
            &[
                "java".as_ref(),
                "-cp".as_ref(),
                folder.path().as_os_str(),
                "Hot".as_ref(),
            ],
        );
    }

    #[test]
    #[ignore = "needs make"]
    fn a_parallel_build_behaves() {
        let folder = tempfile::tempdir().unwrap();
        let rules = "all: $(addprefix part,$(shell seq 60))\n\t@cat $^ | sort -n | cksum\npart%:\n\t@echo $* | rev > $@\n";
        std::fs::write(folder.path().join("Makefile"), rules).unwrap();
        assert_as_native(
            &[COUNTERS],
            &[
                "make".as_ref(),
                "-sBj30".as_ref(),
                "-C".as_ref(),
                folder.path().as_os_str(),
            ],
        );
    }
}
