//! Stopping, killing and attaching: the software engine leaves no process worse off than it must.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lbr_testdata::Program;

use crate::procfs::{eventually, is_traced, maps_shared_memory, status};
use crate::support::{command, heeding_signals, run};
use crate::transparency::processes;

/// Ends its process when a test fails.
pub struct Started(pub Child);

impl Started {
    pub fn new(command: &mut Command) -> Self {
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
    pub fn number(&mut self) -> u32 {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line.trim().parse().unwrap()
    }

    /// Its exit code and the rest of its output.
    pub fn finish(&mut self) -> (Option<i32>, String) {
        let mut text = String::new();
        self.0
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut text)
            .unwrap();
        (self.0.wait().unwrap().code(), text)
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn send(target: i32, signal: i32) {
    // SAFETY: the target is a process or group that this test started.
    assert_eq!(unsafe { libc::kill(target, signal) }, 0);
}

/// `lbr snap --last 2` on a program that never ends, once that has been round its loop a few times.
fn endless() -> (Started, u32) {
    let mut lbr = Started::new(
        command([
            "snap", "--engine", "software", "--on", "work", "--last", "2", "--",
        ])
        .arg(processes())
        .arg("forever"),
    );
    let pid = lbr.number();
    let sleeps = || {
        status(pid, "voluntary_ctxt_switches:")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = sleeps();
    eventually("the loop", || sleeps() > before + 100);
    (lbr, pid)
}

#[test]
fn ctrl_c_prints_what_was_captured() {
    let (mut lbr, _) = endless();
    send(-(lbr.0.id() as i32), libc::SIGINT);
    let (code, text) = lbr.finish();
    assert_eq!(
        (code, text.matches("<- trigger").count()),
        (Some(128 + libc::SIGINT), 2),
        "{text}"
    );
}

#[test]
fn a_target_that_is_killed_loses_nothing_captured() {
    let (mut lbr, pid) = endless();
    send(pid as i32, libc::SIGKILL);
    let (code, text) = lbr.finish();
    assert_eq!(
        (code, text.matches("<- trigger").count()),
        (Some(128 + libc::SIGKILL), 2),
        "{text}"
    );
}

#[test]
fn a_duration_ends_the_command_even_after_it_was_let_go() {
    for hits in ["--last", "--count"] {
        let mut lbr = command([
            "snap",
            "--engine",
            "software",
            "--on",
            "work",
            hits,
            "1",
            "--duration",
            "4s",
            "--",
        ]);
        let ran = run(lbr.arg(processes()).arg("forever"));
        assert_eq!(
            (ran.status, ran.stdout.matches("<- trigger").count()),
            (128 + libc::SIGTERM, 1),
            "{ran:?}"
        );
    }
}

/// Asks questions until `done`. Each connection gets a new thread, which may be made before, during
/// or after an attach.
fn ask_server(port: u16, done: &AtomicBool) {
    for first in (0..1_000_000i64)
        .step_by(20)
        .take_while(|_| !done.load(Ordering::Relaxed))
    {
        let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        connection
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        for question in first..first + 20 {
            let mut answer = [0; 8];
            connection.write_all(&question.to_ne_bytes()).unwrap();
            connection.read_exact(&mut answer).unwrap();
            assert_eq!(i64::from_ne_bytes(answer), question * question);
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Calls `attach` with the id of a busy server and each round's number. Every request must be
/// answered.
fn serve_through_100_rounds(attach: impl Fn(u32, u64) + Sync) {
    let mut server = Started::new(&mut Command::new(
        Program::new("engine/server.c").flags(["-w"]).build(),
    ));
    let (port, pid, done) = (
        server.number() as u16,
        server.0.id(),
        AtomicBool::new(false),
    );
    let rounds = || {
        for round in 0..100 {
            attach(pid, round);
            assert!(!is_traced(pid) && !maps_shared_memory(pid), "round {round}");
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| ask_server(port, &done));
        }
        let attached = scope.spawn(rounds).join();
        done.store(true, Ordering::Relaxed);
        attached.unwrap();
    });
    assert_eq!(server.0.try_wait().unwrap(), None);
}

fn snap_server(pid: u32, more: &[&str]) -> Command {
    let mut lbr =
        command("snap --engine software --on server:answer --depth 1 --format json".split(' '));
    lbr.args(["-p", &pid.to_string()]).args(more);
    lbr
}

#[test]
fn a_server_answers_every_request_through_100_attaches() {
    serve_through_100_rounds(|pid, round| {
        if round % 10 == 0 {
            let mut lbr = Started::new(&mut snap_server(pid, &["--count", "all"]));
            lbr.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            send(
                lbr.0.id() as i32,
                [libc::SIGINT, libc::SIGTERM][round as usize / 10 % 2],
            );
            assert_eq!(lbr.finish().0, Some(0));
        } else {
            let ran = run(&mut snap_server(
                pid,
                &["--count", "25", "--duration", "60s"],
            ));
            assert_eq!((ran.status, ran.json_lines().len()), (0, 25), "{ran:?}");
        }
    });
}

#[test]
fn a_server_answers_every_request_through_100_sigkills_of_lbr() {
    serve_through_100_rounds(|pid, round| {
        let mut lbr = Started::new(&mut snap_server(pid, &["--count", "all"]));
        if round % 3 == 0 {
            eventually("the attach", || is_traced(pid));
        } else {
            lbr.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            std::thread::sleep(Duration::from_micros(round * 100));
        }
        // Half the time its whole group, as `kill -9 %1` and `timeout -s KILL` do.
        let id = lbr.0.id() as i32;
        send(if round % 2 == 0 { id } else { -id }, libc::SIGKILL);
        // The output ends when the tracer does.
        assert_eq!(lbr.finish().0, None);
    });
}
