//! The translator: it turns the program's code into a copy that also records each taken branch.
//!
//! It knows nothing of ptrace or of signals, and never calls the global allocator, so it can run
//! inside the traced process as well as outside it. A [`TranslatorHost`] reads code and maps memory
//! for it, and deals with each [`CacheExit`]. Translated code keeps the program's flags, stack and
//! registers, except that `r11` holds the *cursor*, which says where the next branch is recorded.
//!
//! # One conditional branch
//!
//! The translator adds the branch to [`BranchEnds`], with its address and its target's. Say that it
//! gets index 17. That number is all that the running code records.
//!
//! ```text
//! The program             Its translation, recording in a ring
//!
//!                                 mov  qword gs:[r11+r11], 17  ; written, taken or not
//!         cmp  eax, 5             cmp  eax, 5
//!         jne  there              jne  entry
//!         ...                     ...
//! there:                  entry:  add  r11b, 4                 ; taken, so keep it
//!         sub  ebx, 1     body:   sub  ebx, 1
//! ```
//!
//! If the branch is not taken, the cursor stays, and the next branch overwrites the 17. `gs` points
//! to the thread's own [`ThreadArea`]. What is added depends on the [`RecordingMode`]:
//!
//! | Mode | Before the branch | At `entry` |
//! |---|---|---|
//! | Ring | `mov gs:[r11+r11], 17` | `add r11b, 4`, which wraps |
//! | Stream | the same | `add r11, 4`, and `jz` to the host if the stream is full |
//! | Count | Nothing | Nothing: on its way there, the branch adds 1 to counter 17 |
//!
//! The host later takes the 17 from the area, as a [`BranchEntry`] in the ring or the stream, or as
//! the index of a counter. [`BranchLocator::branch`] looks it up, and makes a `Branch` between two
//! places in files. The tracer's `trail` module collects those in an `Event::Snapshot`, or has
//! [`totals`] sum them up for an `Event::Counts`. In process, [`RecordedBranches`] does the same.
//!
//! # The parts
//!
//! A *unit* is what is translated in one go, which is about a function. It consists of *blocks*,
//! each of which starts where a branch can arrive. The *cache* is all the translated code.
//!
//! | Modules | Job |
//! |---|---|
//! | [`host`], [`exit`] | What the host provides, and why translated code comes back to it |
//! | [`discover`], [`decode`] | First step: find and classify a unit's instructions |
//! | [`emit`] | Second step: write their translation |
//! | [`buffer`], [`opcodes`], [`x86`] | The bytes of each instruction that is written |
//! | [`arena`], [`block`], [`mutable_units`] | Where the code lies |
//! | [`pad_table`], [`syscall_table`] | The tables that the code reads |
//! | [`ends`] | What the recorded numbers mean |
//! | [`marks`], [`state`] | The program's registers, wherever in the cache a thread stops |
//!
//! [`RecordingMode`]: super::area::RecordingMode
//! [`BranchLocator::branch`]: super::locator::BranchLocator::branch
//! [`totals`]: super::totals::totals
//! [`RecordedBranches`]: super::in_process::RecordedBranches

mod arena;
mod block;
mod buffer;
mod decode;
mod discover;
mod emit;
mod ends;
mod exit;
mod host;
mod marks;
mod mutable_units;
mod opcodes;
mod pad_table;
mod state;
mod syscall_table;
pub(super) mod x86;

use std::ops::Range;

use arena::Arena;
pub(super) use arena::MIN_ARENA_BYTES;
use block::{BlockKey, TranslatedBlock};
use discover::{TranslationUnit, UnitExtent};
use emit::{Fixup, TakenDetour, UnitEmitter};
pub(super) use ends::BranchEnds;
pub(super) use exit::{CacheExit, EXIT_LEFT, ExitReason, Refusal};
pub(super) use host::{Passage, PassageKind, ProbeCall, TranslatorHost, TranslatorOptions};
pub(super) use marks::CachePosition;
use mutable_units::MutableUnits;
pub(super) use mutable_units::UnitId;
use pad_table::PadTable;
use state::RegisterState;
pub(super) use state::{Boundary, take_cursor};
use syscall_table::SyscallWatchTable;
use x86::{R10, RCX, RSP};

