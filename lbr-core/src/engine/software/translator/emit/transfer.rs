//! The program's jumps, calls and returns.
//!
//! A direct branch is *linked*: it jumps straight to its target's block. Any other is *looked up*:
//!
//! ```text
//! call [rax+8]        spill rcx, r10
//!                     mov   r10, [rax+8]
//!                     mov   gs:[r11+r11], source
//!                     push  next                 ; the point of no return
//!                     movzx ecx, r10w            ; or `pext`, for a table that grows
//!                     jmp   [table+rcx*8]        ; to a landing pad, which reloads both
//! ```
//!
//! The stack holds the program's own addresses, which is why unwinding and `longjmp` need no help.

use super::UnitEmitter;
use crate::engine::software::area::{Reentry, slot};
use crate::engine::software::pages::is_in_same_page;
use crate::engine::software::translator::block::BlockEntrance;
use crate::engine::software::translator::decode::{DecodedInstruction, InstructionFlow};
use crate::engine::software::translator::ends::BranchEnd;
use crate::engine::software::translator::host::PassageKind;
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::opcodes as op;
use crate::engine::software::translator::state::{Boundary, RegisterState};
use crate::engine::software::translator::x86::{
    ADDRESS_SIZE, ConditionCode, DISP32_BYTES, FS, R10, RAX, RCX, split_prefixes,
};
use crate::model::BranchKind;

/// A linked branch goes less far than this, so that its distance fits in a [`BranchEnd`].
const MOST_LINKED_DISTANCE: u64 = 1 << 30;
const RETURN_ADDRESS_BYTES: i32 = 8;

/// How many instructions after a conditional are searched for a use of `r11`.
const R11_LOOKAHEAD: usize = 16;

/// The taken side of a conditional, which is written after the rest of its unit.
#[derive(Clone, Copy)]
pub(in crate::engine::software::translator) struct TakenDetour {
    /// The offset in the code of the displacement that must lead to it.
    displacement: usize,
    branch: DecodedInstruction,
    at: Boundary,
    r11_changed: bool,
}

