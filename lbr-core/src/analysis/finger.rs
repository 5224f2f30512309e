//! Searching a sorted slice from where the last search ended. An analysis asks about one
//! instruction after another.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub(super) struct Finger(AtomicUsize);

impl Finger {
    /// As [`slice::partition_point`], in a time that follows the distance from the last answer.
    pub fn seek<T>(&self, sorted: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let last = self.0.load(Relaxed).min(sorted.len());
        let (mut low, mut high, mut step) = (last, last, 1);
        while low > 0 && !is_before(&sorted[low - 1]) {
            (high, low, step) = (low - 1, low.saturating_sub(step), 2 * step);
        }
        while sorted.get(high).is_some_and(&is_before) {
            (low, high, step) = (high + 1, (high + step).min(sorted.len()), 2 * step);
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
        let finger = Finger::default();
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
