//! `lbr show`.

use std::io::{self, Write};

use lbr_core::model::{Event, Modules};
use lbr_core::render::json;
use lbr_core::render::text::{Listing, counted};
use lbr_core::symbols::Symbolizer;
use lbr_core::{Error, ErrorKind, Result};

use crate::shell::messages;
use crate::shell::output::{Format, Output, OutputArgs, Outputs, TopArgs};
use crate::shell::picture::FirstWalk;
use crate::shell::source::FileArgs;

/// Print the snapshots or samples in a file
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr show hits.lbr
  lbr show -o path.png hits.lbr
  lbr show --top 3 perf.data
  lbr show --raw listing.txt")]
pub struct ShowArgs {
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    top: TopArgs,

    /// Show removed entries too, each with its reason
    #[arg(long)]
    raw: bool,
}

pub fn run(args: ShowArgs) -> Result<()> {
    let mut outputs = args.output.open(&Format::LISTINGS_AND_GRAPHS)?;
    args.file.check_apart_from(outputs.paths())?;
    let mut recordings = outputs.take_recordings();
    let modules = Modules::default();
    let symbols = args.file.symbols.symbolizer(&modules)?;
    let input = args.file.open()?;
    let name = input.name().to_owned();
    let (mut shown, mut lost, mut first) = (0, 0u64, FirstWalk::default());
    args.file.feed(
        input,
        outputs.uses_stdout(),
        &mut recordings,
        &modules,
        &mut |event: Event<'_>| {
            match event {
                Event::Sample(sample)
                    if sample.branches.is_empty() && sample.removed.is_empty() => {}
                Event::Sample(_) | Event::Snapshot(_) => {
                    shown += 1;
                    first.add(event);
                    outputs.write(|output| write(output, event, shown, &args, &symbols))?;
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
) -> io::Result<()> {
    if output.format().is_picture() || number > args.top.rows(output.format(), usize::MAX) {
        return Ok(());
    }
    let listing = match (event, output.format()) {
        (Event::Snapshot(snapshot), Format::Json) => {
            return output.json_line(&json::snapshot(snapshot, symbols));
        }
        (Event::Sample(sample), Format::Json) => {
            return output.json_line(&json::sample(sample, symbols));
        }
        (Event::Snapshot(snapshot), _) => Listing::new(snapshot, symbols),
        (Event::Sample(sample), _) => Listing::of_sample(sample, symbols),
        _ => return Ok(()),
    };
    let gap = if number > 1 { "\n" } else { "" };
    write!(
        output,
        "{gap}{}",
        listing.style(output.style()).raw(args.raw)
    )
}
