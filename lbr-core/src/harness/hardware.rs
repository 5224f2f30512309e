//! A [`Recorder`](super::Recorder)'s work, with the LBR.

use std::fmt;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::closure::{Frame, body};
use super::{RunProfile, Trace};
use crate::engine::detect::{Ability, Machine};
use crate::engine::hardware::filtered;
use crate::engine::hardware::in_process::{Repeater, Sled};
use crate::engine::software::in_process::{CaptureGuard, modules};
use crate::model::{Branch, Engine, KindSet, Sample};
use crate::{Error, ErrorKind, Result};

/// When repeating a routine stops: at whichever comes first.
#[derive(Debug, Clone, Copy)]
pub(super) struct Budget {
    pub samples: usize,
    pub time: Duration,
}

pub(super) struct Hardware {
    machine: Machine,
    /// Events belong to a thread, so they are opened again if the recorder moves to another.
    sled: Option<(ThreadId, Sled)>,
}

impl Hardware {
    pub fn open() -> Result<Self> {
        let machine = Machine::detect();
        machine.check(Ability::Sample).map(|()| Self {
            machine,
            sled: None,
        })
    }

    pub fn check_depth(&self, wanted: Option<usize>) -> Result<usize> {
        let depth = self.machine.depth().unwrap_or_default();
        match wanted.unwrap_or(depth) {
            fits if (1..=depth).contains(&fits) => Ok(fits),
            wanted => Err(Error::new(
                ErrorKind::Unsupported,
                format!("this CPU's LBR holds {depth} branches, not {wanted}"),
            )
            .with_remedy("leave the depth out, or use the software engine")),
        }
    }

    pub fn capture<T, F: FnOnce() -> T>(
        &mut self,
        depth: usize,
        filter: KindSet,
        closure: F,
    ) -> Result<(T, Trace)> {
        let (frame, _exclusive, thread) = (
            Frame::of::<F>()?,
            CaptureGuard::take()?,
            thread::current().id(),
        );
        let (_, sled) = match self.sled.take().filter(|(owner, _)| *owner == thread) {
            Some(open) => self.sled.insert(open),
            None => self
                .sled
                .insert((thread, Sled::open(&self.machine, modules())?)),
        };
        // SAFETY: the sled, whose markers these are, outlives the call.
        let (value, stretch) = sled.capture(|start, stop| unsafe { body(start, stop, closure) })?;
        let own = frame.own(stretch.branches.len(), stretch.has_start, |index| {
            stretch.branches[index]
        });
        let first = stretch
            .has_start
            .then(|| stretch.branches[own.start.saturating_sub(1)].to.place);
        let mut branches = sample_of(&stretch.branches[own], filter).branches;
        let extra = branches
            .drain(..branches.len().saturating_sub(depth))
            .count();
        Ok((
            value,
            Trace::new(
                Engine::Hardware,
                branches,
                first.filter(|_| extra == 0),
                filter,
            ),
        ))
    }

    pub fn sample<I, T, R: FnMut(I) -> T>(
        &self,
        budget: Budget,
        filter: KindSet,
        mut setup: impl FnMut() -> I,
        mut routine: R,
    ) -> Result<RunProfile> {
        let (frame, _exclusive) = (Frame::of::<R>()?, CaptureGuard::take()?);
        let mut repeater = Repeater::open(&self.machine, modules())?;
        let (mut samples, mut lost, started) = (Vec::new(), 0, Instant::now());
        // The first run only measures, so even one that outlasts the budget is followed by another.
        for run in 0.. {
            if samples.len() >= budget.samples || run >= 2 && started.elapsed() >= budget.time {
                break;
            }
            let input = setup();
            // SAFETY: the repeater, whose markers these are, outlives the call.
            let (stretches, missed) = repeater
                .run(|start, stop| drop(unsafe { body(start, stop, || routine(input)) }))?;
            lost += missed;
            for stretch in stretches {
                let own = frame.own_so_far(&stretch.branches, stretch.has_start, stretch.has_stop);
                samples
                    .extend((!own.is_empty()).then(|| sample_of(&stretch.branches[own], filter)));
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

impl fmt::Debug for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hardware")
            .field("depth", &self.machine.depth())
            .finish_non_exhaustive()
    }
}
