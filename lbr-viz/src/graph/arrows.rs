//! Turns a graph's links into arrows: which are drawn, in what stroke, and with what label.

use std::collections::BTreeMap;

use lbr_core::analysis::{Graph, Link, LinkKind};
use lbr_core::render::text::{compact, percent};

use super::fold::Folding;
use crate::diagram::{Arrow, Diagram, Fill};
use crate::stroke::Stroke;

/// A branch stands out when it is mispredicted this often, and is among the few with the most
/// mispredicts.
const OFTEN_MISPREDICTED: f64 = 0.1;
const MOST_MISPREDICTED: usize = 4;
const FEWEST_MISPREDICTS: u64 = 5;

/// More arrows than this for every five cards make a thicket.
const MOST_ARROWS_FOR_FIVE_CARDS: usize = 8;
/// An arrow of less weight may be dropped from a thicket.
const LIGHT_WEIGHT: f64 = 0.05;

/// The links that one arrow stands for. There are several where stubs have merged their ends.
struct LinkBundle {
    /// The cards at its ends.
    from: usize,
    to: usize,
    /// Indices into the graph's links.
    links: Vec<usize>,
    count: u64,
}

/// Adds the arrows to a diagram that has its cards and regions, and gives the links of each.
pub(super) fn add(
    diagram: &mut Diagram,
    graph: &Graph,
    folding: &Folding,
    interest: &[u64],
) -> Vec<Vec<usize>> {
    let bundles = bundles(diagram, graph, folding, interest);
    let heaviest = bundles.iter().map(|bundle| bundle.count).fold(1, u64::max);
    let fewest_mispredicts = fewest_notable_mispredicts(graph);

    for bundle in &bundles {
        let link = &graph.links[bundle.links[0]];
        let missed = match bundle.links.len() {
            1 => notable_mispredict_rate(link, fewest_mispredicts),
            _ => None,
        };
        let stroke = if bundle.count == 0 {
            Stroke::Unused
        } else if missed.is_some() {
            Stroke::Alert
        } else if diagram.region_closed_by(bundle.from, bundle.to).is_some() {
            Stroke::Back
        } else if link.kind == LinkKind::FallThrough {
            Stroke::FallThrough
        } else {
            Stroke::Taken
        };

        // An arrow that is its block's only way out would just repeat the count on the card.
        let mut label = Vec::new();
        if bundle.count > 0 {
            let share = bundle.count as f64 / outflow(graph, link.from);
            let is_choice = folding.nodes[bundle.from].blocks.len() == 1 && share < 1.0;
            let leaves_stub = diagram.cards[bundle.from].fill == Fill::Absent;
            let count = compact(bundle.count);
            if is_choice {
                label.push(format!("{} · {count}", whole_percent(share)));
            } else if leaves_stub || matches!(stroke, Stroke::Alert | Stroke::Back) {
                label.push(count);
            }
        }
        if let Some(rate) = missed {
            label.push(format!("{} missed", whole_percent(rate)));
        }

        diagram.arrows.push(Arrow {
            from: bundle.from,
            to: bundle.to,
            stroke,
            weight: bundle.count as f64 / heaviest as f64,
            label,
        });
    }
    bundles.into_iter().map(|bundle| bundle.links).collect()
}

