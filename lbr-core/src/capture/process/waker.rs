//! Getting a thread out of a blocking `wait` or `poll` when the capture should end.

use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// Its default action is to do nothing, so a handler that does nothing changes only that calls are interrupted.
const WAKE_SIGNAL: i32 = libc::SIGURG;
const CHECK_EVERY: Duration = Duration::from_millis(10);

/// Runs `work` on a thread of its own, whose blocking system calls keep failing with `EINTR` while `should_wake` holds.
pub(crate) fn with_waker<T: Send>(
    should_wake: impl FnMut() -> bool + Send,
    work: impl FnOnce() -> T + Send,
) -> T {
    let joined = thread::scope(|scope| scope.spawn(|| watch(should_wake, work)).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The same on the calling thread, unless that has children, which `work` would reap. A command's parent should be a
/// thread that stays, since its end sets off `PR_SET_PDEATHSIG`.
pub(crate) fn with_waker_here<T: Send>(
    should_wake: impl FnMut() -> bool + Send,
    work: impl FnOnce() -> T + Send,
) -> T {
    if has_children() { with_waker(should_wake, work) } else { watch(should_wake, work) }
}

fn has_children() -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: all zeros is a valid `siginfo_t`, and the call reaps nothing.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), flags) == 0 }
}

fn watch<T>(mut should_wake: impl FnMut() -> bool + Send, work: impl FnOnce() -> T) -> T {
    // SAFETY: no preconditions.
    let worker = unsafe { libc::pthread_self() };
    thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if should_wake() {
                    install_handler();
                    // SAFETY: the worker waits for this thread, so its id is valid.
                    unsafe { libc::pthread_kill(worker, WAKE_SIGNAL) };
                }
            }
        });
        work()
    })
}

fn install_handler() {
    extern "C" fn do_nothing(_: i32) {}
    static INSTALL: Once = Once::new();
    // SAFETY: all zeros is a valid `sigaction`, without `SA_RESTART`, and the handler is trivially signal-safe.
    INSTALL.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = do_nothing as *const () as usize;
        libc::sigaction(WAKE_SIGNAL, &action, std::ptr::null_mut());
    });
}
