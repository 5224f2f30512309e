//! The code that records a branch.
//!
//! In a ring or a stream, a branch writes its source *before* it is known to be taken, and the block
//! that it leads to starts by keeping it. So translated code takes the same jumps as the program.
//!
//! The flags are *dead* in a block that overwrites them before it reads them. Otherwise they are
//! live, and keeping a branch takes more instructions. Falling into a block is no branch, so an
//! instruction just before `entry` cancels the keeping.
//!
//! ```text
//!              Ring                Stream
//!
//! Dead flags   nop over `add`      lea r11, [r11-4]
//!      entry:  add r11b, 4         add r11, 4
//!                                  jz  full
//!
//! Live flags   lea r11, [r11-4]    lea r11, [r11-4]
//!      entry:  lea r11, [r11+4]    lea r11, [r11+4]
//!              movzx r11d, r11b    xchg rcx, r11
//!                                  jrcxz full
//!                                  xchg rcx, r11
//! ```
//!
//! An increment cannot be cancelled so cheaply. So when counting, a branch does all the work once it
//! is taken, and a block has no prologue:
//!
//! ```text
//!         jne  taken
//!         ...
//! taken:  mov  r11, gs:[counter]
//!         lea  r11, [r11+1]
//!         mov  gs:[counter], r11
//!         jmp  body
//! ```
//!
//! While a recording also keeps the order of its branches, they go to the stream in place of their
//! counters, as indirect ones always do.
//!
//! A branch that is looked up comes through a landing pad, which adds its target to the entry.

use super::{Fixup, UnitEmitter};
use crate::engine::software::area::{COUNTERS, MAX_COUNTERS, RecordingMode, slot};
use crate::engine::software::translator::block::{BlockKey, TranslatedBlock};
use crate::engine::software::translator::decode::{DecodedInstruction, flags_are_dead};
use crate::engine::software::translator::ends::{BranchEnd, NO_END};
use crate::engine::software::translator::exit::ExitReason;
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::opcodes as op;
use crate::engine::software::translator::pad_table::LandingPad;
use crate::engine::software::translator::state::{Boundary, RegisterState};
use crate::engine::software::translator::x86::{ConditionCode, R10, R11, RCX};
use crate::model::BranchKind;

/// Before a branch, and at the start of a block.
impl UnitEmitter<'_> {
    pub(super) fn is_counting(&self) -> bool {
        self.options.recording == RecordingMode::Count
    }

    /// Whether the next source can have a counter, if it needs one.
    pub(super) fn has_counters_left(&self) -> bool {
        !self.is_counting() || self.ends.len() < MAX_COUNTERS
    }

    /// Notes which branch may be taken next, by its index among the ends.
    pub(super) fn write_source(&mut self, source: u32) {
        if self.is_counting() {
            self.arena.code.load_constant(R11, source.into());
        } else {
            self.arena.code.put_with(&op::STORE_SOURCE, source);
        }
    }

    /// Counts a branch to `target`, without the flags.
    pub(super) fn count(&mut self, source: u32, target: u64) {
        if self.options.streams_direct_branches {
            self.arena.code.spill(RCX);
            self.write_source(source);
            let state = RegisterState::default().borrowing(RCX);
            self.append_to_stream(NO_END, Boundary { pc: target, state });
            self.arena.code.reload(RCX);
            return;
        }

        let counter = COUNTERS + source * size_of::<u64>() as u32;
        let code = &mut self.arena.code;
        code.load(R11, counter);
        code.put(&op::ADD_1_TO_R11);
        code.store(counter, R11);
    }

    /// Writes what comes before the instructions of a block, with which `run` starts.
    pub(super) fn write_prologue(
        &mut self,
        with_pad: bool,
        run: &[DecodedInstruction],
    ) -> TranslatedBlock {
        // A pad runs on into `entry`, which keeps its branch. When counting, it keeps that itself.
        let pad = with_pad.then(|| self.write_pad());
        let mut entry = self.arena.code.here();

        if !self.is_counting() {
            // Code that can change may no longer overwrite the flags when it runs.
            let flags_are_dead = !self.is_verified() && flags_are_dead(run);
            self.mark(MarkKind::Busy);
            if self.falls_through {
                self.cancel_keeping(flags_are_dead);
            }
            entry = self.arena.code.here();
            self.keep_branch(flags_are_dead);
        }

        let block = TranslatedBlock::new(entry, self.arena.code.here());
        match pad {
            Some(pad) => block.with_pad(pad),
            None => block,
        }
    }

    /// Makes what [`keep_branch`](Self::keep_branch) writes next record nothing.
    fn cancel_keeping(&mut self, flags_are_dead: bool) {
        let code = &mut self.arena.code;
        if self.options.recording == RecordingMode::Ring && flags_are_dead {
            code.put(&op::NOP_OVER_4);
        } else {
            code.put(&op::CURSOR_BACK);
        }
    }

    /// Keeps the branch whose source was written last.
    fn keep_branch(&mut self, flags_are_dead: bool) {
        let code = &mut self.arena.code;
        match self.options.recording {
            RecordingMode::Ring if flags_are_dead => code.put(&op::CURSOR_ADD_AND_WRAP),
            RecordingMode::Ring => {
                code.put(&op::CURSOR_FORWARD);
                code.put(&op::CURSOR_WRAP);
            }

            RecordingMode::Stream if flags_are_dead => {
                code.put(&op::CURSOR_ADD);
                let full = self.arena.add_exit(ExitReason::StreamFull, self.at);
                let jz = ConditionCode::ZERO.near_jump();
                self.arena.code.put_relative(&jz, full);
            }
            RecordingMode::Stream => {
                code.put(&op::CURSOR_FORWARD);
                code.put(&op::XCHG_RCX_CURSOR);
                let swapped = self.at.state.with(RegisterState::SWAPPED);
                self.mark_as(MarkKind::Busy, swapped);
                self.leave_if_rcx_is_zero(self.at.with_state(swapped), &op::XCHG_RCX_CURSOR);
            }

            RecordingMode::Count => unreachable!("a branch counts itself"),
        }
    }

    /// Leaves `at` a boundary if the stream, whose position is in `rcx`, is full.
    ///
    /// `jrcxz` cannot reach the exit, and a jump over a longer one would slow the usual path. So
    /// the longer one is hidden in a nop:
    ///
    /// ```text
    ///         jrcxz hidden
    ///         otherwise
    ///         nop   [...]     ; whose last five bytes are
    /// hidden: jmp   full
    /// ```
    fn leave_if_rcx_is_zero(&mut self, at: Boundary, otherwise: &[u8]) {
        let full = self.arena.add_exit(ExitReason::StreamFull, at);

        let to_hidden = self.arena.code.jump_forward(op::JRCXZ);
        self.arena.code.put(otherwise);
        self.mark(MarkKind::Busy);
        self.arena.code.put(&op::NOP_OVER_JMP);

        self.arena.code.land(to_hidden);
        self.mark_as(MarkKind::Busy, at.state);
        self.arena.code.jump(full);
        self.mark(MarkKind::Busy);
    }
}

