//! Inlined calls whose code does not nest as their entries do.
//!
//! GCC may give an inlined call code that the call around it does not list:
//!
//! ```text
//! outer   [------)      [---)
//!   inner    [---)  [-)
//!                    ^ outside `outer`
//! ```
//!
//! addr2line descends by address, so at the mark it finds neither call. llvm-symbolizer finds
//! `inner` and takes its parents from the tree of entries. So do we, in the functions where the two
//! ways can differ.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use gimli::UnitOffset;

use super::reader::{Die, walk};
use super::sections::DwarfSlice;

type UnitRef<'u, 'a> = gimli::UnitRef<'u, DwarfSlice<'a>>;

/// The index of a function's unit, and its entry there.
type FunctionKey = (usize, UnitOffset);

/// For each function that was asked about, its calls if they are misnested.
#[derive(Default)]
pub(super) struct MisnestedCalls(Mutex<HashMap<FunctionKey, Option<Box<InlineTree>>>>);

impl MisnestedCalls {
    /// The entries of the inlined calls at `address`, innermost first, if those of `function` are
    /// misnested. `index` is that of `unit`.
    pub fn chain_at(
        &self,
        index: usize,
        unit: UnitRef<'_, '_>,
        function: UnitOffset,
        address: u64,
    ) -> Option<Vec<UnitOffset>> {
        let mut trees = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let tree = trees.entry((index, function)).or_insert_with(|| {
            let tree = InlineTree::read(unit, function);
            tree.is_misnested().then(|| Box::new(tree))
        });
        Some(tree.as_ref()?.chain_at(address))
    }
}

/// The inlined calls of a function, each followed by those inside it.
#[derive(Default)]
struct InlineTree {
    calls: Vec<InlineNode>,
    /// Code, with the index of its call, in the order of the calls.
    ranges: Vec<(Range<u64>, usize)>,
}

struct InlineNode {
    entry: UnitOffset,
    parent: Option<usize>,
}

impl InlineTree {
    fn read<'a>(unit: UnitRef<'_, 'a>, function: UnitOffset) -> Self {
        let mut tree = Self::default();
        let mut around = Vec::new();
        let visit = |die: &Die<'a>, nesting| {
            around.truncate(nesting);
            let call = tree.calls.len();
            tree.calls.push(InlineNode {
                entry: die.offset,
                parent: around.last().copied(),
            });
            around.push(call);

            let ranges = unit.die_ranges(die).into_iter().flatten();
            for range in ranges.map_while(Result::ok) {
                if range.begin < range.end {
                    tree.ranges.push((range.begin..range.end, call));
                }
            }
        };
        let is_call = |tag| tag == gimli::DW_TAG_inlined_subroutine;
        walk(&unit, Some(function), is_call, visit);
        tree
    }

    /// Whether any code lies outside its call's parent, or also belongs to an unrelated call.
    fn is_misnested(&self) -> bool {
        let mut by_address: Vec<_> = self.ranges.iter().collect();
        by_address.sort_unstable_by_key(|(range, call)| (range.start, *call));

        // The end and the call of each range that holds the current one, outermost first.
        let mut around: Vec<(u64, usize)> = Vec::new();
        for (range, call) in by_address {
            while around.pop_if(|(end, _)| *end <= range.start).is_some() {}
            let parent = self.calls[*call].parent;
            let fits = match around.last() {
                Some(&(end, outer)) => parent == Some(outer) && range.end <= end,
                None => parent.is_none(),
            };
            if !fits {
                return true;
            }
            around.push((range.end, *call));
        }
        false
    }

    fn chain_at(&self, address: u64) -> Vec<UnitOffset> {
        let mut latest_first = self.ranges.iter().rev();
        let innermost = latest_first.find(|(range, _)| range.contains(&address));

        let mut chain = Vec::new();
        let mut next = innermost.map(|&(_, call)| call);
        while let Some(call) = next {
            chain.push(self.calls[call].entry);
            next = self.calls[call].parent;
        }
        chain
    }
}
