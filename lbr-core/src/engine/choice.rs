//! Which engine takes a request.

use super::{Mode, Request, Target, Triggers, hardware};
use crate::linux::machine::Machine;
use crate::model::Engine;
use crate::{Error, ErrorKind, Result};

/// The machine to record on if the hardware engine takes the request, and `None` for the software
/// engine.
///
/// Where the request leaves the choice open, the log says how it went.
pub(super) fn choose(
    request: &Request,
    triggers: Option<&dyn Triggers>,
) -> Result<Option<Machine>> {
    if request.engine == Some(Engine::Software) {
        return Ok(None);
    }

    let is_automatic = request.engine.is_none();
    let may_use_software = is_automatic && !needs_hardware(request, triggers);
    if let Some(what) = needs_software(request, triggers) {
        let cause = format!("the hardware engine cannot {what}");
        if !may_use_software {
            return Err(Error::new(ErrorKind::Unsupported, cause).with_remedy(
                "the software engine can, in the user code of a command or of -p PID: leave out \
                 --engine, -a, -C and triggers in the kernel",
            ));
        }
        log::info!("software engine, because {cause}");
        return Ok(None);
    }
    if may_use_software && let Some(reason) = reason_for_software(request) {
        log::info!("software engine, because {reason}");
        return Ok(None);
    }

    let machine = Machine::detect();
    match hardware::check(&machine, request, triggers) {
        Ok(()) => {
            if is_automatic {
                log::info!("{}", hardware_note(&machine, request));
            }
            Ok(Some(machine))
        }
        Err(why) if may_use_software => {
            log::info!("software engine, because {}", why.cause());
            Ok(None)
        }
        Err(why) => Err(why),
    }
}

/// Whether the request asks for something that the software engine cannot do.
fn needs_hardware(request: &Request, triggers: Option<&dyn Triggers>) -> bool {
    let is_in_kernel = triggers.is_some_and(|triggers| !triggers.kernel_triggers().is_empty());
    let needs_counter = match &request.mode {
        Mode::Record(record) => record.needs_counter(),
        Mode::Snap(_) => false,
    };
    request.target == Target::System || request.cpus.is_some() || is_in_kernel || needs_counter
}

/// What the request asks for that the hardware engine cannot do.
fn needs_software(request: &Request, triggers: Option<&dyn Triggers>) -> Option<String> {
    match &request.mode {
        Mode::Snap(snap) if snap.after.is_some() => {
            Some("keep the history of a waiting thread".into())
        }
        _ => triggers?.needs_software(),
    }
}

/// Why the software engine suits the request better, even on a machine that has an LBR.
fn reason_for_software(request: &Request) -> Option<&'static str> {
    match &request.mode {
        Mode::Snap(snap) if snap.route => Some("grouping by path needs each call's whole route"),
        Mode::Record(record) if record.ordered_branches == u64::MAX => {
            Some("only it knows the order of a whole run")
        }
        Mode::Record(record) if record.burst.is_some() => Some("only it samples in bursts"),
        _ => None,
    }
}

fn hardware_note(machine: &Machine, request: &Request) -> String {
    let depth = machine.depth().unwrap_or_default();
    let how = match request.mode {
        Mode::Record(_) => "sampling",
        Mode::Snap(_) => "with",
    };
    format!("hardware engine, {how} an LBR of {depth} entries")
}
