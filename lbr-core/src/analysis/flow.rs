//! Splits a function into blocks, and counts them and the ways between them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::code::{Control, Op};
use super::recording::{Recording, total};
use super::{Link, LinkKind, code};
use crate::analysis::profile::{EdgeTotals, Measured};
use crate::model::{BranchKind, Edge, Place};
use crate::symbols::Function;

/// A function's graph, with no names in it yet.
#[derive(Debug)]
pub(super) struct Flow {
    pub function: Arc<Function>,
    /// In order of offset, like the blocks.
    pub ops: Vec<Op>,
    pub blocks: Vec<FlowBlock>,
    pub links: Vec<Link>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct FlowBlock {
    pub ops: Range<usize>,
    /// The offsets of its first and last instruction.
    pub first: u64,
    pub last: u64,
    pub count: u64,
    /// How often control came here from outside the function.
    pub entered: u64,
    /// How often it went from here to outside the function, and did not come back.
    pub left: u64,
}

impl Flow {
    pub fn new(recording: &Recording<'_>, function: Arc<Function>) -> Self {
        let module = function.entry.module;
        let mut ranges = function.ranges.clone();
        ranges.sort_by_key(|range| range.start);
        let (mut ops, mut ends): (Vec<Op>, HashSet<u64>) = Default::default();
        for range in ranges {
            let range = range
                .start
                .max(ops.last().map_or(0, |op| op.offset.saturating_add(1)))
                ..range.end;
            let first = Place::new(module, range.start);
            let sources = recording
                .edges_out_of(first, range.end)
                .iter()
                .map(|(edge, _)| edge.from);
            let targets = recording
                .edges_into(first, range.end)
                .map(|(edge, _)| edge.to);
            let mut marks: Vec<u64> = sources.chain(targets).map(|place| place.offset.0).collect();
            marks.sort_unstable();
            marks.dedup();
            ends.extend(&marks);
            if !range.is_empty() {
                let all = code::ops(recording.symbols, module, range, &marks);
                ops.extend(code::without_thunks(recording.symbols, module, all, &marks));
            }
        }
        let mut flow = Self {
            function,
            ops,
            blocks: Vec::new(),
            links: Vec::new(),
        };
        flow.split(recording, &ends);
        flow.link(recording);
        flow.count(recording);
        flow
    }

    pub fn place(&self, offset: u64) -> Place {
        Place::new(self.function.entry.module, offset)
    }

    pub fn block_at(&self, offset: u64) -> Option<usize> {
        self.blocks
            .binary_search_by_key(&offset, |block| block.first)
            .ok()
    }

