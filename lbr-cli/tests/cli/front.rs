//! lbr is two processes, so that its target outlives it. Nobody else should notice.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::beats;
use crate::endings::{Started, send};
use crate::keeper::{Family, lbr_words};
use crate::procfs::{descendants, eventually, is_stopped, is_traced, status};
use crate::support::{command, heeding_signals, run};

/// lbr with `beats` as its command, once that is under way.
fn launch(arguments: &str) -> (Family, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let lbr = Family::start(
        folder.path(),
        "lbr",
        &lbr_words(arguments, &["--", &beats::program()]),
    );
    beats::wait_for_more(&lbr, 50);
    (lbr, folder)
}

fn tracer_of(lbr: u32) -> u32 {
    let tracer = descendants(lbr)[0];
    assert_eq!(status(tracer, "Name:").unwrap(), "lbr-tracer");
    tracer
}

#[test]
fn a_command_runs_on_after_sigkill_of_lbr_and_the_file_holds_its_counts() {
    let (mut lbr, folder) = launch("record -o out.lbr");
    let tracer = tracer_of(lbr.head());
    lbr.signal_head(libc::SIGKILL);

    eventually("the tracer's end", || lbr.ending_of(tracer).is_some());
    assert!(beats::read_whole(&folder.path().join("out.lbr")).hottest >= 50);
    beats::assert_runs_natively(&lbr);

    *lbr.stdin() = None;
    eventually("the command's end", || lbr.is_gone());
    assert_eq!(
        lbr.ending_of(beats::id(&lbr)).unwrap().code(),
        Some(beats::STATUS)
    );
    assert!(!lbr.stdout().contains("term"));
}

#[test]
fn the_tracer_does_not_stay_for_a_command_that_it_has_let_go() {
    let (mut lbr, folder) = launch("snap --on work --duration 1h -o out.txt");
    eventually("the snapshot", || folder.path().join("out.txt").exists());
    let tracer = tracer_of(lbr.head());
    lbr.signal_head(libc::SIGKILL);

    eventually("the tracer's end", || lbr.ending_of(tracer).is_some());
    beats::assert_runs_natively(&lbr);
    assert!(!lbr.stdout().contains("term"));
}

#[test]
fn sigkill_of_the_whole_group_ends_the_command_and_keeps_its_counts() {
    let folder = tempfile::tempdir().unwrap();
    let mut lbr = command([
        "record",
        "--engine",
        "software",
        "-o",
        "out.lbr",
        "--",
        &beats::program(),
    ]);
    let mut lbr = Started::new(lbr.current_dir(&folder).stdin(Stdio::piped()));
    lbr.number();
    send(-(lbr.0.id() as i32), libc::SIGKILL);

    // The output ends when both the tracer and the command have.
    assert_eq!(lbr.finish().0, None);
    assert!(beats::read_whole(&folder.path().join("out.lbr")).hottest > 0);
}

#[test]
fn ctrl_z_does_not_hold_an_attached_process() {
    let folder = tempfile::tempdir().unwrap();
    let target = Family::start(folder.path(), "beats", &[beats::program()]);
    let pid = beats::id(&target);
    let mut lbr = command("snap --engine software --on work --count all -o out.lbr -p".split(' '));
    let mut lbr = Started::new(lbr.arg(pid.to_string()).current_dir(&folder));
    let group = -(lbr.0.id() as i32);
    eventually("the attach", || is_traced(pid));

    send(group, libc::SIGSTOP);
    eventually("the stop", || is_stopped(lbr.0.id()));
    beats::wait_for_more(&target, 50);

    send(group, libc::SIGCONT);
    send(group, libc::SIGINT);
    assert_eq!(lbr.finish().0, Some(0));
    assert!(beats::read_whole(&folder.path().join("out.lbr")).snapshots >= 40);
}

