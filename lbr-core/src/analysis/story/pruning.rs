//! Chooses the rows that fit: the marked ones, and then what ran nearest before them.

use super::{RowMark, Scene, StoryRow};

// How far a row is taken to be from a mark, where the row just before the mark is 1 away.
/// For each call outwards: the row that makes the call, and the rows before that.
const FOR_EACH_CALL: usize = 2;
const FOR_EACH_CALLERS_ROWS: usize = 3;
const FOR_EACH_LATER_ROW: usize = 8;
/// For a step into a call that has returned; less where a condition tests what that gave.
const INTO_CALLEE: usize = 12;
const INTO_TESTED_CALLEE: usize = 4;
const FOR_EACH_ROW_OF_CALLEE: usize = 2;
/// The code that only writes a message matters less than that which made it.
const FROM_END_WITH_CLUE: usize = 5;

/// In about this many `lines`.
pub(super) fn pruned(mut scenes: Vec<Scene>, lines: usize) -> Vec<Scene> {
    let mut rows = scenes.iter().flat_map(|scene| &scene.rows);
    let has_clue = rows.any(|row| calls_to(RowMark::Clue, row).is_some());
    let mut measurer = Measurer {
        from_end: if has_clue { FROM_END_WITH_CLUE } else { 0 },
        distances: Vec::new(),
    };
    measurer.measure(&scenes, INTO_CALLEE);

    let distances = measurer.distances;
    let mut sorted: Vec<_> = distances
        .iter()
        .flat_map(|row| std::iter::repeat_n(row.distance, row.lines))
        .collect();
    sorted.sort_unstable();
    let too_far = sorted
        .get(lines)
        .map_or(usize::MAX, |&distance| distance.max(1));
    keep_nearer(&mut scenes, too_far, &mut distances.iter());
    scenes
}

/// How many calls inwards a row has this mark.
fn calls_to(mark: RowMark, row: &StoryRow) -> Option<usize> {
    if row.mark == Some(mark) {
        return Some(0);
    }
    let mut inner = row.scenes.iter().flat_map(|scene| &scene.rows).rev();
    Some(inner.find_map(|row| calls_to(mark, row))? + 1)
}

struct RowDistance {
    distance: usize,
    /// Its own, and the heading of its scene if it is the nearest row there.
    lines: usize,
}

struct Measurer {
    from_end: usize,
    /// Of each row, in the order in which they are shown.
    distances: Vec<RowDistance>,
}

impl Measurer {
    /// `base` is for the calls that have returned.
    fn measure(&mut self, scenes: &[Scene], base: usize) {
        for (index, scene) in scenes.iter().enumerate() {
            let later_scenes = scenes.len() - 1 - index;
            let own = self.distances_in(scene, base + INTO_CALLEE * later_scenes);
            let nearest = (0..own.len()).min_by_key(|&row| own[row]);

            for (index, (row, distance)) in scene.rows.iter().zip(own).enumerate() {
                let lines = 1 + usize::from(Some(index) == nearest);
                self.distances.push(RowDistance { distance, lines });
                let step = if row.outcomes.is_empty() {
                    INTO_CALLEE
                } else {
                    INTO_TESTED_CALLEE
                };
                self.measure(&row.scenes, distance + step);
            }
        }
    }

    fn distances_in(&self, scene: &Scene, base: usize) -> Vec<usize> {
        // The rows that lead to marks: the index of each, the calls in between, and the mark's own.
        let mut anchors = Vec::new();
        for (index, row) in scene.rows.iter().enumerate() {
            for (mark, own) in [(RowMark::Clue, 0), (RowMark::End, self.from_end)] {
                anchors.extend(calls_to(mark, row).map(|calls| (index, calls, own)));
            }
        }
        // Where the ways to two marks part, both rows are needed.
        let is_fork = matches!(anchors[..], [(one, ..), (other, ..)] if one != other);

        let distance = |index: usize| {
            let from_anchors =
                anchors
                    .iter()
                    .map(|&(anchor, calls, own)| match anchor.checked_sub(index) {
                        Some(0) if calls == 0 || is_fork => 0,
                        Some(0) => own + FOR_EACH_CALL * calls,
                        Some(before) => own + FOR_EACH_CALLERS_ROWS * calls + before,
                        None => {
                            own + FOR_EACH_CALLERS_ROWS * calls
                                + FOR_EACH_LATER_ROW * (index - anchor)
                        }
                    });
            let from_end = base + FOR_EACH_ROW_OF_CALLEE * (scene.rows.len() - 1 - index);
            from_anchors.min().unwrap_or(from_end)
        };
        (0..scene.rows.len()).map(distance).collect()
    }
}

/// `distances` are as the [`Measurer`] gave them. A scene that keeps no row hands on what is kept
/// inside it.
fn keep_nearer<'a>(
    scenes: &mut Vec<Scene>,
    too_far: usize,
    distances: &mut impl Iterator<Item = &'a RowDistance>,
) {
    for mut scene in std::mem::take(scenes) {
        let mut has_cut = false;
        for mut row in std::mem::take(&mut scene.rows) {
            let is_kept = distances.next().is_some_and(|row| row.distance < too_far);
            keep_nearer(&mut row.scenes, too_far, distances);
            row.follows_cut = std::mem::replace(&mut has_cut, !is_kept);
            if is_kept {
                // A trigger's line stands twice only to hold the calls that it made before.
                let is_repeated = |last: &mut StoryRow| last.at == row.at && last.only_calls();
                if row.mark == Some(RowMark::End)
                    && let Some(last) = scene.rows.pop_if(is_repeated)
                {
                    row.follows_cut = last.follows_cut;
                }
                scene.rows.push(row);
                continue;
            }
            for mut inner in row.scenes {
                inner.through.insert(0, scene.function.clone());
                scenes.push(inner);
            }
        }
        if !scene.rows.is_empty() {
            scenes.push(scene);
        }
    }
}
