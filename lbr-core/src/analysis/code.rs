//! A function's instructions, as far as they are known.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind,
};

use crate::analysis::thunks::landing_end;
use crate::model::{BranchKind, ModuleId, Place};
use crate::symbols::Symbolizer;

const LONGEST_INSTRUCTION: u64 = 15;
/// How far a retpoline's inner call leads at most, over its trap and any padding.
const LONGEST_TRAP: u64 = 32;
/// A symbol that claims more is not one function's.
const LARGEST_FUNCTION: u64 = 16 << 20;

/// What an instruction does to the flow of control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Control {
    Plain,
    /// A `nop` or an `int3`, which may only fill a gap.
    Padding,
    /// Traps.
    Stop,
    /// With its target's offset, if it is direct.
    Branch(BranchKind, Option<u64>),
    /// There is no code: a recording says that an instruction starts here, and no more.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Op {
    pub offset: u64,
    /// 0 if unknown.
    pub length: u8,
    pub control: Control,
}

/// The instructions in `range`. `marks` are the offsets, in order, at which a recording shows one
/// to start.
pub(super) fn ops(
    symbols: &Symbolizer,
    module: ModuleId,
    range: Range<u64>,
    marks: &[u64],
) -> Vec<Op> {
    let mut marks = marks
        .iter()
        .copied()
        .filter(|mark| range.contains(mark))
        .peekable();
    let mut ops = Vec::new();
    let bytes = (range.end - range.start <= LARGEST_FUNCTION).then(|| {
        code(
            symbols,
            module,
            range.start..range.end.saturating_add(LONGEST_INSTRUCTION),
        )
    });
    if let Some(bytes) = bytes.flatten() {
        let mut decoder = Decoder::with_ip(64, &bytes, range.start, DecoderOptions::NONE);
        while decoder.can_decode() && range.contains(&decoder.ip()) {
            let instruction = decoder.decode();
            let offset = instruction.ip();
            ops.push(Op {
                offset,
                length: instruction.len() as u8,
                control: control(&instruction),
            });
            while marks.next_if(|&mark| mark <= offset).is_some() {}
            // Data in the code, or a jump past a prefix: the recording knows better.
            if let Some(&mark) = marks.peek().filter(|&&mark| mark < instruction.next_ip()) {
                if decoder.set_position((mark - range.start) as usize).is_err() {
                    break;
                }
                decoder.set_ip(mark);
            }
        }
    }
    ops.extend(marks.map(|offset| Op {
        offset,
        length: 0,
        control: Control::Unknown,
    }));
    ops
}

/// Leaves out the insides of inlined thunks, which would seem never to have run once their branches
/// are folded.
pub(super) fn without_thunks(
    symbols: &Symbolizer,
    module: ModuleId,
    mut ops: Vec<Op>,
    marks: &[u64],
) -> Vec<Op> {
    let is_unmarked = |range: &Range<u64>| {
        let next = marks.get(marks.partition_point(|&mark| mark < range.start));
        next.is_none_or(|mark| !range.contains(mark))
    };
    let mut insides = Vec::new();
    for (index, op) in ops.iter().enumerate() {
        let Control::Branch(BranchKind::Call, Some(target)) = op.control else {
            continue;
        };
        if !(1..=LONGEST_TRAP).contains(&target.wrapping_sub(op.offset)) {
            continue;
        }
        let Some(end) = landing_end(symbols, Place::new(module, target)) else {
            continue;
        };

        // The inner call stays where it stands for the branch, which is unless a jump passes over
        // it.
        let is_jumped_over =
            index > 0 && ops[index - 1].control == Control::Branch(BranchKind::Jump, Some(end));
        let inside = if is_jumped_over {
            op.offset..end
        } else {
            op.offset + 1..end
        };
        if is_unmarked(&inside) {
            insides.push(inside);
        }
    }
    ops.retain(|op| {
        let next = insides.get(insides.partition_point(|inside| inside.end <= op.offset));
        next.is_none_or(|inside| !inside.contains(&op.offset))
    });
    ops
}

/// What the instruction at `place` does, if its code is there.
pub(super) fn control_at(symbols: &Symbolizer, place: Place) -> Option<Control> {
    decode(symbols, place, place.offset.0).map(|instruction| control(&instruction))
}

fn code(symbols: &Symbolizer, module: ModuleId, offsets: Range<u64>) -> Option<Vec<u8>> {
    symbols
        .is_x86_64(module)
        .then(|| symbols.code(module, offsets))
        .flatten()
}

fn decode(symbols: &Symbolizer, place: Place, ip: u64) -> Option<Instruction> {
    let bytes = code(
        symbols,
        place.module,
        place.offset.0..place.offset.0.saturating_add(LONGEST_INSTRUCTION),
    )?;
    Some(Decoder::with_ip(64, &bytes, ip, DecoderOptions::NONE).decode())
}

fn control(instruction: &Instruction) -> Control {
    let target =
        (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64());
    let kind = match instruction.flow_control() {
        _ if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) => {
            return Control::Padding;
        }
        _ if instruction.mnemonic() == Mnemonic::Hlt => return Control::Stop,
        FlowControl::ConditionalBranch => BranchKind::Cond,
        FlowControl::UnconditionalBranch => BranchKind::Jump,
        FlowControl::IndirectBranch => BranchKind::IndirectJump,
        // `syscall` is a call too, with no target.
        FlowControl::Call if target.is_some() => BranchKind::Call,
        FlowControl::IndirectCall => BranchKind::IndirectCall,
        FlowControl::Return => BranchKind::Ret,
        FlowControl::Exception => return Control::Stop,
        _ => return Control::Plain,
    };
    Control::Branch(kind, target)
}

/// Writes instructions in Intel syntax.
pub(super) struct Printer(IntelFormatter);

impl Printer {
    pub fn new() -> Self {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_space_after_operand_separator(true);
        options.set_first_operand_char_index(7);
        options.set_signed_immediate_operands(true);
        Self(formatter)
    }

    /// The instruction at `place`, with `target` in place of a direct branch's address.
    pub fn print(
        &mut self,
        symbols: &Symbolizer,
        place: Place,
        target: Option<&str>,
    ) -> Option<String> {
        let instruction = decode(symbols, place, symbols.elf_address(place)?.0)?;
        let mut text = String::new();
        match target {
            None if instruction.mnemonic() != Mnemonic::Nop => {
                self.0.format(&instruction, &mut text)
            }
            None => text += "nop",
            Some(target) => {
                self.0.format_mnemonic(&instruction, &mut text);
                text = format!("{text:6} {target}");
            }
        }
        Some(text)
    }
}
