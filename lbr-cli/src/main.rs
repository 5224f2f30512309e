//! The `lbr` command.

mod commands;
mod shell;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use commands::Command;
use shell::invocation::Invocation;

/// See the branches a program really took, with or without a Last Branch Record
#[derive(Debug, Parser)]
#[command(name = "lbr", version, max_term_width = 110)]
#[command(before_help = "Examples:
  lbr snap --on parse -- ./app input
  lbr report -- ./app input
  lbr cfg --fn parse -o parse.svg perf.data")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Say what lbr is doing; twice, or LBR_LOG=debug, for the detail
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Logging")]
    verbose: u8,
}

fn main() -> ExitCode {
    let matches = Cli::command()
        .try_get_matches()
        .unwrap_or_else(|error| with_tip(error).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let mut invocation = Invocation::new(
        matches
            .subcommand()
            .is_some_and(|(_, args)| has_target(args)),
    );
    let result = run(cli, &mut invocation);
    invocation.finish(result)
}

fn run(cli: Cli, invocation: &mut Invocation) -> lbr_core::Result<()> {
    // This decides how standard error is written, so it comes before the log.
    invocation.start()?;
    shell::logging::start(cli.verbose)?;
    shell::output::choose_width();
    cli.command.run(invocation)
}

/// perf takes a command without `--`, so people leave it out.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let takes_command = error
        .get(ContextKind::Usage)
        .is_some_and(|usage| usage.to_string().contains("[-- <COMMAND>"));
    let is_word = error
        .get(ContextKind::InvalidArg)
        .is_some_and(|given| !given.to_string().starts_with('-'));
    if error.kind() == ErrorKind::UnknownArgument && takes_command && is_word {
        let tip = "put `--` before a command to run, as in `lbr snap --on parse -- ./app input`";
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error
}

/// Decides the status of a failure, which may come before the command has looked at its arguments.
fn has_target(args: &ArgMatches) -> bool {
    let given = |name: &str| {
        args.ids().any(|id| id == name) && args.value_source(name) == Some(ValueSource::CommandLine)
    };
    !given("file") && ["command", "pid", "all", "cpus"].into_iter().any(given)
}

#[test]
fn the_flags_of_each_command_fit_together() {
    Cli::command().debug_assert();
}
