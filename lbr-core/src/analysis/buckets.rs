//! Histogram buckets: one for each trip count up to 1024, then 16 for each doubling.

const EXACT: u64 = 1024;
const SPLIT_BITS: u32 = 4;

/// The position of the bucket that holds `trips`.
pub(crate) fn index(trips: u64) -> usize {
    if trips <= EXACT {
        return trips as usize;
    }
    let doubling = trips.ilog2();
    let part = (trips >> (doubling - SPLIT_BITS)) & ((1 << SPLIT_BITS) - 1);
    (EXACT + 1 + (u64::from(doubling - EXACT.ilog2()) << SPLIT_BITS) + part) as usize
}

/// The least trip count in the bucket at `index`.
pub(crate) fn least(index: usize) -> u64 {
    let Some(past) = (index as u64)
        .checked_sub(EXACT + 1)
        .filter(|&past| past > 0)
    else {
        return index as u64;
    };
    let width = u128::from(EXACT >> SPLIT_BITS) << (past >> SPLIT_BITS);
    let parts = (1 << SPLIT_BITS) + u128::from(past) % (1 << SPLIT_BITS);
    u64::try_from(width * parts).unwrap_or(u64::MAX)
}

/// The greatest trip count that shares a bucket with `trips`.
pub(crate) fn greatest(trips: u64) -> u64 {
    least(index(trips) + 1) - 1
}

/// Whether `trips` has a bucket to itself.
pub(crate) fn is_exact(trips: u64) -> bool {
    greatest(trips) == trips
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_exact_to_1024_and_then_within_a_sixteenth() {
        for trips in (1..5000).chain([1 << 20, 123_456_789, u64::MAX - 1]) {
            let (low, high) = (least(index(trips)), greatest(trips));
            assert!(
                (low..=high).contains(&trips),
                "{trips} is not in {low}..={high}"
            );
            assert!(
                if trips <= 1024 {
                    low == high
                } else {
                    high - low < low / 16
                },
                "{low}..={high}"
            );
        }
    }
}
