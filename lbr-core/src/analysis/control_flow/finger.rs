//! Searching a sorted slice from where the last search ended. An analysis asks about one
//! instruction after another.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The last answer. It is atomic only so that an analysis can be shared between threads.
#[derive(Default)]
pub(super) struct SearchFinger(AtomicUsize);

impl SearchFinger {
    /// As [`slice::partition_point`], in a time that follows the distance from the last answer.
    pub fn seek<T>(&self, sorted: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let last = self.0.load(Relaxed).min(sorted.len());

        // Widen the window, down or up and by doubling steps, until it holds the answer.
        let mut low = last;
        let mut high = last;
        let mut step = 1;
        while low > 0 && !is_before(&sorted[low - 1]) {
            high = low - 1;
            low = low.saturating_sub(step);
            step *= 2;
        }
        while high < sorted.len() && is_before(&sorted[high]) {
            low = high + 1;
            high = (high + step).min(sorted.len());
            step *= 2;
        }

        let found = low + sorted[low..high].partition_point(is_before);
        self.0.store(found, Relaxed);
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_binary_search_from_any_start() {
        let values: Vec<u32> = (0..40).map(|index| index * index / 30).collect();
        let finger = SearchFinger::default();
        for length in [0, 1, 2, 40] {
            for wanted in (0..55).flat_map(|first| (0..55).flat_map(move |second| [first, second]))
            {
                let (sorted, is_before) = (&values[..length], |&value: &u32| value < wanted);
                assert_eq!(
                    finger.seek(sorted, is_before),
                    sorted.partition_point(is_before)
                );
            }
        }
    }
}
