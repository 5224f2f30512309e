//! The hottest branches and functions of a [`Profile`].
//!
//! ```no_run
//! # use lbr_core::{analysis::profile::Profile, symbols::Symbolizer};
//! # fn example(profile: &Profile, symbols: &Symbolizer) -> lbr_core::Result<()> {
//! use lbr_core::analysis::report::{Focus, Report};
//!
//! let report = Report::new(profile, symbols, &Focus::default())?;
//! println!("{report}");
//! for row in report.edges().iter().take(3) {
//!     println!("{:#} was taken {} times", symbols.locate(row.edge.from), row.totals.count);
//! }
//! # Ok(()) }
//! ```

mod focus;

use std::cmp::Reverse;
use std::sync::Arc;

pub use focus::Focus;
use foldhash::HashMap;

use crate::Result;
use crate::analysis::calls::is_call_of;
use crate::analysis::counts::add_to;
use crate::analysis::instructions::kind_of;
use crate::analysis::profile::{EdgeTotals, Profile};
use crate::model::{BranchKind, Edge, ModuleId, Place};
use crate::symbols::{Function, Symbolizer};

/// A branch and one of its targets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct EdgeRow {
    /// Which. Where the recording gives no kind, the instruction's is used.
    pub edge: Edge,
    /// How often it was taken, and what the hardware measured.
    pub totals: EdgeTotals,
}

/// A function, or all the code of one module that lies in no known function.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionRow {
    /// Which, if it is known.
    pub function: Option<Arc<Function>>,
    /// Its module.
    pub module: ModuleId,
    /// The sum over the branches that it took.
    pub totals: EdgeTotals,
    /// How often other code branched to its entry, or it called itself.
    pub calls: u64,
}

/// An indirect call or jump, with all its targets.
#[derive(Default)]
pub(crate) struct IndirectBranch<'a> {
    pub totals: EdgeTotals,
    /// The commonest first.
    pub targets: Vec<&'a EdgeRow>,
}

/// A profile's branches and functions, hottest first. The order does not depend on how the profile
/// was gathered.
#[derive(Debug)]
pub struct Report<'a> {
    profile: &'a Profile,
    symbols: &'a Symbolizer,
    edges: Vec<EdgeRow>,
    functions: Vec<FunctionRow>,
    /// All taken branches, in focus or not.
    taken: u64,
    unmapped: u64,
}

impl<'a> Report<'a> {
    /// Fails if `focus` names a function or module that took no branch.
    pub fn new(profile: &'a Profile, symbols: &'a Symbolizer, focus: &Focus) -> Result<Self> {
        let mut edges = rows_with_kinds(profile, symbols);
        let mut taken = 0;
        let mut unmapped = 0;
        for EdgeRow { edge, totals } in &edges {
            add_to(&mut taken, totals.count);
            if edge.from.module == ModuleId::UNMAPPED {
                add_to(&mut unmapped, totals.count);
            }
        }

        let (mut functions, owners) = functions_of(&edges, symbols);
        count_calls(&mut functions, &edges);
        let kept = focus.choose(profile, &edges, &functions, symbols)?;
        if kept.contains(&false) {
            (edges, functions) = narrowed(&edges, functions, &owners, &kept);
        }

        let rank = module_ranks(symbols);
        let position = |place: Place| (rank[place.module.0 as usize], place.offset);
        edges.sort_unstable_by_key(|EdgeRow { edge, totals }| {
            (
                Reverse(totals.count),
                position(edge.from),
                position(edge.to),
                edge.kind,
            )
        });
        functions.sort_by_key(|row| {
            let entry = row.function.as_ref().map(|function| function.entry.offset);
            (
                Reverse(row.totals.count),
                rank[row.module.0 as usize],
                entry,
            )
        });

        Ok(Self {
            profile,
            symbols,
            edges,
            functions,
            taken,
            unmapped,
        })
    }

    /// The branches in focus, most taken first.
    pub fn edges(&self) -> &[EdgeRow] {
        &self.edges
    }

    /// The functions in focus, by the branches that they took, most first.
    pub fn functions(&self) -> &[FunctionRow] {
        &self.functions
    }

    /// How often the branch was executed, taken or not, where that is known.
    pub fn executed(&self, row: &EdgeRow) -> Option<u64> {
        let is_instruction = !matches!(row.edge.kind, BranchKind::Signal | BranchKind::Interrupt);
        self.profile
            .executed(row.edge.from)
            .filter(|_| is_instruction)
    }

    /// The share of taken branches, from 0 to 1, whose source lies in no known mapping.
    pub fn unmapped_share(&self) -> f64 {
        self.unmapped as f64 / self.taken.max(1) as f64
    }

