//! Watching `beats.c`, which shows by its output that it is running.

use std::path::Path;

use lbr_core::format;
use lbr_core::format::Input;
use lbr_core::model::{Event, Modules};
use lbr_testdata::Program;

use crate::keeper::Family;
use crate::procfs::{eventually, is_stopped, is_traced, maps_shared_memory};

/// What the program exits with.
pub const STATUS: i32 = 7;

pub fn program() -> String {
    Program::new("engine/beats.c").build().display().to_string()
}

/// The program's id, once it has printed that to the output of `family`.
pub fn id(family: &Family) -> u32 {
    eventually("the program's start", || family.stdout().contains('\n'));
    family.stdout().lines().next().unwrap().parse().unwrap()
}

pub fn count(family: &Family) -> usize {
    family.stdout().matches("beat\n").count()
}

#[track_caller]
pub fn wait_for_more(family: &Family, more: usize) {
    let before = count(family);
    eventually("the program's progress", || count(family) >= before + more);
}

#[track_caller]
pub fn assert_runs_natively(family: &Family) {
    let pid = id(family);
    eventually("letting go", || !is_traced(pid));
    assert!(!is_stopped(pid) && !maps_shared_memory(pid));
    wait_for_more(family, 20);
}

/// What a recording holds.
#[derive(Debug, Default)]
pub struct Contents {
    pub snapshots: u64,
    pub lost: u64,
    /// The count of the branch that was taken most.
    pub hottest: u64,
}

/// Reads a recording, which must have been finished.
#[track_caller]
pub fn read_whole(path: &Path) -> Contents {
    let mut contents = Contents::default();
    let mut add = |event: Event<'_>| {
        match event {
            Event::Snapshot(_) => contents.snapshots += 1,
            Event::Lost(count) => contents.lost += count,
            Event::Counts(counts) => {
                let hottest = counts.edges.iter().map(|(_, count)| *count).max();
                contents.hottest = contents.hottest.max(hottest.unwrap_or(0));
            }
            Event::Warning(text) => panic!("{text}"),
            _ => {}
        }
        Ok(())
    };
    format::read(Input::open(path).unwrap(), &Modules::default(), &mut add).unwrap();
    contents
}
