//! Writing a unit's blocks: labels, probes and ordinary instructions.

use super::arena::{Arena, ExitReason};
use super::decode::{DecodedInstruction, InstructionFlow, MAX_LEN, flags_are_dead, rebase};
use super::discover::TranslationUnit;
use super::ends::BranchEnds;
use super::lookup::{LandingPad, LookupTables};
use super::state::{Boundary, CodeMark, MarkKind, RegisterState};
use super::x86::{JMP, JRCXZ, R10, R11, RCX};
use super::{BlockKey, Passage, ProbeCall, TranslatedBlock, TranslatorOptions};
use crate::engine::software::area::{RecordingMode, slot};
use crate::engine::software::pages::{PageMap, PageVec};
use crate::engine::software::regions::CodeRegion;
use crate::model::BranchKind;

/// What a unit leaves to be done once all its code is written.
pub(super) enum Fixup {
    /// The displacement at this offset must point to the unit's own block for `target`.
    Jump {
        displacement: usize,
        target: u64,
        taken: bool,
    },
    Block {
        pc: u64,
        block: TranslatedBlock,
    },
    Pad(LandingPad),
}

pub(super) struct UnitEmitter<'a> {
    pub(super) options: &'a TranslatorOptions,
    pub(super) unit: &'a TranslationUnit,
    pub(super) region: CodeRegion,
    /// Those in the region, by address.
    pub(super) probes: &'a [ProbeCall],
    pub(super) passages: &'a [Passage],
    pub(super) arena: &'a mut Arena,
    pub(super) blocks: &'a mut PageMap<BlockKey, TranslatedBlock>,
    pub(super) ends: &'a mut BranchEnds,
    pub(super) lookup: &'a mut LookupTables,
    pub(super) loose: &'a mut PageVec<Fixup>,
    /// The program's next instruction, and the registers now.
    pub(super) at: Boundary,
    /// `r11` holds a value of the program's that its slot does not.
    pub(super) r11_changed: bool,
    /// Control can run off the end of what has been written.
    pub(super) falls: bool,
    /// The source that the next conditional branch has already written.
    pub(super) source_written: bool,
}

