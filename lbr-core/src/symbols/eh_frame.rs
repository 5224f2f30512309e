//! `.eh_frame`, which stripping leaves: the bounds of functions, and how to unwind them.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrameOffset, LittleEndian, Operation, RegisterRule,
    UnwindSection, X86_64,
};

use super::bytes::Bytes;
use super::elf::Elf;
use super::frame::{Base, FrameRule, Sum};

type Section<'a> = gimli::EhFrame<gimli::EndianSlice<'a, LittleEndian>>;

#[derive(Default)]
pub(super) struct EhFrame {
    bytes: Bytes,
    bases: BaseAddresses,
    /// The addresses that each entry covers and its offset, lowest first.
    entries: Vec<(Range<u64>, usize)>,
}

impl EhFrame {
    pub fn read(elf: &Elf) -> Self {
        let Some((address, bytes)) = elf.section(".eh_frame") else {
            return Self::default();
        };
        let (bases, mut entries) = (BaseAddresses::default().set_eh_frame(address), Vec::new());
        let section = Section::new(&bytes, LittleEndian);
        let mut all = section.entries(&bases);
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(Section::cie_from_offset)
            {
                entries.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        entries.sort_unstable_by_key(|(range, _)| (range.start, range.end));
        Self {
            bytes,
            bases,
            entries,
        }
    }

    fn entry_at(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let below = &self.entries[..self
            .entries
            .partition_point(|(range, _)| range.start <= address)];
        below.last().filter(|(range, _)| range.contains(&address))
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.entry_at(address)?.0.clone())
    }

    pub fn rule(&self, address: u64) -> Option<FrameRule> {
        let (section, offset) = (
            Section::new(&self.bytes, LittleEndian),
            EhFrameOffset(self.entry_at(address)?.1),
        );
        let entry = section
            .fde_from_offset(&self.bases, offset, Section::cie_from_offset)
            .ok()?;
        let mut context = gimli::UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&section, &self.bases, &mut context, address)
            .ok()?;
        let sum = |expression: &gimli::UnwindExpression<usize>| {
            simplify(
                expression
                    .get(&section)
                    .ok()?
                    .operations(entry.cie().encoding()),
                address,
            )
        };
        let saved = |register| match row.register(register)? {
            RegisterRule::Offset(offset) => Some(Sum::new(Base::Frame, offset).loaded()),
            RegisterRule::Expression(expression) => sum(&expression).map(Sum::loaded),
            _ => None,
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                base(*register).map(|base| Sum::new(base, *offset))
            }
            CfaRule::Expression(expression) => sum(expression),
        };
        Some(FrameRule {
            frame,
            ip: saved(X86_64::RA),
            bp: saved(X86_64::RBP),
            is_signal: entry.is_signal_trampoline(),
        })
    }
}

fn base(register: gimli::Register) -> Option<Base> {
    match register {
        X86_64::RSP => Some(Base::Sp),
        X86_64::RBP => Some(Base::Bp),
        _ => None,
    }
}

/// Reduces the expressions that PLTs, signal trampolines and realigned stacks use, for the code at
/// `address`.
fn simplify(
    mut operations: gimli::OperationIter<gimli::EndianSlice<'_, LittleEndian>>,
    address: u64,
) -> Option<Sum> {
    let mut stack: Vec<Sum> = Vec::new();
    while let Some(operation) = operations.next().ok()? {
        let next = match operation {
            Operation::RegisterOffset {
                register: X86_64::RA,
                offset,
                ..
            } => Sum::new(Base::Zero, offset.wrapping_add_unsigned(address)),
            Operation::RegisterOffset {
                register, offset, ..
            } => Sum::new(base(register)?, offset),
            Operation::UnsignedConstant { value } => Sum::new(Base::Zero, value as i64),
            Operation::Deref { .. } => stack.pop().filter(|sum| !sum.load)?.loaded(),
            binary => {
                let right = stack
                    .pop()
                    .filter(|sum| sum.base == Base::Zero && !sum.load)?
                    .offset;
                let left = stack.pop().filter(|sum| !sum.load)?;
                let offset = match (binary, left.base) {
                    (Operation::Plus, _) => left.offset.wrapping_add(right),
                    (Operation::And, Base::Zero) => left.offset & right,
                    (Operation::Ge, Base::Zero) => i64::from(left.offset >= right),
                    (Operation::Shl, Base::Zero) => left.offset << (right & 63),
                    _ => return None,
                };
                Sum::new(left.base, offset)
            }
        };
        stack.push(next);
    }
    stack.pop()
}
