//! The last branches of one run.
//!
//! The stop marker arms a sampler and then runs a *sled*: code that takes no branch, and lasts much
//! longer than the sampler's period. However late the interrupt comes, the LBR still ends with the
//! call of the marker.

use iced_x86::code_asm::eax;

use super::markers::{Markers, Stretch, ioctls};
use super::{EVERYTHING, OwnCode, Sampler};
use crate::engine::hardware::setup::SampledCounter;
use crate::engine::software::in_process::MarkerFn;
use crate::linux::machine::Machine;
use crate::linux::perf_event::{PerfEvent, abi};
use crate::model::Modules;
use crate::{Error, ErrorKind, Result};

const PERIOD: u64 = 1000;
/// Each waits three cycles for the one before, which leaves some 9,000 cycles for the interrupt to
/// arrive.
const SLED_INSTRUCTIONS: usize = 4096;
/// The slots that returns from the kernel may take in a full stack: the sled's own, and an
/// interrupt's.
const HIDDEN_SLOTS: usize = 4;

/// Captures on the thread that opened it.
pub(crate) struct Sled {
    _keep_alive: Vec<PerfEvent>,
    samplers: Vec<Sampler>,
    markers: Markers,
    code: OwnCode,
    depth: usize,
}

impl Sled {
    pub fn open(machine: &Machine, modules: &Modules) -> Result<Self> {
        let keep_alive = EVERYTHING.keep_on_for_thread(machine, 0)?;
        let samplers = Sampler::for_each_pmu(machine, SampledCounter::INSTRUCTIONS, PERIOD, 2)?;
        let markers = Markers::new(&|_| Ok(()), &|asm| {
            ioctls(asm, &samplers, abi::REFRESH, 1)?;
            (0..SLED_INSTRUCTIONS).try_for_each(|_| asm.imul_2(eax, eax))
        })?;
        Ok(Self {
            _keep_alive: keep_alive,
            samplers,
            markers,
            code: OwnCode::new(modules),
            depth: machine.depth().unwrap_or(0),
        })
    }

    /// `run` must call the two markers, once each, around what it wants captured.
    pub fn capture<T>(
        &mut self,
        run: impl FnOnce(MarkerFn, MarkerFn) -> T,
    ) -> Result<(T, Stretch)> {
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
        self.code.refresh();
        let mut stretches = stacks
            .iter()
            .map(|entries| self.markers.between(&self.code.clean(entries)));
        // A switch early in a long run does no harm, because the stack has filled again since.
        let is_whole = |stretch: &Stretch| {
            !was_switched
                || stretch.has_start
                || stretch.branches.len() + HIDDEN_SLOTS >= self.depth
        };
        match stretches.find(|stretch| stretch.has_stop && is_whole(stretch)) {
            Some(stretch) => Ok((value, stretch)),
            None if was_switched => Err(Error::new(
                ErrorKind::Disturbed,
                "a context switch wiped the LBR during the capture",
            )
            .with_remedy(
                "capture again; a closure that sleeps or blocks needs the software engine",
            )),
            None => Err(Error::new(
                ErrorKind::Disturbed,
                "the LBR recorded nothing during the capture",
            )
            .with_remedy("capture again, with no debugger or other profiler on this thread")),
        }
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