/// Branches whose target is in the instruction.
impl UnitEmitter<'_> {
    /// `jmp` or `call`, or the taken side of a conditional that needs more than one jump.
    pub(super) fn direct(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        self.hold_cursor();
        if self.loops_to_probe(branch) {
            self.mark(MarkKind::Before);
            self.arena
                .code
                .store_constant(slot!(again), Reentry::ByLoop as u32);
        }

        if !self.can_link(branch.target) {
            self.borrow_for_lookup();
            self.arena.code.load_constant(R10, branch.target);
            return self.look_up(branch, kind);
        }

        if self.is_counting() {
            return self.count_and_jump(branch, kind);
        }

        self.write_linked_source(branch, kind);
        if kind == BranchKind::Call {
            self.push_return_address(branch);
            self.mark(MarkKind::Busy);
        }
        self.jump_to_block(None, branch.target, BlockEntrance::Recording);
    }

    fn count_and_jump(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        if kind == BranchKind::Call {
            self.mark(MarkKind::Before);
            self.push_return_address(branch);
        }
        self.mark(MarkKind::Busy);
        let source = self.add_source(branch, kind, distance_of(branch));
        self.count(source, branch.target);
        self.jump_to_block(None, branch.target, BlockEntrance::Silent);
    }

    /// `jcc`, which `rest` follows in its run.
    pub(super) fn conditional(
        &mut self,
        branch: &DecodedInstruction,
        condition: ConditionCode,
        rest: &[DecodedInstruction],
    ) {
        // One that goes forward is more often not taken, and one that goes back is.
        let goes_forward = branch.target > branch.pc;
        if goes_forward && (self.is_counting() || self.should_keep_guest_r11(rest)) {
            return self.conditional_with_detour(branch, condition);
        }
        self.hold_cursor();
        if self.source_written {
            self.source_written = false;
        } else if self.stays_one_jump(branch) {
            self.write_linked_source(branch, BranchKind::Cond);
        } else {
            return self.conditional_around_jump(branch, condition);
        }
        self.mark(MarkKind::Before);
        self.jump_to_block(Some(condition), branch.target, BlockEntrance::Recording);
    }

    /// If a conditional comes `next`, writes its source now, before the `instruction` that is
    /// likely to be its comparison. The CPU can then still fuse the two.
    pub(super) fn write_source_early(
        &mut self,
        instruction: &DecodedInstruction,
        next: &DecodedInstruction,
    ) {
        if matches!(next.flow, InstructionFlow::Cond(_))
            && instruction.flow == InstructionFlow::Next
            && self.stays_one_jump(next)
            && !self.unit.is_label(next.pc)
            && !self.at.state.has(RegisterState::GUEST_R11)
        {
            self.write_linked_source(next, BranchKind::Cond);
            self.source_written = true;
        }
    }

    /// Whether the code uses `r11` on both sides of a conditional, before `rest`. Swapping the cursor
    /// in and out would go through memory for nothing if that is not taken.
    fn should_keep_guest_r11(&self, rest: &[DecodedInstruction]) -> bool {
        if !self.at.state.has(RegisterState::GUEST_R11) || self.source_written {
            return false;
        }
        let block = rest.iter().take(R11_LOOKAHEAD);
        block
            .take_while(|instruction| !self.unit.is_label(instruction.pc))
            .any(|instruction| instruction.uses_r11)
    }

    /// Leaves all the work to the taken side.
    fn conditional_with_detour(&mut self, branch: &DecodedInstruction, condition: ConditionCode) {
        self.mark(MarkKind::Before);
        self.arena.code.put_with(&condition.near_jump(), 0);
        self.detours.push(TakenDetour {
            displacement: self.arena.code.used - DISP32_BYTES,
            branch: *branch,
            at: self.at,
            r11_changed: self.r11_changed,
        });
    }

    /// The flags are unchanged in a detour, so its branch can be abandoned and run again.
    pub(super) fn write_detours(&mut self) {
        for index in 0..self.detours.len() {
            let detour = self.detours[index];
            let code = &self.arena.code;
            code.link(detour.displacement, code.here());
            (self.at, self.r11_changed) = (detour.at, detour.r11_changed);
            self.direct(&detour.branch, BranchKind::Cond);
        }
        self.detours.clear();
    }

    /// Skips a longer sequence on the opposite condition.
    fn conditional_around_jump(&mut self, branch: &DecodedInstruction, condition: ConditionCode) {
        self.mark(MarkKind::Before);
        let not_taken = self
            .arena
            .code
            .jump_forward(condition.negated().short_jump());
        self.direct(branch, BranchKind::Cond);
        self.arena.code.land(not_taken);
    }

    /// `loop` and `jrcxz` have neither a long form nor an opposite:
    ///
    /// ```text
    ///             loop taken
    ///             jmp  not_taken
    /// taken:      as for a direct jump
    /// not_taken:
    /// ```
    pub(super) fn short_conditional(&mut self, branch: &DecodedInstruction) {
        self.hold_cursor();
        self.mark(MarkKind::Before);
        let without_distance = self.unit.bytes(branch.pc..branch.next() - 1);
        self.arena.code.put(without_distance);
        self.arena.code.put(&[op::SHORT_JUMP_BYTES as u8]);

        // `loop` has changed rcx by now, so nothing that follows can be abandoned. This mark must
        // cover all of it, in place of those that `direct` adds.
        self.mark(MarkKind::Busy);
        let marks = self.arena.marks.len();
        let not_taken = self.arena.code.jump_forward(op::JMP_SHORT);
        self.direct(branch, BranchKind::Cond);
        self.arena.code.land(not_taken);
        self.arena.marks.truncate(marks);
    }

    /// `xbegin` goes to its fallback at once, with a status in `eax` that gives no reason.
    pub(super) fn abort_transaction(&mut self, xbegin: &DecodedInstruction) {
        self.mark(MarkKind::Before);
        self.arena.code.load_constant(RAX, 0);
        self.direct(xbegin, BranchKind::Jump);
    }

    /// Links stay inside a fixed region, or inside one page of a unit of mutable code. So withdrawing
    /// the pads of such a part is enough to retire it.
    fn can_link(&self, target: u64) -> bool {
        let stays_inside = if self.region.mutable {
            self.unit.is_label(target) && is_in_same_page(target, self.at.pc)
        } else {
            self.region.contains(target)
        };
        stays_inside
            && target.abs_diff(self.at.pc) < MOST_LINKED_DISTANCE
            && self.has_counters_left()
    }

    /// Whether a conditional has nothing to do when it is taken but jump.
    fn stays_one_jump(&self, branch: &DecodedInstruction) -> bool {
        !self.is_counting() && self.can_link(branch.target) && !self.loops_to_probe(branch)
    }

    fn write_linked_source(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        self.write_source_of(branch, kind, distance_of(branch));
    }
}

/// For a branch that can be linked.
fn distance_of(branch: &DecodedInstruction) -> i32 {
    branch.target.wrapping_sub(branch.pc) as i32
}