/// Landing pads.
impl UnitEmitter<'_> {
    /// Gives a block that has none a landing pad, which lies elsewhere and jumps to it.
    pub(in crate::engine::software::translator) fn add_pad(mut self, block: TranslatedBlock) {
        let pad = self.write_pad();
        self.arena.code.jump(block.entry);

        self.blocks
            .insert(BlockKey::plain(self.at.pc), block.with_pad(pad));
        self.publish();
    }

    /// Writes the landing pad for the next instruction, and returns its address. A branch comes
    /// there with its target in `r10`, and with `rcx` and `r10` spilled.
    fn write_pad(&mut self) -> u64 {
        let pc = self.at.pc;
        let next = self.arena.add_literal(0);
        self.mark(MarkKind::Busy);
        let address = self.pass_on_other_targets(next.address());

        let end = BranchEnd::new(pc, self.region.tag, BranchKind::Unknown);
        let target = self.ends.add(end);
        if self.is_counting() {
            let state = self.at.state.borrowing(RCX).borrowing(R10);
            self.append_to_stream(target, self.at.with_state(state));
        } else {
            self.arena.code.put_with(&op::STORE_TARGET, target);
            self.watch_return();
        }
        self.arena.code.reload(RCX);
        self.arena.code.reload(R10);

        self.fixups.push(Fixup::Pad(LandingPad {
            target: pc,
            address,
            next,
        }));
        address
    }

    /// Jumps through the literal at `next` unless `r10` is this pad's `pc`. Returns where the test
    /// starts.
    ///
    /// ```text
    /// Where `loop` is fast                Elsewhere
    ///
    /// other:  jmp  [next]                 pad:  lea   rcx, [r10-pc]
    /// pad:    lea  rcx, [r10-pc+1]              jrcxz ours
    ///         loop other                        jmp   [next]
    ///                                     ours:
    /// ```
    fn pass_on_other_targets(&mut self, next: u64) -> u64 {
        let (code, pc) = (&mut self.arena.code, self.at.pc);
        if self.options.loop_is_fast {
            // `loop` jumps unless rcx is 1, so our own target runs straight through.
            let other = code.used;
            code.jump_through(next);
            let pad = code.here();
            code.add_to_r10_in_rcx(1u64.wrapping_sub(pc));
            let back = other.wrapping_sub(code.used + op::SHORT_JUMP_BYTES);
            code.put(&[op::LOOP, back as u8]);
            pad
        } else {
            let pad = code.here();
            code.add_to_r10_in_rcx(pc.wrapping_neg());
            let ours = code.jump_forward(op::JRCXZ);
            code.jump_through(next);
            code.land(ours);
            pad
        }
    }

    /// When counting, an indirect branch goes to the stream, since it has no counter for each of
    /// its targets. If that fills the stream, the thread leaves `at` the target.
    fn append_to_stream(&mut self, target: u32, at: Boundary) {
        let code = &mut self.arena.code;
        code.load(RCX, slot!(stream_cursor));
        code.put(&op::STORE_SOURCE_AT_RCX);
        code.put_with(&op::STORE_TARGET_AT_RCX, target);
        code.put(&op::RCX_FORWARD);
        code.store(slot!(stream_cursor), RCX);
        self.leave_if_rcx_is_zero(at, &[]);
    }

    /// Calls the host's routine if the innermost watched call has been left, which is when the
    /// stack pointer is above the watched one.
    fn watch_return(&mut self) {
        let Some(routine) = self.options.return_routine else {
            return;
        };

        // rcx = rsp + !watched = rsp - watched - 1, which is negative while the call goes on.
        let code = &mut self.arena.code;
        code.load(RCX, slot!(not_watched_sp));
        code.put(&op::ADD_RSP_TO_RCX);
        // rcx = the complement of its top byte, which is 0 if it was negative.
        code.put(&op::BSWAP_RCX);
        code.put(&op::NOT_ECX);
        code.put(&op::MOVZX_ECX_CL);

        let still_inside = code.jump_forward(op::JRCXZ);
        code.call_routine(routine);
        code.land(still_inside);
    }
}
