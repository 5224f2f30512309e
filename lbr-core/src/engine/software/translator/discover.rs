//! Finding the code to translate in one go: all that jumps lead to from an address, which is about
//! a function.

use std::ops::Range;

use iced_x86::Instruction;

use super::decode::{DecodedInstruction, InstructionFlow, may_enter_kernel};
use super::exit::Refusal;
use super::host::TranslatorHost;
use crate::arch::decode::{MAX_INSTRUCTION_BYTES, decoder_at};
use crate::engine::software::pages::{PAGE, PageVec, filled_page_vec, is_in_same_page, page_vec};
use crate::engine::software::regions::{CodeRegion, VSYSCALL_PAGE};

/// Jumps are followed within this many bytes around the start.
const WINDOW: usize = 128 << 10;
const MAX_INSTRUCTIONS: usize = 2048;

/// How much of the code around an address to translate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UnitExtent {
    Function,
    /// As much of a function as jumps lead to within the start's page.
    Page,
    Instruction,
}

/// Where the search for a unit's instructions stops.
struct UnitBounds<F> {
    addresses: Range<u64>,
    most_instructions: usize,
    /// Whether to go on at a jump's target, or after a call.
    should_follow: F,
}

/// The instructions to translate next. Its buffers are used again and again.
pub(super) struct TranslationUnit {
    stays_out_of_kernel: bool,
    window: CodeWindow,
    notes: AddressNotes,
    /// Addresses at which a block must start, and which are still to be looked at.
    pending: PageVec<u64>,
    /// In the order in which they were found.
    pub(super) instructions: PageVec<DecodedInstruction>,
    /// Stretches of `instructions` that follow each other in memory, by address.
    pub(super) runs: PageVec<Range<usize>>,
}

impl TranslationUnit {
    pub(super) fn new(stays_out_of_kernel: bool) -> Self {
        Self {
            stays_out_of_kernel,
            window: CodeWindow::new(),
            notes: AddressNotes::new(),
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
        let base = start.saturating_sub(WINDOW as u64 / 2) & !(PAGE as u64 - 1);
        self.window.move_to(base);
        self.notes.move_to(base);
        self.instructions.clear();
        self.runs.clear();

        let is_in_extent = |pc: u64| match extent {
            UnitExtent::Function => true,
            UnitExtent::Page => is_in_same_page(pc, start),
            UnitExtent::Instruction => false,
        };
        let addresses = region.start.max(base)..region.end.min(base + WINDOW as u64);
        let bounds = UnitBounds {
            addresses: addresses.clone(),
            most_instructions: match extent {
                UnitExtent::Instruction => 1,
                UnitExtent::Function | UnitExtent::Page => MAX_INSTRUCTIONS,
            },
            should_follow: |pc| is_in_extent(pc) && addresses.contains(&pc) && !is_translated(pc),
        };

        self.pending.push(start);
        while let Some(pc) = self.pending.pop() {
            let first = self.instructions.len();
            if !self.notes.has(pc, DECODED) && first < bounds.most_instructions {
                self.decode_run(host, pc, &bounds);
                self.runs.push(first..self.instructions.len());
            }
            if extent != UnitExtent::Instruction && self.notes.has(pc, DECODED) {
                self.notes.add(pc, LABEL);
            }
        }

        self.runs
            .sort_unstable_by_key(|run| self.instructions[run.start].pc);
    }

    /// Decodes from `pc` on, for as long as control goes on through memory.
    fn decode_run(
        &mut self,
        host: &impl TranslatorHost,
        mut pc: u64,
        bounds: &UnitBounds<impl Fn(u64) -> bool>,
    ) {
        let mut scratch = Instruction::default();
        loop {
            let bytes = self.window.read_from(host, pc, bounds.addresses.end);
            let mut decoder = decoder_at(bytes, pc);
            let first = pc;

            // The last instruction of these bytes may be cut short, so it waits for the next read.
            while pc == first || decoder.position() + MAX_INSTRUCTION_BYTES <= bytes.len() {
                let rest = &bytes[decoder.position()..];
                let mut decoded = DecodedInstruction::new(&mut decoder, &mut scratch, rest);
                if self.stays_out_of_kernel && may_enter_kernel(decoded.flow, &scratch) {
                    decoded.flow = InstructionFlow::Refused(Refusal::EntersKernel);
                }
                self.notes.add(pc, DECODED);
                self.instructions.push(decoded);
                pc = decoded.next();

                if decoded.flow.is_direct_jump() && (bounds.should_follow)(decoded.target) {
                    self.pending.push(decoded.target);
                }
                if !decoded.flow.goes_on()
                    || !bounds.addresses.contains(&pc)
                    || self.instructions.len() >= bounds.most_instructions
                {
                    return;
                }
                if decoded.flow.is_call() {
                    if !(bounds.should_follow)(pc) {
                        return;
                    }
                    self.notes.add(pc, LABEL | RETURN_SITE);
                }
                // This run has met an earlier one, which needs a block here to jump to.
                if self.notes.has(pc, DECODED) {
                    self.pending.push(pc);
                    return;
                }
            }
        }
    }

    /// The targets of the calls that its start runs into if no branch is taken. Compilers put the
    /// likely path there.
    pub(super) fn first_calls(&self) -> impl Iterator<Item = u64> {
        let first_run = self.runs.iter().find(|run| run.start == 0);
        self.instructions[first_run.cloned().unwrap_or_default()]
            .iter()
            .filter(|instruction| instruction.flow == InstructionFlow::Call)
            .map(|call| call.target)
    }

    /// Whether a block of this unit starts at `pc`.
    pub(super) fn is_label(&self, pc: u64) -> bool {
        self.notes.has(pc, DECODED | LABEL)
    }

    /// Whether a call in this unit returns to `pc`.
    pub(super) fn is_return_site(&self, pc: u64) -> bool {
        self.notes.has(pc, RETURN_SITE)
    }

    /// The program's bytes at addresses that the unit's instructions cover.
    pub(super) fn bytes(&self, addresses: Range<u64>) -> &[u8] {
        let CodeWindow { base, bytes, .. } = &self.window;
        &bytes[(addresses.start - base) as usize..(addresses.end - base) as usize]
    }

    pub(super) fn bytes_of(&self, instruction: &DecodedInstruction) -> &[u8] {
        self.bytes(instruction.pc..instruction.next())
    }
}

/// An instruction starts here.
const DECODED: u8 = 1;
/// A block starts here.
const LABEL: u8 = 2;
/// A call returns here, so the block needs a landing pad.
const RETURN_SITE: u8 = 4;

/// Which of those hold for each address in the window.
struct AddressNotes {
    base: u64,
    bits: PageVec<u8>,
    /// The offsets that have any, so that clearing them takes no longer than setting them did.
    used: PageVec<u32>,
}

impl AddressNotes {
    fn new() -> Self {
        Self {
            base: 0,
            bits: filled_page_vec(0, WINDOW),
            used: page_vec(),
        }
    }

