//! Branches as text, however it was saved or pasted. The first line that holds a branch tells the
//! form.
//!
//! | Form | Reader |
//! |---|---|
//! | `perf script`, and what llvm-profgen adds to it | `script` |
//! | `perf report -D` | `dump` |
//! | Totals from llvm-profgen or AutoFDO | `totals` |
//! | Listings of kernel snapshots | `format::listing` |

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

use dump::DumpReader;
use lone_number::LoneNumber;
use places::TextPlaces;
use program::GivenProgram;
use script::ScriptReader;
use totals::TotalsReader;

use super::{listing, no_branch_stacks, unknown_format};
use crate::base::Input;
use crate::base::lines::{self, InputLine, LONGEST_LINE, LineReader};
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// Reading stops once this much text has held no branch.
const LONGEST_PREAMBLE: usize = 16 << 20;

pub(super) fn is_text(head: &[u8]) -> bool {
    lines::utf16_encoding(head).is_some() || !head.contains(&0)
}

pub(super) fn read(input: &mut Input<'_>, modules: &Modules, sink: &mut dyn Sink) -> Result<()> {
    let (name, programs) = (input.name().to_owned(), input.programs().to_vec());
    let read_error = |error| Error::io(format_args!("read {name}"), error);
    let mut reader = TextReader::Script(ScriptReader::new(TextPlaces::new(modules, &programs)));
    let mut preamble = Preamble::default();
    let mut lines = LineReader::new(input).map_err(read_error)?;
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
        if let TextReader::Script(script) = &mut reader {
            if script.has_branches() {
                script.take(&line, sink)?;
                continue;
            } else if dump::is_dump(line.text) {
                // The mappings that were read so far still hold.
                let places = std::mem::replace(script.places(), TextPlaces::new(modules, &[]));
                reader = TextReader::Dump(DumpReader::new(places));
            } else if let Some(length) = preamble.number.filter(|_| totals::is_row(line.text)) {
                let mut totals = TotalsReader::new(modules, GivenProgram::open_all(&programs));
                if let Some(context) = &preamble.context {
                    totals.start_context(context);
                }
                totals.start_list(length);
                reader = TextReader::Totals(totals);
            } else if script.take(&line, sink)? {
                continue;
            } else if listing::is_entry(line.text) {
                reader = TextReader::Listing(listing::ListingReader::new(modules));
            } else {
                preamble.add(&line);
            }
        }
        match &mut reader {
            TextReader::Script(_) => {}
            TextReader::Dump(dump) => dump.take(&line, sink)?,
            TextReader::Totals(totals) => totals.take(&line),
            TextReader::Listing(listing) => listing.line(line.text, sink)?,
        }
    }

    log::info!("{name} is read as {}", reader.form());
    match reader {
        TextReader::Script(script) if script.has_branches() => script.finish(&name, sink),
        TextReader::Script(script) if script.looks_like_perf() => {
            let remedy = "record with `perf record -b`, and print with \
                          `perf script -F +brstack --show-mmap-events`";
            Err(no_branch_stacks(&name).with_remedy(remedy))
        }
        TextReader::Script(_) => Err(unknown_format(&name)),
        TextReader::Dump(dump) => dump.finish(&name, sink),
        TextReader::Totals(totals) => totals.finish(&name, sink),
        TextReader::Listing(listing) => listing.finish(sink),
    }
}

/// The reader for each form of text.
enum TextReader {
    Script(ScriptReader),
    Dump(DumpReader),
    Totals(TotalsReader),
    Listing(listing::ListingReader),
}

impl TextReader {
    fn form(&self) -> &'static str {
        match self {
            Self::Script(script) if script.has_branches() => "the text of `perf script`",
            Self::Script(_) => "text, and no line of it holds a branch",
            Self::Dump(_) => "a dump from `perf report -D`",
            Self::Totals(_) => "totals from llvm-profgen or AutoFDO",
            Self::Listing(_) => "a listing of kernel snapshots",
        }
    }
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
    fn add(&mut self, line: &InputLine<'_>) {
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
