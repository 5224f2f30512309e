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

mod callgrind;
mod flame;
mod optimisers;
mod perf_data;
mod perf_script;
mod perfetto;
mod pprof;
mod program;
mod protobuf;
mod stacks;
mod traces;

use std::io::{self, Write};
use std::path::PathBuf;

use flame::CallStacks;
use perf_data::PerfData;
use perf_script::PerfScript;
use perfetto::Perfetto;
use program::Program;
use stacks::Stack;

use crate::analysis::profile::{Profile, ProfileBuilder};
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
    state: State<'a>,
}

enum State<'a> {
    /// Written at the end, from totals.
    Totals(Format, Box<Totals>),
    /// Written stack by stack.
    Stacks(Box<dyn StackWriter + 'a>, u64),
}

struct Totals {
    profile: ProfileBuilder,
    call_stacks: CallStacks,
    loads: program::Loads,
}

trait StackWriter: Send {
    fn add(&mut self, stack: &Stack<'_>, out: &mut dyn Write) -> io::Result<()>;
    fn finish(
        &mut self,
        origin: &Origin,
        out: &mut dyn Write,
        exported: &mut Exported,
    ) -> io::Result<()>;
}

impl<'a> Exporter<'a> {
    /// Writes to `out`, which should be buffered. `symbols` must share its modules with the events.
    pub fn new(format: Format, symbols: &'a Symbolizer, out: &'a mut (dyn Write + Send)) -> Self {
        let state = match format {
            Format::PerfScript => State::Stacks(Box::new(PerfScript::new(symbols)), 0),
            Format::PerfData => State::Stacks(Box::new(PerfData::new(symbols)), 0),
            Format::Perfetto => State::Stacks(Box::new(Perfetto::new(symbols)), 0),
            _ => {
                let mut profile = ProfileBuilder::new(symbols.modules()).totals_only();
                // An optimiser matches each branch to an instruction of the binary, so it gets them
                // as they ran.
                if matches!(format, Format::Callgrind | Format::Folded | Format::Pprof) {
                    profile = profile.folding_thunks(symbols);
                }
                let (call_stacks, loads) = Default::default();
                State::Totals(
                    format,
                    Box::new(Totals {
                        profile,
                        call_stacks,
                        loads,
                    }),
                )
            }
        };
        Self {
            symbols,
            binary: None,
            out,
            state,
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
        let Self {
            symbols,
            binary,
            out,
            state,
        } = self;
        let mut exported = Exported::default();
        let (
            format,
            Totals {
                profile,
                call_stacks,
                loads,
            },
        ) = match state {
            State::Totals(format, totals) => (format, *totals),
            State::Stacks(_, 0) => return Err(empty()),
            State::Stacks(mut writer, _) => {
                writer
                    .finish(origin, out, &mut exported)
                    .map_err(write_error)?;
                return Ok(exported);
            }
        };
        let profile = profile.finish();
        if profile.edges().is_empty() && call_stacks.is_empty() {
            return Err(empty());
        }
        let written = match format {
            Format::Folded => flame::write_folded(
                &call_stacks.weigh(&profile, symbols, &mut exported),
                symbols,
                out,
            ),
            Format::Pprof => pprof::write(
                &call_stacks.weigh(&profile, symbols, &mut exported),
                symbols,
                out,
            ),
            Format::Callgrind => callgrind::write(&profile, symbols, origin, out),
            _ => {
                needs_every_branch(&profile)?;
                let program = Program::choose(&profile, symbols, binary.as_deref(), &mut exported)?;
                match format {
                    Format::Autofdo | Format::AutofdoOffsets => optimisers::write_autofdo(
                        &program,
                        format == Format::AutofdoOffsets,
                        &mut exported,
                        out,
                    ),
                    Format::Bolt => optimisers::write_bolt(
                        &program,
                        &program.addresses(&loads, &mut exported)?,
                        out,
                    ),
                    _ => optimisers::write_profgen(
                        &program,
                        &program.addresses(&loads, &mut exported)?,
                        &mut exported,
                        out,
                    ),
                }
            }
        };
        written.map(|()| exported).map_err(write_error)
    }
}

impl Sink for Exporter<'_> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        let stack = Stack::of(event);
        match &mut self.state {
            State::Totals(format, totals) => {
                match stack {
                    Some(stack) if format.uses_call_stacks() => totals.call_stacks.add(&stack),
                    Some(stack) => totals.loads.add(&stack),
                    None => {}
                }
                totals.profile.event(event)
            }
            State::Stacks(..) if matches!(event, Event::Counts(_) | Event::SampledCounts(_)) => {
                Err(Error::new(
                    ErrorKind::Unsupported,
                    "this format needs snapshots or samples, and counts do not keep the order of branches",
                )
                .with_remedy("export a file from `lbr snap -o`, or choose bolt, callgrind, folded or pprof"))
            }
            State::Stacks(writer, written) => match stack.filter(|stack| !stack.branches.is_empty()) {
                Some(stack) => writer.add(&stack, self.out).map(|()| *written += 1).map_err(write_error),
                None => Ok(()),
            },
        }
    }
}

fn needs_every_branch(profile: &Profile) -> Result<()> {
    if profile.runs().is_empty() || profile.is_filtered() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "an optimiser needs every kind of branch, and these were filtered",
        )
        .with_remedy("record again without --filter, or with `perf record -b`"));
    }
    Ok(())
}

fn empty() -> Error {
    Error::new(
        ErrorKind::NotFound,
        "the export would be empty: the recording has nothing that this format holds",
    )
    .with_remedy("record for longer; for call stacks, use `lbr snap --stack` or `perf record -g`")
}

/// Writers pass their own errors, and `out` may pass its own, inside an `io::Error`.
fn write_error(error: io::Error) -> Error {
    error
        .downcast()
        .unwrap_or_else(|error| Error::io("write the export", error))
}
