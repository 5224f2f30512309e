//! Symptoms as triggers, and several processes as the target.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::json;

use super::{all_values, assert_marks, marked_lines, program};
use crate::keeper::Family;
use crate::procfs::{eventually, status, threads};
use crate::snap::{each, line_of, snap, snap_json};
use crate::support::{command, run};

const C: &str = "symptoms.c";
const TRIGGER: &str = "<- trigger";

#[test]
fn a_system_call_is_caught_wherever_it_is_made() {
    let failing = [
        "--on",
        "syscall:open*",
        "--if",
        "ret == -ENOENT && path ~ \"*.conf\"",
    ];
    let story = assert_marks(&failing, C, &["open"], TRIGGER, &["open"]);
    let call = "openat(dirfd = AT_FDCWD, path = \"/no/such/app.conf\", flags = O_RDONLY|O_CLOEXEC) = -2 ENOENT";
    assert!(story.contains(call), "{story}");

    let appending = all_values(
        &["--on", "syscall:openat", "--if", "flags & O_APPEND"],
        C,
        &["open"],
    );
    assert_eq!(
        appending,
        ["dirfd = AT_FDCWD, path = \"/dev/null\", flags = O_WRONLY|O_APPEND"]
    );
    assert!(
        snap(&["--on", "syscall:opnat"], &program(C), &["open"])
            .stderr
            .contains("openat")
    );
}

#[test]
fn a_call_that_signals_interrupt_is_one_hit_with_the_result_that_the_program_sees() {
    let reads = ["--on", "syscall:read", "--if", "fd == 77"];
    assert_eq!(all_values(&reads, C, &["interrupted"]).len(), 1);
    let returned = all_values(
        &[&reads[..], &["--slower-than", "10ms"]].concat(),
        C,
        &["interrupted"],
    );
    assert!(
        matches!(&returned[..], [only] if only.contains("\"ab\"") && only.ends_with("ret = 2")),
        "{returned:?}"
    );

    let ran = snap(
        &[
            "--on",
            "syscall:epoll_wait",
            "--return",
            "--count",
            "all",
            "--format",
            "json",
        ],
        &program(C),
        &["interrupted"],
    );
    assert_eq!(
        (ran.status, each(&ran.json_lines(), "/ret")),
        (0, json!(["-4"]))
    );
}

#[test]
fn output_is_found_though_it_is_written_in_pieces() {
    let trigger = ["--on", "output:out of cheese"];
    assert_marks(&trigger, C, &["pieces"], TRIGGER, &["pieces"]);
    assert_eq!(
        all_values(&trigger, C, &["pieces"]),
        ["fd = 2, text = \"out of cheese: 7\\n\", bytes_after = 5"]
    );
    assert!(all_values(&["--on", "output:of other"], C, &["pieces"]).is_empty());
}

#[test]
fn output_that_waited_in_a_buffer_is_told_of_and_the_remedy_works() {
    let trigger = ["--on", "output:far too long"];
    let buffered = snap(&trigger, &program(C), &["stdio"]);
    assert!(
        buffered
            .stderr
            .contains("put `stdbuf -o0` before the command"),
        "{buffered:?}"
    );

    let unbuffered = snap(
        &trigger,
        "stdbuf".as_ref(),
        &["-o0", program(C).to_str().unwrap(), "stdio"],
    );
    assert_eq!(unbuffered.stderr, "");
    for (mark, comment) in [(TRIGGER, "printf"), ("<- the text", "message")] {
        assert_eq!(
            marked_lines(&unbuffered.stdout, mark),
            [line_of("symptoms/symptoms.c", comment)],
            "{}",
            unbuffered.stdout
        );
    }
}

#[test]
fn a_watch_finds_the_line_that_overwrote_a_field() {
    let watch = ["--on", "watch:config.limit", "--count", "all"];
    assert_marks(&watch, C, &["corrupt"], TRIGGER, &["limit", "overrun"]);
    assert_eq!(
        all_values(&watch[..2], C, &["corrupt"]),
        ["old = 10, value = 20", "old = 20, value = 33"]
    );
    assert_marks(
        &[&watch[..], &["--if", "value > old + 10"]].concat(),
        C,
        &["corrupt"],
        TRIGGER,
        &["overrun"],
    );
    assert_marks(
        &["--on", "watch:values::BUDGET", "--if", "value == 6"],
        "values.rs",
        &[],
        TRIGGER,
        &["budget"],
    );
}

#[test]
fn a_watch_sees_each_threads_writes_and_lets_the_program_run_on() {
    let options = ["--on", "watch:config.totals[2]", "--depth", "1"];
    assert_eq!(all_values(&options, C, &["corrupt"]).len(), 2000);
    // The capture ends while other threads are writing.
    for count in ["1", "7", "100", "600", "1100"] {
        let ran = snap(
            &[&options[..], &["--count", count, "--format", "json"]].concat(),
            &program(C),
            &["corrupt"],
        );
        assert_eq!(
            (ran.status, ran.json_lines().len().to_string()),
            (0, count.into())
        );
    }
}

