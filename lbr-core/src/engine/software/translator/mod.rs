//! The translator: it turns the program's code into a copy that also records each taken branch.
//!
//! It knows nothing of ptrace or of signals, and never calls the global allocator, so it can run
//! inside the traced process as well as outside it. A [`TranslatorHost`] reads code and maps memory for it,
//! and deals with each [`CacheExit`]. Translated code keeps the program's flags, stack and registers,
//! except that `r11` holds the cursor.

mod arena;
mod decode;
mod discover;
mod emit;
mod ends;
mod lookup;
mod recording;
mod state;
mod transfer;
pub(super) mod x86;
mod x87;

use std::ops::Range;

use arena::Arena;
pub(super) use arena::{CacheExit, ExitReason, Refusal};
use discover::{TranslationUnit, UnitExtent};
use emit::{Fixup, UnitEmitter};
pub(super) use ends::BranchEnds;
use lookup::LookupTables;
pub(super) use lookup::TABLE_BYTES;
use state::RegisterState;
pub(super) use state::{Boundary, CachePosition, take_cursor};

use super::area::{BranchEntry, Gprs, RecordingMode, ThreadArea};
use super::pages::{PageMap, PageVec, page_vec};
use super::regions::CodeRegion;
use super::shared::SharedMemory;

/// The smallest arena in which the largest unit fits.
pub(super) const MIN_ARENA_BYTES: usize = 2 << 20;
/// What the `exit` slot holds once a thread has reached [`TranslatorOptions::leave_at`]. No arena has an exit
/// with this id.
pub(super) const EXIT_LEFT: u32 = 0xff;
/// An arena serves the code within this distance of its home.
const ARENA_REACH: u64 = 768 << 20;
/// Past this many arenas, distant code shares them and pays for far operands.
const MAX_ARENAS: usize = 32;
/// Bounds the work that one exit can cause.
const MOST_UNITS_AHEAD: usize = 64;

/// What the translator needs from whoever runs it.
pub(super) trait TranslatorHost {
    type Error;

    /// Reads one page of the program's code, if it is readable. The last instruction of a region
    /// may reach into a page that is not known to be `is_executable`.
    fn read_page(&self, address: u64, page: &mut [u8], is_executable: bool) -> bool;

    /// Every probe, by address.
    fn probes(&self) -> &[ProbeCall];

    /// Every passage, by address.
    fn passages(&self) -> &[Passage] {
        &[]
    }

    /// Maps at least [`MIN_ARENA_BYTES`] of executable memory, if possible within 2 GiB of `near`.
    fn map_arena(&mut self, near: u64) -> Result<SharedMemory, Self::Error>;

    /// No new thread will enter this full arena. Once none is left in it, call
    /// [`Translator::drop_arena`].
    fn arena_is_full(&mut self, arena: SharedMemory);
}

/// A call to one of the host's routines, before an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ProbeCall {
    pub(super) address: u64,
    /// What the routine finds in the `probe` slot.
    pub(super) id: u32,
    /// Where the routine's address is stored, in the lowest 2 GiB.
    pub(super) routine: u32,
}

/// A branch of a function that has a probe, which must do more than record itself.
#[derive(Debug, Clone, Copy)]
pub(super) struct Passage {
    pub(super) address: u64,
    pub(super) kind: PassageKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PassageKind {
    /// A direct jump to the function's own entry, which is no new call.
    LoopsToProbe,
    /// A `ret` that calls the routine whose address is stored here.
    ReturnsThrough { routine: u32 },
}

#[derive(Debug, Clone)]
pub(super) struct TranslatorOptions {
    /// Also translate the functions that new code is likely to call, for a host whose exits are
    /// slow.
    pub(super) looks_ahead: bool,
    pub(super) recording: RecordingMode,
    /// Where the address is stored of a routine to call when the stack pointer passes the watched
    /// one.
    pub(super) return_routine: Option<u32>,
    /// The translation of this address goes on there natively.
    pub(super) leave_at: Option<u64>,
    /// `loop` is one operation on AMD, and microcoded on Intel.
    loop_is_fast: bool,
}

impl TranslatorOptions {
    pub(super) fn new(recording: RecordingMode) -> Self {
        let is_amd = std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
        Self {
            looks_ahead: false,
            recording,
            return_routine: None,
            leave_at: None,
            loop_is_fast: is_amd,
        }
    }

    #[cfg(test)]
    pub(super) fn with_fast_loop(self, loop_is_fast: bool) -> Self {
        Self {
            loop_is_fast,
            ..self
        }
    }
}

/// Which translation of an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct BlockKey {
    pc: u64,
    /// The one that leaves out its probe.
    probed: bool,
    /// Not a block, but the copy of this `syscall` instruction.
    bare_syscall: bool,
}

impl BlockKey {
    fn plain(pc: u64) -> Self {
        Self {
            pc,
            probed: false,
            bare_syscall: false,
        }
    }

