use std::io::Write;

use lbr_core::Result;

use crate::shell::output::{Format, OutputArgs, TopArgs};
use crate::shell::session::Session;
use crate::shell::source::SourceArgs;

/// Hot branches and functions, mispredicts and indirect targets
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr report perf.data
  lbr report --top 50 -- ./app input")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    top: TopArgs,
}

pub fn run(args: Args, session: &mut Session) -> Result<()> {
    let mut outputs = args.output.open(&[Format::Text])?;
    let (profile, _) = args.source.profile(session, &mut outputs)?;
    let mut edges = profile.edges().to_vec();
    edges.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.count));
    outputs.write(|output| {
        for (edge, totals) in edges.iter().take(args.top.rows(output.format(), 20)) {
            writeln!(output, "{:>12}  {} -> {}", totals.count, edge.from.offset, edge.to.offset)?;
        }
        Ok(())
    })?;
    outputs.finish()
}
