//! The two functions between which a closure runs. They are generated, so that they can switch an
//! event on and off without a branch of their own.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;

use iced_x86::IcedError;
use iced_x86::code_asm::{CodeAssembler, dword_ptr, eax, ecx, edi, edx, esi, rcx};
use memmap2::{Mmap, MmapMut};

use super::ThreadSampler;
use crate::engine::in_process::MarkerFn;
use crate::model::{Address, Branch};
use crate::{Error, Result};

/// Where the stop marker starts in [`MarkerCode`]. The start marker is at 0.
const STOP_OFFSET: usize = 256;

/// The executable memory that holds both markers.
pub(super) struct MarkerCode(Mmap);

/// Emits all of a marker but its `ret`.
pub(super) type MarkerBody<'a> = &'a dyn Fn(&mut CodeAssembler) -> Result<(), IcedError>;

/// The part of a branch stack that lies between the markers.
pub(crate) struct MarkedBranches {
    /// Oldest first.
    pub branches: Vec<Branch>,
    /// The first of them is the return from the start marker.
    pub has_start: bool,
    /// The last of them is the call of the stop marker.
    pub has_stop: bool,
}

impl MarkerCode {
    pub fn new(start: MarkerBody<'_>, stop: MarkerBody<'_>) -> Result<Self> {
        Self::map(start, stop).map_err(|error| Error::io("map the capture's own code", error))
    }

    fn map(start: MarkerBody<'_>, stop: MarkerBody<'_>) -> io::Result<Self> {
        let start = assemble(start).map_err(io::Error::other)?;
        let stop = assemble(stop).map_err(io::Error::other)?;

        let mut memory = MmapMut::map_anon(STOP_OFFSET + stop.len())?;
        memory[..STOP_OFFSET][..start.len()].copy_from_slice(&start);
        memory[STOP_OFFSET..].copy_from_slice(&stop);
        Ok(Self(memory.make_exec()?))
    }

    /// The start marker and the stop marker. They may be called for as long as `self` lives.
    pub fn functions(&self) -> (MarkerFn, MarkerFn) {
        // SAFETY: code that keeps to the C calling convention starts at both offsets.
        let function = |offset: usize| unsafe {
            std::mem::transmute::<*const u8, MarkerFn>(self.0[offset..].as_ptr())
        };
        (function(0), function(STOP_OFFSET))
    }

    fn offset_of(&self, address: Address) -> Option<usize> {
        (u64::from(address) as usize)
            .checked_sub(self.0.as_ptr() as usize)
            .filter(|&offset| offset < self.0.len())
    }

    /// What `branches` hold of the latest run. Older ones are of earlier runs, or of what came
    /// between.
    pub fn between(&self, branches: &[Branch]) -> MarkedBranches {
        let leaves_start = |branch: &Branch| {
            self.offset_of(branch.from)
                .is_some_and(|offset| offset < STOP_OFFSET)
        };
        let enters_stop = |branch: &Branch| {
            self.offset_of(branch.to) == Some(STOP_OFFSET) && self.offset_of(branch.from).is_none()
        };
        let enters_start = |branch: &Branch| self.offset_of(branch.to) == Some(0);
        let enters_a_marker = |branch: &Branch| self.offset_of(branch.to).is_some();

        let start = branches
            .iter()
            .rposition(|branch| leaves_start(branch) || enters_start(branch));
        let run = &branches[start.unwrap_or(0)..];
        let stop = run.iter().position(enters_stop);
        let length = match stop {
            Some(stop) => stop + 1,
            // The sample fell before the run began, or after the stop marker's own branches had
            // filled the stack.
            None if run.last().is_some_and(enters_a_marker) => 0,
            None => run.len(),
        };
        MarkedBranches {
            branches: run[..length].to_vec(),
            has_start: run.first().is_some_and(leaves_start),
            has_stop: stop.is_some(),
        }
    }
}

fn assemble(body: MarkerBody<'_>) -> Result<Vec<u8>, IcedError> {
    let mut asm = CodeAssembler::new(64)?;
    body(&mut asm)?;
    asm.ret()?;
    asm.assemble(0)
}

/// Emits `ioctl(event, request, argument)` for each sampler.
pub(super) fn ioctls(
    asm: &mut CodeAssembler,
    samplers: &[ThreadSampler],
    request: u32,
    argument: u32,
) -> Result<(), IcedError> {
    for sampler in samplers {
        asm.mov(eax, libc::SYS_ioctl as u32)?;
        asm.mov(edi, sampler.event.as_raw_fd())?;
        asm.mov(esi, request)?;
        asm.mov(edx, argument)?;
        asm.syscall()?;
    }
    Ok(())
}

/// Emits a loop that makes as many trips as `trips` holds when it runs.
pub(super) fn spin(asm: &mut CodeAssembler, trips: &AtomicU32) -> Result<(), IcedError> {
    let mut again = asm.create_label();
    asm.mov(rcx, trips.as_ptr().expose_provenance() as u64)?;
    asm.mov(ecx, dword_ptr(rcx))?;
    asm.set_label(&mut again)?;
    asm.dec(ecx)?;
    asm.jnz(again)
}
