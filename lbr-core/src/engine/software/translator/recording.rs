//! The code that records a branch.
//!
//! A branch writes its source *before* it is known to be taken, and the block that it leads to
//! starts by making that final. So translated code takes the same jumps as the program, and no
//! others. With a ring:
//!
//! ```text
//!         mov   gs:[r11+r11], 17    ; written either way
//!         cmp   eax, 5
//!         jne   entry
//!         ...
//!         lea   r11, [r11-4]        ; falling in is no branch
//! entry:  lea   r11, [r11+4]
//!         movzx r11d, r11b
//! body:   ...
//! ```
//!
//! Where the block overwrites the flags before it reads them, one instruction does, and falling in
//! hides it in a nop.

use super::TranslatedBlock;
use super::arena::ExitReason;
use super::emit::{Fixup, UnitEmitter};
use super::ends::BranchEnd;
use super::lookup::LandingPad;
use super::state::{Boundary, MarkKind, RegisterState};
use super::x86::{JMP, JMP_SHORT, JRCXZ, LOOP, R10, R11, RCX};
use crate::engine::software::area::{COUNTERS, MAX_COUNTERS, RecordingMode, slot};
use crate::model::BranchKind;

/// The start of a nop whose last four bytes can be anything.
const NOP_OVER_4: [u8; 3] = [0x0f, 0x1f, 0x80];
/// The same for five bytes, the first of which is [`JMP`].
const NOP_OVER_JMP: [u8; 3] = [0x0f, 0x1f, 0x84];

const MOV_PENDING_SOURCE: [u8; 5] = [0x65, 0x4b, 0xc7, 0x04, 0x1b]; // mov qword gs:[r11+r11], ...
const MOV_PENDING_TARGET: [u8; 6] = [0x65, 0x43, 0xc7, 0x44, 0x1b, 0x04]; // mov dword gs:[r11+r11+4], ...
const LEA_FORWARD: [u8; 4] = [0x4d, 0x8d, 0x5b, 0x04]; // lea r11, [r11+4]
const LEA_BACK: [u8; 4] = [0x4d, 0x8d, 0x5b, 0xfc]; // lea r11, [r11-4]
const WRAP: [u8; 4] = [0x45, 0x0f, 0xb6, 0xdb]; // movzx r11d, r11b
const ADD_AND_WRAP: [u8; 4] = [0x41, 0x80, 0xc3, 0x04]; // add r11b, 4
const ADD: [u8; 4] = [0x49, 0x83, 0xc3, 0x04]; // add r11, 4
const XCHG_RCX: [u8; 3] = [0x4c, 0x87, 0xd9]; // xchg rcx, r11
const INC_COUNTER: [u8; 5] = [0x65, 0x4a, 0xff, 0x04, 0xdd]; // inc qword gs:[r11*8+...]

