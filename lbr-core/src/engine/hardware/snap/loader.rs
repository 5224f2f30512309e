//! Finding the dynamic loader's hook, at which a thread is held when libraries come or go.

use std::fs::File;

use object::{Object, ObjectSegment, ObjectSymbol};

use super::code::ProcessCode;
use crate::linux::process::{ProcessMemory, auxiliary_value};
use crate::model::Place;

/// `r_debug::r_state`, and its value once the list of libraries is complete (glibc's `link.h`).
const STATE_OFFSET: u64 = 24;
const CONSISTENT: u32 = 0;

/// The dynamic loader's interface for debuggers.
#[derive(Debug, Clone, Copy)]
pub(super) struct DynamicLoader {
    /// An empty function that it calls before and after each change to the loaded libraries.
    pub hook: u64,
    /// The address of `r_state`.
    state: Option<u64>,
}

impl DynamicLoader {
    /// `None` for a static program.
    pub fn find(tid: i32, space: &ProcessCode) -> Option<Self> {
        let (mapping, path) = match auxiliary_value(tid, libc::AT_BASE)? {
            // The loader may have been run as the program.
            0 => space.file_at(auxiliary_value(tid, libc::AT_ENTRY)?)?,
            base => space
                .files
                .iter()
                .find(|(mapping, _)| mapping.end.0 > base)?,
        };

        let data = object::ReadCache::new(File::open(path).ok()?);
        let elf = object::read::elf::ElfFile64::<object::LittleEndian, _>::parse(&data).ok()?;
        let address = |name| {
            let mut defined = elf.dynamic_symbols().filter(ObjectSymbol::is_definition);
            defined
                .find(|symbol| symbol.name() == Ok(name))
                .map(|symbol| symbol.address())
        };

        // The linker's address gives the hook's file offset, and that its address in the process.
        let linked_at = address("_dl_debug_state")?;
        let segment = elf
            .segments()
            .find(|segment| linked_at.wrapping_sub(segment.address()) < segment.size())?;
        let offset = linked_at - segment.address() + segment.file_range().0;
        let hook = mapping
            .runtime_address(Place::new(mapping.place.module, offset))?
            .0;

        let load_bias = hook.wrapping_sub(linked_at);
        let state = address("_r_debug").map(|debug| debug.wrapping_add(load_bias) + STATE_OFFSET);
        Some(Self { hook, state })
    }

    /// Whether a change has just ended. A loader that does not show its state, as musl's, calls its
    /// hook for the first time only then.
    pub fn is_consistent(self, tid: i32) -> bool {
        let Some(address) = self.state else {
            return true;
        };
        match ProcessMemory::open(tid).and_then(|memory| memory.read_word(address)) {
            Ok(state) => state as u32 == CONSISTENT,
            Err(_) => true,
        }
    }
}
