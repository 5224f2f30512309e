//! Taking the kernel's thunks out of a snapshot.
//!
//! Against speculation attacks, the kernel replaces `ret` and indirect branches with jumps to small
//! stand-ins, the thunks. One branch of the source then fills several slots.

use super::names::{CodeRole, KernelPosition};
use super::stack::{IndexedBranch, WorkingStack};
use crate::model::{Address, BranchKind, Modules, RemovalReason};

/// Folds each trip through a thunk into the branch that began it, so that a return through
/// `__x86_return_thunk` is credited to the function that returned.
pub(super) fn fold(stack: &mut WorkingStack, modules: &Modules) {
    let in_thunk = |address: Address| KernelPosition::of(address, modules).role == CodeRole::Thunk;
    // A trip goes on while one branch lands in a thunk and the next starts in one.
    let goes_on = |older: &IndexedBranch, newer: &IndexedBranch| {
        in_thunk(older.branch.to) && in_thunk(newer.branch.from)
    };

    let slots = std::mem::take(&mut stack.kept);
    for trip in slots.chunk_by(goes_on) {
        let (first, hops) = (trip[0], &trip[1..]);
        // A filter may hide the branch that left the thunk, and then there is nothing to join.
        let ends_outside = !in_thunk(trip[trip.len() - 1].branch.to);

        if ends_outside && !hops.is_empty() {
            stack.kept.push(join(trip, modules));
        } else if ends_outside || !in_thunk(first.branch.from) {
            stack.kept.push(first);
        } else {
            stack.report(first, RemovalReason::Thunk);
        }
        for &hop in hops {
            stack.report(hop, RemovalReason::Thunk);
        }
    }
}

/// The one branch that a whole trip stands for.
fn join(trip: &[IndexedBranch], modules: &Modules) -> IndexedBranch {
    let mut joined = trip[0];
    let thunk = modules.symbol_at(joined.branch.to.place);
    let is_indirect = thunk.is_some_and(|thunk| thunk.name.contains("indirect"));

    joined.branch.kind = match joined.branch.kind {
        _ if !is_indirect => BranchKind::Ret,
        BranchKind::Call => BranchKind::IndirectCall,
        BranchKind::Jump => BranchKind::IndirectJump,
        kind => kind,
    };
    joined.branch.to = trip[trip.len() - 1].branch.to;

    // The cycles are known only if those of every hop are. One mispredicted hop is enough.
    let branches = || trip.iter().map(|slot| slot.branch);
    joined.branch.cycles = branches().map(|branch| branch.cycles).sum();
    joined.branch.mispredicted = branches().filter_map(|branch| branch.mispredicted).max();
    joined
}
