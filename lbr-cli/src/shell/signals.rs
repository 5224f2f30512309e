//! Reading and setting what signals do to this process.

pub type Handler = extern "C" fn(i32);

/// Makes a write past `ulimit -f` fail like one to a full disk. A command does not inherit a
/// handler.
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: i32) {}
    if !is_ignored(libc::SIGXFSZ) {
        handle(libc::SIGXFSZ, do_nothing);
    }
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the call only reads the disposition into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// `handler` may make only async-signal-safe calls.
pub fn handle(signal: i32, handler: Handler) {
    // SAFETY: all zeros is a valid `sigaction`, and each handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

#[cfg(target_os = "linux")]
pub fn set_ignored(signal: i32, is_ignored: bool) {
    // SAFETY: no handler is installed.
    unsafe {
        libc::signal(
            signal,
            if is_ignored {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        )
    };
}

#[cfg(target_os = "linux")]
pub fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set, and the pointer is to a live local.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Changes this thread's mask as `how` says, and returns the earlier one.
#[cfg(target_os = "linux")]
pub fn change_mask(how: i32, set: &libc::sigset_t) -> libc::sigset_t {
    let mut earlier = set_of(&[]);
    // SAFETY: both pointers are to live sets.
    unsafe { libc::pthread_sigmask(how, set, &mut earlier) };
    earlier
}

/// Ends the process as `signal` does by default.
#[cfg(target_os = "linux")]
pub fn die_of(signal: i32) -> ! {
    set_ignored(signal, false);
    change_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
    // SAFETY: neither call has preconditions.
    unsafe {
        libc::raise(signal);
        // The first process of a pid namespace is immune to its own signals.
        libc::_exit(128 + signal)
    }
}
