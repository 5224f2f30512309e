//! The inner loop of every import: one look-up for each sampled entry gives both its edge and its
//! run.

use foldhash::HashMap;

use crate::model::{Branch, BranchKind, Edge, ModuleId, Place};

const RECENT_BITS: u32 = 11;

/// A taken branch with the straight run before it, in whole words, which hash and compare fastest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Step {
    from: u64,
    to: u64,
    modules: u64,
    /// From the lowest byte: the kind, the kind of core, and the run's length plus 1, or 0.
    rest: u64,
}

impl Step {
    #[inline]
    fn new(Edge { from, to, kind }: Edge, run: Option<u32>, core: u8) -> Self {
        let modules = u64::from(from.module.0) << 32 | u64::from(to.module.0);
        let rest = kind as u64
            | u64::from(core) << 8
            | run.map_or(0, |length| u64::from(length) + 1) << 16;
        Self {
            from: from.offset.0,
            to: to.offset.0,
            modules,
            rest,
        }
    }

    pub(super) fn edge(self) -> Edge {
        let from = Place::new(ModuleId((self.modules >> 32) as u32), self.from);
        Edge::new(
            from,
            Place::new(ModuleId(self.modules as u32), self.to),
            BranchKind::ALL[self.rest as usize & 0xff],
        )
    }

    pub(super) fn core(self) -> u8 {
        (self.rest >> 8) as u8
    }

    /// How many bytes before the branch the run began.
    pub(super) fn run(self) -> Option<u64> {
        (self.rest >> 16).checked_sub(1)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) judged: u64,
    pub(super) mispredicts: u64,
    pub(super) timed: u64,
    pub(super) cycles: u64,
}

/// A hash table, behind a direct-mapped cache that counts the hot steps in half the time.
#[derive(Debug, Default)]
pub(super) struct StepTable {
    recent: Option<Box<[(Step, Tally); 1 << RECENT_BITS]>>,
    all: HashMap<Step, Tally>,
}

impl StepTable {
    /// `run` gives the length of the run between two neighbours, if there is one.
    #[inline(always)]
    pub(super) fn add<'a>(
        &mut self,
        branches: &'a [Branch],
        core: u8,
        times: u64,
        run: impl Fn(&'a Branch, &'a Branch) -> Option<u32>,
    ) {
        let recent = self
            .recent
            .get_or_insert_with(|| Box::new([Default::default(); _]));
        let mut before = None;
        for branch in branches {
            let run = before
                .replace(branch)
                .and_then(|before| run(before, branch));
            let step = Step::new(branch.edge(), run, core);
            let mixed =
                (step.from ^ step.to << 20 ^ step.rest << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let slot = &mut recent[(mixed >> (64 - RECENT_BITS)) as usize];
            if slot.0 != step {
                store(
                    &mut self.all,
                    std::mem::replace(slot, (step, Tally::default())),
                );
            }
            let tally = &mut slot.1;
            tally.count += times;
            tally.judged += u64::from(branch.mispredicted.is_some()) * times;
            tally.mispredicts += u64::from(branch.mispredicted == Some(true)) * times;
            tally.timed += u64::from(branch.cycles.is_some()) * times;
            tally.cycles = tally
                .cycles
                .wrapping_add(branch.cycles.map_or(0, u64::from) * times);
        }
    }

    pub(super) fn finish(mut self) -> HashMap<Step, Tally> {
        self.recent
            .iter()
            .flat_map(|recent| recent.iter())
            .for_each(|&slot| store(&mut self.all, slot));
        self.all
    }
}

#[cold]
fn store(all: &mut HashMap<Step, Tally>, (step, tally): (Step, Tally)) {
    if tally.count > 0 {
        let sum = all.entry(step).or_default();
        sum.count += tally.count;
        sum.judged += tally.judged;
        sum.mispredicts += tally.mispredicts;
        sum.timed += tally.timed;
        sum.cycles = sum.cycles.saturating_add(tally.cycles);
    }
}
