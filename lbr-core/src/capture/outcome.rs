use std::process::ExitStatus;

use crate::model::Engine;
use crate::{Error, Result};

/// How a capture ended.
#[derive(Debug)]
#[must_use = "a launched command may still be running: call `wait`"]
pub struct Outcome {
    engine: Engine,
    command: Command,
    failure: Option<Error>,
}

/// What became of the launched command.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Command {
    /// The target was not a command.
    None,
    /// It was let go, and runs on natively as our child with this id.
    Running(i32),
    /// It ended while it was traced.
    Ended(ExitStatus),
}

impl Outcome {
    pub(crate) fn new(engine: Engine, command: Command) -> Self {
        Self { engine, command, failure: None }
    }

    /// The capture was cut short by `error`, after the program had started.
    pub(crate) fn cut_short_by(self, error: Option<Error>) -> Self {
        Self { failure: self.failure.or(error), ..self }
    }

    /// The engine that was used.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// The id of a launched command that is still running.
    pub fn running_command(&self) -> Option<u32> {
        match self.command {
            Command::Running(pid) => Some(pid as u32),
            Command::None | Command::Ended(_) => None,
        }
    }

    /// Sends a signal to a launched command that is still running.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn signal_command(&self, signal: i32) {
        if let Command::Running(pid) = self.command {
            // SAFETY: the child is ours and has not been reaped, so the id is still its own.
            unsafe { libc::kill(pid, signal) };
        }
    }

    /// Waits for a launched command to end, and returns its status; `None` for other targets.
    ///
    /// # Errors
    /// If the capture was cut short, say by code that the engine refuses or by a failing sink.
    /// What the sink got before that is good, and the command has still run to its end.
    pub fn wait(self) -> Result<Option<ExitStatus>> {
        let status = match self.command {
            Command::None => None,
            Command::Running(pid) => {
                Some(reap(pid).map_err(|error| Error::io("wait for the command", error))?)
            }
            Command::Ended(status) => Some(status),
        };
        self.failure.map_or(Ok(status), Err)
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn reap(pid: i32) -> std::io::Result<ExitStatus> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    while unsafe { libc::waitpid(pid, &mut status, 0) } == -1 {
        let error = std::io::Error::last_os_error();
        if error.kind() != std::io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(std::os::unix::process::ExitStatusExt::from_raw(status))
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn reap(_: i32) -> std::io::Result<ExitStatus> {
    Err(std::io::ErrorKind::Unsupported.into())
}
