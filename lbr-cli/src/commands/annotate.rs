//! `lbr annotate`.

use std::io::Write;

use lbr_core::Result;

use crate::shell::analysis::analyse;
use crate::shell::invocation::Invocation;
use crate::shell::output::{Format, OutputArgs};
use crate::shell::source::SourceArgs;

/// A function's source and disassembly, with counts
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr annotate --fn parse -- ./app input
  lbr annotate perf.data")]
pub struct AnnotateArgs {
    /// The function: a name, MODULE:NAME or an address in it [default: the hottest]
    #[arg(long = "fn", value_name = "NAME")]
    function: Option<String>,
    /// List the code that never ran too
    #[arg(long)]
    cold: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: AnnotateArgs, invocation: &mut Invocation) -> Result<()> {
    let outputs = args
        .output
        .open(&[Format::Text, Format::Json, Format::Lbr])?;
    analyse(
        &args.source,
        None,
        invocation,
        outputs,
        |analysis, _, outputs| {
            let graph = analysis.graph(analysis.find(args.function.as_deref())?);
            let annotation = graph.annotation(!args.cold);
            outputs.write(|output| match output.format() {
                Format::Json => output.json_line(&annotation),
                _ => output.write_all(annotation.to_text(output.style()).as_bytes()),
            })
        },
    )
}
