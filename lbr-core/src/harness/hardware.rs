//! A [`Recorder`](super::Recorder)'s work, with the LBR.

use std::fmt;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::closure::{ClosureLinkage, body};
use super::{RunProfile, Trace};
use crate::engine::detect::{Ability, Machine};
use crate::engine::hardware::filtered;
use crate::engine::hardware::in_process::{Repeater, Sled};
use crate::engine::in_process::{CaptureGuard, modules};
use crate::model::{Branch, Engine, KindSet, Sample};
use crate::{Error, ErrorKind, Result};

/// When repeating a routine stops: at whichever comes first.
#[derive(Debug, Clone, Copy)]
pub(super) struct SampleBudget {
    pub samples: usize,
    pub time: Duration,
}

/// Captures and samples closures. It sets nothing of the software engine up.
pub(super) struct HardwareRecorder {
    machine: Machine,
    /// Events belong to a thread, so they are opened again if the recorder moves to another.
    sled: Option<(ThreadId, Sled)>,
}

impl HardwareRecorder {
    pub fn open() -> Result<Self> {
        let machine = Machine::detect();
        machine.check(Ability::Sample)?;
        Ok(Self {
            machine,
            sled: None,
        })
    }

    pub fn check_depth(&self, wanted: Option<usize>) -> Result<usize> {
        let depth = self.machine.depth().unwrap_or_default();
        let wanted = wanted.unwrap_or(depth);
        if !(1..=depth).contains(&wanted) {
            let cause = format!("this CPU's LBR holds {depth} branches, not {wanted}");
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .with_remedy("leave the depth out, or use the software engine"));
        }
        Ok(wanted)
    }

    pub fn capture<T, F: FnOnce() -> T>(
        &mut self,
        depth: usize,
        filter: KindSet,
        closure: F,
    ) -> Result<(T, Trace)> {
        let _guard = CaptureGuard::take()?;
        let linkage = ClosureLinkage::of::<F>();
        let sled = self.sled_of_this_thread()?;
        // SAFETY: the sled, whose markers these are, outlives the call.
        let (value, marked) = sled.capture(|start, stop| unsafe { body(start, stop, closure) })?;

        let all = &marked.branches;
        let own = linkage.own(all.len(), marked.has_start, |index| all[index]);
        let mut branches = sample_of(&all[own.clone()], filter).branches;
        let extra = branches.len().saturating_sub(depth);
        branches.drain(..extra);

        // Only a whole trace says where the closure began.
        let is_whole = marked.has_start && extra == 0;
        let first = is_whole.then(|| all[own.start.saturating_sub(1)].to.place);
        Ok((value, Trace::new(Engine::Hardware, branches, first, filter)))
    }

    fn sled_of_this_thread(&mut self) -> Result<&mut Sled> {
        let thread = thread::current().id();
        // Another thread's is closed before ours is opened.
        let own = self.sled.take().filter(|(owner, _)| *owner == thread);
        let sled = match own {
            Some((_, sled)) => sled,
            None => Sled::open(&self.machine, modules())?,
        };
        let (_, sled) = self.sled.insert((thread, sled));
        Ok(sled)
    }

    pub fn sample<I, T, R: FnMut(I) -> T>(
        &self,
        budget: SampleBudget,
        filter: KindSet,
        mut setup: impl FnMut() -> I,
        mut routine: R,
    ) -> Result<RunProfile> {
        let _guard = CaptureGuard::take()?;
        let linkage = ClosureLinkage::of::<R>();
        let mut repeater = Repeater::open(&self.machine, modules())?;

        let mut samples = Vec::new();
        let mut lost = 0;
        let started = Instant::now();
        for run in 0.. {
            // The first run only measures, so another follows even if it outlasts the budget.
            let is_late = run >= 2 && started.elapsed() >= budget.time;
            if samples.len() >= budget.samples || is_late {
                break;
            }

            let input = setup();
            // SAFETY: the repeater, whose markers these are, outlives the call.
            let (sampled, missed) = repeater
                .run(|start, stop| drop(unsafe { body(start, stop, || routine(input)) }))?;
            lost += missed;
            for marked in sampled {
                let own = linkage.own_so_far(&marked.branches, marked.has_start, marked.has_stop);
                if !own.is_empty() {
                    samples.push(sample_of(&marked.branches[own], filter));
                }
            }
        }
        RunProfile::sampled(samples, lost, filter)
    }
}

fn sample_of(branches: &[Branch], filter: KindSet) -> Sample {
    let sample = Sample {
        branches: branches.to_vec(),
        ..Sample::default()
    };
    if filter == KindSet::ALL {
        sample
    } else {
        filtered(&sample, filter)
    }
}

impl fmt::Debug for HardwareRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HardwareRecorder")
            .field("depth", &self.machine.depth())
            .finish_non_exhaustive()
    }
}
