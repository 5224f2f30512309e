//! A module's global variables, and where its threads keep `errno`.

use std::sync::Arc;

use iced_x86::{FlowControl, Mnemonic, OpKind, Register};
use object::{Object, ObjectSymbol, SymbolKind};

use super::{Image, NamePattern};
use crate::model::Place;
use crate::values::ValueType;

/// `__errno_location` is never longer.
const LONGEST_ERRNO_CODE: u64 = 32;

/// Where some data of a module is. Only code has [`Place`]s, so it is told by its distance from one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DataPlace {
    code: Place,
    distance: u64,
}

impl DataPlace {
    /// Its address in a process, if `mapping` is of that code.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn address_by(self, mapping: &crate::model::Mapping) -> Option<u64> {
        let code = mapping.runtime_address(self.code)?;
        Some(code.0.wrapping_add(self.distance))
    }
}

pub(crate) struct GlobalVariable {
    pub name: String,
    /// As `nm` shows it.
    pub address: u64,
    pub size: u64,
    pub is_thread_local: bool,
}

/// `errno` is this far from a thread's `fs_base`, and as much further as the word at `more` says.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ErrnoPlace {
    pub offset: u64,
    /// The loader fills it in for a shared library.
    pub more: Option<DataPlace>,
}

impl Image {
    pub fn data_place(&self, address: u64) -> Option<DataPlace> {
        let code = self.binary.elf.code_sections().first()?.start;
        Some(DataPlace {
            code: self.place_of(code)?,
            distance: address.wrapping_sub(code),
        })
    }

    /// Whether the module has data at this address, as `nm` would show it.
    pub fn holds_data_at(&self, address: u64) -> bool {
        use object::ObjectSegment;
        let file = self.binary.elf.parse();
        let mut segments = file.iter().flat_map(|file| file.segments());
        segments.any(|segment| address.wrapping_sub(segment.address()) < segment.size())
    }

    /// Its variables that `pattern` means, or all of them.
    pub fn variables(&self, pattern: Option<&NamePattern>) -> Vec<GlobalVariable> {
        let languages = self.binary.table().languages;
        let files = [Some(&self.binary.elf), self.binary.debug_file()];
        let mut variables = Vec::new();
        for file in files.into_iter().flatten().filter_map(|elf| elf.parse()) {
            for symbol in file.symbols().chain(file.dynamic_symbols()) {
                let name = symbol.name().unwrap_or_default();
                // A variable that the program has copied from a library is called `optind@GLIBC_2`.
                let name = name.split('@').next().unwrap_or(name);
                if matches!(symbol.kind(), SymbolKind::Data | SymbolKind::Tls)
                    && !symbol.is_undefined()
                    && pattern.is_none_or(|pattern| pattern.matches_in(name, languages))
                {
                    variables.push(GlobalVariable {
                        name: languages.demangle(name).into(),
                        address: symbol.address(),
                        size: symbol.size(),
                        is_thread_local: symbol.kind() == SymbolKind::Tls,
                    });
                }
            }
        }
        variables.sort_by_key(|variable| (variable.address, variable.is_thread_local));
        variables.dedup_by_key(|variable| (variable.address, variable.is_thread_local));
        variables
    }

    pub fn type_of_variable(&self, variable: &GlobalVariable) -> Arc<ValueType> {
        let dwarf = self.binary.dwarf();
        let declared = dwarf.and_then(|dwarf| dwarf.type_of_variable(variable.address));
        declared.unwrap_or_else(|| ValueType::of_size(variable.size))
    }

    /// Reads it off the C library's `__errno_location`, which only adds it to `fs:0`.
    pub fn errno_place(&self) -> Option<ErrnoPlace> {
        let functions = self.functions_named(&NamePattern::new("__errno_location"));
        let start = self.address_of(functions.first()?.place.offset.0)?;

        let mut place = ErrnoPlace {
            offset: 0,
            more: None,
        };
        for instruction in self.instructions(&(start..start + LONGEST_ERRNO_CODE)) {
            match (instruction.mnemonic(), instruction.op1_kind()) {
                (Mnemonic::Ret, _) => return Some(place),
                _ if instruction.flow_control() != FlowControl::Next => return None,
                _ if instruction.segment_prefix() == Register::FS => {}
                (Mnemonic::Mov | Mnemonic::Add, _) if instruction.is_ip_rel_memory_operand() => {
                    place.more = Some(self.data_place(instruction.ip_rel_memory_address())?);
                }
                (Mnemonic::Lea, OpKind::Memory) => {
                    place.offset = instruction.memory_displacement64();
                }
                (Mnemonic::Mov | Mnemonic::Add, _) => {
                    place.offset = instruction.try_immediate(1).unwrap_or(place.offset);
                }
                _ => {}
            }
        }
        None
    }
}
