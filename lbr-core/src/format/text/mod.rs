//! Branches as text: `perf script` output and snapshot listings, however they were saved or pasted.

mod entry;
mod lines;
mod places;
mod prefix;
mod script;
mod side_band;

use super::{Input, listing, no_branch_stacks, unknown_format};
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};
use lines::{LONGEST_LINE, Lines};
use script::Script;

/// Reading stops once this much text has held no branch.
const LONGEST_PREAMBLE: usize = 16 << 20;

pub(super) fn is_text(head: &[u8]) -> bool {
    lines::utf16_order(head).is_some() || !head.contains(&0)
}

/// Visits the lines of a text, however it was saved or pasted.
pub(crate) fn each_line(input: &mut Input<'_>, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let name = input.name().to_owned();
    let read_error = |error| Error::io(format_args!("read {name}"), error);
    let mut lines = Lines::new(input).map_err(read_error)?;
    while let Some(line) = lines.next().map_err(read_error)? {
        visit(line.text)?;
    }
    Ok(())
}

pub(super) fn read(input: &mut Input<'_>, modules: &Modules, sink: &mut dyn Sink) -> Result<()> {
    let name = input.name().to_owned();
    let read_error = |error| Error::io(format_args!("read {name}"), error);
    let mut script = Script::new(modules, input.programs());
    let mut listing = None;
    let mut lines = Lines::new(input).map_err(read_error)?;
    let mut preamble = 0;
    while preamble < LONGEST_PREAMBLE
        && let Some(line) = lines.next().map_err(read_error)?
    {
        if line.text.len() > LONGEST_LINE {
            let cause = format!("line {} of {name} is over {} MiB long", line.number, LONGEST_LINE >> 20);
            return Err(
                Error::new(ErrorKind::Format, cause).with_remedy("give each sample a line of its own")
            );
        }
        if listing.is_none() && !script.take(&line, sink)? && !script.has_branches() {
            preamble += line.text.len() + 16;
            listing = listing::is_entry(line.text).then(|| listing::Reader::new(modules));
        }
        if let Some(listing) = &mut listing {
            listing.line(line.text, sink)?;
        }
    }
    match listing {
        Some(listing) => listing.finish(sink),
        None if script.has_branches() => script.finish(&name, sink),
        None if script.looks_like_perf() => Err(no_branch_stacks(&name).with_remedy(
            "record with `perf record -b`, and print with `perf script -F +brstack --show-mmap-events`",
        )),
        None => Err(unknown_format(&name)),
    }
}
