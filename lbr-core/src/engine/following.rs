//! Putting a request to the ptrace [`follower`], which knows nothing of requests.

use super::outcome::CommandFate;
use super::request::{Request, Target};
use crate::Result;
use crate::linux::follower::{self, Followee, LaunchEnd, StopHandler, Visitor};

/// Follows the request's command or process until it ends, the engine has enough, or the request's
/// `stop` is set.
///
/// An error means that the capture never began.
pub(super) fn follow(request: &Request, engine: &mut dyn StopHandler) -> Result<CommandFate> {
    let Some(followee) = followee_of(request) else {
        return Ok(CommandFate::None);
    };
    follower::follow(followee, engine, || request.stop.is_requested()).map(fate_of)
}

/// The same, for an engine that only visits a thread now and then.
pub(super) fn visit(request: &Request, engine: &mut impl Visitor) -> Result<CommandFate> {
    let Some(followee) = followee_of(request) else {
        return Ok(CommandFate::None);
    };
    follower::visit(followee, engine, || request.stop.is_requested()).map(fate_of)
}

fn followee_of(request: &Request) -> Option<Followee<'_>> {
    match &request.target {
        Target::Command(words) => Some(Followee::Launch {
            words,
            divert_stdout: request.divert_stdout,
        }),
        Target::Process(_) => Some(Followee::Attach(request.running_processes())),
        Target::System => None,
    }
}

fn fate_of(end: Option<LaunchEnd>) -> CommandFate {
    match end {
        Some(LaunchEnd::LetGo(pid)) => CommandFate::Running(pid),
        Some(LaunchEnd::Ended(status)) => CommandFate::Ended(status),
        None => CommandFate::None,
    }
}
