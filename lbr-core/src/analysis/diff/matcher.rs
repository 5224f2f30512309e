//! Matches the code of one function in two recordings: by offset where its instructions are the
//! same, and else by source line.

use std::collections::{BTreeMap, BTreeSet};

use super::align::moved_lines;
use super::pair::{DiffSide, Pair};
use crate::analysis::{Graph, Instruction};

/// What an instruction is matched by.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::analysis) enum MatchKey {
    /// A file's name and a line, as the later build has it.
    Line(String, u32),
    /// A line that the later build does not have.
    Gone(String, u32),
    /// The label of a branch.
    Offset(String),
}

pub(in crate::analysis) struct CodeMatcher<'a> {
    pub graphs: Pair<&'a Graph>,
    /// The same instructions lie at the same offsets.
    pub same_code: bool,
    /// For the same code, the later instructions by their [`relative`] offsets.
    later: BTreeMap<u64, &'a Instruction>,
    /// For other code, what became of each file of the earlier build: its name, and its lines.
    moved: BTreeMap<&'a str, (&'a str, BTreeMap<u32, u32>)>,
}

impl<'a> CodeMatcher<'a> {
    pub fn new(graphs: Pair<&'a Graph>) -> Self {
        let mut matcher = Self {
            graphs,
            same_code: is_same_code(graphs),
            later: BTreeMap::new(),
            moved: BTreeMap::new(),
        };
        if matcher.same_code {
            let by_offset = |own| (relative(graphs.after, own), own);
            matcher.later = graphs.after.instructions().map(by_offset).collect();
            return matcher;
        }

        let files = graphs.map(mnemonics_by_line);
        for Pair { before, after } in same_files(files.as_ref()) {
            let lines = moved_lines(&files.before[before], &files.after[after]);
            matcher.moved.insert(before, (after, lines));
        }
        matcher
    }

    /// Whether anything finer than the whole function can be compared.
    pub fn can_match(&self) -> bool {
        self.same_code || !self.moved.is_empty()
    }

    /// By its line where that can be matched. Otherwise only a branch of the same code has a key.
    pub fn key(&self, side: DiffSide, instruction: &Instruction) -> Option<MatchKey> {
        if self.same_code {
            // Whatever has happened to the source, both count for the line that it has now.
            let later = self
                .later
                .get(&relative(self.graphs.get(side), instruction));
            return match later.and_then(|later| later.source.as_ref()) {
                Some(source) => Some(MatchKey::Line(source.file_name().into(), source.line)),
                None => self.key_by_offset(side, instruction),
            };
        }

        let source = instruction.source.as_ref().filter(|_| self.can_match())?;
        let (file, line) = (source.file_name(), source.line);
        if side == DiffSide::After {
            return Some(MatchKey::Line(file.into(), line));
        }
        let moved = self.moved.get(file);
        Some(
            match moved.and_then(|(file, lines)| Some((file, lines.get(&line)?))) {
                Some((&file, &line)) => MatchKey::Line(file.into(), line),
                None => MatchKey::Gone(file.into(), line),
            },
        )
    }

    pub fn key_by_offset(&self, side: DiffSide, instruction: &Instruction) -> Option<MatchKey> {
        let label = || self.graphs.get(side).label(&instruction.location);
        (self.same_code && instruction.kind.is_some()).then(|| MatchKey::Offset(label()))
    }
}

/// Where an instruction is in its function, as one number: the index of its part, then its offset
/// in that. Offsets in the file differ between builds even where the function does not.
pub(in crate::analysis) fn relative(graph: &Graph, instruction: &Instruction) -> u64 {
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

fn mnemonic(instruction: &Instruction) -> Option<&str> {
    instruction.text.as_ref()?.split(' ').next()
}

pub(super) fn is_same_code(Pair { before, after }: Pair<&Graph>) -> bool {
    let has_code = |graph: &Graph| graph.instructions().all(|own| own.text.is_some());
    if !has_code(before) || !has_code(after) {
        return before.blocks[0].start.module == after.blocks[0].start.module;
    }
    // A graph has only the padding that ran.
    let code = |graph| {
        let all = Graph::instructions(graph).map(move |own| (relative(graph, own), mnemonic(own)));
        all.filter(|&(_, name)| !matches!(name, Some("nop" | "int3")))
    };
    code(before).eq(code(after))
}

/// What a line is known by when its number has changed.
type LineMnemonics<'a> = Vec<Option<&'a str>>;

/// The lines of a function, by the names of their files.
type FileLines<'a> = BTreeMap<&'a str, BTreeMap<u32, LineMnemonics<'a>>>;

/// Pairs files by name, and those that were renamed by the lines that they have in common.
fn same_files<'a>(files: Pair<&FileLines<'a>>) -> Vec<Pair<&'a str>> {
    let later_files = files.after.keys().copied();
    let mut new: Vec<_> = later_files
        .filter(|file| !files.before.contains_key(file))
        .collect();

    let mut pairs = Vec::new();
    for (&before, lines) in files.before {
        if files.after.contains_key(before) {
            pairs.push(Pair {
                before,
                after: before,
            });
            continue;
        }

        let earlier: BTreeSet<_> = lines.values().collect();
        let shared = |&index: &usize| {
            let later = files.after[new[index]].values();
            later.filter(|code| earlier.contains(code)).count()
        };
        if let Some(best) = (0..new.len()).max_by_key(shared)
            && (shared(&best) > 0 || new.len() == 1)
        {
            let after = new.remove(best);
            pairs.push(Pair { before, after });
        }
    }
    pairs
}

fn mnemonics_by_line(graph: &Graph) -> FileLines<'_> {
    let mut files: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for instruction in graph.instructions() {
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
