//! What can be read of a thread at a hit.

use std::sync::Arc;

use crate::engine::Site;
use crate::engine::software::area::ProbeHit;
use crate::engine::software::tracer::space::TracedSpace;
use crate::linux::process::{Registers, Tracee, comm_of};
use crate::model::{HitState, Operand, ThreadId};

/// Where [`ThreadAtHit::own_bytes`] seem to lie. No memory can be at this address.
pub(crate) const OWN_BYTES: u64 = 0x8000 << 48;

pub(crate) struct ThreadAtHit<'a> {
    pub(crate) thread: ThreadId,
    pub(crate) space: &'a TracedSpace,
    pub(crate) args: [u64; 6],
    pub(crate) ret: u64,
    /// On entry.
    pub(crate) sp: u64,
    pub(crate) is_go: bool,
    /// The program's, unless the thread has run on since. Then its memory says nothing either.
    pub(crate) registers: Option<&'a Registers>,
    /// What the tracer has put together for the hit, such as a variable's earlier value.
    pub(crate) own_bytes: &'a [u8],
}

impl<'a> ThreadAtHit<'a> {
    pub(super) fn of_probe(
        thread: ThreadId,
        space: &'a TracedSpace,
        site: &Site,
        hit: &ProbeHit,
        registers: Option<&'a Registers>,
    ) -> Self {
        Self {
            thread,
            space,
            args: hit.args,
            ret: hit.ret,
            sp: hit.sp,
            is_go: site.has_go_registers(),
            registers,
            own_bytes: &[],
        }
    }

    fn vector_register(&self, index: u8) -> Option<u64> {
        const WORDS_IN_EACH: usize = 4;
        self.registers?;
        let state = Tracee(self.thread.tid as i32).x87_state().ok()?;
        let [low, high] = *state
            .xmm_space
            .get(WORDS_IN_EACH * usize::from(index)..)?
            .first_chunk()?;
        Some(u64::from(high) << u32::BITS | u64::from(low))
    }
}

impl HitState for ThreadAtHit<'_> {
    fn operand(&self, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Arg(index) => self.args.get(usize::from(index)).copied(),
            Operand::Ret => Some(self.ret),
            Operand::MoreRet(index) => {
                let Registers {
                    rbx,
                    rcx,
                    rdx,
                    rdi,
                    rsi,
                    ..
                } = *self.registers?;
                let more: &[u64] = if self.is_go {
                    &[rbx, rcx, rdi, rsi]
                } else {
                    &[rdx]
                };
                more.get(usize::from(index)).copied()
            }
            Operand::FloatArg(index) | Operand::FloatRet(index) => self.vector_register(index),
            Operand::Stack => Some(self.sp),
            Operand::Errno => {
                let (data, memory) = (&self.space.data, &self.space.process.memory);
                data.errno_of(memory, self.registers?.fs_base)
            }
            Operand::Pid => Some(self.thread.pid.into()),
            Operand::Tid => Some(self.thread.tid.into()),
        }
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        if let Some(offset) = address.checked_sub(OWN_BYTES) {
            let mut rest = self.own_bytes.get(offset as usize..).unwrap_or_default();
            return std::io::Read::read(&mut rest, buffer).unwrap_or(0);
        }
        match self.registers {
            Some(_) => self.space.process.memory.read(address, buffer),
            None => 0,
        }
    }

    fn comm(&self) -> Option<Arc<str>> {
        comm_of(self.thread.tid as i32)
    }

    fn why_unread(&self) -> &'static str {
        match self.registers {
            Some(_) => "unreadable",
            None => "not read",
        }
    }
}
