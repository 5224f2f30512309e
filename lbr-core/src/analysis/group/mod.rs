//! Counts hits by their path, caller, thread or result, in bounded memory.

mod failures;
mod key;
mod parting;
pub(super) mod routes;

pub(crate) use failures::GroupFailures;
use foldhash::HashMap;
pub use key::{GroupBy, Key};
pub use parting::{Failure, Parting};

use crate::Result;
use crate::model::{Event, Sink, Snapshot, Value};

/// Hits with further keys are counted together.
const MOST_GROUPS: usize = 10_000;
/// The bytes that examples and keys may take; deep snapshots reach this first.
const MOST_BYTES: usize = 64 << 20;

/// The hits that have one key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Group {
    /// What they have in common. It is `None` for the hits that came when there was no room for
    /// another group.
    pub key: Option<Key>,
    /// How many there were.
    pub count: u64,
    /// The earliest of them.
    pub example: Snapshot,
    /// How long its calls took, if they were timed.
    pub durations: Option<Durations>,
}

/// The times that some calls took, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Durations {
    /// Of the quickest.
    pub least: u64,
    /// Of the slowest.
    pub most: u64,
    /// Of all together.
    pub total: u64,
    /// How many were timed; never 0.
    pub calls: u64,
}

impl Durations {
    /// The mean time of one.
    pub fn mean(self) -> u64 {
        self.total / self.calls
    }

    fn with(earlier: Option<Self>, time: u64) -> Self {
        Self {
            least: earlier.map_or(time, |all| all.least.min(time)),
            most: earlier.map_or(time, |all| all.most.max(time)),
            total: earlier.map_or(time, |all| all.total.saturating_add(time)),
            calls: earlier.map_or(1, |all| all.calls + 1),
        }
    }
}

impl Group {
    fn empty(key: Option<Key>, example: &Snapshot) -> Self {
        Self {
            key,
            count: 0,
            example: example.clone(),
            durations: None,
        }
    }

    /// What its calls returned, if that is part of its key.
    fn ret(&self) -> Option<Value> {
        self.key.as_ref()?.ret
    }
}

/// A [`Sink`] that counts snapshots by key and keeps one of each. It ignores other events.
///
/// ```
/// use lbr_core::analysis::group::{GroupBy, Groups};
/// use lbr_core::model::{Engine, Snapshot};
///
/// let mut groups = Groups::new(&[GroupBy::Thread]);
/// for hit in 1..=3 {
///     groups.add(&Snapshot::new(Engine::Software, hit));
/// }
/// assert_eq!(groups.finish()[0].count, 3);
/// ```
#[derive(Debug)]
pub struct Groups {
    by: Vec<GroupBy>,
    groups: HashMap<Key, Group>,
    /// The hits that came when there was no more room.
    rest: Option<Group>,
    bytes: usize,
    /// Reused, so that a hit allocates nothing.
    key: Key,
    scratch: Vec<u32>,
}

impl Groups {
    /// No hits yet. The key is the combination of `by`.
    pub fn new(by: &[GroupBy]) -> Self {
        Self {
            by: by.into(),
            groups: HashMap::default(),
            rest: None,
            bytes: 0,
            key: Key::default(),
            scratch: Default::default(),
        }
    }

    /// Counts one hit.
    pub fn add(&mut self, snapshot: &Snapshot) {
        self.key.fill(&self.by, snapshot, &mut self.scratch);

        let is_full = self.groups.len() >= MOST_GROUPS || self.bytes >= MOST_BYTES;
        let group = match self.groups.get_mut(&self.key) {
            Some(group) => group,
            None if is_full => self
                .rest
                .get_or_insert_with(|| Group::empty(None, snapshot)),
            None => {
                self.bytes += bytes_to_keep(&self.key, snapshot);
                let group = Group::empty(Some(self.key.clone()), snapshot);
                self.groups.entry(self.key.clone()).or_insert(group)
            }
        };

        group.count += 1;
        if let Some(time) = snapshot.call.duration_ns {
            group.durations = Some(Durations::with(group.durations, time));
        }
        if snapshot.hit < group.example.hit {
            group.example.clone_from(snapshot);
        }
    }

    /// The groups, largest first.
    pub fn finish(self) -> Vec<Group> {
        let mut groups: Vec<_> = self.groups.into_values().chain(self.rest).collect();
        groups.sort_by_key(|group| (std::cmp::Reverse(group.count), group.example.hit));
        groups
    }
}

/// Roughly. The branches count twice, to allow for what else a snapshot holds.
fn bytes_to_keep(key: &Key, example: &Snapshot) -> usize {
    let stack = example
        .stack_copy
        .as_ref()
        .map_or(0, |copy| copy.bytes.len());
    let path = size_of_val(key.path.as_deref().unwrap_or_default());
    2 * size_of_val(&*example.branches) + stack + path
}

impl Sink for Groups {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        if let Event::Snapshot(snapshot) = event {
            self.add(snapshot);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Address, Branch, BranchKind, Engine, IntType, RuntimeAddress};

