//! The snapshot helper always copies a whole stack, however few of its entries are valid.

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
    let same = |a: &Entry, b: &Entry| {
        (a.branch.from, a.branch.to, a.branch.cycles)
            == (b.branch.from, b.branch.to, b.branch.cycles)
    };
    let filled = raw
        .iter()
        .take_while(|entry| entry.own_removal() != Some(RemovalReason::Empty))
        .count();
    cut_stale_tail(raw, filled);
    let raw = &mut raw[..filled];
    let unchanged = match previous.get(..filled) {
        Some(previous) => raw
            .iter()
            .zip(previous)
            .rev()
            .take_while(|(new, old)| same(new, old))
            .count(),
        None => 0,
    };
    let copies = raw[..filled - unchanged]
        .windows(2)
        .rev()
        .take_while(|pair| same(&pair[0], &pair[1]))
        .count();
    let run = if copies > 0 { copies + 1 } else { 0 };
    for entry in raw.iter_mut().rev().take(run + unchanged) {
        entry.branch.doubtful = true;
    }
}
