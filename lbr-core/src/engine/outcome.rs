//! The end of a capture, and of the command that it launched.

use std::process::ExitStatus;
use std::time::Instant;

use crate::model::Engine;
use crate::{Error, Result};

/// How a capture ended.
#[derive(Debug)]
#[must_use = "a launched command may still be running: call `wait`"]
pub struct Outcome {
    engine: Engine,
    command: CommandFate,
    failure: Option<Error>,
    /// When a command that is still running must be told to end.
    deadline: Option<Instant>,
}

/// What became of the launched command.
#[derive(Debug, Clone, Copy)]
pub(crate) enum CommandFate {
    /// The target was not a command.
    None,
    /// It was let go, and runs on natively as our child with this id.
    Running(i32),
    /// It ended while it was traced.
    Ended(ExitStatus),
}

impl Outcome {
    pub(crate) fn new(engine: Engine, command: CommandFate) -> Self {
        Self {
            engine,
            command,
            failure: None,
            deadline: None,
        }
    }

    /// The capture was cut short by `error`, after the program had started.
    pub(crate) fn cut_short_by(self, error: Option<Error>) -> Self {
        Self {
            failure: self.failure.or(error),
            ..self
        }
    }

    pub(crate) fn with_deadline(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    /// Whether the capture ended before its time, for a reason that [`wait`](Self::wait) returns.
    pub fn is_cut_short(&self) -> bool {
        self.failure.is_some()
    }

    /// The engine that was used.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// The id of a launched command that is still running.
    pub fn running_command(&self) -> Option<u32> {
        match self.command {
            CommandFate::Running(pid) => Some(pid as u32),
            CommandFate::None | CommandFate::Ended(_) => None,
        }
    }

    /// Sends a signal to a launched command that is still running.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn signal_command(&self, signal: i32) {
        if let CommandFate::Running(pid) = self.command {
            // SAFETY: the child is ours and has not been reaped, so the id is still its own.
            unsafe { libc::kill(pid, signal) };
        }
    }

    /// Waits for a launched command to end, and returns its status; `None` for other targets.
    ///
    /// A command that outlives the request's duration gets `SIGTERM`.
    ///
    /// # Errors
    /// If the capture was cut short, say by code that the engine refuses or by a failing sink.
    /// What the sink got before that is good, and the command has still run to its end.
    pub fn wait(self) -> Result<Option<ExitStatus>> {
        let status = match self.command {
            CommandFate::None => None,
            CommandFate::Running(pid) => Some(
                reap(pid, self.deadline)
                    .map_err(|error| Error::io("wait for the command", error))?,
            ),
            CommandFate::Ended(status) => Some(status),
        };
        match self.failure {
            Some(failure) => Err(failure),
            None => Ok(status),
        }
    }
}

/// Waits for our child to end, and sends it `SIGTERM` if it is still there at the `deadline`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn reap(pid: i32, mut deadline: Option<Instant>) -> std::io::Result<ExitStatus> {
    use std::os::unix::process::ExitStatusExt;
    use std::time::Duration;

    const POLL_INTERVAL: Duration = Duration::from_millis(5);

    loop {
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            deadline = None;
            // SAFETY: the child is ours and has not been reaped, so the id is still its own.
            unsafe { libc::kill(pid, libc::SIGTERM) };
        }

        // `waitpid` takes no time limit, so it is polled while there is one.
        let flags = if deadline.is_some() { libc::WNOHANG } else { 0 };
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        match unsafe { libc::waitpid(pid, &mut status, flags) } {
            0 => std::thread::sleep(POLL_INTERVAL),
            -1 => {
                let error = std::io::Error::last_os_error();
                if error.kind() != std::io::ErrorKind::Interrupted {
                    return Err(error);
                }
            }
            _ => return Ok(ExitStatus::from_raw(status)),
        }
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn reap(_: i32, _: Option<Instant>) -> std::io::Result<ExitStatus> {
    Err(std::io::ErrorKind::Unsupported.into())
}
