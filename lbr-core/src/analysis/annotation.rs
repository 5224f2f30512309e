//! A function's source and disassembly, line by line, with counts and jump arrows.

use std::fmt;

use super::{Block, Graph, Instruction, LinkKind, SourceLine};
use crate::base::{compact, percent, shorten, thousands};
use crate::model::BranchKind;
use crate::render::text::{Colour, Style, Table};
use crate::symbols::abbreviate;

/// Arrows beyond this many abreast are left out, the longest first.
const LANES: usize = 6;
/// Code that never ran is folded when it is longer than this.
const LONGEST_UNFOLDED: usize = 6;

/// The listing of a [`Graph`]. It prints as the text of `lbr annotate`, and serialises as its JSON.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Annotation<'a> {
    /// What it lists.
    pub graph: &'a Graph,
    /// From the top.
    pub lines: Vec<AnnotatedLine>,
}

/// One line of an [`Annotation`]. Its cells are ready to show, empty where nothing is known, and
/// not escaped.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnnotatedLine {
    /// What it shows.
    pub kind: LineKind,
    /// The index of its block.
    pub block: usize,
    /// How often the block ran, on its first instruction.
    pub count: String,
    /// The share of times that a conditional branch was taken.
    pub taken: String,
    /// The share of those that were mispredicted.
    pub mispredicted: String,
    /// The mean cycles since the previous taken branch.
    pub cycles: String,
    /// Its part of the jump arrows.
    pub arrows: String,
    /// An instruction's offset, or a source line's number.
    pub position: String,
    /// The instruction, the source text, or a remark.
    pub text: String,
}

/// What an [`AnnotatedLine`] shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LineKind {
    /// An instruction.
    #[default]
    Instruction,
    /// The source line of the instructions below.
    Source,
    /// The start of a loop.
    Loop,
    /// How much code that never ran is left out here.
    Folded,
}

impl Instruction {
    /// Its text; without the binary, its kind. An indirect branch also names where it went most.
    pub fn describe(&self) -> String {
        let is_indirect = matches!(
            self.kind,
            Some(BranchKind::IndirectCall | BranchKind::IndirectJump)
        );
        let text = match (&self.text, self.kind) {
            (Some(text), _) if !is_indirect => return text.clone(),
            (Some(text), _) => text,
            (None, Some(BranchKind::Unknown)) => "branch",
            (None, Some(kind)) => kind.name(),
            (None, None) => "…",
        };
        match &self.callees[..] {
            [] => text.into(),
            [(callee, _)] => format!("{text} → {}", abbreviate(&callee.label(), 40)),
            [(callee, count), others @ ..] => {
                let share = percent(*count as f64 / self.taken.count as f64);
                format!(
                    "{text} → {} {share}, +{}",
                    abbreviate(&callee.label(), 40),
                    others.len()
                )
            }
        }
    }
}

