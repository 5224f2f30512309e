//! A function's control-flow graph as a picture.

pub(crate) mod cards;
mod fold;

use std::collections::BTreeMap;

use fold::Folding;
use lbr_core::Result;
use lbr_core::analysis::{Graph, Link, LinkKind};
use lbr_core::render::text::{abbreviate, compact, counted, percent};

use crate::Picture;
use crate::diagram::{Arrow, Diagram, Region};
use crate::frame::{Frame, Key};
use crate::stroke::Stroke;

/// A branch stands out when it is mispredicted this often, and is among the few with the most
/// mispredicts.
const OFTEN_MISPREDICTED: f64 = 0.1;
const MOST_MISPREDICTED: usize = 4;
const FEWEST_MISPREDICTS: u64 = 5;

/// How much a block says of its code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Source and instructions in a small graph, and less as it grows.
    #[default]
    Auto,
    /// Every source line and instruction.
    Full,
    /// Source lines and calls; instructions where there is no source.
    Source,
    /// Instructions.
    Instructions,
    /// Only its place and its count.
    Counts,
}

/// How to draw a [`Graph`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphOptions {
    /// How much a block says of its code.
    pub detail: Detail,
    /// About how many blocks to show; colder ones fold into stubs. `None` shows all, even those
    /// that never ran.
    pub blocks: Option<usize>,
}

impl GraphOptions {
    /// The most blocks that are laid out. Beyond it the time grows fast, and nobody could read the
    /// result.
    pub const MOST_BLOCKS: usize = 500;
}

impl Default for GraphOptions {
    fn default() -> Self {
        Self {
            detail: Detail::Auto,
            blocks: Some(24),
        }
    }
}

/// Draws a control-flow graph.
pub fn graph(graph: &Graph, options: &GraphOptions) -> Result<Picture> {
    let counts: Vec<u64> = graph.blocks.iter().map(|block| block.count).collect();
    Folded::new(graph, &counts, options).diagram.draw()
}

/// A graph's diagram, and what its arrows stand for.
pub(crate) struct Folded {
    pub diagram: Diagram,
    /// For each arrow, indices into the graph's links.
    pub links: Vec<Vec<usize>>,
    /// For each card, indices into the graph's blocks.
    pub blocks: Vec<Vec<usize>>,
    /// The cards before this one show one block each.
    first_stub: usize,
}

impl Folded {
    pub fn new(graph: &Graph, interest: &[u64], options: &GraphOptions) -> Self {
        let most = match options.blocks {
            None if graph.blocks.len() <= GraphOptions::MOST_BLOCKS => usize::MAX,
            blocks => blocks.unwrap_or(usize::MAX).min(GraphOptions::MOST_BLOCKS),
        };
        let folding = Folding::new(graph, interest, most);
        let region_of =
            |nest: Option<usize>| nest.and_then(|nest| folding.loops.binary_search(&nest).ok());
        let hottest = graph
            .blocks
            .iter()
            .map(|block| block.count)
            .max()
            .unwrap_or(0);
        let first_stub = folding.nodes.partition_point(|node| !node.is_stub);

        let mut diagram = Diagram::default();
        for node in &folding.nodes {
            let block = node.blocks[0];
            let is_warm = cards::heat(graph.blocks[block].count, hottest) > 0;
            let (detail, rows) = match options.detail {
                Detail::Auto if first_stub <= 12 => (Detail::Full, if is_warm { 14 } else { 7 }),
                Detail::Auto => (Detail::Source, if is_warm { 5 } else { 3 }),
                Detail::Source => (Detail::Source, 16),
                chosen => (chosen, 200),
            };
            let mut card = if node.is_stub {
                cards::stub(graph, &node.blocks, hottest)
            } else {
                cards::block(graph, block, hottest, detail, rows)
            };
            card.region = region_of(node.in_loop);
            diagram.cards.push(card);
        }
        let region = |&nest: &usize| Region {
            header: folding.node_of[graph.loops[nest].header]
                .expect("a loop is drawn only with its header"),
            parent: region_of(graph.loops[nest].parent),
        };
        diagram.regions = folding.loops.iter().map(region).collect();

        let mut folded = Self {
            diagram,
            links: Vec::new(),
            blocks: folding
                .nodes
                .iter()
                .map(|node| node.blocks.clone())
                .collect(),
            first_stub,
        };
        folded.add_arrows(graph, &folding, interest);
        let thinned = folded.thin_arrows();
        folded.diagram.frame = frame(graph, &folded.diagram, &folding, thinned);
        folded
    }

