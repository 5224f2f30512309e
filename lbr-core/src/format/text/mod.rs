//! Branches as text, however it was saved or pasted. The first line that holds a branch tells the
//! form.

mod damaged_lines;
mod dump;
mod entry;
mod lone_number;
mod places;
mod prefix;
mod program;
mod script;
mod side_band;
mod totals;

use dump::Dump;
use lone_number::LoneNumber;
use places::Places;
use program::Program;
use script::Script;
use totals::Totals;

use super::{listing, no_branch_stacks, unknown_format};
use crate::base::Input;
use crate::base::lines::{self, LONGEST_LINE, Line, Lines};
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// Reading stops once this much text has held no branch.
const LONGEST_PREAMBLE: usize = 16 << 20;

pub(super) fn is_text(head: &[u8]) -> bool {
    lines::utf16_order(head).is_some() || !head.contains(&0)
}

pub(super) fn read(input: &mut Input<'_>, modules: &Modules, sink: &mut dyn Sink) -> Result<()> {
    let (name, programs) = (input.name().to_owned(), input.programs().to_vec());
    let read_error = |error| Error::io(format_args!("read {name}"), error);
    let mut reader = Reader::Script(Script::new(Places::new(modules, &programs)));
    let mut preamble = Preamble::default();
    let mut lines = Lines::new(input).map_err(read_error)?;
    while preamble.size < LONGEST_PREAMBLE
        && let Some(line) = lines.next().map_err(read_error)?
    {
        if line.text.len() > LONGEST_LINE {
            let cause = format!(
                "line {} of {name} is over {} MiB long",
                line.number,
                LONGEST_LINE >> 20
            );
            return Err(Error::new(ErrorKind::Format, cause)
                .with_remedy("give each sample a line of its own"));
        }

        // Text is taken for that of `perf script` until a line shows otherwise.
        if let Reader::Script(script) = &mut reader {
            if script.has_branches() {
                script.take(&line, sink)?;
                continue;
            } else if dump::is_dump(line.text) {
                let places = std::mem::replace(script.places(), Places::new(modules, &[]));
                reader = Reader::Dump(Dump::new(places));
            } else if let Some(length) = preamble.number.filter(|_| totals::is_row(line.text)) {
                let mut totals = Totals::new(modules, Program::open_all(&programs));
                if let Some(context) = &preamble.context {
                    totals.start_context(context);
                }
                totals.start_list(length);
                reader = Reader::Totals(totals);
            } else if script.take(&line, sink)? {
                continue;
            } else if listing::is_entry(line.text) {
                reader = Reader::Listing(listing::Reader::new(modules));
            } else {
                preamble.add(&line);
            }
        }
        match &mut reader {
            Reader::Script(_) => {}
            Reader::Dump(dump) => dump.take(&line, sink)?,
            Reader::Totals(totals) => totals.take(&line),
            Reader::Listing(listing) => listing.line(line.text, sink)?,
        }
    }

    match reader {
        Reader::Script(script) if script.has_branches() => script.finish(&name, sink),
        Reader::Script(script) if script.looks_like_perf() => Err(no_branch_stacks(&name).with_remedy(
            "record with `perf record -b`, and print with `perf script -F +brstack --show-mmap-events`",
        )),
        Reader::Script(_) => Err(unknown_format(&name)),
        Reader::Dump(dump) => dump.finish(&name, sink),
        Reader::Totals(totals) => totals.finish(&name, sink),
        Reader::Listing(listing) => listing.finish(sink),
    }
}

/// The reader for each form of text.
enum Reader {
    Script(Script),
    Dump(Dump),
    Totals(Totals),
    Listing(listing::Reader),
}

/// What came before the form was known.
#[derive(Default)]
struct Preamble {
    size: usize,
    /// The latest number that stood alone, and the latest context: how a profile of totals starts.
    number: Option<u64>,
    context: Option<String>,
}

impl Preamble {
    fn add(&mut self, line: &Line<'_>) {
        /// So that empty lines count too.
        const LEAST_LINE: usize = 16;
        self.size += LEAST_LINE + line.text.len();
        if let Some(number) = LoneNumber::parse(line.text) {
            self.number = Some(number.value);
        } else if totals::is_context(line.text) {
            self.context = Some(line.text.into());
        }
    }
}
