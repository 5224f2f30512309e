//! Turns the lines of `perf script` into samples.

use std::path::PathBuf;
use std::sync::Arc;

use super::entry::{self, End, Flags, PlainEntries, Spot, TextEntry};
use super::lines::Line;
use super::places::Places;
use super::prefix::Prefix;
use super::side_band::SideBand;
use crate::Result;
use crate::clean::{self, Entry};
use crate::format::perf::Mmap;
use crate::model::{Address, Event, Modules, RemovalReason, Sample, Sink};

/// Lines are joined into one sample only up to this many entries, and a call chain is cut here.
const MOST_JOINED: usize = 1024;

pub(super) struct Script {
    places: Places,
    /// The sample being read. It is held back, since the next line may go on with it.
    sample: Sample,
    raw: Vec<Entry>,
    frames: Vec<Address>,
    held: Held,
    /// How many fields a whole entry has.
    fields: u8,
    has_branches: bool,
    has_full_lines: bool,
    looks_like_perf: bool,
    damaged_lines: u64,
    /// The number and offset of the first of them.
    first_damage: (u64, u64),
}

#[derive(Clone, Copy, PartialEq)]
enum Held {
    Nothing,
    /// Columns or a call chain, whose entries come on a later line.
    Header,
    /// Columns and entries. A line with no columns is the rest of it, wrapped.
    WithColumns,
    /// One entry a line, as in a book.
    Column,
    Whole,
}

impl Script {
    pub(super) fn new(modules: &Modules, programs: &[PathBuf]) -> Self {
        Self {
            places: Places::new(modules, programs),
            sample: Sample::default(),
            raw: Vec::new(),
            frames: Vec::new(),
            held: Held::Nothing,
            fields: 0,
            has_branches: false,
            has_full_lines: false,
            looks_like_perf: false,
            damaged_lines: 0,
            first_damage: (0, 0),
        }
    }

    pub(super) fn has_branches(&self) -> bool {
        self.has_branches
    }

    pub(super) fn looks_like_perf(&self) -> bool {
        self.looks_like_perf
    }

    /// Takes the next line. True if it held branches or mappings.
    pub(super) fn take(&mut self, line: &Line<'_>, sink: &mut dyn Sink) -> Result<bool> {
        let text = line.text.trim_ascii_start();
        if text.is_empty() {
            return Ok(false);
        } else if ["//", "; ", "# "].iter().any(|comment| text.starts_with(comment)) {
            return self.take_comment(text, sink).map(|()| false);
        }
        let is_whole = if let Some(start) = entry::find_numeric(line.text) {
            self.take_numeric(line.text, start, sink)?
        } else if let Some(record) = SideBand::parse(text) {
            return self.take_side_band(record, sink).map(|()| true);
        } else if entry::has_flags(text) {
            self.take_symbolic(line.text, sink)?
        } else {
            return self.take_other(line.text, sink).map(|()| false);
        };
        if !is_whole {
            self.damaged_lines += 1;
            if self.damaged_lines == 1 {
                self.first_damage = (line.number, line.offset);
            }
        }
        Ok(self.has_branches)
    }

    pub(super) fn finish(mut self, name: &str, sink: &mut dyn Sink) -> Result<()> {
        self.send(sink)?;
        let (line, offset) = self.first_damage;
        let others = match self.damaged_lines {
            0 => return Ok(()),
            1 => String::new(),
            lines => format!(", and on {} more", crate::text::counted(lines - 1, "line", "lines")),
        };
        let what = "an entry is malformed or cut short, so the rest of the line is left out";
        sink.event(Event::Warning(&format!(
            "{name} is damaged on line {line} (byte {offset}){others}: {what}"
        )))
    }

    fn take_side_band(&mut self, record: SideBand<'_>, sink: &mut dyn Sink) -> Result<()> {
        self.looks_like_perf = true;
        self.send(sink)?;
        match record {
            SideBand::Mmap(mmap, build_id) => {
                self.places.mmap(Mmap { build_id: build_id.as_deref(), ..mmap })
            }
            SideBand::Fork { child, parent } => self.places.fork(child, parent),
            SideBand::Lost(count) => sink.event(Event::Lost(count))?,
            SideBand::Other => {}
        }
        Ok(())
    }

