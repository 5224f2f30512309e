//! Each traced thread's own memory, which generated code reaches through `gs`.
//!
//! ```text
//!                        gs
//!   | stream of entries  | Slots: ring, saved registers, ... | counters | open calls | log of hits |
//! ```
//!
//! Translated code keeps a *cursor* in `r11`, and writes the next [`BranchEntry`] at `gs:[r11 + r11]`. In
//! a ring the cursor wraps at 256. In a stream it is negative, and the stream is full when it
//! reaches 0. When counting, the cursor is the next branch's source, and the stream's own position
//! stays in memory.

use std::ops::Range;

use super::pages::PAGE;
use super::shared::SharedMemory;

/// The offset from `gs` of a field of [`ThreadSlots`].
macro_rules! slot {
    ($field:ident) => {
        std::mem::offset_of!($crate::engine::software::area::ThreadSlots, $field) as u32
    };
}
pub(super) use slot;

pub(super) const CURSOR_STEP: u64 = 4;
const RING_ENTRIES: usize = 64;
/// One slot always holds the branch that may be taken next.
pub(super) const MAX_RING_DEPTH: usize = RING_ENTRIES - 1;
pub(super) const STREAM_ENTRIES: usize = 1 << 17;
/// Sources past this many are translated as indirect branches, which need no counter.
pub(super) const MAX_COUNTERS: usize = 1 << 22;
/// How deep the watched functions may nest. Calls beyond that are counted as lost.
const MAX_OPEN_CALLS: usize = 1 << 17;
/// How many hits are logged before the host is asked to look at them, where they may wait.
const HIT_BATCH: usize = 2048;

/// Where taken branches go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RecordingMode {
    /// The newest overwrite the oldest.
    Ring,
    /// The host takes them all, whenever the buffer is full.
    Stream,
    /// Each direct branch has a counter, and only indirect ones go to the stream.
    Count,
}

/// One taken branch: the index of its source among the translator's ends, and of its target if that
/// varies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct BranchEntry(pub(super) u64);

impl BranchEntry {
    pub(super) fn new(source: u32, target: u32) -> Self {
        Self(u64::from(target) << 32 | u64::from(source))
    }

    pub(super) fn source(self) -> u32 {
        self.0 as u32
    }

