//! What tracefs tells of the kernel's tracepoints.

use std::fs;
use std::path::{Path, PathBuf};

use super::plan::MOST_SUGGESTIONS;
use crate::base::{list, near_matches};
use crate::model::{IntType, Signature};
use crate::values::{Prototype, system};
use crate::{Error, ErrorKind};

const TRACEFS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// Where a tracepoint's files would be; `None` if tracefs is not mounted.
pub(super) fn folder_of(category: &str, name: &str) -> Option<PathBuf> {
    let root = TRACEFS
        .iter()
        .find(|root| Path::new(root).join("events").exists())?;
    Some(format!("{root}/events/{category}/{name}").into())
}

/// Reads lines such as `field:int dfd; offset:16; ...`. Only pointers and plain `int`s are told
/// apart.
pub(super) fn system_call_signature(folder: &Path) -> Option<Signature> {
    let format = fs::read_to_string(folder.join("format")).ok()?;
    let fields = format
        .lines()
        .filter_map(|line| line.trim().strip_prefix("field:")?.split(';').next());
    // The arguments follow the fields that every event has, and the call's number.
    let args = fields
        .skip_while(|field| !field.ends_with("__syscall_nr"))
        .skip(1);
    Some(Signature {
        args: args.map(type_of_field).collect(),
        ret: None,
    })
}

/// That of a tracepoint such as `sys_enter_openat`, with the names that lbr knows for the call.
pub(super) fn system_call_prototype(tracepoint: &str, signature: Option<Signature>) -> Prototype {
    let known = tracepoint
        .strip_prefix("sys_enter_")
        .map(system::system_call);
    let mut prototype = known.unwrap_or_default();
    prototype.result = None;
    prototype.signature = signature;
    prototype
}

fn type_of_field(field: &str) -> IntType {
    let (ty, _name) = field.rsplit_once(' ').unwrap_or_default();
    match ty {
        "int" | "pid_t" => IntType::Signed(4),
        "unsigned int" => IntType::Unsigned(4),
        _ if ty.contains('*') => IntType::Pointer,
        _ => IntType::Unknown,
    }
}

pub(super) fn no_such_tracepoint(title: &str) -> Error {
    let known = TRACEFS
        .iter()
        .find_map(|root| fs::read_to_string(format!("{root}/available_events")).ok());
    let remedy = match known.map(|known| near_matches(title, known.lines())) {
        Some(near) if !near.is_empty() => {
            format!("did you mean {}?", list(&near, MOST_SUGGESTIONS))
        }
        Some(_) => format!("they are listed in {}/available_events", TRACEFS[0]),
        None => {
            format!(
                "to list them, and for those of system calls: mount -t tracefs tracefs {}",
                TRACEFS[0]
            )
        }
    };
    Error::new(
        ErrorKind::NotFound,
        format!("the kernel has no tracepoint `{title}`"),
    )
    .with_remedy(remedy)
}
