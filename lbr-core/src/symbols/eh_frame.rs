//! `.eh_frame`, which stripping leaves: the bounds of functions, and how to unwind them.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrameOffset, LittleEndian, Operation, RegisterRule,
    UnwindSection, X86_64,
};

use super::bytes::SharedBytes;
use super::elf::ElfFile;
use super::frame::{BaseRegister, FrameRule, RegisterSum};

type FrameSection<'a> = gimli::EhFrame<gimli::EndianSlice<'a, LittleEndian>>;

#[derive(Default)]
pub(super) struct EhFrame {
    bytes: SharedBytes,
    bases: BaseAddresses,
    /// The addresses that each entry covers and its offset, lowest first.
    entries: Vec<(Range<u64>, usize)>,
}

impl EhFrame {
    pub fn read(elf: &ElfFile) -> Self {
        let Some((address, bytes)) = elf.section(".eh_frame") else {
            return Self::default();
        };
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = FrameSection::new(&bytes, LittleEndian);

        let mut entries = Vec::new();
        let mut all = section.entries(&bases);
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(FrameSection::cie_from_offset)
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
        let after = self
            .entries
            .partition_point(|(range, _)| range.start <= address);
        self.entries[..after]
            .last()
            .filter(|(range, _)| range.contains(&address))
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.entry_at(address)?.0.clone())
    }

    pub fn rule(&self, address: u64) -> Option<FrameRule> {
        let section = FrameSection::new(&self.bytes, LittleEndian);
        let offset = EhFrameOffset(self.entry_at(address)?.1);
        let entry = section
            .fde_from_offset(&self.bases, offset, FrameSection::cie_from_offset)
            .ok()?;
        let mut context = gimli::UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&section, &self.bases, &mut context, address)
            .ok()?;

        let sum = |expression: &gimli::UnwindExpression<usize>| {
            let expression = expression.get(&section).ok()?;
            simplify(expression.operations(entry.cie().encoding()), address)
        };
        let saved = |register| match row.register(register)? {
            RegisterRule::Offset(offset) => {
                Some(RegisterSum::new(BaseRegister::Frame, offset).loaded())
            }
            RegisterRule::Expression(expression) => sum(&expression).map(RegisterSum::loaded),
            _ => None,
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                base(*register).map(|base| RegisterSum::new(base, *offset))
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

fn base(register: gimli::Register) -> Option<BaseRegister> {
    match register {
        X86_64::RSP => Some(BaseRegister::Sp),
        X86_64::RBP => Some(BaseRegister::Bp),
        _ => None,
    }
}

/// Reduces the expressions that PLTs, signal trampolines and realigned stacks use, for the code at
/// `address`.
fn simplify(
    mut operations: gimli::OperationIter<gimli::EndianSlice<'_, LittleEndian>>,
    address: u64,
) -> Option<RegisterSum> {
    let mut stack: Vec<RegisterSum> = Vec::new();
    while let Some(operation) = operations.next().ok()? {
        let next = match operation {
            // A PLT's rule depends on how far into its entry the instruction pointer is.
            Operation::RegisterOffset {
                register: X86_64::RA,
                offset,
                ..
            } => RegisterSum::new(BaseRegister::Zero, offset.wrapping_add_unsigned(address)),
            Operation::RegisterOffset {
                register, offset, ..
            } => RegisterSum::new(base(register)?, offset),
            Operation::UnsignedConstant { value } => {
                RegisterSum::new(BaseRegister::Zero, value as i64)
            }
            Operation::Deref { .. } => stack.pop().filter(|sum| !sum.load)?.loaded(),
            binary => {
                let right = stack
                    .pop()
                    .filter(|sum| sum.base == BaseRegister::Zero && !sum.load)?
                    .offset;
                let left = stack.pop().filter(|sum| !sum.load)?;
                let offset = match (binary, left.base) {
                    (Operation::Plus, _) => left.offset.wrapping_add(right),
                    (Operation::And, BaseRegister::Zero) => left.offset & right,
                    (Operation::Ge, BaseRegister::Zero) => i64::from(left.offset >= right),
                    (Operation::Shl, BaseRegister::Zero) => left.offset << (right & 63),
                    _ => return None,
                };
                RegisterSum::new(left.base, offset)
            }
        };
        stack.push(next);
    }
    stack.pop()
}
