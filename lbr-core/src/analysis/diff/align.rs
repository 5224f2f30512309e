//! Pairs up two sequences, and the source lines of two builds.

use std::collections::BTreeMap;

/// The table takes two bytes for each pair of items.
const MOST_PAIRS: usize = 16 << 20;

/// A guess scores 1 for each line that it places, and this more if the line's code is the same.
const SAME_CODE_BONUS: usize = 2;

/// The positions of a longest common subsequence. Very long sequences are compared by their ends
/// alone.
pub(super) fn common<T: PartialEq>(a: &[T], b: &[T]) -> Vec<(usize, usize)> {
    let is_too_long = a.len().saturating_mul(b.len()) > MOST_PAIRS;
    let most_items = if is_too_long {
        MOST_PAIRS.isqrt()
    } else {
        usize::MAX
    };
    let skipped_a = a.len().saturating_sub(most_items);
    let skipped_b = b.len().saturating_sub(most_items);
    let (a, b) = (&a[skipped_a..], &b[skipped_b..]);

    // `longest[at(i, j)]` is the length of the answer for `a[..i]` and `b[..j]`.
    let at = |i: usize, j: usize| i * (b.len() + 1) + j;
    let mut longest = vec![0u16; (a.len() + 1) * (b.len() + 1)];
    for (i, item_a) in a.iter().enumerate() {
        for (j, item_b) in b.iter().enumerate() {
            longest[at(i + 1, j + 1)] = if item_a == item_b {
                longest[at(i, j)] + 1
            } else {
                longest[at(i, j + 1)].max(longest[at(i + 1, j)])
            };
        }
    }

    // Read the answer back from the ends.
    let mut pairs = Vec::new();
    let (mut i, mut j) = (a.len(), b.len());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            i -= 1;
            j -= 1;
            pairs.push((skipped_a + i, skipped_b + j));
        } else if longest[at(i - 1, j)] >= longest[at(i, j - 1)] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    pairs.reverse();
    pairs
}

/// The later number of each earlier line that is still there.
type LineMap = BTreeMap<u32, u32>;

/// For the lines of one file that a function had before, the lines that they became.
///
/// Each line comes with a fingerprint of its code. An edit above the function moves all its lines
/// alike; one inside it shows as most fingerprints staying in order while their distances change.
pub(super) fn moved_lines<T: PartialEq>(
    before: &BTreeMap<u32, T>,
    after: &BTreeMap<u32, T>,
) -> LineMap {
    let mut guesses = Vec::from_iter(edited_inside(before, after));

    // All moved as the last line did, or as the first did, or not at all.
    let last_lines = before.keys().next_back().zip(after.keys().next_back());
    let first_lines = before.keys().next().zip(after.keys().next());
    for (&from, &to) in [last_lines, first_lines, Some((&0, &0))]
        .into_iter()
        .flatten()
    {
        let moved = |&line: &u32| Some((line, moved_alike(line, from, to, after)?));
        guesses.push(before.keys().filter_map(moved).collect());
    }

    // Of equally good guesses the last wins, which is that nothing moved.
    let score = |guess: &LineMap| {
        let alike = guess.iter().filter(|(old, new)| before[old] == after[new]);
        guess.len() + SAME_CODE_BONUS * alike.count()
    };
    guesses.into_iter().max_by_key(score).unwrap_or_default()
}

/// Where `line` is if it moved as far as `from` did to become `to`, and there is such a line.
fn moved_alike<T>(line: u32, from: u32, to: u32, after: &BTreeMap<u32, T>) -> Option<u32> {
    let moved = i64::from(line) + i64::from(to) - i64::from(from);
    u32::try_from(moved)
        .ok()
        .filter(|moved| after.contains_key(moved))
}

/// The guess that lines were added or removed in the function, if most lines kept their code.
fn edited_inside<T: PartialEq>(
    before: &BTreeMap<u32, T>,
    after: &BTreeMap<u32, T>,
) -> Option<LineMap> {
    let (old_lines, old_code): (Vec<u32>, Vec<&T>) = before.iter().unzip();
    let (new_lines, new_code): (Vec<u32>, Vec<&T>) = after.iter().unzip();
    let unchanged = common(&old_code, &new_code);
    if 2 * unchanged.len() <= old_lines.len() {
        return None;
    }
    let mut moved: LineMap = unchanged
        .iter()
        .map(|&(old, new)| (old_lines[old], new_lines[new]))
        .collect();

    // A line whose code changed moves like a neighbour, if that keeps it between the two.
    for line in old_lines {
        if moved.contains_key(&line) {
            continue;
        }
        let above = moved.range(..line).next_back();
        let below = moved.range(line..).next();
        let first_free = above.map_or(0, |(_, &to)| to.saturating_add(1));
        let free = first_free..below.map_or(u32::MAX, |(_, &to)| to);

        let target = [above, below]
            .into_iter()
            .flatten()
            .filter_map(|(&from, &to)| moved_alike(line, from, to, after))
            .find(|target| free.contains(target));
        if let Some(target) = target {
            moved.insert(line, target);
        }
    }
    Some(moved)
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
