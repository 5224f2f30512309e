//! Taking hold of the threads of a running process.

use std::collections::HashSet;
use std::io;

use super::{Follower, OPTIONS, ThreadState};
use crate::Result;
use crate::linux::process::{ProcStatus, Tracee, attach_error, is_kernel_worker, threads_of};

impl Follower<'_> {
    /// Seizes the root's threads until no new one turns up. Those that they make from then on
    /// follow by themselves.
    ///
    /// Seizing blocks while the process is in `exec`, which in turn waits for us to let the seized
    /// threads die. A tick breaks that off, and the loop calls this again once it has served them.
    pub(super) fn seize_new_threads(&mut self) -> Result<()> {
        self.engine.on_root(self.root);
        let mut tried = HashSet::new();
        let mut refusal = None;
        loop {
            let mut new_threads = threads_of(self.root);
            new_threads
                .retain(|&tid| tried.insert(tid) && !self.follows(tid) && !is_kernel_worker(tid));
            if new_threads.is_empty() {
                break;
            }
            for tid in new_threads {
                match self.ticker.until_next_tick(|| Tracee(tid).seize(OPTIONS)) {
                    Ok(()) => self.note_seized(tid),
                    Err(error) => {
                        let status = ProcStatus::of(tid);
                        if error.raw_os_error() == Some(libc::ESRCH) && status.exists() {
                            return Ok(());
                        }
                        if status.is_traced_by_this_thread() && !status.is_zombie() {
                            // A seized thread has made it, or has taken over its id in `exec`.
                            self.note_seized(tid);
                        }
                        refusal.get_or_insert(error);
                        // The thread that has ended may have ended in another's `exec`.
                        if !status.exists() {
                            tried.remove(&self.root);
                        }
                    }
                }
            }
        }

        self.is_attaching = false;
        if self.threads.is_empty() {
            return Err(attach_error(
                self.root,
                refusal.unwrap_or(io::Error::from_raw_os_error(libc::ESRCH)),
            ));
        }
        Ok(())
    }

    fn follows(&self, tid: i32) -> bool {
        self.threads
            .get(&tid)
            .is_some_and(|thread| !matches!(thread.state, ThreadState::Exiting))
    }

    fn note_seized(&mut self, tid: i32) {
        let wants_stop = self.engine.on_seized(self.root, Tracee(tid));
        self.add(tid, self.root, ThreadState::Seized).owes_stop = wants_stop;
        if wants_stop && Tracee(tid).interrupt().is_err() {
            // It was in `exec` when it was seized, and has its process's id by now.
            self.threads.remove(&tid);
            if Tracee(self.root).interrupt().is_ok() {
                self.add(self.root, self.root, ThreadState::Seized)
                    .owes_stop = true;
            }
        }
    }
}
