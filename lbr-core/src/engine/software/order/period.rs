//! Finding that a stream repeats itself.
//!
//! A tight loop takes a branch in less time than a hash table needs to count one.

const LONGEST_PERIOD: usize = 1024;
/// Fewer entries or periods than these are not worth skipping.
const FEWEST_REPEATED: usize = 128;
const FEWEST_TIMES: usize = 5;
/// How many periods are tried that hold for longer than all before them.
const MOST_TRIES: usize = 16;
/// This many items are compared at once, with no branch between them.
const BLOCK: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Period {
    pub length: usize,
    /// How often it occurs whole.
    pub times: usize,
}

/// The period with which `items` begin, if they keep to it for long.
pub(super) fn at_start_of<T: Eq>(items: &[T]) -> Option<Period> {
    let (mut longest_match, mut tries) = (0, 0);
    for length in 1..=LONGEST_PERIOD {
        // The period of an outer loop must get past the item at which an inner one's failed.
        let shifted = items.get(length..)?;
        if *shifted.get(longest_match)? != items[longest_match] || shifted[0] != items[0] {
            continue;
        }

        let matched = common_start(items, shifted);
        let times = matched / length + 1;
        if matched >= FEWEST_REPEATED && times >= FEWEST_TIMES {
            return Some(Period { length, times });
        }
        if matched > longest_match.max(BLOCK) {
            tries += 1;
        }
        if tries == MOST_TRIES {
            break;
        }
        longest_match = longest_match.max(matched);
    }
    None
}

/// For how many items the two agree.
fn common_start<T: Eq>(a: &[T], b: &[T]) -> usize {
    let blocks = a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK));
    let whole = BLOCK * blocks.take_while(|(a, b)| are_equal(a, b)).count();
    let rest = a[whole..].iter().zip(&b[whole..]);
    whole + rest.take_while(|(a, b)| a == b).count()
}

fn are_equal<T: Eq>(a: &[T], b: &[T]) -> bool {
    a.iter()
        .zip(b)
        .fold(true, |so_far, (a, b)| so_far & (a == b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_of_nested_loops_is_the_outer_ones() {
        let nested = |index: usize| index % 100 == 70;
        let mut items: Vec<_> = (0..10_050).map(nested).collect();
        let (length, times) = (100, 100);
        assert_eq!(at_start_of(&items), Some(Period { length, times }));

        items[300] = true;
        assert_eq!(at_start_of(&items), None);
    }
}
