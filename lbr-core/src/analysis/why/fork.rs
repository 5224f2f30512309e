//! The routes of a good run and a bad one through a suspect's function.

use super::evidence::{Evidence, Witness};
use super::findings::{RouteFork, Suspect};
use super::way::{Turn, Way};
use crate::analysis::profile::{Profile, ProfileBuilder};
use crate::analysis::{Analysis, Block, Comparison, GraphDiff, Link, LinkKind};
use crate::model::{Counts, Event, Place, Sink};
use crate::symbols::Symbolizer;
use crate::{Error, ErrorKind, Result};

pub(super) fn at(evidence: &Evidence<'_>, suspect: &Suspect) -> Result<RouteFork> {
    let at = suspect.at.location.place;
    let turn = match suspect.target {
        Some(target) => Turn::To(target),
        None if suspect.bad_way_is_taken => Turn::Taken,
        None => Turn::FallsThrough,
    };
    let (good, bad) = telling_pair(evidence, Way { at, turn });

    let (before, after) = (&good.run.profile, &bad.run.profile);
    let routes = if good.is_same_build() && before.is_exact() && after.is_exact() {
        // A graph has only those ways of a jump table that its own profile went.
        without_earlier(graph_at(
            at,
            before,
            &sum(before, after)?,
            evidence.symbols,
        )?)
    } else {
        graph_at(at, before, after, evidence.symbols)?
    };

    let graph = &routes.graph;
    let holds_it = |block: &Block| {
        block
            .instructions
            .iter()
            .any(|own| own.location.place == at)
    };
    let block = graph
        .blocks
        .iter()
        .position(holds_it)
        .ok_or_else(not_found)?;
    let is_bad_way = |link: &Link| match turn {
        Turn::Taken => link.kind != LinkKind::FallThrough,
        Turn::FallsThrough => link.kind == LinkKind::FallThrough,
        Turn::To(target) => graph.blocks[link.to].start.place == target,
    };
    let link = graph
        .links
        .iter()
        .position(|link| link.from == block && is_bad_way(link));
    Ok(RouteFork {
        routes,
        block,
        link,
        suspect: suspect.clone(),
    })
}

/// A good run that reached the branch and never went this `way`, and a bad one that did.
fn telling_pair<'a>(evidence: &'a Evidence<'a>, way: Way) -> (&'a Witness<'a>, &'a Witness<'a>) {
    let Evidence { good, bad, .. } = evidence;
    let went_otherwise = |witness: &&Witness<'_>| {
        witness
            .counts(way)
            .is_some_and(|counts| counts.this_way == 0 && counts.otherwise > 0)
    };
    let went = |witness: &&Witness<'_>| witness.is_same_build() && witness.went(way);
    (
        good.iter().find(went_otherwise).unwrap_or(&good[0]),
        bad.iter().find(went).unwrap_or(&bad[0]),
    )
}

fn graph_at(
    place: Place,
    before: &Profile,
    after: &Profile,
    symbols: &Symbolizer,
) -> Result<GraphDiff> {
    let (before, after) = (
        Analysis::new(before, symbols)?,
        Analysis::new(after, symbols)?,
    );
    Comparison::new(&before, &after, None)?
        .graph_at(place)
        .ok_or_else(not_found)
}

fn not_found() -> Error {
    Error::new(ErrorKind::NotFound, "the suspect is in no known function")
        .with_remedy("give its program with --binary")
}

fn sum(a: &Profile, b: &Profile) -> Result<Profile> {
    let mut builder = ProfileBuilder::new(a.modules());
    for profile in [a, b] {
        builder.event(Event::Counts(&Counts {
            edges: profile
                .edges()
                .iter()
                .map(|&(edge, totals)| (edge, totals.count))
                .collect(),
            runs: profile
                .runs()
                .iter()
                .map(|&(run, totals)| (run, totals.count))
                .collect(),
            ..Counts::default()
        }))?;
    }
    Ok(builder.finish())
}

/// Takes the earlier counts out of the later ones again.
fn without_earlier(mut routes: GraphDiff) -> GraphDiff {
    let blocks = routes.graph.blocks.iter_mut().map(|block| &mut block.count);
    let links = routes.graph.links.iter_mut().map(|link| &mut link.count);
    for (count, both) in blocks
        .zip(&mut routes.blocks)
        .chain(links.zip(&mut routes.links))
    {
        if let Some(both) = both {
            both.after = both.after.saturating_sub(both.before);
            *count = both.after;
        }
    }
    routes
}
