//! A function's graph, coloured by what changed.

use lbr_core::Result;
use lbr_core::analysis::{GraphDiff, Pair};
use lbr_core::render::text::compact;

use crate::diagram::{Fill, Tone};
use crate::frame::Key;
use crate::graph::Folded;
use crate::stroke::Stroke;
use crate::{GraphOptions, Picture};

/// Sampled counts differ by this much through chance alone.
const SAMPLING_NOISE: f64 = 0.1;

/// Draws what ran more in orange and what ran less in teal.
pub fn diff(diff: &GraphDiff, options: &GraphOptions) -> Result<Picture> {
    let (graph, scale) = (&diff.graph, diff.scale);
    let noise = if graph.exact && scale == 1.0 {
        0.0
    } else {
        SAMPLING_NOISE
    };
    let trend = |counts: Pair<u64>| {
        Some(counts.growth(scale))
            .filter(|growth| growth.abs() > noise)
            .map(|growth| growth > 0.0)
    };
    let both =
        |counts: Pair<u64>| format!("{} → {}", compact(counts.before), compact(counts.after));
    let size = |counts: Pair<u64>| (counts.before as f64).max(counts.after as f64 * scale);

    let interest = diff
        .blocks
        .iter()
        .zip(&graph.blocks)
        .map(|(counts, block)| {
            counts.map_or(block.count, |counts| {
                (size(counts) + 4.0 * counts.difference(scale).abs()).ceil() as u64
            })
        });
    let Folded {
        mut diagram,
        links,
        blocks,
        ..
    } = Folded::new(graph, &interest.collect::<Vec<_>>(), options);
    let greatest = diff
        .blocks
        .iter()
        .flatten()
        .map(|counts| counts.difference(scale).abs())
        .fold(0.0, f64::max);
    for (card, blocks) in diagram.cards.iter_mut().zip(&blocks) {
        let &[block] = &blocks[..] else { continue };
        let Some(counts) = diff.blocks[block].filter(|&counts| trend(counts).is_some()) else {
            card.fill = if graph.blocks[block].count == 0 {
                Fill::Absent
            } else {
                Fill::Heat(0)
            };
            continue;
        };
        card.fill = match counts.difference(scale) {
            ..0.0 => Fill::Less,
            growth => Fill::Heat(if growth >= greatest / 4.0 { 3 } else { 2 }),
        };
        let text = format!("{}  {}", both(counts), counts.growth_text(scale));
        card.head = std::mem::take(&mut card.head).ending(Tone::Bold, text);
    }
    let heaviest = diff
        .links
        .iter()
        .flatten()
        .map(|&counts| size(counts))
        .fold(1.0, f64::max);
    for (arrow, links) in diagram.arrows.iter_mut().zip(&links) {
        let add = |sum: Pair<u64>, &link: &usize| {
            diff.links[link].map(|own| Pair {
                before: sum.before.saturating_add(own.before),
                after: sum.after.saturating_add(own.after),
            })
        };
        let counts = links.iter().try_fold(Pair::default(), add);
        arrow.stroke = match counts.and_then(trend) {
            Some(true) => Stroke::More,
            Some(false) => Stroke::Less,
            None if arrow.stroke == Stroke::Unused => Stroke::Unused,
            None => Stroke::FallThrough,
        };
        if let Some(counts) = counts {
            arrow.weight = size(counts) / heaviest;
            let is_choice = graph.links_from(graph.links[links[0]].from).len() > 1;
            arrow.label = trend(counts)
                .filter(|_| is_choice)
                .map(|_| both(counts))
                .into_iter()
                .collect();
        }
    }

    let frame = &mut diagram.frame;
    frame.subtitle = format!("before → after · {}", frame.subtitle);
    frame.legend = vec![
        (Key::Bar("head-3"), "ran more".into()),
        (Key::Bar("head-less"), "ran less".into()),
        (
            Key::Bar("head-0"),
            if noise > 0.0 {
                "within 10%"
            } else {
                "the same"
            }
            .into(),
        ),
    ];
    frame.notes.extend(diff.by_line.then(|| {
        "The code differs, so blocks are matched by source line; the graph is the later one.".into()
    }));
    frame.notes.extend(
        (scale != 1.0)
            .then(|| format!("Later counts are scaled by {scale:.3} before they are compared.")),
    );
    diagram.draw()
}
