//! `lbr export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use lbr_core::format::{OutputFile, write_error};
use lbr_core::model::Modules;
use lbr_core::render::export::{Exported, Exporter, Format};
use lbr_core::{Error, ErrorKind, Result};

use crate::shell::messages;
use crate::shell::output::Outputs;
use crate::shell::source::FileArgs;

/// Write a recording for BOLT, clang, GCC, KCachegrind, perf, Perfetto or a flame graph
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr export profile.lbr --to bolt -o app.preagg
  lbr export perf.data --to llvm-profgen --binary ./libfoo.so -o libfoo.txt
  lbr export hits.lbr --to perfetto -o hits.json")]
pub struct ExportArgs {
    /// The format; bolt, llvm-profgen and autofdo cover the first --binary, or else the busiest
    /// program
    #[arg(long, value_enum, value_name = "FORMAT")]
    to: ExportTarget,

    /// The file to write; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,

    #[command(flatten)]
    file: FileArgs,
}

// The values of `--to`. `lbr_core::render::export` lists the steps for a new one.
#[derive(Debug, Clone, Copy, ValueEnum)]
enum ExportTarget {
    Bolt,
    LlvmProfgen,
    Autofdo,
    AutofdoOffsets,
    Callgrind,
    PerfScript,
    PerfData,
    Perfetto,
    Folded,
    Pprof,
}

impl ExportTarget {
    fn format(self) -> Format {
        match self {
            Self::Bolt => Format::Bolt,
            Self::LlvmProfgen => Format::LlvmProfgen,
            Self::Autofdo => Format::Autofdo,
            Self::AutofdoOffsets => Format::AutofdoOffsets,
            Self::Callgrind => Format::Callgrind,
            Self::PerfScript => Format::PerfScript,
            Self::PerfData => Format::PerfData,
            Self::Perfetto => Format::Perfetto,
            Self::Folded => Format::Folded,
            Self::Pprof => Format::Pprof,
        }
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::PerfData | Self::Pprof)
    }

    /// Like the recordings that they stand for, some give away where code was loaded.
    fn is_private(self) -> bool {
        matches!(self, Self::PerfData | Self::PerfScript)
    }

    /// What to run next.
    fn consumer(self, output: &Path, exported: &Exported) -> String {
        let (out, program) = (
            quoted(output),
            exported.program.as_deref().map(quoted).unwrap_or_default(),
        );
        let options: String = exported
            .options
            .iter()
            .map(|option| format!(" {option}"))
            .collect();
        match self {
            Self::Bolt => {
                format!("llvm-bolt {program} --aggregate-only --pa -p {out} -o profile.fdata")
            }
            Self::LlvmProfgen => {
                format!(
                    "llvm-profgen --binary={program} --unsymbolized-profile={out}{options} \
                     --output=profile.prof"
                )
            }
            Self::Autofdo | Self::AutofdoOffsets => {
                format!(
                    "create_gcov --binary={program} --profiler=text --profile={out} \
                     --gcov=profile.afdo --gcov_version=2"
                )
            }
            Self::Callgrind => format!("kcachegrind {out}"),
            Self::PerfScript => {
                format!("llvm-profgen --binary=PROGRAM --perfscript={out} --output=profile.prof")
            }
            Self::PerfData => format!("perf report -b -i {out}"),
            Self::Perfetto => format!("open {out} at https://ui.perfetto.dev"),
            Self::Folded => format!("flamegraph.pl {out} > flame.svg"),
            Self::Pprof => format!("go tool pprof -top {out}"),
        }
    }
}

pub fn run(args: ExportArgs) -> Result<()> {
    let is_to_stdout = args.output == Path::new("-");
    let exported = if is_to_stdout {
        export_to_stdout(&args)?
    } else {
        export_to_file(&args)?
    };

    for warning in &exported.warnings {
        messages::warning(warning);
    }
    for note in &exported.notes {
        messages::note(note);
    }
    if !is_to_stdout {
        let next = args.to.consumer(&args.output, &exported);
        messages::note(format_args!("next: {next}"));
    }
    Ok(())
}

fn export_to_stdout(args: &ExportArgs) -> Result<Exported> {
    if args.to.is_binary() && io::stdout().is_terminal() {
        let error = Error::new(ErrorKind::Usage, "this format is not for a terminal");
        return Err(error.with_remedy("give -o a file"));
    }
    let (_, exported) = export(args, io::stdout(), Path::new("standard output"))?;
    Ok(exported)
}

fn export_to_file(args: &ExportArgs) -> Result<Exported> {
    args.file.check_apart_from([&*args.output])?;
    let file = if args.to.is_private() {
        OutputFile::create_private(&args.output)?
    } else {
        OutputFile::create(&args.output)?
    };
    let (file, exported) = export(args, file, &args.output)?;
    file.finish()?;
    Ok(exported)
}

/// Writes the export to `out`, which errors call `name`, and gives `out` back.
fn export<W: Write + Send>(args: &ExportArgs, out: W, name: &Path) -> Result<(W, Exported)> {
    let (modules, format) = (Modules::default(), args.to.format());
    let symbols = args.file.symbols.symbolizer(&modules)?;
    let mut input = args.file.open()?;
    if format.uses_call_stacks() {
        input = input.with_call_stacks();
    }

    let mut out = BufWriter::with_capacity(1 << 16, NamedWriter { out, name });
    let mut exporter = Exporter::new(format, &symbols, &mut out);
    let flags = &args.file.symbols;
    if let Some(binary) = flags.binary.first().or(flags.vmlinux.as_ref()) {
        exporter = exporter.binary(binary);
    }

    let origin = args.file.feed(
        input,
        args.output == Path::new("-"),
        &mut Outputs::default(),
        &modules,
        &mut exporter,
    )?;
    let exported = exporter.finish(&origin);
    messages::symbol_warnings(&symbols);
    let exported = exported?;
    out.flush().map_err(|error| {
        error
            .downcast()
            .unwrap_or_else(|error| write_error(name, error))
    })?;
    Ok((out.into_parts().0.out, exported))
}

/// Gives a writer's failures its name and a remedy.
struct NamedWriter<'a, W> {
    out: W,
    name: &'a Path,
}

impl<W: Write> Write for NamedWriter<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out
            .write(bytes)
            .map_err(|error| io::Error::new(error.kind(), write_error(self.name, error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// `path` as one word for a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text
        .chars()
        .all(|character| character.is_alphanumeric() || "/._-+,:@".contains(character));
    if is_plain {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
