//! Checking that code which can change, such as a JIT's, is still what was translated.
//!
//! For each piece of up to eight bytes, and without the flags:
//!
//! ```text
//!         mov   rcx, [address]
//!         mov   r10, -expected
//!         lea   rcx, [rcx+r10]
//!         jrcxz same
//!         jmp   stale
//! same:
//! ```

use std::ops::Range;

use super::UnitEmitter;
use crate::engine::software::translator::decode::DecodedInstruction;
use crate::engine::software::translator::exit::ExitReason;
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::opcodes as op;
use crate::engine::software::translator::x86::{DISP32_BYTES, R10, RCX};

const WORD_BYTES: u64 = 8;

impl UnitEmitter<'_> {
    /// Whether this unit's code can change without the host knowing.
    pub(super) fn is_verified(&self) -> bool {
        self.region.mutable || self.options.verifies_all_code
    }

    /// Checks the instructions of `run` from this index on. Returns the address at which the next
    /// check must start.
    pub(super) fn verify(&mut self, run: &[DecodedInstruction], index: usize) -> u64 {
        let end = self.end_of_check(&run[index..]);
        // Whole words take fewer pieces.
        let words = self.at.pc / WORD_BYTES * WORD_BYTES..end.next_multiple_of(WORD_BYTES);
        if self.region.mutable {
            // What lies beside a run may be data, which changes all the time.
            let (first, last) = (run[0].pc, run[run.len() - 1].next());
            let unit = self.mutable_units.current();
            self.compare(
                words.start.max(first)..words.end.min(last),
                ExitReason::Stale { unit },
            );
        } else {
            self.compare(words, ExitReason::Replaced);
        }
        end
    }

    /// A check goes up to the next block, which has its own. In mutable code it also ends with the
    /// first store, which may rewrite what follows.
    fn end_of_check(&self, run: &[DecodedInstruction]) -> u64 {
        let is_last = |instruction: &&DecodedInstruction| {
            (self.region.mutable && instruction.may_write_memory)
                || self.unit.is_label(instruction.next())
        };
        let last = run.iter().find(is_last).or(run.last());
        last.expect("a run has an instruction").next()
    }

    fn compare(&mut self, Range { start, end }: Range<u64>, if_changed: ExitReason) {
        self.mark(MarkKind::Before);
        self.arena.code.spill(RCX);
        self.arena.code.spill(R10);
        let borrowing = self.at.state.borrowing(RCX).borrowing(R10);
        self.mark_as(MarkKind::Before, borrowing);

        let at = self.at.with_state(borrowing);
        let stale = self.arena.add_exit(if_changed, at);
        let mut address = start;
        while address < end {
            // Loads are aligned, because the program may have set the alignment-check flag.
            let fits = |width: &u64| address.is_multiple_of(*width) && address + width <= end;
            let width = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
            self.compare_piece(address, width, stale);
            address += width;
        }

        self.arena.code.reload(RCX);
        self.arena.code.reload(R10);
    }

    fn compare_piece(&mut self, address: u64, width: u64, stale: u64) {
        let mut expected = [0; 8];
        expected[..width as usize].copy_from_slice(self.unit.bytes(address..address + width));

        let code = &mut self.arena.code;
        let (near_load, far_load): (&[u8], &[u8]) = match width {
            8 => (&op::LOAD_RCX_8_RIP_RELATIVE, &op::LOAD_RCX_8_FROM_R10),
            4 => (&op::LOAD_RCX_4_RIP_RELATIVE, &op::LOAD_RCX_4_FROM_R10),
            2 => (&op::LOAD_RCX_2_RIP_RELATIVE, &op::LOAD_RCX_2_FROM_R10),
            _ => (&op::LOAD_RCX_1_RIP_RELATIVE, &op::LOAD_RCX_1_FROM_R10),
        };
        if let Some(near) = code.displacement(near_load.len() + DISP32_BYTES, address) {
            code.put_with(near_load, near as u32);
        } else {
            code.load_constant(R10, address);
            code.put(far_load);
        }
        code.load_constant(R10, u64::from_le_bytes(expected).wrapping_neg());
        code.put(&op::ADD_R10_TO_RCX);
        code.put(&[op::JRCXZ, op::JMP_BYTES]);
        code.jump(stale);
    }
}
