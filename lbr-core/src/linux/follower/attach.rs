//! Taking hold of the threads of a running process.

use std::collections::HashSet;
use std::io;

use super::{Follower, OPTIONS, StopHandler, ThreadState};
use crate::Result;
use crate::linux::process::{ProcStatus, Tracee, attach_error, is_kernel_worker, threads_of};

impl<E: StopHandler + ?Sized> Follower<'_, E> {
    /// Seizes the roots' threads until no new one turns up. Those that they make from then on
    /// follow by themselves.
    ///
    /// Seizing blocks while the process is in `exec`, which in turn waits for us to let the seized
    /// threads die. A tick breaks that off, and the loop calls this again once it has served them.
    pub(super) fn seize_new_threads(&mut self) -> Result<()> {
        let mut tried = HashSet::new();
        let mut first_refusal = None;
        loop {
            let mut new_threads = Vec::new();
            for &root in &self.roots {
                for tid in threads_of(root) {
                    let is_untried = tried.insert(tid);
                    if is_untried && !self.follows(tid) && !is_kernel_worker(tid) {
                        new_threads.push((root, tid));
                    }
                }
            }
            if new_threads.is_empty() {
                break;
            }

            for (root, tid) in new_threads {
                let Err(error) = self.ticker.until_next_tick(|| Tracee(tid).seize(OPTIONS)) else {
                    self.note_seized(root, tid);
                    continue;
                };

                let status = ProcStatus::of(tid);
                let was_broken_off = error.raw_os_error() == Some(libc::ESRCH) && status.exists();
                if was_broken_off {
                    return Ok(());
                }
                if status.is_traced_by_this_thread() && !status.is_zombie() {
                    // A seized thread has made it, or has taken over its id in `exec`.
                    self.note_seized(root, tid);
                }
                if !status.exists() {
                    // It may have ended in another's `exec`, which now has the root's id.
                    tried.remove(&root);
                }
                if first_refusal.is_none() {
                    first_refusal = Some(error);
                }
            }
        }

        self.is_attaching = false;
        if self.threads.is_empty() {
            let error = first_refusal.unwrap_or(io::Error::from_raw_os_error(libc::ESRCH));
            return Err(attach_error(
                self.roots.first().copied().unwrap_or(0),
                error,
            ));
        }
        log::debug!("threads seized: {}", self.threads.len());
        Ok(())
    }

    fn follows(&self, tid: i32) -> bool {
        self.threads
            .get(&tid)
            .is_some_and(|thread| !matches!(thread.state, ThreadState::Exiting))
    }

    pub(super) fn note_seized(&mut self, pid: i32, tid: i32) {
        let wants_stop = self.engine.on_seized(pid, Tracee(tid));
        let thread = self.add(tid, pid, ThreadState::Seized);
        thread.owes_stop = wants_stop;
        if !wants_stop || Tracee(tid).interrupt().is_ok() {
            return;
        }

        // It was in `exec` when it was seized, and has its process's id by now.
        self.threads.remove(&tid);
        if Tracee(pid).interrupt().is_ok() {
            let thread = self.add(pid, pid, ThreadState::Seized);
            thread.owes_stop = true;
        }
    }
}