    /// 0 for a direct branch.
    pub(super) fn target(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// General registers, in the order of their encoding.
pub(super) type Gprs = [u64; 16];

#[repr(C)]
pub(super) struct ThreadSlots {
    ring: [BranchEntry; RING_ENTRIES],
    /// The cursor, whenever it is not in `r11`.
    pub(super) cursor: u64,
    /// When counting, the position in the stream.
    pub(super) stream_cursor: u64,
    /// The program's values of `r11` and of the registers that a sequence has borrowed.
    pub(super) spilled: Gprs,
    /// The program's stack pointer, while a routine runs on `private_stack`.
    pub(super) guest_rsp: u64,
    pub(super) private_stack: u64,
    /// The last x87 instruction's address in the cache, and in the program.
    pub(super) x87_copy: u64,
    pub(super) x87_own: u64,

    /// The host's routine that every exit jumps to.
    pub(super) gate: u64,
    /// Which exit that was.
    pub(super) exit: u32,
    /// The probe that called a routine.
    pub(super) probe: u32,
    /// The registers that the gate saved.
    pub(super) at_gate: Gprs,
    /// A place in the cache: where the gate goes on, or from where a routine was called.
    pub(super) resume: u64,
    /// Where a thread goes on that has made another.
    pub(super) after_spawn: u64,
    /// The signal mask before the gate unblocked `SIGTRAP`.
    pub(super) signal_mask: u64,
    /// The address of these slots.
    pub(super) address: u64,
    /// What the gate or an injected system call passes on.
    pub(super) argument: [u64; 4],

    /// An [`Reentry`].
    pub(super) again: u32,
    /// The stack pointer with which a signal interrupted an instruction whose probe had fired.
    pub(super) detour_rsp: u64,
    /// When the thread stopped for the host, or 0 while it runs. Both are in ticks of the
    /// time-stamp counter.
    pub(super) paused_at: u64,
    /// For how long it has been stopped in all.
    pub(super) paused_ticks: u64,

    /// The complement of the innermost open call's stack pointer.
    pub(super) not_watched_sp: u64,
    pub(super) innermost_call: u64,
    pub(super) last_call: u64,
    /// The address of the table of open calls on stacks that move, which all threads share.
    pub(super) moving_calls: u64,
    /// Calls that nested too deeply to be watched.
    pub(super) calls_lost: u64,
    /// Calls that were left by other means than a return.
    pub(super) calls_abandoned: u64,
    /// The address of the count of hits, which all traced processes share.
    pub(super) hit_counter: u64,
    pub(super) hits_to_skip: u64,
    pub(super) hits_to_take: u64,
    pub(super) next_hit: u64,
    /// When `next_hit` gets here, the host must look.
    pub(super) hit_limit: u64,
}

/// Whether the next probe that a thread comes to has fired already in this call.
pub(super) enum Reentry {
    No,
    /// The function has jumped back to its own entry.
    ByLoop,
    /// It has, if a signal's handler is on its way back to the instruction that it interrupted.
    PerhapsByDetour,
}

/// A hit of a probe, or a call that may become one when it returns.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub(super) struct ProbeHit {
    pub(super) probe: u64,
    pub(super) args: [u64; 6],
    pub(super) ret: u64,
    /// Where the return address lies.
    pub(super) sp: u64,
    pub(super) return_address: u64,
    /// The routine that tests the condition.
    pub(super) test: u64,
    /// When the call began, had the thread never been paused.
    pub(super) entry_tsc: u64,
    pub(super) tsc: u64,
    pub(super) number: u64,
    /// The cursor after the last branch that belongs to the hit.
    pub(super) cursor: u64,
}

/// The slots, and above them the stack on which routines run.
const SLOTS_BYTES: usize = 2 * PAGE;

/// The offset from `gs` of the sources' counters. That of source 0 counts what is no branch.
pub(super) const COUNTERS: u32 = SLOTS_BYTES as u32;
const HIT_BYTES: usize = size_of::<ProbeHit>();
/// No stack pointer is ever above this one, so the list of open calls never runs empty.
const OUTERMOST_SP: u64 = 1 << 55;
/// The `probe` of an open call that only hides those before it.
const SCREEN: u64 = u64::MAX;

/// Which parts an [`ThreadArea`] has.
#[derive(Debug, Clone, Copy)]
pub(super) struct AreaPlan {
    pub(super) recording: RecordingMode,
    pub(super) watches_returns: bool,
    pub(super) batches_hits: bool,
}

impl AreaPlan {
    /// The sizes of the stream, the counters, the open calls and the log.
    fn parts(self) -> [usize; 4] {
        let stream = if self.recording == RecordingMode::Ring {
            0
        } else {
            STREAM_ENTRIES * size_of::<BranchEntry>()
        };
        let counters = if self.recording == RecordingMode::Count {
            MAX_COUNTERS * 8
        } else {
            0
        };
        let calls = if self.watches_returns {
            MAX_OPEN_CALLS + 1
        } else {
            0
        };
        // After tail calls, one return ends many calls at once.
        [
            stream,
            counters,
            calls * HIT_BYTES,
            (self.batch() + calls + 1) * HIT_BYTES,
        ]
    }

    fn batch(self) -> usize {
        if self.batches_hits { HIT_BATCH } else { 1 }
    }

