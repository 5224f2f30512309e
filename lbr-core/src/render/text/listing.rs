use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::{Colour, Style, summary};
use crate::analysis::thunks::Thunks;
use crate::base::repeats::{Line, fold};
use crate::base::{counted, safe};
use crate::model::{Address, Branch, BranchKind, Edge, RemovalReason, Removed, Sample, Snapshot};
use crate::symbols::{Symbolizer, abbreviation};

const WIDEST_TITLE: usize = 80;

/// Branches as text, oldest first, with repeats and thunks folded. It is safe to send to a
/// terminal.
///
/// ```text
/// classify, hit 1   pid 4242   software engine, 8 branches
///
/// call  main+0x2f  demo.c:21  ->  sum        demo.c:5
/// cond  sum+0x19   demo.c:7   ->  sum+0xf    demo.c:7   x5
/// ret   sum+0x1b   demo.c:9   ->  main+0x34  demo.c:21
/// call  main+0x3c  demo.c:22  ->  classify   demo.c:12  <- trigger
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Listing<'a> {
    subject: Subject<'a>,
    branches: &'a [Branch],
    removed: &'a [Removed],
    /// The branches that stand for a way through a thunk.
    joined: &'a [Edge],
    symbols: &'a Symbolizer,
    style: Style,
    raw: bool,
}

#[derive(Debug, Clone, Copy)]
enum Subject<'a> {
    Snapshot(&'a Snapshot),
    Sample(&'a Sample),
    Branches,
}

/// A branch, and why it was removed if it was.
type Entry<'a> = (&'a Branch, Option<RemovalReason>);

/// Kind, from, its source, the arrow, to, its source, cycles, mispredicts and remarks.
type Cells = [(String, Option<Colour>); 9];
const CYCLES: usize = 6;

impl<'a> Listing<'a> {
    /// A snapshot, with its heading, its call and its stack.
    pub fn new(snapshot: &'a Snapshot, symbols: &'a Symbolizer) -> Self {
        let subject = Subject::Snapshot(snapshot);
        Self {
            subject,
            removed: &snapshot.removed,
            ..Self::of_branches(&snapshot.branches, symbols)
        }
    }

    /// A sample, with its heading and its stack.
    pub fn of_sample(sample: &'a Sample, symbols: &'a Symbolizer) -> Self {
        let subject = Subject::Sample(sample);
        Self {
            subject,
            removed: &sample.removed,
            ..Self::of_branches(&sample.branches, symbols)
        }
    }

    /// Branches alone, given oldest first.
    pub fn of_branches(branches: &'a [Branch], symbols: &'a Symbolizer) -> Self {
        Self {
            subject: Subject::Branches,
            branches,
            removed: &[],
            joined: &[],
            symbols,
            style: Style::Plain,
            raw: false,
        }
    }

    /// Sets whether it has colours.
    #[must_use]
    pub fn style(self, style: Style) -> Self {
        Self { style, ..self }
    }

    /// Shows every entry on a line of its own, the removed ones too, each with its reason. Thunks
    /// stay as they ran.
    #[must_use]
    pub fn raw(self, raw: bool) -> Self {
        Self { raw, ..self }
    }

