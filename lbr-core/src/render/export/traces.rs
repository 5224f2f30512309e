//! Straight runs as optimisers want them: from a taken branch's target to the next taken branch.

use std::collections::BTreeMap;

use super::program::{Program, is_instruction};
use crate::model::{Place, Run};

/// The program's runs, in order.
pub(super) fn traces(program: &Program<'_>) -> Vec<(Run, u64)> {
    if program.profile.is_exact() {
        return rejoin(program);
    }
    let runs = program.profile.runs_in(program.module, 0..u64::MAX);
    runs.iter()
        .map(|&(run, totals)| (run, totals.count))
        .collect()
}

/// Exact runs may be cut at any instruction, which would lose the fall-through from one piece to
/// the next.
///
/// This walks up the code with the runs that are open, opening more where the coverage rises and
/// closing some at each taken branch. Whichever are closed first, every block and fall-through gets
/// the same count.
fn rejoin(program: &Program<'_>) -> Vec<(Run, u64)> {
    let Program {
        profile, module, ..
    } = *program;
    let mut points: BTreeMap<Place, Point> = BTreeMap::new();
    for (run, _) in profile.runs_in(module, 0..u64::MAX) {
        points.entry(run.first).or_default();
    }
    for (edge, totals) in program.edges().filter(|(edge, _)| is_instruction(edge)) {
        let add = |sum: &mut u64| *sum = sum.saturating_add(totals.count);
        add(&mut points.entry(edge.to).or_default().arrivals);
        add(&mut points.entry(edge.from).or_default().departures);
    }

    let mut traces = BTreeMap::new();
    let mut open = Open::default();
    for (&place, point) in points.iter().filter(|(place, _)| place.module == module) {
        let executed = profile.coverage(place);
        // A thread's last run ends at no branch.
        open.close(
            open.total
                .saturating_sub(executed.saturating_sub(point.arrivals)),
            |_, _| {},
        );
        open.push(place, executed - open.total);
        open.close(point.departures, |first, count| {
            *traces.entry(Run::new(first, place)).or_insert(0) += count
        });
    }
    traces.into_iter().collect()
}

#[derive(Default)]
struct Point {
    arrivals: u64,
    departures: u64,
}

#[derive(Default)]
struct Open {
    runs: Vec<(Place, u64)>,
    total: u64,
}

impl Open {
    fn push(&mut self, first: Place, count: u64) {
        self.runs.extend((count > 0).then_some((first, count)));
        self.total += count;
    }

    /// Closes up to `count` of the newest.
    fn close(&mut self, mut count: u64, mut closed: impl FnMut(Place, u64)) {
        while count > 0
            && let Some((first, open)) = self.runs.pop()
        {
            let taken = open.min(count);
            closed(first, taken);
            count -= taken;
            self.total -= open;
            self.push(first, open - taken);
        }
    }
}
