//! Recordings in the formats of other tools. `docs/exports.md` says what each holds.
//!
//! ```no_run
//! use lbr_core::render::export::{Exporter, Format};
//! use lbr_core::format::{self, Input};
//! use lbr_core::model::Modules;
//! use lbr_core::symbols::{Search, Symbolizer};
//!
//! let modules = Modules::default();
//! let symbols = Symbolizer::new(modules.clone(), Search::default());
//! let mut bytes = Vec::new();
//! let mut exporter = Exporter::new(Format::Bolt, &symbols, &mut bytes);
//! let origin = format::read(Input::open("profile.lbr")?, &modules, &mut exporter)?;
//! exporter.finish(&origin)?;
//! # Ok::<(), lbr_core::Error>(())
//! ```
//!
//! # Adding a format
//!
//! 1. Write it in a file of its own here. A format of counts is one function of the type
//!    `totals::WriteTotals`, as in `folded.rs`. One that keeps the order of branches implements
//!    `stacks::StackWriter`, as in `perf_script.rs`.
//! 2. Add it to [`Format`], and to the `match` in [`Exporter::new`].
//! 3. Give it a value of `--to` in `lbr-cli/src/commands/export.rs`, and a section in
//!    `docs/exports.md`.

// The two sorts of export, and what several formats share.
mod mappings;
mod program;
mod protobuf;
mod stacks;
mod totals;

// The formats that are written from totals.
mod callgrind;
mod folded;
mod optimisers;
mod pprof;

// Those that are written stack by stack.
mod perf_data;
mod perf_script;
mod perfetto;

use std::io::{self, Write};
use std::path::PathBuf;

use perf_data::PerfDataWriter;
use perf_script::PerfScriptWriter;
use perfetto::PerfettoWriter;
use stacks::{StackExport, StackWriter};
use totals::{TotalsExport, WriteTotals};

use crate::analysis::profile::ProfileBuilder;
use crate::format::Origin;
use crate::model::{Event, Sink};
use crate::symbols::Symbolizer;
use crate::{Error, ErrorKind, Result};

/// A format that another tool reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// BOLT's pre-aggregated profile.
    Bolt,
    /// llvm-profgen's unsymbolized profile.
    LlvmProfgen,
    /// AutoFDO's text profile, for version 0.19, which Debian 12 has.
    Autofdo,
    /// The same for current AutoFDO, which takes file offsets. With GNU ld there is no difference.
    AutofdoOffsets,
    /// For KCachegrind and `callgrind_annotate`.
    Callgrind,
    /// As `perf script -F ip,brstack --show-mmap-events` prints it.
    PerfScript,
    /// As `perf record -b` writes it.
    PerfData,
    /// Chrome's trace JSON.
    Perfetto,
    /// Folded stacks, for flame graphs.
    Folded,
    /// pprof's `profile.proto`, with gzip.
    Pprof,
}

impl Format {
    /// Whether it has a use for a recording with call stacks alone; see
    /// [`Input::with_call_stacks`](crate::base::Input::with_call_stacks).
    pub fn uses_call_stacks(self) -> bool {
        matches!(self, Self::Folded | Self::Pprof)
    }
}

/// What the user should know of a finished export.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// The binary that the export is about, for the formats that cover only one.
    pub program: Option<PathBuf>,
    /// Options that the consumer needs to read this export, such as `--use-offset=0`.
    pub options: Vec<&'static str>,
    /// What the numbers in it mean, one line each.
    pub notes: Vec<String>,
    /// How it may fall short, one line each.
    pub warnings: Vec<String>,
}

/// A [`Sink`] that writes a recording in another tool's format. The same events always give the
/// same bytes.
pub struct Exporter<'a> {
    symbols: &'a Symbolizer,
    binary: Option<PathBuf>,
    out: &'a mut (dyn Write + Send),
    export: RunningExport<'a>,
}

enum RunningExport<'a> {
    Totals(Box<TotalsExport>),
    Stacks(StackExport<'a>),
}

impl<'a> Exporter<'a> {
    /// Writes to `out`, which should be buffered. `symbols` must share its modules with the events.
    pub fn new(format: Format, symbols: &'a Symbolizer, out: &'a mut (dyn Write + Send)) -> Self {
        let by_stack =
            |writer: Box<dyn StackWriter + 'a>| RunningExport::Stacks(StackExport::new(writer));
        let from_totals = |write: WriteTotals, profile| {
            let export = TotalsExport::new(write, profile, format.uses_call_stacks());
            RunningExport::Totals(Box::new(export))
        };

        // An optimiser matches each branch to an instruction of the binary, so it gets them as they
        // ran. People get them with thunks folded.
        let as_ran = || ProfileBuilder::new(symbols.modules()).totals_only();
        let thunks_folded = || as_ran().folding_thunks(symbols);

        let export = match format {
            Format::Bolt => from_totals(optimisers::write_bolt, as_ran()),
            Format::LlvmProfgen => from_totals(optimisers::write_profgen, as_ran()),
            Format::Autofdo => from_totals(optimisers::write_old_autofdo, as_ran()),
            Format::AutofdoOffsets => from_totals(optimisers::write_current_autofdo, as_ran()),
            Format::Callgrind => from_totals(callgrind::write, thunks_folded()),
            Format::Folded => from_totals(folded::write, thunks_folded()),
            Format::Pprof => from_totals(pprof::write, thunks_folded()),
            Format::PerfScript => by_stack(Box::new(PerfScriptWriter::new(symbols))),
            Format::PerfData => by_stack(Box::new(PerfDataWriter::new(symbols))),
            Format::Perfetto => by_stack(Box::new(PerfettoWriter::new(symbols))),
        };
        Self {
            symbols,
            binary: None,
            out,
            export,
        }
    }

    /// For the formats that cover one binary: the one that the symbolizer finds at `path`, not the
    /// busiest program.
    #[must_use]
    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self {
            binary: Some(path.into()),
            ..self
        }
    }

    /// Writes the rest.
    ///
    /// # Errors
    /// If the export would be empty, or the recording lacks what the format needs.
    pub fn finish(self, origin: &Origin) -> Result<Exported> {
        match self.export {
            RunningExport::Totals(export) => {
                export.finish(self.symbols, origin, self.binary.as_deref(), self.out)
            }
            RunningExport::Stacks(export) => export.finish(origin, self.out),
        }
    }
}

impl Sink for Exporter<'_> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        match &mut self.export {
            RunningExport::Totals(export) => export.event(event),
            RunningExport::Stacks(export) => export.event(event, self.out),
        }
    }
}

fn empty_export() -> Error {
    let cause = "the export would be empty: the recording has nothing that this format holds";
    let remedy = "record for longer; for call stacks, use `lbr snap --stack` or `perf record -g`";
    Error::new(ErrorKind::NotFound, cause).with_remedy(remedy)
}

/// Writers pass their own errors, and `out` may pass its own, inside an `io::Error`.
fn write_error(error: io::Error) -> Error {
    error
        .downcast()
        .unwrap_or_else(|error| Error::io("write the export", error))
}