use super::area::{BranchEntry, Gprs, ThreadArea};
use super::pages::{PageMap, PageVec, page_vec};
use super::regions::CodeRegion;
use super::shared::SharedMemory;
use crate::arch::decode::instruction_at;

/// An arena serves the code within this distance of its home.
const ARENA_REACH: u64 = 768 << 20;
/// Past this many arenas, distant code shares them and pays for far operands.
const MAX_ARENAS: usize = 32;

/// The code cache of one address space.
pub(super) struct Translator {
    options: TranslatorOptions,
    arenas: PageVec<Arena>,
    blocks: PageMap<BlockKey, TranslatedBlock>,
    mutable_units: MutableUnits,
    pads: PadTable,
    syscalls: SyscallWatchTable,
    pub(super) ends: BranchEnds,

    // Working memory, which each translation uses again.
    unit: TranslationUnit,
    fixups: PageVec<Fixup>,
    detours: PageVec<TakenDetour>,
    /// Functions that may be translated before they are called.
    ahead: PageVec<u64>,
}

/// Finding and making translations.
impl Translator {
    /// `tables` is [`table_bytes`](TranslatorOptions::table_bytes) of zeros. An indirect branch with
    /// no pad goes to `miss`, with its target in `r10`.
    pub(super) fn new(
        options: TranslatorOptions,
        mut tables: SharedMemory,
        miss: u64,
        watched_syscalls: &[i64],
    ) -> Self {
        // The decoder builds its tables on the heap when it is first used, which must be now and
        // not in a trace.
        instruction_at(&opcodes::NOP_1, 0);

        assert!(tables.addresses().end <= x86::ABSOLUTE_REACH);
        let pads = tables.take(PadTable::bytes(options.table_grows));
        Self {
            pads: PadTable::new(pads, options.table_grows, miss),
            unit: TranslationUnit::new(options.stays_out_of_kernel),
            options,
            arenas: page_vec(),
            blocks: PageMap::default(),
            mutable_units: MutableUnits::new(),
            detours: page_vec(),
            syscalls: SyscallWatchTable::new(tables, watched_syscalls),
            ends: BranchEnds::new(),
            fixups: page_vec(),
            ahead: page_vec(),
        }
    }

    /// Also shows the host each `openat` that may write to a file that exists already, and each
    /// `tgkill` of `SIGTRAP`.
    pub(super) fn watch_by_third_argument(&self) {
        self.syscalls.watch_by_third_argument();
    }

    pub(super) fn watch_syscall(&self, number: i64) {
        self.syscalls.watch(number);
    }

    pub(super) fn watch_every_syscall(&self) {
        self.syscalls.watch_all();
    }

    /// Where to run the instruction at `pc`, after [`take_cursor`]. With `probed`, its probe does
    /// not fire.
    pub(super) fn body<H: TranslatorHost>(
        &mut self,
        host: &mut H,
        region: CodeRegion,
        pc: u64,
        probed: bool,
    ) -> Result<u64, H::Error> {
        let key = if probed && ProbeCall::find(host.probes(), pc).is_some() {
            BlockKey::probed(pc)
        } else {
            BlockKey::plain(pc)
        };
        Ok(self.block(host, region, key, false)?.body())
    }

    /// Where an indirect branch to `pc` that missed can go on, with its registers as they are.
    pub(super) fn pad<H: TranslatorHost>(
        &mut self,
        host: &mut H,
        region: CodeRegion,
        pc: u64,
    ) -> Result<u64, H::Error> {
        loop {
            let block = self.block(host, region, BlockKey::plain(pc), true)?;
            if let Some(pad) = block.pad() {
                return Ok(pad);
            }

            // The block was made without a pad, which must now go in the same arena.
            let holds_block = |arena: &Arena| arena.contains(block.entry);
            let arena = self.arenas.iter().position(holds_block);
            let arena = arena.expect("every block is in an arena");
            if self.arenas[arena].has_room_for(1) {
                self.emitter(host, arena, region, pc).add_pad(block);
            } else {
                self.retire(host, arena);
            }
        }
    }

