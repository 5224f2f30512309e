use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::encode::{Definitions, RecordEncoder};
use super::{
    LARGEST_CHUNK, MODULE_KINDS, MOST_MODULES, MOST_REMEMBERED, stack_weight, string_weight, tag,
};
use crate::base::put_varint;
use crate::model::{Address, Module, ModuleId, ModuleKind, Modules, Place, StoredSymbol};

/// A chunk is closed once it holds this much.
const CHUNK_SIZE: usize = 256 << 10;

/// Gathers records into chunks, each after the modules, symbols, strings and stacks to which it
/// refers.
#[derive(Default)]
pub(super) struct Catalog {
    pub(super) full_chunks: Vec<Vec<u8>>,
    open_chunk: Vec<u8>,
    /// A record was left out because no reader would take it.
    pub(super) overflowed: bool,
    source: ModuleNumbers,
    numbers: HashMap<Module, u64>,
    /// The module number and start of each symbol written.
    symbols: HashSet<(u64, u64)>,
    /// The names of generated code that a reader has so far, and the id there of each such module's
    /// number.
    generated: Modules,
    generated_ids: HashMap<u64, ModuleId>,
    strings: HashMap<Arc<str>, u64>,
    remembered: usize,
}

/// All that is keyed by the ids of one [`Modules`].
#[derive(Default)]
struct ModuleNumbers {
    modules: Modules,
    /// What to store in place of a module.
    stand_ins: HashMap<Module, Module>,
    /// For each id: its number in the file, and whether its names must travel with it.
    numbers: Vec<Option<(u64, bool)>>,
    named: HashSet<Place>,
    /// Places whose names may yet come.
    unnamed: HashSet<Place>,
    stacks: HashMap<Arc<[Address]>, u64>,
}

impl Catalog {
    /// Later events refer to `modules`.
    pub(super) fn switch_to(&mut self, modules: &Modules, stand_ins: HashMap<Module, Module>) {
        self.add_late_symbols();
        self.forget();
        self.source = ModuleNumbers {
            modules: modules.clone(),
            stand_ins,
            ..ModuleNumbers::default()
        };
    }

