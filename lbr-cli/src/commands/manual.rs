//! `lbr completions` and `lbr man`, both made from the definitions of the flags.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use lbr_core::{Error, Result};

use crate::Cli;
use crate::shell::output::{Format, Output};

/// Print the script that completes lbr's commands and flags in a shell
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr completions bash > ~/.local/share/bash-completion/completions/lbr
  lbr completions fish > ~/.config/fish/completions/lbr.fish")]
pub struct CompletionsArgs {
    /// The shell
    shell: clap_complete::Shell,
}

/// Write a manual page for lbr and one for each command
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr man ~/.local/share/man/man1
  lbr man | man -l -")]
pub struct ManArgs {
    /// The folder to write them to; without it, the page for lbr itself is printed
    folder: Option<PathBuf>,
}

pub fn completions(args: CompletionsArgs) -> Result<()> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "lbr", &mut script);
    write(Output::stdout(Format::Text), |output| {
        output.write_all(&script)
    })
}

pub fn man(args: ManArgs) -> Result<()> {
    let mut lbr = Cli::command().disable_help_subcommand(true);
    lbr.build();
    let Some(folder) = args.folder else {
        return write(Output::stdout(Format::Text), |output| page(&lbr, output));
    };
    std::fs::create_dir_all(&folder)
        .map_err(|error| Error::io(format_args!("make {}", folder.display()), error))?;
    std::iter::once(&lbr)
        .chain(lbr.get_subcommands())
        .try_for_each(|command| {
            let path = folder.join(Man::new(command.clone()).get_filename());
            write(Output::file(&path, Format::Text)?, |output| {
                page(command, output)
            })
        })
}

fn write(mut output: Output, content: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<()> {
    content(&mut output).map_err(|error| output.error(error))?;
    output.finish()
}

fn page(command: &clap::Command, output: &mut dyn Write) -> io::Result<()> {
    Man::new(command.clone())
        .source(concat!("lbr ", env!("CARGO_PKG_VERSION")))
        .render(output)?;
    let mut examples = Roff::new();
    examples.control("SH", ["EXAMPLES"]).control("nf", []);
    let help = command
        .get_before_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    for line in help.lines().skip(1) {
        examples.text([roman(line.trim())]);
    }
    examples.control("fi", []).to_writer(output)
}
