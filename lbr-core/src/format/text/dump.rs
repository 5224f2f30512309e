//! Turns the lines of `perf report -D` and `perf script -D` into samples.
//!
//! The layouts are those of `dump_sample` and `branch_stack__printf` in perf's `util/session.c`:
//!
//! ```text
//! .  0000:  09 00 00 00 02 00 70 00 01 00 00 00 00 00 00 00  ......p.........
//! 3 5250000000 0x150 [0x70]: PERF_RECORD_SAMPLE(IP, 0x2): 7/8: 0x401017 period: 1 addr: 0
//! ... branch stack: nr:1
//! .....  0: 0000000000401005 -> 0000000000401017 12 cycles  P   0 CALL
//!  ... thread: app:8
//! ```
//!
//! Older versions end an entry sooner: after its target, or before its kind.

use super::damaged_lines::DamagedLines;
use super::entry;
use super::entry::take_hex;
use super::places::TextPlaces;
use super::side_band::SideBand;
use crate::base::lines::InputLine;
use crate::clean::Entry;
use crate::format::no_branch_stacks;
use crate::linux::perf_records::abi::FIRST_CONTEXT_MARKER;
use crate::model::{Address, Branch, BranchKind, Event, RemovalReason, Sample, Sink};
use crate::{Error, ErrorKind, Result, clean};

const RECORD: &str = "]: PERF_RECORD_";
const RAW_RECORD: &str = ". ... raw event:";
const BRANCH_STACK: &str = "... branch stack: nr:";
const ITEM: &str = ".....";
const ADDRESS_DIGITS: usize = 16;
const RAW_BYTES_A_LINE: usize = 16;
/// A record's size has 16 bits, which also bounds its entries and frames.
const LARGEST_RECORD: usize = 1 << 16;

/// Whether only a dump has such a line.
pub(super) fn is_dump(line: &str) -> bool {
    let line = line.trim_ascii_start();
    line.starts_with(RAW_RECORD)
        || line.starts_with(BRANCH_STACK)
        || (line.contains(RECORD) && line.contains(" [0x"))
        || is_entry(line)
}

pub(super) fn is_entry(line: &str) -> bool {
    split_item(line.trim_ascii()).is_some_and(|(_, text)| DumpedEntry::parse(text).is_some())
}

/// What the numbered lines that come next are.
#[derive(Clone, Copy, PartialEq)]
enum DumpedList {
    /// No heading has said, as when only entries were copied.
    Unknown,
    Entries,
    Frames,
    Other,
}

pub(super) struct DumpReader {
    places: TextPlaces,
    sample: Sample,
    entries: Vec<DumpedEntry>,
    frames: Vec<Address>,
    list: DumpedList,
    /// How many entries the sample's heading announced.
    announced: Option<usize>,
    /// The number that the next entry should have.
    next_number: usize,
    /// The bytes of the record, if they were printed above it.
    raw_record: Vec<u8>,
    /// The sample was recorded with `--call-graph lbr`, so its entries are open calls.
    is_call_stack: bool,
    has_call_stacks: bool,
    has_branches: bool,
    samples: u64,
    /// `perf script -D` prints each sample again in its usual form.
    script_lines: u64,
    lost: u64,
    lost_samples: u64,
    /// The number and offset of the sample's latest line.
    position: (u64, u64),
    damage: DamagedLines,
}

impl DumpReader {
    pub(super) fn new(places: TextPlaces) -> Self {
        Self {
            places,
            sample: Sample::default(),
            entries: Vec::new(),
            frames: Vec::new(),
            list: DumpedList::Unknown,
            announced: None,
            next_number: 0,
            raw_record: Vec::new(),
            is_call_stack: false,
            has_call_stacks: false,
            has_branches: false,
            samples: 0,
            script_lines: 0,
            lost: 0,
            lost_samples: 0,
            position: (0, 0),
            damage: DamagedLines::default(),
        }
    }

