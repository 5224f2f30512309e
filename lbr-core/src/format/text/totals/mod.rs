//! llvm-profgen's unsymbolized profile, and AutoFDO's text profile: samples that were already added
//! up.
//!
//! Each list starts with its length (`readSampleCounters` in llvm-profgen's `PerfReader.cpp`):
//!
//! ```text
//! [main:3 @ step]     the calling context, in a profile that has them
//! 1
//! 5-c:27              straight runs: first and last instruction, and count
//! 1
//! c->5:27             branches
//! ```
//!
//! AutoFDO has a list of `address:count` between the two, which says nothing of branches.

mod code;

use std::collections::BTreeMap;

use code::ProfiledCode;

use super::damaged_lines::{DamagedLines, OTHER_FORM};
use super::entry::{find_numeric, split_build_id, take_hex};
use super::lone_number::LoneNumber;
use super::program::GivenProgram;
use crate::base::counted;
use crate::base::lines::InputLine;
use crate::format::no_branch_stacks;
use crate::model::{BranchKind, Counts, Edge, Event, ModuleId, Modules, Place, Run, Sink};
use crate::{Error, ErrorKind, Result};

/// Counts by pairs of numbers.
type Pairs = BTreeMap<(u64, u64), u64>;

enum TotalsRow {
    Run(u64, u64),
    Branch(u64, u64),
    Address,
}

/// Whether `line` is a run or a branch with its count.
pub(super) fn is_row(line: &str) -> bool {
    matches!(
        parse_row(line),
        Some((TotalsRow::Run(..) | TotalsRow::Branch(..), _))
    )
}

fn parse_row(line: &str) -> Option<(TotalsRow, u64)> {
    let mut rest = line.trim_ascii();
    let first = take_hex(&mut rest)?;
    let row = if let Some(after) = rest.strip_prefix("->") {
        rest = after;
        TotalsRow::Branch(first, take_hex(&mut rest)?)
    } else if let Some(after) = rest.strip_prefix('-') {
        rest = after;
        TotalsRow::Run(first, take_hex(&mut rest)?)
    } else {
        TotalsRow::Address
    };
    Some((row, rest.strip_prefix(':')?.parse().ok()?))
}

pub(super) fn is_context(line: &str) -> bool {
    let line = line.trim_ascii();
    line.starts_with('[') && line.ends_with(']')
}

pub(super) struct TotalsReader {
    modules: Modules,
    program: Option<GivenProgram>,
    runs: Pairs,
    branches: Pairs,
    has_contexts: bool,
    /// The context names another binary by its build id.
    is_foreign: bool,
    foreign_rows: u64,
    /// How many more rows the list's length promises.
    expected: u64,
    /// The number and offset of the latest line that was understood.
    position: (u64, u64),
    damage: DamagedLines,
    other_form: DamagedLines,
}

impl TotalsReader {
    pub(super) fn new(modules: &Modules, mut programs: Vec<GivenProgram>) -> Self {
        Self {
            modules: modules.clone(),
            program: GivenProgram::main_of(&programs).map(|main| programs.swap_remove(main)),
            runs: Pairs::new(),
            branches: Pairs::new(),
            has_contexts: false,
            is_foreign: false,
            foreign_rows: 0,
            expected: 0,
            position: (0, 0),
            damage: DamagedLines::default(),
            other_form: DamagedLines::default(),
        }
    }

    pub(super) fn take(&mut self, line: &InputLine<'_>) {
        if let Some((row, count)) = parse_row(line.text) {
            match self.expected.checked_sub(1) {
                Some(left) => self.expected = left,
                None => self.damage.add(line.number, line.offset),
            }
            self.add(row, count);
        } else if let Some(length) = LoneNumber::parse(line.text) {
            self.start_list(length.value);
        } else if is_context(line.text) {
            self.start_context(line.text);
        } else {
            if find_numeric(line.text).is_some() {
                self.other_form.add(line.number, line.offset);
            }
            return;
        }
        self.position = (line.number, line.offset);
    }

