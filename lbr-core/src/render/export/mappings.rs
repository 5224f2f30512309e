//! Makes up the memory mappings that perf's formats need and a recording does not keep.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Address, AddressSpace, Mapping, Module, ModuleId, ModuleKind};
use crate::symbols::Symbolizer;

pub(super) const PAGE_SIZE: u64 = 0x1000;

/// A mapping that explains some addresses of a recording.
pub(super) struct InferredMapping {
    pub module: Arc<Module>,
    pub id: ModuleId,
    pub start: u64,
    pub length: u64,
    pub offset: u64,
}

impl InferredMapping {
    /// What perf calls it.
    pub fn path(&self) -> &[u8] {
        match self.module.kind {
            ModuleKind::Anonymous => b"//anon",
            _ => self.module.path.as_os_str().as_encoded_bytes(),
        }
    }
}

/// The user mappings that a reader has been told of.
pub(super) struct AnnouncedMappings<'a> {
    symbols: &'a Symbolizer,
    /// By process.
    spaces: HashMap<u32, AddressSpace>,
}

impl<'a> AnnouncedMappings<'a> {
    pub fn new(symbols: &'a Symbolizer) -> Self {
        Self {
            symbols,
            spaces: HashMap::default(),
        }
    }

    /// Has every mapping announced again when it is next needed.
    pub fn forget(&mut self) {
        self.spaces.clear();
    }

    /// The mapping that the reader needs before it sees `address`, unless it has it.
    pub fn announce(&mut self, pid: u32, address: Address) -> Option<InferredMapping> {
        let place = address.place;
        let runtime = address.runtime?;
        let space = self.spaces.entry(pid).or_default();
        if place.module == ModuleId::UNMAPPED || space.locate(runtime) == address {
            return None;
        }

        let module = self.symbols.modules().get(place.module);
        let bias = runtime.0.wrapping_sub(place.offset.0);
        let mut offsets = segment_around(self.symbols, place.module, place.offset.0);
        if module.kind == ModuleKind::Vdso {
            offsets.start = 0;
        } else if module.kind == ModuleKind::File {
            // With no binary to give the segment, one mapping grows to hold all that was seen.
            for old in space.mappings() {
                let old_bias = old.start.0.wrapping_sub(old.place.offset.0);
                if old.place.module == place.module && old_bias == bias {
                    offsets.start = offsets.start.min(old.place.offset.0);
                    offsets.end = offsets.end.max(old.end.0.wrapping_sub(bias));
                }
            }
        }

        let offset = offsets.start / PAGE_SIZE * PAGE_SIZE;
        let start = offset.wrapping_add(bias);
        let end = offsets
            .end
            .checked_next_multiple_of(PAGE_SIZE)?
            .wrapping_add(bias);
        space.map(Mapping::new(start..end, place.module, offset));
        (start < end).then(|| InferredMapping {
            module,
            id: place.module,
            start,
            length: end - start,
            offset,
        })
    }
}

/// The offsets of the segment of code that holds `offset`; without the binary, that byte alone.
fn segment_around(symbols: &Symbolizer, module: ModuleId, offset: u64) -> Range<u64> {
    let mut segments = symbols.code_segments(module).into_iter();
    let segment = segments.find(|segment| segment.contains(&offset));
    segment.unwrap_or(offset..offset.saturating_add(1))
}
