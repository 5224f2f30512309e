//! A function's blocks and the links between them, with counts but no names.
//!
//! It is built in three steps, each in a file of its own: `split`, `link` and `count`.

mod count;
mod link;
mod split;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::edge_index::EdgeIndex;
use super::links::Link;
use crate::analysis::calls::is_call_of;
use crate::analysis::code::{self, ControlEffect, InstructionOutline};
use crate::analysis::counts::total;
use crate::analysis::profile::EdgeTotals;
use crate::arch::decode::MAX_INSTRUCTION_BYTES;
use crate::model::{BranchKind, Edge, Place};
use crate::symbols::Function;

#[derive(Debug)]
pub(super) struct FunctionFlow {
    pub function: Arc<Function>,
    /// In order of offset, like the blocks.
    pub instructions: Vec<InstructionOutline>,
    pub blocks: Vec<FlowBlock>,
    /// In order of source.
    pub links: Vec<Link>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct FlowBlock {
    /// Indices into [`FunctionFlow::instructions`].
    pub instructions: Range<usize>,
    /// The offsets of its first and last instruction.
    pub first: u64,
    pub last: u64,
    pub count: u64,
    /// How often control came here from outside the function.
    pub entered: u64,
    /// How often it went from here to outside the function, and did not come back.
    pub left: u64,
}

impl FunctionFlow {
    pub fn new(edges: &EdgeIndex<'_>, function: Arc<Function>) -> Self {
        let (instructions, marks) = decode(edges, &function);
        let mut flow = Self {
            function,
            instructions,
            blocks: Vec::new(),
            links: Vec::new(),
        };
        flow.blocks = split::into_blocks(&flow, edges, &marks);
        flow.links = link::between_blocks(&flow, edges);
        count::fill_blocks(&mut flow, edges);
        flow
    }

    pub fn place(&self, offset: u64) -> Place {
        Place::new(self.function.entry.module, offset)
    }

    /// The index of the block that starts at `offset`.
    pub fn block_at(&self, offset: u64) -> Option<usize> {
        self.blocks
            .binary_search_by_key(&offset, |block| block.first)
            .ok()
    }

    pub fn instructions_of(&self, block: &FlowBlock) -> &[InstructionOutline] {
        &self.instructions[block.instructions.clone()]
    }

    pub fn last_instruction_of(&self, block: &FlowBlock) -> InstructionOutline {
        self.instructions[block.instructions.end - 1]
    }

    /// Whether its binary is here.
    pub fn has_code(&self) -> bool {
        self.instructions
            .iter()
            .any(|instruction| instruction.control != ControlEffect::Unknown)
    }

    /// The recorded edges that the instruction at `offset` made.
    pub fn edges_from<'a>(
        &self,
        edges: &EdgeIndex<'a>,
        offset: u64,
    ) -> impl Iterator<Item = &'a (Edge, EdgeTotals)> {
        let all = edges.edges_out_of(self.place(offset), offset.saturating_add(1));
        all.iter().filter(|(edge, _)| edges.is_ordinary(edge))
    }

    /// The totals of the branch at `offset`, over all its targets.
    pub fn taken(&self, edges: &EdgeIndex<'_>, offset: u64) -> EdgeTotals {
        EdgeTotals::sum_of(self.edges_from(edges, offset))
    }

    /// The kind of branch that an instruction is. The recording overrules the file, as a kernel
    /// patches its code.
    pub fn branch_kind(
        &self,
        edges: &EdgeIndex<'_>,
        instruction: InstructionOutline,
    ) -> Option<BranchKind> {
        if let Some((edge, _)) = self.edges_from(edges, instruction.offset).next() {
            return Some(edges.kind(edge));
        }
        match instruction.control {
            ControlEffect::Branch(kind, _) => Some(kind),
            _ => None,
        }
    }

    /// How often it was called; see [`is_call_of`].
    pub fn calls(&self, edges: &EdgeIndex<'_>) -> u64 {
        let function = &*self.function;
        let mut starts = vec![function.entry];
        starts.extend(function.ranges.iter().map(|part| self.place(part.start)));
        starts.sort_unstable();
        starts.dedup();

        let is_call = |edge: &Edge| is_call_of(function, edge, edges.kind(edge));
        total(
            starts
                .into_iter()
                .map(|start| edges.arrivals(start, is_call)),
        )
    }

    /// Whether `edge` is a jump within the function.
    fn is_local(&self, edges: &EdgeIndex<'_>, edge: &Edge) -> bool {
        edges.is_jump(edge) && self.function.contains(edge.from) && self.function.contains(edge.to)
    }

    /// How often `next` ran straight after `before`, or after the call that `before` made.
    fn falls(
        &self,
        edges: &EdgeIndex<'_>,
        before: InstructionOutline,
        next: InstructionOutline,
    ) -> u64 {
        let place = self.place(next.offset);
        if !self
            .branch_kind(edges, before)
            .is_some_and(BranchKind::is_call)
        {
            return edges.falls_into(place);
        }
        if next.offset - before.offset > MAX_INSTRUCTION_BYTES as u64 {
            return 0;
        }

        // A kernel turns some calls into no-ops, and then control falls through them.
        let returns = edges.arrivals(place, |edge| edges.kind(edge) == BranchKind::Ret);
        let arrivals = returns.saturating_add(edges.falls_into(place));
        if edges.is_exact() {
            // `fork` returns twice, but its call cannot lead on more often than it ran.
            arrivals.min(edges.coverage(self.place(before.offset)))
        } else {
            arrivals
        }
    }
}

/// A function's instructions, and its marks: the offsets of either end of a recorded edge.
fn decode(edges: &EdgeIndex<'_>, function: &Function) -> (Vec<InstructionOutline>, HashSet<u64>) {
    let module = function.entry.module;
    let mut parts = function.ranges.clone();
    parts.sort_by_key(|part| part.start);

    let mut instructions: Vec<InstructionOutline> = Vec::new();
    let mut all_marks = HashSet::default();
    for mut part in parts {
        // Parts may overlap, and no instruction may be listed twice.
        if let Some(last) = instructions.last() {
            part.start = part.start.max(last.offset.saturating_add(1));
        }
        if part.is_empty() {
            continue;
        }

        let first = Place::new(module, part.start);
        let mut marks = Vec::new();
        marks.extend(
            edges
                .edges_out_of(first, part.end)
                .iter()
                .map(|(edge, _)| edge.from.offset.0),
        );
        marks.extend(
            edges
                .edges_into(first, part.end)
                .map(|(edge, _)| edge.to.offset.0),
        );
        marks.sort_unstable();
        marks.dedup();

        let decoded = code::outlines(edges.symbols, module, part, &marks);
        instructions.extend(code::without_thunks(edges.symbols, module, decoded, &marks));
        all_marks.extend(marks);
    }
    (instructions, all_marks)
}
