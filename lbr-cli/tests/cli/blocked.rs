//! A reader that stops reading holds neither the target nor lbr, and one that is only slow loses
//! nothing.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::beats;
use crate::endings::{Started, send};
use crate::keeper::Family;
use crate::procfs::{descendants, eventually, is_traced, status};
use crate::support::{command, heeding_signals, run};

/// A pipe that takes not one more byte. It is full of empty lines.
pub fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    fill(&mut writer);
    (reader, writer)
}

fn fill(pipe: &mut (impl Write + AsRawFd)) {
    // SAFETY: the descriptor is open.
    let size = unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_GETPIPE_SZ) };
    pipe.write_all(&vec![b'\n'; size as usize]).unwrap();
}

/// Reads a recording that follows the empty lines of a full pipe.
fn read_recording(mut pipe: impl Read, target: &Target) -> beats::Contents {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).unwrap();
    fs::write(target.path("read.lbr"), bytes.trim_ascii_start()).unwrap();
    beats::read_whole(&target.path("read.lbr"))
}

/// `beats`, running by itself.
struct Target {
    beats: Family,
    folder: TempDir,
}

impl Target {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            beats: Family::start(folder.path(), "beats", &[beats::program()]),
            folder,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts lbr on it, and returns once that has attached.
    fn attach(
        &self,
        arguments: &str,
        stdout: impl Into<Stdio>,
        stderr: impl Into<Stdio>,
    ) -> Started {
        let pid = beats::id(&self.beats);
        let mut lbr = command(arguments.split(' '));
        lbr.args(["--engine", "software", "-p", &pid.to_string()])
            .current_dir(&self.folder);
        lbr.env("LBR_BACKLOG_KIB", BACKLOG_KIB);
        let lbr = Started(
            heeding_signals(&mut lbr)
                .stdout(stdout)
                .stderr(stderr)
                .spawn()
                .unwrap(),
        );
        eventually("the attach", || is_traced(pid));
        lbr
    }

    fn errors(&self) -> File {
        File::create(self.path("errors")).unwrap()
    }

    /// The number in the warning about what a reader has missed.
    fn dropped(&self) -> u64 {
        let errors = fs::read_to_string(self.path("errors")).unwrap();
        let (_, rest) = errors
            .split_once("so it lacks ")
            .unwrap_or_else(|| panic!("{errors}"));
        rest.split(' ')
            .next()
            .unwrap()
            .replace(',', "")
            .parse()
            .unwrap()
    }

    fn snapshots_on_disk(&self) -> u64 {
        beats::read_whole(&self.path("all.lbr")).snapshots
    }
}

#[track_caller]
fn ending(lbr: &mut Started) -> ExitStatus {
    eventually("lbr's end", || lbr.0.try_wait().unwrap().is_some());
    lbr.0.wait().unwrap()
}

/// The hit numbers in JSON lines, each of which must be whole.
fn hits(text: &str) -> Vec<u64> {
    let hit = |line| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["hit"]
            .as_u64()
            .unwrap()
    };
    text.lines()
        .filter(|line| !line.is_empty())
        .map(hit)
        .collect()
}

const SNAP_ALL: &str = "snap --on work --count all -o all.lbr";

const BACKLOG_KIB: &str = "4";
/// So many snapshots are well over that in any format.
const BEATS_TO_OVERFLOW: usize = 300;

#[test]
fn a_duration_ends_the_capture_although_nothing_is_read() {
    let target = Target::start();
    let (unread, full) = full_pipe();
    let mut lbr = target.attach(
        &format!("{SNAP_ALL} --format json --duration 3s"),
        full,
        target.errors(),
    );
    beats::assert_runs_natively(&target.beats);

    let hits = hits(&io::read_to_string(unread).unwrap());
    assert!(ending(&mut lbr).success());
    assert_eq!(hits.first(), Some(&1));
}

