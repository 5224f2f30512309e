use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::UnitOffset;

use super::RangeMap;
use super::lines::file_path;
use super::reader::{Die, Entry, Reader, walk};

/// The functions of one unit that have code.
#[derive(Default)]
pub(super) struct Functions {
    by_address: RangeMap<usize>,
    functions: Vec<(UnitOffset, OnceLock<Option<Body>>)>,
}

pub(super) struct Body {
    pub name: Option<Arc<str>>,
    /// Each is followed by the calls inlined into it.
    calls: Vec<InlinedCall>,
}

pub(super) struct InlinedCall {
    pub name: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    ranges: Box<[Range<u64>]>,
    depth: isize,
}

impl Functions {
    pub fn read(reader: &Reader<'_>, index: usize) -> Self {
        let Some(unit) = reader.unit(index) else { return Self::default() };
        let (mut ranges, mut functions) = (Vec::new(), Vec::new());
        walk(
            &unit,
            None,
            |tag| tag == gimli::DW_TAG_subprogram,
            |die| {
                let own = reader.ranges(&unit, die);
                if !own.is_empty() {
                    ranges.extend(own.into_iter().map(|range| (range, functions.len())));
                    functions.push((die.offset, OnceLock::new()));
                }
            },
        );
        Self { by_address: RangeMap::new(ranges), functions }
    }

    pub fn entry_at<'a>(&self, reader: &Reader<'a>, unit: usize, address: u64) -> Option<Entry<'a>> {
        let (_, &index) = self.by_address.at(address).next()?;
        Entry::new(&reader.unit(unit)?, self.functions[index].0)
    }

    /// Tells apart the functions and inlined calls of the unit, by the innermost one that holds `address`.
    pub fn copy_at(&self, reader: &Reader<'_>, unit: usize, address: u64) -> Option<(usize, Option<usize>)> {
        let (_, &index) = self.by_address.at(address).next()?;
        Some((index, self.body_at(reader, unit, address)?.1.innermost_at(address)))
    }

    /// The function that holds `address`, and where the part with the address starts.
    pub fn body_at(&self, reader: &Reader<'_>, unit: usize, address: u64) -> Option<(u64, &Body)> {
        let (start, &index) = self.by_address.at(address).next()?;
        let (offset, body) = &self.functions[index];
        Some((start, body.get_or_init(|| Body::read(reader, unit, *offset)).as_ref()?))
    }
}

impl Body {
    fn read<'a>(reader: &Reader<'a>, index: usize, offset: UnitOffset) -> Option<Self> {
        let (unit, skeleton) = (reader.unit(index)?, reader.skeleton(index)?);
        let name = |entry: &Entry<'a>| reader.symbol_name(entry).map(|name| reader.dwarf.intern(&name));
        let mut calls = Vec::new();
        walk(
            &unit,
            Some(offset),
            |tag| tag == gimli::DW_TAG_inlined_subroutine,
            |die| {
                calls.push(InlinedCall {
                    name: name(&Entry { unit: unit.clone(), die: die.clone() }),
                    file: number(die, gimli::DW_AT_call_file)
                        .and_then(|file| file_path(reader, &skeleton, file)),
                    line: number(die, gimli::DW_AT_call_line)
                        .map(|line| line as u32)
                        .filter(|&line| line != 0),
                    ranges: reader.ranges(&unit, die).into(),
                    depth: die.depth,
                });
            },
        );
        calls.shrink_to_fit();
        Some(Self { name: name(&Entry::new(&unit, offset)?), calls })
    }

    fn innermost_at(&self, address: u64) -> Option<usize> {
        self.calls.iter().rposition(|call| call.ranges.iter().any(|range| range.contains(&address)))
    }

    /// The inlined calls that `address` is inside, outermost first.
    pub fn calls_at(&self, address: u64) -> impl DoubleEndedIterator<Item = &InlinedCall> {
        let innermost = self.innermost_at(address);
        // GCC may give a call code that the calls around it do not list, so those are found by depth.
        let (mut chain, mut depth) = (Vec::new(), isize::MAX);
        for call in innermost.iter().flat_map(|&last| self.calls[..=last].iter().rev()) {
            if call.depth < depth {
                depth = call.depth;
                chain.push(call);
            }
        }
        chain.into_iter().rev()
    }
}

pub(super) fn number(die: &Die<'_>, name: gimli::DwAt) -> Option<u64> {
    die.attr(name)?.udata_value()
}
