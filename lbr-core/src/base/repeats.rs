//! Finds the repeats in a sequence, so that a loop takes the lines of one trip.

use std::hash::Hash;

use foldhash::HashMap;

/// A loop whose trip is longer than this many lines is written out.
const LONGEST_CYCLE: usize = 32;
/// How deep loops are found inside loops.
const DEEPEST: usize = 4;

/// One line of a folded sequence.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct FoldedLine {
    /// The positions of all the items that it stands for.
    pub items: Vec<usize>,
    /// How often it repeats by itself.
    pub times: usize,
    /// The cycles that it is part of, outermost first.
    pub cycles: Vec<InCycle>,
}

/// A line's place in several lines that repeat together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct InCycle {
    /// How often the cycle goes round.
    pub times: usize,
    /// Whether this is the cycle's first line.
    pub first: bool,
    pub last: bool,
}

/// One item, or one repeat that has been found.
struct FoldedPiece {
    /// Pieces that read the same have the same number.
    pattern: usize,
    lines: Vec<FoldedLine>,
}

#[derive(PartialEq, Eq, Hash)]
enum PiecePattern<K> {
    Item(K),
    Repeat { body: Vec<usize>, times: usize },
}

/// Numbers the patterns, so that pieces compare quickly however much they hold.
struct PatternNumbers<K>(HashMap<PiecePattern<K>, usize>);

impl<K: Eq + Hash> PatternNumbers<K> {
    fn of(&mut self, pattern: PiecePattern<K>) -> usize {
        let next = self.0.len();
        *self.0.entry(pattern).or_insert(next)
    }
}

/// The lines of a sequence, in which items with equal keys count as the same.
pub(crate) fn fold<K: Eq + Hash>(keys: impl IntoIterator<Item = K>) -> Vec<FoldedLine> {
    let mut numbers = PatternNumbers(HashMap::default());
    let mut pieces = Vec::new();
    for (index, key) in keys.into_iter().enumerate() {
        let line = FoldedLine {
            items: vec![index],
            times: 1,
            cycles: Vec::new(),
        };
        pieces.push(FoldedPiece {
            pattern: numbers.of(PiecePattern::Item(key)),
            lines: vec![line],
        });
    }

    // A folded loop is one piece, so the next round can find the loop around it.
    for _ in 0..DEEPEST {
        let before = pieces.len();
        for period in 1..=LONGEST_CYCLE.min(before / 2) {
            pieces = fold_period(pieces, period, &mut numbers);
        }
        if pieces.len() == before {
            break;
        }
    }

    pieces.into_iter().flat_map(|piece| piece.lines).collect()
}

/// Folds the repeats whose trip is `period` pieces long.
fn fold_period<K: Eq + Hash>(
    pieces: Vec<FoldedPiece>,
    period: usize,
    numbers: &mut PatternNumbers<K>,
) -> Vec<FoldedPiece> {
    let patterns: Vec<_> = pieces.iter().map(|piece| piece.pattern).collect();
    let mut pieces = pieces.into_iter();
    let mut folded = Vec::with_capacity(patterns.len());

    while pieces.len() > 0 {
        let ahead = &patterns[patterns.len() - pieces.len()..];
        let one_trip_later = ahead.iter().skip(period);
        let repeated = ahead.iter().zip(one_trip_later).take_while(|(a, b)| a == b);
        let times = 1 + repeated.count() / period;
        if times == 1 {
            folded.extend(pieces.next());
            continue;
        }

        let all_trips = pieces.by_ref().take(period * times);
        let lines = merge_trips(all_trips.flat_map(|piece| piece.lines).collect(), times);
        let body = ahead[..period].to_vec();
        folded.push(FoldedPiece {
            pattern: numbers.of(PiecePattern::Repeat { body, times }),
            lines,
        });
    }
    folded
}

/// Makes the lines of the first of `times` equal trips stand for those of all.
fn merge_trips(mut lines: Vec<FoldedLine>, times: usize) -> Vec<FoldedLine> {
    let length = lines.len() / times;
    for (index, later) in lines.split_off(length).into_iter().enumerate() {
        lines[index % length].items.extend(later.items);
    }

    if let [only] = &mut lines[..] {
        only.times *= times;
    } else {
        for (index, line) in lines.iter_mut().enumerate() {
            let cycle = InCycle {
                times,
                first: index == 0,
                last: index + 1 == length,
            };
            line.cycles.insert(0, cycle);
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn written(text: &str) -> String {
        let write = |line: &FoldedLine| {
            let opens = "(".repeat(line.cycles.iter().filter(|cycle| cycle.first).count());
            let closes = line.cycles.iter().rev().filter(|cycle| cycle.last);
            let closes: String = closes.map(|cycle| format!("){}", cycle.times)).collect();
            let times = if line.times > 1 {
                line.times.to_string()
            } else {
                String::new()
            };
            format!("{opens}{}{times}{closes}", &text[line.items[0]..][..1])
        };
        fold(text.bytes()).iter().map(write).collect()
    }

    #[test]
    fn loops_fold_inside_loops() {
        assert_eq!(written("xaaaay"), "xa4y");
        assert_eq!(written("xabcabcabcaby"), "x(abc)3aby");
        assert_eq!(written("aabcbcdaabcbcd"), "(a2(bc)2d)2");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_counts_shown_account_for_every_item(text in prop::collection::vec(0..3u8, 0..80)) {
            let lines = fold(&text);
            prop_assert_eq!(lines.iter().map(|line| line.items.len()).sum::<usize>(), text.len());
            for line in lines {
                let trips: usize = line.cycles.iter().map(|cycle| cycle.times).product();
                prop_assert_eq!(line.times * trips, line.items.len());
                prop_assert!(line.items.iter().all(|&item| text[item] == text[line.items[0]]));
            }
        }
    }
}