    /// A frame of a call chain, the columns above a call chain, or prose.
    fn take_other(&mut self, line: &str, sink: &mut dyn Sink) -> Result<()> {
        let mut rest = line.trim_ascii();
        let width = line.trim_ascii_end().len() - rest.len() + rest.find(' ').unwrap_or(rest.len());
        let frame =
            entry::take_hex(&mut rest).filter(|_| width >= 12 && (rest.is_empty() || rest.starts_with(' ')));
        let prefix = Prefix::parse(line);
        if let Some(frame) = frame.filter(|_| prefix.time_ns.is_none() && prefix.event.is_none()) {
            if self.held != Held::Header {
                self.start(&Prefix::default(), Held::Header, sink)?;
            }
            let dso = rest.strip_suffix(')').and_then(|rest| Some(rest.rsplit_once(" (")?.1));
            if dso != Some("inlined") && self.frames.len() < MOST_JOINED {
                self.frames.push(self.places.frame(frame, dso));
            }
        } else if prefix.is_header() {
            self.looks_like_perf |= prefix.time_ns.is_some();
            self.start(&prefix, Held::Header, sink)?;
        }
        Ok(())
    }

    /// False if the line is damaged.
    fn take_numeric(&mut self, line: &str, start: usize, sink: &mut dyn Sink) -> Result<bool> {
        let (columns, mut rest) = line.split_at(start);
        let mut after = rest;
        let is_single =
            entry::take_numeric(&mut after).is_none() || !after.trim_ascii_start().starts_with("0x");
        self.open(&Prefix::parse(columns), is_single, sink)?;
        let (mut sets_shape, mut plain) = (!is_single, PlainEntries::new());
        while let Some((from, to, flags, after)) = plain.split(rest.as_bytes()) {
            if !self.is_whole(flags, std::mem::take(&mut sets_shape)) {
                return Ok(false);
            }
            self.raw.push(flags.entry(self.places.address(from), self.places.address(to)));
            rest = &rest[rest.len() - after.trim_ascii_start().len()..];
        }
        after = rest;
        while let Some(entry) = entry::take_numeric(&mut after) {
            if !self.push(entry, std::mem::take(&mut sets_shape)) {
                return Ok(false);
            }
            after = after.trim_ascii_start();
            rest = after;
        }
        // Other columns may follow, such as `brstacksym` or `insn:`.
        Ok(!rest.starts_with('0') && (!entry::has_flags(rest) || entry::find_numeric(rest).is_none()))
    }

    fn take_symbolic(&mut self, line: &str, sink: &mut dyn Sink) -> Result<bool> {
        let mut rest = line;
        let mut entries = Vec::new();
        while let Some(entry) = entry::take_symbolic(&mut rest) {
            entries.push(entry);
            rest = rest.trim_ascii_start();
        }
        let Some(first) = entries.first() else { return Ok(false) };
        let (columns, spot) = match first.from.spot {
            Spot::Named(text, offset) => split_first_source(text, offset, &entries),
            other => ("", other),
        };
        entries[0].from.spot = spot;
        self.open(&Prefix { ip: None, ..Prefix::parse(columns) }, entries.len() == 1, sink)?;
        let all_whole = entries
            .iter()
            .enumerate()
            .all(|(index, &entry)| self.push(entry, index == 0 && entries.len() > 1));
        Ok(all_whole && !rest.contains('/') && !rest.contains('+'))
    }

    /// Decides whether a line's entries go on with the sample that is held, or start another.
    fn open(&mut self, prefix: &Prefix<'_>, is_single: bool, sink: &mut dyn Sink) -> Result<()> {
        let has_columns = Prefix { rest: "", ..*prefix } != Prefix::default();
        self.has_full_lines |= !is_single;
        let alone = if self.has_full_lines { Held::Whole } else { Held::Column };
        match self.held {
            _ if has_columns => self.start(prefix, Held::WithColumns, sink)?,
            Held::Header => self.held = Held::Whole,
            Held::WithColumns if self.raw.len() < MOST_JOINED => {}
            Held::Column if alone == Held::Column && self.raw.len() < MOST_JOINED => {}
            _ => self.start(prefix, alone, sink)?,
        }
        Ok(())
    }

