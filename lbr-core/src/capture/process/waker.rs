//! Getting a thread out of a blocking `wait` or `poll` when the capture should end.

use std::sync::Once;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// Its default action is to do nothing, so a handler that does nothing changes only that calls are interrupted.
const WAKE_SIGNAL: i32 = libc::SIGURG;
const CHECK_EVERY: Duration = Duration::from_millis(10);

/// Runs `work` on a thread of its own, which keeps its `wait`s away from the caller's other children.
///
/// While `should_wake` holds, that thread's blocking system calls keep failing with `EINTR`.
pub(crate) fn with_waker<T: Send>(
    mut should_wake: impl FnMut() -> bool,
    work: impl FnOnce() -> T + Send,
) -> T {
    let (alive, watch) = mpsc::channel();
    thread::scope(|scope| {
        let worker = scope.spawn(move || {
            // SAFETY: no preconditions.
            let _ = alive.send(unsafe { libc::pthread_self() });
            work()
        });
        if let Ok(id) = watch.recv() {
            while watch.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if should_wake() {
                    install_handler();
                    // SAFETY: the thread has not been joined, so its id is valid.
                    unsafe { libc::pthread_kill(id, WAKE_SIGNAL) };
                }
            }
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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
