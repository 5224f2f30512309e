//! A process's seccomp filters, which lbr runs on each of its own system calls before it has the
//! process make one.
//!
//! The instructions and the layout of their input are in seccomp(2) and
//! Documentation/networking/filter.rst.

use std::mem::offset_of;
use std::sync::Arc;

use libc::*;

use crate::Result;
use crate::engine::software::remote::abi::{AUDIT_ARCH_X86_64, SIGSET_BYTES, all_arguments};
use crate::engine::software::remote::holdup::untraceable;
use crate::linux::process::{ProcStatus, ProcessMemory, Tracee};

/// The offsets of the two halves of `instruction_pointer` in `seccomp_data`.
const INSTRUCTION_POINTER: [u32; 2] = [8, 12];
const LOAD_FROM_DATA: u32 = BPF_LD | BPF_W | BPF_ABS;
/// The fields of an instruction's code, from include/uapi/linux/bpf_common.h.
const CLASS: u32 = 0x07;
const OPERATION: u32 = 0xf0;
const MODE: u32 = 0xe0;

/// Stands for any pointer, when a filter is asked about a call that is yet to be made.
pub(crate) const SOME_ADDRESS: u64 = 1 << 30;

/// A `sock_filter`, with wider fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FilterInstruction {
    code: u32,
    if_true: usize,
    if_false: usize,
    constant: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SeccompFilter(Arc<[FilterInstruction]>);

/// The filters of all a process's threads. Those that it inherited from lbr are left out: lbr makes
/// the same calls.
#[derive(Debug, Clone, Default)]
pub(crate) struct SeccompFilters(Vec<SeccompFilter>);

impl SeccompFilter {
    fn new(instructions: impl IntoIterator<Item = sock_filter>) -> Self {
        let widen = |sock_filter { code, jt, jf, k }| FilterInstruction {
            code: code.into(),
            if_true: jt.into(),
            if_false: jf.into(),
            constant: k,
        };
        Self(instructions.into_iter().map(widen).collect())
    }

    /// The filter that a `sock_fprog` describes, unless the kernel would refuse to read it too.
    pub(crate) fn read(memory: &ProcessMemory, program: u64) -> Option<Self> {
        let len = memory.read_word(program).ok()? as u16;
        let pointer = program.wrapping_add(offset_of!(sock_fprog, filter) as u64);
        let start = memory.read_word(pointer).ok()?;

        let mut bytes = vec![0; usize::from(len) * size_of::<sock_filter>()];
        let is_whole = memory.read(start, &mut bytes) == bytes.len();
        if !is_whole || !(1..=BPF_MAXINSNS).contains(&len.into()) {
            return None;
        }

        let parse = |&[code_low, code_high, jt, jf, k @ ..]: &[u8; 8]| sock_filter {
            code: u16::from_ne_bytes([code_low, code_high]),
            jt,
            jf,
            k: u32::from_ne_bytes(k),
        };
        Some(Self::new(bytes.as_chunks().0.iter().map(parse)))
    }

    /// What keeps a process from being traced under this filter; it completes "a seccomp filter
    /// that ...".
    pub(crate) fn obstacle(&self) -> Option<&'static str> {
        let reads_address = |step: &FilterInstruction| {
            step.code == LOAD_FROM_DATA && INSTRUCTION_POINTER.contains(&step.constant)
        };
        let unblock_sigtrap = [SIG_UNBLOCK as u64, SOME_ADDRESS, SOME_ADDRESS, SIGSET_BYTES];
        if self.0.iter().any(reads_address) {
            Some("judges a call by its address, which translation changes")
        } else if !self.allows(SYS_rt_sigprocmask, &unblock_sigtrap) {
            Some("forbids rt_sigprocmask, which translated code needs")
        } else {
            None
        }
    }

    fn allows(&self, number: i64, args: &[u64]) -> bool {
        // A `seccomp_data` in words of 32 bits, with 0 for the instruction pointer.
        let mut data = vec![number as u32, AUDIT_ARCH_X86_64, 0, 0];
        for arg in all_arguments(args) {
            data.extend([arg as u32, (arg >> u32::BITS) as u32]);
        }

        let Some(verdict) = self.run(&data) else {
            return false;
        };
        matches!(
            verdict & SECCOMP_RET_ACTION_FULL,
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG
        )
    }

    /// The filter's verdict, or `None` if it is not valid. Jumps only go forward, so it ends.
    fn run(&self, data: &[u32]) -> Option<u32> {
        let (mut a, mut x, mut scratch) = (0, 0, [0; BPF_MEMWORDS as usize]);
        let mut next = 0;
        loop {
            let FilterInstruction {
                code,
                if_true,
                if_false,
                constant,
            } = *self.0.get(next)?;
            next += 1;

            let operand = if code & BPF_X != 0 { x } else { constant };
            let loaded = || match code & MODE {
                BPF_IMM => Some(constant),
                BPF_ABS => data.get(constant as usize / size_of::<u32>()).copied(),
                BPF_MEM => scratch.get(constant as usize).copied(),
                BPF_LEN => Some(size_of_val(data) as u32),
                _ => None,
            };

            match code & CLASS {
                BPF_LD => a = loaded()?,
                BPF_LDX => x = loaded()?,
                BPF_ST => *scratch.get_mut(constant as usize)? = a,
                BPF_STX => *scratch.get_mut(constant as usize)? = x,
                BPF_ALU => a = calculate(code & OPERATION, a, operand)?,
                BPF_JMP if code & OPERATION == BPF_JA => next += constant as usize,
                BPF_JMP => {
                    let holds = compare(code & OPERATION, a, operand)?;
                    next += if holds { if_true } else { if_false };
                }
                BPF_RET => return Some(if code & BPF_A != 0 { a } else { constant }),
                // Only `BPF_MISC` is left, which copies one register to the other.
                _ if code & BPF_TXA != 0 => a = x,
                _ => x = a,
            }
        }
    }
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    Some(match operation {
        BPF_ADD => left.wrapping_add(right),
        BPF_SUB => left.wrapping_sub(right),
        BPF_MUL => left.wrapping_mul(right),
        BPF_DIV => left.checked_div(right)?,
        BPF_OR => left | right,
        BPF_AND => left & right,
        BPF_XOR => left ^ right,
        BPF_LSH => left.wrapping_shl(right),
        BPF_RSH => left.wrapping_shr(right),
        BPF_NEG => left.wrapping_neg(),
        _ => return None,
    })
}

