//! System calls that both hosts must see, because they can take code or `gs` away.

use std::ops::Range;

use super::pages::PAGE;

/// No program has an address from here on, even with five levels of page tables
/// (`__VIRTUAL_MASK_SHIFT` in arch/x86/include/asm/page_64_types.h).
const USER_SPACE_END: u64 = 1 << 56;

/// The addresses whose content or permissions a call may change, as two starts and lengths.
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

    /// What the call `number` may change, with these arguments.
    pub(super) fn by(number: i64, args: [u64; 6]) -> Self {
        const NOTHING: (u64, u64) = (0, 0);
        // Only `mremap` has a new length and address. It and `mmap` have their flags fourth.
        let [address, len, new_len, flags, new_address, _] = args;
        let has = |flag: i32| flags & flag as u64 != 0;

        let named = (address, len);
        Self(match number {
            libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_pkey_mprotect => [named, NOTHING],
            libc::SYS_mmap if has(libc::MAP_FIXED) => [named, NOTHING],
            libc::SYS_mremap if has(libc::MREMAP_FIXED) => [named, (new_address, new_len)],
            libc::SYS_mremap => [named, NOTHING],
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
        self.0
            .into_iter()
            .filter_map(|(start, len)| valid_pages(start, len))
    }
}

fn valid_pages(start: u64, len: u64) -> Option<Range<u64>> {
    let page = PAGE as u64;
    if len == 0 || !start.is_multiple_of(page) {
        return None;
    }
    let end = start.checked_add(len.checked_next_multiple_of(page)?)?;
    (end <= USER_SPACE_END).then_some(start..end)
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

// From asm/prctl.h.
pub(super) const ARCH_SET_GS: i32 = 0x1001;
pub(super) const ARCH_GET_GS: i32 = 0x1004;