    fn start(&mut self, prefix: &Prefix<'_>, held: Held, sink: &mut dyn Sink) -> Result<()> {
        fn update(name: &mut Option<Arc<str>>, text: Option<&str>) {
            if name.as_deref() != text {
                *name = text.map(Arc::from);
            }
        }
        self.send(sink)?;
        self.held = held;
        let sample = &mut self.sample;
        update(&mut sample.comm, prefix.comm);
        update(&mut sample.event, prefix.event);
        (sample.cpu, sample.time_ns) = (prefix.cpu, prefix.time_ns);
        sample.thread = self.places.enter(prefix.pid, prefix.tid);
        sample.ip = prefix.ip.map(|ip| self.places.address(ip));
        Ok(())
    }

    /// False if an entry with these flags was cut short. One that another follows `sets_shape` for the rest.
    #[inline]
    fn is_whole(&mut self, flags: Flags, sets_shape: bool) -> bool {
        if sets_shape || !self.has_branches {
            (self.fields, self.has_branches) = (flags.fields.min(4), true);
        }
        flags.fields >= self.fields
    }

    /// False if the entry was cut short.
    fn push(&mut self, TextEntry { from, to, flags }: TextEntry<'_>, sets_shape: bool) -> bool {
        let is_whole = self.is_whole(flags, sets_shape);
        if is_whole {
            let mut entry = flags.entry(self.places.end(from), self.places.end(to));
            // All code without a name shares one place, within which nothing ran straight.
            entry.branch.gap_before = from.spot == Spot::Unknown;
            self.raw.push(entry);
        }
        is_whole
    }

    /// Entries in a comment are not part of the recording, but are counted.
    fn take_comment(&mut self, text: &str, sink: &mut dyn Sink) -> Result<()> {
        if let Some(start) =
            entry::find_numeric(text).filter(|&start| text[2..start.max(2)].trim().is_empty())
        {
            self.send(sink)?;
            self.take_numeric(&text[start..], 0, sink)?;
            self.raw.iter_mut().for_each(|entry| entry.removal = Some(RemovalReason::Comment));
            self.send(sink)?;
        }
        Ok(())
    }

    fn send(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let held = std::mem::replace(&mut self.held, Held::Nothing);
        if !self.raw.is_empty() {
            if held == Held::Column && is_oldest_first(&self.raw) {
                self.raw.reverse();
            }
            self.sample.stack = (!self.frames.is_empty()).then(|| self.frames[..].into());
            self.sample.ip = self.sample.ip.or(self.frames.first().copied());
            clean::sample(&self.raw, &mut self.sample);
            sink.event(Event::Sample(&self.sample))?;
        }
        self.raw.clear();
        self.frames.clear();
        Ok(())
    }
}

/// People who write one entry a line often turn the order round. Code runs forwards, which shows whether they did.
fn is_oldest_first(entries: &[Entry]) -> bool {
    let leads_to = |a: &Entry, b: &Entry| u64::from(b.branch.from).wrapping_sub(a.branch.to.into()) < 4096;
    let pairs = || entries.windows(2);
    pairs().filter(|pair| leads_to(&pair[0], &pair[1])).count()
        > pairs().filter(|pair| leads_to(&pair[1], &pair[0])).count()
}

/// perf puts no space between the last column and the first name of `brstacksym`. Gives the columns and the source.
fn split_first_source<'a>(text: &'a str, offset: u64, entries: &[TextEntry<'a>]) -> (&'a str, Spot<'a>) {
    if let Some(columns) = entry::before_unknown(text) {
        return (columns, Spot::Unknown);
    }
    let name_of = |end: End<'a>| if let Spot::Named(name, _) = end.spot { Some(name) } else { None };
    let ends_text = |name: &&str| text.ends_with(name);
    // Code ran straight from the target of the entry before, so that is nearly always the function.
    let before = entries.get(1).and_then(|entry| name_of(entry.to)).filter(ends_text);
    let names = entries.iter().flat_map(|entry| [entry.from, entry.to]).skip(1).filter_map(name_of);
    let name = before.or_else(|| names.filter(ends_text).max_by_key(|name| name.len()));
    let prefix = Prefix::parse(text);
    match name {
        Some(name) => (&text[..text.len() - name.len()], Spot::Named(name, offset)),
        None if prefix.ip.is_some()
            || text.starts_with("  ") && prefix.rest.starts_with(|first: char| first.is_ascii_digit()) =>
        {
            (text, Spot::Unknown)
        }
        None => (&text[..text.len() - prefix.rest.len()], Spot::Named(prefix.rest, offset)),
    }
}
