//! A process's seccomp filters, which lbr runs on each of its own system calls before it has the
//! process make one.
//!
//! The instructions and the layout of their input are in seccomp(2) and
//! Documentation/networking/filter.rst.

use std::sync::Arc;

use libc::*;

use crate::Result;
use crate::engine::software::tracer::holdup::untraceable;
use crate::linux::process::{ProcStatus, ProcessMemory, Tracee};

/// From include/uapi/linux/audit.h.
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// The offsets of the two halves of `instruction_pointer` in `seccomp_data`.
const INSTRUCTION_POINTER: [u32; 2] = [8, 12];
const LOAD_FROM_DATA: u32 = BPF_LD | BPF_W | BPF_ABS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FilterInstruction {
    code: u32,
    if_true: usize,
    if_false: usize,
    constant: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SeccompFilter(Arc<[FilterInstruction]>);

/// Those of all the process's threads. SeccompFilters that it inherited from lbr are left out: lbr makes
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
        let mut bytes = vec![0; usize::from(len) * size_of::<sock_filter>()];
        let is_whole =
            memory.read(memory.read_word(program.wrapping_add(8)).ok()?, &mut bytes) == bytes.len();
        let parse = |&[code_low, code_high, jt, jf, k @ ..]: &[u8; 8]| sock_filter {
            code: u16::from_ne_bytes([code_low, code_high]),
            jt,
            jf,
            k: u32::from_ne_bytes(k),
        };
        let is_valid = is_whole && (1..=BPF_MAXINSNS).contains(&len.into());
        is_valid.then(|| Self::new(bytes.as_chunks().0.iter().map(parse)))
    }

    /// What keeps a process from being traced under this filter; it completes "a seccomp filter
    /// that ...".
    pub(crate) fn obstacle(&self) -> Option<&'static str> {
        let reads_address = |step: &FilterInstruction| {
            step.code == LOAD_FROM_DATA && INSTRUCTION_POINTER.contains(&step.constant)
        };
        // The pointers only have to look like pointers.
        let unblock_sigtrap = [SIG_UNBLOCK as u64, 1 << 30, 1 << 30, 8, 0, 0];
        if self.0.iter().any(reads_address) {
            Some("judges a call by its address, which translation changes")
        } else if !self.allows(SYS_rt_sigprocmask, unblock_sigtrap) {
            Some("forbids rt_sigprocmask, which translated code needs")
        } else {
            None
        }
    }

    fn allows(&self, number: i64, args: [u64; 6]) -> bool {
        let mut data = vec![number as u32, AUDIT_ARCH_X86_64, 0, 0];
        data.extend(
            args.into_iter()
                .flat_map(|arg| [arg as u32, (arg >> 32) as u32]),
        );
        let action = self
            .run(&data)
            .map(|verdict| verdict & SECCOMP_RET_ACTION_FULL);
        matches!(action, Some(SECCOMP_RET_ALLOW | SECCOMP_RET_LOG))
    }

    /// `None` for a program that is not valid. Jumps only go forward, so it ends.
    fn run(&self, data: &[u32]) -> Option<u32> {
        const CLASS: u32 = 0x07;
        const OPERATION: u32 = 0xf0;
        const MODE: u32 = 0xe0;
        const RETURNS_A: u32 = 0x10;
        const COPIES_X_TO_A: u32 = 0x80;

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
                BPF_ABS => data.get(constant as usize / 4).copied(),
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
                    next += if compare(code & OPERATION, a, operand)? {
                        if_true
                    } else {
                        if_false
                    }
                }
                BPF_RET => return Some(if code & RETURNS_A != 0 { a } else { constant }),
                _ if code & COPIES_X_TO_A != 0 => a = x,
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

    pub(crate) fn allow(&self, number: i64, args: [u64; 6]) -> bool {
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
        if count == 0 || count <= seen + count_filters(&ProcStatus::of(std::process::id() as i32)) {
            return Ok(());
        }
        for index in 0..count {
            let filter = SeccompFilter::new(tracee.seccomp_filter(index).map_err(|_| {
                untraceable("has a seccomp filter that lbr may not read").with_remedy(
                    "run lbr as root and outside any sandbox, or start the program under lbr",
                )
            })?);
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
        let is_prctl = number == SYS_prctl && first as i32 == PR_SET_SECCOMP;
        let is_seccomp = number == SYS_seccomp;
        if (is_prctl && second == u64::from(SECCOMP_MODE_STRICT))
            || (is_seccomp && first as u32 == SECCOMP_SET_MODE_STRICT && second == 0)
        {
            return Some(Self::Strict);
        }
        let is_filter = (is_prctl && second == u64::from(SECCOMP_MODE_FILTER))
            || (is_seccomp && first as u32 == SECCOMP_SET_MODE_FILTER);
        is_filter.then_some(Self::Filter(third))
    }
}
