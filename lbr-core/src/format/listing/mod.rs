//! Kernel snapshots that other tools printed as text.
//!
//! Two forms are read. The kernel's selftests print the newest branch first, with decimal offsets:
//!
//! ```text
//! ID: 0 from x64_sys_call+5132 to __x64_sys_getpgid+0
//! ```
//!
//! retsnoop and bpfsnoop print the oldest first, with source positions that are not kept:
//!
//! ```text
//! [#19] check+0x1d  (kernel/bpf/arraymap.c:57:5)  ->  check+0x6f  (kernel/bpf/arraymap.c:62:10)
//! ```

use super::named::{FUNCTION_SIZE, NamedFunctions};
use crate::clean::{Entry, KernelCapture};
use crate::model::{
    Address, Branch, BranchKind, Engine, Event, Modules, RuntimeAddress, Sink, Snapshot,
};
use crate::{Error, ErrorKind, Result, clean};

/// The most entries in one snapshot. Hardware has 32, or on Arm 64.
const MOST_ENTRIES: usize = 1024;
/// The fewest characters in a word that is taken for a raw address.
const SHORTEST_RAW_ADDRESS: usize = 12;

/// Whether `line` is an entry of a listing.
pub(super) fn is_entry(line: &str) -> bool {
    ListingLine::parse(line).is_some()
}

/// Turns the lines of a listing into cleaned snapshots.
pub(super) struct ListingReader {
    modules: Modules,
    functions: NamedFunctions,
    /// The snapshot being read, in the order of the text.
    entries: Vec<Entry>,
    newest_first: bool,
    last_number: Option<u32>,
    /// bpfsnoop numbers only the first entry of each group, so there a missing number is no missing
    /// entry.
    last_was_numbered: bool,
    snapshots: u64,
}

impl ListingReader {
    pub(super) fn new(modules: &Modules) -> Self {
        Self {
            modules: modules.clone(),
            functions: NamedFunctions::new(modules, "[kernel]"),
            entries: Vec::new(),
            newest_first: true,
            last_number: None,
            last_was_numbered: false,
            snapshots: 0,
        }
    }

    /// Takes the next line, which is ignored unless it is an entry.
    pub(super) fn line(&mut self, text: &str, sink: &mut dyn Sink) -> Result<()> {
        let Some(line) = ListingLine::parse(text) else {
            if ListingLine::starts_like_one(text) {
                let hit = self.snapshots + 1;
                sink.event(Event::Warning(&format!(
                    "snapshot {hit} has an entry that is cut short or damaged; it is left out"
                )))?;
            }
            return Ok(());
        };

        // How far the numbering has moved on: 1 for the next entry, more where some are missing,
        // and less where it starts again for another snapshot.
        let step = self.last_number.zip(line.number).map(|(last, number)| {
            let step = i64::from(number) - i64::from(last);
            if line.newest_first { step } else { -step }
        });
        if step.is_some_and(|step| step <= 0) || line.newest_first != self.newest_first {
            self.send_snapshot(sink)?;
        }
        if self.entries.len() == MOST_ENTRIES {
            return Err(Error::new(
                ErrorKind::Format,
                format!("a snapshot has more than {MOST_ENTRIES} entries"),
            )
            .with_remedy("number the entries of each snapshot afresh"));
        }

        let mut branch = Branch::new(
            self.address(line.from),
            self.address(line.to),
            BranchKind::Unknown,
        );
        if step.is_some_and(|step| step > 1) && self.last_was_numbered {
            // A gap is marked on the newer of its two neighbours.
            match self.entries.last_mut() {
                Some(newer) if line.newest_first => newer.branch.gap_before = true,
                _ => branch.gap_before = true,
            }
        }
        self.entries.push(Entry::new(branch));
        self.newest_first = line.newest_first;
        self.last_number = line.number.or(self.last_number);
        self.last_was_numbered = line.number.is_some();
        Ok(())
    }

    /// Sends the last snapshot.
    pub(super) fn finish(mut self, sink: &mut dyn Sink) -> Result<()> {
        self.send_snapshot(sink)
    }

