//! The host that samples: the program runs natively, and now and then one of its running threads
//! takes its next branches in translated code. That *burst* is a sample with a very deep LBR.
//!
//! ```text
//!   native --+-- stop --+------- in the code cache -------+-- stop --+-- native
//!            |          |  (stops for code that is new)   |          |
//!          seize      enter                          N branches    detach
//! ```
//!
//! Between two *visits* no thread is traced, so forks, signals and system calls cost nothing, and
//! the sampler sees none of them. It therefore trusts nothing from the last visit: it reads the
//! maps again, and every translation compares itself with the program's code before it runs. A
//! burst ends before a system call, so nothing of that can change while it lasts.
//!
//! Each module uses only those below it, and [`remote`](super::remote).
//!
//! | Module | Holds |
//! |---|---|
//! | [`rounds`] | Which thread is visited next. The follower's stops come in here |
//! | [`visit`] | One thread, from its stop until it is let go |
//! | [`space`] | One process: its code, and the cache that is kept in it |
//! | [`capture`] | What all processes share: the plan, the modules, the sink |
//! | [`census`] | Finding the threads that are running |
//! | [`pace`] | When a round is due, and what it may cost |
//! | [`gate`] | The routine through which a burst stops |

mod capture;
mod census;
mod gate;
mod pace;
mod rounds;
mod space;
mod visit;

use capture::{SamplerCapture, SamplerPlan};
use rounds::BurstSampler;

use crate::Result;
use crate::engine::{Outcome, Record, Request, following};
use crate::model::{Engine, Modules, Sink};

pub(super) fn run(
    request: &Request,
    record: &Record,
    frequency: u64,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let plan = SamplerPlan::new(request, record, frequency)?;
    log::debug!("the sampler's plan: {plan:?}");
    let mut sampler = BurstSampler::new(SamplerCapture::new(plan, modules, sink));
    let command = following::visit(request, &mut sampler)?;
    let failure = sampler.capture.finish();
    Ok(Outcome::new(Engine::Software, command).cut_short_by(failure))
}