    fn syscall(pc: u64) -> Self {
        Self {
            bare_syscall: true,
            ..Self::plain(pc)
        }
    }
}

impl std::hash::Hash for BlockKey {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.pc);
    }
}

#[derive(Debug, Clone, Copy)]
struct TranslatedBlock {
    /// Where a direct branch goes, to be recorded.
    entry: u64,
    /// How far past that the program's own instructions start.
    prologue: u16,
    /// The landing pad's distance from `entry`, or 0 if there is none.
    pad: i32,
}

impl TranslatedBlock {
    fn body(self) -> u64 {
        self.entry + u64::from(self.prologue)
    }

    /// Where to jump for a branch that is `taken`, or for merely going on.
    fn target(self, taken: bool) -> u64 {
        if taken { self.entry } else { self.body() }
    }

    fn pad(self) -> Option<u64> {
        (self.pad != 0).then(|| self.entry.wrapping_add_signed(self.pad.into()))
    }
}

pub(super) struct Translator {
    options: TranslatorOptions,
    arenas: PageVec<Arena>,
    blocks: PageMap<BlockKey, TranslatedBlock>,
    lookup: LookupTables,
    pub(super) ends: BranchEnds,
    unit: TranslationUnit,
    loose: PageVec<Fixup>,
    /// Functions that may be translated before they are called.
    ahead: PageVec<u64>,
}

impl Translator {
    /// `tables` is [`TABLE_BYTES`] of zeros. An indirect branch with no pad goes to `miss`, with
    /// its target in `r10`.
    pub(super) fn new(
        options: TranslatorOptions,
        tables: SharedMemory,
        miss: u64,
        watched_syscalls: &[i64],
    ) -> Self {
        // The decoder builds its tables on the heap when it is first used, which must be now and
        // not in a trace.
        let _ = iced_x86::Decoder::new(64, &[0x90], 0).decode();
        Self {
            options,
            arenas: page_vec(),
            blocks: PageMap::default(),
            lookup: LookupTables::new(tables, miss, watched_syscalls),
            ends: BranchEnds::new(),
            unit: TranslationUnit::new(),
            loose: page_vec(),
            ahead: page_vec(),
        }
    }

    /// Also shows the host each `openat` that may write to a file that exists already, and each
    /// `tgkill` of `SIGTRAP`.
    pub(super) fn watch_by_third_argument(&self) {
        self.lookup.watch_by_third_argument();
    }

    pub(super) fn watch_every_syscall(&self) {
        self.lookup.watch_every_syscall();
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
        let probed = probed
            && host
                .probes()
                .binary_search_by_key(&pc, |probe| probe.address)
                .is_ok();
        let block = self.block(
            host,
            region,
            BlockKey {
                probed,
                ..BlockKey::plain(pc)
            },
            false,
        )?;
        Ok(block.body())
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
            let arena = self
                .arenas
                .iter()
                .position(|arena| arena.memory.addresses().contains(&block.entry));
            let arena = arena.expect("every block is in an arena");
            if self.arenas[arena].has_room_for(1) {
                self.emitter(arena, region, pc).pad_for(block);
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
        Ok(self
            .blocks
            .get(&BlockKey::syscall(pc))
            .map(|copy| copy.entry))
    }

    fn block<H: TranslatorHost>(
        &mut self,
        host: &mut H,
        region: CodeRegion,
        key: BlockKey,
        wants_pad: bool,
    ) -> Result<TranslatedBlock, H::Error> {
        let extent = match (key.probed, region.mutable) {
            (true, _) => UnitExtent::Instruction,
            (false, true) => UnitExtent::Straight,
            (false, false) => UnitExtent::Function,
        };
        loop {
            if let Some(&block) = self.blocks.get(&key) {
                return Ok(block);
            }
            let arena = self.arena_for(host, region)?;
            if !self.translate(host, arena, region, (key, extent), wants_pad) {
                self.retire(host, arena);
            } else if extent == UnitExtent::Function && self.options.looks_ahead {
                self.translate_ahead(host, arena, region);
            }
        }
    }

    /// Translates the functions that the last unit is likely to call.
    fn translate_ahead(&mut self, host: &impl TranslatorHost, arena: usize, region: CodeRegion) {
        self.ahead.clear();
        self.ahead.extend(self.unit.first_calls());
        let mut budget = MOST_UNITS_AHEAD;
        while let Some(pc) = self.ahead.pop() {
            if region.contains(pc) && !self.blocks.contains_key(&BlockKey::plain(pc)) {
                if budget == 0
                    || !self.translate(
                        host,
                        arena,
                        region,
                        (BlockKey::plain(pc), UnitExtent::Function),
                        false,
                    )
                {
                    return;
                }
                budget -= 1;
                self.ahead.extend(self.unit.first_calls());
            }
        }
    }

    /// Translates one unit, if the arena has room for it.
    fn translate(
        &mut self,
        host: &impl TranslatorHost,
        arena: usize,
        region: CodeRegion,
        (key, extent): (BlockKey, UnitExtent),
        wants_pad: bool,
    ) -> bool {
        let blocks = &self.blocks;
        self.unit.discover(host, region, key.pc, extent, |pc| {
            blocks.contains_key(&BlockKey::plain(pc))
        });
        let has_room = self.arenas[arena].has_room_for(self.unit.instructions.len());
        if has_room {
            self.arenas[arena].populate_ahead();
            let probes = host.probes();
            let from = |address| probes.partition_point(|probe| probe.address < address);
            let probes = &probes[from(region.start)..from(region.end)];
            UnitEmitter {
                probes,
                passages: host.passages(),
                ..self.emitter(arena, region, key.pc)
            }
            .unit(key, wants_pad);
        }
        has_room
    }

    fn emitter(&mut self, arena: usize, region: CodeRegion, pc: u64) -> UnitEmitter<'_> {
        UnitEmitter {
            options: &self.options,
            unit: &self.unit,
            region,
            probes: &[],
            passages: &[],
            arena: &mut self.arenas[arena],
            blocks: &mut self.blocks,
            ends: &mut self.ends,
            lookup: &mut self.lookup,
            loose: &mut self.loose,
            at: Boundary::plain(pc),
            r11_changed: false,
            falls: false,
            source_written: false,
        }
    }

