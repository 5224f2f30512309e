//! One module for each command, with its `Args` and its `run`.

use lbr_core::Result;

use crate::shell::session::Session;

mod report;
mod snap;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Snap(snap::Args),
    Report(report::Args),
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Snap(args) => snap::run(args, session),
            Self::Report(args) => report::run(args, session),
        }
    }
}
