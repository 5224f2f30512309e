use super::Entry;
use super::entry::{hide_source, is_kernel, is_skylake_duplicate};
use crate::model::{RemovalReason, Removed, Sample};

/// Fills `sample.branches` and `sample.removed` from `raw`, which is newest first.
///
/// Set `sample.filtered` first. Once the two vectors have grown, this allocates nothing.
///
/// A stack in which no branch ends in the kernel is taken to be of user code only, so an entry that comes
/// from the kernel is removed and leaves a gap.
pub fn sample(raw: &[Entry], sample: &mut Sample) {
    sample.branches.clear();
    sample.removed.clear();
    let mut user_only = None;
    let mut gap = false;
    for (index, entry) in raw.iter().enumerate().rev() {
        let branch = &entry.branch;
        if let Some(reason) = entry.own_removal() {
            gap |= reason == RemovalReason::Empty && !sample.branches.is_empty();
            sample.removed.push(Removed::new(index, *branch, reason));
        } else if is_kernel(branch.from)
            && *user_only.get_or_insert_with(|| !raw.iter().any(|entry| is_kernel(entry.branch.to)))
        {
            gap = !sample.branches.is_empty();
            sample.removed.push(Removed::new(index, hide_source(*branch), RemovalReason::Kernel));
        } else if index == 0
            && !sample.filtered
            && raw.get(1).is_some_and(|before| {
                before.removal.is_none() && is_skylake_duplicate(branch, &before.branch)
            })
        {
            sample.removed.push(Removed::new(index, *branch, RemovalReason::Duplicate));
        } else {
            let mut branch = *branch;
            if std::mem::take(&mut gap) {
                (branch.gap_before, branch.cycles) = (true, None);
            }
            sample.branches.push(branch);
        }
    }
}