    /// The copy of the `syscall` at `pc`, which runs with the program's registers and the cursor in
    /// its slot.
    pub(super) fn syscall<H: TranslatorHost>(
        &mut self,
        host: &mut H,
        region: CodeRegion,
        pc: u64,
    ) -> Result<Option<u64>, H::Error> {
        self.block(host, region, BlockKey::plain(pc), false)?;
        let copy = self.blocks.get(&BlockKey::syscall(pc));
        Ok(copy.map(|copy| copy.entry))
    }

    /// The block for `key`. If there is none, it becomes the first of a new unit.
    fn block<H: TranslatorHost>(
        &mut self,
        host: &mut H,
        region: CodeRegion,
        key: BlockKey,
        wants_pad: bool,
    ) -> Result<TranslatedBlock, H::Error> {
        loop {
            if let Some(&block) = self.blocks.get(&key) {
                return Ok(block);
            }

            let arena = self.arena_for(host, region)?;
            let has_fitted = self.translate(host, arena, region, key, wants_pad);
            if !has_fitted {
                self.retire(host, arena);
            } else if self.options.units_ahead > 0 && extent_of(key, region) == UnitExtent::Function
            {
                self.translate_ahead(host, arena, region);
            }
        }
    }

    /// Translates the functions that the last unit is likely to call.
    fn translate_ahead(&mut self, host: &impl TranslatorHost, arena: usize, region: CodeRegion) {
        self.ahead.clear();
        self.ahead.extend(self.unit.first_calls());

        let mut units = 0;
        while units < self.options.units_ahead
            && let Some(pc) = self.ahead.pop()
        {
            let key = BlockKey::plain(pc);
            if !region.contains(pc) || self.blocks.contains_key(&key) {
                continue;
            }
            let has_fitted = self.translate(host, arena, region, key, false);
            if !has_fitted {
                return;
            }
            units += 1;
            self.ahead.extend(self.unit.first_calls());
        }
    }

    /// Translates the unit that starts at `key`. Returns false if the arena has no room for it.
    fn translate(
        &mut self,
        host: &impl TranslatorHost,
        arena: usize,
        region: CodeRegion,
        key: BlockKey,
        wants_pad: bool,
    ) -> bool {
        let is_translated = |pc| self.blocks.contains_key(&BlockKey::plain(pc));
        let extent = extent_of(key, region);
        self.unit
            .discover(host, region, key.pc, extent, is_translated);
        if !self.arenas[arena].has_room_for(self.unit.instructions.len()) {
            return false;
        }

        self.arenas[arena].populate_ahead();
        self.emitter(host, arena, region, key.pc)
            .write_unit(key, wants_pad);
        true
    }

    fn emitter<'a>(
        &'a mut self,
        host: &'a impl TranslatorHost,
        arena: usize,
        region: CodeRegion,
        pc: u64,
    ) -> UnitEmitter<'a> {
        UnitEmitter {
            options: &self.options,
            unit: &self.unit,
            region,
            probes: ProbeCall::within(host.probes(), region),
            passages: host.passages(),
            syscalls: &self.syscalls,
            start: self.arenas[arena].code.here(),
            arena: &mut self.arenas[arena],
            mutable_units: &mut self.mutable_units,
            detours: &mut self.detours,
            blocks: &mut self.blocks,
            ends: &mut self.ends,
            pads: &mut self.pads,
            fixups: &mut self.fixups,
            at: Boundary::plain(pc),
            r11_changed: false,
            falls_through: false,
            source_written: false,
        }
    }
}

fn extent_of(key: BlockKey, region: CodeRegion) -> UnitExtent {
    if key.probed {
        UnitExtent::Instruction
    } else if region.mutable {
        UnitExtent::Page
    } else {
        UnitExtent::Function
    }
}

/// Making room, and forgetting code that is gone.
impl Translator {
    /// The index of an open arena for code from `region`. It maps one if none is near.
    fn arena_for<H: TranslatorHost>(
        &mut self,
        host: &mut H,
        region: CodeRegion,
    ) -> Result<usize, H::Error> {
        let open = self.arenas.iter().enumerate();
        let mut open = open.filter(|(_, arena)| !arena.retired);
        let is_near = |arena: &Arena| arena.home.abs_diff(region.start) < ARENA_REACH;
        if let Some((index, _)) = open.clone().find(|(_, arena)| is_near(arena)) {
            return Ok(index);
        }
        if let Some((last_allowed, _)) = open.nth(MAX_ARENAS - 1) {
            return Ok(last_allowed);
        }

        let id = (1..=u8::MAX).find(|&id| self.arenas.iter().all(|arena| arena.id != id));
        let id = id.expect("hosts drop full arenas long before there are 255");
        let memory = host.map_arena(region.start)?;
        self.arenas.push(Arena::new(id, region.start, memory));
        Ok(self.arenas.len() - 1)
    }

