//! Notes, warnings and errors, on standard error.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use clap::builder::styling::{AnsiColor, Style};
use lbr_core::model::{Event, Sink};
use lbr_core::render::text::counted;
use lbr_core::symbols::Symbolizer;
use lbr_core::{Error, Result};

use super::{pipes, spool};

/// Tells the user something, in one line.
pub fn note(text: impl Display) {
    print("", Style::new(), text);
}

/// Says that the result is less than was asked for, in one line.
pub fn warning(text: impl Display) {
    print("warning: ", AnsiColor::Yellow.on_default().bold(), text);
}

/// Tells of missing and mismatched binaries. A system-wide recording from elsewhere may lack
/// hundreds.
pub fn symbol_warnings(symbols: &Symbolizer) {
    const MOST: usize = 5;
    let mut warnings = symbols.take_warnings();
    // A binary that differs from the one recorded matters more than one that is missing.
    warnings.sort_by_key(|text| !text.contains("was recorded"));
    for text in warnings.iter().take(MOST) {
        warning(text);
    }
    if warnings.len() > MOST {
        warning(format_args!(
            "and {} more like these",
            warnings.len() - MOST
        ));
    }
}

/// Tells what a stalled reader has missed, if anything.
pub fn dropped(count: u64, [one, many]: [&str; 2], output: &Path) {
    if count > 0 {
        let (what, output) = (counted(count, one, many), output.display());
        warning(format_args!(
            "{output} was not being read, so it lacks {what}; a file given to -o gets all"
        ));
    }
}

/// Waits until every reader has had its output, and tells of those that stalled. Call it before
/// exiting.
pub fn wait_for_readers() -> Result<()> {
    spool::drain(|output| {
        let output = output.display();
        warning(format_args!(
            "{output} was not being read, so its end is missing"
        ));
    })
}

/// One line of the log.
pub fn log(text: impl Display) {
    print("log: ", Style::new().dimmed(), text);
}

/// Prints the cause, and under it the remedy.
pub fn error(error: &Error) {
    print("error: ", AnsiColor::Red.on_default().bold(), error);
}

fn print(label: &str, style: Style, text: impl Display) {
    let text = text.to_string();
    let lines = text.lines().map(lbr_core::render::text::safe);
    // One write, so that the traced program's output does not land inside the line.
    let message = format!(
        "lbr: {style}{label}{style:#}{}\n",
        lines.collect::<Vec<_>>().join("\n     ")
    );
    let is_plain = anstream::AutoStream::choice(&std::io::stderr()) == anstream::ColorChoice::Never;
    let message = if is_plain {
        anstream::adapter::strip_str(&message).to_string()
    } else {
        message
    };

    let _ = match pipes::stderr() {
        Some(mut spool) => spool
            .write_all(message.as_bytes())
            .and_then(|()| spool.flush()),
        None if is_plain => std::io::stderr().write_all(message.as_bytes()),
        None => anstream::stderr().write_all(message.as_bytes()),
    };
}

/// Prints a stream's notes and warnings, and passes the rest on.
pub struct Messages<'a>(pub &'a mut dyn Sink);

impl Sink for Messages<'_> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Note(text) => note(text),
            Event::Warning(text) => warning(text),
            _ => return self.0.event(event),
        }
        Ok(())
    }
}
