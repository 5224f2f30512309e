//! Where the linker put the code of a file that the user named, for text that has no mmap lines to
//! say so.

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, Object, elf};

use crate::model::{BuildId, Mapping, Module, ModuleId, ModuleKind, Modules, RuntimeAddress};

#[derive(Clone)]
pub(super) struct GivenProgram {
    pub(super) module: Module,
    /// It is not position-independent, so it always runs at the linker's addresses.
    pub(super) is_fixed: bool,
    pub(super) is_x86_64: bool,
    /// The address of its first segment of any kind.
    pub(super) first_address: u64,
    /// The addresses of each segment of code, and its offset in the file.
    code: Vec<(Range<u64>, u64)>,
}

impl GivenProgram {
    /// `None` unless `file` is an ELF file with code in it.
    pub(super) fn open(file: &Path) -> Option<Self> {
        // The path may come from a recording, and opening a pipe would block.
        if !file.is_file() {
            return None;
        }
        let data = object::ReadCache::new(std::fs::File::open(file).ok()?);
        let elf = object::File::parse(&data).ok()?;
        let mut module = Module::new(ModuleKind::File, file);
        module.build_id = elf.build_id().ok().flatten().map(|id| BuildId(id.to_vec()));
        let mut program = Self {
            module,
            is_fixed: elf.kind() == object::ObjectKind::Executable,
            is_x86_64: elf.architecture() == object::Architecture::X86_64,
            first_address: object::ObjectSegment::address(&elf.segments().next()?),
            code: Vec::new(),
        };
        if elf.is_64() {
            program.add_code::<elf::FileHeader64<Endianness>>(&data)?;
        } else {
            program.add_code::<elf::FileHeader32<Endianness>>(&data)?;
        }
        (!program.code.is_empty()).then_some(program)
    }

    pub(super) fn open_all(files: &[PathBuf]) -> Vec<Self> {
        files.iter().filter_map(|file| Self::open(file)).collect()
    }

    fn add_code<'a, Header: FileHeader>(&mut self, data: impl object::ReadRef<'a>) -> Option<()> {
        let header = Header::parse(data).ok()?;
        let endian = header.endian().ok()?;
        for segment in header.program_headers(endian, data).ok()? {
            let (start, size): (u64, u64) = (
                segment.p_vaddr(endian).into(),
                segment.p_filesz(endian).into(),
            );
            if segment.p_type(endian) == elf::PT_LOAD
                && segment.p_flags(endian).contains(elf::PF_X)
                && size > 0
            {
                self.code.push((
                    start..start.saturating_add(size),
                    segment.p_offset(endian).into(),
                ));
            }
        }
        Some(())
    }

    /// The one of `programs` that addresses with no other sign belong to: the only one, or the only
    /// non-library.
    pub(super) fn main_of(programs: &[Self]) -> Option<usize> {
        let mut mains = (0..programs.len()).filter(|&index| programs[index].module.is_program());
        match (programs.len(), mains.next(), mains.next()) {
            (1, ..) => Some(0),
            (_, only, None) => only,
            _ => None,
        }
    }

    /// Its module. Call this only once code is known to have run in it: `--binary` stands for the
    /// only program recorded, and a module that nothing ran in would be a second.
    pub(super) fn intern(&self, modules: &Modules) -> ModuleId {
        modules.intern(self.module.clone())
    }

    /// Whether its build id is `digits`, which may be cut short.
    pub(super) fn has_build_id(&self, digits: &str) -> bool {
        let id = self.module.build_id.as_ref();
        id.is_some_and(|id| id.to_string().starts_with(&digits.to_ascii_lowercase()))
    }

    /// From the start of its first segment of code to the end of its last.
    pub(super) fn extent(&self) -> Range<u64> {
        self.code[0].0.start..self.code[self.code.len() - 1].0.end
    }

    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        let (addresses, offset) = self
            .code
            .iter()
            .find(|(addresses, _)| addresses.contains(&address))?;
        Some(offset.wrapping_add(address - addresses.start))
    }

    /// How far the addresses of its first segment of code lie above their offsets.
    pub(super) fn bias(&self) -> u64 {
        self.code[0].0.start.wrapping_sub(self.code[0].1)
    }

    /// The segment of code that holds `address`.
    pub(super) fn mapping_at(&self, address: RuntimeAddress, modules: &Modules) -> Option<Mapping> {
        let (addresses, offset) = self
            .code
            .iter()
            .find(|(addresses, _)| addresses.contains(&address.0))?;
        Some(Mapping::new(
            addresses.clone(),
            self.intern(modules),
            *offset,
        ))
    }
}
