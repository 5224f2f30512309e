//! Turns the lines of `perf script` into samples, with what llvm-profgen adds to them: repeat
//! counts and build ids.
//!
//! One sample may take one line or many, and nothing marks its end:
//!
//! ```text
//! 3                                  a repeat count, from llvm-profgen
//! app 77 5.000060: cycles:u:         columns
//!           401136 main (/bin/app)   a call chain, one frame a line
//!  0x401130/0x401136/P/-/-/3 ...     the entries, newest first
//! ```
//!
//! So a sample is held back until a line starts another. [`UnfinishedSample`] says what it has so
//! far, and `open` decides from that whether a line of entries goes on with it.

use std::sync::Arc;

use super::damaged_lines::{DamagedLines, OTHER_FORM};
use super::entry::{PlainEntries, TextEnd, TextEntry, TextFlags, TextSpot};
use super::lone_number::{LoneNumber, NARROWEST_ADDRESS_COLUMN};
use super::places::TextPlaces;
use super::prefix::SamplePrefix;
use super::side_band::SideBand;
use super::{dump, entry, totals};
use crate::base::counted;
use crate::base::lines::InputLine;
use crate::clean::Entry;
use crate::format::listing;
use crate::model::{Address, Event, RemovalReason, Sample, Sink};
use crate::{Result, clean};

/// Lines are joined into one sample only up to this many entries, and a call chain is cut here.
const MOST_JOINED: usize = 1024;
/// The digits of 0x1000, below which no code lies.
const SHORTEST_ADDRESS: usize = 4;
/// A count with this many digits is too unlikely to be, by chance, the address at which its sample
/// was taken.
const SHORTEST_SURE_ADDRESS: usize = 6;
/// An address that has lost a hex digit is about a 16th of its neighbours. Half that is the test.
const CUT_ADDRESS_RATIO: u64 = 8;
/// A straight run between two branches is seldom longer.
const USUAL_RUN: u64 = 4096;

pub(super) struct ScriptReader {
    places: TextPlaces,
    /// The sample being read. It is held back, since the next line may go on with it.
    sample: Sample,
    raw: Vec<Entry>,
    frames: Vec<Address>,
    held: UnfinishedSample,
    /// How many fields a whole entry has.
    fields: u8,
    has_branches: bool,
    /// Some line has had several entries, so a line with one is a sample of its own.
    has_full_lines: bool,
    looks_like_perf: bool,
    /// A number that stood alone on the last line. The next line shows what it is.
    pending: Option<LoneNumber>,
    /// The repeat count of the sample that is held.
    count: Option<LoneNumber>,
    /// That sample's frames or instruction pointer are padded, so its count is no frame that lost
    /// its padding.
    is_padded: bool,
    /// How many stacks had a repeat count, and the sum of those.
    counted_stacks: u64,
    counted_samples: u64,
    damage: DamagedLines,
    /// Branches in another form of text.
    foreign: DamagedLines,
}

/// What has been read of the sample that is held.
#[derive(Clone, Copy, PartialEq)]
enum UnfinishedSample {
    Nothing,
    /// Columns or a call chain, whose entries come on a later line.
    Header,
    /// Columns and entries. A line with no columns is the rest of it, wrapped.
    WithColumns,
    /// One entry a line, as in a book.
    Column,
    /// No later line can belong to it.
    Whole,
}

impl ScriptReader {
    pub(super) fn new(places: TextPlaces) -> Self {
        Self {
            places,
            sample: Sample::default(),
            raw: Vec::new(),
            frames: Vec::new(),
            held: UnfinishedSample::Nothing,
            fields: 0,
            has_branches: false,
            has_full_lines: false,
            looks_like_perf: false,
            pending: None,
            count: None,
            is_padded: false,
            counted_stacks: 0,
            counted_samples: 0,
            damage: DamagedLines::default(),
            foreign: DamagedLines::default(),
        }
    }

    pub(super) fn places(&mut self) -> &mut TextPlaces {
        &mut self.places
    }

    pub(super) fn has_branches(&self) -> bool {
        self.has_branches
    }

    pub(super) fn looks_like_perf(&self) -> bool {
        self.looks_like_perf
    }

