//! Grouped calls as a picture: where the failing ones part from the succeeding ones.

use std::collections::BTreeSet;

use lbr_core::Result;
use lbr_core::analysis::group::Group;
use lbr_core::analysis::{Routes, Walk};
use lbr_core::render::text::{compact, counted, list, thousands};
use lbr_core::symbols::Symbolizer;

use crate::diagram::{Arrow, Card, Fill, Tone};
use crate::frame::Swatch;
use crate::graph::GraphDiagram;
use crate::stroke::Stroke;
use crate::{Detail, GraphOptions, Picture};

/// Draws the routes of calls that were grouped by path at their return, over their function's
/// graph.
///
/// For other keys it draws the example of the largest group. `groups` are given largest first.
pub fn groups(groups: &[Group], symbols: &Symbolizer) -> Result<Picture> {
    if let Some(routes) = Routes::new(groups, symbols) {
        return draw(&routes);
    }
    let Some(largest) = groups.first() else {
        return Ok(crate::walk(&Walk::of_branches(&[], symbols)));
    };
    let mut walk = Walk::new(&largest.example, symbols);
    walk.caption += &format!(
        " · one of {} in the largest group",
        counted(largest.count, "hit", "hits")
    );
    Ok(crate::walk(&walk))
}

fn draw(routes: &Routes) -> Result<Picture> {
    let graph = &routes.graph;
    let options = GraphOptions {
        detail: Detail::Source,
        ..GraphOptions::default()
    };
    let mut drawn = GraphDiagram::new(graph, &interest(routes), &options);

    let frame = &mut drawn.diagram.frame;
    let calls = counted(graph.blocks[graph.entry()].count, "call", "calls");
    if routes.left_out > 0 {
        let left_out = counted(routes.left_out, "call is", "calls are");
        let note = format!("{left_out} left out: of another function, or not seen whole.");
        frame.notes.push(note);
    }
    let Some(failure) = routes.failure else {
        frame.subtitle = format!("the routes of {calls}, with loops erased");
        return drawn.diagram.draw();
    };

    let failed = thousands(routes.failing_blocks[graph.entry()]);
    frame.subtitle = format!("{failed} of {calls} failed ({failure})");
    frame.legend = legend(routes);
    for (card, blocks) in drawn.diagram.cards.iter_mut().zip(&drawn.blocks) {
        if let [block] = blocks[..] {
            colour_card(routes, card, block);
        }
    }
    for (arrow, links) in drawn.diagram.arrows.iter_mut().zip(&drawn.links) {
        colour_arrow(routes, arrow, links);
    }
    drawn.diagram.draw()
}

/// How much each block deserves to be shown. The partings matter most, however rare.
fn interest(routes: &Routes) -> Vec<u64> {
    let graph = &routes.graph;
    let mut interest: Vec<u64> = graph.blocks.iter().map(|block| block.count).collect();
    for (rank, exit) in routes.exits.iter().enumerate() {
        let link = graph.links[exit.link];
        for block in [link.from, link.to] {
            interest[block] = interest[block].max(u64::MAX - rank as u64);
        }
    }
    interest
}

fn legend(routes: &Routes) -> Vec<(Swatch, String)> {
    let mut legend = vec![
        (Swatch::Line(Stroke::Alert), "only failing calls".into()),
        (Swatch::Line(Stroke::Less), "only succeeding calls".into()),
        (Swatch::Line(Stroke::Taken), "both".into()),
    ];
    if routes.in_loop.contains(&true) {
        legend.push((Swatch::Line(Stroke::Back), "in a loop".into()));
    }
    legend.push((Swatch::Bar("outline marked"), "where they part".into()));
    legend
}

fn colour_card(routes: &Routes, card: &mut Card, block: usize) {
    let graph = &routes.graph;
    let mut exits = routes.exits.iter();
    card.marked = exits.any(|exit| graph.links[exit.link].from == block);

    // Routes have their loops erased, so counts inside one would mislead.
    if routes.in_loop[block] {
        card.fill = Fill::Heat(0);
        card.head = std::mem::take(&mut card.head).ending(Tone::Blue, "in a loop");
        return;
    }
    card.fill = match (routes.failing_blocks[block], graph.blocks[block].count) {
        (_, 0) => Fill::Absent,
        (0, _) => Fill::Less,
        (failing, all) if failing == all => Fill::Failing,
        _ => Fill::Heat(0),
    };
}

fn colour_arrow(routes: &Routes, arrow: &mut Arrow, links: &[usize]) {
    let graph = &routes.graph;
    let all: u64 = links.iter().map(|&link| graph.links[link].count).sum();
    let failing: u64 = links.iter().map(|&link| routes.failing_links[link]).sum();
    let first = graph.links[links[0]];

    arrow.stroke = if routes.in_loop[first.from] && routes.in_loop[first.to] {
        Stroke::Back
    } else if all == 0 {
        Stroke::Unused
    } else if failing == 0 {
        Stroke::Less
    } else if failing == all {
        Stroke::Alert
    } else {
        Stroke::Taken
    };

    let exits = routes
        .exits
        .iter()
        .filter(|exit| links.contains(&exit.link));
    let results: BTreeSet<_> = exits.map(|exit| exit.ret).collect();
    if !results.is_empty() {
        let results: Vec<_> = results.iter().map(ToString::to_string).collect();
        let calls = if all == 1 { "call" } else { "calls" };
        arrow.label = vec![
            format!("returns {}", list(&results, 2)),
            format!("{} {calls}", compact(all)),
        ];
    } else if routes.in_loop[first.from] {
        arrow.label.clear();
    }
}
