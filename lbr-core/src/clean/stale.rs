//! Finding the entries that are left over from an earlier read.
//!
//! The snapshot helper always copies a whole stack, however few of its entries are valid
//! (`__intel_pmu_snapshot_branch_stack` in arch/x86/events/intel/core.c).

use super::Entry;
use crate::model::RemovalReason;

/// Marks the entries past the first `valid` as left over from an earlier read.
pub(super) fn cut_stale_tail(raw: &mut [Entry], valid: usize) {
    for entry in raw.iter_mut().skip(valid) {
        entry.removal = Some(RemovalReason::Stale);
    }
}

/// Marks the entries that may be left over, where the number of valid ones is unknown.
///
/// The kernel's filter leaves copies of the oldest entry behind, and a stack that was not full ends
/// with the slots of `previous`, the last one read on that CPU. A real loop looks the same, so the
/// entries are kept.
pub(crate) fn doubt_stale_tail(raw: &mut [Entry], previous: &[Entry]) {
    let filled = raw
        .iter()
        .take_while(|entry| entry.own_removal() != Some(RemovalReason::Empty))
        .count();
    cut_stale_tail(raw, filled);

    let unchanged = unchanged_at_end(&raw[..filled], previous);
    let repeated = repeated_at_end(&raw[..filled - unchanged]);
    for entry in &mut raw[filled - unchanged - repeated..filled] {
        entry.branch.doubtful = true;
    }
}

/// How many of the oldest entries equal those in the same slots of `previous`.
fn unchanged_at_end(raw: &[Entry], previous: &[Entry]) -> usize {
    if previous.len() < raw.len() {
        return 0;
    }
    let oldest_first = raw.iter().zip(previous).rev();
    oldest_first
        .take_while(|(new, old)| is_same(new, old))
        .count()
}

/// How often the oldest entry stands at the end, or 0 if it does only once.
fn repeated_at_end(raw: &[Entry]) -> usize {
    match raw.chunk_by(is_same).next_back() {
        Some(run) if run.len() > 1 => run.len(),
        _ => 0,
    }
}

fn is_same(a: &Entry, b: &Entry) -> bool {
    let (a, b) = (&a.branch, &b.branch);
    a.from == b.from && a.to == b.to && a.cycles == b.cycles
}
