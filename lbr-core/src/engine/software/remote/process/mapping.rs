//! Getting shared memory into a process, by whichever way its sandbox leaves open.
//!
//! ```text
//!   shmat
//!     | closed or refused
//!   memfd_create --> mmap --> close
//!     | closed or refused
//!   anonymous mmap, which only root can open from outside
//! ```

use std::sync::Arc;
use std::{fs, io};

use super::segment::SharedSegment;
use super::{ChoreSequel, TracedProcess};
use crate::engine::software::regions::place_near;
use crate::engine::software::remote::holdup::{Attempt, untraceable};
use crate::engine::software::shared::SharedMemory;
use crate::linux::process::MapsLine;
use crate::{Error, Result};

/// Another process's thread may take a segment's ownership back before this one has attached it.
const MOST_HANDOVERS: u32 = 4;
/// Stands for the memfd's descriptor, when the filters are asked before there is one.
const SOME_DESCRIPTOR: u64 = u16::MAX as u64;
/// What `mmap` takes for anonymous memory.
const NO_DESCRIPTOR: u64 = -1i64 as u64;

/// What a segment is for. A thread asks again for the same purpose until it has been delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SegmentPurpose {
    Routines,
    /// The translator's tables and the rest of what a space starts with.
    Tables,
    HitCounter,
    /// The areas of further threads.
    Threads,
    /// Part of the code cache, for the code at this address.
    Arena {
        near: u64,
    },
}

/// A segment to be mapped.
#[derive(Clone)]
pub(crate) struct SegmentOrder {
    pub(crate) purpose: SegmentPurpose,
    pub(crate) len: usize,
    /// Where it should go, if that is free.
    pub(crate) address: Option<u64>,
    /// System V memory that exists already, and for which nothing else will do.
    pub(crate) existing: Option<Arc<SharedSegment>>,
}

impl SegmentOrder {
    pub(crate) fn new(purpose: SegmentPurpose, len: usize, address: Option<u64>) -> Self {
        Self {
            purpose,
            len,
            address,
            existing: None,
        }
    }

    fn protection(&self) -> u64 {
        let access = if self.is_code() {
            libc::PROT_EXEC
        } else {
            libc::PROT_WRITE
        };
        (libc::PROT_READ | access) as u64
    }

    /// No segment is both writable and executable, which hardened processes may not map.
    fn is_code(&self) -> bool {
        matches!(
            self.purpose,
            SegmentPurpose::Routines | SegmentPurpose::Arena { .. }
        )
    }
}

/// An order, and the call that is being made for it.
pub(super) struct OrderUnderway {
    order: SegmentOrder,
    call: MappingCall,
}

enum MappingCall {
    Shmat {
        segment: Arc<SharedSegment>,
        /// How often it has been given to the process's user.
        handovers: u32,
    },
    MemfdCreate,
    Mmap {
        segment: Arc<SharedSegment>,
    },
    AnonymousMmap,
}

impl TracedProcess {
    /// The segment for `purpose`, or why it was refused. The first attempt places the `order`, and
    /// is held up by the chores that this takes.
    pub(crate) fn segment_for(
        &mut self,
        tid: i32,
        purpose: SegmentPurpose,
        order: impl Fn(&Self) -> io::Result<SegmentOrder>,
    ) -> Attempt<Result<SharedMemory>> {
        loop {
            self.finish_chores(tid)?;
            for (delivered_for, delivery) in &self.delivered {
                if *delivered_for == purpose {
                    return Ok(delivery.clone());
                }
            }
            self.try_system_v(tid, order(self)?);
        }
    }

    /// The same for a purpose that needs a new segment each time.
    pub(crate) fn new_segment_for(
        &mut self,
        tid: i32,
        purpose: SegmentPurpose,
        order: impl Fn(&Self) -> io::Result<SegmentOrder>,
    ) -> Attempt<SharedMemory> {
        let delivery = self.segment_for(tid, purpose, order)?;
        self.delivered.retain(|(other, _)| *other != purpose);
        Ok(delivery?)
    }

    /// A new arena of `len` bytes for the code at `near`.
    pub(crate) fn map_arena(&mut self, tid: i32, near: u64, len: usize) -> Attempt<SharedMemory> {
        let purpose = SegmentPurpose::Arena { near };
        self.new_segment_for(tid, purpose, |process| {
            let address = place_near(&process.memory.maps(tid)?, near, len);
            Ok(SegmentOrder::new(purpose, len, address))
        })
    }

