//! `--view`: how a snapshot is shown as text.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use lbr_core::model::Snapshot;
use lbr_core::render::text::{Listing, Storyteller, buffering_warning};
use lbr_core::symbols::{CodeScope, Symbolizer};

use super::messages;
use super::output::Output;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum View {
    /// The program's own source lines, indented by call
    Story,
    /// Each taken branch
    Branches,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct SnapshotViewArgs {
    /// How to show a snapshot [default: story at a terminal and for a symptom, else branches]
    #[arg(long, value_enum)]
    view: Option<View>,

    /// The lines of a story; 0 is all that are known [default: a screenful]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,

    /// List the entries that cleaning removed too, each with its reason, and fold nothing
    #[arg(long, conflicts_with = "rows")]
    pub raw: bool,
}

impl SnapshotViewArgs {
    /// Whether text is a story, given whether it `is_of_symptom` and whether it `is_on_stdout`.
    pub fn is_story(&self, is_of_symptom: bool, is_on_stdout: bool) -> bool {
        let is_at_terminal = is_on_stdout && io::stdout().is_terminal();
        match self.view {
            Some(view) => view == View::Story,
            None => !self.raw && (is_of_symptom || is_at_terminal || self.rows.is_some()),
        }
    }

    /// Its stories are of the code in `scope`.
    pub fn printer<'a>(
        &'a self,
        scope: CodeScope,
        lists_stacks: bool,
        symbols: &'a Symbolizer,
    ) -> SnapshotPrinter<'a> {
        let teller = Storyteller::new(scope).list_stacks(lists_stacks);
        SnapshotPrinter {
            teller: match self.rows {
                Some(0) => teller.lines(usize::MAX),
                Some(rows) => teller.lines(rows),
                None => teller,
            },
            args: self,
            symbols,
            has_warned: false,
        }
    }
}

pub struct SnapshotPrinter<'a> {
    args: &'a SnapshotViewArgs,
    symbols: &'a Symbolizer,
    teller: Storyteller,
    has_warned: bool,
}

impl SnapshotPrinter<'_> {
    pub fn text(&mut self, snapshot: &Snapshot, is_of_symptom: bool, output: &Output) -> String {
        if self.args.is_story(is_of_symptom, output.is_stdout()) {
            return self.teller.tell(snapshot, output.style());
        }
        let listing = Listing::new(snapshot, self.symbols);
        listing.style(output.style()).raw(self.args.raw).to_string()
    }

    /// Says once if a snapshot is far from what caused it.
    pub fn warn_of_buffering(&mut self, snapshot: &Snapshot) {
        if !self.has_warned
            && let Some(warning) = buffering_warning(snapshot, self.symbols)
        {
            self.has_warned = true;
            messages::warning(warning);
        }
    }
}
