//! Whether a recording should follow the order of branches, which costs time, to see through the
//! target's thunks.

use std::ffi::OsStr;
use std::path::PathBuf;

use lbr_core::analysis::ThunkFollower;
use lbr_core::engine::{Mode, Request, Target};
use lbr_core::model::Engine;

/// Whether the software engine will count the branches of a program that has thunks.
pub fn are_worth_following(request: &Request) -> bool {
    let program = match &request.target {
        Target::Command(words) => words.first().and_then(|name| find_program(name)),
        Target::Process(pid) => Some(format!("/proc/{pid}/exe").into()),
        _ => None,
    };
    program.is_some_and(|program| ThunkFollower::is_needed_for(&program))
        && is_for_software(request)
}

/// Asking for every branch rules the hardware engine out, so this must not be what decides.
fn is_for_software(request: &Request) -> bool {
    let is_sampled = match &request.mode {
        Mode::Record(record) => record.event.is_some() || record.rate.is_some(),
        _ => false,
    };
    match request.engine {
        Some(engine) => engine == Engine::Software && !is_sampled,
        None => !is_sampled && request.cpus.is_none() && !has_lbr(),
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn has_lbr() -> bool {
    lbr_core::engine::detect::Machine::detect()
        .depth()
        .is_some()
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn has_lbr() -> bool {
    false
}

fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}