    fn send_snapshot(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let mut raw = std::mem::take(&mut self.entries);
        self.last_number = None;
        if raw.is_empty() {
            return Ok(());
        }
        if !self.newest_first {
            raw.reverse();
        }

        self.snapshots += 1;
        let mut snapshot = Snapshot::new(Engine::Hardware, self.snapshots);
        clean::doubt_stale_tail(&mut raw, &[]);
        clean::kernel_snapshot(
            &raw,
            &KernelCapture::default(),
            &self.modules,
            &mut snapshot,
        );
        if clean::overwritten(&snapshot) {
            sink.event(Event::Warning(&format!(
                "capture overwrote the whole history of snapshot {}: record fewer kinds of \
                 branch, or use a breakpoint",
                snapshot.hit
            )))?;
        }
        sink.event(Event::Snapshot(&snapshot))
    }

    fn address(&mut self, end: ListingEnd<'_>) -> Address {
        match end {
            ListingEnd::Bare(address) => Address::unmapped(RuntimeAddress(address)),
            ListingEnd::Named(name, offset) => self.functions.place(name, offset).into(),
        }
    }
}

/// One entry.
struct ListingLine<'a> {
    number: Option<u32>,
    newest_first: bool,
    from: ListingEnd<'a>,
    to: ListingEnd<'a>,
}

impl<'a> ListingLine<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim();
        match text.split_once("ID:") {
            Some((_, rest)) => Self::of_selftest(rest),
            None => Self::of_retsnoop(text),
        }
    }

    /// `NUMBER from SOURCE to TARGET`
    fn of_selftest(text: &'a str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let first_five = std::array::from_fn(|_| words.next().unwrap_or_default());
        let [number, "from", from, "to", to] = first_five else {
            return None;
        };
        Some(Self {
            number: Some(number.parse().ok()?),
            newest_first: true,
            from: ListingEnd::parse(from)?,
            to: ListingEnd::parse(to)?,
        })
    }

    /// `[#NUMBER] SOURCE -> TARGET`, of which the number may be left out.
    fn of_retsnoop(text: &'a str) -> Option<Self> {
        let (mut number, mut rest) = (None, text);
        if let Some(numbered) = text.strip_prefix("[#") {
            let (digits, after) = numbered.split_once(']')?;
            number = Some(digits.trim().parse().ok()?);
            rest = after;
        }
        let (from, to) = rest.split_once(" -> ")?;
        let (from, to) = (ListingEnd::in_column(from)?, ListingEnd::in_column(to)?);
        Some(Self {
            number,
            newest_first: false,
            from,
            to,
        })
    }

    fn starts_like_one(text: &str) -> bool {
        let text = text.trim_start();
        let rest = text.strip_prefix("ID: ").or(text.strip_prefix("[#"));
        rest.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    }
}

/// One end of a branch.
#[derive(Clone, Copy)]
enum ListingEnd<'a> {
    Named(&'a str, u64),
    Bare(u64),
}

impl<'a> ListingEnd<'a> {
    /// `name+12`, `name+0xc`, `name+0xc/0x40`, `0xffff...`, or a placeholder in angle brackets.
    fn parse(word: &'a str) -> Option<Self> {
        let number = |digits: &str| match digits.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok(),
            None => digits.parse().ok(),
        };
        if let Some((name, offset)) = word.rsplit_once('+') {
            let offset =
                number(offset.split('/').next()?).filter(|&offset| offset < FUNCTION_SIZE)?;
            return (!name.is_empty()).then_some(Self::Named(name, offset));
        }
        if word.starts_with('<') && word.ends_with('>') {
            return Some(Self::Named(word, 0));
        }
        if word.starts_with("0x") {
            return number(word).map(Self::Bare);
        }
        None
    }

    /// A column may start with the raw address, as `ffff... name+1` or `0xffff...:name+1`.
    fn in_column(column: &'a str) -> Option<Self> {
        let is_raw = |word: &str| {
            word.len() >= SHORTEST_RAW_ADDRESS
                && word
                    .trim_start_matches("0x")
                    .bytes()
                    .all(|byte| byte.is_ascii_hexdigit())
        };
        let mut words = column.split_whitespace();
        let first = words.next()?;
        match first.split_once(':') {
            Some((raw, name)) if is_raw(raw) => {
                Self::parse(if name.is_empty() { words.next()? } else { name })
            }
            None if is_raw(first) => words
                .next()
                .and_then(Self::parse)
                .or_else(|| Self::parse(first)),
            _ => Self::parse(first),
        }
    }
}

#[cfg(test)]
mod tests;
