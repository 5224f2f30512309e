//! The software engine: it runs the program through a binary translator that records every taken
//! branch.
//!
//! One [`translator`] serves two hosts. [`tracer`] runs it on other processes, through ptrace, and
//! [`in_process`] on the calling thread.

mod area;
mod assembly;
mod counter;
pub(crate) mod in_process;
mod locator;
mod memory_calls;
mod pages;
mod regions;
mod shared;
mod tracer;
mod translator;

use super::{Mode, Outcome, Request, Triggers};
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

pub(crate) const DEFAULT_DEPTH: usize = 32;
const MAX_DEPTH: usize = 65536;

pub(crate) fn check_depth(depth: usize) -> Result<usize> {
    if (1..=MAX_DEPTH).contains(&depth) {
        return Ok(depth);
    }
    Err(Error::new(
        ErrorKind::Usage,
        format!("a snapshot cannot hold {depth} branches"),
    )
    .with_remedy(format!("choose a depth from 1 to {MAX_DEPTH}")))
}

pub(crate) fn run(
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let needs_hardware = match &request.mode {
        _ if triggers
            .as_ref()
            .is_some_and(|triggers| !triggers.kernel_triggers().is_empty()) =>
        {
            Some("trace the kernel")
        }
        _ if request.cpus.is_some() => Some("choose CPUs"),
        Mode::Record(record) if record.event.is_some() || record.rate.is_some() => {
            Some("sample; it counts every branch")
        }
        _ => None,
    };
    if let Some(what) = needs_hardware {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("the software engine cannot {what}"),
        )
        .with_remedy(
            "that needs the hardware engine; `lbr doctor` says whether this machine has it",
        ));
    }
    tracer::run(request, triggers, modules, sink)
}