    fn add_arrows(&mut self, graph: &Graph, folding: &Folding, interest: &[u64]) {
        let is_whole = folding
            .nodes
            .iter()
            .any(|node| interest[node.blocks[0]] == 0)
            || folding.node_of.iter().all(Option::is_some)
                && self.first_stub == folding.nodes.len();
        let mut bundles: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, link) in graph.links.iter().enumerate() {
            let Some((from, to)) = folding.node_of[link.from].zip(folding.node_of[link.to]) else {
                continue;
            };
            let is_header = self.diagram.cards[to].banner.is_some();
            let is_single = from.max(to) < self.first_stub;
            // Ways that were never taken would crowd a large picture.
            let is_shown = is_single || graph.blocks[link.to].count == 0 && from < self.first_stub;
            let matters = link.count > 0
                || (is_shown && is_whole)
                || (is_single && graph.blocks[link.to].count == 0);
            if matters && (from != to || is_header) {
                bundles
                    .entry((from, to, is_single && link.kind == LinkKind::FallThrough))
                    .or_default()
                    .push(index);
            }
        }
        let count_of = |links: &[usize]| {
            links.iter().fold(0u64, |sum, &link| {
                sum.saturating_add(graph.links[link].count)
            })
        };
        let heaviest = bundles
            .values()
            .map(|links| count_of(links))
            .max()
            .unwrap_or(0)
            .max(1);
        let often = graph
            .links
            .iter()
            .filter(|link| mispredict_rate(link, 0).is_some());
        let mut mispredicts: Vec<u64> = often
            .filter_map(|link| Some(link.mispredicts?.sum))
            .collect();
        mispredicts.sort_unstable();
        let fewest = mispredicts
            .iter()
            .nth_back(MOST_MISPREDICTED - 1)
            .map_or(0, |&sum| sum)
            .max(FEWEST_MISPREDICTS);
        for ((from, to, _), links) in bundles {
            let (count, link) = (count_of(&links), &graph.links[links[0]]);
            let weight = count as f64 / heaviest as f64;
            let mut arrow = Arrow {
                from,
                to,
                stroke: Stroke::Taken,
                weight,
                label: Vec::new(),
            };
            let missed = mispredict_rate(link, fewest).filter(|_| links.len() == 1);
            arrow.stroke = match link.kind {
                _ if count == 0 => Stroke::Unused,
                _ if missed.is_some() => Stroke::Alert,
                _ if self.diagram.closes(&arrow).is_some() => Stroke::Back,
                LinkKind::FallThrough => Stroke::FallThrough,
                _ => Stroke::Taken,
            };
            let ways = graph.links_from(link.from);
            let outflow = ways.iter().map(|way| way.count as f64).sum::<f64>()
                + graph.blocks[link.from].left as f64;
            if count > 0 && folding.nodes[from].blocks.len() == 1 && (count as f64) < outflow {
                arrow.label.push(format!(
                    "{} · {}",
                    whole_percent(count as f64 / outflow),
                    compact(count)
                ));
            } else if count > 0
                && (missed.is_some()
                    || arrow.stroke == Stroke::Back
                    || self.diagram.cards[from].fill == crate::diagram::Fill::Absent)
            {
                arrow.label.push(compact(count));
            }
            arrow
                .label
                .extend(missed.map(|rate| format!("{} missed", whole_percent(rate))));
            self.diagram.arrows.push(arrow);
            self.links.push(links);
        }
    }

    /// Where stubs make a thicket, drops the lightest arrows that no box needs, and says how many.
    fn thin_arrows(&mut self) -> usize {
        let (arrows, cards) = (&self.diagram.arrows, self.diagram.cards.len());
        let excess = arrows
            .len()
            .saturating_sub(cards * 8 / 5)
            .min(if self.first_stub < cards {
                usize::MAX
            } else {
                0
            });
        let mut heaviest_first: Vec<usize> = (0..arrows.len()).collect();
        heaviest_first.sort_by(|&a, &b| arrows[b].weight.total_cmp(&arrows[a].weight));
        let (mut has_way_out, mut has_way_in) = (vec![false; cards], vec![false; cards]);
        heaviest_first.retain(|&index| {
            let arrow = &arrows[index];
            let first_out = !std::mem::replace(&mut has_way_out[arrow.from], true);
            let first_in = self.diagram.closes(arrow).is_none()
                && !std::mem::replace(&mut has_way_in[arrow.to], true);
            !first_out
                && !first_in
                && (arrow.weight < 0.05 || arrow.from.min(arrow.to) >= self.first_stub)
        });
        let mut dropped = heaviest_first.split_off(heaviest_first.len().saturating_sub(excess));
        dropped.sort_unstable();
        for &index in dropped.iter().rev() {
            self.diagram.arrows.remove(index);
            self.links.remove(index);
        }
        dropped.len()
    }
}

