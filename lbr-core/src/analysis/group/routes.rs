//! The routes that calls took through one function, laid over its graph.

use super::Group;
use super::parting::{Failure, Parting};
use crate::analysis::control_flow::nesting::{GraphCycle, NeighbourLists};
use crate::analysis::profile::{EdgeTotals, Profile, ProfileBuilder};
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
        let function = symbols.function_at(groups.iter().find_map(first_branch)?)?;
        let failure = Failure::infer(groups);
        let fails = |group: &Group| failure.and_then(|failure| failure.judge(group)) == Some(true);

        let mut own = Vec::new();
        let mut left_out = 0;
        for group in groups {
            if first_branch(group).is_some_and(|place| function.contains(place)) {
                own.push(group);
            } else {
                left_out += group.count;
            }
        }
        let graph = graph_of(&profile_of(&own, &function, symbols)?, &function, symbols)?;
        own.retain(|group| fails(group));
        let failing = profile_of(&own, &function, symbols)?;

        let map = RouteMap::new(&graph);
        let mut exits = Vec::new();
        let failing_groups = groups.iter().enumerate().filter(|(_, group)| fails(group));
        for (index, group) in failing_groups.take(MOST_EXITS) {
            if let Some(parting) = failure?.parting(group, groups)
                && let Some(exit) = map.exit(index, group, parting)
            {
                exits.push(exit);
            }
        }

        let blocks = 0..graph.blocks.len();
        Some(Self {
            failure,
            failing_blocks: graph
                .blocks
                .iter()
                .map(|block| failing.coverage(block.start.place))
                .collect(),
            failing_links: graph
                .links
                .iter()
                .map(|link| map.times_along(link, &failing))
                .collect(),
            in_loop: blocks.map(|block| map.loop_of(block).is_some()).collect(),
            exits,
            left_out,
            graph,
        })
    }
}

/// A function's graph, with the loops of its code, which its routes no longer show.
struct RouteMap<'a> {
    graph: &'a Graph,
    cycles: Vec<GraphCycle>,
}

impl<'a> RouteMap<'a> {
    fn new(graph: &'a Graph) -> Self {
        let arcs = graph.links.iter().map(|link| (link.from, link.to));
        let cycles = NeighbourLists::new(graph.blocks.len(), arcs).cycles(|_| false);
        Self { graph, cycles }
    }

    /// The outermost loop that holds `block`.
    fn loop_of(&self, block: usize) -> Option<usize> {
        self.cycles.iter().position(|cycle| cycle.contains(block))
    }

    fn last_instruction(&self, block: usize) -> Place {
        let block = &self.graph.blocks[block];
        block
            .instructions
            .last()
            .map_or(block.start.place, |last| last.location.place)
    }

    /// `None` for a fall-through, as in a [`Parting`].
    fn jump_target(&self, link: &Link) -> Option<Place> {
        match link.kind {
            LinkKind::Taken(_) => Some(self.graph.blocks[link.to].start.place),
            LinkKind::FallThrough => None,
        }
    }

    fn times_along(&self, link: &Link, profile: &Profile) -> u64 {
        let from = self.last_instruction(link.from);
        let jumps = profile.edges_from(from);
        match self.jump_target(link) {
            Some(to) => EdgeTotals::sum_of(jumps.iter().filter(|(edge, _)| edge.to == to)).count,
            None => profile
                .coverage(from)
                .saturating_sub(EdgeTotals::sum_of(jumps).count),
        }
    }

    /// The link by which `group`, which is at `index`, parts from the succeeding calls.
    fn exit(&self, index: usize, group: &Group, mut parting: Parting) -> Option<Exit> {
        let links = &self.graph.links;
        let mut link = links.iter().find(|link| {
            self.last_instruction(link.from) == parting.at
                && self.jump_target(link) == parting.failing
        })?;

        // With loops erased, a failure inside one seems to part at its top. It really parts where
        // it leaves the loop, so follow its route to there.
        for _ in 0..self.graph.blocks.len() {
            let around = self.loop_of(link.from);
            if around.is_none() || around != self.loop_of(link.to) {
                break;
            }

            if parting.failing.is_some() {
                parting.after += 1;
            }
            parting.at = self.last_instruction(link.to);
            parting.failing = match route(group)?.get(parting.after) {
                Some(edge) if edge.from == parting.at => Some(edge.to),
                _ => None,
            };

            let ways = self.graph.links_from(link.to);
            let other_way = ways
                .iter()
                .find(|way| self.jump_target(way) != parting.failing);
            parting.succeeding = other_way.and_then(|way| self.jump_target(way));
            link = ways
                .iter()
                .find(|way| self.jump_target(way) == parting.failing)?;
        }

        Some(Exit {
            group: index,
            parting,
            link: links.element_offset(link)?,
            ret: group.ret()?,
        })
    }
}

/// The route of a group of calls that were seen from their start to their return.
fn route(group: &Group) -> Option<&[Edge]> {
    let key = group.key.as_ref()?;
    if key.partial || !group.example.call.has_returned() {
        return None;
    }
    key.path.as_deref()
}

/// The same, and the return at its end.
fn route_with_return(group: &Group) -> Option<impl Iterator<Item = Edge>> {
    let newest = group.example.branches.last().map(|branch| branch.edge());
    let ret = newest.filter(|edge| edge.kind == BranchKind::Ret);
    Some(route(group)?.iter().copied().chain(ret))
}

fn first_branch(group: &Group) -> Option<Place> {
    Some(route_with_return(group)?.next()?.from)
}

/// Counts the routes as if they were all that ran, and their callees were plain instructions.
fn profile_of(groups: &[&Group], function: &Function, symbols: &Symbolizer) -> Option<Profile> {
    let nowhere = Place::new(ModuleId::UNMAPPED, 0);
    let mut counts = Counts::default();
    for group in groups {
        let mut at = function.entry;
        for mut edge in route_with_return(group)?.filter(|edge| function.contains(edge.from)) {
            // The example's caller need not be the whole group's.
            if edge.kind == BranchKind::Ret {
                edge.to = nowhere;
            }
            counts.runs.push((Run::new(at, edge.from), group.count));
            counts.edges.push((edge, group.count));

            if !function.contains(edge.to) {
                break;
            }
            at = edge.to;
        }
    }

    let mut builder = ProfileBuilder::new(symbols.modules());
    builder.event(Event::Counts(&counts)).ok()?;
    Some(builder.finish())
}

fn graph_of(routes: &Profile, function: &Function, symbols: &Symbolizer) -> Option<Graph> {
    let analysis = Analysis::new(routes, symbols).ok()?;
    let mut functions = analysis.functions().iter();
    let mut graph = analysis.graph(functions.find(|hot| hot.function.entry == function.entry)?);

    // Routes hold no edge into the function, but each begins at its entry.
    graph.calls = graph.blocks[graph.entry()].entered;
    Some(graph)
}