    /// Takes the next line. True if it held branches or mappings.
    pub(super) fn take(&mut self, line: &InputLine<'_>, sink: &mut dyn Sink) -> Result<bool> {
        let text = line.text.trim_ascii_start();
        if text.is_empty() {
            return Ok(false);
        }
        if ["//", "; ", "# "].iter().any(|mark| text.starts_with(mark)) {
            self.take_comment(text, sink)?;
            return Ok(false);
        }

        let mut is_whole;
        if let Some(start) = entry::find_numeric(line.text) {
            is_whole = self.take_numeric(line.text, start, sink)?;
            if is_whole && line.is_unfinished && self.ends_in_cut_address() {
                self.raw.pop();
                is_whole = false;
            }
        } else if let Some(record) = SideBand::parse(text) {
            self.take_side_band(record, line, sink)?;
            return Ok(true);
        } else if entry::has_flags(text) {
            is_whole = self.take_symbolic(line.text, sink)?;
        } else {
            self.take_other(line, sink)?;
            return Ok(false);
        }
        if !is_whole {
            self.damage.add(line.number, line.offset);
        }
        Ok(self.has_branches)
    }

    pub(super) fn finish(mut self, name: &str, sink: &mut dyn Sink) -> Result<()> {
        self.send(sink)?;
        if self.counted_stacks > 0 {
            let stacks = counted(self.counted_stacks, "stack", "stacks");
            let samples = counted(self.counted_samples, "sample", "samples");
            sink.event(Event::Note(&format!(
                "{name} has repeat counts, which make {samples} of {stacks}"
            )))?;
        }
        self.places.finish(name, sink)?;
        self.foreign.report(name, OTHER_FORM, sink)?;
        let what =
            "an entry or a mapping is malformed or cut short, so the rest of the line is left out";
        self.damage.report(name, what, sink)
    }

    fn take_side_band(
        &mut self,
        record: SideBand<'_>,
        line: &InputLine<'_>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        self.looks_like_perf = true;
        self.send(sink)?;
        match record {
            SideBand::Lost(count) => sink.event(Event::Lost(count))?,
            SideBand::Damaged => self.damage.add(line.number, line.offset),
            record => self.places.follow(record),
        }
        Ok(())
    }

    /// A repeat count, a frame of a call chain, the columns above a call chain, or prose.
    fn take_other(&mut self, whole: &InputLine<'_>, sink: &mut dyn Sink) -> Result<()> {
        let line = whole.text;
        if let Some(number) = LoneNumber::parse(line) {
            // In a chain whose frames have lost their padding, only the first number can be a
            // count.
            let in_bare_chain =
                self.held == UnfinishedSample::Header && !self.frames.is_empty() && !self.is_padded;
            let follows_another = in_bare_chain || self.pending.is_some();
            let is_frame = number.is_padded_as_frame()
                || (follows_another && number.digits >= SHORTEST_ADDRESS);
            match number.as_hex.filter(|_| is_frame) {
                Some(address) => self.take_frame(line, (None, address), None, sink)?,
                None => self.pending = Some(number),
            }
            return Ok(());
        }

        let prefix = SamplePrefix::parse(line);
        let has_time_or_event = prefix.time_ns.is_some() || prefix.event.is_some();
        if !has_time_or_event && let Some((frame, dso)) = parse_frame(line) {
            self.take_frame(line, frame, dso, sink)?;
        } else if prefix.is_header() {
            self.looks_like_perf |= prefix.time_ns.is_some();
            self.start(&prefix, UnfinishedSample::Header, sink)?;
        } else {
            // A number that prose follows is part of the prose.
            self.pending = None;
            if self.has_branches
                && (dump::is_entry(line) || totals::is_row(line) || listing::is_entry(line))
            {
                self.foreign.add(whole.number, whole.offset);
            }
        }
        Ok(())
    }

    fn take_frame(
        &mut self,
        line: &str,
        (build_id, address): FrameAddress<'_>,
        dso: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if self.held != UnfinishedSample::Header || self.pending.is_some() {
            let column = self.take_pending_column(|number| number.is_column_above_frame(line));
            self.start(&column.unwrap_or_default(), UnfinishedSample::Header, sink)?;
        }
        self.is_padded |= is_padded(line) && line.starts_with([' ', '\t']);
        if dso != Some("inlined") && self.frames.len() < MOST_JOINED {
            self.frames.push(match build_id {
                Some(_) => self.places.address_in(build_id, address),
                None => self.places.frame(address, dso),
            });
        }
        Ok(())
    }

