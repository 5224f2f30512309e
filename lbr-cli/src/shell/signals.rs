//! Ctrl-C and its kin end a capture and keep what it has, and reach a launched command exactly once.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use lbr_core::capture::Stop;

/// Values of `COMMAND` that are no process id.
const CAPTURING: i32 = 0;
const NOTHING_RUNS: i32 = -1;

static STOP: OnceLock<Stop> = OnceLock::new();
static COMMAND: AtomicI32 = AtomicI32::new(CAPTURING);
/// A signal that came to lbr alone, and that the command has not had yet.
static UNSENT: AtomicI32 = AtomicI32::new(0);
static SIGINT_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void);

/// Makes a write past `ulimit -f` fail like one to a full disk. A command does not inherit a handler.
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}
    if !is_ignored(libc::SIGXFSZ) {
        install(libc::SIGXFSZ, do_nothing);
    }
}

/// From now on, signals set the flag that is returned.
pub fn catch() -> Stop {
    let stop = STOP.get_or_init(Stop::default).clone();
    // A script's background jobs start with SIGINT ignored, and yet `kill -INT` is how scripts stop a recorder.
    if is_ignored(libc::SIGINT) && !SIGINT_WAS_IGNORED.swap(true, SeqCst) {
        extern "C" fn ignore_again() {
            // SAFETY: ignoring a signal has no preconditions.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
        }
        // SAFETY: the handler makes one async-signal-safe call.
        unsafe { libc::pthread_atfork(None, None, Some(ignore_again)) };
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
        if signal == libc::SIGINT || !is_ignored(signal) {
            install(signal, on_signal);
        }
    }
    stop
}

/// The capture is over. Signals go to `command` if it still runs, and otherwise end lbr.
pub fn hand_over(command: Option<u32>) {
    COMMAND.store(command.map_or(NOTHING_RUNS, |pid| pid as i32), SeqCst);
    pass_on();
}

extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    if COMMAND.load(SeqCst) == NOTHING_RUNS {
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    // The terminal signals the whole process group, and its signals have a positive code.
    // SAFETY: the kernel passes a valid `siginfo_t` to an `SA_SIGINFO` handler.
    if unsafe { (*info).si_code } <= 0 {
        UNSENT.store(signal, SeqCst);
        pass_on();
    }
    if let Some(stop) = STOP.get() {
        stop.request();
    }
}

fn pass_on() {
    let pid = COMMAND.load(SeqCst);
    if pid > 0
        && let signal @ 1.. = UNSENT.swap(0, SeqCst)
    {
        // SAFETY: the process is our child, and lbr exits as soon as it has reaped it.
        unsafe { libc::kill(pid, signal) };
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the call only reads the disposition into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn install(signal: i32, handler: Handler) {
    // SAFETY: all zeros is a valid `sigaction`, and both handlers use only atomics and signal-safe calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}
