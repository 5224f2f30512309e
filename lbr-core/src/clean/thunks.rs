use super::names::{CodeRole, KernelPosition};
use super::stack::{IndexedBranch, WorkingStack};
use crate::model::{Address, BranchKind, Modules, RemovalReason};

/// Folds each trip through a thunk into the branch that began it, so that a return through
/// `__x86_return_thunk` is credited to the function that returned.
pub(super) fn fold(stack: &mut WorkingStack, modules: &Modules) {
    let in_thunk = |address: Address| KernelPosition::of(address, modules).role == CodeRole::Thunk;
    let slots = std::mem::take(&mut stack.kept);
    let mut rest = &slots[..];
    while let [first, later @ ..] = rest {
        let mut hops = 0;
        while in_thunk(rest[hops].branch.to)
            && later.get(hops).is_some_and(|hop| in_thunk(hop.branch.from))
        {
            hops += 1;
        }
        // A filter may hide the branch that left the thunk, and then there is nothing to fold into.
        let left = !in_thunk(rest[hops].branch.to);
        if left && hops > 0 {
            let enters = modules.symbol_at(first.branch.to.place);
            stack.kept.push(join(
                &rest[..=hops],
                enters.is_some_and(|thunk| thunk.name.contains("indirect")),
            ));
        } else if left || !in_thunk(first.branch.from) {
            stack.kept.push(*first);
        } else {
            stack.report(*first, RemovalReason::Thunk);
        }
        later[..hops]
            .iter()
            .for_each(|hop| stack.report(*hop, RemovalReason::Thunk));
        rest = &later[hops..];
    }
}

fn join(trip: &[IndexedBranch], indirect: bool) -> IndexedBranch {
    let mut joined = trip[0];
    let branches = || trip.iter().map(|slot| slot.branch);
    joined.branch.to = trip[trip.len() - 1].branch.to;
    joined.branch.cycles = branches().map(|branch| branch.cycles).sum();
    joined.branch.mispredicted = branches().filter_map(|branch| branch.mispredicted).max();
    joined.branch.kind = match (joined.branch.kind, indirect) {
        (BranchKind::Call, true) => BranchKind::IndirectCall,
        (BranchKind::Jump, true) => BranchKind::IndirectJump,
        (kind, true) => kind,
        (_, false) => BranchKind::Ret,
    };
    joined
}
