//! What a block's box says.

use lbr_core::analysis::{Block, Graph, Instruction, SourceLine};
use lbr_core::model::BranchKind;
use lbr_core::render::text::{abbreviate, compact, counted, percent, shorten};
use lbr_core::symbols::Inlined;

use super::Detail;
use crate::diagram::{Card, Fill, Row, Tone};

const WIDEST_TEXT: usize = 46;

/// The least share of the hottest block's count for heat 1 to 4.
pub(super) const HEAT_STEPS: [f64; 4] = [0.01, 0.05, 0.2, 0.5];

pub(crate) fn heat(count: u64, hottest: u64) -> u8 {
    HEAT_STEPS
        .iter()
        .filter(|&&step| count > 0 && count as f64 >= step * hottest as f64)
        .count() as u8
}

/// `text` with its end cut off, which in a line of code matters least.
pub(crate) fn clipped(text: &str, width: usize) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.chars().count() <= width {
        text
    } else {
        text.chars().take(width - 1).chain(['…']).collect()
    }
}

pub(super) fn block(
    graph: &Graph,
    index: usize,
    hottest: u64,
    detail: Detail,
    most_rows: usize,
) -> Card {
    let block = &graph.blocks[index];
    let is_entry = block.start.place == graph.function.entry
        && (block.entered > 0 || block.start.symbol.is_some());
    let mut head = Row::of(
        Tone::Bold,
        if is_entry {
            "entry".into()
        } else {
            shorten(&graph.label(&block.start), 30).into_owned()
        },
    );
    let source = block
        .instructions
        .iter()
        .find_map(|instruction| instruction.source.as_ref());
    if let Some(line) = source {
        head = head.then(Tone::Soft, format!("  {}", shorten(&line.label(), 26)));
    }
    let nest = block
        .in_loop
        .map(|nest| &graph.loops[nest])
        .filter(|nest| nest.header == index);
    Card {
        banner: nest.map(|nest| {
            Row::of(Tone::Bold, nest.totals.summary())
                .ending(Tone::Plain, percent(nest.totals.share))
        }),
        head: head.ending(Tone::Bold, compact(block.count)),
        rows: trimmed(rows(block, detail), most_rows),
        fill: if block.count == 0 {
            Fill::Absent
        } else {
            Fill::Heat(heat(block.count, hottest))
        },
        block: Some(index),
        ..Card::default()
    }
}

pub(super) fn stub(graph: &Graph, blocks: &[usize], hottest: u64) -> Card {
    let most = blocks
        .iter()
        .map(|&block| graph.blocks[block].count)
        .max()
        .unwrap_or(0);
    let count = blocks.len() as u64;
    let head = match most {
        0 if graph.exact => Row::of(
            Tone::Soft,
            format!("{} never ran", counted(count, "block", "blocks")),
        ),
        0 => Row::of(
            Tone::Soft,
            format!("{} in no sample", counted(count, "block", "blocks")),
        ),
        _ if count == 1 => return block(graph, blocks[0], hottest, Detail::Counts, 0),
        _ => Row::of(Tone::Soft, counted(count, "more block", "more blocks"))
            .ending(Tone::Soft, format!("≤{}", compact(most))),
    };
    Card {
        head,
        block: blocks
            .iter()
            .copied()
            .max_by_key(|&block| graph.blocks[block].count),
        ..Card::default()
    }
}

/// Rows, each with how much it deserves its room.
fn rows(block: &Block, detail: Detail) -> Vec<(u8, Row)> {
    let readable = |instruction: &Instruction| {
        instruction
            .source
            .as_ref()
            .is_some_and(|line| line.text.is_some())
    };
    let with_source =
        matches!(detail, Detail::Full | Detail::Source) && block.instructions.iter().any(readable);
    let with_code = detail == Detail::Full || !with_source;
    let (mut rows, mut lines): (_, Vec<&SourceLine>) = (Vec::new(), Vec::new());
    for (index, instruction) in block
        .instructions
        .iter()
        .enumerate()
        .filter(|_| detail != Detail::Counts)
    {
        if let Some(line) = instruction
            .source
            .as_ref()
            .filter(|line| with_source && !lines.contains(line))
            && let Some(text) = line
                .text
                .as_ref()
                .filter(|text| text.chars().any(char::is_alphanumeric))
        {
            lines.push(line);
            let number = Row::of(Tone::Faint, format!("{} ", line.line));
            rows.push((2, number.then(Tone::Plain, clipped(text, WIDEST_TEXT))));
        }
        let indent = if with_source { "  " } else { "" };
        let from_end = block.instructions.len() - index;
        if let Some((callee, _)) = instruction.callees.first() {
            let others = instruction.callees.len() - 1;
            let others = if others > 0 {
                format!(" and {others} more")
            } else {
                String::new()
            };
            let verb = if instruction.kind.is_some_and(BranchKind::is_call) {
                "call"
            } else {
                "jump"
            };
            let name = abbreviate(&callee.label(), WIDEST_TEXT - 10).into_owned();
            let verb = if with_code {
                format!("{indent}{verb:7}")
            } else {
                format!("{indent}{verb} ")
            };
            rows.push((
                3,
                Row::of(Tone::Soft, verb)
                    .then(Tone::Blue, name)
                    .then(Tone::Soft, others),
            ));
        } else if with_code
            && (instruction.text.is_some()
                || instruction
                    .kind
                    .is_some_and(|kind| kind != BranchKind::Unknown))
        {
            let tone = if with_source { Tone::Soft } else { Tone::Plain };
            let text = format!("{indent}{}", shorten(&instruction.describe(), WIDEST_TEXT));
            rows.push((
                if from_end <= 2 {
                    1 + 3 * u8::from(from_end == 1)
                } else {
                    0
                },
                Row::of(tone, text),
            ));
        }
    }
    // Many blocks of an inlined library count for one line, and only this tells them apart.
    let inlined = block
        .instructions
        .last()
        .filter(|_| !with_code && detail != Detail::Counts)
        .and_then(inlined_from_elsewhere);
    rows.extend(inlined.map(|names| (1, Row::of(Tone::Soft, format!("  in {names}")))));
    rows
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
fn trimmed(rows: Vec<(u8, Row)>, most: usize) -> Vec<Row> {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by_key(|&row| std::cmp::Reverse(rows[row].0));
    let mut dropped = if rows.len() > most {
        order.split_off(most - 1)
    } else {
        Vec::new()
    };
    dropped.sort_unstable();
    let row = |(index, (_, row))| match dropped.binary_search(&index) {
        Ok(0) => Some(Row::of(
            Tone::Faint,
            format!("  ⋯ {} more lines", dropped.len()),
        )),
        Ok(_) => None,
        Err(_) => Some(row),
    };
    rows.into_iter().enumerate().filter_map(row).collect()
}
