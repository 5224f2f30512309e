//! `lbr loops`.

use std::io::Write;

use lbr_core::Result;

use crate::shell::analysis::analyse;
use crate::shell::invocation::Invocation;
use crate::shell::only::OnlyArgs;
use crate::shell::output::{Format, OutputArgs, TopArgs};
use crate::shell::picture;
use crate::shell::source::SourceArgs;

const DEFAULT_ROWS: usize = 20;

/// Hot loops, their trip counts and the cycles of an iteration, as a table or a chart
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr loops -- ./app input
  lbr loops -o loops.png perf.data
  lbr loops --fn 'json::*' --format csv")]
pub struct LoopsArgs {
    /// Only the loops of these functions: a name, a glob, MODULE:NAME or an address
    #[arg(long = "fn", value_name = "NAME")]
    function: Option<String>,
    #[command(flatten)]
    only: OnlyArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    top: TopArgs,
}

pub fn run(mut args: LoopsArgs, invocation: &mut Invocation) -> Result<()> {
    let outputs = args.output.open(&[
        Format::Text,
        Format::Json,
        Format::Csv,
        Format::Svg,
        Format::Png,
        Format::Lbr,
    ])?;
    args.source.record.imply_trips();
    analyse(
        &args.source,
        Some(&args.only),
        invocation,
        outputs,
        |analysis, _, outputs| {
            let loops = match &args.function {
                Some(name) => analysis.loops_in(name)?,
                None => analysis.loops(),
            };
            outputs.write(|output| {
                let format = output.format();
                let rows = |default| args.top.rows(format, default);
                let top = || {
                    let mut top = loops.clone();
                    top.loops.truncate(rows(DEFAULT_ROWS));
                    top
                };
                match format {
                    Format::Text => output
                        .write_all(loops.to_text(rows(DEFAULT_ROWS), output.style()).as_bytes()),
                    Format::Json => output.json_line(&top()),
                    Format::Csv => output.write_all(top().to_csv().as_bytes()),
                    _ => {
                        picture::write(output, lbr_viz::loops(&loops, rows(lbr_viz::DEFAULT_LOOPS)))
                    }
                }
            })
        },
    )
}
