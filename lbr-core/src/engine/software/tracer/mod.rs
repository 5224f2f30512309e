//! The host that runs the translator from outside, on top of the
//! [`follower`](crate::linux::follower).
//!
//! Nothing of ours runs in the traced process but generated code, so static programs and foreign
//! runtimes work, tracing starts at the loader's first instruction, and the branches survive a
//! crash.
//!
//! A thread is first an [`Arrival`], then a [`TracedThread`] in a [`TracedSpace`], and at last is released.

mod abi;
mod capture;
mod holdup;
mod process;
mod roster;
mod routines;
mod space;
mod stops;
mod thread;
mod trail;

use capture::TracerCapture;
use roster::SoftwareTracer;

use crate::engine::{Outcome, Request, Target, Triggers, following};
use crate::model::{Engine, Modules, Sink};
use crate::{Error, ErrorKind, Result};

pub(super) fn run(
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    if request.target == Target::System {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "the software engine cannot trace the whole system",
        )
        .with_remedy("name a command or a process, or use a machine that has an LBR"));
    }

    let triggers = triggers.map(|triggers| triggers as _);
    let mut capture = TracerCapture::new(request, triggers, modules, sink)?;
    if let Target::Process(pid) = request.target {
        capture.prepare_for(pid as i32);
    }

    let is_launching = matches!(request.target, Target::Command(_));
    let mut tracer = SoftwareTracer::new(capture, is_launching);
    let command = following::follow(request, &mut tracer)?;
    let failure = tracer.capture.finish();
    Ok(Outcome::new(Engine::Software, command).cut_short_by(failure))
}
