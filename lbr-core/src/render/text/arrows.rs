//! The jump arrows in the margin of a listing.

/// Arrows beyond this many abreast are left out, the longest first.
const LANES: usize = 6;

// The sides of a character's cell that its lines reach.
const UP: usize = 1;
const DOWN: usize = 2;
const RIGHT: usize = 4;
const LEFT: usize = 8;

/// The character for each set of sides.
const SHAPES: [char; 16] = [
    ' ', '│', '│', '│', '─', '└', '┌', '├', '─', '┘', '┐', '┤', '─', '┴', '┬', '┼',
];

/// One row of the margin. Lane 0 is nearest the code.
#[derive(Clone, Default)]
struct MarginRow {
    /// The row to which the arrow in each lane leads.
    targets: [Option<usize>; LANES],
    sides: [usize; LANES],
    is_source: bool,
    is_target: bool,
}

/// The margin of each of `rows` rows, for `jumps` from one row to another.
///
/// Short jumps get the lanes nearest the code, and those to one row share a lane.
pub(super) fn draw(rows: usize, mut jumps: Vec<(usize, usize)>) -> Vec<String> {
    jumps.sort_by_key(|&(from, to)| from.abs_diff(to));

    let mut margin = vec![MarginRow::default(); rows];
    let mut lanes_used = 0;
    for (from, to) in jumps {
        let spanned = &mut margin[from.min(to)..=from.max(to)];
        let Some(lane) = free_lane(spanned, to) else {
            continue;
        };
        lanes_used = lanes_used.max(lane + 1);

        let bottom = spanned.len() - 1;
        for (index, row) in spanned.iter_mut().enumerate() {
            row.targets[lane] = Some(to);
            if index > 0 {
                row.sides[lane] |= UP;
            }
            if index < bottom {
                row.sides[lane] |= DOWN;
            }
        }

        for end in [from, to] {
            let sides = &mut margin[end].sides;
            sides[lane] |= RIGHT;
            for crossed in &mut sides[..lane] {
                *crossed |= LEFT | RIGHT;
            }
        }
        margin[from].is_source = true;
        margin[to].is_target = true;
    }

    margin.iter().map(|row| row.text(lanes_used)).collect()
}

fn free_lane(rows: &[MarginRow], target: usize) -> Option<usize> {
    (0..LANES).find(|&lane| {
        rows.iter()
            .all(|row| row.targets[lane].is_none_or(|to| to == target))
    })
}

impl MarginRow {
    fn text(&self, lanes: usize) -> String {
        if lanes == 0 {
            return String::new();
        }
        let tip = match (self.is_target, self.is_source) {
            (true, _) => '>',
            (_, true) => '─',
            _ => ' ',
        };
        let outermost_first = self.sides[..lanes].iter().rev();
        outermost_first
            .map(|&sides| SHAPES[sides])
            .chain([tip])
            .collect()
    }
}