    pub(super) fn take(&mut self, line: &InputLine<'_>, sink: &mut dyn Sink) -> Result<()> {
        let text = line.text.trim_ascii();
        if text.starts_with(ITEM) && !text.starts_with("......") {
            self.take_item(text, line, sink)?;
        } else if text.starts_with("... ") {
            self.take_heading(text, line, sink)?;
        } else if text.starts_with(RAW_RECORD) {
            self.send(sink)?;
        } else if let Some(bytes) = text.strip_prefix('.') {
            self.take_raw_bytes(bytes);
        } else if let Some((columns, record)) = text.split_once(RECORD) {
            self.take_record(columns, record, line, sink)?;
        } else if entry::find_numeric(text).is_some() {
            self.script_lines += 1;
        }
        Ok(())
    }

    pub(super) fn finish(mut self, name: &str, sink: &mut dyn Sink) -> Result<()> {
        self.send(sink)?;
        if !self.has_branches && self.has_call_stacks {
            let cause =
                format!("{name} holds call stacks (--call-graph lbr), not a history of branches");
            return Err(Error::new(ErrorKind::Format, cause).with_remedy(
                "record with `perf record -b`, or give the perf.data to `lbr export --to folded`",
            ));
        } else if !self.has_branches {
            return Err(no_branch_stacks(name));
        }

        // As in perf.data, the two kinds of record count the same losses.
        let lost = self.lost.max(self.lost_samples);
        if lost > 0 {
            sink.event(Event::Lost(lost))?;
        }
        if self.script_lines > self.samples {
            sink.event(Event::Warning(&format!(
                "{name} has samples of `perf script` after its dump, which are left out; give \
                 each form a file of its own, and join them with `lbr merge`"
            )))?;
        }
        self.places.finish(name, sink)?;
        self.damage.report(
            name,
            "entries or a mapping are malformed or missing, and are left out",
            sink,
        )
    }

    /// `  0010:  17 10 40 00 ...  ..@.`
    fn take_raw_bytes(&mut self, text: &str) {
        let mut rest = text.trim_ascii_start();
        // A line counts only if its offset goes on from the last one.
        if take_hex(&mut rest) != Some(self.raw_record.len() as u64)
            || self.raw_record.len() >= LARGEST_RECORD
        {
            return;
        }
        for mut word in rest
            .trim_start_matches(':')
            .split_ascii_whitespace()
            .take(RAW_BYTES_A_LINE)
        {
            match (word.len(), take_hex(&mut word)) {
                (2, Some(byte)) => self.raw_record.push(byte as u8),
                _ => break,
            }
        }
    }

    fn take_record(
        &mut self,
        columns: &str,
        record: &str,
        line: &InputLine<'_>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if self.has_open_stack() {
            self.send(sink)?;
        }
        self.list = DumpedList::Other;
        self.is_call_stack = false;
        self.frames.clear();