    fn entries(&self) -> Vec<Entry<'a>> {
        let mut removed: Vec<_> = self.removed.iter().filter(|_| self.raw).collect();
        removed.sort_by_key(|entry| std::cmp::Reverse(entry.index));
        let (mut kept, mut entries) = (self.branches.iter().rev(), Vec::new());
        let gone = |entry: &'a Removed| (&entry.branch, Some(entry.reason));
        while let Some(entry) = removed
            .pop_if(|entry| entry.index <= entries.len())
            .map(gone)
            .or_else(|| kept.next().map(|branch| (branch, None)))
            .or_else(|| removed.pop().map(gone))
        {
            entries.push(entry);
        }
        entries.reverse();
        entries
    }

    /// `8 branches, 3 removed (2 capture, 1 thunk)`.
    fn totals(&self) -> String {
        let kept = counted(self.branches.len() as u64, "branch", "branches");
        let mut reasons = BTreeMap::new();
        self.removed
            .iter()
            .for_each(|entry| *reasons.entry(entry.reason).or_insert(0) += 1);
        let reasons: Vec<_> = reasons
            .iter()
            .map(|(reason, count)| format!("{count} {reason}"))
            .collect();
        match self.removed.len() {
            0 => kept,
            removed => format!("{kept}, {removed} removed ({})", reasons.join(", ")),
        }
    }

    /// Whether the newest branch is itself the hit, and not just the last one before it.
    fn ends_at_trigger(&self, snapshot: &Snapshot) -> bool {
        let (Some(last), Some(trigger)) = (self.branches.last(), &snapshot.trigger) else {
            return false;
        };
        if snapshot.call.has_returned() {
            return last.kind == BranchKind::Ret;
        }
        let to = self.symbols.locate(last.to);
        let named = [&to.symbol, &to.mangled]
            .into_iter()
            .flatten()
            .any(|name| name == trigger);
        // An alias, or the function that an ifunc chose, has another name.
        let entered = snapshot.call.args.is_some() && !snapshot.filtered;
        snapshot.crash.is_none() && (named || entered) && to.offset == Some(0)
    }

    fn cells(&self, line: &Line, entries: &[Entry<'_>], is_trigger: bool) -> Cells {
        let (branch, reason) = entries[line.items[0]];
        let all = || line.items.iter().map(|&item| entries[item].0);
        let end = |address: Address| {
            let location = self.symbols.locate(address);
            [
                abbreviation::with_inlined(&location),
                location.source().unwrap_or_default(),
            ]
            .map(|text| safe(&text).into_owned())
        };
        let ([from, from_source], [to, to_source]) = (end(branch.from), end(branch.to));
        let cycles = || all().filter_map(|branch| branch.cycles);
        let cycles = match cycles().min().zip(cycles().max()) {
            Some((1, 1)) => "1 cycle ".into(),
            Some((least, most)) if least == most => format!("{least} cycles"),
            Some((least, most)) => format!("{least}-{most} cycles"),
            None => String::new(),
        };
        let mispredicts = match all()
            .filter(|branch| branch.mispredicted == Some(true))
            .count()
        {
            0 => String::new(),
            _ if line.items.len() == 1 => "mispredicted".into(),
            count => format!("{count} mispredicted"),
        };
        let mut remarks: Vec<_> = (line.times > 1)
            .then(|| format!("x{}", line.times))
            .into_iter()
            .collect();
        if self.joined.contains(&branch.edge()) {
            remarks.insert(0, "via thunk".into());
        }
        remarks.extend(
            line.cycles
                .iter()
                .rev()
                .filter(|cycle| cycle.last)
                .map(|cycle| format!("loop x{}", cycle.times)),
        );
        remarks.extend(branch.doubtful.then(|| "doubtful".into()));
        remarks.extend(reason.map(|reason| format!("removed: {reason}")));
        remarks.extend(is_trigger.then(|| "<- trigger".into()));
        let cells = [
            (branch.kind.to_string(), Some(colour_of(branch.kind))),
            (from, None),
            (from_source, Some(Colour::Dim)),
            ("->".into(), Some(Colour::Dim)),
            (to, None),
            (to_source, Some(Colour::Dim)),
            (cycles, None),
            (mispredicts, Some(Colour::Red)),
            (remarks.join("  "), Some(Colour::Bold)),
        ];
        cells.map(|(text, colour)| (text, reason.map(|_| Colour::Dim).or(colour)))
    }

    fn write_branches(&self, f: &mut fmt::Formatter<'_>, mark_last: bool) -> fmt::Result {
        let entries = self.entries();
        let trigger = entries
            .iter()
            .rposition(|(_, reason)| reason.is_none())
            .filter(|_| mark_last);
        let key = |(index, (branch, _)): (usize, &Entry<'_>)| {
            let alone = self.raw || branch.gap_before || Some(index) == trigger;
            (branch.edge(), branch.doubtful, alone.then_some(index))
        };
        let lines = fold(entries.iter().enumerate().map(key));
        let rows: Vec<_> = lines
            .iter()
            .map(|line| self.cells(line, &entries, Some(line.items[0]) == trigger))
            .collect();
        let width = |column: usize| {
            rows.iter()
                .map(|row| row[column].0.chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: [usize; 9] = std::array::from_fn(width);
        let margin = lines
            .iter()
            .map(|line| 2 * line.cycles.len())
            .max()
            .unwrap_or(0);

        for (line, row) in lines.iter().zip(&rows) {
            if entries[line.items[0]].0.gap_before {
                writeln!(
                    f,
                    "{:margin$}{}",
                    "",
                    self.style
                        .paint(Colour::Yellow, "...  gap: branches may be missing here")
                )?;
            }
            let bracket = |first, last| {
                if first {
                    "┌ "
                } else if last {
                    "└ "
                } else {
                    "│ "
                }
            };
            let brackets: String = line
                .cycles
                .iter()
                .map(|cycle| bracket(cycle.first, cycle.last))
                .collect();
            let mut text = format!("{brackets:margin$}");
            for (column, (cell, colour)) in row
                .iter()
                .enumerate()
                .filter(|&(column, _)| widths[column] > 0)
            {
                let padding = widths[column] - cell.chars().count();
                let (before, after) = if column == CYCLES {
                    (padding, 2)
                } else {
                    (0, padding + 2)
                };
                let cell = colour.map_or(cell.into(), |colour| self.style.paint(colour, cell));
                write!(text, "{:before$}{cell}{:after$}", "", "")?;
            }
            writeln!(f, "{}", text.trim_end())?;
        }
        Ok(())
    }

    /// A snapshot's title, and the rest of its first line.
    pub(crate) fn heading(&self, snapshot: &Snapshot) -> (String, String) {
        let title = match &snapshot.trigger {
            Some(trigger) => {
                format!(
                    "{}, hit {}",
                    safe(&abbreviation::abbreviate(trigger, WIDEST_TITLE)),
                    snapshot.hit
                )
            }
            None if snapshot.crash.is_some() => "crash".into(),
            None => format!("snapshot {}", snapshot.hit),
        };
        let who = summary::who(snapshot.thread, snapshot.comm.as_deref(), snapshot.cpu);
        (
            title,
            format!("{who}{} engine, {}", snapshot.engine, self.totals()),
        )
    }

    fn write_snapshot(&self, f: &mut fmt::Formatter<'_>, snapshot: &Snapshot) -> fmt::Result {
        let (title, rest) = self.heading(snapshot);
        writeln!(f, "{}   {rest}", self.style.paint(Colour::Bold, &title))?;
        summary::call(snapshot)
            .iter()
            .try_for_each(|call| writeln!(f, "{call}"))?;
        writeln!(f)?;
        let ends_at_trigger = self.ends_at_trigger(snapshot);
        self.write_branches(f, ends_at_trigger)?;
        if let Some(crash) = &snapshot.crash {
            writeln!(
                f,
                "{}",
                self.style
                    .paint(Colour::Red, &summary::crash(crash, self.symbols))
            )?;
        } else if let Some(trigger) = snapshot.trigger.as_ref().filter(|_| !ends_at_trigger) {
            let event = if snapshot.call.has_returned() {
                "the return of "
            } else {
                ""
            };
            writeln!(
                f,
                "then {event}{}  {}",
                safe(trigger),
                self.style.paint(Colour::Bold, "<- trigger")
            )?;
        }
        snapshot
            .stack
            .iter()
            .try_for_each(|stack| summary::write_stack(f, stack, self.symbols, self.style))
    }

    fn write_sample(&self, f: &mut fmt::Formatter<'_>, sample: &Sample) -> fmt::Result {
        let event = sample
            .event
            .as_deref()
            .map_or("sample".into(), |event| format!("{} sample", safe(event)));
        let title = sample.ip.iter().fold(event, |title, &ip| {
            format!("{title} at {}", self.symbols.locate(ip))
        });
        let title = if sample.repeats > 0 {
            format!("{title}  x{}", sample.times())
        } else {
            title
        };
        let who = summary::who(sample.thread, sample.comm.as_deref(), sample.cpu);
        writeln!(
            f,
            "{}   {who}{}\n",
            self.style.paint(Colour::Bold, &title),
            self.totals()
        )?;
        self.write_branches(f, false)?;
        sample
            .stack
            .iter()
            .try_for_each(|stack| summary::write_stack(f, stack, self.symbols, self.style))
    }
}

/// Every line ends with a newline.
impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folded = if self.raw {
            None
        } else {
            Thunks::new(self.symbols).fold(self.branches, self.removed)
        };
        let listing = match &folded {
            Some(folded) => Listing {
                branches: &folded.branches,
                removed: &folded.removed,
                joined: &folded.joined,
                ..*self
            },
            None => *self,
        };
        match self.subject {
            Subject::Snapshot(snapshot) => listing.write_snapshot(f, snapshot),
            Subject::Sample(sample) => listing.write_sample(f, sample),
            Subject::Branches => listing.write_branches(f, false),
        }
    }
}

fn colour_of(kind: BranchKind) -> Colour {
    match kind {
        BranchKind::Call | BranchKind::IndirectCall => Colour::Green,
        BranchKind::Ret => Colour::Blue,
        BranchKind::Cond => Colour::Yellow,
        BranchKind::Jump | BranchKind::IndirectJump => Colour::Cyan,
        BranchKind::Syscall | BranchKind::Interrupt | BranchKind::Signal => Colour::Magenta,
        BranchKind::Unknown => Colour::Dim,
    }
}