    /// Takes the result of a call that was made for an order, and makes the next one.
    pub(super) fn go_on_mapping(
        &mut self,
        tid: i32,
        underway: OrderUnderway,
        result: io::Result<u64>,
    ) {
        let OrderUnderway { order, call } = underway;
        match (call, result) {
            (MappingCall::Shmat { segment, .. } | MappingCall::Mmap { segment }, Ok(address)) => {
                self.deliver(tid, order.purpose, segment, address);
            }
            (MappingCall::Shmat { segment, handovers }, Err(error)) => match error.raw_os_error() {
                Some(libc::EINVAL) if self.address_is_taken(tid, &order) => {
                    let anywhere = SegmentOrder {
                        address: None,
                        ..order
                    };
                    self.shmat(tid, anywhere, segment, handovers);
                }
                Some(libc::EACCES) if handovers < MOST_HANDOVERS => {
                    segment.hand_to_owner_of(tid);
                    self.shmat(tid, order, segment, handovers + 1);
                }
                _ => self.try_memfd(tid, order),
            },
            (MappingCall::MemfdCreate, Ok(descriptor)) => self.mmap_memfd(tid, order, descriptor),
            (MappingCall::MemfdCreate, Err(_)) => self.try_anonymous(tid, order),
            (MappingCall::AnonymousMmap, Ok(address)) => self.open_anonymous(tid, order, address),
            (MappingCall::Mmap { .. } | MappingCall::AnonymousMmap, Err(error)) => {
                self.refuse(order, cannot_share(error));
            }
        }
    }

    fn try_system_v(&mut self, tid: i32, order: SegmentOrder) {
        let segment = if has_other_ipc_namespace(tid) {
            None
        } else if let Some(existing) = &order.existing {
            Some(existing.clone())
        } else {
            SharedSegment::system_v(order.len).ok()
        };
        let Some(segment) = segment else {
            return self.try_memfd(tid, order);
        };
        self.footprints.push(segment.footprint());
        self.shmat(tid, order, segment, 0);
    }

    fn shmat(
        &mut self,
        tid: i32,
        order: SegmentOrder,
        segment: Arc<SharedSegment>,
        handovers: u32,
    ) {
        let flags = if order.is_code() {
            libc::SHM_RDONLY | libc::SHM_EXEC
        } else {
            0
        };
        let args = [
            segment.system_v_id(),
            order.address.unwrap_or(0),
            flags as u64,
        ];
        let call = MappingCall::Shmat { segment, handovers };
        let is_allowed = self.add_mapping_call(tid, &order, call, &args);
        if !is_allowed {
            self.try_memfd(tid, order);
        }
    }

    /// `shmat` gives the same error for an address that is taken as for an id from another
    /// namespace (shmop(2)).
    fn address_is_taken(&self, tid: i32, order: &SegmentOrder) -> bool {
        let Some(start) = order.address else {
            return false;
        };
        let end = start + order.len as u64;
        let maps = self.memory.maps(tid).unwrap_or_default();
        MapsLine::all(&maps).any(|line| line.range.start < end && start < line.range.end)
    }

    fn try_memfd(&mut self, tid: i32, order: SegmentOrder) {
        if order.existing.is_some() {
            return self.refuse(order, forbidden());
        }
        log::debug!("thread {tid} cannot use System V memory, so it tries a memfd");

        // The descriptor must not be left open, and any zero byte will do as the memfd's name.
        if self.filters.allow(libc::SYS_close, &[SOME_DESCRIPTOR])
            && let Ok(empty_name) = self.find_in_code(tid, &[0])
        {
            let args = [empty_name, libc::MFD_CLOEXEC.into()];
            let is_allowed = self.add_mapping_call(tid, &order, MappingCall::MemfdCreate, &args);
            if is_allowed {
                return;
            }
        }
        self.try_anonymous(tid, order);
    }

    fn mmap_memfd(&mut self, tid: i32, order: SegmentOrder, descriptor: u64) {
        match SharedSegment::of_memfd(tid, descriptor, order.len) {
            Ok(segment) => {
                self.footprints.push(segment.footprint());
                let call = MappingCall::Mmap { segment };
                self.mmap(tid, order, call, libc::MAP_SHARED, descriptor);
            }
            Err(_) => self.try_anonymous(tid, order),
        }
        self.add_syscall(tid, libc::SYS_close, &[descriptor]);
    }

