//! Each call's own route through its function, kept up to date from the stream.

use crate::engine::software::area::BranchEntry;
use crate::engine::software::translator::BranchEnds;
use crate::model::BranchKind;

/// Deeper than this, a program is not returning from its calls, and the outermost are forgotten.
const MAX_DEPTH: usize = 1 << 20;
const LONGEST_CALL: u64 = 15;

/// A straight run and the branch that ended it.
#[derive(Debug, Clone, Copy)]
struct RouteLeg {
    first: u64,
    last: u64,
    entry: BranchEntry,
}

#[derive(Debug, Clone, Copy, Default)]
struct Activation {
    call: u64,
    /// Where its legs start.
    legs: usize,
    /// Where its current run began. Calls do not end a run.
    run: u64,
}

#[derive(Debug, Default)]
pub(crate) struct RouteTracker {
    current: Activation,
    callers: Vec<Activation>,
    legs: Vec<RouteLeg>,
    /// The route of the call that returned last.
    finished: Vec<BranchEntry>,
}

impl RouteTracker {
    /// The loop-free route of the call that has just returned, whose function starts at `entry`.
    pub(crate) fn finished(&self, ends: &BranchEnds, entry: u64) -> &[BranchEntry] {
        // What comes before a tail call or a PLT stub's jump belongs to another function.
        let arrival = self
            .finished
            .iter()
            .rposition(|&branch| ends.of(branch).1.0 == entry);
        &self.finished[arrival.map_or(0, |index| index + 1)..]
    }

    pub(crate) fn follow(&mut self, ends: &BranchEnds, entries: &[BranchEntry]) {
        for &entry in entries {
            let (source, (target, _)) = ends.of(entry);
            match source.kind {
                BranchKind::Call | BranchKind::IndirectCall => self.call(source.pc, target),
                BranchKind::Signal if source.interrupted => {
                    self.call(source.pc.wrapping_sub(1), target)
                }
                BranchKind::Ret if self.is_in_retpoline(source.pc, target) => {
                    self.leave_retpoline(ends, entry, target)
                }
                BranchKind::Ret | BranchKind::Signal => {
                    self.ret(ends, source.pc, source.region, target)
                }
                _ => self.jump(source.pc, target, entry),
            }
        }
    }

    fn call(&mut self, call: u64, target: u64) {
        if self.callers.len() == MAX_DEPTH {
            *self = Self::default();
        }
        let callee = Activation {
            call,
            legs: self.legs.len(),
            run: target,
        };
        self.callers
            .push(std::mem::replace(&mut self.current, callee));
    }

    /// A retpoline calls a few bytes ahead, overwrites its return address with a `mov`, and returns
    /// to its target.
    fn is_in_retpoline(&self, ret: u64, target: u64) -> bool {
        const MOV_BYTES: u64 = 4;
        const LONGEST_HOP: u64 = 32;
        let Activation { call, legs, run } = self.current;
        legs == self.legs.len()
            && !(1..=LONGEST_CALL).contains(&target.wrapping_sub(call))
            && ret.wrapping_sub(run) == MOV_BYTES
            && run.wrapping_sub(call) <= LONGEST_HOP
            && self.callers.last().is_some_and(|thunk| thunk.run == call)
    }

    /// The call or jump that entered the thunk goes straight to `target`.
    fn leave_retpoline(&mut self, ends: &BranchEnds, ret: BranchEntry, target: u64) {
        let thunk =
            std::mem::replace(&mut self.current, self.callers.pop().unwrap_or_default()).call;
        if let Some(jump) = self.legs[self.current.legs..].last_mut()
            && ends.of(jump.entry).1.0 == thunk
        {
            jump.entry = BranchEntry::new(jump.entry.source(), ret.target());
        }
        self.current.run = target;
    }

    fn jump(&mut self, from: u64, to: u64, entry: BranchEntry) {
        let first = self.erase_loop(from);
        self.legs.push(RouteLeg {
            first,
            last: from,
            entry,
        });
        self.current.run = to;
    }

    /// If the run that ends at `last` passed code that the route already holds, cuts the route back
    /// to there.
    fn erase_loop(&mut self, last: u64) -> u64 {
        let Activation { legs, run, .. } = self.current;
        let Some(index) = self.legs[legs..]
            .iter()
            .position(|leg| leg.first <= last && run <= leg.last)
        else {
            return run;
        };
        let first = self.legs[legs + index].first;
        self.legs.truncate(legs + index);
        first
    }

    fn ret(&mut self, ends: &BranchEnds, from: u64, region: u32, to: u64) {
        let made_by = |activation: &Activation| {
            (1..=LONGEST_CALL).contains(&to.wrapping_sub(activation.call))
        };
        if !made_by(&self.current) {
            // A handler's return to its restorer matches no call, and leaves the activation to
            // `sigreturn`.
            let recent = self.callers.len().saturating_sub(4096);
            let Some(index) = self.callers[recent..].iter().rposition(made_by) else {
                return;
            };
            self.unwind_to(ends, recent + index, region);
        }
        self.erase_loop(from);
        self.finished.clear();
        self.finished
            .extend(self.legs.drain(self.current.legs..).map(|leg| leg.entry));
        self.current = self.callers.pop().unwrap_or_default();
    }

    /// `longjmp` or an exception came back to this caller by an indirect jump, so what followed was
    /// its own.
    fn unwind_to(&mut self, ends: &BranchEnds, caller: usize, region: u32) {
        let lands = |leg: &RouteLeg| {
            let (source, (_, target_region)) = ends.of(leg.entry);
            source.kind == BranchKind::IndirectJump && target_region == region
        };
        let landing = self.legs[self.current.legs..].iter().position(lands);
        let landing = landing.map_or(self.legs.len(), |index| self.current.legs + index);
        let abandoned = self.callers.get(caller + 1).unwrap_or(&self.current).legs;
        self.legs.drain(abandoned..landing);
        self.current = Activation {
            run: self.current.run,
            ..self.callers[caller]
        };
        self.callers.truncate(caller);
    }
}
