//! What readers say of a file that they cannot read to its end.

use crate::model::{Event, Sink};
use crate::{Error, ErrorKind, Result};

pub(super) fn error(name: &str, what: &str) -> Error {
    Error::new(ErrorKind::Format, format!("cannot read {name}: {what}"))
        .with_remedy("copy it again, or record anew")
}

/// A warning if something came before the damage at `offset`, and otherwise an error.
pub(super) fn report(
    name: &str,
    offset: u64,
    what: &str,
    read_some: bool,
    sink: &mut dyn Sink,
) -> Result<()> {
    if !read_some {
        return Err(error(
            name,
            &format!("at byte {offset}, {what}, and no branches come before that"),
        ));
    }
    sink.event(Event::Warning(&format!(
        "{name} is damaged at byte {offset}: {what}; using what comes before"
    )))
}