#[test]
fn a_signal_is_caught_whether_it_is_ignored_or_handled() {
    let both = [
        "--on",
        "signal:SIGPIPE",
        "--on",
        "signal:usr1",
        "--count",
        "all",
    ];
    let stories = assert_marks(&both, C, &["pipe"], TRIGGER, &["pipe", "raise"]);
    assert!(stories.contains("signal = SIGPIPE, sender = "), "{stories}");
    assert_eq!(snap(&both, &program(C), &["pipe"]).status, 0);
}

#[test]
fn an_exit_is_caught_once_at_the_decision() {
    let failing = ["--on-exit", "--if", "status != 0", "--count", "all"];
    let story = assert_marks(&failing, C, &["exit", "4"], TRIGGER, &["exit"]);
    assert!(
        story.contains("exit(status = 4)") && !story.contains("config.limit = 0"),
        "{story}"
    );
    assert_marks(&failing, C, &["exit", "1"], TRIGGER, &["at once"]);
    assert_marks(&failing, C, &["exit", "0"], TRIGGER, &[]);
}

#[test]
fn a_panic_is_caught_in_c_cpp_and_rust() {
    let story = assert_marks(&["--on-panic"], C, &["assert"], TRIGGER, &["assert"]);
    assert!(story.contains("\"argc == 5\""), "{story}");
    let story = assert_marks(&["--on-panic"], "values.cpp", &[], TRIGGER, &["throw"]);
    assert!(story.contains("type = std::invalid_argument"), "{story}");
    assert_marks(&["--on-panic"], "values.rs", &[], TRIGGER, &["panic"]);
}

#[test]
#[ignore = "needs Go"]
fn symptoms_are_caught_in_go() {
    assert_marks(&["--on-panic"], "values.go", &[], TRIGGER, &["panic"]);
    assert_marks(
        &["--on", "output:index out of range"],
        "values.go",
        &[],
        TRIGGER,
        &["panic"],
    );
    assert_marks(
        &["--on", "watch:main.budget"],
        "values.go",
        &[],
        TRIGGER,
        &["budget"],
    );
    assert_eq!(all_values(&["--on-exit"], "values.go", &[]), ["status = 2"]);
}

#[test]
fn a_crash_leads_with_the_fault_that_a_handler_turned_into_death() {
    let line = |comment| line_of("symptoms/symptoms.c", comment);
    for (way, signals, first_line) in [
        (
            "reraise",
            json!(["SIGSEGV", "SIGSEGV"]),
            json!(line("fault")),
        ),
        ("abort", json!(["SIGSEGV", "SIGABRT"]), json!(line("fault"))),
        ("quit", json!(["SIGSEGV"]), json!(line("fault"))),
    ] {
        let crashes = snap_json(&["--on-crash"], &program(C), &[way]);
        assert_eq!(
            (
                each(&crashes, "/crash/name"),
                &crashes[0]["crash"]["at"]["line"]
            ),
            (signals, &first_line),
            "{way}"
        );
    }
    // This fault was got over.
    assert_marks(
        &["--on-crash", "--view", "story"],
        C,
        &["recover"],
        "<- crash",
        &["later"],
    );
}

#[test]
fn a_hang_shows_where_each_thread_waits_and_the_program_runs_on() {
    let folder = tempfile::tempdir().unwrap();
    let stuck = Family::start(folder.path(), "stuck", &[program(C), "deadlock".into()]);
    let pid = stuck.head();
    let is_asleep = |tid: &u32| status(*tid, "State:").is_some_and(|state| state.starts_with('S'));
    eventually("both threads wait", || {
        stuck.stdout() == "stuck\n" && threads(pid).iter().all(is_asleep)
    });

    let ran = run(&mut command([
        "snap",
        "--after",
        "1s",
        "-p",
        &pid.to_string(),
    ]));
    let has_run_on = stuck.head_ending().is_none();

    let lines = ["forwards", "backwards"].map(|comment| line_of("symptoms/symptoms.c", comment));
    assert_eq!(marked_lines(&ran.stdout, "<- here"), lines, "{ran:?}");
    assert!(
        has_run_on && ran.stdout.matches("\nfutex(").count() == 2,
        "{ran:?}"
    );
}

#[test]
fn several_processes_and_their_children_can_be_attached_to() {
    let mut server = Command::new(program(C))
        .arg("serve")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let pids: BTreeSet<_> = lines.take(3).map(Result::unwrap).collect();
    let pids: Vec<_> = pids.iter().map(|line| &line[2..]).collect();

    let workers_seen = |target: &[&str]| {
        let options = [
            "snap", "--engine", "software", "--on", "handle", "--count", "400", "--format", "json",
        ];
        let hits = run(command(options).args(target)).json_lines();
        Vec::from_iter(BTreeSet::from_iter(hits.iter().map(super::values_of)))
    };
    assert_eq!(workers_seen(&["-p", pids[1]]), ["worker = 1"]);
    assert_eq!(
        workers_seen(&["-p", &format!("{},{}", pids[0], pids[2])]),
        ["worker = 0", "worker = 2"]
    );
    assert_eq!(
        workers_seen(&["-p", pids[0], "--children"]),
        ["worker = 0", "worker = 1", "worker = 2"]
    );

    let ran = run(&mut command([
        "snap",
        "--on",
        "handle",
        "-p",
        &format!("{},2147483000", pids[0]),
    ]));
    assert!(
        ran.stderr.contains("there is no process 2147483000"),
        "{ran:?}"
    );
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
}
