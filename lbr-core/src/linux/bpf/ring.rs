//! Reading a BPF ring buffer.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use super::sys::BpfMap;
use crate::linux::PAGE;

/// Set in a record's length while it is being written: `BPF_RINGBUF_BUSY_BIT` in
/// include/uapi/linux/bpf.h.
const BUSY: u32 = 1 << 31;
/// `BPF_RINGBUF_HDR_SZ`. Records are also aligned to it.
const HEADER: usize = 8;

/// The reading end of a BPF ring buffer.
#[derive(Debug)]
pub(crate) struct BpfRing {
    /// Starts with our position.
    consumer: MmapRaw,
    /// A page that starts with the kernel's position, then the data twice over, so that no record
    /// wraps.
    producer: MmapRaw,
    size: usize,
}

impl BpfRing {
    pub(crate) fn map(map: &BpfMap, size: usize) -> io::Result<Self> {
        let consumer = MmapOptions::new().len(PAGE).map_raw(map.as_raw_fd())?;
        let producer = MmapOptions::new()
            .offset(PAGE as u64)
            .len(PAGE + 2 * size)
            .map_raw_read_only(map.as_raw_fd())?;
        Ok(Self {
            consumer,
            producer,
            size,
        })
    }

    /// Passes each record that was begun before this call to `take`, in order.
    pub fn drain<E>(&mut self, mut take: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        // SAFETY: each mapping starts with an aligned position, which the kernel accesses
        // atomically.
        let (ours, theirs) = unsafe {
            (
                &*self.consumer.as_ptr().cast::<AtomicU64>(),
                &*self.producer.as_ptr().cast::<AtomicU64>(),
            )
        };
        let mut position = ours.load(Ordering::Relaxed);
        let end = theirs.load(Ordering::Acquire);

        while position < end {
            let start = self
                .producer
                .as_ptr()
                .wrapping_add(PAGE + position as usize % self.size);
            // SAFETY: a record starts with its aligned length, which the kernel accesses
            // atomically.
            let length = unsafe { &*start.cast::<AtomicU32>() }.load(Ordering::Acquire);
            if length & BUSY != 0 {
                // A program that is still writing will be done in microseconds, and what follows
                // may be needed now.
                std::thread::yield_now();
                continue;
            }

            // SAFETY: the record is complete, and the kernel leaves it alone until our position
            // moves past it.
            let record = unsafe { std::slice::from_raw_parts(start.add(HEADER), length as usize) };
            let result = take(record);
            position += (HEADER + record.len()).next_multiple_of(HEADER) as u64;
            ours.store(position, Ordering::Release);
            result?;
        }
        Ok(())
    }
}
