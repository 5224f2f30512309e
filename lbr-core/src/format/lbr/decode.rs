//! The bodies of records. `encode` mirrors this file. Each method gives `None` for a malformed
//! body.

use std::sync::Arc;

use super::{LONGEST_LIST, flag};
use crate::base::bytes::ByteReader;
use crate::model::{
    Address, AddressSpace, Branch, BranchKind, Call, Counts, Crash, Detour, Edge, Engine, IntType,
    Mapping, ModuleId, Place, RemovalReason, Removed, Run, RuntimeAddress, Sample, Snapshot,
    StackCopy, ThreadId, Value,
};

/// What earlier records have defined.
#[derive(Default)]
pub(super) struct DefinedTables {
    pub(super) modules: Vec<ModuleId>,
    pub(super) strings: Vec<Arc<str>>,
    pub(super) stacks: Vec<Arc<[Address]>>,
}

pub(super) struct RecordDecoder<'a> {
    tables: &'a DefinedTables,
    body: ByteReader<'a>,
    previous: Option<Address>,
}

impl<'a> RecordDecoder<'a> {
    pub(super) fn new(tables: &'a DefinedTables, body: &'a [u8]) -> Self {
        Self {
            tables,
            body: ByteReader(body),
            previous: None,
        }
    }

    #[inline]
    pub(super) fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.body.varint()?.try_into().ok()
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        self.number().and_then(|length| self.body.take(length))
    }

    pub(super) fn text(&mut self) -> Option<String> {
        Some(str::from_utf8(self.bytes()?).ok()?.into())
    }

    pub(super) fn choice<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(self.number::<usize>()?).cloned()
    }

    pub(super) fn option<T>(
        &mut self,
        take: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        if self.choice(&[false, true])? {
            take(self).map(Some)
        } else {
            Some(None)
        }
    }

    pub(super) fn list<T>(&mut self, take: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        self.list_into(&mut items, take).map(|()| items)
    }

    fn list_into<T>(
        &mut self,
        items: &mut Vec<T>,
        mut take: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<()> {
        items.clear();
        for _ in 0..self
            .number::<usize>()
            .filter(|&length| length <= LONGEST_LIST)?
        {
            items.push(take(self)?);
        }
        Some(())
    }

    #[inline]
    pub(super) fn address(&mut self) -> Option<Address> {
        let head: u64 = self.number()?;
        let address = if head & 1 == 0 {
            let step = (head >> 2) ^ (head >> 1 & 1).wrapping_neg();
            let Address { place, runtime } = self.previous?;
            let runtime = runtime.map(|runtime| RuntimeAddress(runtime.0.wrapping_add(step)));
            Address {
                place: Place::new(place.module, place.offset.0.wrapping_add(step)),
                runtime,
            }
        } else {
            let module = *self.tables.modules.get(usize::try_from(head >> 2).ok()?)?;
            let offset: u64 = self.number()?;
            let bias = if head & 2 != 0 {
                Some(self.number()?)
            } else {
                None
            };
            let runtime = bias.map(|bias| RuntimeAddress(offset.wrapping_add(bias)));
            Address {
                place: Place::new(module, offset),
                runtime,
            }
        };
        self.previous = Some(address);
        Some(address)
    }

    pub(super) fn place(&mut self) -> Option<Place> {
        Some(self.address()?.place)
    }

    /// Ids start at 1, and 0 is none.
    fn by_id<T: Clone>(&mut self, table: &[T]) -> Option<Option<T>> {
        self.number::<usize>()?
            .checked_sub(1)
            .map_or(Some(None), |index| table.get(index).cloned().map(Some))
    }

    fn thread(&mut self) -> Option<ThreadId> {
        Some(ThreadId {
            pid: self.number()?,
            tid: self.number()?,
        })
    }

    fn edge(&mut self) -> Option<Edge> {
        Some(Edge {
            kind: self.choice(BranchKind::ALL)?,
            from: self.place()?,
            to: self.place()?,
        })
    }

    #[inline]
    fn branch(&mut self) -> Option<Branch> {
        let flags: u64 = self.number()?;
        let has = |bits| flags & bits != 0;
        Some(Branch {
            kind: *BranchKind::ALL.get(usize::try_from(flags >> flag::KIND_SHIFT).ok()?)?,
            from: self.address()?,
            to: self.address()?,
            cycles: if has(flag::HAS_CYCLES) {
                Some(self.number()?)
            } else {
                None
            },
            mispredicted: has(flag::PREDICTED | flag::MISPREDICTED)
                .then_some(has(flag::MISPREDICTED)),
            gap_before: has(flag::GAP_BEFORE),
            doubtful: has(flag::DOUBTFUL),
        })
    }

    fn removed(&mut self) -> Option<Removed> {
        Some(Removed {
            index: self.number()?,
            reason: self.choice(RemovalReason::ALL)?,
            branch: self.branch()?,
        })
    }

    /// Reuses the vectors in `sample`.
    pub(super) fn sample(&mut self, sample: &mut Sample) -> Option<()> {
        sample.event = self.by_id(&self.tables.strings)?;
        sample.comm = self.by_id(&self.tables.strings)?;
        sample.time_ns = self.option(Self::number)?;
        sample.thread = self.option(Self::thread)?;
        sample.cpu = self.option(Self::number)?;
        sample.stack = self.by_id(&self.tables.stacks)?;
        self.list_into(&mut sample.branches, Self::branch)?;
        self.list_into(&mut sample.removed, Self::removed)?;
        sample.ip = self.option(Self::address)?;
        sample.filtered = self.choice(&[false, true])?;
        sample.repeats = if self.body.0.is_empty() {
            0
        } else {
            self.number()?
        };
        Some(())
    }

    pub(super) fn snapshot(&mut self) -> Option<Snapshot> {
        Some(Snapshot {
            trigger: self.by_id(&self.tables.strings)?,
            comm: self.by_id(&self.tables.strings)?,
            time_ns: self.option(Self::number)?,
            thread: self.option(Self::thread)?,
            cpu: self.option(Self::number)?,
            stack: self.by_id(&self.tables.stacks)?,
            branches: self.list(Self::branch)?,
            removed: self.list(Self::removed)?,
            engine: self.choice(&[Engine::Hardware, Engine::Software])?,
            hit: self.number()?,
            call: self.call()?,
            crash: self.option(Self::crash)?,
            stack_copy: self.option(Self::stack_copy)?.map(Arc::new),
            filtered: self.choice(&[false, true])?,
        })
    }

    fn call(&mut self) -> Option<Call> {
        Some(Call {
            args: self.option(|body| body.list(Self::value))?,
            ret: self.option(Self::value)?,
            duration_ns: self.option(Self::number)?,
            caller: self.option(Self::address)?,
            route: self.option(|body| body.list(Self::edge))?,
        })
    }

    fn value(&mut self) -> Option<Value> {
        let code: u64 = self.number()?;
        let bytes = u8::try_from(code >> 2).ok()?;
        let ty = [
            IntType::Unknown,
            IntType::Pointer,
            IntType::Unsigned(bytes),
            IntType::Signed(bytes),
        ];
        Some(Value::new(self.number()?, ty[code as usize & 3]))
    }

    fn crash(&mut self) -> Option<Crash> {
        Some(Crash {
            signal: self.number::<u32>()? as i32,
            at: self.address()?,
            fault_address: self.option(Self::number)?.map(RuntimeAddress),
        })
    }

    fn stack_copy(&mut self) -> Option<StackCopy> {
        let (ip, sp, bp, bytes) = (
            self.number()?,
            self.number()?,
            self.number()?,
            self.bytes()?.to_vec(),
        );
        let mut mappings = self.list(|body| {
            let (start, end) = (
                RuntimeAddress(body.number()?),
                RuntimeAddress(body.number()?),
            );
            Some(Mapping {
                start,
                end,
                place: body.place()?,
            })
        })?;
        // In any other order, mapping them would take quadratic time.
        mappings.sort_by_key(|mapping| mapping.start);
        let mut space = AddressSpace::default();
        mappings.into_iter().for_each(|mapping| space.map(mapping));
        Some(StackCopy {
            ip,
            sp,
            bp,
            bytes,
            space: Arc::new(space),
        })
    }

    /// The edges that are whole in a body of counts that was cut short.
    ///
    /// Its runs are left out: with only some of them, code that ran would seem not to have.
    pub(super) fn cut_counts(&mut self) -> Option<Counts> {
        let (thread, filtered) = (self.thread()?, self.choice(&[false, true])?);
        let mut edges = Vec::new();
        // This fails where the bytes end, and leaves the edges that came before.
        let _ = self.list_into(&mut edges, |body| Some((body.edge()?, body.number()?)));
        (!edges.is_empty()).then_some(Counts {
            thread,
            filtered,
            edges,
            runs: Vec::new(),
        })
    }

    pub(super) fn detour(&mut self) -> Option<Detour> {
        let (thread, edge) = (self.thread()?, self.edge()?);
        Some(Detour {
            thread,
            edge,
            hops: self.list(Self::edge)?,
            count: self.number()?,
        })
    }

    pub(super) fn counts(&mut self) -> Option<Counts> {
        let run = |body: &mut Self| {
            Some(Run::new(body.place()?, body.place()?))
                .filter(|run| run.first.module == run.last.module)
        };
        Some(Counts {
            thread: self.thread()?,
            filtered: self.choice(&[false, true])?,
            edges: self.list(|body| Some((body.edge()?, body.number()?)))?,
            runs: self.list(|body| Some((run(body)?, body.number()?)))?,
        })
    }
}