    pub(super) fn bytes(self) -> usize {
        (SLOTS_BYTES + self.parts().iter().sum::<usize>()).next_multiple_of(PAGE)
    }
}

/// The host's handle on a thread's memory. It is only used while that thread is stopped or in the
/// gate.
pub(super) struct ThreadArea {
    recording: RecordingMode,
    stream: SharedMemory,
    slots: SharedMemory,
    counters: SharedMemory,
    calls: SharedMemory,
    hits: SharedMemory,
}

impl ThreadArea {
    pub(super) fn new(mut memory: SharedMemory, plan: AreaPlan, gate: u64) -> Self {
        let [stream, counters, calls, hits] = plan.parts();
        let (stream, slots) = (memory.take(stream), memory.take(SLOTS_BYTES));
        let (counters, calls, hits) =
            (memory.take(counters), memory.take(calls), memory.take(hits));
        let mut area = Self {
            recording: plan.recording,
            stream,
            slots,
            counters,
            calls,
            hits,
        };
        let fields = area.slots();
        fields.address = slots.address();
        fields.private_stack = slots.addresses().end;
        fields.gate = gate;
        fields.last_call = calls.addresses().end - HIT_BYTES as u64;
        fields.hit_limit = hits.address() + (plan.batch() * HIT_BYTES) as u64;
        area.clear();
        area
    }

    /// Makes it ready for a thread that has taken no branch yet.
    pub(super) fn clear(&mut self) {
        self.rewind();
        let next_hit = self.hits.address();
        let slots = self.slots();
        slots.ring.fill(BranchEntry(0));
        (slots.next_hit, slots.calls_lost, slots.calls_abandoned) = (next_hit, 0, 0);
        (slots.again, slots.paused_at, slots.paused_ticks) = (Reentry::No as u32, 0, 0);
        self.set_open_calls(&[]);
    }

    pub(super) fn slots(&mut self) -> &mut ThreadSlots {
        // SAFETY: the slots are integers, and their thread is not running.
        unsafe { &mut self.slots.records()[0] }
    }

    pub(super) fn recording(&self) -> RecordingMode {
        self.recording
    }

    fn first_cursor(&self) -> u64 {
        (self.stream.len() as u64 / 2).wrapping_neg()
    }

    fn buffer(&mut self) -> &mut [BranchEntry] {
        match self.recording() {
            RecordingMode::Ring => &mut self.slots().ring,
            // SAFETY: entries are integers, and their thread is not running.
            RecordingMode::Stream | RecordingMode::Count => unsafe { self.stream.records() },
        }
    }

    /// The position in the buffer that a cursor names.
    pub(super) fn position_of(&self, cursor: u64) -> usize {
        let steps = cursor.wrapping_sub(self.first_cursor()) as i64 / CURSOR_STEP as i64;
        match self.recording() {
            RecordingMode::Ring => steps as usize % RING_ENTRIES,
            RecordingMode::Stream | RecordingMode::Count => {
                steps.clamp(0, STREAM_ENTRIES as i64) as usize
            }
        }
    }

    fn buffer_cursor(&mut self) -> &mut u64 {
        if self.recording == RecordingMode::Count {
            &mut self.slots().stream_cursor
        } else {
            &mut self.slots().cursor
        }
    }

    pub(super) fn position(&mut self) -> usize {
        let cursor = *self.buffer_cursor();
        self.position_of(cursor)
    }

    /// The branch that was about to be taken.
    pub(super) fn pending(&mut self) -> BranchEntry {
        if self.recording == RecordingMode::Count {
            return BranchEntry::new(self.slots().cursor as u32, 0);
        }
        let position = self.position();
        self.buffer()[position]
    }

    /// Up to `count` of the last branches that are still here, newest first.
    pub(super) fn newest(&mut self, count: usize) -> impl Iterator<Item = BranchEntry> {
        let (position, is_ring) = (self.position(), self.recording == RecordingMode::Ring);
        let (older, newer) = if is_ring {
            (position + 1..RING_ENTRIES, 0..position)
        } else {
            (0..0, 0..position)
        };
        let buffer = self.buffer();
        older
            .chain(newer)
            .rev()
            .take(count)
            .map(|index| buffer[index])
    }

