//! The hardware engine. `docs/hardware-engine.md` says why it is built this way.

mod bpf;
pub(crate) mod in_process;
mod kallsyms;
mod sampling;
mod setup;
mod snap;
mod stacks;
pub(super) mod trial;

pub(crate) use sampling::filtered;
pub use setup::Level;
pub use stacks::BranchStacks;

use super::{Mode, Outcome, Request, Triggers};
use crate::linux::machine::Machine;
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// Whether this engine can do all that is asked, here and for this user.
pub(crate) fn check(
    machine: &Machine,
    request: &Request,
    triggers: Option<&dyn Triggers>,
) -> Result<()> {
    match &request.mode {
        Mode::Snap(snap) => {
            snap::check(request, snap, triggers)?;
            trial::snapshots(machine)?;
            match (snap.depth, machine.depth()) {
                (Some(wanted), Some(depth)) if wanted > depth => Err(unsupported(format!(
                    "this CPU's LBR holds {depth} branches, not {wanted}"
                ))
                .with_remedy("lower --depth, or use `--engine software`")),
                _ => Ok(()),
            }
        }
        Mode::Record(record) if record.steps => Err(unsupported(
            "hardware samples a run, and cannot follow every branch of it",
        )
        .with_remedy("use `--engine software`")),
        Mode::Record(record) => sampling::check(machine, request, record),
    }?;
    machine.cpus_with_pmus(request.cpus.as_deref()).map(drop)
}

/// Runs a request that passed [`check`].
pub(crate) fn run(
    machine: &Machine,
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    match &request.mode {
        Mode::Snap(snap) => snap::run(
            machine,
            request,
            snap,
            triggers.map(|it| it as _),
            modules,
            sink,
        ),
        Mode::Record(record) => sampling::run(machine, request, record, modules, sink),
    }
}

fn unsupported(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, cause)
}
