//! Pairs up two sequences, and the source lines of two builds.

use std::collections::BTreeMap;

/// The table takes two bytes for each pair of items.
const MOST_PAIRS: usize = 16 << 20;

/// The positions of a longest common subsequence. Very long sequences are compared by their ends
/// alone.
pub(super) fn common<T: PartialEq>(a: &[T], b: &[T]) -> Vec<(usize, usize)> {
    let side = if a.len().saturating_mul(b.len()) > MOST_PAIRS {
        MOST_PAIRS.isqrt()
    } else {
        usize::MAX
    };
    let (skip_a, skip_b) = (a.len().saturating_sub(side), b.len().saturating_sub(side));
    let (a, b) = (&a[skip_a..], &b[skip_b..]);
    let at = |i: usize, j: usize| i * (b.len() + 1) + j;
    let mut longest = vec![0u16; at(a.len() + 1, 0)];
    for (i, j) in (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j))) {
        longest[at(i + 1, j + 1)] = if a[i] == b[j] {
            longest[at(i, j)] + 1
        } else {
            longest[at(i, j + 1)].max(longest[at(i + 1, j)])
        };
    }
    let (mut i, mut j, mut pairs) = (a.len(), b.len(), Vec::new());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            (i, j) = (i - 1, j - 1);
            pairs.push((skip_a + i, skip_b + j));
        } else if longest[at(i - 1, j)] >= longest[at(i, j - 1)] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    pairs.reverse();
    pairs
}

/// For the lines of one file that a function had before, the lines that they became.
///
/// Each line comes with a fingerprint of its code. An edit above the function moves all its lines
/// alike; one inside it shows as most fingerprints staying in order while their distances change.
pub(super) fn moved_lines<T: PartialEq>(
    before: &BTreeMap<u32, T>,
    after: &BTreeMap<u32, T>,
) -> BTreeMap<u32, u32> {
    let (old, new): (Vec<u32>, Vec<u32>) = (
        before.keys().copied().collect(),
        after.keys().copied().collect(),
    );
    let distance = |from: u32, to: u32| i64::from(to) - i64::from(from);
    let moved = |line: u32, by: i64| {
        u32::try_from(i64::from(line) + by)
            .ok()
            .filter(|line| after.contains_key(line))
    };
    let score = |pairs: &BTreeMap<u32, u32>| {
        pairs
            .iter()
            .map(|(old, new)| 1 + 2 * usize::from(before[old] == after[new]))
            .sum::<usize>()
    };

    let ends = [old.last().zip(new.last()), old.first().zip(new.first())];
    let shifts = ends
        .into_iter()
        .flatten()
        .map(|(&from, &to)| distance(from, to))
        .chain([0]);
    let whole = shifts.map(|by| {
        old.iter()
            .filter_map(|&line| Some((line, moved(line, by)?)))
            .collect()
    });

    let anchors = common(
        &before.values().collect::<Vec<_>>(),
        &after.values().collect::<Vec<_>>(),
    );
    let mut edited: BTreeMap<u32, u32> = anchors.iter().map(|&(i, j)| (old[i], new[j])).collect();
    for &line in old.iter().filter(|_| 2 * anchors.len() > old.len()) {
        let (above, below) = (
            edited.range(..=line).next_back(),
            edited.range(line..).next(),
        );
        let free = above.map_or(0, |pair| pair.1.saturating_add(1))
            ..below.map_or(u32::MAX, |pair| *pair.1);
        let shifts = [above, below]
            .into_iter()
            .flatten()
            .map(|(&from, &to)| distance(from, to));
        let target = shifts
            .filter_map(|by| moved(line, by))
            .find(|target| free.contains(target));
        edited.extend(target.map(|target| (line, target)));
    }
    let edited = (2 * anchors.len() > old.len()).then_some(edited);
    // Of equally good ones the last wins, which is that nothing moved.
    edited
        .into_iter()
        .chain(whole)
        .max_by_key(score)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(before: &str, after: &str) -> Vec<(u32, u32)> {
        let lines = |text: &str| {
            (0..)
                .zip(text.chars())
                .filter(|&(_, code)| code != ' ')
                .collect()
        };
        moved_lines(&lines(before), &lines(after))
            .into_iter()
            .collect()
    }

    #[test]
    fn lines_are_followed_through_edits() {
        assert_eq!(
            moved("abc", "  abc"),
            [(0, 2), (1, 3), (2, 4)],
            "an edit above"
        );
        assert_eq!(
            moved("abcde", "abXYcDe"),
            [(0, 0), (1, 1), (2, 4), (3, 5), (4, 6)],
            "an edit inside"
        );
        assert_eq!(
            moved("abcd", " XYZ"),
            [(1, 1), (2, 2), (3, 3)],
            "other flags"
        );
    }
}
