//! Which engine takes a request.

use super::{Mode, Request, Target, Triggers, hardware};
use crate::Result;
use crate::linux::machine::Machine;
use crate::model::{Engine, Event, Sink};

/// The machine to record on if the hardware engine takes the request, and `None` for the software
/// engine.
///
/// Where the request leaves the choice open, a note says how it went.
pub(super) fn choose(
    request: &Request,
    triggers: Option<&dyn Triggers>,
    sink: &mut dyn Sink,
) -> Result<Option<Machine>> {
    if request.engine == Some(Engine::Software) {
        return Ok(None);
    }
    let is_open = request.engine.is_none() && !needs_hardware(request, triggers);
    let mut note = |text: String| {
        if request.engine.is_none() {
            sink.event(Event::Note(&text))
        } else {
            Ok(())
        }
    };
    if is_open && matches!(&request.mode, Mode::Snap(snap) if snap.route) {
        return note(
            "software engine, because grouping by path needs each call's whole route".into(),
        )
        .map(|()| None);
    }
    let machine = Machine::detect();
    match hardware::check(&machine, request, triggers) {
        Ok(()) => {
            let depth = machine.depth().unwrap_or_default();
            let how = if matches!(request.mode, Mode::Record(_)) {
                "sampling"
            } else {
                "with"
            };
            note(format!("hardware engine, {how} an LBR of {depth} entries"))
                .map(|()| Some(machine))
        }
        Err(why) if is_open => {
            note(format!("software engine, because {}", why.cause())).map(|()| None)
        }
        Err(why) => Err(why),
    }
}

fn needs_hardware(request: &Request, triggers: Option<&dyn Triggers>) -> bool {
    request.target == Target::System
        || request.cpus.is_some()
        || triggers.is_some_and(|triggers| !triggers.kernel_triggers().is_empty())
        || matches!(&request.mode, Mode::Record(record) if record.event.is_some() || record.rate.is_some())
}