    /// Stops using a full arena. What it holds is translated again when it is next needed.
    fn retire(&mut self, host: &mut impl TranslatorHost, arena: usize) {
        let arena = &mut self.arenas[arena];
        arena.retired = true;
        self.blocks.retain(|_, block| !arena.contains(block.entry));
        self.pads.withdraw(|pad| arena.contains(pad.address));
        host.arena_is_full(arena.memory);
    }

    /// Forgets a full arena that no thread is in any more, so that its memory can be unmapped.
    pub(super) fn drop_arena(&mut self, memory: SharedMemory) {
        self.arenas
            .retain(|arena| arena.memory.address() != memory.address());
    }

    /// Makes the translations of this code unreachable from outside it.
    pub(super) fn forget(&mut self, code: Range<u64>) {
        self.blocks.retain(|key, _| !code.contains(&key.pc));
        self.pads.withdraw(|pad| code.contains(&pad.target));
    }

    /// Stops streaming direct branches, which is slower than counting them.
    ///
    /// Old code is still right, so no thread need be recalled. Each comes to new code at its next
    /// indirect branch, or when its stream is full.
    pub(super) fn count_direct_branches(&mut self) {
        if std::mem::take(&mut self.options.streams_direct_branches) {
            self.forget(0..u64::MAX);
        }
    }

    /// Forgets a unit of mutable code, of which a block has changed. Its other blocks go too, since
    /// they are linked to that one.
    pub(super) fn forget_unit(&mut self, unit: UnitId) {
        for &pc in self.mutable_units.blocks_of(unit) {
            self.blocks.remove(&BlockKey::probed(pc));
            self.blocks.remove(&BlockKey::plain(pc));
            self.pads.withdraw_target(pc);
        }
    }
}

/// Understanding a thread that has stopped.
impl Translator {
    /// The exit whose id a thread has left in its `exit` slot.
    pub(super) fn exit(&self, id: u32) -> Option<CacheExit> {
        self.arenas.iter().find_map(|arena| arena.exit_by_id(id))
    }

    /// Where a thread stands whose instruction pointer is `address`, if that is in the cache.
    pub(super) fn position(&self, address: u64) -> Option<CachePosition> {
        self.arenas.iter().find_map(|arena| arena.position(address))
    }

    /// Takes back an indirect branch that has not reached a pad, leaving the program's registers
    /// before it.
    pub(super) fn undo_lookup(&self, registers: &mut Gprs, area: &mut ThreadArea) -> Boundary {
        // Which branch it was can only be read once the cursor is back in its slot.
        let state = state_in_lookup().with(RegisterState::PROBED);
        Boundary { pc: 0, state }.restore(registers, area);
        let source = self.ends.get(area.pending().source());

        // Undo the push of a call, or the pop of a return.
        let rsp = &mut registers[usize::from(RSP)];
        *rsp = rsp.wrapping_add_signed(-i64::from(source.delta));
        Boundary {
            pc: source.pc,
            state,
        }
    }

    /// Finishes an indirect branch that has not reached a pad, leaving the program's registers at
    /// its target. It records what `complete` makes of the entry, which has no target yet.
    pub(super) fn finish_lookup(
        &self,
        registers: &mut Gprs,
        area: &mut ThreadArea,
        complete: impl FnOnce(BranchEntry) -> BranchEntry,
    ) -> Boundary {
        let at = Boundary {
            pc: registers[usize::from(R10)],
            state: state_in_lookup(),
        };
        at.restore(registers, area);
        let entry = complete(area.pending());
        area.push(entry);
        at
    }
}

/// The registers between an indirect branch and its landing pad.
fn state_in_lookup() -> RegisterState {
    RegisterState::default().borrowing(RCX).borrowing(R10)
}