    /// Takes the pending number, if it is perf's column for the process and no repeat count.
    fn take_pending_column(
        &mut self,
        is_column: impl Fn(LoneNumber) -> bool,
    ) -> Option<SamplePrefix<'static>> {
        let number = self.pending?;
        let pid = u32::try_from(number.value).ok()?;
        if is_column(number) || (number.fills_a_column() && self.places.knows(pid)) {
            self.pending = None;
            return Some(SamplePrefix {
                pid: Some(pid),
                ..SamplePrefix::default()
            });
        }
        None
    }

    /// Entries with no flags do not show where they end. If the text ends in a target that is far
    /// smaller than every other address of its sample, that has lost digits.
    fn ends_in_cut_address(&self) -> bool {
        let Some((last, others)) = self.raw.split_last().filter(|_| self.fields == 0) else {
            return false;
        };
        let others = others
            .iter()
            .flat_map(|entry| [entry.branch.from, entry.branch.to]);
        others
            .chain([last.branch.from])
            .all(|other| u64::from(last.branch.to) < u64::from(other) / CUT_ADDRESS_RATIO)
    }

    /// False if the line is damaged.
    fn take_numeric(&mut self, line: &str, start: usize, sink: &mut dyn Sink) -> Result<bool> {
        let (columns, mut rest) = line.split_at(start);

        // A look at the first entry helps to tell what the columns are.
        let mut after = rest;
        let newest = entry::take_numeric(&mut after);
        let is_single = newest.is_none() || !entry::starts_numeric(after.trim_ascii_start());
        let mut prefix = SamplePrefix::parse(columns);
        if let (Some(_), Some(newest)) = (prefix.pid, newest)
            && let (TextSpot::Number(from), TextSpot::Number(to)) =
                (newest.from.spot, newest.to.spot)
            && let Some(number) =
                LoneNumber::parse(columns).filter(|number| number.digits >= SHORTEST_ADDRESS)
            && let Some(ip) = number.as_address_near([from, to])
        {
            // An address that has no letter and has lost its padding looks like a pid.
            prefix = SamplePrefix {
                ip: Some(ip),
                ..SamplePrefix::default()
            };
        }
        self.open(&prefix, is_single, sink)?;

        // The fast way takes entries for as long as they are plain, and the general way any others.
        let mut sets_shape = !is_single;
        let mut plain = PlainEntries::new();
        while let Some((from, to, flags, after)) = plain.split(rest.as_bytes()) {
            if !self.is_whole(flags, std::mem::take(&mut sets_shape)) {
                return Ok(false);
            }
            self.raw
                .push(flags.entry(self.places.address(from), self.places.address(to)));
            rest = &rest[rest.len() - after.trim_ascii_start().len()..];
        }
        after = rest;
        let mut has_build_ids = false;
        while let Some(entry) = entry::take_numeric(&mut after) {
            has_build_ids |= matches!(entry.from.spot, TextSpot::InBuild(..));
            if !self.push(entry, std::mem::take(&mut sets_shape)) {
                return Ok(false);
            }
            after = after.trim_ascii_start();
            rest = after;
        }

        if has_build_ids {
            return Ok(rest.is_empty());
        }
        // Other columns may follow, such as `brstacksym` or `insn:`.
        Ok(!rest.starts_with('0')
            && (!entry::has_flags(rest) || entry::find_numeric(rest).is_none()))
    }

    fn take_symbolic(&mut self, line: &str, sink: &mut dyn Sink) -> Result<bool> {
        let mut rest = line;
        let mut entries = Vec::new();
        while let Some(entry) = entry::take_symbolic(&mut rest) {
            entries.push(entry);
            rest = rest.trim_ascii_start();
        }
        let Some(first) = entries.first() else {
            return Ok(false);
        };
        let (columns, spot) = match first.from.spot {
            TextSpot::Named(text, offset) => split_first_source(text, offset, &entries),
            other => ("", other),
        };
        entries[0].from.spot = spot;

        let prefix = SamplePrefix {
            ip: None,
            ..SamplePrefix::parse(columns)
        };
        let is_single = entries.len() == 1;
        self.open(&prefix, is_single, sink)?;
        for (index, entry) in entries.into_iter().enumerate() {
            if !self.push(entry, index == 0 && !is_single) {
                return Ok(false);
            }
        }
        // What is left must not be part of an entry.
        Ok(!rest.contains(['/', '+']))
    }

    /// Decides whether a line's entries go on with the sample that is held, or start another.
    fn open(
        &mut self,
        prefix: &SamplePrefix<'_>,
        is_single: bool,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let has_columns = SamplePrefix {
            rest: "",
            ..*prefix
        } != SamplePrefix::default();
        self.has_full_lines |= !is_single;
        let alone = if self.has_full_lines {
            UnfinishedSample::Whole
        } else {
            UnfinishedSample::Column
        };
        if let Some(column) = self.take_pending_column(LoneNumber::is_column_above_entries) {
            self.start(&column, UnfinishedSample::Header, sink)?;
        }

        // An arm that calls `start` begins another sample; the others go on with the one held.
        match self.held {
            _ if has_columns => self.start(prefix, UnfinishedSample::WithColumns, sink)?,
            _ if self.pending.is_some() => self.start(prefix, UnfinishedSample::Whole, sink)?,
            UnfinishedSample::Header => self.held = UnfinishedSample::Whole,
            UnfinishedSample::WithColumns if self.raw.len() < MOST_JOINED => {}
            UnfinishedSample::Column
                if alone == UnfinishedSample::Column && self.raw.len() < MOST_JOINED => {}
            _ => self.start(prefix, alone, sink)?,
        }
        Ok(())
    }

    /// Sends the sample that is held, and begins the next.
    fn start(
        &mut self,
        prefix: &SamplePrefix<'_>,
        held: UnfinishedSample,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        fn update(name: &mut Option<Arc<str>>, text: Option<&str>) {
            if name.as_deref() != text {
                *name = text.map(Arc::from);
            }
        }
        self.send(sink)?;
        self.held = held;
        self.count = self.pending.take();
        self.is_padded = prefix.ip.is_some();

        let sample = &mut self.sample;
        update(&mut sample.comm, prefix.comm);
        update(&mut sample.event, prefix.event);
        sample.cpu = prefix.cpu;
        sample.time_ns = prefix.time_ns;
        sample.thread = self.places.enter(prefix.pid, prefix.tid);
        sample.ip = prefix
            .ip
            .map(|ip| self.places.address_in(prefix.ip_build_id, ip));
        Ok(())
    }

    /// False if an entry has fewer fields than the others, and so was cut short.
    ///
    /// An entry that another follows is surely whole. It `sets_shape`: the rest are measured by it.
    #[inline]
    fn is_whole(&mut self, flags: TextFlags, sets_shape: bool) -> bool {
        if sets_shape || !self.has_branches {
            self.fields = flags.fields.min(entry::FIELDS_UP_TO_CYCLES);
            self.has_branches = true;
        }
        flags.fields >= self.fields
    }

    /// False if the entry was cut short.
    fn push(&mut self, TextEntry { from, to, flags }: TextEntry<'_>, sets_shape: bool) -> bool {
        let is_whole = self.is_whole(flags, sets_shape);
        if is_whole {
            let mut entry = flags.entry(self.places.end(from), self.places.end(to));
            // All code without a name shares one place, within which nothing ran straight.
            entry.branch.gap_before = from.spot == TextSpot::Unknown;
            self.raw.push(entry);
        }
        is_whole
    }

    /// Entries in a comment are not part of the recording, but are counted.
    fn take_comment(&mut self, text: &str, sink: &mut dyn Sink) -> Result<()> {
        const MARK_LENGTH: usize = 2;
        let Some(start) = entry::find_numeric(text) else {
            return Ok(());
        };
        let before = &text[MARK_LENGTH..start.max(MARK_LENGTH)];
        if !before.trim().is_empty() {
            return Ok(());
        }

        self.send(sink)?;
        // A repeat count above the comment is for the sample below it.
        let pending = self.pending.take();
        self.take_numeric(&text[start..], 0, sink)?;
        self.pending = pending;
        for entry in &mut self.raw {
            entry.removal = Some(RemovalReason::Comment);
        }
        self.send(sink)
    }

    fn send(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let held = std::mem::replace(&mut self.held, UnfinishedSample::Nothing);
        if !self.raw.is_empty() {
            if held == UnfinishedSample::Column && is_oldest_first(&self.raw) {
                self.raw.reverse();
            }
            let times = self.settle_count();
            self.sample.repeats = times.saturating_sub(1);
            self.sample.stack = (!self.frames.is_empty()).then(|| self.frames[..].into());
            self.sample.ip = self.sample.ip.or(self.frames.first().copied());
            clean::sample(&self.raw, &mut self.sample);
            if times > 0 {
                sink.event(Event::Sample(&self.sample))?;
            }
        }
        self.raw.clear();
        self.frames.clear();
        Ok(())
    }

    /// How many samples the one that is held stands for. What seemed its count may turn out to be
    /// its first frame.
    fn settle_count(&mut self) -> u64 {
        let Some(count) = self.count.take() else {
            return 1;
        };
        let newest = self.raw[0].branch;
        if !self.is_padded
            && count.digits >= SHORTEST_SURE_ADDRESS
            && let Some(leaf) = count.as_address_near([newest.from.into(), newest.to.into()])
        {
            self.frames.insert(0, self.places.address(leaf));
            return 1;
        }
        self.counted_stacks += 1;
        self.counted_samples = self.counted_samples.saturating_add(count.value);
        count.value
    }
}

