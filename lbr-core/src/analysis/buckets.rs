//! Histogram buckets: one for each trip count up to 1024, then 16 for each doubling.

/// Each trip count up to this is its own bucket's index.
const EXACT: u64 = 1024;
const FIRST_WIDE_BUCKET: u64 = EXACT + 1;
const BUCKETS_PER_DOUBLING: u64 = 16;

/// The position of the bucket that holds `trips`.
pub(crate) fn index(trips: u64) -> usize {
    if trips <= EXACT {
        return trips as usize;
    }
    let doublings = u64::from(trips.ilog2() - EXACT.ilog2());
    // The bits just below the highest tell which part of its doubling it is in.
    let part = (trips >> (trips.ilog2() - BUCKETS_PER_DOUBLING.ilog2())) % BUCKETS_PER_DOUBLING;
    (FIRST_WIDE_BUCKET + doublings * BUCKETS_PER_DOUBLING + part) as usize
}

/// The least trip count in the bucket at `index`.
pub(crate) fn least(index: usize) -> u64 {
    let index = index as u64;
    if index <= FIRST_WIDE_BUCKET {
        return index;
    }
    let doublings = (index - FIRST_WIDE_BUCKET) / BUCKETS_PER_DOUBLING;
    let part = (index - FIRST_WIDE_BUCKET) % BUCKETS_PER_DOUBLING;

    let width = u128::from(EXACT / BUCKETS_PER_DOUBLING) << doublings;
    let least = width * u128::from(BUCKETS_PER_DOUBLING + part);
    u64::try_from(least).unwrap_or(u64::MAX)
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
