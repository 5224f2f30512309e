//! Following a target's threads with ptrace, for both engines.
//!
//! One loop collects every pending report from the kernel and serves them in turn. Nothing else
//! waits for a thread: at each stop the [`StopHandler`] says what comes [`Next`], and the thread's
//! [`ThreadState`] remembers it until its next report.
//!
//! ```text
//!   Launching ---> Execing <------------------ exec --------+
//!                     |                                     |
//!   Seized ------+    |       +----- Run ---------------> Running <---> Vforking
//!                v    v       |                             |
//!   Expected --> a stop, at   +----- Listen ------------> Listening
//!                which the ---+                             |
//!                engine       +----- Errand ------------> OnErrand
//!                decides      |                             |
//!                    ^        +----- Wait --------------> Waiting
//!                    |        |                             |
//!                    +--------|------- its next stop -------+
//!                             |
//!                             +----- Leave --> Leaving --> detached, together with the others
//!                             +----- Detach -------------> detached at once
//!
//!   any state -- killed, or exits --> Exiting --> ended
//! ```
//!
//! Any thread can die between any two calls (ptrace(2), "Death under ptrace"). A call on it then
//! fails, or acts on its exit stop. Either way the follower just goes on, and the kernel's next
//! report puts the state right.
//!
//! [`follow`] traces all threads from start to end. [`visit`] seizes one now and then, for sampling.

mod attach;
mod errand;
mod handler;
mod leaving;
mod restart;
mod serve;
mod stop;
mod ticker;
mod transfer;
mod turns;
mod visiting;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

pub(crate) use errand::{Errand, send_again};
pub(crate) use handler::{Company, Next, Pace, StopHandler};
pub(crate) use restart::{
    next_instruction, start_over, undo_spurious_eintr, was_interrupted, will_restart,
};
pub(crate) use stop::{ErrandEnd, ThreadStop};
use ticker::Ticker;
pub(crate) use transfer::{CutTransfer, is_in_transfer};
use turns::Turns;
use visiting::check_access;
pub(crate) use visiting::{Visitor, visit};

use super::process::{
    Launched, ProcStatus, Tracee, attach_error, raise_file_limit, wait_for_any, work_so_far,
};
use crate::Result;

/// Report every new thread, process and program, and each thread's end, and tell system-call stops
/// apart.
const OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEVFORKDONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_TRACESYSGOOD;

/// The longest that reports are served without a look for new ones.
const COLLECT_EVERY: Duration = Duration::from_micros(500);

/// What to follow, with every thread and process that it starts.
#[derive(Debug)]
pub(crate) enum Followee<'a> {
    /// A program to start, with its arguments.
    Launch {
        words: &'a [OsString],
        /// Send its standard output to standard error.
        divert_stdout: bool,
    },
    /// One or more running processes.
    Attach(Vec<i32>),
}

impl Followee<'_> {
    /// The ids of its processes, and the command if it is one. That waits before its `exec`.
    fn roots(self) -> Result<(Vec<i32>, Option<Launched>)> {
        match self {
            Self::Launch {
                words,
                divert_stdout,
            } => {
                // The calling thread is the command's parent, since the end of the follower's
                // thread would set off `PR_SET_PDEATHSIG`.
                let command = Launched::fork(words, divert_stdout)?;
                log::info!("launching {words:?} as process {}", command.pid);
                Ok((vec![command.pid], Some(command)))
            }
            Self::Attach(pids) => {
                log::info!("attaching to processes {pids:?}");
                if pids.len() > 1 {
                    // Once some are seized, it is too late to refuse.
                    pids.iter().try_for_each(|&pid| check_access(pid))?;
                }
                Ok((pids, None))
            }
        }
    }
}

/// What became of a launched command.
#[derive(Debug, Clone, Copy)]
pub(crate) enum LaunchEnd {
    /// It was let go, and runs on as the caller's child with this id.
    LetGo(i32),
    Ended(ExitStatus),
}

