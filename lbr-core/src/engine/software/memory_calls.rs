//! System calls that can take code away, which both hosts must see.

use std::ops::Range;

use super::pages::PAGE;

/// The addresses whose content or permissions a call may change.
#[derive(Debug, Clone, Copy)]
pub(super) struct ChangedMemory([(u64, u64); 2]);

impl ChangedMemory {
    pub(super) const CALLS: [i64; 5] = [
        libc::SYS_mmap,
        libc::SYS_munmap,
        libc::SYS_mprotect,
        libc::SYS_pkey_mprotect,
        libc::SYS_mremap,
    ];
    pub(super) fn by(number: i64, [address, len, third, flags, fifth, _]: [u64; 6]) -> Self {
        const NOTHING: (u64, u64) = (0, 0);
        let has = |flag: i32| flags & flag as u64 != 0;
        Self(match number {
            libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
                [(address, len), NOTHING]
            }
            libc::SYS_mmap if has(libc::MAP_FIXED) => [(address, len), NOTHING],
            libc::SYS_mremap => [
                (address, len),
                if has(libc::MREMAP_FIXED) {
                    (fifth, third)
                } else {
                    NOTHING
                },
            ],
            _ => [NOTHING; 2],
        })
    }

    /// The same, and the addresses that the call wants only if they are free.
    pub(super) fn wanted_by(number: i64, mut args: [u64; 6]) -> Self {
        if number == libc::SYS_mmap && args[3] & libc::MAP_FIXED_NOREPLACE as u64 != 0 {
            args[3] |= libc::MAP_FIXED as u64;
        }
        Self::by(number, args)
    }

    /// Leaves out what the kernel will refuse as invalid.
    pub(super) fn ranges(self) -> impl Iterator<Item = Range<u64>> {
        let valid = self
            .0
            .into_iter()
            .filter(|&(start, len)| len != 0 && start % PAGE as u64 == 0);
        let ranges = valid.filter_map(|(start, len)| {
            Some(start..start.checked_add(len.checked_next_multiple_of(PAGE as u64)?)?)
        });
        ranges.filter(|range| range.end <= 1 << 56)
    }
}

/// Whether the low byte of `open`'s flags lets a process write to a file that exists already.
pub(super) fn may_rewrite_file(flags: u8) -> bool {
    let flags = i32::from(flags);
    flags & libc::O_ACCMODE != libc::O_RDONLY && flags & libc::O_EXCL == 0
}

/// Whether this first argument of `arch_prctl` sets or gets the base of `gs`.
pub(super) fn is_about_gs(code: u64) -> bool {
    matches!(code as i32, ARCH_SET_GS | ARCH_GET_GS)
}

pub(super) const ARCH_SET_GS: i32 = 0x1001;
pub(super) const ARCH_GET_GS: i32 = 0x1004;