        if let Some(fields) = record.strip_prefix("SAMPLE(") {
            self.start_sample(columns, fields);
            return Ok(());
        }
        match SideBand::parse(line.text) {
            Some(SideBand::Lost(count)) => self.lost = self.lost.saturating_add(count),
            Some(SideBand::LostSamples(count)) => {
                self.lost_samples = self.lost_samples.saturating_add(count)
            }
            Some(SideBand::Damaged) => self.damage.add(line.number, line.offset),
            Some(record) => self.places.follow(record),
            None => {}
        }
        Ok(())
    }

    /// `[CPU] [TIME] 0xOFFSET [0xSIZE`, and `IP, 0x2): PID/TID: 0xIP period: ...`
    fn start_sample(&mut self, columns: &str, fields: &str) {
        let mut numbers = columns.split_ascii_whitespace().rev().skip(2);
        self.sample = Sample::default();
        self.sample.time_ns = numbers.next().and_then(|time| time.parse().ok());
        self.sample.cpu = numbers.next().and_then(|cpu| cpu.parse().ok());

        let mut fields = fields
            .split_once("):")
            .unwrap_or_default()
            .1
            .split_ascii_whitespace();
        let thread = fields
            .next()
            .and_then(|thread| thread.trim_end_matches(':').split_once('/'));
        let (pid, tid) = thread.unwrap_or_default();
        self.sample.thread = self.places.enter(pid.parse().ok(), tid.parse().ok());
        let ip = fields
            .next()
            .and_then(|ip| take_hex(&mut ip.strip_prefix("0x")?));
        self.sample.ip = ip.map(|ip| self.places.address(ip));
    }

    fn take_heading(
        &mut self,
        text: &str,
        line: &InputLine<'_>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        self.list = DumpedList::Other;
        if text.starts_with("... LBR call chain:") || text.starts_with("... branch callstack:") {
            // Old versions go on to print the open calls under the heading of a history.
            self.is_call_stack = true;
            self.has_call_stacks = true;
        } else if text.starts_with("... FP chain:") || text.starts_with("... chain:") {
            self.list = DumpedList::Frames;
        } else if let Some(count) = text
            .strip_prefix(BRANCH_STACK)
            .filter(|_| !self.is_call_stack)
        {
            if self.has_open_stack() {
                self.send(sink)?;
            }
            self.list = DumpedList::Entries;
            self.announced = Some(count.trim().parse().unwrap_or(usize::MAX));
            self.position = (line.number, line.offset);
        } else if let Some(thread) = text.strip_prefix("... thread: ") {
            // perf calls a thread whose name it does not know `:TID`.
            let comm = thread
                .rsplit_once(':')
                .map(|(comm, _)| comm)
                .filter(|comm| !comm.starts_with(':'));
            self.sample.comm = comm.map(Into::into);
        }
        Ok(())
    }

    fn take_item(&mut self, text: &str, line: &InputLine<'_>, sink: &mut dyn Sink) -> Result<()> {
        let item = split_item(text);
        if self.list == DumpedList::Frames {
            let frame = item.and_then(|(_, mut text)| take_address(&mut text));
            if let Some(frame @ 1..FIRST_CONTEXT_MARKER) = frame
                && self.frames.len() < LARGEST_RECORD
            {
                self.frames.push(self.places.address(frame));
            }
            return Ok(());
        }
        let entry = item.and_then(|(number, text)| Some((number, DumpedEntry::parse(text)?)));
        let Some((number, entry)) = entry.filter(|_| !self.is_call_stack) else {
            // Under a heading, the count that it announced shows the damage.
            if self.list == DumpedList::Unknown {
                self.damage.add(line.number, line.offset);
            }
            return Ok(());
        };

        if number < self.next_number || self.entries.len() >= LARGEST_RECORD {
            self.send(sink)?;
        }
        if number > self.next_number
            && let Some(newer) = self.entries.last_mut()
        {
            newer.gap_before = true;
        }
        self.entries.push(entry);
        self.next_number = number.saturating_add(1);
        self.position = (line.number, line.offset);
        Ok(())
    }

    fn has_open_stack(&self) -> bool {
        self.announced.is_some() || !self.entries.is_empty()
    }

    fn send(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if self
            .announced
            .is_some_and(|announced| announced != self.entries.len())
        {
            self.damage.add(self.position.0, self.position.1);
        }
        if self.has_open_stack() {
            let raw = self.located_entries();
            self.sample.stack = (!self.frames.is_empty()).then(|| self.frames[..].into());
            clean::sample(&raw, &mut self.sample);
            sink.event(Event::Sample(&self.sample))?;
            self.has_branches |= !raw.is_empty();
            self.samples += 1;
        }

        self.sample = Sample::default();
        self.entries.clear();
        self.frames.clear();
        self.raw_record.clear();
        self.list = DumpedList::Unknown;
        self.announced = None;
        self.next_number = 0;
        Ok(())
    }

    fn located_entries(&mut self) -> Vec<Entry> {
        let flags = raw_flags(&self.raw_record, &self.entries);
        let mut located = Vec::with_capacity(self.entries.len());
        for (index, entry) in self.entries.iter().enumerate() {
            let (from, to) = (
                self.places.address(entry.from),
                self.places.address(entry.to),
            );
            located.push(match &flags {
                Some(flags) => Entry::from_perf(from, to, flags[index]),
                None => entry.located(from, to),
            });
        }
        located
    }
}

