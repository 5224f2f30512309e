//! Programs that restrict or inspect themselves run as they do natively: traced, or else let go
//! with the reason.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lbr_testdata::Program;
use tempfile::TempDir;

use crate::keeper::Family;
use crate::procfs::{self, eventually};
use crate::support::{Ran, run};

const LBR: &str = env!("CARGO_BIN_EXE_lbr");
/// What each case makes under its restriction.
const CALLS: usize = 10;

fn program() -> PathBuf {
    Program::new("engine/restricted.c").flags(["-w"]).build()
}

fn is_root() -> bool {
    // SAFETY: no preconditions.
    unsafe { libc::geteuid() == 0 }
}

fn own_status(field: &str) -> String {
    procfs::status(std::process::id(), field).unwrap()
}

fn is_admin() -> bool {
    const CAP_SYS_ADMIN: u32 = 21;
    u64::from_str_radix(&own_status("CapEff:"), 16).unwrap() >> CAP_SYS_ADMIN & 1 != 0
}

fn count_lines(path: &Path) -> usize {
    std::fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .count()
}

/// Runs the cases as an ordinary user, since root is spared most restrictions.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777)).unwrap();
        // By another process, so that no child of ours inherits a descriptor that keeps them from
        // being run.
        assert_eq!(
            run(Command::new("cp")
                .arg(LBR)
                .arg(program())
                .arg(folder.path()))
            .status,
            0
        );
        Self(folder)
    }

    fn run(&self, line: &str) -> Ran {
        let mut words = line.split(' ');
        let mut command = Command::new(self.0.path().join(words.next().unwrap()));
        command
            .args(words)
            .current_dir(&self.0)
            .stdin(Stdio::null());
        if is_root() {
            const NOBODY: u32 = 65534;
            command.uid(NOBODY).gid(NOBODY);
        }
        run(&mut command)
    }

    /// Runs a case natively and under lbr, with the same output.
    fn compare(&self, mode: &str, case: &str) -> Ran {
        let native = self.run(&format!("restricted {case}"));
        assert!(
            native.status == 0 && !native.stdout.is_empty(),
            "{case}: {native:?}"
        );
        let traced = self.run(&format!(
            "lbr {mode} --engine software -- ./restricted {case}"
        ));
        assert_eq!(
            traced.stdout, native.stdout,
            "{case} under {mode}: {traced:?}"
        );
        traced
    }

    /// Every call is a hit, and the program also runs on rightly when it is let go after the first
    /// few.
    fn assert_traced(&self, case: &str) {
        for (count, hits) in [("all", CALLS), ("5", 5)] {
            let traced = self.compare(
                &format!("snap --on work --depth 2 --count {count} -o hits.json"),
                case,
            );
            assert_eq!(
                (traced.status, count_lines(&self.0.path().join("hits.json"))),
                (0, hits),
                "{case}: {traced:?}"
            );
        }
        let recorded = self.compare("record -o out.lbr", case);
        assert_eq!(recorded.status, 0, "{case}: {recorded:?}");
    }
}

#[test]
fn a_seccomp_filter_that_leaves_a_way_is_traced() {
    let bench = Bench::new();
    for case in [
        "deny-write-execute",
        "no-system-v",
        "tight-filter",
        "trapping-filter",
        "no-restart",
    ] {
        bench.assert_traced(case);
    }
}

#[test]
fn a_seccomp_filter_that_leaves_none_is_let_go_with_the_reason() {
    let bench = Bench::new();
    for (case, reason) in [
        ("no-shared-memory", "forbids both shmat and a mapped memfd"),
        ("no-signal-mask", "forbids rt_sigprocmask"),
        ("filter-by-address", "judges a call by its address"),
        ("strict", "strict mode"),
    ] {
        let traced = bench.compare("record -o out.lbr", case);
        assert!(
            traced.status == 125 && traced.stderr.contains(reason),
            "{case}: {traced:?}"
        );
    }
}

