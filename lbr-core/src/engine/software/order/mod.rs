//! A thread's [`Order`], from the stream of all its branches.
//!
//! The stream has only taken branches. But two entries in a row also tell which conditionals fell
//! through: those between the first one's target and the second one's source. So the unit here is
//! the *stretch*, an entry with the source of the next, and each gets a count and two times.
//!
//! This sees every branch of a run, so it has three speeds:
//!
//! | Entries | Take |
//! |---|---|
//! | In a loop that repeats itself exactly | A comparison of memory, in [`period`] |
//! | Known stretches | One look-up each, and no branch that depends on the program's |
//! | A new stretch, or a return that ends another call than last time | As long as they need |

mod calls;
mod period;
mod table;

use std::slice::Iter;

use calls::ShadowStack;
use table::StretchTable;

use super::area::BranchEntry;
use super::locator::BranchLocator;
use super::translator::BranchEnds;
use crate::model::{CallFrame, Order, Place, Stretch, ThreadId};

/// How many entries are followed one by one before the next search for a period: few where one has
/// just ended, and more after each search that fails.
const FEWEST_BETWEEN_SEARCHES: usize = 8;
const MOST_BETWEEN_SEARCHES: usize = 16 * 1024;

/// A new stretch takes about as long to note, and to store, as this many entries do to count.
const COST_OF_NEW_STRETCH: u64 = 64;

/// What is noted when a stretch first runs.
struct FirstSight {
    entry: BranchEntry,
    next_source: u32,
    time: u64,
    call: Option<u32>,
}

pub(super) struct OrderTracker {
    table: StretchTable,
    /// Oldest first.
    sights: Vec<FirstSight>,
    stack: ShadowStack,
    /// The newest entry, whose stretch has not ended yet, and its time.
    pending: BranchEntry,
    time: u64,
    /// It has missed some of the stream.
    is_cut_short: bool,
}

impl OrderTracker {
    pub(super) fn new() -> Self {
        Self {
            table: StretchTable::new(),
            sights: Vec::new(),
            stack: ShadowStack::new(),
            pending: BranchEntry(0),
            time: 0,
            is_cut_short: false,
        }
    }

    /// Takes the next part of the stream, unless the `allowance` has been used up. That is in
    /// entries, and all threads share it.
    pub(super) fn follow(
        &mut self,
        ends: &BranchEnds,
        entries: &[BranchEntry],
        allowance: &mut u64,
    ) -> bool {
        if *allowance == 0 {
            self.is_cut_short = true;
            return false;
        }
        let known = self.sights.len();
        self.follow_all(ends, entries);
        let cost = entries.len() as u64 + (self.sights.len() - known) as u64 * COST_OF_NEW_STRETCH;
        *allowance = allowance.saturating_sub(cost);
        true
    }

    fn follow_all(&mut self, ends: &BranchEnds, mut entries: &[BranchEntry]) {
        let mut between_searches = MOST_BETWEEN_SEARCHES / 16;
        while !entries.is_empty() {
            if let Some(found) = period::at_start_of(entries) {
                entries = &entries[self.follow_periods(ends, entries, found)..];
                between_searches = FEWEST_BETWEEN_SEARCHES;
            } else {
                between_searches = MOST_BETWEEN_SEARCHES.min(4 * between_searches);
            }
            let (some, rest) = entries.split_at(between_searches.min(entries.len()));
            self.follow_each(ends, some);
            entries = rest;
        }
    }

    /// Returns how many of the `entries` it took.
    fn follow_periods(
        &mut self,
        ends: &BranchEnds,
        entries: &[BranchEntry],
        period::Period { length, times }: period::Period,
    ) -> usize {
        // The first period begins with what came before it. The second is like all the rest.
        let period = &entries[..length];
        self.follow_each(ends, period);
        let depth = self.stack.depth;
        self.follow_each(ends, period);

        if self.stack.depth != depth {
            // It is recursion, and each call must be pushed.
            self.follow_each(ends, &entries[2 * length..times * length]);
            return times * length;
        }

        let skipped = times as u64 - 2;
        self.time += (skipped - 1) * length as u64;
        for &next in period {
            let slot = self.table.slot(self.pending, next.source());
            slot.count += skipped;
            slot.last = self.time;
            self.pending = next;
            self.time += 1;
        }
        times * length
    }