#[test]
fn lbr_ends_at_sigterm_sighup_or_sigkill_although_neither_of_its_streams_is_read() {
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGKILL] {
        let target = Target::start();
        let ((_unread, stdout), (_also_unread, stderr)) = (full_pipe(), full_pipe());
        let mut lbr = target.attach(&format!("{SNAP_ALL} -o -"), stdout, stderr);
        beats::wait_for_more(&target.beats, 50);
        let tracer = descendants(lbr.0.id())[0];

        send(lbr.0.id() as i32, signal);
        assert_eq!(ending(&mut lbr).success(), signal != libc::SIGKILL);
        eventually("the tracer's end", || {
            status(tracer, "State:").is_none_or(|state| state.starts_with('Z'))
        });
        beats::assert_runs_natively(&target.beats);
        assert!(target.snapshots_on_disk() > 0);
    }
}

#[test]
fn a_stalled_reader_misses_whole_snapshots_and_gets_the_rest_after_ctrl_c() {
    let target = Target::start();
    let (unread, full) = full_pipe();
    let mut lbr = target.attach(&format!("{SNAP_ALL} --format json"), full, target.errors());
    beats::wait_for_more(&target.beats, BEATS_TO_OVERFLOW);
    send(lbr.0.id() as i32, libc::SIGINT);
    beats::assert_runs_natively(&target.beats);

    let hits = hits(&io::read_to_string(unread).unwrap());
    assert!(ending(&mut lbr).success());
    assert_eq!(hits, Vec::from_iter(1..=hits.len() as u64));
    assert_eq!(
        hits.len() as u64 + target.dropped(),
        target.snapshots_on_disk()
    );
}

#[test]
fn a_slow_reader_loses_nothing() {
    const COUNT: u64 = 100;
    let target = Target::start();
    let (mut reader, full) = full_pipe();
    let mut lbr = target.attach(
        &format!("snap --on work --count {COUNT} --format json"),
        full,
        target.errors(),
    );

    // A page at a time, for longer than a stalled reader is waited for.
    let mut text = Vec::new();
    for _ in 0..20 {
        reader.by_ref().take(4096).read_to_end(&mut text).unwrap();
        std::thread::sleep(Duration::from_millis(120));
    }
    reader.read_to_end(&mut text).unwrap();

    assert!(ending(&mut lbr).success());
    assert_eq!(
        hits(str::from_utf8(&text).unwrap()),
        Vec::from_iter(1..=COUNT)
    );
}

#[test]
fn a_recording_to_a_stalled_named_pipe_stays_whole_and_counts_what_it_lacks() {
    let target = Target::start();
    let path = target.path("pipe.lbr");
    assert_eq!(run(Command::new("mkfifo").arg(&path)).status, 0);
    // Opening both ends at once waits for nobody.
    let mut both_ends = File::options().read(true).write(true).open(&path).unwrap();
    fill(&mut both_ends);
    let unread = File::open(&path).unwrap();
    drop(both_ends);

    let mut lbr = target.attach(
        &format!("{SNAP_ALL} -o pipe.lbr"),
        Stdio::null(),
        target.errors(),
    );
    beats::wait_for_more(&target.beats, BEATS_TO_OVERFLOW);
    send(lbr.0.id() as i32, libc::SIGINT);
    beats::assert_runs_natively(&target.beats);

    let read = read_recording(unread, &target);
    assert!(ending(&mut lbr).success());
    assert_eq!(read.lost, target.dropped());
    assert_eq!(read.snapshots + read.lost, target.snapshots_on_disk());
}

#[test]
fn counts_wait_for_a_stalled_reader() {
    let target = Target::start();
    let (unread, full) = full_pipe();
    let mut lbr = target.attach("record -o - -o all.lbr", full, target.errors());
    beats::wait_for_more(&target.beats, 50);
    send(lbr.0.id() as i32, libc::SIGINT);
    beats::assert_runs_natively(&target.beats);

    let read = read_recording(unread, &target).hottest;
    assert!(ending(&mut lbr).success());
    assert!(read > 0);
    assert_eq!(read, beats::read_whole(&target.path("all.lbr")).hottest);
}

#[test]
fn snapshots_keep_their_place_in_the_output_of_the_command() {
    let mut lbr = command("snap --engine software --on work --count all --depth 1 --".split(' '));
    let ran = run(lbr.args([&beats::program(), "100"]));
    let order: String = ran
        .stdout
        .lines()
        .filter_map(|line| {
            if line == "beat" {
                Some('b')
            } else {
                line.contains("<- trigger").then_some('s')
            }
        })
        .collect();
    assert_eq!((ran.status, order), (beats::STATUS, "sb".repeat(100)));
}
