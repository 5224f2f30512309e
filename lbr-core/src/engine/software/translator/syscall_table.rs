//! The table that says which system calls translated code shows to the host.
//!
//! It takes two steps, both without the flags:
//!
//! ```text
//! rule    = rules[low 16 bits of the call's number]
//! is_seen = verdicts[rule * 256 + low byte of the third argument]
//! ```

use crate::engine::software::memory_calls::may_rewrite_file;
use crate::engine::software::pages::PAGE;
use crate::engine::software::shared::SharedMemory;

const NUMBERS: usize = 1 << 16;

// The rules. New memory is zero, so that is the default.
const NEVER: u8 = 0;
const ALWAYS: u8 = 1;
const WHEN_OPENING_FOR_WRITING: u8 = 2;
const WHEN_SENDING_SIGTRAP: u8 = 3;

pub(super) struct SyscallWatchTable {
    rules: SharedMemory,
    verdicts: SharedMemory,
}

impl SyscallWatchTable {
    pub(super) const BYTES: usize = NUMBERS + PAGE;

    pub(super) fn new(mut memory: SharedMemory, watched: &[i64]) -> Self {
        let table = Self {
            rules: memory.take(NUMBERS),
            verdicts: memory.take(PAGE),
        };
        for &number in watched {
            table.watch(number);
        }

        for argument in 0..=u8::MAX {
            let verdicts = [
                (NEVER, false),
                (ALWAYS, true),
                (WHEN_OPENING_FOR_WRITING, may_rewrite_file(argument)),
                (WHEN_SENDING_SIGTRAP, i32::from(argument) == libc::SIGTRAP),
            ];
            for (rule, is_seen) in verdicts {
                let index = u16::from_be_bytes([rule, argument]);
                table.verdicts.write(index.into(), &[is_seen.into()]);
            }
        }
        table
    }

    pub(super) fn watch_by_third_argument(&self) {
        self.set_rule(libc::SYS_openat, WHEN_OPENING_FOR_WRITING);
        self.set_rule(libc::SYS_tgkill, WHEN_SENDING_SIGTRAP);
        self.set_rule(libc::SYS_rt_tgsigqueueinfo, WHEN_SENDING_SIGTRAP);
    }

    pub(super) fn watch(&self, number: i64) {
        self.set_rule(number, ALWAYS);
    }

    pub(super) fn watch_all(&self) {
        self.rules.write(0, &[ALWAYS; NUMBERS]);
    }

    fn set_rule(&self, number: i64, rule: u8) {
        self.rules.write(number as usize, &[rule]);
    }

    pub(super) fn rules_address(&self) -> u32 {
        self.rules.address() as u32
    }

    pub(super) fn verdicts_address(&self) -> u32 {
        self.verdicts.address() as u32
    }
}
