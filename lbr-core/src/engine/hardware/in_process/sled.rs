//! The last branches of one run.
//!
//! The stop marker arms a sampler and then runs a *sled*: code that takes no branch, and lasts much
//! longer than the sampler's period. However late the interrupt comes, the LBR still ends with the
//! call of the marker.

use iced_x86::code_asm::eax;

use super::markers::{MarkedBranches, MarkerCode, ioctls};
use super::{EVERYTHING, OwnMappings, SMALL_RING_PAGES, ThreadSampler};
use crate::engine::hardware::setup::SampledCounter;
use crate::engine::in_process::MarkerFn;
use crate::linux::machine::Machine;
use crate::linux::perf_event::{PerfEvent, abi};
use crate::model::Modules;
use crate::{Error, ErrorKind, Result};

/// In instructions.
const PERIOD: u64 = 1000;
/// Each waits three cycles for the one before, which leaves some 9,000 cycles for the interrupt to
/// arrive.
const SLED_INSTRUCTIONS: usize = 4096;
/// The slots that returns from the kernel may take in a full stack: the sled's own, and an
/// interrupt's.
const HIDDEN_SLOTS: usize = 4;

/// Captures on the thread that opened it.
pub(crate) struct Sled {
    /// They keep the LBR recording while the samplers are off.
    _keep_alive: Vec<PerfEvent>,
    samplers: Vec<ThreadSampler>,
    markers: MarkerCode,
    mappings: OwnMappings,
    depth: usize,
}

impl Sled {
    pub fn open(machine: &Machine, modules: &Modules) -> Result<Self> {
        let keep_alive = EVERYTHING.keep_on_for_thread(machine, 0)?;
        let samplers = ThreadSampler::for_each_pmu(
            machine,
            SampledCounter::INSTRUCTIONS,
            PERIOD,
            SMALL_RING_PAGES,
        )?;
        let markers = MarkerCode::new(&|_| Ok(()), &|asm| {
            // It switches the sampler on for one overflow (perf_event_open(2)).
            ioctls(asm, &samplers, abi::REFRESH, 1)?;
            for _ in 0..SLED_INSTRUCTIONS {
                asm.imul_2(eax, eax)?;
            }
            Ok(())
        })?;
        Ok(Self {
            _keep_alive: keep_alive,
            samplers,
            markers,
            mappings: OwnMappings::new(modules),
            depth: machine.depth().unwrap_or(0),
        })
    }

    /// `run` must call the two markers, once each, around what it wants captured.
    pub fn capture<T>(
        &mut self,
        run: impl FnOnce(MarkerFn, MarkerFn) -> T,
    ) -> Result<(T, MarkedBranches)> {
        let (start, stop) = self.markers.functions();
        let switches = context_switches();
        let value = run(start, stop);
        let was_switched = context_switches() != switches;

        let mut stacks = Vec::new();
        for sampler in &mut self.samplers {
            sampler
                .event
                .disable()
                .map_err(|error| Error::io("stop sampling", error))?;
            sampler.drain(|entries| stacks.push(entries.to_vec()));
        }
        self.mappings.refresh();

        for entries in &stacks {
            let marked = self.markers.between(&self.mappings.clean(entries));
            // A switch early in a long run does no harm, because the stack has filled again since.
            let is_full = marked.branches.len() + HIDDEN_SLOTS >= self.depth;
            if marked.has_stop && (!was_switched || marked.has_start || is_full) {
                return Ok((value, marked));
            }
        }

        let (cause, remedy) = if was_switched {
            (
                "a context switch wiped the LBR during the capture",
                "capture again; a closure that sleeps or blocks needs the software engine",
            )
        } else {
            (
                "the LBR recorded nothing during the capture",
                "capture again, with no debugger or other profiler on this thread",
            )
        };
        Err(Error::new(ErrorKind::Disturbed, cause).with_remedy(remedy))
    }
}

fn context_switches() -> i64 {
    // SAFETY: all zeros is a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    usage.ru_nvcsw + usage.ru_nivcsw
}