/// The links that are drawn, gathered by the cards at their ends.
fn bundles(
    diagram: &Diagram,
    graph: &Graph,
    folding: &Folding,
    interest: &[u64],
) -> Vec<LinkBundle> {
    // Ways that were never taken would crowd a picture that has no room for all the code.
    let mut nodes = folding.nodes.iter();
    let shows_unused_code = nodes.any(|node| interest[node.blocks[0]] == 0);
    let has_room = shows_unused_code || folding.shows_every_block();

    let mut by_ends: BTreeMap<_, LinkBundle> = BTreeMap::new();
    for (index, link) in graph.links.iter().enumerate() {
        let (Some(from), Some(to)) = (folding.node_of[link.from], folding.node_of[link.to]) else {
            continue;
        };
        // From a card to itself, a link is either a loop of one block or hidden inside a stub.
        let is_loop_header = diagram.cards[to].banner.is_some();
        if from == to && !is_loop_header {
            continue;
        }

        let joins_blocks = !folding.is_stub(from) && !folding.is_stub(to);
        let target_never_ran = graph.blocks[link.to].count == 0;
        let is_drawn = if link.count > 0 {
            true
        } else if joins_blocks {
            has_room || target_never_ran
        } else {
            has_room && target_never_ran && !folding.is_stub(from)
        };
        if !is_drawn {
            continue;
        }

        // A branch to the very next block and the fall-through to it stay two arrows.
        let falls_through = joins_blocks && link.kind == LinkKind::FallThrough;
        let key = (from, to, falls_through);
        let bundle = by_ends.entry(key).or_insert(LinkBundle {
            from,
            to,
            links: Vec::new(),
            count: 0,
        });
        bundle.links.push(index);
        bundle.count = bundle.count.saturating_add(link.count);
    }
    by_ends.into_values().collect()
}

/// How often control left a block, for another block or out of the function.
fn outflow(graph: &Graph, block: usize) -> f64 {
    let links = graph.links_from(block).iter();
    links.map(|link| link.count as f64).sum::<f64>() + graph.blocks[block].left as f64
}

/// How many mispredicts a link needs to be among those with the most.
fn fewest_notable_mispredicts(graph: &Graph) -> u64 {
    let mut sums = Vec::new();
    for link in &graph.links {
        if let Some(missed) = link.mispredicts
            && missed.mean() >= OFTEN_MISPREDICTED
        {
            sums.push(missed.sum);
        }
    }
    sums.sort_unstable_by(|a, b| b.cmp(a));
    let last_of_the_few = sums.get(MOST_MISPREDICTED - 1).copied().unwrap_or(0);
    last_of_the_few.max(FEWEST_MISPREDICTS)
}

fn notable_mispredict_rate(link: &Link, fewest: u64) -> Option<f64> {
    let missed = link.mispredicts?;
    (missed.mean() >= OFTEN_MISPREDICTED && missed.sum >= fewest).then(|| missed.mean())
}

/// Without a decimal, except near the ends.
fn whole_percent(share: f64) -> String {
    if (0.0095..0.99).contains(&share) {
        format!("{:.0}%", share * 100.0)
    } else {
        percent(share)
    }
}

/// Where stubs make a thicket, drops the lightest arrows that no card needs, with their `links`,
/// and says how many.
pub(super) fn thin_out(
    diagram: &mut Diagram,
    links: &mut Vec<Vec<usize>>,
    first_stub: usize,
) -> usize {
    let cards = diagram.cards.len();
    let has_stubs = first_stub < cards;
    if !has_stubs {
        return 0;
    }

    // Each card keeps its heaviest way out, and its heaviest way in that is no loop's way back.
    let mut has_way_out = vec![false; cards];
    let mut has_way_in = vec![false; cards];
    let mut spare = Vec::new();
    for index in diagram.arrows_heaviest_first() {
        let arrow = &diagram.arrows[index];
        let goes_forward = diagram.region_closed_by(arrow.from, arrow.to).is_none();
        let is_needed = !has_way_out[arrow.from] || (goes_forward && !has_way_in[arrow.to]);
        has_way_out[arrow.from] = true;
        has_way_in[arrow.to] |= goes_forward;

        let joins_stubs = arrow.from >= first_stub && arrow.to >= first_stub;
        if !is_needed && (arrow.weight < LIGHT_WEIGHT || joins_stubs) {
            spare.push(index);
        }
    }

    let most_arrows = cards * MOST_ARROWS_FOR_FIVE_CARDS / 5;
    let excess = diagram.arrows.len().saturating_sub(most_arrows);
    let mut dropped = spare.split_off(spare.len().saturating_sub(excess));
    dropped.sort_unstable();
    for &index in dropped.iter().rev() {
        diagram.arrows.remove(index);
        links.remove(index);
    }
    dropped.len()
}
