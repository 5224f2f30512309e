//! Matches the code of one function in two recordings: by offset in one build, by source line
//! across two.

use std::collections::BTreeMap;

use super::align::moved_lines;
use super::{LineTotals, Pair};
use crate::analysis::profile::Measured;
use crate::analysis::{Graph, Instruction, LinkKind};
use crate::model::BranchKind;

/// What an instruction is matched by.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// A file's name and a line, as the later build has it.
    Line(String, u32),
    /// A line that the later build does not have.
    Gone(String, u32),
    /// The label of a branch.
    Offset(String),
}

pub(super) struct Matcher {
    /// The same instructions lie at the same offsets.
    pub same_code: bool,
    moved: BTreeMap<String, BTreeMap<u32, u32>>,
}

/// Offsets differ between builds even where the function does not.
pub(super) fn relative(graph: &Graph, instruction: &Instruction) -> u64 {
    let offset = instruction.location.place.offset.0;
    let part = graph
        .function
        .ranges
        .iter()
        .position(|range| range.contains(&offset))
        .unwrap_or(0);
    let is_named = graph.function.mangled.is_some();
    if is_named {
        (part as u64) << 32 | offset.wrapping_sub(graph.function.ranges[part].start)
    } else {
        offset
    }
}

fn instructions(graph: &Graph) -> impl Iterator<Item = &Instruction> {
    graph.blocks.iter().flat_map(|block| &block.instructions)
}

fn mnemonic(instruction: &Instruction) -> Option<&str> {
    instruction.text.as_ref()?.split(' ').next()
}

fn file_and_line(instruction: &Instruction) -> Option<(String, u32)> {
    instruction.source.as_ref().map(|line| {
        (
            line.file.rsplit('/').next().unwrap_or_default().into(),
            line.line,
        )
    })
}

impl Matcher {
    pub fn new(Pair { before, after }: Pair<&Graph>) -> Self {
        let code =
            |graph| instructions(graph).map(move |own| (relative(graph, own), mnemonic(own)));
        let same_module = before.blocks[0].start.module == after.blocks[0].start.module;
        let same_code = if code(before)
            .chain(code(after))
            .all(|(_, mnemonic)| mnemonic.is_some())
        {
            code(before).eq(code(after))
        } else {
            same_module
        };
        let files = |graph| {
            let mut files: BTreeMap<String, BTreeMap<u32, Vec<_>>> = BTreeMap::new();
            for (instruction, (file, line)) in
                instructions(graph).filter_map(|own| Some((own, file_and_line(own)?)))
            {
                files
                    .entry(file)
                    .or_default()
                    .entry(line)
                    .or_default()
                    .push(mnemonic(instruction));
            }
            files
        };
        let later = files(after);
        let moved = files(before).into_iter().filter_map(|(file, lines)| {
            let moved = moved_lines(&lines, later.get(&file)?);
            Some((file, moved))
        });
        Self {
            same_code,
            moved: moved.collect(),
        }
    }

    /// Whether anything finer than the whole function can be compared.
    pub fn can_match(&self) -> bool {
        self.same_code || !self.moved.is_empty()
    }

    pub fn key(&self, graph: &Graph, instruction: &Instruction, is_before: bool) -> Option<Key> {
        match file_and_line(instruction).filter(|_| !self.moved.is_empty()) {
            Some((file, line)) if is_before => Some(
                match self.moved.get(&file).and_then(|moved| moved.get(&line)) {
                    Some(&line) => Key::Line(file, line),
                    None => Key::Gone(file, line),
                },
            ),
            Some((file, line)) => Some(Key::Line(file, line)),
            None if self.same_code && instruction.kind.is_some() => {
                Some(Key::Offset(graph.label(&instruction.location)))
            }
            None => None,
        }
    }

    /// The totals of each line, with one of its instructions.
    pub fn totals<'a>(
        &self,
        graph: &'a Graph,
        is_before: bool,
    ) -> BTreeMap<Key, (&'a Instruction, LineTotals)> {
        let mut lines = BTreeMap::new();
        for (index, block) in graph.blocks.iter().enumerate() {
            for instruction in &block.instructions {
                let Some(key) = self.key(graph, instruction, is_before) else {
                    continue;
                };
                let (_, line): &mut (_, LineTotals) = lines
                    .entry(key)
                    .or_insert((instruction, LineTotals::default()));
                line.count = line.count.max(block.count);
                line.branches = line.branches.saturating_add(instruction.taken.count);
                if matches!(
                    instruction.kind,
                    Some(BranchKind::Cond | BranchKind::Unknown)
                ) {
                    let passed = graph
                        .links_from(index)
                        .iter()
                        .filter(|link| link.kind == LinkKind::FallThrough);
                    line.taken = line.taken.saturating_add(instruction.taken.count);
                    line.not_taken =
                        passed.fold(line.not_taken, |sum, link| sum.saturating_add(link.count));
                }
                line.mispredicts =
                    Measured::combine(line.mispredicts, instruction.taken.mispredicts);
            }
        }
        lines
    }
}
