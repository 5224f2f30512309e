//! Getting shared memory into a process, by whichever way its sandbox leaves open.
//!
//! ```text
//!   shmat
//!     | closed or refused
//!   memfd_create --> mmap --> close
//!     | closed or refused
//!   anonymous mmap, which only root can open from outside
//! ```

use std::io;
use std::sync::Arc;

use super::segment::SharedSegment;
use super::{ChoreSequel, TracedProcess};
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::tracer::holdup::{Attempt, untraceable};
use crate::linux::process::MapsLine;
use crate::{Error, Result};

/// Another process's thread may take a segment's ownership back before this one has attached it.
const MOST_HANDOVERS: u32 = 4;

/// What a segment is for. A thread asks again for the same purpose until it has been delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SegmentPurpose {
    Routines,
    Tables,
    HitCounter,
    Threads,
    Arena { near: u64 },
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
        (libc::PROT_READ
            | if self.is_code() {
                libc::PROT_EXEC
            } else {
                libc::PROT_WRITE
            }) as u64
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
pub(crate) struct OrderUnderway {
    order: SegmentOrder,
    call: MappingCall,
}

enum MappingCall {
    Shmat {
        segment: Arc<SharedSegment>,
        handovers: u32,
    },
    MemfdCreate,
    Mmap {
        segment: Arc<SharedSegment>,
    },
    AnonymousMmap,
}

impl TracedProcess {
    /// The segment for `purpose`, which is ordered if it has not been delivered yet.
    pub(crate) fn segment_for(
        &mut self,
        tid: i32,
        purpose: SegmentPurpose,
        order: impl Fn(&Self) -> io::Result<SegmentOrder>,
    ) -> Attempt<Result<SharedMemory>> {
        loop {
            self.finish_chores(tid)?;
            if let Some((_, delivery)) = self
                .delivered
                .iter()
                .find(|(delivered, _)| *delivered == purpose)
            {
                return Ok(delivery.clone());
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
        self.delivered
            .retain(|(delivered, _)| *delivered != purpose);
        Ok(delivery?)
    }

    pub(crate) fn go_on_mapping(
        &mut self,
        tid: i32,
        OrderUnderway { order, call }: OrderUnderway,
        result: io::Result<u64>,
    ) {
        let errno = result.as_ref().err().and_then(io::Error::raw_os_error);
        match (call, result) {
            (MappingCall::Shmat { segment, .. } | MappingCall::Mmap { segment }, Ok(address)) => {
                self.deliver(tid, order.purpose, segment, address);
            }
            (MappingCall::Shmat { segment, handovers }, Err(_)) => match errno {
                Some(libc::EINVAL) if order.address.is_some() && !is_free(self, tid, &order) => {
                    self.shmat(
                        tid,
                        SegmentOrder {
                            address: None,
                            ..order
                        },
                        segment,
                        handovers,
                    );
                }
                Some(libc::EACCES) if handovers < MOST_HANDOVERS => {
                    segment.hand_to_owner_of(tid);
                    self.shmat(tid, order, segment, handovers + 1);
                }
                _ => self.try_memfd(tid, order),
            },
            (MappingCall::MemfdCreate, Ok(descriptor)) => self.mmap_memfd(tid, order, descriptor),
            (MappingCall::MemfdCreate, Err(_)) => self.try_anonymous(tid, order),
            (MappingCall::AnonymousMmap, Ok(address)) => {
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
            (MappingCall::Mmap { .. } | MappingCall::AnonymousMmap, Err(error)) => {
                self.refuse(order, cannot_share(error))
            }
        }
    }

    fn try_system_v(&mut self, tid: i32, order: SegmentOrder) {
        let namespace =
            |process: String| std::fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
        let is_apart = namespace(tid.to_string())
            .is_some_and(|theirs| Some(theirs) != namespace("self".into()));
        let segment = match &order.existing {
            _ if is_apart => None,
            Some(existing) => Some(existing.clone()),
            None => SharedSegment::system_v(order.len).ok(),
        };
        match segment {
            Some(segment) => {
                self.footprints.push(segment.footprint());
                self.shmat(tid, order, segment, 0);
            }
            None => self.try_memfd(tid, order),
        }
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
        let mapper = OrderUnderway {
            order: order.clone(),
            call: MappingCall::Shmat { segment, handovers },
        };
        if !self.add_syscall(tid, libc::SYS_shmat, &args, ChoreSequel::Map(mapper)) {
            self.try_memfd(tid, order);
        }
    }

    fn try_memfd(&mut self, tid: i32, order: SegmentOrder) {
        if order.existing.is_some() {
            return self.refuse(order, forbidden());
        }
        // The descriptor must not be left open.
        let may_close = self
            .filters
            .allow(libc::SYS_close, [u64::from(u16::MAX), 0, 0, 0, 0, 0]);
        let mapper = OrderUnderway {
            order: order.clone(),
            call: MappingCall::MemfdCreate,
        };
        let is_begun = may_close
            && self.find_in_code(tid, &[0]).is_ok_and(|empty_name| {
                let args = [empty_name, libc::MFD_CLOEXEC.into()];
                self.add_syscall(tid, libc::SYS_memfd_create, &args, ChoreSequel::Map(mapper))
            });
        if !is_begun {
            self.try_anonymous(tid, order);
        }
    }

    fn mmap_memfd(&mut self, tid: i32, order: SegmentOrder, descriptor: u64) {
        match SharedSegment::of_memfd(tid, descriptor, order.len) {
            Ok(segment) => {
                self.footprints.push(segment.footprint());
                self.mmap(
                    tid,
                    OrderUnderway {
                        order,
                        call: MappingCall::Mmap { segment },
                    },
                    libc::MAP_SHARED,
                    descriptor,
                );
            }
            Err(_) => self.try_anonymous(tid, order),
        }
        self.add_syscall(tid, libc::SYS_close, &[descriptor], ChoreSequel::Nothing);
    }

    fn try_anonymous(&mut self, tid: i32, order: SegmentOrder) {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        self.mmap(
            tid,
            OrderUnderway {
                order,
                call: MappingCall::AnonymousMmap,
            },
            flags,
            u64::MAX,
        );
    }

    fn mmap(&mut self, tid: i32, mapper: OrderUnderway, flags: i32, descriptor: u64) {
        let order = mapper.order.clone();
        let args = [
            order.address.unwrap_or(0),
            order.len as u64,
            order.protection(),
            flags as u64,
            descriptor,
        ];
        if !self.add_syscall(tid, libc::SYS_mmap, &args, ChoreSequel::Map(mapper)) {
            self.refuse(order, forbidden());
        }
    }

    fn deliver(
        &mut self,
        tid: i32,
        purpose: SegmentPurpose,
        segment: Arc<SharedSegment>,
        address: u64,
    ) {
        let view = segment.view(address);
        self.segments.push((address, segment));
        self.delivered.push((purpose, Ok(view)));
        if self.locks_future_memory {
            self.add_syscall(
                tid,
                libc::SYS_munlock,
                &[address, view.len() as u64],
                ChoreSequel::Nothing,
            );
        }
    }

    fn refuse(&mut self, order: SegmentOrder, why: Error) {
        self.delivered.push((order.purpose, Err(why)));
    }
}

/// `shmat` gives the same error for an address that is taken as for an id from another namespace.
fn is_free(process: &TracedProcess, tid: i32, order: &SegmentOrder) -> bool {
    let start = order.address.unwrap_or(0);
    let maps = process.memory.maps(tid).unwrap_or_default();
    MapsLine::all(&maps)
        .all(|line| line.range.end <= start || start + order.len as u64 <= line.range.start)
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