    fn follow_each(&mut self, ends: &BranchEnds, entries: &[BranchEntry]) {
        let mut rest = entries.iter();
        while let Some(next) = self.follow_until_unusual(&mut rest) {
            self.follow_unusual(ends, next);
        }
    }

    /// The hot loop. It stops at an entry that ends an unusual stretch, and returns that.
    #[inline(never)]
    fn follow_until_unusual(&mut self, entries: &mut Iter<'_, BranchEntry>) -> Option<BranchEntry> {
        let (mut entry, mut time, mut depth) = (self.pending, self.time, self.stack.depth);
        let (slots, frames) = (self.table.slots(), &mut self.stack.frames[..]);
        let mut rest = entries.clone();

        let unusual = loop {
            let Some(&next) = rest.next() else { break None };
            let Ok(index) = table::find(slots, entry, next.source()) else {
                break Some(next);
            };
            let slot = &mut slots[index];
            let Some(&mut [innermost, ref mut above, ..]) =
                frames.get_mut(depth as usize..depth as usize + 2)
            else {
                break Some(next);
            };
            if (innermost.source() ^ slot.matching_call) & slot.ones_if_return != 0 {
                break Some(next);
            }

            slot.count += 1;
            slot.last = time;
            // Every branch is written above the stack, and a call keeps it.
            *above = entry;
            depth = depth.wrapping_add_signed(slot.depth_change);
            entry = next;
            time += 1;
        };

        (self.pending, self.time, self.stack.depth) = (entry, time, depth);
        *entries = rest;
        unusual
    }

    #[cold]
    fn follow_unusual(&mut self, ends: &BranchEnds, next: BranchEntry) {
        let (entry, next_source) = (self.pending, next.source());
        let ended_call = self.stack.follow(ends, entry);

        if self.table.slot(entry, next_source).count == 0 {
            self.table
                .add(entry, next_source, ends.get(entry.source()).kind);
            self.sights.push(FirstSight {
                entry,
                next_source,
                time: self.time,
                call: self.stack.innermost_node(),
            });
        }

        let slot = self.table.slot(entry, next_source);
        slot.count += 1;
        slot.last = self.time;
        slot.matching_call = ended_call.unwrap_or(slot.matching_call);
        self.pending = next;
        self.time += 1;
    }

    /// How often each entry occurred. One may be given in several parts.
    pub(super) fn entries(&self) -> impl Iterator<Item = (BranchEntry, u64)> {
        let ended = self.table.used().map(|slot| (slot.entry, slot.count));
        ended.chain([(self.pending, 1)])
    }

    /// `end` is the instruction that the thread did not get to run.
    pub(super) fn finish(
        mut self,
        ends: &BranchEnds,
        locator: &BranchLocator,
        thread: ThreadId,
        end: Option<Place>,
    ) -> Order {
        let edge_of = |entry| locator.branch(ends, entry).edge();
        let mut stretches = Vec::with_capacity(self.sights.len() + 1);
        // Source 0 is no branch.
        for sight in self.sights.iter().filter(|sight| sight.entry.source() != 0) {
            let next = ends.get(sight.next_source);
            stretches.push(Stretch {
                edge: edge_of(sight.entry),
                until: (sight.next_source != 0)
                    .then(|| locator.address(next.pc, next.region).place),
                first: sight.time,
                last: self.table.slot(sight.entry, sight.next_source).last,
                call: sight.call,
            });
        }
        if self.pending.source() != 0 {
            self.stack.follow(ends, self.pending);
            stretches.push(Stretch {
                edge: edge_of(self.pending),
                until: end.filter(|_| !self.is_cut_short),
                first: self.time,
                last: self.time,
                call: self.stack.innermost_node(),
            });
        }

        let open_call = |&(caller, entry): &_| CallFrame {
            edge: edge_of(entry),
            caller,
        };
        Order {
            thread,
            is_complete: !self.is_cut_short,
            stretches,
            calls: self.stack.nodes().iter().map(open_call).collect(),
        }
    }
}
