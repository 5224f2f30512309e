//! Finds the loops of a graph, and which lies in which.
//!
//! A loop is a strongly connected set of nodes; its headers are those entered from outside; without
//! the edges back to them, what is still strongly connected is the loops inside. With one header,
//! that header dominates the rest and this is exactly the natural loop. With several, the loop is
//! irreducible.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

/// Deeper loops count as part of the one at this depth, which bounds the work on hostile graphs.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Cycle {
    /// In rising order; more than one if the loop is irreducible.
    pub headers: Vec<usize>,
    /// In rising order, with those of inner loops.
    pub nodes: Vec<usize>,
    pub parent: Option<usize>,
}

impl Cycle {
    pub fn contains(&self, node: usize) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }
}

/// A graph as lists of neighbours.
#[derive(Debug)]
pub(super) struct Neighbours {
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Neighbours {
    pub fn new(nodes: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut graph = Self {
            successors: vec![Vec::new(); nodes],
            predecessors: vec![Vec::new(); nodes],
        };
        for (from, to) in edges {
            graph.successors[from].push(to);
            graph.predecessors[to].push(from);
        }
        graph
    }

    /// The loops, each after its parent. `is_root` tells where control comes in from outside the
    /// graph.
    pub fn cycles(&self, is_root: impl Fn(usize) -> bool) -> Vec<Cycle> {
        let mut cycles: Vec<Cycle> = Vec::new();
        let all: Vec<usize> = (0..self.successors.len()).collect();
        let mut pending: Vec<_> = self
            .components(&all, &[])
            .into_iter()
            .map(|nodes| (nodes, None, 1))
            .collect();
        while let Some((nodes, parent, depth)) = pending.pop() {
            let outside = |node: &usize| nodes.binary_search(node).is_err();
            let entered =
                |node: &usize| is_root(*node) || self.predecessors[*node].iter().any(outside);
            let mut headers: Vec<usize> = nodes.iter().copied().filter(entered).collect();
            if headers.is_empty() {
                // Samples may never show the way in.
                headers.push(nodes[0]);
            }
            if depth < MAX_DEPTH {
                let inner = self.components(&nodes, &headers);
                pending.extend(
                    inner
                        .into_iter()
                        .map(|nodes| (nodes, Some(cycles.len()), depth + 1)),
                );
            }
            cycles.push(Cycle {
                headers,
                nodes,
                parent,
            });
        }
        cycles
    }

    /// Whether every way round `cycle` that passes one of its headers passes them all.
    pub fn is_one_ring(&self, cycle: &Cycle) -> bool {
        cycle.headers.iter().all(|&cut| {
            let rest = self.components(&cycle.nodes, &[cut]);
            !rest
                .iter()
                .flatten()
                .any(|node| cycle.headers.contains(node))
        })
    }

    /// The strongly connected sets among `nodes` without `cut`, highest first.
    fn components(&self, nodes: &[usize], cut: &[usize]) -> Vec<Vec<usize>> {
        let mut graph = DiGraph::<usize, ()>::with_capacity(nodes.len(), nodes.len() * 2);
        nodes.iter().for_each(|&node| _ = graph.add_node(node));
        for (from, &node) in nodes.iter().enumerate() {
            let kept = self.successors[node]
                .iter()
                .filter(|to| cut.binary_search(to).is_err());
            for to in kept.filter_map(|to| nodes.binary_search(to).ok()) {
                graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
            }
        }
        let is_cycle = |set: &Vec<NodeIndex>| set.len() > 1 || graph.contains_edge(set[0], set[0]);
        let sets = kosaraju_scc(&graph).into_iter().filter(is_cycle);
        let mut sets: Vec<Vec<usize>> = sets
            .map(|set| set.iter().map(|&node| graph[node]).collect())
            .collect();
        sets.iter_mut().for_each(|set| set.sort_unstable());
        sets.sort_unstable_by(|a, b| b.cmp(a));
        sets
    }
}

#[cfg(test)]
mod tests {
    use petgraph::algo::dominators::simple_fast;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_loop_with_two_ways_in_has_two_headers() {
        let graph = Neighbours::new(4, [(0, 1), (0, 2), (1, 2), (2, 1), (2, 3)]);
        let cycles = graph.cycles(|node| node == 0);
        assert_eq!(
            cycles,
            [Cycle {
                headers: vec![1, 2],
                nodes: vec![1, 2],
                parent: None
            }]
        );
        assert!(graph.is_one_ring(&cycles[0]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn a_single_header_dominates_its_loop(jumps in prop::collection::vec((0..12usize, 0..12usize), 0..8)) {
            let edges: Vec<_> = (0..11).map(|node| (node, node + 1)).chain(jumps).collect();
            let graph = DiGraph::<(), (), usize>::from_edges(&edges);
            let dominators = simple_fast(&graph, 0.into());
            let dominates = |a: usize, b: usize| dominators.dominators(b.into()).unwrap().any(|d| d == a.into());
            let cycles = Neighbours::new(12, edges.iter().copied()).cycles(|node| node == 0);
            for cycle in cycles.iter().filter(|cycle| cycle.headers.len() == 1) {
                prop_assert!(cycle.nodes.iter().all(|&node| dominates(cycle.headers[0], node)));
            }
            for &(from, to) in edges.iter().filter(|&&(from, to)| dominates(to, from)) {
                prop_assert!(cycles.iter().any(|cycle| cycle.headers.contains(&to) && cycle.contains(from)));
            }
        }
    }
}
