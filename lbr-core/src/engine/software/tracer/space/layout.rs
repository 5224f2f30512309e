//! The memory that a space starts with.

use super::TracedSpace;
use crate::engine::software::pages::PAGE;
use crate::engine::software::regions::place_near;
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::engine::software::tracer::holdup::{Attempt, untraceable};
use crate::engine::software::tracer::process::{SegmentOrder, SegmentPurpose, TracedProcess};
use crate::engine::software::tracer::routines::{CODE_BYTES, MAX_ROUTINES, moving_calls_bytes};
use crate::engine::software::translator::TABLE_BYTES;

/// Memory for threads comes in segments that start at this size and double.
const FIRST_AREAS_BYTES: usize = 1 << 20;

/// Resolvers get a stack of their own, since a thread's may be as small as a goroutine's.
pub(super) const RESOLVER_STACK_BYTES: usize = 256 << 10;
pub(super) const VECTOR_BYTES: usize = 8 * MAX_ROUTINES;

/// The segments that a space starts with.
pub(crate) struct FirstSegments {
    pub(super) routines: SharedMemory,
    pub(super) tables: SharedMemory,
    pub(super) hit_counter: Option<SharedMemory>,
}

impl TracedSpace {
    /// Maps the first segments, side by side below 2 GiB, where an instruction can name them.
    pub(crate) fn map_memory(
        capture: &TracerCapture<'_>,
        process: &mut TracedProcess,
        tid: i32,
    ) -> Attempt<FirstSegments> {
        let plan = capture.plan.area;
        let tables_len = TABLE_BYTES
            + VECTOR_BYTES
            + RESOLVER_STACK_BYTES
            + moving_calls_bytes(plan.watches_returns)
            + PAGE
            + FIRST_AREAS_BYTES.max(plan.bytes());

        let routines = process.segment_for(tid, SegmentPurpose::Routines, |process| {
            let address = place_near(
                &process.memory.maps(tid)?,
                0,
                CODE_BYTES + tables_len + PAGE,
            );
            Ok(SegmentOrder::new(
                SegmentPurpose::Routines,
                CODE_BYTES,
                address,
            ))
        })??;
        let tables = process.segment_for(tid, SegmentPurpose::Tables, |_| {
            Ok(SegmentOrder::new(
                SegmentPurpose::Tables,
                tables_len,
                Some(routines.addresses().end),
            ))
        })??;
        if tables.addresses().end > 1 << 31 {
            return Err(untraceable("has left no room below 2 GiB for lbr's tables").into());
        }

        let mut hit_counter = None;
        if let Some(shared) = capture
            .hit_counter
            .as_ref()
            .filter(|_| capture.plan.snap.is_some())
        {
            let order = SegmentOrder::new(
                SegmentPurpose::HitCounter,
                PAGE,
                Some(tables.addresses().end),
            );
            let order = SegmentOrder {
                existing: Some(shared.clone()),
                ..order
            };
            hit_counter = process
                .segment_for(tid, SegmentPurpose::HitCounter, |_| Ok(order.clone()))?
                .ok();
        }
        Ok(FirstSegments {
            routines,
            tables,
            hit_counter,
        })
    }
}
