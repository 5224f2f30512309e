//! Putting a request to the ptrace [`follower`], which knows nothing of requests.

use super::outcome::CommandFate;
use super::request::{Request, Target};
use crate::Result;
use crate::linux::follower::{self, Followee, LaunchEnd, StopHandler};

/// Follows the request's command or process until it ends, the engine has enough, or the request's
/// `stop` is set.
///
/// An error means that the capture never began.
pub(super) fn follow(request: &Request, engine: &mut dyn StopHandler) -> Result<CommandFate> {
    let followee = match &request.target {
        Target::Command(words) => Followee::Launch {
            words,
            divert_stdout: request.divert_stdout,
        },
        Target::Process(id) => Followee::Attach(*id as i32),
        Target::System => return Ok(CommandFate::None),
    };
    let end = follower::follow(followee, engine, || request.stop.is_requested())?;
    Ok(match end {
        Some(LaunchEnd::LetGo(pid)) => CommandFate::Running(pid),
        Some(LaunchEnd::Ended(status)) => CommandFate::Ended(status),
        None => CommandFate::None,
    })
}
