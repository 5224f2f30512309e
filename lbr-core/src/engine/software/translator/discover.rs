//! Finding the code to translate in one go: all that jumps lead to from an address, which is about
//! a function.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};

use super::TranslatorHost;
use super::decode::{DecodedInstruction, InstructionFlow, MAX_LEN};
use crate::engine::software::pages::{PAGE, PageVec, page_vec};
use crate::engine::software::regions::{CodeRegion, VSYSCALL_PAGE};

/// Jumps are followed within this many bytes around the start.
const WINDOW: usize = 128 << 10;
const MAX_INSTRUCTIONS: usize = 2048;

const DECODED: u8 = 1;
/// A block starts here.
const LABEL: u8 = 2;
/// An indirect branch is expected to come here.
const LANDING: u8 = 4;

/// How much of the code around an address to translate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UnitExtent {
    Function,
    /// Up to the first unconditional branch.
    Straight,
    Instruction,
}

/// The instructions to translate next. Its buffers are used again and again.
pub(super) struct TranslationUnit {
    base: u64,
    bytes: PageVec<u8>,
    /// A bit for each page of `bytes` that has been read.
    pages_read: u64,
    /// Bytes from here on could not be read.
    readable_end: u64,
    notes: PageVec<u8>,
    noted: PageVec<u32>,
    pending: PageVec<u64>,
    pub(super) instructions: PageVec<DecodedInstruction>,
    /// Stretches of `instructions` that follow each other in memory, by address.
    pub(super) runs: PageVec<Range<usize>>,
}

impl TranslationUnit {
    pub(super) fn new() -> Self {
        let zeros =
            |len| allocator_api2::vec::from_elem_in(0, len, super::super::pages::PageAllocator);
        Self {
            base: 0,
            bytes: zeros(WINDOW + PAGE),
            pages_read: 0,
            readable_end: 0,
            notes: zeros(WINDOW),
            noted: page_vec(),
            pending: page_vec(),
            instructions: page_vec(),
            runs: page_vec(),
        }
    }

    /// Gathers the code at `start`, stopping at what `is_translated` already.
    pub(super) fn discover(
        &mut self,
        host: &impl TranslatorHost,
        region: CodeRegion,
        start: u64,
        extent: UnitExtent,
        is_translated: impl Fn(u64) -> bool,
    ) {
        self.reset(start);
        let reach = region.start.max(self.base)..region.end.min(self.base + WINDOW as u64);
        let is_new =
            |pc| reach.contains(&pc) && (extent != UnitExtent::Function || !is_translated(pc));
        let limit = if extent == UnitExtent::Instruction {
            1
        } else {
            MAX_INSTRUCTIONS
        };
        self.pending.push(start);
        while let Some(pc) = self.pending.pop() {
            let first = self.instructions.len();
            if !self.has(pc, DECODED) && first < limit {
                self.decode_run(
                    host,
                    pc,
                    &reach,
                    limit,
                    extent == UnitExtent::Function,
                    &is_new,
                );
                self.runs.push(first..self.instructions.len());
            }
            if extent == UnitExtent::Function && self.has(pc, DECODED) {
                self.note(pc, LABEL);
            }
        }
        let instructions = &self.instructions;
        self.runs
            .sort_unstable_by_key(|run| instructions[run.start].pc);
    }

    fn reset(&mut self, start: u64) {
        for offset in self.noted.drain(..) {
            self.notes[offset as usize] = 0;
        }
        self.base = start.saturating_sub(WINDOW as u64 / 2) & !(PAGE as u64 - 1);
        (self.pages_read, self.readable_end) = (0, u64::MAX);
        self.instructions.clear();
        self.runs.clear();
    }

