//! `lbr view`.

use std::io::Write;
use std::path::PathBuf;

use lbr_core::Result;
use lbr_core::analysis::Walk;
use lbr_core::render::text::thousands;
use lbr_viz::PageOptions;

use crate::shell::analysis::{Extras, analyse};
use crate::shell::messages;
use crate::shell::output::{Format, OutputArgs, TopArgs};
use crate::shell::picture::GraphArgs;
use crate::shell::session::Session;
use crate::shell::source::SourceArgs;

const DEFAULT_PAGE: &str = "profile.html";

/// Everything in one HTML file: functions, graphs, listings, loops and snapshots
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr view -- ./app input
  lbr view -o app.html perf.data")]
#[command(mut_arg("outputs", |arg| arg.help("Write the page to FILE; - is standard output [default: profile.html]")))]
#[command(mut_arg("top", |arg| arg.help("Functions to draw; 0 is all that fit in 8 MB [default: 100]")))]
#[command(mut_arg("format", |arg| arg.hide(true)))]
pub struct ViewArgs {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    top: TopArgs,
    #[command(flatten)]
    graph: GraphArgs,
}

pub fn run(mut args: ViewArgs, session: &mut Session) -> Result<()> {
    let is_default = args
        .output
        .outputs
        .iter()
        .all(|path| path.extension().is_some_and(|end| end == "lbr"));
    args.output
        .outputs
        .extend(is_default.then(|| PathBuf::from(DEFAULT_PAGE)));
    let outputs = args.output.open(&[Format::Html, Format::Lbr])?;
    args.source.record.imply_trips();

    analyse(
        &args.source,
        session,
        outputs,
        |analysis, Extras { origin, snapshots }, outputs| {
            let seen = if snapshots.is_empty() {
                0
            } else {
                analysis.profile().samples()
            };
            let mut options = PageOptions::default();
            options.title = match args.source.file() {
                Some(file) if origin.command.is_empty() => file.display().to_string(),
                _ if origin.command.is_empty() => options.title,
                _ => origin.command.join(" "),
            };
            let drawn = (seen > snapshots.len() as u64)
                .then(|| format!("the first {} of {}", snapshots.len(), thousands(seen)));
            let facts = [
                ("CPU", origin.cpu.clone()),
                ("Kernel", origin.kernel.clone()),
                ("Snapshots drawn", drawn),
            ];
            options.facts = facts
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?)))
                .collect();
            options.functions = args.top.rows(Format::Html, options.functions);
            options.graph = args.graph.options();
            options.walks = snapshots
                .iter()
                .map(|snapshot| Walk::new(snapshot, analysis.symbols()))
                .collect();
            let page = lbr_viz::page(analysis, &options)?;
            outputs.write(|output| output.write_all(page.as_bytes()))
        },
    )?;
    if is_default {
        messages::note(format_args!("wrote {DEFAULT_PAGE}; open it in a browser"));
    }
    Ok(())
}
