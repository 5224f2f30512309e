//! A thread's log of hits, and its stack of the watched calls that have not returned yet.

use super::ThreadArea;
use super::slots::{HIT_BYTES, ProbeHit};

/// No stack pointer is ever above this one, so the list of open calls never runs empty.
const OUTERMOST_SP: u64 = 1 << 55;
/// The `probe` of an open call that only hides those before it.
const SCREEN: u64 = u64::MAX;

impl ThreadArea {
    /// Empties the log into `taken`.
    pub(crate) fn take_hits(&mut self, taken: &mut Vec<ProbeHit>) {
        let first = self.hits.address();
        let count = self.slots().next_hit.wrapping_sub(first) as usize / HIT_BYTES;
        self.slots().next_hit = first;
        // SAFETY: hits are integers, and their thread is not running.
        taken.extend(
            unsafe { self.hits.records::<ProbeHit>() }
                .iter()
                .take(count),
        );
    }

    /// Has the host look when the log holds this many, which is no more than its plan's batch.
    pub(crate) fn stop_after_hits(&mut self, hits: usize) {
        self.slots().hit_limit = self.hits.address() + (hits * HIT_BYTES) as u64;
    }

    /// Room for the watched calls, and how many are open. They start at index 1, after one that
    /// never returns. There is no room at all unless returns are watched.
    fn calls(&mut self) -> (&mut [ProbeHit], usize) {
        let innermost = self.slots().innermost_call;
        let count = innermost.wrapping_sub(self.calls.address()) as usize / HIT_BYTES;
        // SAFETY: as for the log.
        let calls = unsafe { self.calls.records::<ProbeHit>() };
        let count = count.min(calls.len().saturating_sub(1));
        (calls, count)
    }

    fn set_call_count(&mut self, count: usize) {
        let (calls, _) = self.calls();
        let innermost_sp = calls.get(count).map_or(OUTERMOST_SP, |call| call.sp);
        self.slots().innermost_call = self.calls.address() + (count * HIT_BYTES) as u64;
        self.slots().not_watched_sp = !innermost_sp;
    }

    /// The watched calls that have not returned, outermost first.
    pub(crate) fn open_calls(&mut self) -> Vec<ProbeHit> {
        let (calls, count) = self.calls();
        calls.get(1..=count).unwrap_or_default().to_vec()
    }

    pub(crate) fn set_open_calls(&mut self, calls: &[ProbeHit]) {
        if let ([first, rest @ ..], _) = self.calls() {
            *first = ProbeHit {
                sp: OUTERMOST_SP,
                ..ProbeHit::default()
            };
            rest[..calls.len()].copy_from_slice(calls);
        }
        self.set_call_count(calls.len());
    }

    /// Keeps the open calls from looking abandoned to a handler whose own stack lies above theirs.
    pub(crate) fn hide_calls_below(&mut self, signal_frame: u64) {
        let (calls, count) = self.calls();
        if count + 1 < calls.len() && calls[count].sp < signal_frame {
            calls[count + 1] = ProbeHit {
                sp: signal_frame,
                probe: SCREEN,
                ..ProbeHit::default()
            };
            self.set_call_count(count + 1);
        }
    }

    /// Undoes that, once the handler has returned.
    pub(crate) fn show_calls_below(&mut self, signal_frame: u64) {
        let (calls, count) = self.calls();
        if calls
            .get(count)
            .is_some_and(|call| call.probe == SCREEN && call.sp == signal_frame)
        {
            self.set_call_count(count - 1);
        }
    }

    /// How many calls stay hidden, because a handler never returned.
    pub(crate) fn hidden_calls(&mut self) -> u64 {
        let calls = self.open_calls();
        let last_screen = calls.iter().rposition(|call| call.probe == SCREEN);
        let hidden = &calls[..last_screen.unwrap_or(0)];
        hidden.iter().filter(|call| call.probe != SCREEN).count() as u64
    }
}
