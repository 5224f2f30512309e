//! Follows each sampled stack through the loops, for their trip counts and the cycles of their
//! iterations.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::edge_index::EdgeIndex;
use super::shape::FunctionShape;
use crate::analysis::buckets;
use crate::analysis::profile::stacks::KeptEntry;
use crate::model::{BranchKind, Place};

/// What the stacks showed of one loop. Each maps a value to how often it was seen.
#[derive(Debug, Default)]
pub(super) struct LoopSightings {
    /// Trip counts, where both the way in and the way out were seen.
    pub whole: BTreeMap<u64, u64>,
    /// Trip counts, where a stack began or ended inside the loop.
    pub at_least: BTreeMap<u64, u64>,
    /// The cycles of an iteration.
    pub cycles: BTreeMap<u64, u64>,
}

/// The indices of a shape and of one of its loops.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LoopId {
    pub shape: usize,
    pub index: usize,
}

/// A block that was sampled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SampledBlock {
    /// Its first and last instruction.
    first: Place,
    last: Place,
    shape: usize,
    index: usize,
}

/// A loop that control is in.
struct LoopVisit {
    id: LoopId,
    /// The header by which it was entered, if that was seen.
    entered_at: Option<usize>,
    trips: u64,
    /// The clock when the header was last passed.
    passed: Option<u64>,
}

/// One call of a function.
#[derive(Default)]
struct FunctionVisit {
    /// Outermost first.
    loops: Vec<LoopVisit>,
    /// The stack has shown how control came to where it is.
    is_tracked: bool,
}

struct LoopWalker<'a> {
    edges: &'a EdgeIndex<'a>,
    shapes: &'a [&'a FunctionShape],
    /// In order of address.
    blocks: Vec<SampledBlock>,
    seen: HashMap<LoopId, LoopSightings>,

    running: FunctionVisit,
    callers: Vec<FunctionVisit>,
    /// The cycles so far. Only its differences mean anything.
    clock: u64,
    /// How many samples the stack stands for.
    times: u64,
}

pub(super) fn follow(
    edges: &EdgeIndex<'_>,
    shapes: &[&FunctionShape],
) -> HashMap<LoopId, LoopSightings> {
    if edges.is_exact() {
        return HashMap::default();
    }

    let mut walker = LoopWalker {
        edges,
        shapes,
        blocks: sampled_blocks(shapes),
        seen: HashMap::default(),
        running: FunctionVisit::default(),
        callers: Vec::new(),
        clock: 0,
        times: 1,
    };
    for (stack, times) in edges.profile.stacks().weighted() {
        walker.times = times;
        let is_unbroken = |before: &KeptEntry, entry: &KeptEntry| {
            entry.follows && edges.is_ordinary(&before.edge)
        };
        for entries in without_echo(edges, stack).chunk_by(is_unbroken) {
            walker.walk(entries);
        }
    }
    walker.seen
}

fn sampled_blocks(shapes: &[&FunctionShape]) -> Vec<SampledBlock> {
    let mut blocks = Vec::new();
    for (shape, FunctionShape { flow, .. }) in shapes.iter().enumerate() {
        for (index, block) in flow.blocks.iter().enumerate() {
            if block.count > 0 {
                blocks.push(SampledBlock {
                    first: flow.place(block.first),
                    last: flow.place(block.last),
                    shape,
                    index,
                });
            }
        }
    }
    blocks.sort_unstable();
    blocks
}

/// Drops the newest entry if the CPU logged it twice. The profile has kept a run between the two
/// only if they are a real loop.
fn without_echo<'a>(edges: &EdgeIndex<'_>, stack: &'a [KeptEntry]) -> &'a [KeptEntry] {
    if let [.., before, newest] = stack
        && before.edge == newest.edge
    {
        let runs = edges.profile.runs_from(newest.edge.to);
        if !runs.iter().any(|(run, _)| run.last == newest.edge.from) {
            return &stack[..stack.len() - 1];
        }
    }
    stack
}