/// The flags of each entry as the kernel wrote them, if the record's bytes hold these very entries.
///
/// They say more than the text does: a perf that is older than the CPU prints neither a branch's
/// kind, nor that it was on a wrong path and never really taken.
fn raw_flags(record: &[u8], entries: &[DumpedEntry]) -> Option<Vec<u64>> {
    const WORDS_AN_ENTRY: usize = 3;
    if entries.is_empty() || entries.iter().any(|entry| entry.gap_before) {
        return None;
    }
    let words: Vec<u64> = record
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word))
        .collect();
    for window in words.windows(WORDS_AN_ENTRY * entries.len()) {
        let stored = window.as_chunks::<WORDS_AN_ENTRY>().0;
        if stored
            .iter()
            .zip(entries)
            .all(|(&[from, to, _], entry)| (from, to) == (entry.from, entry.to))
        {
            return Some(stored.iter().map(|&[.., flags]| flags).collect());
        }
    }
    None
}

/// The number and the rest of `..... 12: REST`.
fn split_item(line: &str) -> Option<(usize, &str)> {
    let (number, rest) = line.strip_prefix(ITEM)?.split_once(':')?;
    Some((number.trim_ascii().parse().ok()?, rest.trim_ascii_start()))
}

/// An address with all its digits: one with fewer was cut short.
fn take_address(text: &mut &str) -> Option<u64> {
    let before = text.len();
    take_hex(text).filter(|_| before - text.len() == ADDRESS_DIGITS)
}

struct DumpedEntry {
    from: u64,
    to: u64,
    cycles: Option<u32>,
    mispredicted: Option<bool>,
    kind: BranchKind,
    removal: Option<RemovalReason>,
    /// Lines are missing between it and the next older one.
    gap_before: bool,
}

impl DumpedEntry {
    /// `FROM -> TO [CYCLES cycles [M][P][A][T] RESERVED [KIND] [SPECULATION]]`
    fn parse(mut text: &str) -> Option<Self> {
        let from = take_address(&mut text)?;
        text = text
            .trim_ascii_start()
            .strip_prefix("->")?
            .trim_ascii_start();
        let to = take_address(&mut text)?;
        let mut entry = Self {
            from,
            to,
            cycles: None,
            mispredicted: None,
            kind: BranchKind::Unknown,
            removal: None,
            gap_before: false,
        };

        let mut words = text.split_ascii_whitespace();
        let Some(cycles) = words.next() else {
            return Some(entry);
        };
        if words.next() != Some("cycles") {
            return None;
        }
        entry.cycles = Some(cycles.parse().ok()?).filter(|&cycles| cycles != 0);
        for word in words {
            if word.bytes().all(|letter| b"MPAT".contains(&letter)) {
                if word.starts_with(['M', 'P']) {
                    entry.mispredicted = entry.mispredicted.or(Some(word.starts_with('M')));
                }
            } else if word == "SPEC_WRONG_PATH" {
                entry.removal = Some(RemovalReason::WrongPath);
            } else if entry.kind == BranchKind::Unknown {
                entry.kind = entry::kind_named(word.as_bytes());
            }
        }
        Some(entry)
    }

    fn located(&self, from: Address, to: Address) -> Entry {
        let Self {
            cycles,
            mispredicted,
            kind,
            removal,
            gap_before,
            ..
        } = *self;
        Entry {
            branch: Branch {
                cycles,
                mispredicted,
                gap_before,
                ..Branch::new(from, to, kind)
            },
            removal,
        }
    }
}
