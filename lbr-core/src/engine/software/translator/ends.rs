//! The ends of branches, which recorded entries refer to by index.

use crate::engine::software::area::BranchEntry;
use crate::engine::software::pages::{PageMap, PageVec, page_vec};
use crate::model::BranchKind;

/// A branch instruction, or a target of indirect ones.
#[derive(Debug, Clone, Copy)]
pub(in super::super) struct BranchEnd {
    pub(in super::super) pc: u64,
    /// The tag of its region.
    pub(in super::super) region: u32,
    /// For a direct branch, the distance to its target in the same region. For an indirect one,
    /// what it added to the stack pointer.
    pub(in super::super) delta: i32,
    pub(in super::super) kind: BranchKind,
    /// Control left before the instruction ran, as it does for a signal.
    pub(in super::super) interrupted: bool,
}

impl BranchEnd {
    pub(in super::super) fn new(pc: u64, region: u32, kind: BranchKind) -> Self {
        Self {
            pc,
            region,
            delta: 0,
            kind,
            interrupted: false,
        }
    }
}

/// It only grows, so an entry keeps its meaning after its code is gone.
pub(in super::super) struct BranchEnds {
    all: PageVec<BranchEnd>,
    /// Those that the host added, which would otherwise grow with every signal.
    interned: PageMap<(u64, u32, bool), u32>,
}

impl BranchEnds {
    pub(super) fn new() -> Self {
        let mut all = page_vec();
        all.push(BranchEnd::new(0, 0, BranchKind::Unknown));
        Self {
            all,
            interned: PageMap::default(),
        }
    }

    pub(in super::super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn add(&mut self, end: BranchEnd) -> u32 {
        self.all.push(end);
        self.all.len() as u32 - 1
    }

    /// The index of an end of a branch that the host records. As a source, it is that of a signal.
    pub(in super::super) fn intern(&mut self, pc: u64, region: u32, interrupted: bool) -> u32 {
        *self
            .interned
            .entry((pc, region, interrupted))
            .or_insert_with(|| {
                self.all.push(BranchEnd {
                    interrupted,
                    ..BranchEnd::new(pc, region, BranchKind::Signal)
                });
                self.all.len() as u32 - 1
            })
    }

    /// A wild write by the program can leave any index, which then names no branch.
    #[inline]
    pub(in super::super) fn get(&self, index: u32) -> BranchEnd {
        *self.all.get(index as usize).unwrap_or(&self.all[0])
    }

    /// The source of a branch, and the address and region of its target.
    #[inline]
    pub(in super::super) fn of(&self, entry: BranchEntry) -> (BranchEnd, (u64, u32)) {
        let source = self.get(entry.source());
        match entry.target() {
            0 => (
                source,
                (
                    source.pc.wrapping_add_signed(source.delta.into()),
                    source.region,
                ),
            ),
            target => (source, (self.get(target).pc, self.get(target).region)),
        }
    }
}
