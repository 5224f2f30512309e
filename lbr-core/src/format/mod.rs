//! Files: lbr's own, and those of other tools.

mod bytes;
mod damage;
mod input;
#[allow(dead_code)]
mod listing;
mod origin;
mod output_file;
#[allow(dead_code, unused_imports)]
pub(crate) mod perf;

pub use input::Input;
pub use origin::Origin;
pub use output_file::{OutputFile, write_error};

use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// Sends the events of a recording to `sink`, whatever its format.
///
/// A damaged file gives what precedes the damage, and a warning.
pub fn read(mut input: Input<'_>, modules: &Modules, sink: &mut dyn Sink) -> Result<Origin> {
    let head = input.peek(16).map_err(|error| input.read_error(error))?;
    if perf::is_perf_data(&head) {
        return perf::read(input, modules, sink);
    }
    Err(Error::new(ErrorKind::Format, format!("{} is not in a format that lbr reads", input.name())))
}

fn no_branch_stacks(name: &str) -> Error {
    Error::new(ErrorKind::Format, format!("{name} holds no branch stacks"))
        .with_remedy("record them with `perf record -b`, or on any machine with `lbr record -- COMMAND`")
}
