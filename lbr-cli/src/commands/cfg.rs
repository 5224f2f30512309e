//! `lbr cfg`.

use std::io::Write;

use lbr_core::Result;

use crate::shell::analysis::analyse;
use crate::shell::invocation::Invocation;
use crate::shell::output::{Format, OutputArgs};
use crate::shell::picture::{self, GraphArgs};
use crate::shell::source::SourceArgs;

/// A function's control-flow graph, as text, JSON, SVG, PNG or DOT
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr cfg --fn parse -o parse.png -- ./app input
  lbr cfg -o hottest.svg perf.data
  lbr cfg --fn parse --detail asm --blocks 0 -o parse.svg")]
pub struct CfgArgs {
    /// The function: a name, MODULE:NAME or an address in it [default: the hottest]
    #[arg(long = "fn", value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    graph: GraphArgs,
}

pub fn run(args: CfgArgs, invocation: &mut Invocation) -> Result<()> {
    let outputs = args.output.open(&Format::LISTINGS_AND_GRAPHS)?;
    analyse(
        &args.source,
        None,
        invocation,
        outputs,
        |analysis, _, outputs| {
            let function = analysis.find(args.function.as_deref())?;
            let graph = analysis.graph(function);
            outputs.write(|output| match output.format() {
                Format::Text => output.write_all(graph.to_text(output.style()).as_bytes()),
                Format::Json => output.json_line(&graph),
                _ => picture::write(output, lbr_viz::graph(&graph, &args.graph.options())),
            })
        },
    )
}