    pub(crate) fn profile(&self) -> &'a Profile {
        self.profile
    }

    pub(crate) fn symbols(&self) -> &'a Symbolizer {
        self.symbols
    }

    /// All taken branches, in focus or not.
    pub(crate) fn taken(&self) -> u64 {
        self.taken
    }

    /// Those whose source lies in no known mapping.
    pub(crate) fn unmapped(&self) -> u64 {
        self.unmapped
    }

    /// The share of its executions in which a branch went this way, if it has a choice.
    pub(crate) fn taken_share(&self, row: &EdgeRow) -> Option<f64> {
        let kind = row.edge.kind;
        if !matches!(kind, BranchKind::Cond | BranchKind::Unknown) && !is_indirect(kind) {
            return None;
        }
        let share = row.totals.count as f64 / self.executed(row)?.max(1) as f64;
        Some(share.min(1.0))
    }

    /// The branches in focus that were mispredicted, most often first.
    pub(crate) fn mispredicted(&self) -> Vec<&EdgeRow> {
        let times = |row: &EdgeRow| row.totals.mispredicts.map_or(0, |missed| missed.sum);
        let mut rows: Vec<_> = self.edges.iter().filter(|row| times(row) > 0).collect();
        rows.sort_by_key(|row| Reverse(times(row)));
        rows
    }

    /// The indirect branches in focus that have several targets, most taken first.
    ///
    /// The rare ones, such as the loader's, would crowd out the program's, so they must be asked
    /// for.
    pub(crate) fn indirect_branches(&self, with_rare: bool) -> Vec<IndirectBranch<'_>> {
        /// A branch is rare if the busiest is taken this many times as often.
        const RARE: u64 = 100;

        let mut branches: Vec<IndirectBranch<'_>> = Vec::new();
        let mut index_of = HashMap::default();
        for row in self.edges.iter().filter(|row| is_indirect(row.edge.kind)) {
            let index = *index_of.entry(row.edge.from).or_insert(branches.len());
            if index == branches.len() {
                branches.push(IndirectBranch::default());
            }
            branches[index].totals += row.totals;
            branches[index].targets.push(row);
        }
        branches.sort_by_key(|branch| Reverse(branch.totals.count));

        let least = match branches.first() {
            Some(busiest) if !with_rare => busiest.totals.count / RARE,
            _ => 0,
        };
        // One target, as in a PLT, says nothing that the list of branches does not.
        branches.retain(|branch| branch.targets.len() > 1 && branch.totals.count >= least);
        branches
    }
}

fn is_indirect(kind: BranchKind) -> bool {
    matches!(kind, BranchKind::IndirectCall | BranchKind::IndirectJump)
}

/// Each module's position by path and build id; ids follow the order in which modules happened to
/// be seen.
pub(crate) fn module_ranks(symbols: &Symbolizer) -> Vec<u32> {
    let modules = symbols.modules();
    let mut ids: Vec<_> = modules.ids().collect();
    ids.sort_by_cached_key(|&id| modules.get(id));

    let mut ranks = vec![0; ids.len()];
    for (rank, id) in (0..).zip(ids) {
        ranks[id.0 as usize] = rank;
    }
    ranks
}

/// The edges that are `kept`, and their functions. One that holds an inlined copy keeps only the
/// copy's branches.
fn narrowed(
    edges: &[EdgeRow],
    functions: Vec<FunctionRow>,
    owners: &[usize],
    kept: &[bool],
) -> (Vec<EdgeRow>, Vec<FunctionRow>) {
    let mut kept_edges = Vec::new();
    let mut totals = vec![None; functions.len()];
    for (index, row) in edges.iter().enumerate() {
        if kept[index] {
            kept_edges.push(*row);
            *totals[owners[index]].get_or_insert_with(EdgeTotals::default) += row.totals;
        }
    }

    let with_totals = |(row, totals): (FunctionRow, Option<EdgeTotals>)| {
        Some(FunctionRow {
            totals: totals?,
            ..row
        })
    };
    let kept_functions = functions.into_iter().zip(totals).filter_map(with_totals);
    (kept_edges, kept_functions.collect())
}

/// The profile's edges in order of source, with the kinds that their code tells.
fn rows_with_kinds(profile: &Profile, symbols: &Symbolizer) -> Vec<EdgeRow> {
    let mut rows: Vec<EdgeRow> = Vec::with_capacity(profile.edges().len());
    for &(mut edge, totals) in profile.edges() {
        edge.kind = kind_of(&edge, symbols);
        match rows.last_mut() {
            // Merged recordings may have one edge both with its kind and without.
            Some(last) if last.edge == edge => last.totals += totals,
            _ => rows.push(EdgeRow { edge, totals }),
        }
    }
    rows
}

/// The functions that took `edges`, which are in order of source, and each edge's index among them.
fn functions_of(edges: &[EdgeRow], symbols: &Symbolizer) -> (Vec<FunctionRow>, Vec<usize>) {
    let mut rows: Vec<FunctionRow> = Vec::new();
    let mut row_by_entry = HashMap::default();
    let mut owners: Vec<usize> = Vec::with_capacity(edges.len());
    for EdgeRow { edge, totals } in edges {
        // Most edges lie in the same function as the one before, which saves a search.
        let owner = if let Some(&previous) = owners.last()
            && let Some(function) = &rows[previous].function
            && function.contains(edge.from)
        {
            previous
        } else {
            let module = edge.from.module;
            let function = symbols.function_at(edge.from);
            let entry = function.as_ref().map(|function| function.entry);
            let owner = *row_by_entry.entry((module, entry)).or_insert(rows.len());
            if owner == rows.len() {
                rows.push(FunctionRow {
                    function,
                    module,
                    totals: EdgeTotals::default(),
                    calls: 0,
                });
            }
            owner
        };
        rows[owner].totals += *totals;
        owners.push(owner);
    }
    (rows, owners)
}

fn count_calls(rows: &mut [FunctionRow], edges: &[EdgeRow]) {
    // A call can land only at a function's entry, or at the start of one of its parts.
    let mut row_by_start = HashMap::default();
    for (index, row) in rows.iter().enumerate() {
        if let Some(function) = &row.function {
            row_by_start.insert(function.entry, index);
            for part in &function.ranges {
                row_by_start
                    .entry(Place::new(row.module, part.start))
                    .or_insert(index);
            }
        }
    }

    for EdgeRow { edge, totals } in edges {
        if let Some(&index) = row_by_start.get(&edge.to)
            && let Some(function) = &rows[index].function
            && is_call_of(function, edge, edge.kind)
        {
            add_to(&mut rows[index].calls, totals.count);
        }
    }
}