    pub(super) fn start_list(&mut self, length: u64) {
        if self.expected > 0 {
            self.damage.add(self.position.0, self.position.1);
        }
        self.expected = length;
    }

    /// The rows of a context are in the binary of its last frame.
    pub(super) fn start_context(&mut self, line: &str) {
        self.has_contexts = true;
        let leaf = line
            .trim_ascii()
            .trim_matches(['[', ']'])
            .rsplit(" @ ")
            .next()
            .unwrap_or_default();
        self.is_foreign = match (split_build_id(leaf), &self.program) {
            ((Some(id), address), Some(program)) => {
                address.starts_with("0x") && !program.has_build_id(id)
            }
            _ => false,
        };
    }

    fn add(&mut self, row: TotalsRow, count: u64) {
        if self.is_foreign {
            self.foreign_rows += 1;
            return;
        }
        let sum = match row {
            TotalsRow::Run(first, last) => self.runs.entry((first, last)).or_default(),
            TotalsRow::Branch(from, to) => self.branches.entry((from, to)).or_default(),
            TotalsRow::Address => return,
        };
        *sum = sum.saturating_add(count);
    }

    pub(super) fn finish(mut self, name: &str, sink: &mut dyn Sink) -> Result<()> {
        // This checks the length of the last list.
        self.start_list(0);
        self.damage
            .report(name, "a list does not have as many rows as it says", sink)?;
        self.other_form.report(name, OTHER_FORM, sink)?;
        if self.foreign_rows > 0 {
            let rows = counted(self.foreign_rows, "row", "rows");
            sink.event(Event::Warning(&format!(
                "leaving out {rows} of {name} with another binary's build id"
            )))?;
        }
        if self.branches.is_empty() {
            return Err(no_branch_stacks(name)
                .with_remedy("copy all of it: its branches come after its runs"));
        }

        let counts = match &self.program {
            Some(program) => self.counts_in(program, name)?,
            None => {
                sink.event(Event::Warning(&format!(
                    "{name} does not say which program it is of, so it gets no names; give that \
                     one with --binary"
                )))?;
                counts(&self.branches, &self.runs, |number| {
                    Some(Place::new(ModuleId::UNMAPPED, number))
                })
            }
        };
        sink.event(Event::SampledCounts(&counts))
    }

    fn counts_in(&self, program: &GivenProgram, name: &str) -> Result<Counts> {
        let Some(code) = ProfiledCode::fit(program, &self.branches) else {
            let cause = format!(
                "the branches in {name} are not those of {}",
                program.module.path.display()
            );
            return Err(Error::new(ErrorKind::Format, cause)
                .with_remedy("give --binary the build that was profiled"));
        };
        let joined = self
            .has_contexts
            .then(|| code.join_runs(&self.runs, &self.branches));
        let module = program.intern(&self.modules);
        let place_of = |number| Some(Place::new(module, code.offset_of(number)?));
        Ok(counts(
            &self.branches,
            joined.as_ref().unwrap_or(&self.runs),
            place_of,
        ))
    }
}

/// `place_of` gives `None` for a number that stands for code in another binary.
fn counts(branches: &Pairs, runs: &Pairs, place_of: impl Fn(u64) -> Option<Place>) -> Counts {
    let elsewhere = Place::new(ModuleId::UNMAPPED, 0);
    let mut counts = Counts::default();
    for (&(from, to), &count) in branches {
        let [from, to] = [from, to].map(|end| place_of(end).unwrap_or(elsewhere));
        counts
            .edges
            .push((Edge::new(from, to, BranchKind::Unknown), count));
    }
    for (&(first, last), &count) in runs {
        if let (Some(first), Some(last)) = (place_of(first), place_of(last))
            && first <= last
        {
            counts.runs.push((Run::new(first, last), count));
        }
    }
    counts
}
