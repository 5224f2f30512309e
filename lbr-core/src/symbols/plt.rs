//! Names for PLT entries. Linkers lay them out differently, but each entry jumps through its own
//! GOT slot.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Register};
use object::read::elf::{ElfFile64, Rela, SectionHeader};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SymbolIndex, elf};

use super::elf::Elf;

#[derive(Default)]
pub(super) struct Stubs {
    pub sections: Vec<Range<u64>>,
    pub entries: Vec<(Range<u64>, String)>,
}

/// `name_at` names an ifunc's resolver, which is all that its relocation gives.
pub(super) fn stubs(elf: &Elf, name_at: impl Fn(u64) -> Option<String>) -> Stubs {
    let mut stubs = Stubs::default();
    let Some(file) = elf.parse().filter(|_| elf.is_x86_64()) else {
        return stubs;
    };
    let slots = slot_names(&file, name_at);
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some(section) = file.section_by_name(name) else {
            continue;
        };
        let (start, code) = (section.address(), section.data().unwrap_or_default());
        let Some(end) = start
            .checked_add(code.len() as u64)
            .filter(|&end| end > start)
        else {
            continue;
        };
        let instructions: Vec<_> = Decoder::with_ip(64, code, start, DecoderOptions::NONE)
            .into_iter()
            .collect();
        let jumps: Vec<_> = instructions
            .iter()
            .filter(|jump| {
                (jump.is_jmp_near_indirect() || loads_target(jump))
                    && jump.is_ip_rel_memory_operand()
            })
            .filter_map(|jump| Some((jump.ip() - start, slots.get(&jump.ip_rel_memory_address())?)))
            .collect();
        let narrow =
            code.len() % 16 != 0 || jumps.windows(2).any(|pair| pair[1].0 - pair[0].0 == 8);
        let size = if narrow { 8 } else { 16 };
        // An entry with a retpoline and lazy binding takes two rows.
        let has_calls = instructions
            .iter()
            .filter(|instruction| instruction.is_call_near())
            .count()
            > 1;
        let length = if has_calls { 2 * size } else { size };
        let entry = |offset: u64| start + offset / size * size;
        // What comes before the first entry calls the dynamic linker.
        let first = jumps.first().map_or(end, |&(offset, _)| entry(offset));
        stubs
            .entries
            .extend((first > start).then(|| (start..first, name.to_owned())));
        let named = |&(offset, name)| {
            (
                entry(offset)..entry(offset).saturating_add(length),
                format!("{name}@plt"),
            )
        };
        stubs.entries.extend(jumps.iter().map(named));
        stubs.sections.push(start..end);
    }
    stubs
}

/// With lld's `-z retpolineplt`, an entry loads its slot into `r11` for a thunk at the start of the
/// section.
fn loads_target(instruction: &Instruction) -> bool {
    instruction.code() == Code::Mov_r64_rm64 && instruction.op0_register() == Register::R11
}

fn slot_names(
    file: &ElfFile64<'_>,
    name_at: impl Fn(u64) -> Option<String>,
) -> HashMap<u64, String> {
    let (endian, symbols) = (file.endian(), file.dynamic_symbol_table());
    let name = |relocation: &elf::Rela64<_>| match relocation.r_type(endian, false) {
        elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
            let index = SymbolIndex(relocation.r_sym(endian, false) as usize);
            Some(
                symbols
                    .as_ref()?
                    .symbol_by_index(index)
                    .ok()?
                    .name()
                    .ok()?
                    .to_owned(),
            )
        }
        elf::R_X86_64_IRELATIVE => name_at(relocation.r_addend(endian) as u64),
        _ => None,
    };
    let tables = [".rela.plt", ".rela.dyn", ".rela.iplt"]
        .into_iter()
        .filter_map(|name| {
            file.section_by_name(name)?
                .elf_section_header()
                .rela(endian, file.data())
                .ok()
                .flatten()
        });
    let relocations = tables.flat_map(|(relocations, _)| relocations);
    relocations
        .filter_map(|relocation| Some((relocation.r_offset(endian), name(relocation)?)))
        .collect()
}
