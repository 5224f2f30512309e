//! The routes that calls took through one function, laid over its graph.

use super::Group;
use super::parting::{Failure, Parting};
use crate::analysis::nesting::Neighbours;
use crate::analysis::profile::{Profile, ProfileBuilder};
use crate::analysis::{Analysis, Graph, Link, LinkKind};
use crate::model::{BranchKind, Counts, Edge, Event, ModuleId, Place, Run, Sink, Value};
use crate::symbols::{Function, Symbolizer};

/// Finding a parting compares a group with every other, so only the largest get one.
const MOST_EXITS: usize = 100;

/// How the calls of a function, grouped by path, went through it. Loops are erased, so each call
/// counts once.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Routes {
    /// Its counts are numbers of calls.
    pub graph: Graph,
    /// Which results count as failures, if some calls failed and some did not.
    pub failure: Option<Failure>,
    /// How many failing calls ran each block.
    pub failing_blocks: Vec<u64>,
    /// How many went along each link.
    pub failing_links: Vec<u64>,
    /// Which blocks lie in a loop, and so may have been run by more calls than is shown.
    pub in_loop: Vec<bool>,
    /// Where groups of failing calls leave the route of succeeding ones, the largest group first.
    pub exits: Vec<Exit>,
    /// The calls that are left out, being of another function or not seen from their start.
    pub left_out: u64,
}

/// The link by which a group of failing calls parts from the succeeding ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// The group's index.
    pub group: usize,
    /// The branch, and where it leads.
    pub parting: Parting,
    /// An index into [`Graph::links`].
    pub link: usize,
    /// What those calls returned.
    pub ret: Value,
}

impl Routes {
    /// The routes through the function of the largest group, if `groups` are keyed by whole routes.
    pub fn new(groups: &[Group], symbols: &Symbolizer) -> Option<Self> {
        let function = symbols.function_at(
            groups
                .iter()
                .find_map(|group| with_return(group)?.next())?
                .from,
        )?;
        let is_own = |group: &&Group| {
            with_return(group)
                .and_then(|mut edges| edges.next())
                .is_some_and(|edge| function.contains(edge.from))
        };
        let failure = Failure::infer(groups);
        let ret = |group: &Group| group.key.as_ref()?.ret;
        let fails = |group: &&Group| {
            failure
                .zip(ret(group))
                .is_some_and(|(failure, ret)| failure.fails(ret))
        };
        let all = profile(groups.iter().filter(is_own), &function, symbols)?;
        let failing = profile(
            groups.iter().filter(is_own).filter(fails),
            &function,
            symbols,
        )?;

        let analysis = Analysis::new(&all, symbols).ok()?;
        let graph = analysis.graph(
            analysis
                .functions()
                .iter()
                .find(|hot| hot.function.entry == function.entry)?,
        );
        let last = |block: usize| {
            graph.blocks[block]
                .instructions
                .last()
                .map(|last| last.location.place)
        };
        let failing_links = graph.links.iter().map(|link| {
            let (from, to) = (
                last(link.from).unwrap_or(function.entry),
                graph.blocks[link.to].start.place,
            );
            let taken = failing.edges_from(from).iter();
            match link.kind {
                LinkKind::FallThrough => failing
                    .coverage(from)
                    .saturating_sub(taken.map(|edge| edge.1.count).sum()),
                LinkKind::Taken(_) => taken
                    .filter(|edge| edge.0.to == to)
                    .map(|edge| edge.1.count)
                    .sum(),
            }
        });
        let cycles = Neighbours::new(
            graph.blocks.len(),
            graph.links.iter().map(|link| (link.from, link.to)),
        )
        .cycles(|_| false);
        let loop_of = |block: usize| cycles.iter().position(|cycle| cycle.contains(block));
        let target = |link: &Link| {
            (link.kind != LinkKind::FallThrough).then(|| graph.blocks[link.to].start.place)
        };
        let exit = |(index, group): (usize, &Group)| {
            let mut parting = failure?.parting(group, groups)?;
            let is_way = |link: &Link| {
                last(link.from) == Some(parting.at) && target(link) == parting.failing
            };
            let mut link = graph.links.iter().find(|link| is_way(link))?;
            // With loops erased, a failure inside one seems to part at its top. It parts where it
            // leaves the loop.
            for _ in 0..graph.blocks.len() {
                if loop_of(link.from).is_none() || loop_of(link.from) != loop_of(link.to) {
                    break;
                }
                parting.after += usize::from(parting.failing.is_some());
                parting.at = last(link.to)?;
                parting.failing = route(group)?
                    .get(parting.after)
                    .filter(|edge| edge.from == parting.at)
                    .map(|edge| edge.to);
                let ways = graph.links_from(link.to);
                parting.succeeding = ways
                    .iter()
                    .find(|way| target(way) != parting.failing)
                    .and_then(target);
                link = ways.iter().find(|way| target(way) == parting.failing)?;
            }
            Some(Exit {
                group: index,
                parting,
                link: graph.links.element_offset(link)?,
                ret: ret(group)?,
            })
        };
        Some(Self {
            failure,
            failing_blocks: graph
                .blocks
                .iter()
                .map(|block| failing.coverage(block.start.place))
                .collect(),
            failing_links: failing_links.collect(),
            in_loop: (0..graph.blocks.len())
                .map(|block| loop_of(block).is_some())
                .collect(),
            exits: groups
                .iter()
                .enumerate()
                .filter(|(_, group)| fails(group))
                .take(MOST_EXITS)
                .filter_map(exit)
                .collect(),
            left_out: groups
                .iter()
                .filter(|group| !is_own(group))
                .map(|group| group.count)
                .sum(),
            graph,
        })
    }
}

fn route(group: &Group) -> Option<&[Edge]> {
    group
        .key
        .as_ref()
        .filter(|key| !key.partial && group.example.call.has_returned())?
        .path
        .as_deref()
}

fn with_return(group: &Group) -> Option<impl Iterator<Item = Edge>> {
    let last = group
        .example
        .branches
        .last()
        .filter(|last| last.kind == BranchKind::Ret);
    Some(
        route(group)?
            .iter()
            .copied()
            .chain(last.map(|last| last.edge())),
    )
}

/// Counts the routes as if they were all that ran, and their callees were plain instructions.
fn profile<'a>(
    groups: impl Iterator<Item = &'a Group>,
    function: &Function,
    symbols: &Symbolizer,
) -> Option<Profile> {
    let nowhere = Place::new(ModuleId::UNMAPPED, 0);
    let mut counts = Counts::default();
    for group in groups {
        let mut at = function.entry;
        for edge in with_return(group)?.filter(|edge| function.contains(edge.from)) {
            counts.runs.push((Run::new(at, edge.from), group.count));
            let leaves = edge.kind == BranchKind::Ret || !function.contains(edge.to);
            counts.edges.push((
                Edge {
                    to: if edge.kind == BranchKind::Ret {
                        nowhere
                    } else {
                        edge.to
                    },
                    ..edge
                },
                group.count,
            ));
            if leaves {
                break;
            }
            at = edge.to;
        }
    }
    let mut builder = ProfileBuilder::new(symbols.modules());
    builder.event(Event::Counts(&counts)).ok()?;
    Some(builder.finish())
}
