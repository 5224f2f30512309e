use std::ops::Range;

use super::Entry;
use super::entry::{can_fall_through, hide_source, is_kernel};
use super::stack::WorkingStack;
use crate::model::{Address, Branch, KindSet, RemovalReason, Snapshot};

/// How a snapshot of user code was taken.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct UserCapture<'a> {
    /// The hardware recorded only some kinds of branch.
    pub filtered: bool,
    /// The kinds to keep.
    pub keep: KindSet,
    /// The page in which the kernel runs the instructions that uprobes displace.
    pub uprobe_page: Range<u64>,
    /// The branch instructions that have a uprobe on them. The kernel takes those branches itself.
    pub probed_branches: &'a [Address],
}

impl Default for UserCapture<'_> {
    fn default() -> Self {
        Self {
            filtered: false,
            keep: KindSet::ALL,
            uprobe_page: 0..0,
            probed_branches: &[],
        }
    }
}

/// Fills `snapshot.branches` and `snapshot.removed` from a stack of user branches, newest first.
pub fn user_snapshot(raw: &[Entry], capture: &UserCapture<'_>, snapshot: &mut Snapshot) {
    snapshot.filtered = capture.filtered || capture.keep != KindSet::ALL;
    let mut stack = WorkingStack::new(raw, capture.filtered);
    remove_returns_to_user(&mut stack, capture);
    let displaced = |address: Address| capture.uprobe_page.contains(&address.into());
    stack.remove(RemovalReason::Capture, |_, branch| {
        displaced(branch.from) || displaced(branch.to)
    });
    if !capture.filtered {
        stack.mark_gaps(|older, newer| {
            let ran = |probed: &Address| {
                (u64::from(older.to)..newer.from.into()).contains(&(*probed).into())
            };
            !can_fall_through(older.to, newer.from) || capture.probed_branches.iter().any(ran)
        });
    }
    stack.finish(capture.keep, snapshot);
}

/// Each return from the kernel takes a slot. Most resume where the program left off, so that
/// nothing is missing; one that goes elsewhere, as for a signal, leaves a gap.
fn remove_returns_to_user(stack: &mut WorkingStack, capture: &UserCapture<'_>) {
    let mut reached = None;
    for slot in &mut stack.kept {
        let Branch { from, to, .. } = slot.branch;
        if is_kernel(from) {
            slot.branch = hide_source(slot.branch);
            if capture.uprobe_page.contains(&to.into()) {
                continue;
            }
            slot.branch.gap_before |=
                !capture.filtered && reached.is_some_and(|at| !can_fall_through(at, to));
        }
        reached = Some(to);
    }
    stack.remove(RemovalReason::Kernel, |_, branch| is_kernel(branch.from));
}
