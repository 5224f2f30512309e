//! What `/proc` says about the processes that a test started.

use std::fs;
use std::time::{Duration, Instant};

/// Waits until `holds`, and returns false if `limit` passes first.
pub fn holds_within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    const LONGEST_PAUSE: Duration = Duration::from_millis(50);
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > limit {
            return false;
        }
        // A long wait need not be watched as closely as a short one.
        std::thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(1), LONGEST_PAUSE));
    }
    true
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(
        holds_within(Duration::from_secs(60), holds),
        "{what} never happened"
    );
}

/// A field of the status of a process or thread, such as `State:`.
pub fn status(id: u32, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    Some(
        text.lines()
            .find_map(|line| line.strip_prefix(field))?
            .trim()
            .to_owned(),
    )
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

fn parent(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may hold anything. After it come the state and the parent.
    stat.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

/// Every process below `ancestor`, parents first.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let everyone: Vec<_> = numbered_entries("/proc")
        .into_iter()
        .map(|pid| (pid, parent(pid)))
        .collect();
    let mut family = vec![ancestor];
    let mut next = 0;
    while let Some(&elder) = family.get(next) {
        family.extend(
            everyone
                .iter()
                .filter(|(_, parent)| *parent == Some(elder))
                .map(|(pid, _)| pid),
        );
        next += 1;
    }
    family.split_off(1)
}

/// Whether any of its threads has a tracer.
pub fn is_traced(pid: u32) -> bool {
    threads(pid)
        .into_iter()
        .any(|thread| status(thread, "TracerPid:").is_some_and(|tracer| tracer != "0"))
}

/// Whether any of its threads is stopped, by a signal or by a tracer.
pub fn is_stopped(pid: u32) -> bool {
    let is_stopped =
        |thread| status(thread, "State:").is_some_and(|state| state.starts_with(['T', 't']));
    threads(pid).into_iter().any(is_stopped)
}

/// Whether it maps memory of the kinds that lbr shares with a target.
pub fn maps_shared_memory(pid: u32) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.contains("/SYSV") || maps.contains("/memfd:")
}

pub fn has_perf_event(pid: u32) -> bool {
    let is_event = |file| {
        fs::read_link(format!("/proc/{pid}/fd/{file}"))
            .is_ok_and(|to| to.ends_with("anon_inode:[perf_event]"))
    };
    numbered_entries(&format!("/proc/{pid}/fd"))
        .into_iter()
        .any(is_event)
}

/// A System V shared memory segment.
#[derive(Debug, PartialEq)]
pub struct Segment {
    pub id: u32,
    pub creator: u32,
}

pub fn segments() -> Vec<Segment> {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let mut segments = Vec::new();
    for row in table.lines().skip(1) {
        // key, shmid, perms, size, cpid, ...
        let columns: Vec<_> = row.split_whitespace().collect();
        segments.push(Segment {
            id: columns[1].parse().unwrap(),
            creator: columns[4].parse().unwrap(),
        });
    }
    segments
}

/// A line for each of its threads, for the report of a failure.
pub fn describe(pid: u32) -> String {
    let mut text = String::new();
    for thread in threads(pid) {
        let field = |name| status(thread, name).unwrap_or_default();
        let file = |name| {
            fs::read_to_string(format!("/proc/{pid}/task/{thread}/{name}")).unwrap_or_default()
        };
        text += &format!(
            "  {pid}/{thread} {}: {}, parent {}, tracer {}, pending {}/{}, in {}, system call {}\n",
            field("Name:"),
            field("State:"),
            field("PPid:"),
            field("TracerPid:"),
            field("SigPnd:").trim_start_matches('0'),
            field("ShdPnd:").trim_start_matches('0'),
            file("wchan"),
            file("syscall").split_whitespace().next().unwrap_or("?"),
        );
    }
    text
}
