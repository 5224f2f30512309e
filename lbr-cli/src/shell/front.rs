//! The process that the user started. It only forwards signals and waits, so killing it harms no
//! target.
//!
//! ```text
//! shell ── lbr, the front ── lbr-tracer ── the command
//!               └─── lifeline ───┘
//! ```

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use lbr_core::{Error, Result};

use super::lifeline::{Forwarded, echo_signal};
use super::{messages, signals, tracer};

/// A signal that the front and the tracer each get within this time was sent to both, as by
/// `pkill lbr`.
const SAME_MOMENT: Duration = Duration::from_millis(500);

/// Forks, and returns only in the tracer. No other thread may exist yet.
pub fn split_off_tracer() -> Result<()> {
    let failed = |error| Error::io("start the tracer", error);
    let (reader, writer) = io::pipe().map_err(failed)?;

    // A script's background jobs start with SIGINT ignored, and yet `kill -INT` is how scripts stop
    // a recorder.
    let mut heeded = vec![libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
    heeded.retain(|&signal| !signals::is_ignored(signal));
    heeded.push(libc::SIGINT);

    // Blocked from before the fork, so that none falls between the two processes.
    let awaited = signals::set_of(&[&heeded[..], &[libc::SIGCHLD, echo_signal()]].concat());
    let original_mask = signals::change_mask(libc::SIG_BLOCK, &awaited);
    // While SIGCHLD is ignored, the kernel throws a child's status away.
    tracer::remember_ignored_signals();
    signals::set_ignored(libc::SIGCHLD, false);

    let front = std::process::id() as i32;
    // SAFETY: there is one thread, so the child may do anything.
    let started = match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            drop(writer);
            tracer::start(front, reader, &heeded)
        }
        tracer => {
            drop(reader);
            let status = forward_signals(tracer, &awaited, &writer);
            end_like_tracer(status, &heeded)
        }
    };

    // A launched command inherits the mask.
    signals::change_mask(libc::SIG_SETMASK, &original_mask);
    started.map_err(failed)
}

/// A signal as the front got it.
struct Arrival {
    signal: i32,
    /// It was sent to the tracer, which hands all of its own to the front.
    is_relayed: bool,
    time: Instant,
}

impl Arrival {
    fn is_twin_of(&self, earlier: &Self) -> bool {
        self.signal == earlier.signal
            && self.is_relayed != earlier.is_relayed
            && self.time - earlier.time < SAME_MOMENT
    }
}

/// Returns when the tracer has ended.
fn forward_signals(tracer: i32, awaited: &libc::sigset_t, lifeline: &PipeWriter) -> ExitStatus {
    let mut previous: Option<Arrival> = None;
    loop {
        // SAFETY: all zeros is a valid `siginfo_t`.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to live values.
        let signal = unsafe { libc::sigwaitinfo(awaited, &mut info) };
        if signal == -1 {
            // Ctrl-Z and `fg` interrupt the wait.
            continue;
        }
        if signal == libc::SIGCHLD {
            match reap(tracer) {
                Some(status) => return status,
                None => continue,
            }
        }
        if signal == echo_signal() {
            Forwarded {
                signal,
                is_from_terminal: false,
            }
            .send(lifeline);
            continue;
        }

        // What the kernel sends has a positive code, and no sender.
        let is_from_terminal = info.si_code > 0;
        // SAFETY: a signal from a process names its sender.
        let is_relayed = !is_from_terminal && unsafe { info.si_pid() } == tracer;
        let arrival = Arrival {
            signal,
            is_relayed,
            time: Instant::now(),
        };
        if previous
            .take()
            .is_some_and(|earlier| arrival.is_twin_of(&earlier))
        {
            continue;
        }
        previous = Some(arrival);
        Forwarded {
            signal,
            is_from_terminal,
        }
        .send(lifeline);
    }
}

/// The tracer's status, if it has ended. As a container's first process, the front has orphans to
/// reap too.
fn reap(tracer: i32) -> Option<ExitStatus> {
    loop {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            ..=0 => return None,
            pid if pid == tracer => return Some(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}

fn end_like_tracer(status: ExitStatus, heeded: &[i32]) -> ! {
    let Some(signal) = status.signal() else {
        std::process::exit(status.code().unwrap_or_default())
    };

    if !heeded.contains(&signal) {
        // Standard error may block.
        signals::change_mask(libc::SIG_UNBLOCK, &signals::set_of(heeded));
        messages::warning(format_args!(
            "the tracer ended with {status}, and may have taken the target with it"
        ));
    }
    // A core of the front is of no use, and could replace the tracer's.
    // SAFETY: the call has no preconditions.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    signals::die_of(signal)
}