    fn try_anonymous(&mut self, tid: i32, order: SegmentOrder) {
        log::debug!("thread {tid} cannot use a memfd, so it tries anonymous memory");
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        self.mmap(tid, order, MappingCall::AnonymousMmap, flags, NO_DESCRIPTOR);
    }

    /// Maps into the tracer the anonymous memory that the process now has at `address`.
    fn open_anonymous(&mut self, tid: i32, order: SegmentOrder, address: u64) {
        match SharedSegment::of_mapping(tid, address, order.len) {
            Ok(segment) => {
                self.footprints.push(segment.footprint());
                self.deliver(tid, order.purpose, segment, address);
            }
            Err(_) => {
                self.unmap(tid, address..address + order.len as u64);
                self.refuse(order, forbidden());
            }
        }
    }

    fn mmap(
        &mut self,
        tid: i32,
        order: SegmentOrder,
        call: MappingCall,
        flags: i32,
        descriptor: u64,
    ) {
        let args = [
            order.address.unwrap_or(0),
            order.len as u64,
            order.protection(),
            flags as u64,
            descriptor,
        ];
        let is_allowed = self.add_mapping_call(tid, &order, call, &args);
        if !is_allowed {
            self.refuse(order, forbidden());
        }
    }

    /// Adds a chore whose result comes to [`go_on_mapping`](Self::go_on_mapping). Returns false if
    /// a seccomp filter forbids it.
    fn add_mapping_call(
        &mut self,
        tid: i32,
        order: &SegmentOrder,
        call: MappingCall,
        args: &[u64],
    ) -> bool {
        let number = match call {
            MappingCall::Shmat { .. } => libc::SYS_shmat,
            MappingCall::MemfdCreate => libc::SYS_memfd_create,
            MappingCall::Mmap { .. } | MappingCall::AnonymousMmap => libc::SYS_mmap,
        };
        let order = order.clone();
        let sequel = ChoreSequel::Map(OrderUnderway { order, call });
        self.add_syscall_with_sequel(tid, number, args, sequel)
    }

    fn deliver(
        &mut self,
        tid: i32,
        purpose: SegmentPurpose,
        segment: Arc<SharedSegment>,
        address: u64,
    ) {
        let view = segment.view(address);
        log::debug!(
            "thread {tid} has mapped {purpose:x?} at {:x?}",
            view.addresses()
        );
        self.segments.push((address, segment));
        self.delivered.push((purpose, Ok(view)));
        if self.locks_future_memory {
            // It must not count against the program's limit.
            self.add_syscall(tid, libc::SYS_munlock, &[address, view.len() as u64]);
        }
        if self.hides_memory_from_children {
            let args = [address, view.len() as u64, libc::MADV_DONTFORK as u64];
            self.add_syscall(tid, libc::SYS_madvise, &args);
        }
    }

    fn refuse(&mut self, order: SegmentOrder, why: Error) {
        self.delivered.push((order.purpose, Err(why)));
    }
}

/// In another namespace, the id of a System V segment means nothing, or another segment.
fn has_other_ipc_namespace(tid: i32) -> bool {
    let Ok(theirs) = fs::read_link(format!("/proc/{tid}/ns/ipc")) else {
        return false;
    };
    fs::read_link("/proc/self/ns/ipc").ok() != Some(theirs)
}

fn forbidden() -> Error {
    untraceable("needs more of lbr's memory, and its sandbox forbids both shmat and a mapped memfd")
        .with_remedy(
            "allow one of them, or run lbr as root if it may call mmap, or use --engine hardware",
        )
}

fn cannot_share(error: io::Error) -> Error {
    // mmap(2): "too much memory has been locked".
    if error.raw_os_error() == Some(libc::EAGAIN) {
        return untraceable("locks all that it maps, and may not lock as much as lbr needs")
            .with_remedy("raise `ulimit -l`, or use --engine hardware");
    }
    untraceable(format_args!("cannot map lbr's memory ({error})"))
        .with_remedy("raise `ulimit -v` or kernel.shmmni, or use --engine hardware")
}