impl Graph {
    /// Its module, whether its counts are exact, and its share, in one line. Not escaped.
    pub fn caption(&self) -> String {
        let entry = &self.blocks[self.entry()];
        let module = match entry.start.module.kind {
            crate::model::ModuleKind::Named | crate::model::ModuleKind::Unmapped => None,
            _ => Some(entry.start.module.name().into_owned()),
        };
        let parts = [
            module,
            entry.instructions[0].source.as_ref().map(SourceLine::label),
            Some(
                if self.exact {
                    "exact counts"
                } else {
                    "sampled counts"
                }
                .into(),
            ),
            self.exact
                .then(|| crate::base::counted(self.calls, "call", "calls")),
            Some(format!(
                "{} of all {}",
                percent(self.share),
                self.measure.name()
            )),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    /// Its listing. With `fold`, long stretches that never ran take one line each.
    pub fn annotation(&self, fold: bool) -> Annotation<'_> {
        let mut lines = Vec::new();
        let mut rows = vec![None; self.blocks.len()];
        let (mut source, mut index) = (None, 0);
        for stretch in self.blocks.chunk_by(|a, b| a.count == 0 && b.count == 0) {
            let length: usize = stretch.iter().map(|block| block.instructions.len()).sum();
            if fold && stretch[0].count == 0 && length > LONGEST_UNFOLDED {
                let what = if self.exact {
                    "never ran"
                } else {
                    "were never sampled"
                };
                let text = format!("… {} instructions {what}", thousands(length as u64));
                lines.push(AnnotatedLine {
                    kind: LineKind::Folded,
                    block: index,
                    text,
                    ..Default::default()
                });
                source = None;
            } else {
                for (block, rows) in (index..).zip(&mut rows[index..index + stretch.len()]) {
                    *rows = Some(self.list_block(block, &mut source, &mut lines));
                }
            }
            index += stretch.len();
        }
        let jumps = self
            .links
            .iter()
            .filter(|link| link.count > 0 && link.kind != LinkKind::FallThrough);
        draw_arrows(
            &mut lines,
            jumps
                .filter_map(|link| Some((rows[link.from]?.1, rows[link.to]?.0)))
                .collect(),
        );
        Annotation { graph: self, lines }
    }

    /// Gives the rows of the block's first and last instruction.
    fn list_block<'a>(
        &'a self,
        block: usize,
        source: &mut Option<&'a SourceLine>,
        lines: &mut Vec<AnnotatedLine>,
    ) -> (usize, usize) {
        let blank = AnnotatedLine {
            block,
            ..Default::default()
        };
        let Block {
            count,
            instructions,
            in_loop,
            ..
        } = &self.blocks[block];
        if let Some(nest) = in_loop
            .map(|nest| &self.loops[nest])
            .filter(|nest| nest.header == block)
        {
            lines.push(AnnotatedLine {
                kind: LineKind::Loop,
                text: nest.totals.summary(),
                ..blank.clone()
            });
        }
        let mut first = None;
        for instruction in instructions {
            if let Some(line) = instruction
                .source
                .as_ref()
                .filter(|&line| Some(line) != source.replace(line))
            {
                let text = line.text.as_deref().unwrap_or_default().into();
                lines.push(AnnotatedLine {
                    kind: LineKind::Source,
                    position: line.label(),
                    text,
                    ..blank.clone()
                });
            }
            let taken = instruction.taken;
            let is_conditional = matches!(
                instruction.kind,
                Some(BranchKind::Cond | BranchKind::Unknown)
            );
            let passed = self
                .links_from(block)
                .iter()
                .find(|link| link.kind == LinkKind::FallThrough);
            let executed = taken
                .count
                .saturating_add(passed.map_or(0, |link| link.count));
            let share =
                (is_conditional && executed > 0).then(|| taken.count as f64 / executed as f64);
            lines.push(AnnotatedLine {
                count: if first.is_none() {
                    thousands(*count)
                } else {
                    String::new()
                },
                taken: share.map(percent).unwrap_or_default(),
                mispredicted: taken
                    .mispredicts
                    .filter(|missed| missed.sum > 0)
                    .map(|missed| percent(missed.mean()))
                    .unwrap_or_default(),
                cycles: taken
                    .cycles
                    .map(|cycles| format!("{:.1}", cycles.mean()))
                    .unwrap_or_default(),
                position: self.label(&instruction.location),
                text: instruction.describe(),
                ..blank.clone()
            });
            first.get_or_insert(lines.len() - 1);
        }
        (first.unwrap_or_default(), lines.len() - 1)
    }
}

impl super::Loop {
    /// `loop · 28.3 trips · 24 cycles an iteration`.
    pub fn summary(&self) -> String {
        let name = if self.irreducible {
            "irreducible loop"
        } else {
            "loop"
        };
        let cycles = self
            .cycles_per_iteration
            .as_ref()
            .map(|cycles| format!(" · {} cycles each", compact(cycles.median)));
        format!(
            "{name} · {} trips{}",
            self.trips.mean_text(),
            cycles.unwrap_or_default()
        )
    }
}