    fn returning(ret: i64, branches: &[(u64, u64, BranchKind)]) -> Snapshot {
        let mut snapshot = Snapshot::new(Engine::Hardware, 1);
        let at = |address| Address::unmapped(RuntimeAddress(address));
        snapshot.branches = branches
            .iter()
            .map(|&(from, to, kind)| Branch::new(at(from), at(to), kind))
            .collect();
        snapshot.call.ret = Some(Value::new(ret as u64, IntType::Signed(4)));
        snapshot
    }

    #[test]
    fn keys_past_the_limit_are_still_counted() {
        let mut groups = Groups::new(&[GroupBy::Ret]);
        for ret in (0..MOST_GROUPS as i64 + 500).chain([7]) {
            groups.add(&returning(ret, &[]));
        }
        let groups = groups.finish();
        assert_eq!(groups.len(), MOST_GROUPS + 1);
        assert_eq!(
            (groups[0].key.is_none(), groups[0].count, groups[1].count),
            (true, 500, 2)
        );
    }

    #[test]
    fn before_a_hit_trip_counts_do_not_split_a_path() {
        let [a, b, c] = [1, 2, 3].map(|n| (n, n + 10, BranchKind::Cond));
        let mut groups = Groups::new(&[GroupBy::Path]);
        for branches in [
            &[a, b, a, b, c][..],
            &[b, a, b, a, b, c],
            &[a, b, c],
            &[a, c, b],
            &[],
        ] {
            let mut snapshot = returning(0, branches);
            snapshot.call.ret = None;
            groups.add(&snapshot);
        }
        assert_eq!(
            groups
                .finish()
                .iter()
                .map(|group| group.count)
                .collect::<Vec<_>>(),
            [3, 1, 1]
        );
    }

    #[test]
    fn the_results_say_which_calls_fail() {
        let rule = |calls: &[(i64, u64)]| {
            let mut groups = Groups::new(&[GroupBy::Path, GroupBy::Ret]);
            for &(ret, route) in calls {
                groups.add(&returning(ret, &[(route, 99, BranchKind::Cond)]));
            }
            Failure::infer(&groups.finish())
        };
        assert_eq!(
            rule(&[(0, 1), (-1, 2), (-1, 2), (5, 3)]),
            Some(Failure::Negative)
        );
        assert_eq!(rule(&[(0, 1), (2, 2), (3, 3), (3, 3)]), None);
        assert_eq!(rule(&[(0, 1), (20, 2), (31, 2)]), Some(Failure::Zero));
        assert_eq!(rule(&[(0, 1), (0, 1), (1, 2)]), None);
        assert_eq!(rule(&[(1, 1), (2, 2)]), None);
    }

    #[test]
    fn a_loop_that_is_entered_at_its_test_does_not_split_a_route() {
        use BranchKind::*;
        let (enter, to_test, leave) = ((10, 100, Call), (105, 130, Jump), (190, 15, Ret));
        let to_body = (135, 110, Cond);
        let mut groups = Groups::new(&[GroupBy::Path]);
        groups.add(&returning(0, &[enter, to_test, leave]));
        groups.add(&returning(0, &[enter, to_test, to_body, leave]));
        groups.add(&returning(0, &[enter, to_test, to_body, to_body, leave]));
        assert_eq!(groups.finish().len(), 1);
    }

    #[test]
    fn a_cold_part_below_the_entry_is_no_loop() {
        use BranchKind::*;
        let (enter, leave) = ((10, 100, Call), (190, 15, Ret));
        let mut groups = Groups::new(&[GroupBy::Path]);
        groups.add(&returning(0, &[enter, (110, 50, Cond), (60, 15, Ret)]));
        groups.add(&returning(0, &[enter, leave]));
        assert_eq!(groups.finish().len(), 2);
    }

    #[test]
    fn without_a_route_the_path_is_read_from_the_branches() {
        use BranchKind::*;
        let (enter, trip, leave) = ((10, 100, Call), (120, 110, Cond), (190, 15, Ret));
        let mut groups = Groups::new(&[GroupBy::Path, GroupBy::Ret]);
        groups.add(&returning(
            0,
            &[enter, (105, 500, Call), (510, 110, Ret), leave],
        ));
        groups.add(&returning(
            0,
            &[
                (1, 2, Jump),
                (40, 100, Call),
                (105, 500, Call),
                (502, 508, Cond),
                (510, 110, Ret),
                trip,
                trip,
                (190, 45, Ret),
            ],
        ));
        groups.add(&returning(
            -1,
            &[
                enter,
                (105, 500, Call),
                (510, 110, Ret),
                trip,
                (130, 180, Cond),
                leave,
            ],
        ));
        let groups = groups.finish();
        assert_eq!(
            groups.iter().map(|group| group.count).collect::<Vec<_>>(),
            [2, 1]
        );
        let parting = Failure::infer(&groups)
            .unwrap()
            .parting(&groups[1], &groups)
            .unwrap();
        assert_eq!(
            (
                parting.at.offset.0,
                parting.failing.map(|to| to.offset.0),
                parting.succeeding
            ),
            (130, Some(180), None)
        );
    }
}