/// Branches that are looked up.
impl UnitEmitter<'_> {
    /// `jmp` or `call` through a register or memory.
    pub(super) fn indirect(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        if branch.uses_r11 {
            self.hold_guest_r11();
        }
        self.borrow_for_lookup();
        self.load_target(branch);
        self.hold_cursor();
        self.look_up(branch, kind);
    }

    /// `ret`, which also drops `extra` bytes from the stack.
    pub(super) fn ret(&mut self, branch: &DecodedInstruction, extra: u16) {
        self.hold_cursor();
        self.borrow_for_lookup();
        let popped = RETURN_ADDRESS_BYTES + i32::from(extra);
        self.write_source_of(branch, BranchKind::Ret, popped);
        self.arena.code.put(&op::POP_R10);

        self.mark(MarkKind::Busy);
        if let Some(PassageKind::ReturnsThrough { routine }) = self.passage_at(branch.pc) {
            self.arena.code.call_routine(routine);
        }
        if extra != 0 {
            self.arena.code.put_with(&op::ADD_TO_RSP, extra.into());
        }
        self.jump_to_pad();
    }

    /// Spills `r10` for the target, and `rcx` for its slot in the table. Only `r10` changes before
    /// the point of no return.
    fn borrow_for_lookup(&mut self) {
        self.mark(MarkKind::Before);
        self.arena.code.spill(RCX);
        self.arena.code.spill(R10);
        self.at.state = self.at.state.borrowing(R10);
        self.mark(MarkKind::Before);
    }

    /// Turns the `jmp` or `call` into a `mov r10, ...` with the same operand.
    fn load_target(&mut self, branch: &DecodedInstruction) {
        let (prefixes, rest) = split_prefixes(self.unit.bytes_of(branch));
        let is_rip_relative = branch.rip_displacement_offset().is_some();
        let code = &mut self.arena.code;

        if is_rip_relative {
            let len = op::LOAD_R10_RIP_RELATIVE.len() + DISP32_BYTES;
            if let Some(near) = code.displacement(len, branch.target)
                && !prefixes.contains(&FS)
            {
                return code.put_with(&op::LOAD_R10_RIP_RELATIVE, near as u32);
            }
            code.load_constant(R10, branch.target);
        }

        // Of the other prefixes, only these two mean anything for a load.
        for prefix in [FS, ADDRESS_SIZE] {
            if prefixes.contains(&prefix) {
                code.put(&[prefix]);
            }
        }
        if is_rip_relative {
            code.put(&op::LOAD_R10_FROM_R10);
        } else {
            // The opcode is one byte.
            code.operand_into_r10(op::MOV_LOAD, prefixes, &rest[1..]);
        }
    }

    /// Takes a jump or a call to the address in `r10`.
    fn look_up(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        if kind.is_call() {
            self.write_source_of(branch, kind, -RETURN_ADDRESS_BYTES);
            self.push_return_address(branch);
        } else {
            self.write_source_of(branch, kind, 0);
        }
        self.mark(MarkKind::Busy);
        self.jump_to_pad();
    }

    fn jump_to_pad(&mut self) {
        self.arena.code.jump_through_table(self.pads.addresses());
        self.at.state = self.at.state.with_all_returned();
    }
}

/// What both kinds share.
impl UnitEmitter<'_> {
    /// Gives the branch its index among the ends, with this [`BranchEnd::delta`].
    fn add_source(&mut self, branch: &DecodedInstruction, kind: BranchKind, delta: i32) -> u32 {
        let end = BranchEnd::new(branch.pc, self.region.tag, kind);
        self.ends.add(BranchEnd { delta, ..end })
    }

    fn write_source_of(&mut self, branch: &DecodedInstruction, kind: BranchKind, delta: i32) {
        let source = self.add_source(branch, kind, delta);
        self.mark(MarkKind::Before);
        self.write_source(source);
    }

    fn push_return_address(&mut self, call: &DecodedInstruction) {
        if let Ok(low) = i32::try_from(call.next()) {
            self.arena.code.put_with(&op::PUSH_IMMEDIATE, low as u32);
        } else {
            // One push, not two halves, so that the return's load is forwarded from it.
            let literal = self.arena.add_literal(call.next()).address();
            self.arena
                .code
                .put_relative(&op::PUSH_RIP_RELATIVE, literal);
        }
    }

    fn passage_at(&self, pc: u64) -> Option<PassageKind> {
        let index = self
            .passages
            .binary_search_by_key(&pc, |passage| passage.address);
        Some(self.passages[index.ok()?].kind)
    }

    /// Whether a branch leads from inside a function back to the probe at its entry.
    fn loops_to_probe(&self, branch: &DecodedInstruction) -> bool {
        self.passage_at(branch.pc) == Some(PassageKind::LoopsToProbe)
    }
}