    fn arena_for<H: TranslatorHost>(
        &mut self,
        host: &mut H,
        region: CodeRegion,
    ) -> Result<usize, H::Error> {
        let open = || {
            self.arenas
                .iter()
                .enumerate()
                .filter(|(_, arena)| !arena.retired)
        };
        let near = open().find(|(_, arena)| arena.home.abs_diff(region.start) < ARENA_REACH);
        if let Some((index, _)) = near.or_else(|| open().nth(MAX_ARENAS - 1)) {
            return Ok(index);
        }
        let id = (1..=u8::MAX).find(|&id| self.arenas.iter().all(|arena| arena.id != id));
        let id = id.expect("hosts drop full arenas long before there are 255");
        self.arenas
            .push(Arena::new(id, region.start, host.map_arena(region.start)?));
        Ok(self.arenas.len() - 1)
    }

    fn retire(&mut self, host: &mut impl TranslatorHost, arena: usize) {
        self.arenas[arena].retired = true;
        let memory = self.arenas[arena].memory;
        self.blocks
            .retain(|_, block| !memory.addresses().contains(&block.entry));
        self.lookup
            .withdraw(|pad| memory.addresses().contains(&pad.address));
        host.arena_is_full(memory);
    }

    /// Forgets a full arena that no thread is in any more, so that its memory can be unmapped.
    pub(super) fn drop_arena(&mut self, memory: SharedMemory) {
        self.arenas
            .retain(|arena| arena.memory.address() != memory.address());
    }

    /// Makes the translations of this code unreachable from outside it.
    pub(super) fn forget(&mut self, code: Range<u64>) {
        self.blocks.retain(|key, _| !code.contains(&key.pc));
        self.lookup.withdraw(|pad| code.contains(&pad.target));
    }

    /// Forgets the unit at `pc`, whose code has changed.
    pub(super) fn forget_unit(&mut self, pc: u64) {
        self.blocks.remove(&BlockKey {
            probed: true,
            ..BlockKey::plain(pc)
        });
        if self
            .blocks
            .remove(&BlockKey::plain(pc))
            .is_some_and(|block| block.pad().is_some())
        {
            self.lookup.withdraw(|pad| pad.target == pc);
        }
    }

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
        let state = RegisterState::default()
            .borrowing(x86::RCX)
            .borrowing(x86::R10)
            .with(RegisterState::PROBED);
        Boundary { pc: 0, state }.restore(registers, area);
        let source = self.ends.get(area.pending().source());
        let rsp = &mut registers[usize::from(x86::RSP)];
        *rsp = rsp.wrapping_add_signed(-i64::from(source.delta));
        Boundary {
            pc: source.pc,
            state,
        }
    }

    /// Finishes an indirect branch, recording it as `entry` and leaving the program's registers at
    /// its target.
    pub(super) fn finish_lookup(
        &self,
        registers: &mut Gprs,
        area: &mut ThreadArea,
        entry: impl FnOnce(BranchEntry) -> BranchEntry,
    ) -> Boundary {
        let state = RegisterState::default()
            .borrowing(x86::RCX)
            .borrowing(x86::R10);
        let at = Boundary {
            pc: registers[usize::from(x86::R10)],
            state,
        };
        at.restore(registers, area);
        let entry = entry(area.pending());
        area.push(entry);
        at
    }
}
