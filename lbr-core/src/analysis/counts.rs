//! Sums that no file can make overflow.

pub(crate) fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

#[inline]
pub(crate) fn add_to(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}
