//! Writing the instructions that transfer control.
//!
//! Whatever can fault comes before a sequence's point of no return, so a fault is always at a
//! boundary.

use super::arena::ExitReason;
use super::decode::{DecodedInstruction, InstructionFlow};
use super::emit::{Fixup, UnitEmitter};
use super::ends::BranchEnd;
use super::state::{Boundary, MarkKind, RegisterState};
use super::x86::{JMP, JMP_SHORT, JRCXZ, R10, RAX, RCX};
use super::{BlockKey, PassageKind};
use crate::engine::software::area::{Reentry, slot};
use crate::model::BranchKind;

impl UnitEmitter<'_> {
    pub(super) fn instruction(&mut self, instruction: &DecodedInstruction) {
        self.falls = matches!(
            instruction.flow,
            InstructionFlow::Nop
                | InstructionFlow::Next
                | InstructionFlow::Trap
                | InstructionFlow::Cond(_)
                | InstructionFlow::ShortCond
                | InstructionFlow::Syscall
        );
        match instruction.flow {
            _ if self.options.leave_at == Some(instruction.pc) => self.go_native(),
            InstructionFlow::Nop => {}
            InstructionFlow::Next | InstructionFlow::Trap => _ = self.copy(instruction),
            InstructionFlow::Jump => self.direct(instruction, BranchKind::Jump),
            InstructionFlow::Call => self.direct(instruction, BranchKind::Call),
            InstructionFlow::Cond(condition) => self.conditional(instruction, condition),
            InstructionFlow::ShortCond => self.short_conditional(instruction),
            InstructionFlow::Abort => {
                self.mark(MarkKind::Before);
                self.arena.code.constant(RAX, 0);
                self.direct(instruction, BranchKind::Jump);
            }
            InstructionFlow::IndirectJump => self.indirect(instruction, BranchKind::IndirectJump),
            InstructionFlow::IndirectCall => self.indirect(instruction, BranchKind::IndirectCall),
            InstructionFlow::Ret(extra) => self.ret(instruction, extra),
            InstructionFlow::Syscall => self.syscall(instruction),
            InstructionFlow::Undecodable => self.leave(ExitReason::Undecodable),
            InstructionFlow::Refused(refusal) => self.leave(ExitReason::Refused(refusal)),
        }
    }

    /// Whether a branch to `target` can be linked. Links stay inside fixed regions, so that
    /// dropping the pads of any other code is enough to retire it.
    pub(super) fn is_direct(&self, target: u64) -> bool {
        !self.region.mutable
            && self.region.contains(target)
            && target.abs_diff(self.at.pc) < 1 << 30
            && self.has_counters_left()
    }

    pub(super) fn write_direct_source(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        let delta = branch.target.wrapping_sub(branch.pc) as i32;
        let source = self.ends.add(BranchEnd {
            delta,
            ..BranchEnd::new(branch.pc, self.region.tag, kind)
        });
        self.mark(MarkKind::Before);
        self.write_source(source);
    }

    fn passage_at(&self, pc: u64) -> Option<PassageKind> {
        let index = self
            .passages
            .binary_search_by_key(&pc, |passage| passage.address)
            .ok()?;
        Some(self.passages[index].kind)
    }

    /// Whether a branch leads from inside a function back to the probe at its entry.
    pub(super) fn loops_to_probe(&self, branch: &DecodedInstruction) -> bool {
        self.passage_at(branch.pc) == Some(PassageKind::LoopsToProbe)
    }

    fn direct(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        self.hold_cursor();
        if self.loops_to_probe(branch) {
            self.mark(MarkKind::Before);
            self.arena
                .code
                .store_constant(slot!(again), Reentry::ByLoop as u32);
        }
        if !self.is_direct(branch.target) {
            self.borrow_for_lookup();
            self.arena.code.constant(R10, branch.target);
            return self.look_up(branch, kind);
        }
        self.write_direct_source(branch, kind);
        if kind == BranchKind::Call {
            self.push_return_address(branch);
            self.mark(MarkKind::Busy);
        }
        self.jump(None, branch.target, true);
    }

    fn conditional(&mut self, branch: &DecodedInstruction, condition: u8) {
        self.hold_cursor();
        let is_written = std::mem::take(&mut self.source_written);
        if is_written || (self.is_direct(branch.target) && !self.loops_to_probe(branch)) {
            if !is_written {
                self.write_direct_source(branch, BranchKind::Cond);
            }
            self.mark(MarkKind::Before);
            self.jump(Some(condition), branch.target, true);
        } else {
            self.mark(MarkKind::Before);
            let not_taken = self.arena.code.skip(0x70 | condition ^ 1);
            self.direct(branch, BranchKind::Cond);
            self.arena.code.land(not_taken);
        }
    }

    fn short_conditional(&mut self, branch: &DecodedInstruction) {
        self.hold_cursor();
        self.mark(MarkKind::Before);
        self.arena
            .code
            .put(self.unit.bytes(branch.pc..branch.next() - 1))
            .put(&[2]);
        // `loop` has changed rcx by now, so nothing that follows can be abandoned.
        self.mark(MarkKind::Busy);
        let marks = self.arena.marks.len();
        let not_taken = self.arena.code.skip(JMP_SHORT);
        self.direct(branch, BranchKind::Cond);
        self.arena.code.land(not_taken);
        self.arena.marks.truncate(marks);
    }

    fn indirect(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        if branch.reads_r11 {
            self.hold_guest_r11();
        }
        self.borrow_for_lookup();
        self.load_target(branch);
        self.hold_cursor();
        self.look_up(branch, kind);
    }

    /// Turns the `jmp` or `call` into a `mov r10, ...` with the same operand.
    fn load_target(&mut self, branch: &DecodedInstruction) {
        let bytes = self.unit.bytes(branch.pc..branch.next());
        let opcode = bytes
            .iter()
            .position(|&byte| byte == 0xff)
            .expect("the opcode of every indirect branch");
        let (prefixes, modrm, rest) = (&bytes[..opcode], bytes[opcode + 1], &bytes[opcode + 2..]);
        let code = &mut self.arena.code;
        let near = code
            .displacement(7, branch.target)
            .filter(|_| prefixes.iter().all(|&byte| byte != 0x64));
        if branch.displacement != 0 {
            if let Some(near) = near {
                code.put(&[0x4c, 0x8b, 0x15]).put32(near as u32);
                return;
            }
            code.constant(R10, branch.target);
        }
        // Only fs and the address size still mean anything.
        for prefix in [0x64, 0x67]
            .into_iter()
            .filter(|prefix| prefixes.contains(prefix))
        {
            code.put(&[prefix]);
        }
        if branch.displacement != 0 {
            code.put(&[0x4d, 0x8b, 0x12]);
        } else {
            let index_and_base = prefixes
                .last()
                .filter(|&byte| byte & 0xf0 == 0x40)
                .map_or(0, |rex| rex & 3);
            code.put(&[0x4c | index_and_base, 0x8b, modrm & 0xc7 | (R10 & 7) << 3])
                .put(rest);
        }
    }

    fn ret(&mut self, branch: &DecodedInstruction, extra: u16) {
        self.hold_cursor();
        self.borrow_for_lookup();
        let delta = 8 + i32::from(extra);
        let source = self.ends.add(BranchEnd {
            delta,
            ..BranchEnd::new(branch.pc, self.region.tag, BranchKind::Ret)
        });
        self.write_source(source);
        self.arena.code.put(&[0x41, 0x5a]); // pop r10
        self.mark(MarkKind::Busy);
        if let Some(PassageKind::ReturnsThrough { routine }) = self.passage_at(branch.pc) {
            self.arena.code.call_routine(routine);
        }
        if extra != 0 {
            self.arena
                .code
                .put(&[0x48, 0x8d, 0xa4, 0x24])
                .put32(extra.into()); // lea rsp, [rsp+extra]
        }
        self.jump_through_table();
    }

    fn borrow_for_lookup(&mut self) {
        self.mark(MarkKind::Before);
        self.arena.code.spill(RCX);
        self.arena.code.spill(R10);
        self.at.state = self.at.state.borrowing(R10);
        self.mark(MarkKind::Before);
    }

    /// Takes a branch to the address in `r10`.
    fn look_up(&mut self, branch: &DecodedInstruction, kind: BranchKind) {
        let delta = if kind.is_call() { -8 } else { 0 };
        let source = self.ends.add(BranchEnd {
            delta,
            ..BranchEnd::new(branch.pc, self.region.tag, kind)
        });
        self.mark(MarkKind::Before);
        self.write_source(source);
        if kind.is_call() {
            self.push_return_address(branch);
        }
        self.mark(MarkKind::Busy);
        self.jump_through_table();
    }

    fn jump_through_table(&mut self) {
        self.arena
            .code
            .jump_through_table(self.lookup.slots_address());
        self.at.state = self.at.state.with_all_returned();
    }

    /// The stack holds the program's own addresses, which is why unwinding and `longjmp` need no
    /// help.
    fn push_return_address(&mut self, call: &DecodedInstruction) {
        if let Ok(low) = i32::try_from(call.next()) {
            self.arena.code.put(&[0x68]).put32(low as u32);
        } else {
            // One push, not two halves, so that the return's load is forwarded from it.
            let literal = self.arena.literal(call.next());
            self.arena.code.push_literal(literal.address());
        }
    }

    /// Goes on to the next instruction, whose translation is elsewhere. That is no branch of the
    /// program's.
    pub(super) fn go_on(&mut self) {
        self.hold_cursor();
        self.mark(MarkKind::Before);
        if !self.region.mutable && self.region.contains(self.at.pc) {
            self.jump(None, self.at.pc, false);
        } else {
            self.leave(ExitReason::Untranslated);
        }
        self.falls = false;
    }

    /// Jumps to the block for `target`, or past its first instructions if no branch is being
    /// `taken`.
    fn jump(&mut self, condition: Option<u8>, target: u64, taken: bool) {
        let (short, near) = match condition {
            Some(condition) => (0x70 | condition, &[0x0f, 0x80 | condition][..]),
            None => (JMP_SHORT, &[JMP][..]),
        };
        let arena = &mut *self.arena;
        let block = self
            .blocks
            .get(&BlockKey::plain(target))
            .map(|block| block.target(taken));
        if let Some(address) = block.filter(|address| arena.memory.addresses().contains(address)) {
            match arena
                .code
                .displacement(2, address)
                .and_then(|distance| i8::try_from(distance).ok())
            {
                Some(distance) => _ = arena.code.put(&[short, distance as u8]),
                None => arena.code.put(near).put_relative(address),
            }
        } else if self.unit.is_label(target) {
            self.loose.push(Fixup::Jump {
                displacement: arena.code.put(near).used,
                target,
                taken,
            });
            arena.code.put32(0);
        } else {
            let state = if taken {
                RegisterState::default().with(RegisterState::ARRIVING)
            } else {
                RegisterState::default()
            };
            let exit = arena.exit(ExitReason::Untranslated, Boundary { pc: target, state });
            arena.code.align_for_link(near.len());
            let displacement = arena.code.put(near).used;
            arena.code.put_relative(exit);
            arena.wait_for(target, displacement, taken);
        }
    }

    fn go_native(&mut self) {
        self.hold_guest_r11();
        self.mark(MarkKind::Before);
        self.arena
            .code
            .store_constant(super::super::area::slot!(exit), super::EXIT_LEFT);
        let literal = self.arena.literal(self.at.pc);
        self.arena.code.jump_through(literal.address());
        self.falls = false;
    }

    fn leave(&mut self, reason: ExitReason) {
        let exit = self.arena.exit(reason, self.at);
        self.mark(MarkKind::Before);
        self.arena.code.put(&[JMP]).put_relative(exit);
    }

    /// `syscall` overwrites `rcx` and `r11`, so both are free before it.
    fn syscall(&mut self, instruction: &DecodedInstruction) {
        self.hold_guest_r11();
        self.r11_changed = true;
        self.mark(MarkKind::Before);
        let code = &mut self.arena.code;
        code.put(&[0x0f, 0xb7, 0xc8, 0x0f, 0xb6, 0x89]); // movzx ecx, ax; movzx ecx, byte [rcx+table]
        code.put32(self.lookup.syscalls_address());
        code.put(&[0x88, 0xcd, 0x88, 0xd1, 0x0f, 0xb6, 0x89]); // mov ch, cl; mov cl, dl; movzx ecx, byte [rcx+rules]
        code.put32(self.lookup.rules_address()).put(&[JRCXZ, 5]);
        let address = code.here() + 5;
        self.leave(ExitReason::Syscall {
            instruction: address,
        });
        self.arena.code.put(&[0x0f, 0x05]);
        self.blocks.insert(
            BlockKey::syscall(instruction.pc),
            super::TranslatedBlock {
                entry: address,
                prologue: 0,
                pad: 0,
            },
        );
        self.at = Boundary {
            pc: instruction.next(),
            state: self.at.state.without(RegisterState::PROBED),
        };
        self.mark_as(
            MarkKind::Before,
            self.at.state.with(RegisterState::AFTER_SYSCALL),
        );
        self.arena.code.constant(RCX, instruction.next());
    }
}
