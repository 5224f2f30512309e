//! What the box of a block or of a stub says, and how hot it looks.

use lbr_core::analysis::Graph;
use lbr_core::render::text::{compact, counted, percent, shorten};

use super::fold::Folding;
use super::listing;
use super::options::Detail;
use crate::diagram::{Card, Fill, Row, Tone};

/// The least share of the hottest block's count for heat 1 to 4.
const HEAT_STEPS: [f64; 4] = [0.01, 0.05, 0.2, 0.5];

/// [`Detail::Auto`] shows instructions in a graph of up to this many blocks.
const FEW_BLOCKS: usize = 12;

const LONGEST_NAME: usize = 30;
const LONGEST_POSITION: usize = 26;

/// The count of the block that ran most often.
pub(crate) fn hottest_count(graph: &Graph) -> u64 {
    graph
        .blocks
        .iter()
        .map(|block| block.count)
        .fold(0, u64::max)
}

/// From 0 to 4.
pub(crate) fn heat(count: u64, hottest: u64) -> u8 {
    if count == 0 {
        return 0;
    }
    let is_reached = |&&step: &&f64| count as f64 >= step * hottest as f64;
    HEAT_STEPS.iter().filter(is_reached).count() as u8
}

/// What can be said of a block whose count is 0.
pub(super) fn never_ran(graph: &Graph) -> &'static str {
    if graph.exact {
        "never ran"
    } else {
        "in no sample"
    }
}

/// A card for each node, in the same order.
pub(super) fn for_nodes(graph: &Graph, folding: &Folding, detail: Detail) -> Vec<Card> {
    let hottest = hottest_count(graph);
    let mut cards = Vec::new();
    for (index, node) in folding.nodes.iter().enumerate() {
        let mut card = if folding.is_stub(index) {
            stub_card(graph, &node.blocks, hottest)
        } else {
            let block = &graph.blocks[node.blocks[0]];
            let is_warm = heat(block.count, hottest) > 0;
            let (detail, most_rows) = detail_and_rows(detail, folding.first_stub, is_warm);
            Card {
                rows: listing::rows(block, detail, most_rows),
                ..bare_card(graph, node.blocks[0], hottest)
            }
        };
        card.region = folding.region_of(node.in_loop);
        cards.push(card);
    }
    cards
}

/// What a card shows, and in how many rows at most, when `blocks_shown` share the picture.
fn detail_and_rows(chosen: Detail, blocks_shown: usize, is_warm: bool) -> (Detail, usize) {
    match chosen {
        Detail::Auto if blocks_shown <= FEW_BLOCKS => (Detail::Full, if is_warm { 14 } else { 7 }),
        Detail::Auto => (Detail::Source, if is_warm { 5 } else { 3 }),
        Detail::Source => (Detail::Source, 16),
        _ => (chosen, 200),
    }
}

/// A block's card without its code: its name, its count, and the loop that it starts.
fn bare_card(graph: &Graph, index: usize, hottest: u64) -> Card {
    let block = &graph.blocks[index];

    let is_entry = block.start.place == graph.function.entry
        && (block.entered > 0 || block.start.symbol.is_some());
    let mut head = if is_entry {
        Row::of(Tone::Bold, "entry")
    } else {
        Row::of(
            Tone::Bold,
            shorten(&graph.label(&block.start), LONGEST_NAME),
        )
    };
    let mut instructions = block.instructions.iter();
    if let Some(line) = instructions.find_map(|instruction| instruction.source.as_ref()) {
        let position = format!("  {}", shorten(&line.label(), LONGEST_POSITION));
        head = head.then(Tone::Soft, position);
    }

    let mut banner = None;
    if let Some(innermost) = block.in_loop
        && graph.loops[innermost].header == index
    {
        let totals = &graph.loops[innermost].totals;
        let summary = Row::of(Tone::Bold, totals.summary());
        banner = Some(summary.ending(Tone::Plain, percent(totals.share)));
    }

    Card {
        banner,
        head: head.ending(Tone::Bold, compact(block.count)),
        fill: match block.count {
            0 => Fill::Absent,
            count => Fill::Heat(heat(count, hottest)),
        },
        block: Some(index),
        ..Card::default()
    }
}

fn stub_card(graph: &Graph, blocks: &[usize], hottest: u64) -> Card {
    let count_of = |&block: &usize| graph.blocks[block].count;
    let busiest = blocks.iter().copied().max_by_key(count_of);
    let highest_count = busiest.as_ref().map_or(0, count_of);
    let size = blocks.len() as u64;

    let head = if highest_count == 0 {
        let blocks = counted(size, "block", "blocks");
        Row::of(Tone::Soft, format!("{blocks} {}", never_ran(graph)))
    } else if size == 1 {
        return bare_card(graph, blocks[0], hottest);
    } else {
        Row::of(Tone::Soft, counted(size, "more block", "more blocks"))
            .ending(Tone::Soft, format!("≤{}", compact(highest_count)))
    };
    Card {
        head,
        block: busiest,
        ..Card::default()
    }
}