impl UnitEmitter<'_> {
    /// Whether the next source can have a counter, if it needs one.
    pub(super) fn has_counters_left(&self) -> bool {
        self.options.recording != RecordingMode::Count || self.ends.len() < MAX_COUNTERS
    }

    pub(super) fn write_source(&mut self, source: u32) {
        match self.options.recording {
            RecordingMode::Count => self.arena.code.constant(R11, source.into()),
            RecordingMode::Ring | RecordingMode::Stream => {
                _ = self.arena.code.put(&MOV_PENDING_SOURCE).put32(source)
            }
        }
    }

    /// Writes what comes before a block's own instructions.
    pub(super) fn prologue(&mut self, with_pad: bool, flags_are_dead: bool) -> TranslatedBlock {
        let counts = self.options.recording == RecordingMode::Count;
        let mut pad = (with_pad && !counts).then(|| self.pad());
        self.mark(MarkKind::Busy);
        if self.falls {
            let code = &mut self.arena.code;
            match self.options.recording {
                RecordingMode::Ring if flags_are_dead => _ = code.put(&NOP_OVER_4),
                RecordingMode::Ring | RecordingMode::Stream => _ = code.put(&LEA_BACK),
                RecordingMode::Count => code.constant(R11, 0),
            }
        }
        let entry = self.arena.code.here();
        self.take_branch(flags_are_dead);
        if with_pad && counts {
            let direct = self.arena.code.skip(JMP_SHORT);
            pad = Some(self.pad());
            self.arena.code.land(direct);
        }
        let prologue = (self.arena.code.here() - entry) as u16;
        TranslatedBlock {
            entry,
            prologue,
            pad: pad.map_or(0, |pad| pad.wrapping_sub(entry) as i32),
        }
    }

    /// Makes the branch that was last written final.
    fn take_branch(&mut self, flags_are_dead: bool) {
        let code = &mut self.arena.code;
        match (self.options.recording, flags_are_dead) {
            (RecordingMode::Ring, true) => _ = code.put(&ADD_AND_WRAP),
            (RecordingMode::Ring, false) => _ = code.put(&LEA_FORWARD).put(&WRAP),
            (RecordingMode::Count, true) => _ = code.put(&INC_COUNTER).put32(COUNTERS),
            (RecordingMode::Count, false) => {
                code.spill(R10);
                code.put(&[0x65, 0x4e, 0x8b, 0x14, 0xdd]).put32(COUNTERS); // mov r10, gs:[r11*8+...]
                code.put(&[0x4d, 0x8d, 0x52, 0x01]); // lea r10, [r10+1]
                code.put(&[0x65, 0x4e, 0x89, 0x14, 0xdd]).put32(COUNTERS); // mov gs:[r11*8+...], r10
                code.reload(R10);
            }
            (RecordingMode::Stream, true) => {
                let full = self.arena.exit(ExitReason::StreamFull, self.at);
                self.arena
                    .code
                    .put(&ADD)
                    .put(&[0x0f, 0x84])
                    .put_relative(full); // jz
            }
            (RecordingMode::Stream, false) => {
                let swapped = self.at.state.with(RegisterState::SWAPPED);
                code.put(&LEA_FORWARD).put(&XCHG_RCX);
                self.mark_as(MarkKind::Busy, swapped);
                self.leave_if_rcx_is_zero(&XCHG_RCX, swapped);
            }
        }
    }

    /// Leaves in `state` if the stream is full, and otherwise runs `then`.
    ///
    /// Only `jrcxz` tests without changing the flags. It cannot reach the exit, so it lands on a
    /// jump hidden in a nop.
    fn leave_if_rcx_is_zero(&mut self, then: &[u8], state: RegisterState) {
        let full = self
            .arena
            .exit(ExitReason::StreamFull, Boundary { state, ..self.at });
        self.arena
            .code
            .put(&[JRCXZ, (then.len() + NOP_OVER_JMP.len()) as u8])
            .put(then);
        self.mark(MarkKind::Busy);
        self.arena.code.put(&NOP_OVER_JMP);
        self.mark_as(MarkKind::Busy, state);
        self.arena.code.put(&[JMP]).put_relative(full);
        self.mark(MarkKind::Busy);
    }

    /// Writes the landing pad for the next instruction, which takes an indirect branch whose target
    /// is in `r10`.
    pub(super) fn pad(&mut self) -> u64 {
        let (pc, next) = (self.at.pc, self.arena.literal(0));
        self.mark(MarkKind::Busy);
        let code = &mut self.arena.code;
        let address;
        if self.options.loop_is_fast {
            // `loop` jumps unless rcx is 1, so a hit runs straight through.
            let pass_on = code.used;
            code.jump_through(next.address());
            address = code.here();
            code.add_to_r10_in_rcx(1u64.wrapping_sub(pc));
            code.put(&[LOOP, pass_on.wrapping_sub(code.used + 2) as u8]);
        } else {
            address = code.here();
            code.add_to_r10_in_rcx(pc.wrapping_neg());
            let hit = code.skip(JRCXZ);
            code.jump_through(next.address());
            code.land(hit);
        }
        let target = self
            .ends
            .add(BranchEnd::new(pc, self.region.tag, BranchKind::Unknown));
        if self.options.recording == RecordingMode::Count {
            self.stream_indirect(target);
        } else {
            self.arena.code.put(&MOV_PENDING_TARGET).put32(target);
            self.watch_return();
        }
        self.arena.code.reload(RCX);
        self.arena.code.reload(R10);
        self.loose.push(Fixup::Pad(LandingPad {
            target: pc,
            address,
            next,
        }));
        address
    }

    /// When counting, an indirect branch goes to the stream, since it has no counter for each of
    /// its targets.
    fn stream_indirect(&mut self, target: u32) {
        let code = &mut self.arena.code;
        code.load(RCX, slot!(stream_cursor));
        code.put(&[0x65, 0x44, 0x89, 0x1c, 0x09]); // mov gs:[rcx+rcx], r11d
        code.put(&[0x65, 0xc7, 0x44, 0x09, 0x04]).put32(target); // mov dword gs:[rcx+rcx+4], target
        code.put(&[0x48, 0x8d, 0x49, 0x04]); // lea rcx, [rcx+4]
        code.store(slot!(stream_cursor), RCX);
        self.leave_if_rcx_is_zero(&[], self.at.state.borrowing(RCX).borrowing(R10));
    }

    fn watch_return(&mut self) {
        let Some(routine) = self.options.return_routine else {
            return;
        };
        // The top byte of rsp - watched - 1 is 0 only once the innermost watched call has been
        // left.
        let code = &mut self.arena.code;
        code.load(RCX, slot!(not_watched_sp));
        code.put(&[0x48, 0x8d, 0x0c, 0x0c]); // lea rcx, [rsp+rcx]
        code.put(&[0x48, 0x0f, 0xc9, 0xf7, 0xd1, 0x0f, 0xb6, 0xc9]); // bswap rcx; not ecx; movzx ecx, cl
        let still_inside = code.skip(JRCXZ);
        code.call_routine(routine);
        code.land(still_inside);
    }
}
