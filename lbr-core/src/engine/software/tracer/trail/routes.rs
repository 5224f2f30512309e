//! Each call's own route through its function, kept up to date from the stream.
//!
//! A route is the jumps that a call took, without its loops and without what its callees did.

use crate::arch::decode::MAX_INSTRUCTION_BYTES;
use crate::base::loop_erasure::{RouteLeg, erase_loop};
use crate::engine::software::area::BranchEntry;
use crate::engine::software::translator::BranchEnds;
use crate::model::BranchKind;

/// Deeper than this, a program is not returning from its calls, and the outermost are forgotten.
const MAX_DEPTH: usize = 1 << 20;
/// How many callers are searched for the one to which an unexpected `ret` belongs.
const CALLERS_SEARCHED: usize = 4096;

/// A straight run, with the branch that ended it.
type Leg = RouteLeg<u64, BranchEntry>;

/// A call that has not returned.
#[derive(Debug, Clone, Copy, Default)]
struct Activation {
    /// The address of the instruction that made it.
    call: u64,
    /// The index of its first leg.
    first_leg: usize,
    /// Where its current run began. Calls do not end a run.
    run_start: u64,
}

impl Activation {
    /// Whether `address` can be that of the instruction after its call.
    fn returns_to(&self, address: u64) -> bool {
        (1..=MAX_INSTRUCTION_BYTES as u64).contains(&address.wrapping_sub(self.call))
    }
}

#[derive(Debug, Default)]
pub(crate) struct RouteTracker {
    current: Activation,
    callers: Vec<Activation>,
    /// The legs of all open calls, outermost first.
    legs: Vec<Leg>,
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
            .rposition(|&branch| target_of(ends, branch) == entry);
        &self.finished[arrival.map_or(0, |index| index + 1)..]
    }

    pub(crate) fn follow(&mut self, ends: &BranchEnds, entries: &[BranchEntry]) {
        for &entry in entries {
            let (source, (target, _)) = ends.of(entry);
            match source.kind {
                BranchKind::Call | BranchKind::IndirectCall => self.call(source.pc, target),
                BranchKind::Signal if source.interrupted => {
                    // A handler returns to the very instruction, as if called from just before it.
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
        self.callers.push(self.current);
        self.current = Activation {
            call,
            first_leg: self.legs.len(),
            run_start: target,
        };
    }

    fn return_to_caller(&mut self) {
        self.current = self.callers.pop().unwrap_or_default();
    }

    /// A retpoline calls a few bytes ahead, overwrites its return address with a `mov`, and returns
    /// to its target.
    fn is_in_retpoline(&self, ret: u64, target: u64) -> bool {
        const MOV_BYTES: u64 = 4;
        const LONGEST_HOP: u64 = 32;

        let Activation {
            call,
            first_leg,
            run_start,
        } = self.current;
        let has_not_jumped = first_leg == self.legs.len();
        has_not_jumped
            && !self.current.returns_to(target)
            && ret.wrapping_sub(run_start) == MOV_BYTES
            && run_start.wrapping_sub(call) <= LONGEST_HOP
            && self
                .callers
                .last()
                .is_some_and(|thunk| thunk.run_start == call)
    }

    /// Makes it look as if the call or jump that entered the thunk had gone straight to `target`.
    fn leave_retpoline(&mut self, ends: &BranchEnds, ret: BranchEntry, target: u64) {
        let thunk = self.current.call;
        self.return_to_caller();
        if let Some(jump) = self.legs[self.current.first_leg..].last_mut()
            && target_of(ends, jump.data) == thunk
        {
            jump.data = BranchEntry::new(jump.data.source(), ret.target());
        }
        self.current.run_start = target;
    }

    fn jump(&mut self, from: u64, to: u64, entry: BranchEntry) {
        let first = self.end_run_at(from);
        self.legs.push(Leg {
            first,
            last: from,
            data: entry,
        });
        self.current.run_start = to;
    }

    /// Erases the loop that the current run closes, if any. Returns where the run's leg begins.
    fn end_run_at(&mut self, last: u64) -> u64 {
        erase_loop(
            &mut self.legs,
            self.current.first_leg,
            self.current.run_start,
            last,
        )
    }

    fn ret(&mut self, ends: &BranchEnds, from: u64, region: u32, to: u64) {
        if !self.current.returns_to(to) {
            let oldest = self.callers.len().saturating_sub(CALLERS_SEARCHED);
            let searched = &self.callers[oldest..];
            let Some(index) = searched.iter().rposition(|caller| caller.returns_to(to)) else {
                // A handler's return to its restorer matches no call. `sigreturn` ends that one.
                return;
            };
            self.unwind_to(ends, oldest + index, region);
        }

        self.end_run_at(from);
        let own_legs = self.legs.drain(self.current.first_leg..);
        self.finished.clear();
        self.finished.extend(own_legs.map(|leg| leg.data));
        self.return_to_caller();
    }

    /// `longjmp` or an exception came back to this caller by an indirect jump into its `region`.
    /// The legs from that jump on are the caller's own, and those of its callees are dropped.
    fn unwind_to(&mut self, ends: &BranchEnds, caller: usize, region: u32) {
        let lands = |leg: &Leg| {
            let (source, (_, target_region)) = ends.of(leg.data);
            source.kind == BranchKind::IndirectJump && target_region == region
        };
        let first_leg = self.current.first_leg;
        let landing = match self.legs[first_leg..].iter().position(lands) {
            Some(index) => first_leg + index,
            None => self.legs.len(),
        };
        let callee = self.callers.get(caller + 1).unwrap_or(&self.current);
        self.legs.drain(callee.first_leg..landing);

        self.current = Activation {
            run_start: self.current.run_start,
            ..self.callers[caller]
        };
        self.callers.truncate(caller);
    }
}

fn target_of(ends: &BranchEnds, entry: BranchEntry) -> u64 {
    let (_, (target, _)) = ends.of(entry);
    target
}
