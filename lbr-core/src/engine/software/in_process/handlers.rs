//! Wrapping the program's signal handlers, so that they see its own registers and not those of the
//! translation.
//!
//! Each handler gets a stub of its own, which stands for it for ever. So a program can save,
//! restore and chain the handlers that it finds. Nothing here uses the global allocator or a lock.

use std::arch::naked_asm;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::interrupt;

/// Handlers past this many stay as they are.
const MOST_HANDLERS: usize = 256;
const STUB_BYTES: usize = 16;
const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;
/// A scan takes about 20 µs and a warm capture 0.1, so scans are this many ticks apart: 0.8 ms at
/// 2.6 GHz.
const TICKS_BETWEEN_SCANS: u64 = 1 << 21;

/// The handler that each stub stands for, or 0.
static ORIGINALS: [AtomicUsize; MOST_HANDLERS] = [const { AtomicUsize::new(0) }; MOST_HANDLERS];

/// The kernel's `struct sigaction`. The C library's call would replace the restorer, and hide its
/// own signals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
struct KernelSigaction {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// When to look for handlers that were installed outside a capture, of which nothing tells us.
#[derive(Default)]
pub(super) struct HandlerScans {
    last_tick: u64,
    is_done_for_capture: bool,
}

impl HandlerScans {
    #[inline]
    pub(super) fn before_capture(&mut self) {
        self.is_done_for_capture = false;
        if ticks().wrapping_sub(self.last_tick) > TICKS_BETWEEN_SCANS {
            self.scan();
        }
    }

    /// Translating costs more than a scan, and new code is where new handlers are likely.
    pub(super) fn before_translating(&mut self) {
        if !self.is_done_for_capture {
            self.scan();
        }
    }

    #[cold]
    fn scan(&mut self) {
        for signal in SIGNALS {
            wrap(signal);
        }
        *self = Self {
            last_tick: ticks(),
            is_done_for_capture: true,
        };
    }
}

fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has the counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Makes an `rt_sigaction` call for traced code, which sets and sees only its own handlers.
///
/// # Safety
/// As for the system call with these arguments.
pub(super) unsafe fn sigaction_for_program([signal, new, old, mask_bytes, ..]: [u64; 6]) -> i64 {
    // SAFETY: passed on to the caller. If the call succeeds, the kernel has written an action at
    // `old`.
    unsafe {
        if libc::syscall(libc::SYS_rt_sigaction, signal, new, old, mask_bytes) == -1 {
            return -i64::from(*libc::__errno_location());
        }
        let handler = old as *mut usize;
        if !handler.is_null()
            && let Some(original) = original_of(handler.read_unaligned())
        {
            handler.write_unaligned(original);
        }
    }
    wrap(signal as i32);
    0
}

/// Sets a signal's action if there is a `new` one, and returns the one before.
fn exchange(signal: i32, new: Option<&KernelSigaction>) -> Option<KernelSigaction> {
    let new = new.map_or(std::ptr::null(), std::ptr::from_ref);
    let mut old = KernelSigaction::default();
    // SAFETY: both pointers are valid or null, and a new action only differs by a stub from one
    // that the program set.
    let result = unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            signal,
            new,
            &raw mut old,
            size_of::<u64>(),
        )
    };
    (result == 0).then_some(old)
}

/// Puts a stub in place of the signal's handler, if it has one that is no stub.
fn wrap(signal: i32) {
    let Some(mut expected) = exchange(signal, None) else {
        return;
    };
    let mut wanted = wrapped(expected);
    if wanted == expected {
        return;
    }

    // The kernel has no compare-and-swap. If another thread set an action just now, that one must
    // be put back.
    while let Some(found) = exchange(signal, Some(&wanted))
        && found != expected
    {
        expected = wanted;
        wanted = wrapped(found);
    }
}

/// The action with its handler's stub, which is the first free one if the handler is new.
fn wrapped(action: KernelSigaction) -> KernelSigaction {
    if matches!(action.handler, libc::SIG_DFL | libc::SIG_IGN)
        || original_of(action.handler).is_some()
    {
        return action;
    }

    for (index, original) in ORIGINALS.iter().enumerate() {
        let claimed =
            original.compare_exchange(0, action.handler, Ordering::SeqCst, Ordering::SeqCst);
        if claimed.is_ok() || claimed == Err(action.handler) {
            return KernelSigaction {
                handler: first_stub() + index * STUB_BYTES,
                ..action
            };
        }
    }
    action
}

/// The program's handler, if `handler` is a stub.
fn original_of(handler: usize) -> Option<usize> {
    let index = handler.checked_sub(first_stub())? / STUB_BYTES;
    Some(ORIGINALS.get(index)?.load(Ordering::SeqCst))
}

fn first_stub() -> usize {
    (stubs as *const () as usize).next_multiple_of(STUB_BYTES)
}

/// The stubs stay installed, so a shared library that holds them must never be unloaded.
pub(super) fn keep_loaded() {
    // SAFETY: `info` is plain data that `dladdr` fills, and nothing new is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(first_stub() as *const _, &mut info) != 0 && !info.dli_fname.is_null() {
            libc::dlopen(
                info.dli_fname,
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
            );
            // It fails for the program itself, which must not find our error.
            libc::dlerror();
        }
    }
}

/// Each stub puts its handler in `rcx`, and goes on to the [`wrapper`].
#[unsafe(naked)]
unsafe extern "C" fn stubs() {
    naked_asm!(
        ".cfi_startproc",
        ".set .Llbr_stub_index, 0",
        ".rept {count}",
        ".balign {stub_bytes}",
        "mov rcx, [rip + {originals} + 8 * .Llbr_stub_index]",
        "jmp {wrapper}",
        ".set .Llbr_stub_index, .Llbr_stub_index + 1",
        ".endr",
        ".cfi_endproc",
        count = const MOST_HANDLERS,
        stub_bytes = const STUB_BYTES,
        originals = sym ORIGINALS,
        wrapper = sym wrapper,
    )
}

/// Runs the handler in `rcx`. It is assembly so that handlers can unwind through it, and so that it
/// leaves no frame when the signal did not interrupt a capture.
#[unsafe(naked)]
unsafe extern "C" fn wrapper() {
    naked_asm!(
        ".cfi_startproc",
        // The kernel always passes the context, which lies just above the return address
        // (`struct rt_sigframe` in arch/x86/include/asm/sigframe.h). Otherwise the caller is a
        // handler that chains, and rdx may be anything.
        "lea rax, [rsp + 8]",
        "cmp rax, rdx",
        "jne 2f",
        // Keep the signal, its information and the handler. Then, at 24, keep the capture.
        "sub rsp, 40",
        ".cfi_def_cfa_offset 48",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rcx",
        "call {leave_cache}",
        "mov [rsp + 24], rax",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rcx, [rsp + 16]",
        "lea rdx, [rsp + 48]",
        "test rax, rax",
        "jnz 3f",
        "add rsp, 40",
        ".cfi_def_cfa_offset 8",
        // Outside a capture, the handler returns straight to our caller.
        "2:",
        "xor eax, eax",
        "jmp rcx",
        // Inside one, it returns here, so that the thread can be sent back to the cache.
        "3:",
        ".cfi_def_cfa_offset 48",
        "xor eax, eax",
        "call rcx",
        "mov rdi, [rsp + 24]",
        "lea rsi, [rsp + 48]",
        "add rsp, 40",
        ".cfi_def_cfa_offset 8",
        "jmp {return_to_cache}",
        ".cfi_endproc",
        leave_cache = sym interrupt::leave_cache,
        return_to_cache = sym interrupt::return_to_cache,
    )
}
