//! `lbr notices`.

use std::io::Write;

use lbr_core::Result;

use crate::shell::output::{Format, OutputArgs};

/// Print the licence of the fonts that are built in
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr notices > NOTICES.txt")]
pub struct NoticesArgs {}

pub fn run(_: NoticesArgs) -> Result<()> {
    let mut outputs = OutputArgs::default().open(&[Format::Text])?;
    let heading = "lbr draws its pictures with the DejaVu fonts, under these terms.";
    outputs.write(|output| write!(output, "{heading}\n\n{}", lbr_viz::FONT_NOTICE))?;
    outputs.finish()
}
