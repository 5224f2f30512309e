//! A system call, which goes to the host first if the [`SyscallWatchTable`] says so.
//!
//! ```text
//!         movzx ecx, ax
//!         movzx ecx, byte [rules+rcx]
//!         mov   ch, cl
//!         mov   cl, dl
//!         movzx ecx, byte [verdicts+rcx]
//!         jrcxz copy
//!         jmp   exit
//! copy:   syscall
//!         mov   rcx, next               ; what the program's own would have left there
//! ```
//!
//! `syscall` overwrites `rcx` and `r11` (psABI, A.2.1). So `rcx` is free before it, and the cursor
//! must be in its slot.
//!
//! [`SyscallWatchTable`]: super::SyscallWatchTable

use super::UnitEmitter;
use crate::engine::software::translator::block::{BlockKey, TranslatedBlock};
use crate::engine::software::translator::decode::DecodedInstruction;
use crate::engine::software::translator::exit::ExitReason;
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::opcodes as op;
use crate::engine::software::translator::state::RegisterState;
use crate::engine::software::translator::x86::RCX;

impl UnitEmitter<'_> {
    pub(super) fn syscall(&mut self, instruction: &DecodedInstruction) {
        self.hold_guest_r11();
        self.r11_changed = true;

        self.mark(MarkKind::Before);
        let code = &mut self.arena.code;
        code.put(&op::MOVZX_ECX_AX);
        code.put_with(&op::LOAD_RCX_FROM_TABLE, self.syscalls.rules_address());
        code.put(&op::MOV_CH_CL);
        code.put(&op::MOV_CL_DL);
        code.put_with(&op::LOAD_RCX_FROM_TABLE, self.syscalls.verdicts_address());
        code.put(&[op::JRCXZ, op::JMP_BYTES]);
        let copy = code.here() + u64::from(op::JMP_BYTES);
        self.leave(ExitReason::Syscall { instruction: copy });

        self.arena.code.put(&op::SYSCALL);
        let key = BlockKey::syscall(instruction.pc);
        self.blocks.insert(key, TranslatedBlock::new(copy, copy));

        self.at = self.at.moved_to(instruction.next());
        let after = self.at.state.with(RegisterState::AFTER_SYSCALL);
        self.mark_as(MarkKind::Before, after);
        self.arena.code.load_constant(RCX, instruction.next());
    }
}
