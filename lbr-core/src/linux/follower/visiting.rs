//! Visiting a target that runs untraced: each thread is seized only for as long as the engine needs
//! it. The states and their changes are the same as when all threads are followed.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use super::{Followee, Follower, LaunchEnd, StopHandler, ticker};
use crate::Result;
use crate::linux::process::{
    Launched, ProcStatus, ProcessMemory, Tracee, attach_error, raise_file_limit,
};
use crate::model::ThreadId;

/// The threads and processes that a visited thread makes are not traced.
const OPTIONS: i32 =
    libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACESYSGOOD;
/// How long a request to end may go unnoticed while no thread is held.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// An engine that chooses which threads are seized, and when.
pub(crate) trait Visitor: StopHandler {
    /// When there may be threads to visit again.
    fn next_round(&self) -> Instant;

    /// A thread to seize and stop now. It is asked for again until there is none.
    fn next_thread(&mut self) -> Option<ThreadId>;

    /// That thread could not be seized.
    fn on_refused(&mut self, thread: ThreadId, error: io::Error);
}

/// As [`follow`](super::follow), but seizes only the threads that the `engine` asks for.
pub(crate) fn visit(
    followee: Followee<'_>,
    engine: &mut impl Visitor,
    must_end: impl Fn() -> bool + Sync,
) -> Result<Option<LaunchEnd>> {
    let (roots, mut launched) = followee.roots()?;
    raise_file_limit();
    if let Some(command) = &mut launched {
        command.start();
        if let Err(error) = command.exec_result() {
            command.wait();
            return Err(error);
        }
    } else {
        check_access(roots[0])?;
    }

    let status = ticker::run_with_ticks(|ticker| {
        let mut follower = Follower::new(engine, ticker, roots);
        follower.is_visiting = true;
        follower.run_visits(&must_end);
        Ok(follower.root_status)
    })?;

    let end = |command: Launched| match status.or_else(|| command.try_wait()) {
        Some(status) => LaunchEnd::Ended(status),
        None => LaunchEnd::LetGo(command.pid),
    };
    Ok(launched.map(end))
}

/// Opening a process's memory takes the same rights as tracing it, and does not disturb it.
pub(super) fn check_access(pid: i32) -> Result<()> {
    let status = ProcStatus::of(pid);
    let error = if status.process_has_ended() {
        io::Error::from_raw_os_error(libc::ESRCH)
    } else if status.number("TracerPid") != Some(0) {
        io::Error::from_raw_os_error(libc::EPERM)
    } else {
        match ProcessMemory::open(pid) {
            // A main thread that has ended has no memory, though the others may run on.
            Err(error) if !status.is_zombie() => error,
            _ => return Ok(()),
        }
    };
    Err(attach_error(pid, error))
}

impl<V: Visitor> Follower<'_, V> {
    fn run_visits(&mut self, must_end: &dyn Fn() -> bool) {
        let mut root = ProcessEnd::of(self.roots[0]);
        loop {
            while let Some(thread) = self.engine.next_thread() {
                self.seize_for_visit(thread);
            }
            if self.turns.is_empty() && self.is_finished() {
                break;
            }

            let mut may_have_ended = true;
            if self.threads.is_empty() {
                let until_round = self.engine.next_round() - Instant::now();
                may_have_ended = root.may_come_within(until_round.min(LONGEST_SLEEP));
            } else if self.collect() {
                self.serve_some();
                self.serve_waiting();
                self.forget_vanished();
                may_have_ended = root.may_come_within(Duration::ZERO);
            } else {
                self.forget_all();
            }

            self.engine.on_tick();
            if must_end() {
                self.wind_down("it was asked to end, or its time is up");
            } else if self.engine.has_enough() {
                self.wind_down("the engine wants no more");
            } else if self.roots.is_empty() || (may_have_ended && self.living_root().is_none()) {
                self.wind_down("the process has ended");
            } else if may_have_ended
                && let Some(next) = self.living_root().filter(|&next| next != root.pid)
            {
                root = ProcessEnd::of(next);
            }
        }
        self.forget_all();
    }

    fn seize_for_visit(&mut self, thread: ThreadId) {
        let (pid, tid) = (thread.pid as i32, thread.tid as i32);
        if self.threads.contains_key(&tid) {
            // It is still ours, on its way out of an `exec` or of its life.
            return self.engine.on_gone(tid, None);
        }
        match self.ticker.until_next_tick(|| Tracee(tid).seize(OPTIONS)) {
            Ok(()) => self.note_seized(pid, tid),
            Err(error) => return self.engine.on_refused(thread, error),
        }
        if !self.threads.contains_key(&tid) {
            self.engine.on_gone(tid, None);
        }
    }
}

/// Tells of the end of a process that is not traced. Before Linux 5.3 there is no descriptor for
/// that, and it always answers "perhaps".
struct ProcessEnd {
    pid: i32,
    descriptor: Option<OwnedFd>,
}

impl ProcessEnd {
    fn of(pid: i32) -> Self {
        // SAFETY: the call makes a descriptor that nothing else owns.
        unsafe {
            let descriptor = libc::syscall(libc::SYS_pidfd_open, pid, 0) as i32;
            let descriptor = (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor));
            Self { pid, descriptor }
        }
    }

    /// Sleeps until the end or for this long, and says whether the process may have ended.
    fn may_come_within(&self, time: Duration) -> bool {
        let Some(descriptor) = &self.descriptor else {
            std::thread::sleep(time);
            return true;
        };
        let mut wanted = libc::pollfd {
            fd: descriptor.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let time = libc::timespec {
            tv_sec: time.as_secs() as i64,
            tv_nsec: time.subsec_nanos().into(),
        };
        // SAFETY: both pointers are to live locals.
        unsafe { libc::ppoll(&mut wanted, 1, &time, std::ptr::null()) > 0 }
    }
}