#[test]
fn a_signal_to_either_process_or_both_reaches_the_command_once() {
    for (to_front, to_tracer) in [(true, false), (false, true), (true, true)] {
        let (mut lbr, folder) = launch("snap --on work -o out.txt");
        eventually("the snapshot", || folder.path().join("out.txt").exists());
        let tracer = tracer_of(lbr.head());
        if to_front {
            send(lbr.head() as i32, libc::SIGTERM);
        }
        if to_tracer {
            send(tracer as i32, libc::SIGTERM);
        }

        eventually("the signal", || lbr.stdout().contains("term"));
        beats::wait_for_more(&lbr, 200);
        *lbr.stdin() = None;
        eventually("the end", || lbr.is_gone());
        assert_eq!(lbr.stdout().matches("term").count(), 1);
        assert_eq!(lbr.head_ending().unwrap().code(), Some(beats::STATUS));
    }
}

#[test]
fn a_signal_that_ends_the_command_before_it_is_forwarded_costs_no_result() {
    let folder = tempfile::tempdir().unwrap();
    // An unread standard error keeps the tracer there after the capture.
    let (unread, full) = crate::blocked::full_pipe();
    let mut lbr = command([
        "record",
        "--engine",
        "software",
        "-o",
        "out.lbr",
        "--",
        &beats::program(),
    ]);
    lbr.current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(full)
        .process_group(0);
    let mut started = Started(heeding_signals(&mut lbr).spawn().unwrap());
    drop(lbr);
    let (pid, front) = (started.number(), started.0.id());

    send(front as i32, libc::SIGSTOP);
    eventually("the stop", || is_stopped(front));
    send(-(front as i32), libc::SIGHUP);
    eventually("the command's end", || status(pid, "State:").is_none());
    send(front as i32, libc::SIGCONT);

    eventually("forwarding", || {
        status(front, "ShdPnd:").is_none_or(|set| set.trim_matches('0').is_empty())
    });
    assert!(
        std::io::read_to_string(unread)
            .unwrap()
            .contains("wrote exact counts")
    );
    assert_eq!(started.finish().0, Some(128 + libc::SIGHUP));
}

#[test]
fn lbr_says_so_when_its_tracer_is_killed() {
    let (mut lbr, _folder) = launch("record -o out.lbr");
    send(tracer_of(lbr.head()) as i32, libc::SIGKILL);
    eventually("lbr's end", || lbr.head_ending().is_some());
    assert_eq!(lbr.head_ending().unwrap().signal(), Some(libc::SIGKILL));
    assert!(
        lbr.stderr().contains("the tracer ended with signal: 9"),
        "{}",
        lbr.describe()
    );
}

#[test]
fn a_command_has_the_group_signals_and_files_that_it_would_have_natively() {
    let probes: [&[&str]; 3] = [
        &["grep", "-E", "^(SigBlk|SigIgn)", "/proc/self/status"],
        &["cut", "-d", " ", "-f", "5-7", "/proc/self/stat"],
        &["ls", "/proc/self/fd"],
    ];
    let set_signals = || {
        // SAFETY: all zeros is the empty set, and no handler is installed.
        unsafe {
            let mut blocked = std::mem::zeroed();
            libc::sigaddset(&mut blocked, libc::SIGQUIT);
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, std::ptr::null_mut());
            libc::signal(libc::SIGINT, libc::SIG_IGN);
            libc::signal(libc::SIGHUP, libc::SIG_IGN);
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        }
        Ok(())
    };
    for probe in probes {
        let mut native = Command::new(probe[0]);
        native.args(&probe[1..]);
        let mut traced = command(["record", "--engine", "software", "-o", "/dev/null", "--"]);
        traced.args(probe);
        // SAFETY: `set_signals` makes only async-signal-safe calls.
        let [native, traced] =
            [native, traced].map(|mut command| run(unsafe { command.pre_exec(set_signals) }));
        assert!(!native.stdout.is_empty());
        assert_eq!(
            (traced.status, &traced.stdout),
            (0, &native.stdout),
            "{traced:?}"
        );
    }
}
