//! The follower's own thread, and the ticks that keep it from blocking for good.
//!
//! Only a signal gets a thread out of `waitpid`. The handler is borrowed for as long as a capture
//! runs: signals that are not ticks go to the one that the process had, which is put back
//! afterwards.

use std::cell::Cell;
use std::ffi::c_void;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{mem, ptr, thread};

use crate::{Error, Result};

pub(super) const TICK: Duration = Duration::from_millis(10);
/// Its default action is to do nothing, and few programs have a use for it.
const TICK_SIGNAL: i32 = libc::SIGURG;
/// As much as a main thread has, since the caller's sink runs on it.
const STACK_BYTES: usize = 8 << 20;
/// How often, and how many times, we look whether the follower's thread is gone.
const LOOK_EVERY: Duration = Duration::from_micros(100);
const MOST_LOOKS: usize = 1000;

#[derive(Default)]
pub(super) struct Ticker {
    /// The follower's thread.
    tid: AtomicI32,
    /// It is in a call that a tick should break off.
    is_blocked: AtomicBool,
}

thread_local! {
    static IS_FOLLOWER: Cell<bool> = const { Cell::new(false) };
}

impl Ticker {
    /// Makes a call that a tick breaks off: a wait fails with `EINTR`, and `PTRACE_SEIZE` with
    /// `ESRCH`.
    pub(super) fn until_next_tick<T>(&self, call: impl FnOnce() -> T) -> T {
        self.is_blocked.store(true, Ordering::Relaxed);
        let result = call();
        self.is_blocked.store(false, Ordering::Relaxed);
        result
    }

    fn claim_this_thread(&self) {
        IS_FOLLOWER.set(true);
        // SAFETY: all zeros is an empty signal set, and the calls change only this thread's mask.
        unsafe {
            let mut tick: libc::sigset_t = mem::zeroed();
            libc::sigaddset(&mut tick, TICK_SIGNAL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &tick, ptr::null_mut());
            self.tid.store(libc::gettid(), Ordering::Relaxed);
        }
    }

    fn tick(&self) {
        if self.is_blocked.load(Ordering::Relaxed) {
            let tid = self.tid.load(Ordering::Relaxed);
            // SAFETY: the signal goes to a thread of this process, and has a handler.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, TICK_SIGNAL) };
        }
    }
}

/// Runs `work` on a new thread, which has no children but those it traces, and lets go of them all
/// when it ends.
pub(super) fn run_with_ticks<T: Send>(work: impl FnOnce(&Ticker) -> Result<T> + Send) -> Result<T> {
    let ticker = Ticker::default();
    let _handler = BorrowedHandler::take();
    let joined = thread::scope(|scope| {
        // Nothing is sent. The sender is dropped when the work ends, even by a panic.
        let (working, done) = mpsc::channel::<()>();
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let follower = builder.spawn_scoped(scope, || {
            let _working = working;
            ticker.claim_this_thread();
            work(&ticker)
        });
        while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            ticker.tick();
        }
        follower.map(thread::ScopedJoinHandle::join)
    });
    let joined = joined.map_err(|error| Error::io("start the tracer's thread", error))?;

    // A thread can be joined a moment before the kernel has detached its tracees (`do_exit` in
    // kernel/exit.c).
    let task = format!("/proc/self/task/{}", ticker.tid.load(Ordering::Relaxed));
    for _ in 0..MOST_LOOKS {
        if !Path::new(&task).exists() {
            break;
        }
        thread::sleep(LOOK_EVERY);
    }

    match joined {
        Ok(result) => result,
        Err(panic) => std::panic::resume_unwind(panic),
    }
}

/// How many captures are running, and the action that the process had before the first.
static BORROWED: Mutex<Option<(usize, libc::sigaction)>> = Mutex::new(None);
/// That action's handler, where a signal handler can read it.
static OWNERS_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

/// Keeps our handler of [`TICK_SIGNAL`] installed for as long as it lives.
struct BorrowedHandler;

impl BorrowedHandler {
    fn take() -> Self {
        let mut borrowed = BORROWED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((captures, _)) = &mut *borrowed {
            *captures += 1;
            return Self;
        }

        let owners = exchange_action(None);
        OWNERS_HANDLER.store(owners.sa_sigaction, Ordering::Relaxed);
        // There is no `SA_RESTART`, since a tick is meant to break a call off.
        let ours = libc::sigaction {
            sa_sigaction: our_handler(),
            sa_flags: libc::SA_SIGINFO | (owners.sa_flags & libc::SA_ONSTACK),
            ..owners
        };
        exchange_action(Some(&ours));
        *borrowed = Some((1, owners));
        Self
    }
}

impl Drop for BorrowedHandler {
    fn drop(&mut self) {
        let mut borrowed = BORROWED.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((captures, owners)) = borrowed.take() else {
            return;
        };
        if captures > 1 {
            *borrowed = Some((captures - 1, owners));
        } else if exchange_action(None).sa_sigaction == our_handler() {
            exchange_action(Some(&owners));
        }
    }
}

/// Returns the action of [`TICK_SIGNAL`], and replaces it if there is a `new` one.
fn exchange_action(new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and `new` is ours or the one that the process had.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(
            TICK_SIGNAL,
            new.map_or(ptr::null(), ptr::from_ref),
            &mut old,
        );
        old
    }
}

type Handler = unsafe extern "C" fn(i32, *mut libc::siginfo_t, *mut c_void);

fn our_handler() -> usize {
    on_signal as Handler as usize
}

/// # Safety
/// Only the kernel calls it, as an `SA_SIGINFO` handler.
unsafe extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    let owners = OWNERS_HANDLER.load(Ordering::Relaxed);
    // SAFETY: the kernel passes valid pointers. On x86-64 it calls every handler with these three
    // arguments.
    unsafe {
        if IS_FOLLOWER.get() && (*info).si_code == libc::SI_TKILL {
            break_off_seizing(&mut *context.cast());
        } else if owners != libc::SIG_DFL && owners != libc::SIG_IGN {
            mem::transmute::<usize, Handler>(owners)(signal, info, context);
        }
    }
}

/// An interrupted `PTRACE_SEIZE` always starts again (`ptrace_attach` in kernel/ptrace.c), so it is
/// given an id that no thread has.
fn break_off_seizing(context: &mut libc::ucontext_t) {
    let registers = &mut context.uc_mcontext.gregs;
    let number = registers[libc::REG_RAX as usize];
    let request = registers[libc::REG_RDI as usize];
    if number == libc::SYS_ptrace && request == i64::from(libc::PTRACE_SEIZE) {
        registers[libc::REG_RSI as usize] = 0;
    }
}
