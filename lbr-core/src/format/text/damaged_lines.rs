//! Counts the lines that could not be read, for one warning about them all.

use crate::Result;
use crate::base::counted;
use crate::model::{Event, Sink};

/// What to say of lines that would be read in a file of their own.
pub(super) const OTHER_FORM: &str = "branches in another form are left out; give each form a \
    file of its own, and join them with `lbr merge`";

#[derive(Default)]
pub(super) struct DamagedLines {
    count: u64,
    /// The number and offset of the first of them.
    first: (u64, u64),
}

impl DamagedLines {
    pub(super) fn add(&mut self, number: u64, offset: u64) {
        if self.count == 0 {
            self.first = (number, offset);
        }
        self.count += 1;
    }

    /// Warns, if there were any. `what` says what is wrong with them and what follows.
    pub(super) fn report(&self, name: &str, what: &str, sink: &mut dyn Sink) -> Result<()> {
        let (line, offset) = self.first;
        let others = match self.count {
            0 => return Ok(()),
            1 => String::new(),
            lines => format!(", and on {}", counted(lines - 1, "more line", "more lines")),
        };
        sink.event(Event::Warning(&format!(
            "{name} is damaged on line {line} (byte {offset}){others}: {what}"
        )))
    }
}
