//! Syscall user dispatch, with which emulators and sandboxes turn the calls from some of their code
//! into `SIGSYS`.
//!
//! The kernel decides by the call's address, which translation changes, so lbr decides in its
//! place. The rules are in Documentation/admin-guide/syscall-user-dispatch.rst and
//! kernel/entry/syscall_user_dispatch.c.

use crate::engine::software::remote::process::TracedProcess;
use crate::linux::process::Tracee;

/// This and the modes are from include/uapi/linux/prctl.h.
pub(crate) const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
pub(crate) const MODE_OFF: u64 = 0;
pub(crate) const MODE_ON: u64 = 1;
/// Newer kernels' mode for a range whose calls are the only ones dispatched.
const MODE_INCLUSIVE: u64 = 2;

/// One thread's settings. Neither its children nor its next program inherit them.
#[derive(Clone, Copy)]
pub(crate) struct SyscallDispatch {
    /// The calls that always go to the kernel end within `len` bytes from `start`, which may wrap
    /// around.
    pub(crate) start: u64,
    pub(crate) len: u64,
    /// The address of the byte that says whether the others do, or 0.
    pub(crate) selector: u64,
}

impl SyscallDispatch {
    /// Takes the settings of a running thread from the kernel, and switches them off there.
    pub(crate) fn take_over(tracee: Tracee) -> Option<Self> {
        let [mode, selector, start, len] = tracee.dispatch_settings().ok()?;
        if mode == MODE_OFF {
            return None;
        }
        tracee.set_dispatch_settings([MODE_OFF, 0, 0, 0]).ok()?;
        Some(Self {
            start,
            len,
            selector,
        })
    }

    /// Undoes [`take_over`](Self::take_over).
    pub(crate) fn put_back(self, tracee: Tracee) -> std::io::Result<()> {
        let (mode, start, len) = self.mode_and_range();
        tracee.set_dispatch_settings([mode, self.selector, start, len])
    }

    /// Adds the chore of handing the settings to the kernel. Unlike [`put_back`](Self::put_back),
    /// that works before Linux 6.4. It must be the last chore, since a later one could be
    /// dispatched.
    pub(crate) fn give_back(self, process: &mut TracedProcess, tid: i32) {
        let (mode, start, len) = self.mode_and_range();
        let args = [
            PR_SET_SYSCALL_USER_DISPATCH as u64,
            mode,
            start,
            len,
            self.selector,
        ];
        process.add_syscall(tid, libc::SYS_prctl, &args);
    }

    /// The kernel keeps an inclusive range as the rest of memory, and takes it back only as it was
    /// given (`task_set_syscall_user_dispatch`).
    fn mode_and_range(self) -> (u64, u64, u64) {
        match self.start.checked_add(self.len) {
            Some(_) => (MODE_ON, self.start, self.len),
            None => (
                MODE_INCLUSIVE,
                self.start.wrapping_add(self.len),
                self.len.wrapping_neg(),
            ),
        }
    }
}
