//! Keeping engines between captures, so that what they have translated is used again.
//!
//! None is ever freed, so memory follows the most threads that traced at once.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::engine::ThreadEngine;
use crate::Result;
use crate::engine::software::area::RecordingMode;

type LeakedEngine = &'static mut ThreadEngine;

/// The engines that a thread has used, which it can take again without a lock.
#[derive(Default)]
struct HeldEngines {
    ring: Cell<Option<LeakedEngine>>,
    stream: Cell<Option<LeakedEngine>>,
}

thread_local! {
    static HELD: HeldEngines = HeldEngines::default();
}

impl HeldEngines {
    fn with_recording(&self, recording: RecordingMode) -> &Cell<Option<LeakedEngine>> {
        if recording == RecordingMode::Ring {
            &self.ring
        } else {
            &self.stream
        }
    }
}

impl Drop for HeldEngines {
    fn drop(&mut self) {
        let mut idle = idle();
        idle.extend(self.ring.take());
        idle.extend(self.stream.take());
    }
}

/// The engines of threads that have ended.
fn idle() -> MutexGuard<'static, Vec<LeakedEngine>> {
    static IDLE: Mutex<Vec<LeakedEngine>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This thread's engine, or else an idle one, or else a new one.
pub(super) fn take(recording: RecordingMode) -> Result<LeakedEngine> {
    if let Ok(Some(engine)) = HELD.try_with(|held| held.with_recording(recording).take()) {
        return Ok(engine);
    }
    match take_idle(recording) {
        Some(engine) => Ok(engine),
        None => ThreadEngine::create(recording),
    }
}

fn take_idle(recording: RecordingMode) -> Option<LeakedEngine> {
    let mut idle = idle();
    let index = idle
        .iter()
        .position(|engine| engine.recording() == recording)?;
    Some(idle.remove(index))
}

pub(super) fn give_back(engine: LeakedEngine) {
    // A capture in the destructor of a thread-local value may find ours gone already.
    let is_thread_ending = HELD.try_with(|_| ()).is_err();
    if is_thread_ending {
        idle().push(engine);
    } else {
        HELD.with(|held| held.with_recording(engine.recording()).set(Some(engine)));
    }
}
