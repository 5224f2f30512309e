//! Memory shared with traced processes.
//!
//! It is System V memory because that takes no file descriptor from the program, needs one injected call, and is
//! subject to neither `noexec` mounts nor the limit on file sizes.

use std::io;
use std::rc::Rc;

use super::super::shared::Shared;
use super::remote::{Fallible, Remote};
use crate::capture::process::ProcStatus;
use crate::{Error, ErrorKind, Result};

const SHM_NORESERVE: i32 = 0o10000;

/// A segment as the tracer has it attached. The kernel frees it when the last process detaches.
#[derive(Debug)]
pub(super) struct Segment {
    id: i32,
    host: *mut u8,
    len: usize,
}

fn failed(error: io::Error) -> Error {
    Error::io("share memory with the program", error)
        .with_remedy("raise `ulimit -v` or kernel.shmmni, or use --engine hardware")
}

impl Segment {
    pub(super) fn new(len: usize) -> Result<Rc<Self>> {
        // SAFETY: a new private segment, attached wherever there is room.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, len, 0o700 | SHM_NORESERVE);
            if id == -1 {
                return Err(failed(io::Error::last_os_error()));
            }
            let (host, error) = (libc::shmat(id, std::ptr::null(), 0), io::Error::last_os_error());
            // Linux lets others attach to a removed segment, and this way none is left behind.
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            if host as isize == -1 {
                Err(failed(error))
            } else {
                Ok(Rc::new(Self { id, host: host.cast(), len }))
            }
        }
    }

    /// The segment, for a process that has it at `address`. The view must not outlive `self`.
    pub(super) fn view(&self, address: u64) -> Shared {
        // SAFETY: it stays attached until `self` is dropped.
        unsafe { Shared::new(self.host, address, self.len) }
    }

    /// Attaches it in a traced process: at `address` if that is free, or else anywhere.
    pub(super) fn attach(
        &self,
        remote: &mut Remote,
        syscall_at: u64,
        address: Option<u64>,
        flags: i32,
    ) -> Fallible<u64> {
        let namespace = |process: String| std::fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
        if namespace(remote.id.tid.to_string()).is_some_and(|theirs| Some(theirs) != namespace("self".into()))
        {
            return Err(Error::new(ErrorKind::Unsupported, "the program is in an IPC namespace of its own")
                .with_remedy("run lbr inside that container or sandbox, or use --engine hardware")
                .into());
        }
        let (mut address, mut handed_over) = (address, false);
        loop {
            let args = [self.id as u64, address.unwrap_or(0), flags as u64, 0];
            match remote.syscall(syscall_at, libc::SYS_shmat, args)? {
                Ok(address) => return Ok(address),
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) && address.is_some() => {
                    address = None
                }
                Err(error) if error.raw_os_error() == Some(libc::EACCES) && !handed_over => {
                    self.hand_to_owner_of(remote.tracee.0);
                    handed_over = true;
                }
                Err(error) => return Err(failed(error).into()),
            }
        }
    }

    /// Root may trace a process of another user.
    fn hand_to_owner_of(&self, tid: i32) {
        let status = ProcStatus::of(tid);
        let Some(user) = status.field("Uid").and_then(|ids| ids.split_whitespace().nth(1)?.parse().ok())
        else {
            return;
        };
        // SAFETY: all zeros is a valid `shmid_ds`, which the first call fills.
        unsafe {
            let mut description: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(self.id, libc::IPC_STAT, &mut description);
            description.shm_perm.uid = user;
            libc::shmctl(self.id, libc::IPC_SET, &mut description);
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: `new` attached it here.
        unsafe { libc::shmdt(self.host.cast()) };
    }
}
