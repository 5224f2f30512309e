//! A thread's open calls, as its calls and returns tell them.

use foldhash::HashMap;

use crate::arch::decode::MAX_INSTRUCTION_BYTES;
use crate::engine::software::area::BranchEntry;
use crate::engine::software::translator::BranchEnds;
use crate::model::BranchKind;

const FIRST_FRAMES: usize = 256;
/// When calls nest deeper, the outer half is forgotten.
const MOST_FRAMES: usize = 1 << 16;
/// How many calls a return may pass by, after a `longjmp` or an exception.
const MOST_ABANDONED: usize = 1024;
/// How many of the calls around a stretch are kept, from the innermost.
const MOST_KEPT: usize = 128;

/// The node of the call that a call was made in, and that call.
type CallNode = (Option<u32>, BranchEntry);

pub(super) struct ShadowStack {
    /// The first is no call, and those past `depth` are free.
    pub frames: Vec<BranchEntry>,
    pub depth: u32,
    /// The tree of the calls that stretches first ran in.
    nodes: Vec<CallNode>,
    node_ids: HashMap<(Option<u32>, u64), u32>,
    /// The nodes that were last asked for, outermost first.
    path: Vec<u32>,
}

impl ShadowStack {
    pub fn new() -> Self {
        Self {
            frames: vec![BranchEntry(0); FIRST_FRAMES],
            depth: 0,
            nodes: Vec::new(),
            node_ids: HashMap::default(),
            path: Vec::new(),
        }
    }

    pub fn nodes(&self) -> &[CallNode] {
        &self.nodes
    }

    /// Takes any branch. For a return, it gives the source of the call that this ends.
    pub fn follow(&mut self, ends: &BranchEnds, entry: BranchEntry) -> Option<u32> {
        self.make_room();
        let (source, (target, _)) = ends.of(entry);
        if source.kind.is_call() {
            self.depth += 1;
            self.frames[self.depth as usize] = entry;
        }
        if source.kind != BranchKind::Ret {
            return None;
        }

        // A signal's handler returns to no call at all.
        let call_at = |depth: u32| self.frames[depth as usize].source();
        let is_just_before_target = |&depth: &u32| {
            let distance = target.wrapping_sub(ends.get(call_at(depth)).pc);
            (1..=MAX_INSTRUCTION_BYTES as u64).contains(&distance)
        };
        let mut open = (1..=self.depth).rev().take(MOST_ABANDONED);
        let ended = open.find(is_just_before_target)?;
        self.depth = ended - 1;
        Some(call_at(ended))
    }

    fn make_room(&mut self) {
        let frames = self.frames.len();
        if self.depth as usize + 1 < frames {
            return;
        }
        if frames < MOST_FRAMES {
            self.frames.resize(2 * frames, BranchEntry(0));
        } else {
            self.frames.copy_within(frames / 2 + 1.., 1);
            self.depth -= frames as u32 / 2;
        }
    }

    /// The node of the innermost call, which is added to the tree if need be.
    pub fn innermost_node(&mut self) -> Option<u32> {
        let open = &self.frames[1..=self.depth as usize];
        let kept = &open[open.len().saturating_sub(MOST_KEPT)..];

        let is_unchanged =
            |&(&node, &call): &(&u32, &BranchEntry)| self.nodes[node as usize].1 == call;
        let unchanged = self.path.iter().zip(kept).take_while(is_unchanged).count();
        self.path.truncate(unchanged);
        for &call in &kept[unchanged..] {
            let caller = self.path.last().copied();
            let add = || {
                self.nodes.push((caller, call));
                self.nodes.len() as u32 - 1
            };
            self.path
                .push(*self.node_ids.entry((caller, call.0)).or_insert_with(add));
        }
        self.path.last().copied()
    }
}
