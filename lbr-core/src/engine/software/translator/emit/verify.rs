//! Checking that code which can change, such as a JIT's, is still what was translated.
//!
//! For each piece of up to eight bytes, and without the flags:
//!
//! ```text
//!         mov   r10, address
//!         mov   rcx, [r10]
//!         mov   r10, -expected
//!         lea   rcx, [rcx+r10]
//!         jrcxz same
//!         jmp   stale
//! same:
//! ```

use super::UnitEmitter;
use crate::engine::software::translator::decode::DecodedInstruction;
use crate::engine::software::translator::exit::ExitReason;
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::opcodes as op;
use crate::engine::software::translator::x86::{R10, RCX};

impl UnitEmitter<'_> {
    /// Checks `run` up to and with its first store, which may rewrite what follows. Returns the
    /// address at which the next check must start.
    pub(super) fn verify(&mut self, unit: u64, run: &[DecodedInstruction]) -> u64 {
        let store = run.iter().find(|instruction| instruction.may_write_memory);
        let end = store
            .or(run.last())
            .expect("a run has an instruction")
            .next();

        self.mark(MarkKind::Before);
        self.arena.code.spill(RCX);
        self.arena.code.spill(R10);
        let borrowing = self.at.state.borrowing(RCX).borrowing(R10);
        self.mark_as(MarkKind::Before, borrowing);

        let at = self.at.with_state(borrowing);
        let stale = self.arena.add_exit(ExitReason::Stale { unit }, at);
        let mut address = self.at.pc;
        while address < end {
            // Loads are aligned, because the program may have set the alignment-check flag.
            let fits = |width: &u64| address.is_multiple_of(*width) && address + width <= end;
            let width = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
            self.compare_piece(address, width, stale);
            address += width;
        }

        self.arena.code.reload(RCX);
        self.arena.code.reload(R10);
        end
    }

    fn compare_piece(&mut self, address: u64, width: u64, stale: u64) {
        let mut expected = [0; 8];
        expected[..width as usize].copy_from_slice(self.unit.bytes(address..address + width));

        let code = &mut self.arena.code;
        code.load_constant(R10, address);
        code.put(match width {
            8 => &op::LOAD_RCX_8_FROM_R10,
            4 => &op::LOAD_RCX_4_FROM_R10,
            2 => &op::LOAD_RCX_2_FROM_R10,
            _ => &op::LOAD_RCX_1_FROM_R10,
        });
        code.load_constant(R10, u64::from_le_bytes(expected).wrapping_neg());
        code.put(&op::ADD_R10_TO_RCX);
        code.put(&[op::JRCXZ, op::JMP_BYTES]);
        code.jump(stale);
    }
}
