//! Matches the code of one function in two recordings: by offset in one build, by source line
//! across two.

use std::collections::BTreeMap;

use super::align::moved_lines;
use super::pair::{DiffSide, Pair};
use crate::analysis::{Graph, Instruction};

/// What an instruction is matched by.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MatchKey {
    /// A file's name and a line, as the later build has it.
    Line(String, u32),
    /// A line that the later build does not have.
    Gone(String, u32),
    /// The label of a branch.
    Offset(String),
}

pub(super) struct CodeMatcher<'a> {
    pub graphs: Pair<&'a Graph>,
    /// The same instructions lie at the same offsets.
    pub same_code: bool,
    /// For each file of both builds, the lines that the earlier one's became.
    moved: BTreeMap<&'a str, BTreeMap<u32, u32>>,
}

impl<'a> CodeMatcher<'a> {
    pub fn new(graphs: Pair<&'a Graph>) -> Self {
        let files = graphs.map(mnemonics_by_line);
        let mut moved = BTreeMap::new();
        for (&file, before) in &files.before {
            if let Some(after) = files.after.get(file) {
                moved.insert(file, moved_lines(before, after));
            }
        }
        Self {
            graphs,
            same_code: is_same_code(graphs),
            moved,
        }
    }

    /// Whether anything finer than the whole function can be compared.
    pub fn can_match(&self) -> bool {
        self.same_code || !self.moved.is_empty()
    }

    /// By its line if the builds share a file. Otherwise only a branch of the same code has a key.
    pub fn key(&self, side: DiffSide, instruction: &Instruction) -> Option<MatchKey> {
        if !self.moved.is_empty()
            && let Some(source) = &instruction.source
        {
            let file = source.file_name();
            if side == DiffSide::After {
                return Some(MatchKey::Line(file.into(), source.line));
            }
            return Some(
                match self
                    .moved
                    .get(file)
                    .and_then(|lines| lines.get(&source.line))
                {
                    Some(&line) => MatchKey::Line(file.into(), line),
                    None => MatchKey::Gone(file.into(), source.line),
                },
            );
        }
        self.key_by_offset(side, instruction)
    }

    pub fn key_by_offset(&self, side: DiffSide, instruction: &Instruction) -> Option<MatchKey> {
        let label = || self.graphs.get(side).label(&instruction.location);
        (self.same_code && instruction.kind.is_some()).then(|| MatchKey::Offset(label()))
    }
}

/// Where an instruction is in its function, as one number: the index of its part, then its offset
/// in that. Offsets in the file differ between builds even where the function does not.
pub(super) fn relative(graph: &Graph, instruction: &Instruction) -> u64 {
    let function = &graph.function;
    let offset = instruction.location.place.offset.0;
    // Without a symbol, the parts are only the stretches that ran.
    if function.mangled.is_none() {
        return offset;
    }

    let part = function
        .ranges
        .iter()
        .position(|range| range.contains(&offset))
        .unwrap_or(0);
    ((part as u64) << u32::BITS) | offset.wrapping_sub(function.ranges[part].start)
}

fn instructions(graph: &Graph) -> impl Iterator<Item = &Instruction> {
    graph.blocks.iter().flat_map(|block| &block.instructions)
}

fn mnemonic(instruction: &Instruction) -> Option<&str> {
    instruction.text.as_ref()?.split(' ').next()
}

fn is_same_code(Pair { before, after }: Pair<&Graph>) -> bool {
    let has_code = |graph| instructions(graph).all(|own| own.text.is_some());
    if !has_code(before) || !has_code(after) {
        return before.blocks[0].start.module == after.blocks[0].start.module;
    }
    let code = |graph| instructions(graph).map(move |own| (relative(graph, own), mnemonic(own)));
    code(before).eq(code(after))
}

/// What a line is known by when its number has changed.
type LineMnemonics<'a> = Vec<Option<&'a str>>;

fn mnemonics_by_line(graph: &Graph) -> BTreeMap<&str, BTreeMap<u32, LineMnemonics<'_>>> {
    let mut files: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for instruction in instructions(graph) {
        if let Some(source) = &instruction.source {
            let lines = files.entry(source.file_name()).or_default();
            lines
                .entry(source.line)
                .or_default()
                .push(mnemonic(instruction));
        }
    }
    files
}