    pub(super) fn record(&mut self, tag: u64, fill: impl FnOnce(&mut RecordEncoder<'_, Self>)) {
        let mut encoder = RecordEncoder::new(self);
        fill(&mut encoder);
        let Some(body) = encoder
            .finish()
            .filter(|body| body.len() < LARGEST_CHUNK - 2 * CHUNK_SIZE)
        else {
            self.overflowed = true;
            return;
        };
        put_varint(&mut self.open_chunk, tag);
        put_varint(&mut self.open_chunk, body.len() as u64);
        self.open_chunk.extend(body);
        if self.open_chunk.len() >= CHUNK_SIZE {
            self.close_chunk();
        }
    }

    pub(super) fn close_chunk(&mut self) {
        if !self.open_chunk.is_empty() {
            self.full_chunks.push(std::mem::take(&mut self.open_chunk));
        }
    }

    /// Call between events, since an event's ids must stay valid until it is written.
    pub(super) fn bound_memory(&mut self) {
        if self.remembered > MOST_REMEMBERED {
            self.forget();
        }
    }

    fn forget(&mut self) {
        if std::mem::take(&mut self.remembered) > 0 {
            self.strings.clear();
            self.source.stacks.clear();
            self.record(tag::FORGET, |_| {});
        }
    }

    /// Writes the names that came after the code that they name had run, as a JIT's do.
    pub(super) fn add_late_symbols(&mut self) {
        let mut places: Vec<_> = self.source.unnamed.drain().collect();
        places.sort_unstable();
        for place in places {
            self.module(place);
        }
        for id in self.source.modules.ids() {
            if let Some(&Some((number, true))) = self.source.numbers.get(id.0 as usize) {
                self.add_markers(id, number);
            }
        }
    }

    fn add_markers(&mut self, id: ModuleId, number: u64) {
        if self.source.modules.get(id).kind == ModuleKind::Kernel {
            let symbols = self.source.modules.symbols(id).into_iter();
            symbols
                .filter(|symbol| symbol.marks_kernel_start())
                .for_each(|marker| self.add_symbol(number, &marker));
        }
    }

    fn add_symbol(&mut self, module: u64, symbol: &StoredSymbol) {
        if self.generated_ids.contains_key(&module) || self.symbols.insert((module, symbol.start)) {
            self.record(tag::SYMBOL, |out| {
                out.number(module);
                out.number(symbol.start);
                out.number(symbol.end.saturating_sub(symbol.start));
                out.bytes(symbol.name.as_bytes());
            });
        }
    }

    /// A JIT reuses addresses, so a name is written again whenever the reader's would be out of
    /// date.
    fn name_generated(&mut self, place: Place, number: u64, id: ModuleId) {
        let Some(symbol) = self.source.modules.symbol_at(place) else {
            self.source.unnamed.insert(place);
            return;
        };
        if self
            .generated
            .symbol_at(Place {
                module: id,
                ..place
            })
            .as_ref()
            != Some(&symbol)
        {
            self.add_symbol(number, &symbol);
            self.generated.add_symbols(id, [symbol]);
        }
    }

    #[cold]
    fn add_module(&mut self, id: ModuleId) -> (u64, bool) {
        let module = self.source.modules.get(id);
        let module = self
            .source
            .stand_ins
            .get(&*module)
            .unwrap_or(&module)
            .clone();
        let number = self.numbers.get(&module).copied().unwrap_or_else(|| {
            self.record(tag::MODULE, |out| {
                out.number(
                    MODULE_KINDS
                        .iter()
                        .position(|&kind| kind == module.kind)
                        .unwrap_or(0) as u64,
                );
                out.bytes(module.path.as_os_str().as_encoded_bytes());
                out.option(module.build_id.as_ref(), |out, id| out.bytes(&id.0));
            });
            self.numbers.len() as u64
        });
        let entry = (
            number,
            module.kind != ModuleKind::File || !self.source.modules.symbols(id).is_empty(),
        );
        if module.kind == ModuleKind::Anonymous {
            self.generated_ids
                .insert(number, self.generated.intern(module.clone()));
        }
        self.numbers.insert(module, number);
        self.overflowed |= self.numbers.len() > MOST_MODULES;
        let numbers = &mut self.source.numbers;
        numbers.resize(numbers.len().max(id.0 as usize + 1), None);
        numbers[id.0 as usize] = Some(entry);
        self.add_markers(id, number);
        entry
    }
}

impl Definitions for Catalog {
    #[inline]
    fn module(&mut self, place: Place) -> u64 {
        let known = self
            .source
            .numbers
            .get(place.module.0 as usize)
            .copied()
            .flatten();
        let (number, has_names) = known.unwrap_or_else(|| self.add_module(place.module));
        if has_names && let Some(&id) = self.generated_ids.get(&number) {
            self.name_generated(place, number, id);
        } else if has_names
            && !self.source.named.contains(&place)
            && !self.source.unnamed.contains(&place)
        {
            match self.source.modules.symbol_at(place) {
                Some(symbol) => {
                    self.add_symbol(number, &symbol);
                    self.source.named.insert(place)
                }
                None => self.source.unnamed.insert(place),
            };
        }
        number
    }

    fn string(&mut self, text: &Arc<str>) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.record(tag::STRING, |out| out.bytes(text.as_bytes()));
            self.remembered += string_weight(text);
            let id = self.strings.len() as u64 + 1;
            *self.strings.entry(text.clone()).or_insert(id)
        })
    }

    fn stack(&mut self, frames: &Arc<[Address]>) -> u64 {
        self.source.stacks.get(frames).copied().unwrap_or_else(|| {
            self.record(tag::STACK, |out| {
                out.list(frames, |out, &frame| out.address(frame))
            });
            self.remembered += stack_weight(frames.len());
            let id = self.source.stacks.len() as u64 + 1;
            *self.source.stacks.entry(frames.clone()).or_insert(id)
        })
    }
}
