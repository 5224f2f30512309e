//! Jumps from one block to another, and out of the cache.

use super::UnitEmitter;
use crate::engine::software::area::slot;
use crate::engine::software::translator::block::{BlockEntrance, BlockKey, TranslatedBlock};
use crate::engine::software::translator::exit::{EXIT_LEFT, ExitReason};
use crate::engine::software::translator::marks::MarkKind;
use crate::engine::software::translator::opcodes as op;
use crate::engine::software::translator::pad_table::LandingPad;
use crate::engine::software::translator::state::{Boundary, RegisterState};
use crate::engine::software::translator::x86::ConditionCode;

/// What a unit leaves to be done once all its code is written.
pub(in crate::engine::software::translator) enum Fixup {
    /// The displacement at this offset must point to the unit's own block for `target`.
    Jump {
        displacement: usize,
        target: u64,
        entrance: BlockEntrance,
    },
    /// Jumps of older units may be waiting for this block.
    Block { pc: u64, block: TranslatedBlock },
    /// It must be put in the table.
    Pad(LandingPad),
}

impl UnitEmitter<'_> {
    /// Jumps to the block for the program's address `target`, always or on a `condition`.
    pub(super) fn jump_to_block(
        &mut self,
        condition: Option<ConditionCode>,
        target: u64,
        entrance: BlockEntrance,
    ) {
        let (short, near): (u8, &[u8]) = match condition {
            Some(condition) => (condition.short_jump(), &condition.near_jump()),
            None => (op::JMP_SHORT, &[op::JMP]),
        };

        // The block is written already. Links never leave an arena, so that it can be dropped,
        // nor a unit of mutable code.
        if let Some(block) = self.blocks.get(&BlockKey::plain(target))
            && self.arena.contains(block.entry)
            && (!self.region.mutable || block.entry >= self.start)
        {
            let (code, address) = (&mut self.arena.code, block.address_of(entrance));
            let distance = code.displacement(op::SHORT_JUMP_BYTES, address);
            match distance.map(i8::try_from) {
                Some(Ok(distance)) => code.put(&[short, distance as u8]),
                _ => code.put_relative(near, address),
            }
            return;
        }

        // It comes later in this unit.
        if self.unit.is_label(target) {
            let displacement = self.arena.code.used + near.len();
            self.arena.code.put_with(near, 0);
            self.fixups.push(Fixup::Jump {
                displacement,
                target,
                entrance,
            });
            return;
        }

        // There is none, so the jump leads to an exit for now.
        let state = match entrance {
            BlockEntrance::Recording => RegisterState::default().with(RegisterState::ARRIVING),
            BlockEntrance::Silent => RegisterState::default(),
        };
        let at = Boundary { pc: target, state };
        let exit = self.arena.add_exit(ExitReason::Untranslated, at);
        self.arena.code.align_for_link(near.len());
        let displacement = self.arena.code.used + near.len();
        self.arena.code.put_relative(near, exit);
        self.arena.wait_for(target, displacement, entrance);
    }

    /// Goes on to the next instruction, whose translation is elsewhere. That is no branch of the
    /// program's.
    pub(super) fn continue_elsewhere(&mut self) {
        self.hold_cursor();
        self.mark(MarkKind::Before);
        let can_link = if self.region.mutable {
            self.unit.is_label(self.at.pc)
        } else {
            self.region.contains(self.at.pc)
        };
        if can_link {
            self.jump_to_block(None, self.at.pc, BlockEntrance::Silent);
        } else {
            self.leave(ExitReason::Untranslated);
        }
        self.falls_through = false;
    }

    /// Leaves for the host, before the next instruction.
    pub(super) fn leave(&mut self, reason: ExitReason) {
        let exit = self.arena.add_exit(reason, self.at);
        self.mark(MarkKind::Before);
        self.arena.code.jump(exit);
    }

    /// Leaves for the program's own copy of the next instruction.
    pub(super) fn go_native(&mut self) {
        self.hold_guest_r11();
        self.mark(MarkKind::Before);
        self.arena.code.store_constant(slot!(exit), EXIT_LEFT);
        let literal = self.arena.add_literal(self.at.pc);
        self.arena.code.jump_through(literal.address());
        self.falls_through = false;
    }

    /// Makes what was written reachable.
    pub(super) fn publish(self) {
        // Other threads may enter at once, so the unit's own jumps must all be linked first.
        for fixup in self.fixups.iter() {
            if let Fixup::Jump {
                displacement,
                target,
                entrance,
            } = *fixup
            {
                let block = self.blocks[&BlockKey::plain(target)];
                self.arena
                    .code
                    .link(displacement, block.address_of(entrance));
            }
        }

        for fixup in self.fixups.drain(..) {
            match fixup {
                Fixup::Jump { .. } => {}
                Fixup::Block { pc, block } => self.arena.link_waiting(pc, block),
                Fixup::Pad(pad) => self.pads.publish(pad),
            }
        }
    }
}
