//! What a request means for the translated code.

use std::time::Duration;

use super::clock::TscClock;
use crate::engine::software::area::{AreaPlan, MAX_RING_DEPTH, RecordingMode};
use crate::engine::software::tracer::routines::HitSelection;
use crate::engine::software::translator::MIN_ARENA_BYTES;
use crate::engine::software::{DEFAULT_DEPTH, check_depth};
use crate::engine::{Hits, Mode, Request, Snap};
use crate::model::KindSet;
use crate::{Error, ErrorKind, Result};

const ARENA_VARIABLE: &str = "LBR_CODE_CACHE_MIB";
const DEFAULT_ARENA_MIB: usize = 128;

#[derive(Debug, Clone)]
pub(crate) struct CapturePlan {
    pub(crate) area: AreaPlan,
    pub(crate) arena_bytes: usize,
    pub(crate) filter: KindSet,
    /// `None` for a recording.
    pub(crate) snap: Option<Snap>,
    pub(crate) depth: usize,
    pub(crate) steps: bool,
}

impl CapturePlan {
    pub(crate) fn new(request: &Request) -> Result<Self> {
        let (snap, steps) = match &request.mode {
            Mode::Snap(snap) => (Some(snap), false),
            Mode::Record(record) => (None, record.steps),
        };
        let depth = snap.map_or(Ok(0), |snap| {
            check_depth(snap.depth.unwrap_or(DEFAULT_DEPTH))
        })?;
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

    pub(crate) fn selection(&self, clock: &TscClock) -> HitSelection {
        let Some(snap) = &self.snap else {
            return HitSelection::default();
        };
        HitSelection {
            at_return: snap.at_return,
            slower_than: snap.slower_than.map(|limit: Duration| clock.ticks(limit)),
            skip: snap.skip,
            count: if let Hits::First(count) = snap.hits {
                count
            } else {
                u64::MAX
            },
        }
    }
}

fn arena_bytes() -> Result<usize> {
    let Some(text) = std::env::var_os(ARENA_VARIABLE) else {
        return Ok(DEFAULT_ARENA_MIB << 20);
    };
    let allowed = MIN_ARENA_BYTES >> 20..=512;
    let mebibytes = text
        .to_str()
        .and_then(|text| text.trim().parse().ok())
        .filter(|size| allowed.contains(size));
    mebibytes.map(|size: usize| size << 20).ok_or_else(|| {
        Error::new(ErrorKind::Usage, format!("{ARENA_VARIABLE} is {text:?}")).with_remedy(format!(
            "set it to a number from {} to {}, or unset it",
            allowed.start(),
            allowed.end()
        ))
    })
}
