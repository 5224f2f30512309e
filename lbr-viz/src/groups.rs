//! Grouped calls as a picture: where the failing ones part from the succeeding ones.

use lbr_core::Result;
use lbr_core::analysis::group::Group;
use lbr_core::analysis::{Routes, Walk};
use lbr_core::render::text::{compact, counted, list, thousands};
use lbr_core::symbols::Symbolizer;

use crate::diagram::{Fill, Tone};
use crate::frame::Key;
use crate::graph::Folded;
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
    // The partings matter most, however rare.
    let mut interest: Vec<u64> = graph.blocks.iter().map(|block| block.count).collect();
    for (rank, exit) in routes.exits.iter().enumerate() {
        let link = graph.links[exit.link];
        [link.from, link.to]
            .into_iter()
            .for_each(|block| interest[block] = interest[block].max(u64::MAX - rank as u64));
    }
    let Folded {
        mut diagram,
        links,
        blocks,
        ..
    } = Folded::new(
        graph,
        &interest,
        &GraphOptions {
            detail: Detail::Source,
            ..GraphOptions::default()
        },
    );
    let calls = graph.blocks[graph.entry()].count;
    let frame = &mut diagram.frame;
    frame.subtitle = format!(
        "the routes of {}, with loops erased",
        counted(calls, "call", "calls")
    );
    let left_out = counted(routes.left_out, "call is", "calls are");
    frame.notes.extend(
        (routes.left_out > 0)
            .then(|| format!("{left_out} left out: of another function, or not seen whole.")),
    );
    let Some(failure) = routes.failure else {
        return diagram.draw();
    };

    let failed = routes.failing_blocks[graph.entry()];
    frame.subtitle = format!(
        "{} of {} failed ({failure})",
        thousands(failed),
        counted(calls, "call", "calls")
    );
    frame.legend = vec![
        (Key::Line(Stroke::Alert), "only failing calls".into()),
        (Key::Line(Stroke::Less), "only succeeding calls".into()),
        (Key::Line(Stroke::Taken), "both".into()),
        (Key::Line(Stroke::Back), "in a loop".into()),
        (Key::Bar("outline marked"), "where they part".into()),
    ];
    frame.legend.retain(|entry| {
        !matches!(entry.0, Key::Line(Stroke::Back)) || routes.in_loop.contains(&true)
    });
    for (card, blocks) in diagram.cards.iter_mut().zip(&blocks) {
        let &[block] = &blocks[..] else { continue };
        card.fill = match (routes.failing_blocks[block], graph.blocks[block].count) {
            _ if routes.in_loop[block] => Fill::Heat(0),
            (_, 0) => Fill::Absent,
            (0, _) => Fill::Less,
            (failing, all) if failing == all => Fill::Failing,
            _ => Fill::Heat(0),
        };
        card.marked = routes
            .exits
            .iter()
            .any(|exit| graph.links[exit.link].from == block);
        if routes.in_loop[block] {
            card.head = std::mem::take(&mut card.head).ending(Tone::Blue, "in a loop");
        }
    }
    for (arrow, links) in diagram.arrows.iter_mut().zip(&links) {
        let all: u64 = links.iter().map(|&link| graph.links[link].count).sum();
        let first = graph.links[links[0]];
        let goes_round = routes.in_loop[first.from] && routes.in_loop[first.to];
        if routes.in_loop[first.from] {
            arrow.label.clear();
        }
        arrow.stroke = match links
            .iter()
            .map(|&link| routes.failing_links[link])
            .sum::<u64>()
        {
            _ if goes_round => Stroke::Back,
            _ if all == 0 => Stroke::Unused,
            0 => Stroke::Less,
            failing if failing == all => Stroke::Alert,
            _ => Stroke::Taken,
        };
        let mut results: Vec<_> = routes
            .exits
            .iter()
            .filter(|exit| links.contains(&exit.link))
            .map(|exit| exit.ret)
            .collect();
        results.sort_unstable();
        results.dedup();
        if !results.is_empty() {
            let results: Vec<_> = results.iter().map(ToString::to_string).collect();
            let calls = if all == 1 { "call" } else { "calls" };
            arrow.label = vec![
                format!("returns {}", list(&results, 2)),
                format!("{} {calls}", compact(all)),
            ];
        }
    }
    diagram.draw()
}