    /// Records a branch. The stream must not be full.
    pub(super) fn push(&mut self, entry: BranchEntry) {
        let position = self.position();
        self.buffer()[position] = entry;
        let mask = if self.recording == RecordingMode::Ring {
            0xff
        } else {
            u64::MAX
        };
        let cursor = self.buffer_cursor();
        *cursor = cursor.wrapping_add(CURSOR_STEP) & mask;
    }

    /// Empties the counters of the first `sources` sources, giving each that has counted.
    pub(super) fn take_counts(
        &mut self,
        sources: usize,
    ) -> impl Iterator<Item = (BranchEntry, u64)> {
        // SAFETY: they are integers, and their thread is not running.
        let counters = unsafe { self.counters.records::<u64>() }
            .iter_mut()
            .take(sources)
            .zip(0..);
        counters
            .filter(|(count, _)| **count != 0)
            .map(|(count, source)| (BranchEntry::new(source, 0), std::mem::take(count)))
    }

    pub(super) fn is_full(&mut self) -> bool {
        self.position() == STREAM_ENTRIES
    }

    /// Part of the stream.
    pub(super) fn streamed(&mut self, positions: Range<usize>) -> &[BranchEntry] {
        &self.buffer()[positions]
    }

    /// Empties the stream.
    pub(super) fn rewind(&mut self) {
        *self.buffer_cursor() = self.first_cursor();
    }

    /// The ring's older and newer entries, each oldest first. Those that were never written have
    /// source 0.
    pub(super) fn ring(&mut self) -> [&[BranchEntry]; 2] {
        let (position, ring) = (self.position(), &self.slots().ring);
        [&ring[position + 1..], &ring[..position]]
    }

    /// Empties the log into `taken`.
    pub(super) fn take_hits(&mut self, taken: &mut Vec<ProbeHit>) {
        let first = self.hits.address();
        let count = std::mem::replace(&mut self.slots().next_hit, first).wrapping_sub(first)
            as usize
            / HIT_BYTES;
        // SAFETY: hits are integers, and their thread is not running.
        taken.extend(
            unsafe { self.hits.records::<ProbeHit>() }
                .iter()
                .take(count),
        );
    }

    /// Room for the watched calls, and how many are open. They come after one that never returns.
    fn calls(&mut self) -> (&mut [ProbeHit], usize) {
        let count = self
            .slots()
            .innermost_call
            .wrapping_sub(self.calls.address()) as usize
            / HIT_BYTES;
        // SAFETY: as for the log.
        let calls = unsafe { self.calls.records::<ProbeHit>() };
        let count = count.min(calls.len().saturating_sub(1));
        (calls, count)
    }

    fn set_call_count(&mut self, count: usize) {
        let innermost_sp = self
            .calls()
            .0
            .get(count)
            .map_or(OUTERMOST_SP, |call| call.sp);
        self.slots().innermost_call = self.calls.address() + (count * HIT_BYTES) as u64;
        self.slots().not_watched_sp = !innermost_sp;
    }

    /// The watched calls that have not returned, outermost first.
    pub(super) fn open_calls(&mut self) -> Vec<ProbeHit> {
        let (calls, count) = self.calls();
        calls.get(1..=count).unwrap_or_default().to_vec()
    }

    pub(super) fn set_open_calls(&mut self, calls: &[ProbeHit]) {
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
    pub(super) fn hide_calls_below(&mut self, signal_frame: u64) {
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

    /// The handler has returned.
    pub(super) fn show_calls_below(&mut self, signal_frame: u64) {
        let (calls, count) = self.calls();
        if calls
            .get(count)
            .is_some_and(|call| call.probe == SCREEN && call.sp == signal_frame)
        {
            self.set_call_count(count - 1);
        }
    }

    /// How many calls stay hidden, because a handler never returned.
    pub(super) fn hidden_calls(&mut self) -> u64 {
        let calls = self.open_calls();
        let hidden = &calls[..calls
            .iter()
            .rposition(|call| call.probe == SCREEN)
            .unwrap_or(0)];
        hidden.iter().filter(|call| call.probe != SCREEN).count() as u64
    }
}
