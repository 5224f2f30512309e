//! Names for PLT entries. Linkers lay them out differently, but each entry jumps through its own
//! GOT slot.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{Code, Instruction, Register};
use object::read::elf::{ElfFile64, Rela, SectionHeader};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex, elf};

use super::elf::{ElfFile, PLT_SECTIONS};
use crate::arch::decode::decoder_at;

/// The size of an entry. One that only jumps, as in `.plt.got`, may take the narrow size.
const WIDE_ROW: u64 = 16;
const NARROW_ROW: u64 = 8;

#[derive(Default)]
pub(super) struct PltStubs {
    pub sections: Vec<Range<u64>>,
    pub entries: Vec<(Range<u64>, String)>,
}

/// `name_at` names an ifunc's resolver, which is all that its relocation gives.
pub(super) fn stubs(elf: &ElfFile, name_at: impl Fn(u64) -> Option<String>) -> PltStubs {
    let mut stubs = PltStubs::default();
    let Some(file) = elf.parse().filter(|_| elf.is_x86_64()) else {
        return stubs;
    };
    let slots = slot_names(&file, name_at);
    for name in PLT_SECTIONS {
        let Some(section) = file.section_by_name(name) else {
            continue;
        };
        let (start, code) = (section.address(), section.data().unwrap_or_default());
        if let Some(end) = start.checked_add(code.len() as u64)
            && end > start
        {
            stubs.entries.extend(entries(name, start, code, &slots));
            stubs.sections.push(start..end);
        }
    }
    stubs
}

/// The entries of one section. `slots` has the name for each address in the GOT.
fn entries(
    section: &str,
    start: u64,
    code: &[u8],
    slots: &HashMap<u64, String>,
) -> Vec<(Range<u64>, String)> {
    // The offset in the section of each jump through a slot, and the slot's name.
    let mut jumps = Vec::new();
    let mut calls = 0;
    for instruction in decoder_at(code, start) {
        if instruction.is_call_near() {
            calls += 1;
        }
        if (instruction.is_jmp_near_indirect() || loads_target(&instruction))
            && instruction.is_ip_rel_memory_operand()
            && let Some(name) = slots.get(&instruction.ip_rel_memory_address())
        {
            jumps.push((instruction.ip() - start, name));
        }
    }

    let size = code.len() as u64;
    let is_narrow = !size.is_multiple_of(WIDE_ROW)
        || jumps
            .windows(2)
            .any(|pair| pair[1].0 - pair[0].0 == NARROW_ROW);
    let row = if is_narrow { NARROW_ROW } else { WIDE_ROW };
    // An entry with a retpoline and lazy binding takes two rows.
    let length = if calls > 1 { 2 * row } else { row };
    let row_at = |offset: u64| start + offset / row * row;

    let mut entries = Vec::new();
    // What comes before the first entry calls the dynamic linker.
    let first = jumps
        .first()
        .map_or(start + size, |&(offset, _)| row_at(offset));
    if first > start {
        entries.push((start..first, section.to_owned()));
    }
    for (offset, name) in jumps {
        let entry = row_at(offset);
        entries.push((entry..entry.saturating_add(length), format!("{name}@plt")));
    }
    entries
}

/// With lld's `-z retpolineplt`, an entry loads its slot into `r11` for a thunk at the start of the
/// section.
fn loads_target(instruction: &Instruction) -> bool {
    instruction.code() == Code::Mov_r64_rm64 && instruction.op0_register() == Register::R11
}

/// The function that the dynamic linker puts in each slot of the GOT, by the slot's address.
fn slot_names(
    file: &ElfFile64<'_>,
    name_at: impl Fn(u64) -> Option<String>,
) -> HashMap<u64, String> {
    let (endian, symbols) = (file.endian(), file.dynamic_symbol_table());
    let name = |relocation: &elf::Rela64<_>| match relocation.r_type(endian, false) {
        elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
            let index = SymbolIndex(relocation.r_sym(endian, false) as usize);
            let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
            Some(symbol.name().ok()?.to_owned())
        }
        elf::R_X86_64_IRELATIVE => name_at(relocation.r_addend(endian) as u64),
        _ => None,
    };

    let mut names = HashMap::new();
    for table in [".rela.plt", ".rela.dyn", ".rela.iplt"] {
        if let Some(section) = file.section_by_name(table)
            && let Ok(Some((relocations, _))) =
                section.elf_section_header().rela(endian, file.data())
        {
            for relocation in relocations {
                if let Some(name) = name(relocation) {
                    names.insert(relocation.r_offset(endian), name);
                }
            }
        }
    }
    names
}