fn compare(test: u32, left: u32, right: u32) -> Option<bool> {
    Some(match test {
        BPF_JEQ => left == right,
        BPF_JGT => left > right,
        BPF_JGE => left >= right,
        BPF_JSET => left & right != 0,
        _ => return None,
    })
}

impl SeccompFilters {
    pub(crate) fn add(&mut self, filter: SeccompFilter) {
        self.0.push(filter);
    }

    /// Whether all of them let this call through. Arguments that are left out are 0.
    pub(crate) fn allow(&self, number: i64, args: &[u64]) -> bool {
        self.0.iter().all(|filter| filter.allows(number, args))
    }

    /// Adds the filters that a thread got while lbr was not watching, beyond the `seen` that it was
    /// seen to get.
    pub(crate) fn learn(&mut self, tracee: Tracee, seen: usize) -> Result<()> {
        let status = ProcStatus::of(tracee.0);
        if status.number("Seccomp") == Some(SECCOMP_MODE_STRICT as i32) {
            return Err(untraceable("runs in seccomp's strict mode"));
        }

        let count = count_filters(&status);
        if count == 0 {
            return Ok(());
        }
        let inherited = count_filters(&ProcStatus::of(std::process::id() as i32));
        if count <= seen + inherited {
            return Ok(());
        }

        for index in 0..count {
            let Ok(instructions) = tracee.seccomp_filter(index) else {
                let remedy =
                    "run lbr as root and outside any sandbox, or start the program under lbr";
                return Err(
                    untraceable("has a seccomp filter that lbr may not read").with_remedy(remedy)
                );
            };
            let filter = SeccompFilter::new(instructions);
            if let Some(obstacle) = filter.obstacle() {
                return Err(untraceable(format_args!(
                    "has a seccomp filter that {obstacle}"
                )));
            }
            if !self.0.contains(&filter) {
                self.add(filter);
            }
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// Before Linux 5.9, the status only says whether there are any.
fn count_filters(status: &ProcStatus) -> usize {
    let has_any = status.number("Seccomp") == Some(SECCOMP_MODE_FILTER as i32);
    status
        .number("Seccomp_filters")
        .map_or(usize::from(has_any), |count| count as usize)
}

/// What a call of `seccomp` or `prctl` asks for.
pub(crate) enum SeccompRequest {
    Strict,
    /// The filter that the `sock_fprog` at this address describes.
    Filter(u64),
}

impl SeccompRequest {
    pub(crate) fn of(number: i64, [first, second, third, ..]: [u64; 6]) -> Option<Self> {
        if number == SYS_prctl && first as i32 == PR_SET_SECCOMP {
            return match u32::try_from(second) {
                Ok(SECCOMP_MODE_STRICT) => Some(Self::Strict),
                Ok(SECCOMP_MODE_FILTER) => Some(Self::Filter(third)),
                _ => None,
            };
        }
        if number != SYS_seccomp {
            return None;
        }
        match first as u32 {
            // Strict mode takes no flags, and the call fails if it is given any.
            SECCOMP_SET_MODE_STRICT if second == 0 => Some(Self::Strict),
            SECCOMP_SET_MODE_FILTER => Some(Self::Filter(third)),
            _ => None,
        }
    }
}
