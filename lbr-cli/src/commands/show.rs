//! `lbr show`.

use std::io::{self, Write};

use lbr_core::model::{Event, Modules};
use lbr_core::render::json;
use lbr_core::render::text::{Listing, counted};
use lbr_core::symbols::{CodeScope, Symbolizer};
use lbr_core::{Error, ErrorKind, Result};

use crate::shell::messages;
use crate::shell::only::OnlyArgs;
use crate::shell::output::{Format, Output, OutputArgs, Outputs, TopArgs};
use crate::shell::picture::FirstWalk;
use crate::shell::source::FileArgs;
use crate::shell::view::{SnapshotPrinter, SnapshotViewArgs};

/// Print the snapshots or samples in a file
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr show hits.lbr
  lbr show -o path.png hits.lbr
  lbr show --top 3 perf.data
  lbr show --raw listing.txt")]
pub struct ShowArgs {
    #[command(flatten)]
    only: OnlyArgs,
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    top: TopArgs,
    #[command(flatten)]
    view: SnapshotViewArgs,
}

pub fn run(args: ShowArgs) -> Result<()> {
    let mut outputs = args.output.open(&Format::LISTINGS_AND_GRAPHS)?;
    args.file.check_apart_from(outputs.paths())?;
    let mut recordings = outputs.take_recordings();
    let modules = Modules::default();
    let symbols = args.file.symbols.symbolizer(&modules)?;
    let only = args.only.scope(&symbols)?;
    let mut printer = args.view.printer(
        only.clone().unwrap_or_else(|| CodeScope::mine(&symbols)),
        true,
        &symbols,
    );
    let input = args.file.open()?;
    let name = input.name().to_owned();
    let (mut shown, mut lost, mut first) = (0, 0u64, FirstWalk::default());
    args.file.feed(
        input,
        outputs.uses_stdout(),
        &mut recordings,
        &modules,
        &mut |event: Event<'_>| {
            let (mut snapshot, mut sample);
            let event = match (event, &only) {
                (Event::Snapshot(whole), Some(only)) => {
                    snapshot = whole.clone();
                    only.narrow(&mut snapshot);
                    Event::Snapshot(&snapshot)
                }
                (Event::Sample(whole), Some(only)) => {
                    sample = whole.clone();
                    sample
                        .branches
                        .retain(|branch| only.contains(branch.from.place));
                    sample.removed.clear();
                    sample.filtered = true;
                    Event::Sample(&sample)
                }
                _ => event,
            };
            match event {
                Event::Sample(sample)
                    if sample.branches.is_empty() && sample.removed.is_empty() => {}
                Event::Sample(_) | Event::Snapshot(_) => {
                    shown += 1;
                    first.add(event);
                    outputs.write(|output| {
                        write(output, event, shown, &args, &symbols, &mut printer)
                    })?;
                }
                Event::Counts(_) | Event::SampledCounts(_) => {
                    return Err(Error::new(
                        ErrorKind::Format,
                        format!("{name} holds counts, not snapshots or samples"),
                    )
                    .with_remedy(
                        "`lbr report` shows counts, and `lbr snap -o FILE.lbr` stores snapshots",
                    ));
                }
                Event::Lost(count) => lost = lost.saturating_add(count),
                _ => {}
            }
            Ok(())
        },
    )?;
    first.draw(&mut outputs, &symbols)?;
    messages::symbol_warnings(&symbols);
    if lost > 0 {
        messages::warning(format_args!(
            "{} lost while recording",
            counted(lost, "more was", "more were")
        ));
    }
    if shown == 0 {
        messages::warning(format_args!("{name} holds no snapshots or samples"));
    }
    [outputs, recordings]
        .map(Outputs::finish)
        .into_iter()
        .collect()
}

fn write(
    output: &mut Output,
    event: Event<'_>,
    number: usize,
    args: &ShowArgs,
    symbols: &Symbolizer,
    printer: &mut SnapshotPrinter<'_>,
) -> io::Result<()> {
    if output.format().is_picture() || number > args.top.rows(output.format(), usize::MAX) {
        return Ok(());
    }
    let text = match (event, output.format()) {
        (Event::Snapshot(snapshot), Format::Json) => {
            return output.json_line(&json::snapshot(snapshot, symbols));
        }
        (Event::Sample(sample), Format::Json) => {
            return output.json_line(&json::sample(sample, symbols));
        }
        (Event::Snapshot(snapshot), _) => printer.text(snapshot, false, output),
        (Event::Sample(sample), _) => {
            let listing = Listing::of_sample(sample, symbols);
            listing.style(output.style()).raw(args.view.raw).to_string()
        }
        _ => return Ok(()),
    };
    let gap = if number > 1 { "\n" } else { "" };
    write!(output, "{gap}{text}")
}
