//! Cuts a function's instructions into blocks.

use foldhash::HashSet;

use super::{FlowBlock, FunctionFlow};
use crate::analysis::code::ControlEffect;
use crate::analysis::control_flow::edge_index::EdgeIndex;
use crate::model::{BranchKind, Edge};

/// The blocks, with no counts yet. `marks` are the offsets of either end of a recorded edge.
pub(super) fn into_blocks(
    flow: &FunctionFlow,
    edges: &EdgeIndex<'_>,
    marks: &HashSet<u64>,
) -> Vec<FlowBlock> {
    let mut splitter = BlockSplitter {
        flow,
        edges,
        marks,
        jump_targets: HashSet::default(),
        exact_counts: vec![0; flow.instructions.len()],
    };
    for (index, instruction) in flow.instructions.iter().enumerate() {
        if let Some((_, target)) = instruction.direct_jump() {
            splitter.jump_targets.insert(target);
        }
        if edges.is_exact() {
            splitter.exact_counts[index] = edges.coverage(flow.place(instruction.offset));
        }
    }

    let mut blocks: Vec<FlowBlock> = Vec::new();
    for (index, instruction) in flow.instructions.iter().enumerate() {
        match blocks.last_mut() {
            Some(block) if !splitter.starts_block(index) => {
                block.instructions.end = index + 1;
                block.last = instruction.offset;
            }
            _ => blocks.push(FlowBlock {
                instructions: index..index + 1,
                first: instruction.offset,
                last: instruction.offset,
                ..FlowBlock::default()
            }),
        }
    }

    blocks.retain(|block| !splitter.is_only_padding(block) || splitter.is_reachable(block));
    blocks
}

struct BlockSplitter<'a> {
    flow: &'a FunctionFlow,
    edges: &'a EdgeIndex<'a>,
    marks: &'a HashSet<u64>,
    /// Of the direct jumps in the code, whether they ran or not.
    jump_targets: HashSet<u64>,
    /// How often each instruction ran. For samples all are 0, as theirs differ within a block.
    exact_counts: Vec<u64>,
}

impl BlockSplitter<'_> {
    /// Whether a block starts at the instruction at `index`, which is not the first.
    fn starts_block(&self, index: usize) -> bool {
        let Self { flow, edges, .. } = self;
        let before = flow.instructions[index - 1];
        let next = flow.instructions[index];

        // Most instructions are no branch, and this spares them a search among the edges.
        let may_branch = matches!(before.control, ControlEffect::Branch(..))
            || self.marks.contains(&before.offset);
        let kind_before = if may_branch {
            flow.branch_kind(edges, before)
        } else {
            None
        };
        let is_after_call = kind_before.is_some_and(BranchKind::is_call);

        // Control may leave before it. A call that did not always return shows in the counts.
        if (kind_before.is_some() && !is_after_call)
            || before.control == ControlEffect::Trap
            || self.exact_counts[index] != self.exact_counts[index - 1]
        {
            return true;
        }

        // Control may come to it from elsewhere, other than back from that call.
        let is_way_in = |(edge, _): (&Edge, u64)| {
            edges.is_ordinary(edge) && !(is_after_call && edges.kind(edge) == BranchKind::Ret)
        };
        let place = flow.place(next.offset);
        if place == flow.function.entry
            || self.jump_targets.contains(&next.offset)
            || (self.marks.contains(&next.offset) && edges.edges_to(place).any(is_way_in))
        {
            return true;
        }

        // Unknown code lies between them, and nothing was seen to run through it.
        !before.adjoins(next) && flow.falls(edges, before, next) == 0
    }

    fn is_only_padding(&self, block: &FlowBlock) -> bool {
        self.flow.instructions_of(block).iter().all(|&instruction| {
            instruction.control == ControlEffect::Padding
                && self.flow.branch_kind(self.edges, instruction).is_none()
        })
    }

    fn is_reachable(&self, block: &FlowBlock) -> bool {
        let before = self.flow.instructions[..block.instructions.start].last();
        let is_fallen_into = matches!(
            before.map(|before| before.control),
            Some(ControlEffect::Plain | ControlEffect::Branch(BranchKind::Cond, _))
        );

        let place = self.flow.place(block.first);
        is_fallen_into
            || self.jump_targets.contains(&block.first)
            || self.edges.coverage(place) > 0
            || self.edges.edges_to(place).next().is_some()
    }
}