/// `jumps` are pairs of rows. Short ones get the lanes nearest the code, and those to one row share
/// a lane.
fn draw_arrows(lines: &mut [AnnotatedLine], mut jumps: Vec<(usize, usize)>) {
    const UP: u8 = 1;
    const DOWN: u8 = 2;
    const RIGHT: u8 = 4;
    const LEFT: u8 = 8;
    jumps.sort_by_key(|&(from, to)| from.abs_diff(to));
    let mut targets = vec![[None; LANES]; lines.len()];
    let mut cells = vec![[0u8; LANES]; lines.len()];
    let mut ends = vec![' '; lines.len()];
    let mut used = 0;
    for (from, to) in jumps {
        let (top, bottom) = (from.min(to), from.max(to));
        let is_free = |&lane: &usize| {
            targets[top..=bottom]
                .iter()
                .all(|row| row[lane].is_none_or(|target| target == to))
        };
        let Some(lane) = (0..LANES).find(is_free) else {
            continue;
        };
        used = used.max(lane + 1);
        for row in top..=bottom {
            targets[row][lane] = Some(to);
            cells[row][lane] |= (UP * u8::from(row > top)) | (DOWN * u8::from(row < bottom));
        }
        for row in [from, to] {
            cells[row][lane] |= RIGHT;
            cells[row][..lane]
                .iter_mut()
                .for_each(|cell| *cell |= LEFT | RIGHT);
            ends[row] = if row == to || ends[row] == '>' {
                '>'
            } else {
                '─'
            };
        }
    }
    let shapes: Vec<char> = " │││─└┌├─┘┐┤─┴┬┼".chars().collect();
    for ((line, cells), end) in lines.iter_mut().zip(cells).zip(ends).filter(|_| used > 0) {
        line.arrows = cells[..used]
            .iter()
            .rev()
            .map(|&cell| shapes[usize::from(cell)])
            .chain([end])
            .collect();
    }
}

impl Annotation<'_> {
    /// The listing as text that is safe to send to a terminal.
    pub fn to_text(&self, style: Style) -> String {
        let hottest = self
            .graph
            .blocks
            .iter()
            .map(|block| block.count)
            .max()
            .unwrap_or(0);
        let mut table = Table::new(
            [">count", ">taken", ">mispredicted", ">cycles", "", "", ""],
            style,
        );
        for line in &self.lines {
            let count = self.graph.blocks[line.block].count;
            let heat = (count > hottest / 2)
                .then_some(Colour::Red)
                .or((count > hottest / 10).then_some(Colour::Yellow));
            let (colour, indent) = match line.kind {
                LineKind::Instruction => ((count == 0).then_some(Colour::Dim), "    "),
                LineKind::Source => (Some(Colour::Green), ""),
                LineKind::Loop => (Some(Colour::Blue), ""),
                LineKind::Folded => (Some(Colour::Dim), ""),
            };
            let position_colour = if line.kind == LineKind::Source {
                colour
            } else {
                Some(Colour::Dim)
            };
            table.row([
                (line.count.clone(), heat),
                (line.taken.clone(), None),
                (line.mispredicted.clone(), Some(Colour::Magenta)),
                (line.cycles.clone(), None),
                (line.arrows.clone(), Some(Colour::Cyan)),
                (shorten(&line.position, 32).into(), position_colour),
                (format!("{indent}{}", shorten(&line.text, 110)), colour),
            ]);
        }
        let name = crate::base::safe(&self.graph.function.name);
        format!(
            "{}   {}\n\n{table}",
            style.paint(Colour::Bold, &name),
            crate::base::safe(&self.graph.caption())
        )
    }
}

impl fmt::Display for Annotation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(Style::Plain))
    }
}
