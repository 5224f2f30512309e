//! Putting the records from several CPUs' rings into time order.

use crate::Result;

/// How many records ahead of the one being taken memory is asked for.
const PREFETCH_DISTANCE: usize = 2;

/// Holds records back until no older one can come.
///
/// A round is one pass over all the rings. Nothing in a later round is older than the newest record
/// of the round before this one, so at most two rounds are held.
#[derive(Debug, Default)]
pub(crate) struct TimeOrder {
    /// The bytes of the two rounds, which take turns.
    rounds: [Vec<u8>; 2],
    current: usize,
    waiting: Vec<WaitingRecord>,
    newest: u64,
    newest_of_last_round: u64,
}

#[derive(Debug)]
struct WaitingRecord {
    time: u64,
    tag: u32,
    round: u8,
    start: usize,
    length: usize,
}

impl TimeOrder {
    /// Holds a copy of `record`. `tag` comes back with it, say to name its event.
    pub(crate) fn push(&mut self, time: u64, tag: u32, record: &[u8]) {
        let bytes = &mut self.rounds[self.current];
        let (round, start, length) = (self.current as u8, bytes.len(), record.len());
        self.waiting.push(WaitingRecord {
            time,
            tag,
            round,
            start,
            length,
        });
        bytes.extend_from_slice(record);
        self.newest = self.newest.max(time);
    }

    /// How many bytes this round has had.
    pub(crate) fn round_size(&self) -> usize {
        self.rounds[self.current].len()
    }

    /// Gives `take` each tag and record that nothing can precede any more.
    pub(crate) fn end_round(
        &mut self,
        mut take: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.waiting.sort_by_key(|record| record.time);
        let ready = self
            .waiting
            .partition_point(|record| record.time <= self.newest_of_last_round);
        let bytes = |record: &WaitingRecord| {
            &self.rounds[usize::from(record.round)][record.start..][..record.length]
        };
        let mut taken = Ok(());
        for (index, record) in self.waiting[..ready].iter().enumerate() {
            if let Some(soon) = self.waiting.get(index + PREFETCH_DISTANCE) {
                prefetch(bytes(soon));
            }
            taken = take(record.tag, bytes(record));
            if taken.is_err() {
                break;
            }
        }

        self.waiting.drain(..ready);
        self.newest_of_last_round = self.newest;
        self.current ^= 1;
        self.rounds[self.current].clear();
        taken
    }

    /// Gives `take` all that is left.
    pub(crate) fn finish(&mut self, take: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
        self.newest_of_last_round = self.newest;
        self.end_round(take)
    }
}

/// A round is larger than the cache and is read out of order, so waiting for memory would take a
/// quarter of the time.
fn prefetch(_record: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        const CACHE_LINE: usize = 64;
        const MOST_LINES: usize = 16;
        for line in _record.chunks(CACHE_LINE).take(MOST_LINES) {
            // SAFETY: every x86-64 CPU has the instruction, and it has no visible effect.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
        }
    }
}
