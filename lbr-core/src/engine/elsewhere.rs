//! Capture on systems other than x86-64 Linux.

use super::{Outcome, Request, Triggers};
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// Fails: only x86-64 Linux can capture.
pub fn run(
    _: &Request,
    _: Option<&mut dyn Triggers>,
    _: &Modules,
    _: &mut dyn Sink,
) -> Result<Outcome> {
    Err(
        Error::new(ErrorKind::Unavailable, "lbr captures only on x86-64 Linux")
            .with_remedy("record there, and open the file here"),
    )
}
