//! The software engine.

use super::{Outcome, Request, Triggers};
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

pub(crate) fn run(
    _: &Request,
    _: Option<&mut dyn Triggers>,
    _: &Modules,
    _: &mut dyn Sink,
) -> Result<Outcome> {
    Err(Error::new(ErrorKind::Unavailable, "this build has no software engine"))
}