    fn move_to(&mut self, base: u64) {
        self.base = base;
        for offset in self.used.drain(..) {
            self.bits[offset as usize] = 0;
        }
    }

    #[inline]
    fn add(&mut self, pc: u64, notes: u8) {
        let offset = (pc - self.base) as usize;
        if self.bits[offset] == 0 {
            self.used.push(offset as u32);
        }
        self.bits[offset] |= notes;
    }

    #[inline]
    fn has(&self, pc: u64, notes: u8) -> bool {
        let bits = self.bits.get(pc.wrapping_sub(self.base) as usize);
        bits.is_some_and(|bits| bits & notes == notes)
    }
}

/// A copy of the program's bytes around a unit. Each page is read when it is first needed.
struct CodeWindow {
    base: u64,
    /// With one more page, for an instruction that starts at the window's end.
    bytes: PageVec<u8>,
    /// A bit for each page of `bytes` that has been read.
    pages_read: u64,
    /// Bytes from here on could not be read.
    readable_end: u64,
}

impl CodeWindow {
    fn new() -> Self {
        Self {
            base: 0,
            bytes: filled_page_vec(0, WINDOW + PAGE),
            pages_read: 0,
            readable_end: 0,
        }
    }

    fn move_to(&mut self, base: u64) {
        self.base = base;
        self.pages_read = 0;
        self.readable_end = u64::MAX;
    }

    /// The bytes from `pc` to the end of a page. They hold a whole instruction, if it is readable.
    fn read_from(&mut self, host: &impl TranslatorHost, pc: u64, code_end: u64) -> &[u8] {
        let offset = (pc - self.base) as usize;
        let last_page = (offset + MAX_INSTRUCTION_BYTES - 1) / PAGE;
        for page in offset / PAGE..=last_page {
            if self.pages_read & (1 << page) == 0 {
                self.pages_read |= 1 << page;
                self.read_page(host, page, code_end);
            }
        }

        let readable = self.readable_end.saturating_sub(self.base) as usize;
        let end = readable.min((last_page + 1) * PAGE);
        &self.bytes[offset..end.max(offset)]
    }

    fn read_page(&mut self, host: &impl TranslatorHost, page: usize, code_end: u64) {
        let address = self.base + (page * PAGE) as u64;
        let buffer = &mut self.bytes[page * PAGE..][..PAGE];
        if address == VSYSCALL_PAGE {
            fill_vsyscall_page(buffer);
        } else if !host.read_page(address, buffer, address < code_end) {
            self.readable_end = self.readable_end.min(address);
        }
    }
}

/// The kernel emulates the three entries of this page, and hides their bytes. They stand for those
/// of arch/x86/entry/vsyscall/vsyscall_emu_64.S.
fn fill_vsyscall_page(page: &mut [u8]) {
    const CALLS: [i64; 3] = [libc::SYS_gettimeofday, libc::SYS_time, libc::SYS_getcpu];
    const ENTRY_SPACING: usize = 1024;
    const HLT: u8 = 0xf4;

    page.fill(HLT);
    for (entry, number) in page.chunks_mut(ENTRY_SPACING).zip(CALLS) {
        let [low, high, ..] = number.to_le_bytes();
        // mov rax, number; syscall; ret
        let code = [0x48, 0xc7, 0xc0, low, high, 0, 0, 0x0f, 0x05, 0xc3];
        entry[..code.len()].copy_from_slice(&code);
    }
}
