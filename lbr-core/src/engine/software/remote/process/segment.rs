//! Memory shared with traced processes, as the tracer has it mapped.
//!
//! System V memory is the first choice, because it takes no file descriptor from the program, needs
//! one injected call, and is not subject to the limit on file sizes. Where that is closed, the
//! process makes the memory itself.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::{io, ptr};

use crate::engine::software::pages::HUGE_PAGE;
use crate::engine::software::shared::SharedMemory;
use crate::linux::process::{MapsLine, ProcStatus};

/// How the maps name System V memory with no key, a memfd with no name, and anonymous memory.
const NAMES_IN_MAPS: [&[u8]; 3] = [b"/SYSV00000000", b"/memfd: ", b"/dev/zero "];

/// One piece of shared memory. The kernel frees it when the last process has unmapped it.
#[derive(Debug)]
pub(crate) struct SharedSegment {
    /// Where the tracer has it.
    host: *mut libc::c_void,
    footprint: SegmentFootprint,
}

// SAFETY: it is plain memory that belongs to no thread.
unsafe impl Send for SharedSegment {}
// SAFETY: as above; all access goes through `SharedMemory`.
unsafe impl Sync for SharedSegment {}

/// How a segment shows in a process's maps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SegmentFootprint {
    /// For System V memory, its id.
    inode: u64,
    len: usize,
}

impl SegmentFootprint {
    pub(crate) fn matches(self, line: &MapsLine<'_>) -> bool {
        let is_our_kind = NAMES_IN_MAPS.iter().any(|name| line.name.starts_with(name));
        is_our_kind
            && line.inode == self.inode
            && line.range.end - line.range.start == self.len as u64
    }
}

impl SharedSegment {
    pub(crate) fn system_v(len: usize) -> io::Result<Arc<Self>> {
        let flags = libc::S_IRWXU as i32 | libc::SHM_NORESERVE;
        // SAFETY: a new private segment, attached wherever there is room.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, len, flags);
            if id == -1 {
                return Err(io::Error::last_os_error());
            }
            let segment = Self::mapped_at(attach(id, len), id as u64, len);
            // This way none is left behind. Linux lets others attach to a segment that is marked
            // for removal (shmop(2)).
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            segment
        }
    }

    /// Maps the empty memfd that a thread has just made.
    pub(crate) fn of_memfd(tid: i32, descriptor: u64, len: usize) -> io::Result<Arc<Self>> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{tid}/fd/{descriptor}"))?;
        let metadata = file.metadata()?;
        // Another thread may have closed the descriptor and opened a file of its own.
        if metadata.nlink() != 0 || metadata.len() != 0 {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        file.set_len(len as u64)?;
        Self::of_file(&file, len)
    }

    /// Maps the shared anonymous memory that a thread has just mapped, which takes `CAP_SYS_ADMIN`.
    pub(crate) fn of_mapping(tid: i32, address: u64, len: usize) -> io::Result<Arc<Self>> {
        let path = format!(
            "/proc/{tid}/map_files/{address:x}-{:x}",
            address + len as u64
        );
        Self::of_file(&File::options().read(true).write(true).open(path)?, len)
    }

    fn of_file(file: &File, len: usize) -> io::Result<Arc<Self>> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping disturbs nothing.
        let host = unsafe {
            libc::mmap(
                ptr::null_mut(),
                len,
                protection,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        Self::mapped_at(host, file.metadata()?.ino(), len)
    }

    fn mapped_at(host: *mut libc::c_void, inode: u64, len: usize) -> io::Result<Arc<Self>> {
        if host == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Arc::new(Self {
            host,
            footprint: SegmentFootprint { inode, len },
        }))
    }

    pub(crate) fn footprint(&self) -> SegmentFootprint {
        self.footprint
    }

    /// What `shmat` takes.
    pub(crate) fn system_v_id(&self) -> u64 {
        self.footprint.inode
    }

    /// The segment, for a process that has it at `address`. The view must not outlive `self`.
    pub(crate) fn view(&self, address: u64) -> SharedMemory {
        // SAFETY: it stays mapped until `self` is dropped.
        unsafe { SharedMemory::new(self.host.cast(), address, self.footprint.len) }
    }

    /// Lets a thread's user attach System V memory, since root may trace a process of another user.
    pub(crate) fn hand_to_owner_of(&self, tid: i32) {
        let status = ProcStatus::of(tid);
        // The real id comes first, and then the effective one (proc(5)).
        let effective_user = status
            .field("Uid")
            .and_then(|ids| ids.split_whitespace().nth(1)?.parse().ok());
        let Some(user) = effective_user else { return };

        let id = self.system_v_id() as i32;
        // SAFETY: all zeros is a valid `shmid_ds`, which the first call fills.
        unsafe {
            let mut description: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(id, libc::IPC_STAT, &mut description);
            description.shm_perm.uid = user;
            libc::shmctl(id, libc::IPC_SET, &mut description);
        }
    }
}

/// As `shmat`, but at a multiple of the size of a huge page, without which it could have none.
fn attach(id: i32, len: usize) -> *mut libc::c_void {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the segment takes the place of part of a new mapping, whose rest is given back.
    unsafe {
        let room = libc::mmap(
            ptr::null_mut(),
            len + HUGE_PAGE,
            libc::PROT_NONE,
            flags,
            -1,
            0,
        );
        if room == libc::MAP_FAILED {
            return room;
        }
        let before = room.addr().next_multiple_of(HUGE_PAGE) - room.addr();
        let start = room.byte_add(before);
        libc::munmap(room, before);
        libc::munmap(start.byte_add(len), HUGE_PAGE - before);

        let attached = libc::shmat(id, start, libc::SHM_REMAP);
        if attached != start {
            libc::munmap(start, len);
        }
        attached
    }
}

impl Drop for SharedSegment {
    fn drop(&mut self) {
        // SAFETY: it was mapped here, and `munmap` detaches System V memory too.
        unsafe { libc::munmap(self.host, self.footprint.len) };
    }
}