/// A frame's address, with the build id before it.
type FrameAddress<'a> = (Option<&'a str>, u64);

/// `ADDRESS [SYMBOL] [(DSO)]`. To be told from prose, the address must be padded or stand alone.
fn parse_frame(line: &str) -> Option<(FrameAddress<'_>, Option<&str>)> {
    let mut rest = line.trim_ascii();
    let stands_alone = !rest.contains(' ')
        && rest.len() >= SHORTEST_ADDRESS
        && rest.contains(|c: char| c.is_ascii_digit());
    let address = entry::take_frame(&mut rest)?;
    let is_whole_word = rest.is_empty() || rest.starts_with(' ');
    if !is_whole_word || !(stands_alone || is_padded(line)) {
        return None;
    }
    let in_brackets = rest
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once(" ("));
    Some((address, in_brackets.map(|(_, dso)| dso)))
}

/// Whether a line's first word ends as far in as a frame's address does.
fn is_padded(line: &str) -> bool {
    let text = line.trim_ascii();
    line.trim_ascii_end().len() - text.len() + text.find(' ').unwrap_or(text.len())
        >= NARROWEST_ADDRESS_COLUMN
}

/// People who write one entry a line often turn the order round. Code runs forwards, which shows
/// whether they did.
fn is_oldest_first(entries: &[Entry]) -> bool {
    let leads_to = |a: &Entry, b: &Entry| {
        u64::from(b.branch.from).wrapping_sub(a.branch.to.into()) < USUAL_RUN
    };
    let pairs = || entries.windows(2);
    pairs().filter(|pair| leads_to(&pair[0], &pair[1])).count()
        > pairs().filter(|pair| leads_to(&pair[1], &pair[0])).count()
}