impl UnitEmitter<'_> {
    /// Writes the whole unit, whose first block gets `key` and, if asked, a landing pad.
    pub(super) fn unit(mut self, key: BlockKey, wants_pad: bool) {
        let unit = self.unit;
        for run in &unit.runs {
            let run = &unit.instructions[run.clone()];
            let mut verified_to = 0;
            for (index, instruction) in run.iter().enumerate() {
                let pc = instruction.pc;
                if self.falls && self.at.pc != pc {
                    self.go_on();
                }
                self.at.pc = pc;
                if pc == key.pc {
                    self.label(key, wants_pad || unit.is_return_site(pc), &run[index..]);
                } else if unit.is_label(pc) {
                    self.label(BlockKey::plain(pc), unit.is_return_site(pc), &run[index..]);
                }
                if key.probed {
                    self.at = self.at.probed();
                }
                if self.region.mutable && pc >= verified_to {
                    verified_to = self.verify(key.pc, &run[index..]);
                }
                self.probe();
                self.write_source_early(instruction, run.get(index + 1));
                match self.pointer_use(instruction) {
                    Some(usage) => self.copy_x87(instruction, usage, &run[index + 1..]),
                    None => self.instruction(instruction),
                }
                self.at = Boundary {
                    pc: instruction.next(),
                    state: self.at.state.without(RegisterState::PROBED),
                };
            }
        }
        if self.falls {
            self.go_on();
        }
        self.publish();
    }

    /// Gives a block that has none a landing pad of its own.
    pub(super) fn pad_for(mut self, mut block: TranslatedBlock) {
        block.pad = self.pad().wrapping_sub(block.entry) as i32;
        let is_recorded = self.options.recording == RecordingMode::Count;
        self.arena
            .code
            .put(&[JMP])
            .put_relative(block.target(!is_recorded));
        self.blocks.insert(BlockKey::plain(self.at.pc), block);
        self.publish();
    }

    /// Other threads can enter the unit from here on, so its own jumps are tied up first.
    fn publish(self) {
        for loose in self.loose.iter() {
            if let Fixup::Jump {
                displacement,
                target,
                taken,
            } = *loose
            {
                self.arena.code.link(
                    displacement,
                    self.blocks[&BlockKey::plain(target)].target(taken),
                );
            }
        }
        for loose in self.loose.drain(..) {
            match loose {
                Fixup::Jump { .. } => {}
                Fixup::Block { pc, block } => self.arena.link_waiters(pc, block),
                Fixup::Pad(pad) => self.lookup.publish(pad),
            }
        }
    }

    pub(super) fn mark(&mut self, span: MarkKind) {
        self.mark_as(span, self.at.state);
    }

    pub(super) fn mark_as(&mut self, span: MarkKind, state: RegisterState) {
        let (offset, at) = (self.arena.code.used, Boundary { state, ..self.at });
        let mark = CodeMark::new(offset, span, at);
        match self.arena.marks.last_mut() {
            Some(last) if last.span == span && last.position(offset) == mark.position(offset) => {}
            Some(last) if last.offset == mark.offset => *last = mark,
            _ => self.arena.marks.push(mark),
        }
    }

    /// Puts the cursor in `r11`, as it is wherever a block starts.
    pub(super) fn hold_cursor(&mut self) {
        if self.at.state.has(RegisterState::GUEST_R11) {
            self.mark(MarkKind::Before);
            if std::mem::take(&mut self.r11_changed) {
                self.arena.code.spill(R11);
            }
            self.arena.code.load(R11, slot!(cursor));
            self.at.state = self.at.state.without(RegisterState::GUEST_R11);
        }
    }

    /// Puts the program's value in `r11`, until the cursor is needed again.
    pub(super) fn hold_guest_r11(&mut self) {
        if !self.at.state.has(RegisterState::GUEST_R11) {
            self.mark(MarkKind::Before);
            self.arena.code.store(slot!(cursor), R11);
            self.arena.code.reload(R11);
            self.at.state = self.at.state.with(RegisterState::GUEST_R11);
        }
    }

    /// Starts a block, whose instructions are the first of `run`.
    fn label(&mut self, key: BlockKey, wants_pad: bool, run: &[DecodedInstruction]) {
        if self.falls {
            self.hold_cursor();
        } else {
            (self.at.state, self.r11_changed) = (RegisterState::default(), false);
        }
        // Code that can change may no longer overwrite the flags.
        let block = self.prologue(
            wants_pad && !self.falls,
            !self.region.mutable && flags_are_dead(run),
        );
        self.blocks.insert(key, block);
        if !key.probed {
            self.loose.push(Fixup::Block { pc: key.pc, block });
        }
        self.falls = true;
    }

    /// Compares the bytes up to the next store, which may rewrite what follows, with those that
    /// were translated.
    fn verify(&mut self, unit: u64, rest: &[DecodedInstruction]) -> u64 {
        let last = rest
            .iter()
            .find(|instruction| instruction.may_write_memory)
            .or(rest.last());
        let last = last.expect("a run has an instruction");
        let end = last.next();
        self.mark(MarkKind::Before);
        self.arena.code.spill(RCX);
        self.arena.code.spill(R10);
        let borrowing = self.at.state.borrowing(RCX).borrowing(R10);
        self.mark_as(MarkKind::Before, borrowing);
        let stale = self.arena.exit(
            ExitReason::Stale { unit },
            Boundary {
                state: borrowing,
                ..self.at
            },
        );
        let (code, mut address) = (&mut self.arena.code, self.at.pc);
        while address < end {
            // Aligned, because the program may have set the alignment-check flag.
            let fits = |width: &u64| address % width == 0 && address + width <= end;
            let width = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
            let mut expected = [0; 8];
            expected[..width as usize].copy_from_slice(self.unit.bytes(address..address + width));
            code.constant(R10, address);
            code.load_rcx_from_r10(width as usize);
            code.constant(R10, u64::from_le_bytes(expected).wrapping_neg());
            code.add_r10_to_rcx();
            code.put(&[JRCXZ, 5, JMP]).put_relative(stale);
            address += width;
        }
        code.reload(RCX);
        code.reload(R10);
        end
    }

    fn probe(&mut self) {
        let Ok(index) = self
            .probes
            .binary_search_by_key(&self.at.pc, |probe| probe.address)
        else {
            return;
        };
        if !self.at.is_probed() {
            self.hold_cursor();
            self.mark(MarkKind::Busy);
            self.arena
                .code
                .store_constant(slot!(probe), self.probes[index].id);
            self.arena.code.call_routine(self.probes[index].routine);
            self.at = self.at.probed();
        }
    }

    /// Writes a conditional's entry before the comparison, so that the CPU can still fuse the two.
    fn write_source_early(
        &mut self,
        instruction: &DecodedInstruction,
        next: Option<&DecodedInstruction>,
    ) {
        if let Some(
            branch @ DecodedInstruction {
                flow: InstructionFlow::Cond(_),
                ..
            },
        ) = next
            && instruction.flow == InstructionFlow::Next
            && self.is_direct(branch.target)
            && !self.loops_to_probe(branch)
            && !self.unit.is_label(branch.pc)
            && !self.at.state.has(RegisterState::GUEST_R11)
        {
            self.write_direct_source(branch, BranchKind::Cond);
            self.source_written = true;
        }
    }

    /// Copies an instruction that is no branch, and returns the address of the copy.
    pub(super) fn copy(&mut self, instruction: &DecodedInstruction) -> u64 {
        if instruction.reads_r11 {
            self.hold_guest_r11();
            self.r11_changed |= instruction.may_write_r11;
        }
        let (len, displacement) = (
            usize::from(instruction.len),
            usize::from(instruction.displacement),
        );
        let bytes = self.unit.bytes(instruction.pc..instruction.next());
        let mut address = self.arena.code.here();
        if displacement == 0 {
            self.mark(MarkKind::Copied);
            self.arena.code.put(bytes);
        } else if let Some(near) = self.arena.code.displacement(len, instruction.target) {
            self.mark(MarkKind::Copied);
            self.arena
                .code
                .put(&bytes[..displacement])
                .put32(near as u32)
                .put(&bytes[displacement + 4..]);
        } else {
            let mut copy = [0; MAX_LEN];
            copy[..len].copy_from_slice(bytes);
            let base = rebase(&mut copy[..len], displacement);
            self.mark(MarkKind::Before);
            self.arena.code.spill(base);
            self.mark_as(MarkKind::Before, self.at.state.borrowing(base));
            self.arena.code.constant(base, instruction.target);
            address = self.arena.code.here();
            self.arena.code.put(&copy[..len]);
            self.mark(MarkKind::Busy);
            self.arena.code.reload(base);
        }
        address
    }
}
