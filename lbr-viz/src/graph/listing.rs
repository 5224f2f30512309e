//! The code inside a block's box: source lines, calls and instructions, as many as fit.

use std::cmp::Reverse;

use lbr_core::analysis::{Block, Instruction, SourceLine};
use lbr_core::model::BranchKind;
use lbr_core::render::text::{abbreviate, shorten};
use lbr_core::symbols::Inlined;

use super::options::Detail;
use crate::diagram::{Row, Tone};
use crate::svg::clipped;

const WIDEST_TEXT: usize = 46;

/// How much a row deserves its room, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RowWorth {
    Instruction,
    /// The last instruction but one, which is often the comparison; or what was inlined.
    Context,
    SourceLine,
    Call,
    LastInstruction,
}

/// At most `most` rows that show `block`.
pub(super) fn rows(block: &Block, detail: Detail, most: usize) -> Vec<Row> {
    if detail == Detail::Counts {
        return Vec::new();
    }
    trimmed(all_rows(block, detail), most)
}

fn all_rows(block: &Block, detail: Detail) -> Vec<(RowWorth, Row)> {
    let has_source = block.instructions.iter().any(|instruction| {
        let line = instruction.source.as_ref();
        line.is_some_and(|line| line.text.is_some())
    });
    let with_source = has_source && matches!(detail, Detail::Full | Detail::Source);
    let with_instructions = detail == Detail::Full || !with_source;
    let (indent, tone) = if with_source {
        ("  ", Tone::Soft)
    } else {
        ("", Tone::Plain)
    };

    let mut rows = Vec::new();
    let mut lines_shown: Vec<&SourceLine> = Vec::new();
    for (index, instruction) in block.instructions.iter().enumerate() {
        if with_source
            && let Some(line) = &instruction.source
            && !lines_shown.contains(&line)
            && let Some(row) = source_row(line)
        {
            lines_shown.push(line);
            rows.push((RowWorth::SourceLine, row));
        }

        if let Some(row) = call_row(instruction, indent, with_instructions) {
            rows.push((RowWorth::Call, row));
        } else if with_instructions && is_known(instruction) {
            let worth = match block.instructions.len() - index {
                1 => RowWorth::LastInstruction,
                2 => RowWorth::Context,
                _ => RowWorth::Instruction,
            };
            let text = format!("{indent}{}", shorten(&instruction.describe(), WIDEST_TEXT));
            rows.push((worth, Row::of(tone, text)));
        }
    }

    // Many blocks of an inlined library count for one line, and only this tells them apart.
    if !with_instructions
        && let Some(last) = block.instructions.last()
        && let Some(names) = inlined_from_elsewhere(last)
    {
        rows.push((
            RowWorth::Context,
            Row::of(Tone::Soft, format!("  in {names}")),
        ));
    }
    rows
}

/// Without the binary, all that is known of an instruction may be that it is there.
fn is_known(instruction: &Instruction) -> bool {
    instruction.text.is_some() || !matches!(instruction.kind, None | Some(BranchKind::Unknown))
}

/// There is none for a line such as `}`, which says nothing.
fn source_row(line: &SourceLine) -> Option<Row> {
    let text = line.text.as_ref()?;
    if !text.chars().any(char::is_alphanumeric) {
        return None;
    }
    let number = Row::of(Tone::Faint, format!("{} ", line.line));
    Some(number.then(Tone::Plain, clipped(text, WIDEST_TEXT)))
}

/// `call parse and 2 more`, if the instruction went to other functions. Among instructions, the
/// name lines up with their operands.
fn call_row(instruction: &Instruction, indent: &str, among_instructions: bool) -> Option<Row> {
    let ((callee, _), others) = instruction.callees.split_first()?;
    let is_call = instruction.kind.is_some_and(BranchKind::is_call);
    let verb = if is_call { "call" } else { "jump" };
    let verb = if among_instructions {
        format!("{indent}{verb:7}")
    } else {
        format!("{indent}{verb} ")
    };
    let name = abbreviate(&callee.label(), WIDEST_TEXT - 10).into_owned();
    let others = match others.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let row = Row::of(Tone::Soft, verb).then(Tone::Blue, name);
    Some(row.then(Tone::Soft, others))
}

/// `entry › find`: the outermost and innermost inlined function, if the line shown is not the
/// innermost.
fn inlined_from_elsewhere(instruction: &Instruction) -> Option<String> {
    let (location, shown) = (&instruction.location, instruction.source.as_ref()?);
    let name = |call: &Inlined| {
        let path = abbreviate(&call.function, 60).into_owned();
        let mut parts = path
            .rsplit("::")
            .filter(|part| !part.starts_with(['<', '{']));
        shorten(parts.next().unwrap_or_default(), WIDEST_TEXT / 2 - 3).into_owned()
    };
    match &location.inlined[..] {
        _ if location.file.as_ref() == Some(&shown.file) => None,
        [] => None,
        [only] => Some(name(only)),
        [innermost, .., outermost] => Some(format!("{} › {}", name(outermost), name(innermost))),
    }
}

/// Drops the least deserving rows, the later ones first, and says how many went.
fn trimmed(rows: Vec<(RowWorth, Row)>, most: usize) -> Vec<Row> {
    let mut dropped = Vec::new();
    if rows.len() > most {
        let mut best_first: Vec<usize> = (0..rows.len()).collect();
        best_first.sort_by_key(|&index| Reverse(rows[index].0));
        // The notice takes a row too.
        dropped = best_first.split_off(most - 1);
        dropped.sort_unstable();
    }

    let mut kept = Vec::new();
    for (index, (_, row)) in rows.into_iter().enumerate() {
        if dropped.first() == Some(&index) {
            let notice = format!("  ⋯ {} more lines", dropped.len());
            kept.push(Row::of(Tone::Faint, notice));
        } else if dropped.binary_search(&index).is_err() {
            kept.push(row);
        }
    }
    kept
}
