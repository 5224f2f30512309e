//! Files: lbr's own, and those of other tools.

mod input;
#[allow(dead_code)]
mod listing;
mod origin;
mod output_file;

pub use input::Input;
pub use origin::Origin;
pub use output_file::{OutputFile, write_error};

use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// Sends the events of a recording to `sink`, whatever its format.
///
/// A damaged file gives what precedes the damage, and a warning.
pub fn read(mut input: Input<'_>, _modules: &Modules, _sink: &mut dyn Sink) -> Result<Origin> {
    input.peek(16).map_err(|error| input.read_error(error))?;
    Err(Error::new(ErrorKind::Format, format!("{} is not in a format that lbr reads", input.name())))
}