#[test]
fn an_administrator_traces_a_process_that_may_only_call_mmap() {
    let mut lbr =
        crate::support::command("snap --engine software --on work --count all --".split(' '));
    let traced = run(lbr.arg(program()).arg("no-shared-memory"));
    let expected = if is_admin() { (0, CALLS) } else { (125, 0) };
    assert_eq!(
        (traced.status, traced.stdout.matches("<- trigger").count()),
        expected,
        "{traced:?}"
    );
}

#[test]
fn a_hardened_process_is_traced() {
    let bench = Bench::new();
    for case in [
        "refuse-exec-gain",
        "not-dumpable",
        "dispatch",
        "lock",
        "lock-too-much",
        "no-vdso",
    ] {
        bench.assert_traced(case);
    }
}

#[test]
fn code_may_change_behind_a_private_mapping() {
    Bench::new().assert_traced("rewrite");
}

#[test]
fn a_program_that_may_not_be_read_runs_and_says_so() {
    let bench = Bench::new();
    std::fs::set_permissions(
        bench.0.path().join("restricted"),
        std::fs::Permissions::from_mode(0o111),
    )
    .unwrap();
    let traced = bench.compare("record -o out.lbr", "family");
    assert!(
        traced.status == 125 && traced.stderr.contains("keeps its memory from lbr"),
        "{traced:?}"
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_process_in_another_ipc_namespace_is_traced() {
    Bench::new().assert_traced("ipc-namespace");
}

/// Attaches to a case that serves, with a trigger on an ifunc. Returns what lbr said, and how many
/// hits it had.
fn attach(case: &str) -> (String, usize) {
    let (folder, program) = (
        tempfile::tempdir().unwrap(),
        program().display().to_string(),
    );
    let serve = |name: &str, meanwhile: &mut dyn FnMut(&mut Family)| {
        let mut server = Family::start(folder.path(), name, &[&program, case]);
        eventually("the program's start", || {
            server.stdout().lines().any(|line| line == "0")
        });
        meanwhile(&mut server);
        *server.stdin() = None;
        eventually("the program's end", || server.is_gone());
        assert!(
            server.head_ending().unwrap().success(),
            "{}",
            server.describe()
        );
        server.stdout()
    };
    let go = |server: &mut Family| server.stdin().as_mut().unwrap().write_all(b"x").unwrap();

    let mut said = String::new();
    let traced = serve("traced", &mut |server| {
        let pid = server.head();
        let line = format!(
            "snap --engine software --on indirect --depth 2 --count {CALLS} -o hits.json -p {pid}"
        );
        let words: Vec<_> = [LBR].into_iter().chain(line.split(' ')).collect();
        let mut lbr = Family::start(folder.path(), "lbr", &words);
        eventually("the attach", || procfs::is_traced(pid) || lbr.is_gone());
        go(server);
        eventually("lbr's end", || lbr.is_gone());
        assert!(
            !procfs::is_traced(pid) && !procfs::maps_shared_memory(pid),
            "{}",
            server.describe()
        );
        said = lbr.stderr();
    });
    assert_eq!(traced, serve("native", &mut { go }), "{said}");
    (said, count_lines(&folder.path().join("hits.json")))
}

#[test]
fn a_resolver_that_is_run_at_attach_changes_no_vector_register() {
    let (said, hits) = attach("serve");
    assert_eq!(hits, CALLS, "{said}");
}

#[test]
fn a_running_process_with_a_filter_is_traced_if_lbr_may_read_that() {
    let (said, hits) = attach("serve-with-filter");
    if is_admin() && own_status("Seccomp:") == "0" {
        assert_eq!(hits, CALLS, "{said}");
    } else {
        assert!(
            said.contains("a seccomp filter that lbr may not read"),
            "{said}"
        );
    }
}

#[test]
#[ignore = "needs io_uring"]
fn the_workers_of_io_uring_are_left_alone() {
    let (said, hits) = attach("serve-with-worker");
    assert_eq!(hits, CALLS, "{said}");
}

#[test]
#[ignore = "needs Linux 6.4"]
fn a_running_process_keeps_its_system_call_dispatch() {
    let (said, hits) = attach("serve-with-dispatch");
    assert_eq!(hits, CALLS, "{said}");
}