fn mispredict_rate(link: &Link, fewest: u64) -> Option<f64> {
    link.mispredicts
        .filter(|missed| missed.mean() >= OFTEN_MISPREDICTED && missed.sum >= fewest)
        .map(|missed| missed.mean())
}

/// Without a decimal, except near the ends.
pub(crate) fn whole_percent(share: f64) -> String {
    if (0.0095..0.99).contains(&share) {
        format!("{:.0}%", share * 100.0)
    } else {
        percent(share)
    }
}

fn frame(graph: &Graph, diagram: &Diagram, folding: &Folding, thinned: usize) -> Frame {
    let strokes = [
        (Stroke::Taken, "taken"),
        (Stroke::FallThrough, "falls through"),
        (Stroke::Back, "loops back"),
        (Stroke::Alert, "often mispredicted"),
        (
            Stroke::Unused,
            if graph.exact {
                "never taken"
            } else {
                "in no sample"
            },
        ),
    ];
    let used = strokes
        .into_iter()
        .filter(|(stroke, _)| diagram.arrows.iter().any(|arrow| arrow.stroke == *stroke));
    let mut legend: Vec<_> = used
        .map(|(stroke, name)| (Key::Line(stroke), name.to_owned()))
        .collect();
    legend.push((
        Key::Heat,
        "count: under 1%, to over half, of the hottest block's".into(),
    ));

    let in_stubs = |ran: bool| {
        let hidden = folding
            .node_of
            .iter()
            .map(|node| node.is_none_or(|node| folding.nodes[node].is_stub));
        hidden
            .zip(&graph.blocks)
            .filter(|&(hidden, block)| hidden && (block.count > 0) == ran)
            .count() as u64
    };
    let (colder, unused) = (in_stubs(true), in_stubs(false));
    let never = if graph.exact {
        "never ran"
    } else {
        "in no sample"
    };
    let parts = [
        (colder > 0).then(|| format!("{} folded into stubs", compact(colder))),
        (unused > 0).then(|| format!("{} {never}", compact(unused))),
        (thinned > 0).then(|| {
            format!(
                "{} not drawn",
                counted(thinned as u64, "light edge", "light edges")
            )
        }),
    ];
    let hidden = parts
        .into_iter()
        .flatten()
        .reduce(|text, part| format!("{text}, {part}"));
    let total = counted(graph.blocks.len() as u64, "block", "blocks");
    let no_code = graph
        .blocks
        .iter()
        .all(|block| block.instructions[0].text.is_none());
    let notes = [
        hidden.map(|hidden| format!("Of {total}: {hidden}.")),
        no_code.then(|| "There is no binary, so blocks are inferred from the branches.".into()),
    ];
    Frame {
        title: abbreviate(&graph.function.name, 70).into(),
        subtitle: graph.caption(),
        legend,
        notes: notes.into_iter().flatten().collect(),
    }
}
