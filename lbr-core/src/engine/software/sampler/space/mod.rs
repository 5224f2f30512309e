//! One sampled process: its code, and the cache that is kept in it from visit to visit.

mod cache;
mod code;

use std::io;

pub(super) use cache::{BurstCache, BurstHost, MOST_BURSTS_AT_ONCE, read_filters};
use code::KnownCode;

use super::capture::SamplerCapture;
use crate::engine::software::remote::process::{SeccompFilters, TracedProcess};
use crate::linux::process::MapsLine;
use crate::model::ThreadId;

pub(super) struct SampledSpace {
    pub(super) process: TracedProcess,
    pub(super) code: KnownCode,
    /// There is none until a visit has mapped its memory.
    pub(super) cache: Option<BurstCache>,
    pub(super) condition: SpaceCondition,
    /// How many of its threads in a row could not be seized.
    pub(super) refusals: u32,
    /// The maps from which `code` was last brought up to date.
    maps: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SpaceCondition {
    Usable,
    /// Its cache is full, and must be taken out of the process to make way for a new one.
    WornOut,
    /// It cannot be sampled until it starts another program.
    Closed,
    /// The program has unmapped some of our memory, so nothing at those addresses may be touched.
    Broken,
    /// Our memory is being taken out of it, or has been.
    Dismantled,
}

impl SampledSpace {
    /// Reads what can be read of a process without stopping it.
    pub(super) fn open(capture: &mut SamplerCapture<'_>, thread: ThreadId) -> io::Result<Self> {
        let mut process = TracedProcess::open(thread.tid as i32, SeccompFilters::default())?;
        process.hides_memory_from_children = true;
        let mut space = Self {
            process,
            code: KnownCode::new(),
            cache: None,
            condition: SpaceCondition::Usable,
            refusals: 0,
            maps: Vec::new(),
        };
        space.catch_up(capture, thread)?;
        Ok(space)
    }

    /// Takes note of what the program has mapped and unmapped since the last call.
    pub(super) fn catch_up(
        &mut self,
        capture: &mut SamplerCapture<'_>,
        thread: ThreadId,
    ) -> io::Result<()> {
        let maps = self.process.memory.maps(thread.tid as i32)?;
        if maps == self.maps {
            return Ok(());
        }
        // A thread that is ending has no maps.
        if maps.is_empty() {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        if !self.process.has_all_its_segments(&maps) {
            log::info!("process {} has unmapped lbr's memory", thread.pid);
            self.condition = SpaceCondition::Broken;
            return Ok(());
        }

        for void in self.code.remove_what_has_gone(&maps) {
            if let Some(cache) = &mut self.cache {
                cache.translator.forget(void);
            }
        }
        let is_ours = |line: &MapsLine<'_>| self.process.owns(line);
        self.code.add_new(capture, thread, &maps, is_ours);
        self.maps = maps;
        Ok(())
    }

    /// Whether it holds memory of ours that can be taken out again.
    pub(super) fn needs_dismantling(&self) -> bool {
        let is_left_alone = matches!(
            self.condition,
            SpaceCondition::Broken | SpaceCondition::Dismantled
        );
        !is_left_alone && !self.process.footprints.is_empty() && !self.process.memory.is_gone()
    }
}
