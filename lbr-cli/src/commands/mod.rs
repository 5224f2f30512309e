//! One module for each command, with its `Args` and its `run`.

use lbr_core::Result;

use crate::shell::session::Session;

mod report;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Report(report::Args),
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Report(args) => report::run(args, session),
        }
    }
}