/// What a thread was last told to do, and so what its next report means.
enum ThreadState {
    /// The command, before its `exec`. The engine hears nothing of it yet.
    Launching,
    /// Part of a running process, and not yet stopped since it was seized.
    Seized,
    /// Its parent has reported it, and its own first stop is still to come.
    Expected,
    Running,
    /// It cannot stop until its child has started a program or ended.
    Vforking,
    /// It has a new program, and is on its way out of `execve`.
    Execing,
    /// Job control has stopped it.
    Listening,
    /// It is doing something for the engine, unseen by its program.
    OnErrand(Box<errand::ErrandUnderway>),
    /// It is held until another thread has got on.
    Waiting,
    /// It is held, with its program's own registers, until the others are ready to go too.
    Leaving(leaving::Departure),
    /// It is past its last stop. A main thread stays so for as long as its process has others.
    Exiting,
}

struct FollowedThread {
    pid: i32,
    /// Counts up in the order in which threads became known.
    order: u64,
    state: ThreadState,
    /// How it was last resumed.
    pace: Pace,
    /// It was run through a stop that it must get again: one for job control, or an interrupt.
    owes_stop: bool,
    /// The earliest round in which its next report is served.
    next_round: turns::Round,
}

struct Follower<'a, E: ?Sized> {
    engine: &'a mut E,
    ticker: &'a Ticker,
    threads: HashMap<i32, FollowedThread>,
    turns: Turns,
    /// The `order` of the newest thread.
    last_order: u64,
    /// The processes that were launched or attached to, and have not ended.
    roots: Vec<i32>,
    /// How the last of them ended.
    root_status: Option<ExitStatus>,
    /// The roots may still have threads that are not seized.
    is_attaching: bool,
    /// Threads are traced only for a moment, and the rest of their processes not at all.
    is_visiting: bool,
    /// Whether any thread may be `Waiting` or `Leaving`, which spares a search after each stop.
    holds_threads: bool,
    /// When the capture was found to be over.
    over_since: Option<Instant>,
}

/// Follows a command or a process until it ends, the engine has enough, or `must_end` says so.
/// Returns `None` for a process that was attached to.
///
/// An error means that the capture never began.
pub(crate) fn follow(
    followee: Followee<'_>,
    engine: &mut dyn StopHandler,
    must_end: impl Fn() -> bool + Sync,
) -> Result<Option<LaunchEnd>> {
    let (roots, mut launched) = followee.roots()?;
    // Each traced process takes file descriptors.
    raise_file_limit();

    let status = ticker::run_with_ticks(|ticker| {
        let mut follower = Follower::new(engine, ticker, roots);
        follower.is_attaching = launched.is_none();
        match &mut launched {
            Some(command) => follower.launch(command)?,
            None => follower.seize_new_threads()?,
        }
        follower.run(&must_end);
        Ok(follower.root_status)
    })?;

    match (launched, status) {
        (Some(mut command), Some(status)) => {
            command.exec_result()?;
            Ok(Some(LaunchEnd::Ended(status)))
        }
        (Some(command), None) => Ok(Some(LaunchEnd::LetGo(command.pid))),
        (None, _) => Ok(None),
    }
}

impl<'a, E: StopHandler + ?Sized> Follower<'a, E> {
    fn new(engine: &'a mut E, ticker: &'a Ticker, roots: Vec<i32>) -> Self {
        for &root in &roots {
            engine.on_root(root);
        }
        Self {
            engine,
            ticker,
            threads: HashMap::new(),
            turns: Turns::default(),
            last_order: 0,
            roots,
            root_status: None,
            is_attaching: false,
            is_visiting: false,
            holds_threads: false,
            over_since: None,
        }
    }

    fn launch(&mut self, command: &mut Launched) -> Result<()> {
        let root = command.pid;
        Tracee(root)
            .seize(OPTIONS)
            .map_err(|error| attach_error(root, error))?;
        self.add(root, root, ThreadState::Launching);
        command.start();
        Ok(())
    }

