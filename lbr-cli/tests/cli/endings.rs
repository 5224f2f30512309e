//! Stopping, killing and attaching: the software engine leaves no process worse off than it must.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lbr_testdata::Program;

use crate::procfs::{eventually, status};
use crate::support::{command, heeding_signals, run};
use crate::transparency::processes;

/// Ends its process when a test fails.
struct Started(Child);

impl Started {
    fn new(command: &mut Command) -> Self {
        Self(
            heeding_signals(command)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .process_group(0)
                .spawn()
                .unwrap(),
        )
    }

    /// Reads one line, and not a byte more.
    fn number(&mut self) -> u32 {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }

    /// Its exit code and the rest of its output.
    fn finish(&mut self) -> (Option<i32>, String) {
        let mut text = String::new();
        self.0.stdout.take().unwrap().read_to_string(&mut text).unwrap();
        (self.0.wait().unwrap().code(), text)
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn send(target: i32, signal: i32) {
    // SAFETY: the target is a process or group that this test started.
    assert_eq!(unsafe { libc::kill(target, signal) }, 0);
}

/// `lbr snap --last 2` on a program that never ends, once that has been round its loop a few times.
fn endless() -> (Started, u32) {
    let mut lbr = Started::new(
        command(["snap", "--engine", "software", "--on", "work", "--last", "2", "--"])
            .arg(processes())
            .arg("forever"),
    );
    let pid = lbr.number();
    let sleeps = || status(pid, "voluntary_ctxt_switches:").unwrap().parse::<u64>().unwrap();
    let before = sleeps();
    eventually("the loop", || sleeps() > before + 100);
    (lbr, pid)
}

#[test]
fn ctrl_c_prints_what_was_captured() {
    let (mut lbr, _) = endless();
    send(-(lbr.0.id() as i32), libc::SIGINT);
    let (code, text) = lbr.finish();
    assert_eq!((code, text.matches("<- trigger").count()), (Some(128 + libc::SIGINT), 2), "{text}");
}

#[test]
fn a_target_that_is_killed_loses_nothing_captured() {
    let (mut lbr, pid) = endless();
    send(pid as i32, libc::SIGKILL);
    let (code, text) = lbr.finish();
    assert_eq!((code, text.matches("<- trigger").count()), (Some(128 + libc::SIGKILL), 2), "{text}");
}

#[test]
fn killing_lbr_leaves_no_stopped_process() {
    let (lbr, pid) = endless();
    drop(lbr);
    eventually("the program's end", || status(pid, "State:").is_none_or(|state| state.starts_with('Z')));
}

#[test]
fn a_duration_ends_the_command_even_after_it_was_let_go() {
    for hits in ["--last", "--count"] {
        let mut lbr =
            command(["snap", "--engine", "software", "--on", "work", hits, "1", "--duration", "4s", "--"]);
        let ran = run(lbr.arg(processes()).arg("forever"));
        assert_eq!(
            (ran.status, ran.stdout.matches("<- trigger").count()),
            (128 + libc::SIGTERM, 1),
            "{ran:?}"
        );
    }
}

#[test]
fn a_server_answers_every_request_through_100_attaches() {
    let mut server = Started::new(&mut Command::new(Program::new("engine/server.c").flags(["-w"]).build()));
    let (port, pid, done) = (server.number() as u16, server.0.id(), AtomicBool::new(false));
    // Each connection gets a new thread, which may be made before, during or after an attach.
    let client = || {
        for first in (0..1_000_000i64).step_by(20).take_while(|_| !done.load(Ordering::Relaxed)) {
            let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            for question in first..first + 20 {
                let mut answer = [0; 8];
                connection
                    .write_all(&question.to_ne_bytes())
                    .and_then(|()| connection.read_exact(&mut answer))
                    .unwrap();
                assert_eq!(i64::from_ne_bytes(answer), question * question);
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    };
    let snap = |more: &[&str]| {
        let mut lbr = command([
            "snap",
            "--engine",
            "software",
            "--on",
            "server:answer",
            "--depth",
            "1",
            "--format",
            "json",
        ]);
        lbr.args(["-p", &pid.to_string()]).args(more);
        lbr
    };
    let attach = || {
        for round in 0..100 {
            if round % 10 == 0 {
                let mut lbr = Started::new(&mut snap(&["--count", "all"]));
                lbr.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
                send(lbr.0.id() as i32, [libc::SIGINT, libc::SIGTERM][round / 10 % 2]);
                assert_eq!(lbr.finish().0, Some(0));
            } else {
                let ran = run(&mut snap(&["--count", "25", "--duration", "60s"]));
                assert_eq!((ran.status, ran.json_lines().len()), (0, 25), "{ran:?}");
            }
            assert_eq!(status(pid, "TracerPid:").as_deref(), Some("0"));
        }
    };
    std::thread::scope(|scope| {
        (0..3).for_each(|_| _ = scope.spawn(client));
        let attached = scope.spawn(attach).join();
        done.store(true, Ordering::Relaxed);
        attached.unwrap();
    });
    assert!(!std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("SYSV"));
}
