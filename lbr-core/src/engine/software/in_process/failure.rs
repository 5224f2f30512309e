//! Why a thread goes on natively before the end of its capture.

use std::io;

use crate::engine::in_process::modules;
use crate::engine::software::translator::Refusal;
use crate::model::Place;
use crate::{Error, ErrorKind};

/// It is noted in the gate, where no [`Error`] can be made because that allocates.
pub(super) enum CaptureFailure {
    Refused(Refusal),
    Undecodable,
    NotCode,
    System(io::Error),
}

impl CaptureFailure {
    /// `place` is where the closure had come to, if it had been started.
    pub(super) fn into_error(self, place: Option<Place>) -> Error {
        let what = match self {
            Self::Refused(refusal) => refusal.describe(),
            Self::Undecodable => "has an instruction that lbr cannot decode",
            Self::NotCode => "jumps to memory that is not executable",
            Self::System(error) => return cannot_map(error),
        };
        let cause = match place {
            Some(Place { module, offset }) => {
                let module = modules().get(module);
                format!(
                    "the closure {what} ({}+{offset}), so it ran on untraced",
                    module.name()
                )
            }
            None => format!("this thread {what}"),
        };
        Error::new(ErrorKind::Unsupported, cause)
            .with_remedy("leave that code out, or use the hardware engine")
    }
}

pub(super) fn cannot_map(error: io::Error) -> Error {
    Error::io("map memory for translated code", error).with_remedy(
        "mount /proc, raise `ulimit -v`, and allow this process memory that is writable and \
         executable",
    )
}