    /// The loop, which ends when every thread has ended or been let go.
    fn run(&mut self, must_end: &dyn Fn() -> bool) {
        let mut last_tick = Instant::now();
        while !(self.turns.is_empty() && self.is_finished()) {
            let has_threads = self.collect();
            if !has_threads {
                break;
            }
            self.serve_some();
            self.serve_waiting();

            // Half a tick, so that one which comes a little early is not missed.
            if last_tick.elapsed() >= ticker::TICK / 2 {
                self.engine.on_tick();
                last_tick = Instant::now();
                self.forget_vanished();
                if must_end() {
                    self.wind_down("it was asked to end, or its time is up");
                } else if self.living_root().is_none() {
                    self.wind_down("the process has ended");
                }
            }
            if self.engine.has_enough() {
                self.wind_down("the engine wants no more");
            } else if self.roots.is_empty() {
                self.wind_down("the process has ended");
            }

            if self.is_attaching {
                // Only the first round can find the process gone or closed to us.
                let _ = self.seize_new_threads();
            }
            self.let_go_of_those_ready();
        }

        self.wind_down("no thread is left");
        self.forget_all();
    }

    fn forget_all(&mut self) {
        for (tid, _) in self.threads.drain() {
            self.engine.on_gone(tid, None);
        }
    }

    /// Takes every report that is pending. If there is none to serve, waits for one or for a tick.
    ///
    /// Returns false if nothing is left to do, because no thread is traced.
    fn collect(&mut self) -> bool {
        let mut must_wait = self.turns.is_empty();
        loop {
            let report = if must_wait {
                self.ticker.until_next_tick(|| wait_for_any(true))
            } else {
                wait_for_any(false)
            };
            let (tracee, status) = match report {
                Ok(Some(report)) => report,
                Ok(None) => return true,
                // A tick.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return true,
                // No thread is traced, but there may be reports to serve or threads to seize.
                Err(_) => return !must_wait || self.is_attaching,
            };

            let mut next_round = 0;
            if let Some(thread) = self.threads.get_mut(&tracee.0) {
                next_round = thread.next_round;
                if matches!(thread.state, ThreadState::Waiting | ThreadState::Leaving(_)) {
                    // It was killed while we held it.
                    thread.state = ThreadState::Running;
                }
            }
            self.turns.add(tracee, status, next_round);

            // A lone thread has no second report, which spares a system call.
            if self.threads.len() == 1 {
                return true;
            }
            must_wait = false;
        }
    }

    /// Serves reports until none is left, or it is time to look for new ones.
    fn serve_some(&mut self) {
        let began = Instant::now();
        while began.elapsed() < COLLECT_EVERY
            && let Some((round, tracee, status)) = self.turns.take()
        {
            // A lone thread has nobody to make way for, and reading the clock is a system call.
            if self.threads.len() <= 1 {
                self.serve(tracee, status);
                continue;
            }

            let work_before = work_so_far();
            self.serve(tracee, status);
            if let Some(thread) = self.threads.get_mut(&tracee.0) {
                thread.next_round = turns::next_round(round, work_so_far() - work_before);
            }
        }
    }

    /// Begins to follow a thread, in place of any that had its id.
    fn add(&mut self, tid: i32, pid: i32, state: ThreadState) -> &mut FollowedThread {
        self.last_order += 1;
        let thread = FollowedThread {
            pid,
            order: self.last_order,
            state,
            pace: Pace::Free,
            owes_stop: false,
            next_round: 0,
        };
        self.threads.entry(tid).insert_entry(thread).into_mut()
    }

    /// The first root that has not ended. What one leaves running in the background is not part of
    /// it.
    ///
    /// None is forgotten here, since the report with its exit status may still await its turn.
    fn living_root(&self) -> Option<i32> {
        self.roots.iter().copied().find(|&root| {
            let will_report = |thread: &FollowedThread| {
                thread.pid == root && !matches!(thread.state, ThreadState::Exiting)
            };
            if self.threads.values().any(will_report) {
                return true;
            }
            let status = ProcStatus::of(root);
            !status.process_has_ended() || status.is_traced_by_this_thread()
        })
    }
}