impl LoopWalker<'_> {
    /// Follows entries between which code ran straight. There is at least one.
    fn walk(&mut self, entries: &[KeptEntry]) {
        let mut at = entries[0].edge.from;
        for (index, entry) in entries.iter().enumerate() {
            self.run(at, entry.edge.from);
            at = entry.edge.to;

            // The oldest entry's cycles were spent in code that the stack does not show.
            match entry.cycles {
                Some(cycles) if index > 0 => self.clock += u64::from(cycles),
                _ => self.forget_times(),
            }

            let kind = self.edges.kind(&entry.edge);
            if kind.is_call() {
                let callee = FunctionVisit {
                    loops: Vec::new(),
                    is_tracked: true,
                };
                self.callers
                    .push(std::mem::replace(&mut self.running, callee));
            } else if kind == BranchKind::Ret {
                self.end_call();
            }
        }
        if self.edges.is_ordinary(&entries[entries.len() - 1].edge) {
            self.run(at, at);
        }

        for _ in 0..=self.callers.len() {
            self.end_call();
        }
    }

    /// Some cycles went uncounted, so no iteration that is under way can be timed.
    fn forget_times(&mut self) {
        for call in self.callers.iter_mut().chain([&mut self.running]) {
            for visit in &mut call.loops {
                visit.passed = None;
            }
        }
    }

    fn end_call(&mut self) {
        self.leave_loops(0, false);
        self.running = self.callers.pop().unwrap_or_default();
    }

    /// Code ran straight from `first` through `last`.
    fn run(&mut self, first: Place, last: Place) {
        let start = self.blocks.partition_point(|block| block.last < first);
        for index in start..self.blocks.len() {
            let block = self.blocks[index];
            if block.first > last {
                break;
            }
            self.reach(block, block.first >= first);
        }
    }

    /// Control is in `block`, at its top or else just back from a call.
    fn reach(&mut self, block: SampledBlock, is_at_top: bool) {
        let shape = &self.shapes[block.shape];
        let id = |index| LoopId {
            shape: block.shape,
            index,
        };
        let mut around: Vec<LoopId> = shape.loops_of(block.index).map(id).collect();
        around.reverse();

        // Control has left the loops that do not hold the block.
        let pairs = self.running.loops.iter().zip(&around);
        let kept = pairs.take_while(|&(visit, &id)| visit.id == id).count();
        self.leave_loops(kept, true);

        // It has gone round those whose header this is.
        for visit in &mut self.running.loops {
            let header = visit
                .entered_at
                .unwrap_or(shape.loops[visit.id.index].header);
            if !is_at_top || block.index != header {
                continue;
            }
            visit.trips += 1;
            if let Some(passed) = visit.passed {
                let seen = self.seen.entry(visit.id).or_default();
                *seen.cycles.entry(self.clock - passed).or_default() += self.times;
            }
            visit.passed = Some(self.clock);
        }

        // It is new to the rest.
        for &id in &around[kept..] {
            let is_header = shape.loops[id.index].cycle.headers.contains(&block.index);
            let is_entry_seen = self.running.is_tracked && is_at_top && is_header;
            self.running.loops.push(LoopVisit {
                id,
                entered_at: is_entry_seen.then_some(block.index),
                trips: 1,
                passed: is_entry_seen.then_some(self.clock),
            });
        }
        self.running.is_tracked = true;
    }

    /// Ends all but the `kept` outermost loops of the running call.
    fn leave_loops(&mut self, kept: usize, is_exit_seen: bool) {
        for visit in self.running.loops.drain(kept..) {
            let seen = self.seen.entry(visit.id).or_default();
            let histogram = if is_exit_seen && visit.entered_at.is_some() {
                &mut seen.whole
            } else {
                &mut seen.at_least
            };
            let bucket = buckets::least(buckets::index(visit.trips));
            *histogram.entry(bucket).or_default() += self.times;
        }
    }
}
