//! Finds the repeats in a sequence, so that a loop takes the lines of one trip.

use std::hash::Hash;

/// A loop whose trip is longer than this many lines is written out.
const LONGEST_CYCLE: usize = 32;
/// How deep loops are found inside loops.
const DEEPEST: usize = 4;

/// One line of a folded sequence.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    /// The positions of all the items that it stands for.
    pub items: Vec<usize>,
    /// How often it repeats by itself.
    pub times: usize,
    /// The cycles that it is part of, outermost first.
    pub cycles: Vec<InCycle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct InCycle {
    pub times: usize,
    pub first: bool,
    pub last: bool,
}

/// Equal shapes have equal numbers.
struct Piece {
    shape: usize,
    lines: Vec<Line>,
}

#[derive(PartialEq, Eq, Hash)]
enum Shape<K> {
    Item(K),
    Repeat(Vec<usize>, usize),
}

pub(crate) fn fold<K: Eq + Hash>(keys: impl IntoIterator<Item = K>) -> Vec<Line> {
    let mut shapes = foldhash::HashMap::default();
    let mut number = |shape| {
        let next = shapes.len();
        *shapes.entry(shape).or_insert(next)
    };
    let line = |index| {
        vec![Line {
            items: vec![index],
            times: 1,
            cycles: Vec::new(),
        }]
    };
    let pieces = keys.into_iter().enumerate();
    let mut pieces: Vec<_> = pieces
        .map(|(index, key)| Piece {
            shape: number(Shape::Item(key)),
            lines: line(index),
        })
        .collect();
    for _ in 0..DEEPEST {
        let before = pieces.len();
        for period in 1..=LONGEST_CYCLE.min(before / 2) {
            pieces = fold_period(pieces, period, &mut |body, times| {
                number(Shape::Repeat(body, times))
            });
        }
        if pieces.len() == before {
            break;
        }
    }
    pieces.into_iter().flat_map(|piece| piece.lines).collect()
}

fn fold_period(
    pieces: Vec<Piece>,
    period: usize,
    number: &mut dyn FnMut(Vec<usize>, usize) -> usize,
) -> Vec<Piece> {
    let shapes: Vec<_> = pieces.iter().map(|piece| piece.shape).collect();
    let (mut rest, mut folded, mut at) = (pieces.into_iter(), Vec::with_capacity(shapes.len()), 0);
    while at < shapes.len() {
        let again = shapes[at..]
            .iter()
            .zip(shapes[at..].iter().skip(period))
            .take_while(|(a, b)| a == b);
        let times = 1 + again.count() / period;
        if times == 1 {
            folded.extend(rest.next());
            at += 1;
            continue;
        }
        let mut lines: Vec<_> = rest
            .by_ref()
            .take(period)
            .flat_map(|piece| piece.lines)
            .collect();
        let count = lines.len();
        let later = rest
            .by_ref()
            .take(period * (times - 1))
            .flat_map(|piece| piece.lines);
        later
            .enumerate()
            .for_each(|(index, line)| lines[index % count].items.extend(line.items));
        for (index, line) in lines.iter_mut().enumerate() {
            match count {
                1 => line.times *= times,
                _ => line.cycles.insert(
                    0,
                    InCycle {
                        times,
                        first: index == 0,
                        last: index + 1 == count,
                    },
                ),
            }
        }
        folded.push(Piece {
            shape: number(shapes[at..at + period].to_vec(), times),
            lines,
        });
        at += period * times;
    }
    folded
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn written(text: &str) -> String {
        let write = |line: &Line| {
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
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_counts_shown_account_for_every_item(text in prop::collection::vec(0..3u8, 0..80)) {
            let lines = fold(&text);
            prop_assert_eq!(lines.iter().map(|line| line.items.len()).sum::<usize>(), text.len());
            for line in lines {
                let shown = line.times * line.cycles.iter().map(|cycle| cycle.times).product::<usize>();
                prop_assert_eq!(shown, line.items.len());
                prop_assert!(line.items.iter().all(|&item| text[item] == text[line.items[0]]));
            }
        }
    }
}
