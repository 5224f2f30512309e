use crate::model::{Address, Branch, BranchKind, RemovalReason, RuntimeAddress};

/// Compilers make no longer stretch of code without a taken branch, so a longer one means entries
/// are missing.
const LONGEST_RUN: u64 = 1 << 20;

/// One slot of a raw branch stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// What the slot holds.
    pub branch: Branch,
    /// Why it must go, if that is known already, as it is for a wrong-path or not-taken entry.
    pub removal: Option<RemovalReason>,
}

impl Entry {
    /// A slot against which nothing is known.
    pub fn new(branch: Branch) -> Self {
        Self {
            branch,
            removal: None,
        }
    }

    /// A `perf_branch_entry`, whose third word is `flags`. Unknown bits are ignored.
    #[inline(always)]
    pub fn from_perf(from: Address, to: Address, flags: u64) -> Self {
        const WRONG_PATH: u64 = 1;
        // The compiler makes branches of the `match`, which this table spares every import.
        const KINDS: [BranchKind; 16] = {
            let (mut kinds, mut number) = ([BranchKind::Unknown; 16], 0);
            while number < kinds.len() {
                kinds[number] = perf_kind(number);
                number += 1;
            }
            kinds
        };
        let mut branch = Branch::new(from, to, KINDS[(flags >> 20 & 0xf) as usize]);
        branch.cycles = Some((flags >> 4) as u32 & 0xffff).filter(|&cycles| cycles != 0);
        branch.mispredicted = (flags & 3 != 0).then_some(flags & 1 != 0);
        Self {
            branch,
            removal: (flags >> 24 & 3 == WRONG_PATH).then_some(RemovalReason::WrongPath),
        }
    }

    /// Why the slot must go whatever its neighbours are.
    #[inline]
    pub(super) fn own_removal(&self) -> Option<RemovalReason> {
        let is_empty = self.branch.from.runtime == Some(RuntimeAddress(0));
        if is_empty {
            Some(RemovalReason::Empty)
        } else {
            self.removal
        }
    }
}

/// The meaning of a `PERF_BR_*` number.
const fn perf_kind(number: usize) -> BranchKind {
    match number {
        1 => BranchKind::Cond,
        2 => BranchKind::Jump,
        3 => BranchKind::IndirectJump,
        4 | 9 => BranchKind::Call,
        5 => BranchKind::IndirectCall,
        6 | 10 => BranchKind::Ret,
        7 | 8 => BranchKind::Syscall,
        11..=13 => BranchKind::Interrupt,
        _ => BranchKind::Unknown,
    }
}

#[inline]
pub(super) fn is_kernel(address: Address) -> bool {
    address.runtime.is_some_and(|runtime| runtime.0 >> 63 == 1)
}

/// `branch` without its kernel source, which a recording of user code must not give away.
pub(super) fn hide_source(branch: Branch) -> Branch {
    Branch {
        from: Address::unmapped(RuntimeAddress(u64::MAX)),
        ..branch
    }
}

/// Whether code could have run straight from `first` to `last`.
#[inline]
pub(super) fn can_fall_through(first: Address, last: Address) -> bool {
    first.place.module == last.place.module
        && last.place.offset.0.wrapping_sub(first.place.offset.0) <= LONGEST_RUN
}

/// Skylake and its descendants sometimes log the newest branch twice. A loop of one block looks the
/// same, so only a branch that cannot follow itself counts.
#[inline]
pub(super) fn is_skylake_duplicate(newest: &Branch, before: &Branch) -> bool {
    (newest.from, newest.to) == (before.from, before.to)
        && !can_fall_through(newest.to, newest.from)
}
