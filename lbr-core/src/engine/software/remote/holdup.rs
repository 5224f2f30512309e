//! Why the work on a stopped thread could not be finished at this stop.
//!
//! The tracer never waits for a thread. Code that needs the thread to do something first returns a
//! [`Holdup`], and the thread's task is run again when that has been done. So whatever comes before
//! a holdup must be harmless to repeat.

use std::io;

use crate::linux::follower::Errand;
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(crate) enum Holdup {
    /// The thread must run this first.
    Errand(Errand),
    /// Another thread must get on first.
    Wait,
    /// The process cannot be traced any further, or the thread has just been killed.
    Failed(Error),
}

/// The result of work that may be held up.
pub(crate) type Attempt<T = ()> = Result<T, Holdup>;

impl From<io::Error> for Holdup {
    fn from(error: io::Error) -> Self {
        Self::Failed(Error::io("control the traced program", error))
    }
}

impl From<Error> for Holdup {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The reason to let a process go; `what` completes "the program ...".
pub(crate) fn untraceable(what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("the program {what}, so it ran on untraced"),
    )
    .with_remedy("use --engine hardware on a machine that has an LBR")
}

/// The reason to let a process go whose thread is where generated code could not have put it.
pub(crate) fn overwritten() -> Error {
    Error::new(
        ErrorKind::Unsupported,
        "the program has overwritten lbr's memory",
    )
    .with_remedy("use --engine hardware")
}
