//! The memory that a space starts with: three segments side by side.
//!
//! ```text
//!   | routines | tables, vectors, resolver stack, moving calls, own counter, areas | hit counter |
//! ```

use super::TracedSpace;
use crate::engine::software::pages::PAGE;
use crate::engine::software::regions::place_near;
use crate::engine::software::remote::abi::WORD_BYTES;
use crate::engine::software::remote::holdup::{Attempt, untraceable};
use crate::engine::software::remote::process::{SegmentOrder, SegmentPurpose, TracedProcess};
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::engine::software::tracer::routines::{CODE_BYTES, MAX_ROUTINES, moving_calls_bytes};

/// The room for the areas of the first threads.
const FIRST_AREAS_BYTES: usize = 1 << 20;

/// Resolvers get a stack of their own, since a thread's may be as small as a goroutine's.
pub(super) const RESOLVER_STACK_BYTES: usize = 256 << 10;
pub(super) const VECTOR_BYTES: usize = WORD_BYTES * MAX_ROUTINES;
/// An instruction can name an address below this in its 32-bit displacement.
const LOW_MEMORY_END: u64 = 1 << 31;

/// The segments that a space starts with.
pub(crate) struct FirstSegments {
    pub(super) routines: SharedMemory,
    pub(super) tables: SharedMemory,
    /// The one that all processes share, if there is one and this process can map it.
    pub(super) hit_counter: Option<SharedMemory>,
}

impl TracedSpace {
    /// Maps the first segments, below 2 GiB.
    pub(crate) fn map_memory(
        capture: &TracerCapture<'_>,
        process: &mut TracedProcess,
        tid: i32,
    ) -> Attempt<FirstSegments> {
        let plan = capture.plan.area;
        let tables_len = capture.plan.translator.table_bytes()
            + VECTOR_BYTES
            + RESOLVER_STACK_BYTES
            + moving_calls_bytes(plan.watches_returns)
            + PAGE
            + FIRST_AREAS_BYTES.max(plan.bytes());

        let purpose = SegmentPurpose::Routines;
        let routines = process.segment_for(tid, purpose, |process| {
            let maps = process.memory.maps(tid)?;
            let address = place_near(&maps, 0, CODE_BYTES + tables_len + PAGE);
            Ok(SegmentOrder::new(purpose, CODE_BYTES, address))
        })??;

        let order = SegmentOrder::new(
            SegmentPurpose::Tables,
            tables_len,
            Some(routines.addresses().end),
        );
        let tables = process.segment_for(tid, order.purpose, |_| Ok(order.clone()))??;
        if tables.addresses().end > LOW_MEMORY_END {
            return Err(untraceable("has left no room below 2 GiB for lbr's tables").into());
        }

        let mut hit_counter = None;
        if capture.plan.snap.is_some() && capture.hit_counter.is_some() {
            let order = SegmentOrder {
                purpose: SegmentPurpose::HitCounter,
                len: PAGE,
                address: Some(tables.addresses().end),
                existing: capture.hit_counter.clone(),
            };
            let delivery = process.segment_for(tid, order.purpose, |_| Ok(order.clone()))?;
            hit_counter = delivery.ok();
        }

        Ok(FirstSegments {
            routines,
            tables,
            hit_counter,
        })
    }
}
