//! A decimal number on a line of its own.
//!
//! To llvm-profgen it is how often the next sample occurred (`parseAggregatedCount` in its
//! `PerfReader.cpp`). But perf prints a pid or a period alone above a call chain, and a frame's
//! address may have no letter in it. Those are padded to a width and a count is not, though pasting
//! may have indented or trimmed any of them.

use super::entry::take_hex;

/// perf prints a pid as `%5d ` or `%7d `, and a period as `%10u ` (`builtin-script.c`).
const COLUMN_WIDTHS: [usize; 3] = [5, 7, 10];
/// It prints a frame as `\t%16x` (`evsel_fprintf.c`), which is this wide once the tab has become
/// spaces.
const FRAME_WIDTH: usize = 24;
/// A word that ends this far into its line was padded as an address is.
pub(super) const NARROWEST_ADDRESS_COLUMN: usize = 12;
/// As far as Markdown indents a block of code.
const PASTED_INDENT: usize = 4;
/// A sample is taken within about this many bytes of its newest branch.
const NEAR: u64 = 4096;

#[derive(Debug, Clone, Copy)]
pub(super) struct LoneNumber {
    /// `u64::MAX` if it is larger.
    pub(super) value: u64,
    /// What it means if it is an address.
    pub(super) as_hex: Option<u64>,
    pub(super) digits: usize,
    indent: usize,
    has_tab: bool,
    has_space_after: bool,
}

impl LoneNumber {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let word = line.trim_ascii();
        if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let indent = line.len() - line.trim_ascii_start().len();
        Some(Self {
            value: word.parse().unwrap_or(u64::MAX),
            as_hex: take_hex(&mut &*word),
            digits: word.len(),
            indent,
            has_tab: line[..indent].contains('\t'),
            has_space_after: line.ends_with(' '),
        })
    }

    fn width(self) -> usize {
        self.indent + self.digits
    }

    pub(super) fn is_padded_as_frame(self) -> bool {
        self.width() >= NARROWEST_ADDRESS_COLUMN && (self.has_tab || self.indent > PASTED_INDENT)
    }

    /// Whether it is as wide as a column of perf's.
    pub(super) fn fills_a_column(self) -> bool {
        self.width() >= COLUMN_WIDTHS[0]
    }

    /// Whether perf printed it as a column, given the line of the frame below it.
    pub(super) fn is_column_above_frame(self, frame: &str) -> bool {
        // What pasting did to both lines shows on the frame's.
        let indent = frame.len() - frame.trim_ascii_start().len();
        let word = frame.split_ascii_whitespace().next().unwrap_or_default();
        let margin = match frame[..indent].rfind('\t') {
            Some(tab) => tab,
            None if indent + word.len() < NARROWEST_ADDRESS_COLUMN => indent,
            None => (indent + word.len()).saturating_sub(FRAME_WIDTH),
        };
        let was_padded = self.indent > margin || self.has_space_after && !frame.ends_with(' ');
        was_padded && self.width() >= margin + COLUMN_WIDTHS[0]
    }

    /// The same, where the call chain is empty.
    pub(super) fn is_column_above_entries(self) -> bool {
        self.indent > 0 && self.has_space_after && COLUMN_WIDTHS.contains(&self.width())
    }

    /// Its value as an address, if that lies where a sample whose newest branch has these ends
    /// would be taken.
    pub(super) fn as_address_near(self, ends: [u64; 2]) -> Option<u64> {
        self.as_hex
            .filter(|&address| ends.iter().any(|end| end.abs_diff(address) < NEAR))
    }
}
