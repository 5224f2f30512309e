//! Straight runs as optimisers want them: from a taken branch's target to the next taken branch.

use std::collections::BTreeMap;

use super::counts::add_to;
use super::instructions::is_ordinary;
use super::profile::Profile;
use crate::model::{ModuleId, Place, Run};

/// A module's runs with their counts, in order.
pub(crate) fn whole_runs(profile: &Profile, module: ModuleId) -> Vec<(Run, u64)> {
    if profile.is_exact() {
        return rejoin(profile, module);
    }
    let runs = profile.runs_in(module, 0..u64::MAX);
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
fn rejoin(profile: &Profile, module: ModuleId) -> Vec<(Run, u64)> {
    let mut traffic: BTreeMap<Place, BranchTraffic> = BTreeMap::new();
    for (run, _) in profile.runs_in(module, 0..u64::MAX) {
        traffic.entry(run.first).or_default();
    }
    for (edge, totals) in profile
        .edges()
        .iter()
        .filter(|(edge, _)| is_ordinary(edge.kind))
    {
        if edge.to.module == module {
            add_to(
                &mut traffic.entry(edge.to).or_default().arrivals,
                totals.count,
            );
        }
        if edge.from.module == module {
            add_to(
                &mut traffic.entry(edge.from).or_default().departures,
                totals.count,
            );
        }
    }

    let mut runs = BTreeMap::new();
    let mut open = OpenRuns::default();
    for (
        place,
        BranchTraffic {
            arrivals,
            departures,
        },
    ) in traffic
    {
        let executed = profile.coverage(place);

        // Open runs that did not get this far ended at no branch, as a thread's last one does.
        let fell_here = executed.saturating_sub(arrivals);
        open.close(open.total.saturating_sub(fell_here));
        open.push(place, executed - open.total);

        for (first, count) in open.close(departures) {
            *runs.entry(Run::new(first, place)).or_insert(0) += count;
        }
    }
    runs.into_iter().collect()
}

/// How often branches led to an instruction, and from it.
#[derive(Default)]
struct BranchTraffic {
    arrivals: u64,
    departures: u64,
}

#[derive(Default)]
struct OpenRuns {
    /// Where runs began, and how many of them; the newest last.
    starts: Vec<(Place, u64)>,
    total: u64,
}

impl OpenRuns {
    fn push(&mut self, first: Place, count: u64) {
        if count > 0 {
            self.starts.push((first, count));
            self.total += count;
        }
    }

    /// Closes up to `count` of the newest, and returns where they began.
    fn close(&mut self, mut count: u64) -> Vec<(Place, u64)> {
        let mut closed = Vec::new();
        while count > 0
            && let Some((first, open)) = self.starts.pop()
        {
            let taken = open.min(count);
            closed.push((first, taken));
            count -= taken;

            self.total -= open;
            self.push(first, open - taken);
        }
        closed
    }
}