    /// The recorded edges that the instruction at `offset` made.
    pub fn edges_from<'a>(
        &self,
        recording: &Recording<'a>,
        offset: u64,
    ) -> impl Iterator<Item = &'a (Edge, EdgeTotals)> {
        recording
            .edges_out_of(self.place(offset), offset.saturating_add(1))
            .iter()
            .filter(|(edge, _)| recording.is_ordinary(edge))
    }

    fn is_local(&self, recording: &Recording<'_>, edge: &Edge) -> bool {
        recording.is_jump(edge)
            && self.function.contains(edge.from)
            && self.function.contains(edge.to)
    }

    /// The kind of branch at `op`. The recording overrules the file, as a kernel patches its code.
    pub fn branch_kind(&self, recording: &Recording<'_>, op: Op) -> Option<BranchKind> {
        match (self.edges_from(recording, op.offset).next(), op.control) {
            (Some((edge, _)), _) => Some(recording.kind(edge)),
            (None, Control::Branch(kind, _)) => Some(kind),
            (None, _) => None,
        }
    }

    /// `ends` holds the offset of each source and target of a recorded edge.
    fn split(&mut self, recording: &Recording<'_>, ends: &HashSet<u64>) {
        let jump_targets: HashSet<u64> = self
            .ops
            .iter()
            .filter_map(|op| match op.control {
                Control::Branch(BranchKind::Cond | BranchKind::Jump, target) => target,
                _ => None,
            })
            .collect();
        let (is_exact, coverage) = (recording.profile.is_exact(), |op: &Op| {
            recording.coverage(self.place(op.offset))
        });
        let counts: Vec<u64> = self
            .ops
            .iter()
            .map(|op| if is_exact { coverage(op) } else { 0 })
            .collect();
        let starts_block = |index: usize| {
            let (before, op) = (self.ops[index - 1], self.ops[index]);
            let may_branch =
                matches!(before.control, Control::Branch(..)) || ends.contains(&before.offset);
            let (place, kind) = (
                self.place(op.offset),
                may_branch
                    .then(|| self.branch_kind(recording, before))
                    .flatten(),
            );
            let after_call = kind.is_some_and(BranchKind::is_call);
            let is_way_in = |(edge, _): (&Edge, u64)| {
                recording.is_ordinary(edge)
                    && !(after_call && recording.kind(edge) == BranchKind::Ret)
            };
            (kind.is_some() && !after_call)
                || before.control == Control::Stop
                || counts[index] != counts[index - 1]
                || op.offset == self.function.entry.offset.0
                || jump_targets.contains(&op.offset)
                || (ends.contains(&op.offset) && recording.edges_to(place).any(is_way_in))
                || !(adjoins(before, op) || self.falls(recording, before, op) > 0)
        };
        let mut blocks: Vec<FlowBlock> = Vec::new();
        for (index, &op) in self.ops.iter().enumerate() {
            match blocks.last_mut() {
                Some(block) if !starts_block(index) => {
                    (block.ops.end, block.last) = (index + 1, op.offset)
                }
                _ => blocks.push(FlowBlock {
                    ops: index..index + 1,
                    first: op.offset,
                    last: op.offset,
                    ..FlowBlock::default()
                }),
            }
        }
        blocks.retain(|block| {
            let place = self.place(block.first);
            let ops = &self.ops[block.ops.clone()];
            let fallen_into = self.ops[..block.ops.start].last().is_some_and(|before| {
                matches!(
                    before.control,
                    Control::Plain | Control::Branch(BranchKind::Cond, _)
                )
            });
            ops.iter().any(|op| {
                op.control != Control::Padding || self.branch_kind(recording, *op).is_some()
            }) || fallen_into
                || jump_targets.contains(&block.first)
                || recording.coverage(place) > 0
                || recording.edges_to(place).next().is_some()
        });
        self.blocks = blocks;
    }

    /// How often `op` ran straight after `before`, or after the call that `before` made.
    fn falls(&self, recording: &Recording<'_>, before: Op, op: Op) -> u64 {
        let place = self.place(op.offset);
        let is_call = self
            .branch_kind(recording, before)
            .is_some_and(BranchKind::is_call);
        if !is_call || op.offset - before.offset > 15 {
            return if is_call {
                0
            } else {
                recording.falls_into(place)
            };
        }
        let returns = recording
            .edges_to(place)
            .filter(|(edge, _)| recording.kind(edge) == BranchKind::Ret);
        // A kernel turns some calls into no-ops.
        let returns =
            total(returns.map(|(_, count)| count)).saturating_add(recording.falls_into(place));
        // `fork` returns twice.
        if recording.profile.is_exact() {
            returns.min(recording.coverage(self.place(before.offset)))
        } else {
            returns
        }
    }

    fn link(&mut self, recording: &Recording<'_>) {
        let mut links = Vec::new();
        for (from, block) in self.blocks.iter().enumerate() {
            let last = self.ops[block.ops.end - 1];
            let mut taken: BTreeMap<usize, (BranchKind, EdgeTotals)> = BTreeMap::new();
            for (edge, totals) in self.edges_from(recording, last.offset) {
                if let Some(to) = self
                    .block_at(edge.to.offset.0)
                    .filter(|_| self.is_local(recording, edge))
                {
                    taken
                        .entry(to)
                        .or_insert((recording.kind(edge), EdgeTotals::default()))
                        .1 += *totals;
                }
            }
            if let Control::Branch(kind @ (BranchKind::Cond | BranchKind::Jump), Some(target)) =
                last.control
                && let Some(to) = self.block_at(target)
            {
                taken.entry(to).or_insert((kind, EdgeTotals::default()));
            }
            links.extend(taken.into_iter().map(|(to, (kind, totals))| Link {
                from,
                to,
                kind: LinkKind::Taken(kind),
                count: totals.count,
                mispredicts: totals.mispredicts,
            }));

            let Some(next) = self
                .blocks
                .get(from + 1)
                .filter(|next| next.ops.start == block.ops.end)
            else {
                continue;
            };
            let (next, kind) = (self.ops[next.ops.start], self.branch_kind(recording, last));
            let can_fall = last.control != Control::Stop
                && kind.is_none_or(|kind| kind == BranchKind::Cond || kind.is_call());
            let mut count = self.falls(recording, last, next);
            if recording.profile.is_exact() {
                // What the next block gains otherwise, as at a thread's start, did not come from
                // this one.
                let jumps = self
                    .edges_from(recording, last.offset)
                    .filter(|(edge, _)| !recording.kind(edge).is_call());
                let jumped = total(jumps.map(|(_, totals)| totals.count));
                count = count.min(
                    recording
                        .coverage(self.place(last.offset))
                        .saturating_sub(jumped),
                );
            }
            // A call at the end of a block that ran, from which nothing came back, may never
            // return.
            let never_returns = kind.is_some_and(BranchKind::is_call)
                && self.edges_from(recording, last.offset).next().is_some();
            if count > 0 || (can_fall && adjoins(last, next) && !never_returns) {
                links.push(Link {
                    from,
                    to: from + 1,
                    kind: LinkKind::FallThrough,
                    count,
                    mispredicts: None,
                });
            }
        }
        self.links = links;
    }

    fn count(&mut self, recording: &Recording<'_>) {
        let mut flows = vec![(0u64, 0u64); self.blocks.len()];
        for link in &self.links {
            flows[link.to].0 = flows[link.to].0.saturating_add(link.count);
            flows[link.from].1 = flows[link.from].1.saturating_add(link.count);
        }
        for (index, (inflow, outflow)) in flows.into_iter().enumerate() {
            let block = &self.blocks[index];
            let coverage = |op: &Op| recording.coverage(self.place(op.offset));
            let counts = if recording.profile.is_exact() {
                let count = coverage(&self.ops[block.ops.start]);
                (
                    count,
                    count.saturating_sub(inflow),
                    count.saturating_sub(outflow),
                )
            } else {
                // Stacks begin and end anywhere, so each of these can miss what another saw.
                let leaving = |edge: &Edge| {
                    !self.is_local(recording, edge) && !recording.kind(edge).is_call()
                };
                let exits = self
                    .edges_from(recording, block.last)
                    .filter(|(edge, _)| leaving(edge));
                let left = total(exits.map(|(_, totals)| totals.count));
                let arriving = |edge: &Edge| {
                    recording.is_ordinary(edge)
                        && !self.is_local(recording, edge)
                        && recording.kind(edge) != BranchKind::Ret
                };
                let ways_in = recording
                    .edges_to(self.place(block.first))
                    .filter(|(edge, _)| arriving(edge));
                let entered = total(ways_in.map(|(_, count)| count));
                let seen = |op: &Op| coverage(op).max(self.taken(recording, op.offset).count);
                let most = self.ops[block.ops.clone()]
                    .iter()
                    .map(seen)
                    .max()
                    .unwrap_or(0);
                (
                    most.max(inflow.saturating_add(entered))
                        .max(outflow.saturating_add(left)),
                    entered,
                    left,
                )
            };
            let block = &mut self.blocks[index];
            (block.count, block.entered, block.left) = counts;
        }
    }

    /// The totals of the branch at `offset`, over all its targets.
    pub fn taken(&self, recording: &Recording<'_>, offset: u64) -> EdgeTotals {
        let mut sum = EdgeTotals::default();
        self.edges_from(recording, offset)
            .for_each(|(_, totals)| sum += *totals);
        sum
    }

    /// What a block has cost by each measure: cycles, instructions and taken branches.
    pub fn costs(&self, recording: &Recording<'_>, block: &FlowBlock) -> [u64; 3] {
        let edges = recording.edges_out_of(self.place(block.first), block.last.saturating_add(1));
        let cycles = edges
            .iter()
            .filter_map(|(_, totals)| totals.cycles)
            .map(|cycles: Measured| cycles.sum);
        let instructions = block.count.saturating_mul(block.ops.len() as u64);
        [
            total(cycles),
            instructions,
            total(edges.iter().map(|(_, totals)| totals.count)),
        ]
    }

    /// How often the function was entered at its top, or at its tail by a caller that has inlined
    /// its head.
    pub fn calls(&self, recording: &Recording<'_>) -> u64 {
        let at_top = self
            .block_at(self.function.entry.offset.0)
            .map_or(0, |entry| self.blocks[entry].entered);
        let starts = self
            .function
            .ranges
            .iter()
            .map(|part| self.place(part.start));
        let arrivals = starts.flat_map(|start| recording.edges_to(start));
        let past_head = arrivals
            .filter(|(edge, _)| self.function.is_call_past_head(edge, recording.kind(edge)));
        at_top.saturating_add(total(past_head.map(|(_, count)| count)))
    }

    pub fn has_code(&self) -> bool {
        self.ops.iter().any(|op| op.control != Control::Unknown)
    }
}

fn adjoins(before: Op, op: Op) -> bool {
    op.offset - before.offset <= u64::from(before.length)
}
