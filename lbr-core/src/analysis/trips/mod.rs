//! Exact trip counts, from the stream of every branch that the software engine sends on request.

mod path;
mod points;

use std::collections::HashMap;

use path::Path;
use points::{Points, key};

use crate::Result;
use crate::model::{BranchKind, Edge, Event, Place, Sink, Steps, ThreadId};
use crate::symbols::Symbolizer;

/// The longest x86 instruction: a return lands within this distance of its call.
const LONGEST_CALL: u64 = 15;

/// A [`Sink`] that turns [`Event::Steps`] into [`Event::Trips`], and passes everything else on.
///
/// A thread's trips are sent just after its [`Event::Counts`]. Memory follows the size of the code
/// and the depth of the calls, not the length of the run. Symbols are read only to tell where a
/// `longjmp` or an exception lands.
pub struct TripCounter<'a> {
    sink: &'a mut dyn Sink,
    symbols: Symbolizer,
    points: Points,
    steps: Vec<Step>,
    threads: HashMap<ThreadId, Thread>,
    /// The thread that the points' hints belong to.
    hinted: Option<ThreadId>,
}

/// What the inner loop needs of an edge.
#[derive(Debug, Clone, Copy)]
struct Step {
    /// The key of the last byte that ran before it.
    last: u64,
    /// The point that it goes to.
    target: u32,
    action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Action {
    Jump,
    Call,
    Return,
    /// A return that once matched no call, as after a switch of stacks, and is not searched for
    /// again.
    StrayReturn,
    /// An indirect jump, until it is found to stay in its function or to be a tail call.
    MaybeUnwind,
    Signal,
}

#[derive(Debug, Default)]
struct Thread {
    path: Path,
    /// Where the latest branch went.
    at: Option<u32>,
    /// A handler has returned, so the next signal entry ends it.
    leaving_handler: bool,
}

impl<'a> TripCounter<'a> {
    /// Counts trips for `sink`. `symbols` must share its modules with the capture.
    pub fn new(sink: &'a mut dyn Sink, symbols: Symbolizer) -> Self {
        let (points, steps, threads) = Default::default();
        Self {
            sink,
            symbols,
            points,
            steps,
            threads,
            hinted: None,
        }
    }

    fn follow(&mut self, steps: Steps<'_>) {
        let known_points = self.points.list.len();
        for edge in steps.edges.iter().skip(self.steps.len()) {
            let action = match edge.kind {
                BranchKind::Call | BranchKind::IndirectCall => Action::Call,
                BranchKind::Ret => Action::Return,
                BranchKind::IndirectJump => Action::MaybeUnwind,
                BranchKind::Signal => Action::Signal,
                _ => Action::Jump,
            };
            // A signal comes before its source has run.
            let last = key(edge.from).saturating_sub(u64::from(action == Action::Signal));
            self.steps.push(Step {
                last,
                target: self.points.intern(edge.to),
                action,
            });
        }
        let mut thread = self.threads.remove(&steps.thread).unwrap_or_default();
        if self.hinted.replace(steps.thread) != Some(steps.thread)
            || self.points.list.len() > known_points
        {
            thread.path.distrust_hints(&mut self.points);
        }
        for &id in steps.taken {
            let Some(&step) = self.steps.get(id as usize) else {
                continue;
            };
            if let Some(start) = thread.at.replace(step.target) {
                thread.path.run(&mut self.points, start, step.last);
            }
            match step.action {
                Action::Jump => {}
                Action::Call => thread.path.call(&mut self.points, id),
                _ => match thread.path.frames() {
                    [outer @ .., top] if self.returns_to(step, top.edge) => {
                        let frame = outer.len();
                        thread.path.resume(&mut self.points, frame);
                    }
                    _ => self.leave_otherwise(&mut thread, id, steps.edges),
                },
            }
        }
        self.threads.insert(steps.thread, thread);
    }

    #[inline(always)]
    fn returns_to(&self, step: Step, call: u32) -> bool {
        let call = self.steps[call as usize];
        matches!(step.action, Action::Return | Action::StrayReturn)
            && call.action == Action::Call
            && self.points.list[step.target as usize]
                .key
                .wrapping_sub(call.last)
                <= LONGEST_CALL
    }

    /// Handles an edge that may leave the running function, but not as a plain return.
    #[cold]
    fn leave_otherwise(&mut self, thread: &mut Thread, id: u32, edges: &[Edge]) {
        let (step, frames) = (self.steps[id as usize], thread.path.frames());
        let in_handler = frames
            .last()
            .is_some_and(|top| self.steps[top.edge as usize].action == Action::Signal);
        let resumed = match step.action {
            Action::Signal if std::mem::take(&mut thread.leaving_handler) && in_handler => {
                Some(frames.len() - 1)
            }
            Action::Signal => return thread.path.call(&mut self.points, id),
            Action::Return | Action::StrayReturn if in_handler => {
                thread.leaving_handler = true;
                return thread.path.restart(&mut self.points);
            }
            Action::Return => frames
                .iter()
                .rposition(|frame| self.returns_to(step, frame.edge))
                .or_else(|| self.landing_frame(&thread.path, edges[id as usize], edges)),
            Action::MaybeUnwind => self.landing_frame(&thread.path, edges[id as usize], edges),
            _ => None,
        };
        match (resumed, step.action) {
            (Some(frame), _) => thread.path.resume(&mut self.points, frame),
            (None, Action::MaybeUnwind) => self.steps[id as usize].action = Action::Jump,
            (None, _) => {
                self.steps[id as usize].action = Action::StrayReturn;
                thread.path.restart(&mut self.points);
            }
        }
    }

    /// The newest call from the function into whose middle `edge` jumps, as `longjmp` and `throw`
    /// do.
    fn landing_frame(&self, path: &Path, edge: Edge, edges: &[Edge]) -> Option<usize> {
        let function = self.symbols.function_at(edge.to)?;
        let inside = |place: Place| function.contains(place);
        if edge.to == function.entry || inside(edge.from) {
            return None;
        }
        path.frames()
            .iter()
            .rposition(|frame| inside(edges[frame.edge as usize].from))
    }

    fn end_thread(&mut self, id: ThreadId) -> Result<()> {
        let Some(mut thread) = self.threads.remove(&id) else {
            return Ok(());
        };
        thread.path.distrust_hints(&mut self.points);
        if let Some(at) = thread.at {
            let last = self.points.list[at as usize].key;
            thread.path.run(&mut self.points, at, last);
        }
        thread.path.finish(&mut self.points);
        self.hinted = None;
        self.points
            .take_trips()
            .try_for_each(|trips| self.sink.event(Event::Trips(&trips)))
    }
}

impl Sink for TripCounter<'_> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Steps(steps) => {
                self.follow(steps);
                Ok(())
            }
            Event::Counts(counts) => self
                .sink
                .event(event)
                .and_then(|()| self.end_thread(counts.thread)),
            _ => self.sink.event(event),
        }
    }
}

#[cfg(test)]
mod tests;
