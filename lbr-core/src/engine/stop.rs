//! Ending a capture early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// Ends a capture from another thread or a signal handler, keeping what was captured. Clones share
/// one flag.
#[derive(Debug, Clone, Default)]
pub struct Stop {
    flag: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Stop {
    /// Asks the capture to end soon. Safe in a signal handler.
    pub fn request(&self) {
        self.flag.store(true, Ordering::Relaxed);
    }

    /// Whether that was asked.
    pub fn is_requested(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
            || self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// A clone that also counts as requested from `deadline` on.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub(super) fn or_at(&self, deadline: Option<Instant>) -> Self {
        Self {
            flag: self.flag.clone(),
            deadline,
        }
    }
}
