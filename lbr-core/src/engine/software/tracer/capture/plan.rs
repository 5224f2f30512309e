//! What a request means for the translated code.

use super::clock::TscClock;
use crate::engine::software::area::{AreaPlan, MAX_RING_DEPTH, RecordingMode};
use crate::engine::software::tracer::routines::HitSelection;
use crate::engine::software::translator::MIN_ARENA_BYTES;
use crate::engine::software::{DEFAULT_DEPTH, check_depth};
use crate::engine::{Hits, Mode, Request, Snap};
use crate::model::KindSet;
use crate::{Error, ErrorKind, Result};

const ARENA_VARIABLE: &str = "LBR_CODE_CACHE_MIB";
const MIB: usize = 1 << 20;
const DEFAULT_ARENA_MIB: usize = 128;
const MAX_ARENA_MIB: usize = 512;

#[derive(Debug, Clone)]
pub(crate) struct CapturePlan {
    pub(crate) area: AreaPlan,
    pub(crate) arena_bytes: usize,
    pub(crate) filter: KindSet,
    /// `None` for a recording.
    pub(crate) snap: Option<Snap>,
    /// The number of branches in a snapshot.
    pub(crate) depth: usize,
    /// A recording sends every branch, in order.
    pub(crate) steps: bool,
}

impl CapturePlan {
    pub(crate) fn new(request: &Request) -> Result<Self> {
        let (snap, steps) = match &request.mode {
            Mode::Snap(snap) => (Some(snap), false),
            Mode::Record(record) => (None, record.steps),
        };
        let depth = match snap {
            Some(snap) => check_depth(snap.depth.unwrap_or(DEFAULT_DEPTH))?,
            None => 0,
        };

        // A stack must be copied while the thread is still at the hit.
        let batches_hits = snap.is_some_and(|snap| {
            !snap.stack && (snap.batched || matches!(snap.hits, Hits::Last(_)))
        });
        let fits_ring = snap.is_some_and(|snap| !snap.route)
            && !batches_hits
            && depth <= MAX_RING_DEPTH
            && request.filter == KindSet::ALL;
        let area = AreaPlan {
            recording: match snap {
                Some(_) if fits_ring => RecordingMode::Ring,
                None if !steps => RecordingMode::Count,
                _ => RecordingMode::Stream,
            },
            watches_returns: snap.is_some_and(|snap| snap.at_return),
            batches_hits,
        };

        Ok(Self {
            area,
            arena_bytes: arena_bytes()?,
            filter: request.filter,
            snap: snap.cloned(),
            depth,
            steps,
        })
    }

    /// Whether a crash gets a snapshot.
    pub(crate) fn wants_crashes(&self) -> bool {
        self.snap.as_ref().is_some_and(|snap| snap.on_crash)
    }

    /// Whether snapshots hold a copy of the stack.
    pub(crate) fn wants_stacks(&self) -> bool {
        self.snap.as_ref().is_some_and(|snap| snap.stack)
    }

    /// How many snapshots are kept, if only the last are.
    pub(crate) fn last_hits_kept(&self) -> Option<usize> {
        match self.snap.as_ref()?.hits {
            Hits::Last(count) => Some(count),
            _ => None,
        }
    }

    pub(crate) fn selection(&self, clock: &TscClock) -> HitSelection {
        let Some(snap) = &self.snap else {
            return HitSelection::default();
        };
        HitSelection {
            at_return: snap.at_return,
            slower_than: snap.slower_than.map(|limit| clock.ticks(limit)),
            skip: snap.skip,
            count: match snap.hits {
                Hits::First(count) => count,
                Hits::All | Hits::Last(_) => u64::MAX,
            },
        }
    }
}

fn arena_bytes() -> Result<usize> {
    let Some(text) = std::env::var_os(ARENA_VARIABLE) else {
        return Ok(DEFAULT_ARENA_MIB * MIB);
    };
    let least = MIN_ARENA_BYTES / MIB;
    match text.to_string_lossy().trim().parse::<usize>() {
        Ok(mebibytes) if (least..=MAX_ARENA_MIB).contains(&mebibytes) => Ok(mebibytes * MIB),
        _ => {
            let cause = format!("{ARENA_VARIABLE} is {text:?}");
            let remedy = format!("set it to a number from {least} to {MAX_ARENA_MIB}, or unset it");
            Err(Error::new(ErrorKind::Usage, cause).with_remedy(remedy))
        }
    }
}
