//! What stands around a graph: its title, its legend, and notes on what was left out.

use lbr_core::analysis::Graph;
use lbr_core::render::text::{abbreviate, compact, counted};

use super::cards::never_ran;
use super::fold::Folding;
use crate::diagram::Diagram;
use crate::frame::{Frame, LONGEST_TITLE, Swatch};
use crate::stroke::Stroke;

pub(super) fn frame(
    graph: &Graph,
    diagram: &Diagram,
    folding: &Folding,
    dropped_arrows: usize,
) -> Frame {
    let mut notes = Vec::new();
    let omissions = omissions(graph, folding, dropped_arrows);
    if !omissions.is_empty() {
        let total = counted(graph.blocks.len() as u64, "block", "blocks");
        notes.push(format!("Of {total}: {}.", omissions.join(", ")));
    }
    let mut blocks = graph.blocks.iter();
    if blocks.all(|block| block.instructions[0].text.is_none()) {
        notes.push("There is no binary, so blocks are inferred from the branches.".into());
    }

    Frame {
        title: abbreviate(&graph.function.name, LONGEST_TITLE).into(),
        subtitle: graph.caption(),
        legend: legend(graph, diagram),
        notes,
    }
}

/// Explains the strokes that the diagram uses, and the colours of its cards.
fn legend(graph: &Graph, diagram: &Diagram) -> Vec<(Swatch, String)> {
    let unused = if graph.exact {
        "never taken"
    } else {
        "in no sample"
    };
    let mut legend = Vec::new();
    for (stroke, meaning) in [
        (Stroke::Taken, "taken"),
        (Stroke::FallThrough, "falls through"),
        (Stroke::Back, "loops back"),
        (Stroke::Alert, "often mispredicted"),
        (Stroke::Unused, unused),
    ] {
        if diagram.arrows.iter().any(|arrow| arrow.stroke == stroke) {
            legend.push((Swatch::Line(stroke), meaning.to_owned()));
        }
    }
    let heat = "count: under 1%, to over half, of the hottest block's";
    legend.push((Swatch::Heat, heat.into()));
    legend
}

/// A phrase for each sort of thing that the diagram does not show.
fn omissions(graph: &Graph, folding: &Folding, dropped_arrows: usize) -> Vec<String> {
    let (mut colder, mut unused) = (0, 0);
    for (index, block) in graph.blocks.iter().enumerate() {
        if folding.shows(index) {
            continue;
        }
        if block.count > 0 {
            colder += 1;
        } else {
            unused += 1;
        }
    }

    let mut phrases = Vec::new();
    if colder > 0 {
        phrases.push(format!("{} folded into stubs", compact(colder)));
    }
    if unused > 0 {
        phrases.push(format!("{} {}", compact(unused), never_ran(graph)));
    }
    if dropped_arrows > 0 {
        let edges = counted(dropped_arrows as u64, "light edge", "light edges");
        phrases.push(format!("{edges} not drawn"));
    }
    phrases
}
