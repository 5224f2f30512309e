//! Lays out the functions of a real program, and checks the geometry.

use lbr_core::analysis::Analysis;
use lbr_core::analysis::profile::ProfileBuilder;
use lbr_core::engine;
use lbr_core::engine::{Mode, Record, Request, Target};
use lbr_core::model::{Engine, Modules};
use lbr_core::symbols::{Search, Symbolizer};

use super::{Diagram, Geometry};
use crate::GraphOptions;
use crate::graph::GraphDiagram;
use crate::svg::Rect;

/// Everything that is wrong with a layout.
fn faults(diagram: &Diagram, geometry: &Geometry) -> Vec<String> {
    let mut faults = Vec::new();
    let labels: Vec<Rect> = geometry
        .routes
        .iter()
        .filter_map(|route| route.label)
        .collect();
    let boxes: Vec<Rect> = geometry.cards.iter().chain(&labels).copied().collect();
    for (index, area) in boxes.iter().enumerate() {
        faults.extend(
            boxes[..index]
                .iter()
                .filter(|other| other.overlaps(*area))
                .map(|_| format!("box {index} overlaps another")),
        );
    }
    for (line, points) in geometry.lines().enumerate() {
        let crosses = |card: &&Rect| {
            points
                .windows(2)
                .any(|ends| Rect::spanning(ends[0], ends[1]).overlaps(card.grown(-1.0)))
        };
        faults.extend(
            geometry
                .cards
                .iter()
                .find(crosses)
                .map(|_| format!("line {line} crosses a box")),
        );
    }
    for (index, (arrow, route)) in diagram.arrows.iter().zip(&geometry.routes).enumerate() {
        let touches = |card: usize, end: Option<&_>| {
            end.is_some_and(|&end| Rect::around(end, 2.0, 2.0).overlaps(geometry.cards[card]))
        };
        if !touches(arrow.from, route.points.first())
            || !(route.joins_rail || touches(arrow.to, route.points.last()))
        {
            faults.push(format!("arrow {index} misses its boxes"));
        }
    }
    for (card, &at) in geometry.cards.iter().enumerate() {
        for (region, &area) in geometry.regions.iter().enumerate() {
            if !diagram.regions_of(card).any(|own| own == region) {
                faults.extend(
                    area.overlaps(at)
                        .then(|| format!("foreign box {card} is in loop {region}")),
                );
            } else if !area.grown(1.0).overlaps(at)
                || area.union(at).grown(-0.5).width > area.width
                || area.union(at).grown(-0.5).height > area.height
            {
                faults.push(format!("box {card} sticks out of loop {region}"));
            }
        }
    }
    faults
}

#[test]
fn several_hundred_real_functions_have_sound_geometry() {
    let modules = Modules::default();
    let mut builder = ProfileBuilder::new(&modules);
    let command = ["sh", "-c", "objdump -d /bin/true >/dev/null"].map(Into::into);
    let mut request = Request::new(
        Target::Command(command.into()),
        Mode::Record(Record::default()),
    );
    request.engine = Some(Engine::Software);
    let status = engine::run(&request, None, &modules, &mut builder)
        .unwrap()
        .wait()
        .unwrap();
    assert!(status.unwrap().success());
    let (profile, symbols) = (
        builder.finish(),
        Symbolizer::new(modules, Search::default()),
    );
    let analysis = Analysis::new(&profile, &symbols).unwrap();

    let (mut functions, mut loops, mut labels, mut placed, mut wrong) = (0, 0, 0, 0, Vec::new());
    for graph in analysis
        .functions()
        .iter()
        .map(|hot| analysis.graph(hot))
        .filter(|graph| graph.blocks.len() > 3)
    {
        let counts: Vec<u64> = graph.blocks.iter().map(|block| block.count).collect();
        let diagram = GraphDiagram::new(&graph, &counts, &GraphOptions::default()).diagram;
        let geometry = diagram.lay_out().unwrap();
        wrong.extend(
            faults(&diagram, &geometry)
                .into_iter()
                .map(|fault| format!("{}: {fault}", graph.function.name)),
        );
        functions += 1;
        loops += diagram.regions.len();
        labels += diagram
            .arrows
            .iter()
            .filter(|arrow| !arrow.label.is_empty())
            .count();
        placed += geometry
            .routes
            .iter()
            .filter(|route| route.label.is_some())
            .count();
    }
    println!("{functions} functions, {loops} loops, {placed} of {labels} labels placed");
    assert!(functions >= 300 && loops >= 100);
    assert_eq!(wrong, Vec::<String>::new());
    assert!(placed * 100 >= labels * 98);
}
