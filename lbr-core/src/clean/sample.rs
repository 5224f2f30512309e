//! Cleaning a sample. Every entry of every import passes through here, so it is written for speed.

use super::Entry;
use super::entry::{hide_source, is_kernel, is_skylake_duplicate};
use crate::model::{Address, Branch, BranchKind, RemovalReason, Removed, RuntimeAddress, Sample};

/// Fills `sample.branches` and `sample.removed` from `raw`, which is newest first.
///
/// Set `sample.filtered` first. Once the two vectors have grown, this allocates nothing.
///
/// A stack in which no branch ends in the kernel is taken to be of user code only, so an entry that
/// comes from the kernel is removed and leaves a gap.
pub fn sample(raw: &[Entry], sample: &mut Sample) {
    sample_from(raw.len(), |index| raw[index], sample);
}

/// [`sample`] for `length` entries that `slot` makes on demand, which saves importers a copy of
/// each.
#[inline]
pub(crate) fn sample_from(
    length: usize,
    mut slot: impl FnMut(usize) -> Entry,
    sample: &mut Sample,
) {
    // Nearly every sample needs nothing removed, so first try a plain copy. Overwriting the last
    // sample's branches, where `push` would check for room, keeps the loop's state in registers.
    let nowhere = Address::unmapped(RuntimeAddress(0));
    sample
        .branches
        .resize(length, Branch::new(nowhere, nowhere, BranchKind::Unknown));
    sample.removed.clear();
    let mut is_ordinary = true;
    for (index, branch) in sample.branches.iter_mut().rev().enumerate() {
        let entry = slot(index);
        *branch = entry.branch;
        if entry.own_removal().is_some() || (is_kernel(branch.from) && !is_kernel(branch.to)) {
            is_ordinary = false;
            break;
        }
    }
    if !is_ordinary {
        sample.branches.clear();
        remove_odd_entries(length, &mut slot, sample);
    }
    remove_duplicate(sample);
}

#[inline(always)]
fn remove_duplicate(sample: &mut Sample) {
    let [.., before, newest] = &sample.branches[..] else {
        return;
    };
    // The two must have been the newest two slots, and with no filter to hide what lay between.
    let lost_a_newer_slot = sample
        .removed
        .last()
        .is_some_and(|removed| removed.index <= 1);
    if !sample.filtered && !lost_a_newer_slot && is_skylake_duplicate(newest, before) {
        let duplicate = Removed::new(0, *newest, RemovalReason::Duplicate);
        sample.removed.push(duplicate);
        sample.branches.pop();
    }
}

/// The slow way, for a sample with empty, wrong-path or kernel entries.
#[inline(never)]
fn remove_odd_entries(length: usize, slot: &mut impl FnMut(usize) -> Entry, sample: &mut Sample) {
    let user_only = !(0..length).any(|index| is_kernel(slot(index).branch.to));

    let mut gap = false;
    for index in (0..length).rev() {
        let entry = slot(index);
        let mut branch = entry.branch;
        if let Some(reason) = entry.own_removal() {
            gap |= reason == RemovalReason::Empty && !sample.branches.is_empty();
            sample.removed.push(Removed::new(index, branch, reason));
        } else if user_only && is_kernel(branch.from) {
            gap = !sample.branches.is_empty();
            sample.removed.push(Removed::new(
                index,
                hide_source(branch),
                RemovalReason::Kernel,
            ));
        } else {
            if gap {
                branch.gap_before = true;
                branch.cycles = None;
                gap = false;
            }
            sample.branches.push(branch);
        }
    }
}
