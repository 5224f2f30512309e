//! Follows each sampled stack through the loops, for their trip counts and the cycles of their
//! iterations.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::buckets;
use super::recording::Recording;
use super::shape::Shape;
use crate::analysis::profile::stacks::Entry;
use crate::model::{BranchKind, Place};

/// What the stacks showed of one loop. Each maps a value to how often it was seen.
#[derive(Debug, Default)]
pub(super) struct Seen {
    /// Trip counts, where both the way in and the way out were seen.
    pub whole: BTreeMap<u64, u64>,
    pub at_least: BTreeMap<u64, u64>,
    pub cycles: BTreeMap<u64, u64>,
}

/// The indices of a shape and of one of its loops.
pub(super) type LoopId = (usize, usize);

/// A loop that control is in.
struct Visit {
    id: LoopId,
    /// The header by which it was entered, if that was seen.
    entered_at: Option<usize>,
    trips: u64,
    /// The clock when the header was last passed.
    passed: Option<u64>,
}

/// One call of a function.
#[derive(Default)]
struct Frame {
    /// Outermost first.
    visits: Vec<Visit>,
    /// The stack has shown how control came to where it is.
    is_tracked: bool,
}

struct Walker<'a> {
    shapes: &'a [Shape],
    /// The first and last instruction of every block, with the indices of its shape and itself.
    blocks: Vec<(Place, u64, usize, usize)>,
    seen: HashMap<LoopId, Seen>,
    frames: Vec<Frame>,
    /// Cycles since the stack began.
    clock: u64,
    /// How many samples the stack stands for.
    times: u64,
}

pub(super) fn follow(recording: &Recording<'_>, shapes: &[Shape]) -> HashMap<LoopId, Seen> {
    let mut blocks = Vec::new();
    for (index, shape) in shapes
        .iter()
        .enumerate()
        .filter(|_| !recording.profile.is_exact())
    {
        let own = shape
            .flow
            .blocks
            .iter()
            .enumerate()
            .filter(|(_, block)| block.count > 0);
        blocks
            .extend(own.map(|(at, block)| (shape.flow.place(block.first), block.last, index, at)));
    }
    blocks.sort_unstable();
    let mut walker = Walker {
        shapes,
        blocks,
        seen: HashMap::default(),
        frames: Vec::new(),
        clock: 0,
        times: 1,
    };
    for (stack, times) in recording.profile.stacks().weighted() {
        walker.times = times;
        let stack = match stack {
            [.., before, newest] if before.edge == newest.edge && !has_run(recording, newest) => {
                &stack[..stack.len() - 1]
            }
            whole => whole,
        };
        let unbroken =
            stack.chunk_by(|before, entry| entry.follows && recording.is_ordinary(&before.edge));
        unbroken.for_each(|entries| walker.walk(recording, entries));
    }
    walker.seen
}

/// Whether the profile believes that code ran straight from this branch's target back to it.
fn has_run(recording: &Recording<'_>, Entry { edge, .. }: &Entry) -> bool {
    let runs = recording.profile.runs_in(
        edge.to.module,
        edge.to.offset.0..edge.to.offset.0.saturating_add(1),
    );
    runs.iter().any(|(run, _)| run.last == edge.from)
}

impl Walker<'_> {
    fn walk(&mut self, recording: &Recording<'_>, entries: &[Entry]) {
        let mut frame = Frame::default();
        let mut at = entries[0].edge.from;
        for (index, entry) in entries.iter().enumerate() {
            self.run(&mut frame, at, entry.edge.from);
            match entry.cycles.filter(|_| index > 0) {
                Some(cycles) => self.clock += u64::from(cycles),
                None => {
                    let visits = self
                        .frames
                        .iter_mut()
                        .chain([&mut frame])
                        .flat_map(|frame| &mut frame.visits);
                    visits.for_each(|visit| visit.passed = None);
                }
            }
            at = entry.edge.to;
            match recording.kind(&entry.edge) {
                kind if kind.is_call() => {
                    self.frames.push(std::mem::replace(
                        &mut frame,
                        Frame {
                            visits: Vec::new(),
                            is_tracked: true,
                        },
                    ));
                }
                BranchKind::Ret => {
                    self.leave(&mut frame, 0, false);
                    frame = self.frames.pop().unwrap_or_default();
                }
                _ => {}
            }
        }
        if entries
            .last()
            .is_some_and(|last| recording.is_ordinary(&last.edge))
        {
            self.run(&mut frame, at, at);
        }
        for mut frame in std::mem::take(&mut self.frames).into_iter().chain([frame]) {
            self.leave(&mut frame, 0, false);
        }
    }

    /// Code ran straight from `first` through `last`.
    fn run(&mut self, frame: &mut Frame, first: Place, last: Place) {
        let start = self
            .blocks
            .partition_point(|&(block, end, ..)| Place::new(block.module, end) < first);
        for index in start..self.blocks.len() {
            let (begins, _, shape, block) = self.blocks[index];
            if begins > last {
                break;
            }
            self.reach(frame, shape, block, begins >= first);
        }
    }

    /// Control is in `block`, at its top or else just back from a call.
    fn reach(&mut self, frame: &mut Frame, shape: usize, block: usize, from_top: bool) {
        let owner = &self.shapes[shape];
        let mut loops: Vec<usize> = owner.loops_of(block).collect();
        loops.reverse();
        let kept = frame
            .visits
            .iter()
            .zip(&loops)
            .take_while(|&(visit, &nest)| visit.id == (shape, nest))
            .count();
        self.leave(frame, kept, true);
        for visit in frame.visits.iter_mut().filter(|_| from_top) {
            if block == visit.entered_at.unwrap_or(owner.loops[visit.id.1].header) {
                visit.trips += 1;
                if let Some(passed) = visit.passed.replace(self.clock) {
                    *self
                        .seen
                        .entry(visit.id)
                        .or_default()
                        .cycles
                        .entry(self.clock - passed)
                        .or_default() += self.times;
                }
            }
        }
        for &nest in &loops[kept..] {
            let is_entry =
                frame.is_tracked && from_top && owner.loops[nest].cycle.headers.contains(&block);
            let (entered_at, passed) = (is_entry.then_some(block), is_entry.then_some(self.clock));
            frame.visits.push(Visit {
                id: (shape, nest),
                entered_at,
                trips: 1,
                passed,
            });
        }
        frame.is_tracked = true;
    }

    /// Ends all but the `kept` outermost loops.
    fn leave(&mut self, frame: &mut Frame, kept: usize, exit_seen: bool) {
        for visit in frame.visits.drain(kept..) {
            let seen = self.seen.entry(visit.id).or_default();
            let histogram = if exit_seen && visit.entered_at.is_some() {
                &mut seen.whole
            } else {
                &mut seen.at_least
            };
            *histogram
                .entry(buckets::least(buckets::index(visit.trips)))
                .or_default() += self.times;
        }
    }
}
