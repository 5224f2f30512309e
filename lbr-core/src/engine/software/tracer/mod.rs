//! The host that runs the translator from outside, on top of the
//! [`follower`](crate::linux::follower).
//!
//! Nothing of ours runs in the traced process but generated code, so static programs and foreign
//! runtimes work, tracing starts at the loader's first instruction, and the branches survive a
//! crash.
//!
//! # Map
//!
//! Each module uses only those below it, and [`remote`](super::remote).
//!
//! | Part | Module | Holds |
//! |---|---|---|
//! | Handlers | [`roster`] | All threads and spaces. The follower's stops come in here |
//! | | [`stops`] | What each stop of one thread leads to: traps, signals, system calls |
//! | State | [`thread`] | One thread, and what it was last asked to do |
//! | | [`trail`] | One thread's branches, and how they become snapshots and counts |
//! | | [`space`] | One address space: its code cache, modules and probes |
//! | | [`capture`] | What all processes share: the plan, the sites, the sink |
//! | Generated code | [`routines`] | The gate, and the routines that probes call |
//!
//! # Words
//!
//! - A thread is *in the cache* when it runs translated code, and *out* when its registers are
//!   its program's own. Only one that is out can take a signal or be let go.
//! - The *gate* is the routine through which translated code traps, to ask for the tracer.
//! - A *recall* interrupts the threads of a space, so that each comes out and enters afresh.
//! - An *errand* is a system call, a function call or a step that a thread makes for the tracer.
//!   A *chore* is an errand that waits in a process's queue.
//!
//! # A thread's states
//!
//! A thread is an `Arrival` until it has a space. From then on it is a `TracedThread`: stopped, or
//! running in one of the states of [`thread::ThreadPhase`].
//!
//! ```text
//!   exec, clone, attach
//!           |
//!           v
//!        Arrival ------------- it cannot be traced, or the capture is over -----------+
//!           |                                                                         |
//!           | it joins a space, or builds one                                         |
//!           v                                                                         v
//!   +--> stopped ------------------------- Release ----------------------------> let go
//!   |       |
//!   |       +-- Enter ---------------> Running -------- gate, signal, recall -----+
//!   |       +-- a call to watch -----> EnteringSyscall --> InSyscall -- its end --+
//!   |       +-- Deliver -------------> Delivering ----- the handler's start ------+
//!   |       +-- no code to enter ----> Faulting ------- the fault ----------------+
//!   |       +-- inside a sequence ---> Stepping ------- a boundary ---------------+
//!   |                                                                             |
//!   +-----------------------------------------------------------------------------+
//! ```
//!
//! The work on a stopped thread is a [`thread::StopTask`], such as `Enter` or `Deliver`. The tracer
//! never waits: a task that needs an errand or another thread returns a `Holdup`, and is run
//! again from its start afterwards. A thread can be killed in any state.

mod capture;
mod roster;
mod routines;
mod space;
mod stops;
mod thread;
mod trail;

use capture::TracerCapture;
use roster::SoftwareTracer;

use crate::Result;
use crate::engine::{Outcome, Request, Target, Triggers, following};
use crate::model::{Engine, Modules, Sink};

pub(super) fn run(
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let triggers = triggers.map(|triggers| triggers as _);
    let mut capture = TracerCapture::new(request, triggers, modules, sink)?;
    for pid in request.running_processes() {
        capture.prepare_for(pid);
    }

    let is_launching = matches!(request.target, Target::Command(_));
    let mut tracer = SoftwareTracer::new(capture, is_launching);
    let command = following::follow(request, &mut tracer)?;
    let failure = tracer.capture.finish();
    Ok(Outcome::new(Engine::Software, command).cut_short_by(failure))
}