/// perf puts no space between the last column and the first name of `brstacksym`. Gives the columns
/// and the source.
fn split_first_source<'a>(
    text: &'a str,
    offset: u64,
    entries: &[TextEntry<'a>],
) -> (&'a str, TextSpot<'a>) {
    if let Some(columns) = entry::before_unknown(text) {
        return (columns, TextSpot::Unknown);
    }
    let name_of = |end: TextEnd<'a>| {
        if let TextSpot::Named(name, _) = end.spot {
            Some(name)
        } else {
            None
        }
    };
    let ends_text = |name: &&str| text.ends_with(name);
    // Code ran straight from the target of the entry before, so that is nearly always the function.
    let before = entries
        .get(1)
        .and_then(|entry| name_of(entry.to))
        .filter(ends_text);
    let names = entries
        .iter()
        .flat_map(|entry| [entry.from, entry.to])
        .skip(1)
        .filter_map(name_of);
    let name = before.or_else(|| names.filter(ends_text).max_by_key(|name| name.len()));
    if let Some(name) = name {
        let columns = &text[..text.len() - name.len()];
        return (columns, TextSpot::Named(name, offset));
    }

    // Failing that, the name is what follows the columns. But after an instruction pointer there is
    // no telling where its symbol ends and the name starts.
    let prefix = SamplePrefix::parse(text);
    let is_glued_to_ip = text.starts_with("  ")
        && prefix
            .rest
            .starts_with(|first: char| first.is_ascii_digit());
    if prefix.ip.is_some() || is_glued_to_ip {
        return (text, TextSpot::Unknown);
    }
    let columns = &text[..text.len() - prefix.rest.len()];
    (columns, TextSpot::Named(prefix.rest, offset))
}