    fn decode_run(
        &mut self,
        host: &impl TranslatorHost,
        mut pc: u64,
        reach: &Range<u64>,
        limit: usize,
        follow: bool,
        is_new: &impl Fn(u64) -> bool,
    ) {
        let mut instruction = Instruction::default();
        loop {
            let bytes = self.read_from(host, pc, reach.end);
            let (bytes, first) = (&self.bytes[bytes], pc);
            let mut decoder = Decoder::with_ip(64, bytes, pc, DecoderOptions::NONE);
            // The last instruction of these bytes may be cut short, so it waits for the next read.
            while pc == first || decoder.position() + MAX_LEN <= bytes.len() {
                let rest = &bytes[decoder.position()..];
                let decoded = DecodedInstruction::new(&mut decoder, &mut instruction, rest);
                note(&mut self.notes, &mut self.noted, pc - self.base, DECODED);
                self.instructions.push(decoded);
                pc = decoded.next();
                if follow
                    && matches!(
                        decoded.flow,
                        InstructionFlow::Jump
                            | InstructionFlow::Cond(_)
                            | InstructionFlow::ShortCond
                    )
                    && is_new(decoded.target)
                {
                    self.pending.push(decoded.target);
                }
                if !decoded.flow.goes_on()
                    || !reach.contains(&pc)
                    || self.instructions.len() >= limit
                {
                    return;
                }
                if matches!(
                    decoded.flow,
                    InstructionFlow::Call | InstructionFlow::IndirectCall
                ) {
                    if !follow || !is_new(pc) {
                        return;
                    }
                    note(
                        &mut self.notes,
                        &mut self.noted,
                        pc - self.base,
                        LABEL | LANDING,
                    );
                }
                if self.notes[(pc - self.base) as usize] & DECODED != 0 {
                    self.pending.push(pc);
                    return;
                }
            }
        }
    }

    /// Reads enough for an instruction at `pc`, and returns the part of `bytes` from there that is
    /// now valid.
    fn read_from(&mut self, host: &impl TranslatorHost, pc: u64, code_end: u64) -> Range<usize> {
        let offset = (pc - self.base) as usize;
        let last_page = (offset + MAX_LEN - 1) / PAGE;
        for page in offset / PAGE..=last_page {
            if self.pages_read >> page & 1 == 0 {
                self.pages_read |= 1 << page;
                let (address, buffer) = (
                    self.base + (page * PAGE) as u64,
                    &mut self.bytes[page * PAGE..][..PAGE],
                );
                if address == VSYSCALL_PAGE {
                    fill_vsyscall_page(buffer);
                } else if !host.read_page(address, buffer, address < code_end) {
                    self.readable_end = self.readable_end.min(address);
                }
            }
        }
        let end =
            ((last_page + 1) * PAGE).min(self.readable_end.saturating_sub(self.base) as usize);
        offset..end.max(offset)
    }

    fn note(&mut self, pc: u64, note_bits: u8) {
        note(&mut self.notes, &mut self.noted, pc - self.base, note_bits);
    }

    fn has(&self, pc: u64, note_bits: u8) -> bool {
        let notes = self.notes.get(pc.wrapping_sub(self.base) as usize);
        notes.is_some_and(|notes| notes & note_bits == note_bits)
    }

    /// The targets of the calls that its start runs into if no branch is taken. Compilers put the
    /// likely path there.
    pub(super) fn first_calls(&self) -> impl Iterator<Item = u64> {
        let first = self
            .runs
            .iter()
            .find(|run| run.start == 0)
            .cloned()
            .unwrap_or_default();
        self.instructions[first]
            .iter()
            .filter(|call| call.flow == InstructionFlow::Call)
            .map(|call| call.target)
    }

    /// Whether a block of this unit starts at `pc`.
    pub(super) fn is_label(&self, pc: u64) -> bool {
        self.has(pc, DECODED | LABEL)
    }

    /// Whether a call in this unit returns to `pc`.
    pub(super) fn is_return_site(&self, pc: u64) -> bool {
        self.has(pc, LANDING)
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> &[u8] {
        &self.bytes[(range.start - self.base) as usize..(range.end - self.base) as usize]
    }
}

#[inline]
fn note(notes: &mut [u8], noted: &mut PageVec<u32>, offset: u64, bits: u8) {
    if notes[offset as usize] == 0 {
        noted.push(offset as u32);
    }
    notes[offset as usize] |= bits;
}

/// The kernel emulates each of the three entries as `mov rax, number; syscall; ret`, and hides the
/// bytes.
fn fill_vsyscall_page(page: &mut [u8]) {
    page.fill(0xf4);
    for (entry, number) in
        page.chunks_mut(1024)
            .zip([libc::SYS_gettimeofday, libc::SYS_time, libc::SYS_getcpu])
    {
        let [low, high, ..] = number.to_le_bytes();
        entry[..10].copy_from_slice(&[0x48, 0xc7, 0xc0, low, high, 0, 0, 0x0f, 0x05, 0xc3]);
    }
}
