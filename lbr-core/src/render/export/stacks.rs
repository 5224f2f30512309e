//! What snapshots and samples have in common, and what perf's formats need of them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::Exported;
use crate::base::counted;
use crate::model::{Address, Branch, Event, Module, ModuleId, ModuleKind, Snapshot, ThreadId};
use crate::symbols::Symbolizer;
use crate::{Error, ErrorKind};

const PAGE: u64 = 0x1000;

/// A snapshot or a sample.
pub(super) struct Stack<'a> {
    pub(super) snapshot: Option<&'a Snapshot>,
    pub(super) event: Option<&'a Arc<str>>,
    pub(super) time_ns: Option<u64>,
    pub(super) comm: Option<&'a Arc<str>>,
    pub(super) thread: Option<ThreadId>,
    pub(super) cpu: Option<u32>,
    /// Where it was taken, or else its newest branch's target.
    pub(super) ip: Option<Address>,
    pub(super) calls: Option<&'a [Address]>,
    pub(super) filtered: bool,
    pub(super) branches: &'a [Branch],
    /// How many samples it stands for.
    pub(super) times: u64,
}

impl<'a> Stack<'a> {
    pub(super) fn of(event: Event<'a>) -> Option<Self> {
        let stack = match event {
            Event::Sample(sample) => Self {
                snapshot: None,
                event: sample.event.as_ref(),
                time_ns: sample.time_ns,
                comm: sample.comm.as_ref(),
                thread: sample.thread,
                cpu: sample.cpu,
                ip: sample.ip,
                calls: sample.stack.as_deref(),
                filtered: sample.filtered,
                branches: &sample.branches,
                times: sample.times(),
            },
            Event::Snapshot(snapshot) => Self {
                snapshot: Some(snapshot),
                event: None,
                time_ns: snapshot.time_ns,
                comm: snapshot.comm.as_ref(),
                thread: snapshot.thread,
                cpu: snapshot.cpu,
                ip: snapshot.crash.map(|crash| crash.at).or(snapshot
                    .stack
                    .as_ref()
                    .and_then(|stack| stack.first().copied())),
                calls: snapshot.stack.as_deref(),
                filtered: snapshot.filtered,
                branches: &snapshot.branches,
                times: 1,
            },
            _ => return None,
        };
        Some(Self {
            ip: stack.ip.or(stack.branches.last().map(|branch| branch.to)),
            ..stack
        })
    }

    /// Its branches in pieces of at most `longest`, cut at gaps: perf has no mark for one, and
    /// readers would bridge it.
    pub(super) fn pieces(&self, longest: usize) -> impl Iterator<Item = &'a [Branch]> + use<'a> {
        let filtered = self.filtered;
        self.branches
            .chunk_by(move |_, next| filtered || !next.gap_before)
            .flat_map(move |piece| piece.chunks(longest))
    }
}

pub(super) fn note_splits(splits: u64, exported: &mut Exported) {
    if splits > 0 {
        let more = counted(splits, "more sample", "more samples");
        exported.notes.push(format!(
            "stacks with gaps or too many entries were split, which gave {more}"
        ));
    }
}

pub(super) fn runtime(address: Address) -> io::Result<u64> {
    address.runtime.map(u64::from).ok_or_else(|| {
        let error = Error::new(
            ErrorKind::Unsupported,
            "perf's formats need run-time addresses, and this recording has none",
        );
        io::Error::other(error.with_remedy(
            "export the original perf.data, or the output of `perf script -F brstack`",
        ))
    })
}

/// A mapping that explains some addresses of a recording, which keeps none.
pub(super) struct Mapped {
    pub(super) module: Arc<Module>,
    pub(super) id: ModuleId,
    pub(super) range: Range<u64>,
    pub(super) offset: u64,
}

impl Mapped {
    /// What perf calls it.
    pub(super) fn path(&self) -> &[u8] {
        match self.module.kind {
            ModuleKind::Anonymous => b"//anon",
            _ => self.module.path.as_os_str().as_encoded_bytes(),
        }
    }
}

/// The user mappings that a reader has been told of.
pub(super) struct Mappings<'a> {
    symbols: &'a Symbolizer,
    spaces: HashMap<u32, crate::model::AddressSpace>,
}

impl<'a> Mappings<'a> {
    pub(super) fn new(symbols: &'a Symbolizer) -> Self {
        Self {
            symbols,
            spaces: HashMap::default(),
        }
    }

    /// Has every mapping announced again when it is next needed.
    pub(super) fn forget(&mut self) {
        self.spaces.clear();
    }

    /// The mapping that the reader needs before it sees `address`, unless it has it.
    pub(super) fn announce(&mut self, pid: u32, address: Address) -> Option<Mapped> {
        let (place, runtime) = (address.place, address.runtime?);
        let space = self.spaces.entry(pid).or_default();
        if place.module == ModuleId::UNMAPPED || space.locate(runtime) == address {
            return None;
        }
        let module = self.symbols.modules().get(place.module);
        let (offset, bias) = (place.offset.0, runtime.0.wrapping_sub(place.offset.0));
        let segment = self
            .symbols
            .code_segments(place.module)
            .into_iter()
            .find(|segment| segment.contains(&offset));
        let mut offsets = segment.unwrap_or(offset..offset.saturating_add(1));
        if module.kind == ModuleKind::Vdso {
            offsets.start = 0;
        } else if module.kind == ModuleKind::File {
            // With no binary to give the segment, one mapping grows to hold all that was seen of
            // it.
            let seen = space
                .mappings()
                .iter()
                .filter(|old| old.place.module == place.module);
            for old in seen.filter(|old| old.start.0.wrapping_sub(old.place.offset.0) == bias) {
                offsets = offsets.start.min(old.place.offset.0)
                    ..offsets.end.max(old.end.0.wrapping_sub(bias));
            }
        }
        let offset = offsets.start / PAGE * PAGE;
        let range = offset.wrapping_add(bias)
            ..offsets
                .end
                .checked_next_multiple_of(PAGE)?
                .wrapping_add(bias);
        space.map(crate::model::Mapping::new(
            range.clone(),
            place.module,
            offset,
        ));
        (!range.is_empty()).then_some(Mapped {
            module,
            id: place.module,
            range,
            offset,
        })
    }
}
