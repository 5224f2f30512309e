use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use gimli::UnitOffset;

use super::RangeMap;
use super::lines::file_path;
use super::reader::{Die, Entry, Reader, origin_key, walk, walk_top_functions};

/// Functions of one unit that have code.
#[derive(Default)]
pub(super) struct Functions {
    by_address: RangeMap<usize>,
    functions: Vec<Function>,
}

pub(super) struct Function {
    unit: usize,
    offset: UnitOffset,
    body: OnceLock<Option<Body>>,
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
    /// The call that it is inside.
    parent: Option<usize>,
}

impl Functions {
    pub fn read<'a>(reader: &Reader<'a>, index: usize, top_only: bool) -> Self {
        let Some(unit) = reader.unit(index) else { return Self::default() };
        let (mut ranges, mut functions) = (Vec::new(), Vec::new());
        let mut add = |die: &Die<'a>| {
            let own = reader.ranges(&unit, die);
            if !own.is_empty() {
                ranges.extend(own.into_iter().map(|range| (range, functions.len())));
                functions.push(Function { unit: index, offset: die.offset, body: OnceLock::new() });
            }
        };
        if top_only {
            walk_top_functions(&unit, add);
        } else {
            walk(&unit, None, |tag| tag == gimli::DW_TAG_subprogram, |die, _| add(die));
        }
        Self { by_address: RangeMap::new(ranges), functions }
    }

    /// The function that holds `address`, after the start of its part with the address.
    pub fn at(&self, address: u64) -> Option<(u64, &Function)> {
        self.by_address.at(address).next().map(|(start, &index)| (start, &self.functions[index]))
    }
}

impl Function {
    pub fn entry<'a>(&self, reader: &Reader<'a>) -> Option<Entry<'a>> {
        Entry::new(&reader.unit(self.unit)?, self.offset)
    }

    pub fn body(&self, reader: &Reader<'_>) -> Option<&Body> {
        self.body.get_or_init(|| self.read_body(reader)).as_ref()
    }

    /// Tells apart the functions and inlined calls of a unit, by the innermost one that holds `address`.
    pub fn copy_at(&self, reader: &Reader<'_>, address: u64) -> (UnitOffset, Option<usize>) {
        (self.offset, self.body(reader).and_then(|body| body.innermost_at(address)))
    }

    fn read_body<'a>(&self, reader: &Reader<'a>) -> Option<Body> {
        let (function, skeleton) = (self.entry(reader)?, reader.skeleton(self.unit)?);
        let name = |entry: &Entry<'a>| reader.symbol_name(entry).map(|name| reader.dwarf.intern(&name));
        let (mut calls, mut around) = (Vec::new(), Vec::new());
        let (mut names, mut files) = (HashMap::default(), HashMap::default());
        let unit = &function.unit;
        walk(
            unit,
            Some(self.offset),
            |tag| tag == gimli::DW_TAG_inlined_subroutine,
            |die, nesting| {
                around.truncate(nesting);
                let called = names
                    .entry(origin_key(die))
                    .or_insert_with(|| name(&Entry { unit: unit.clone(), die: die.clone() }));
                let file = number(die, gimli::DW_AT_call_file);
                calls.push(InlinedCall {
                    name: called.clone(),
                    file: files.entry(file).or_insert_with(|| file_path(reader, &skeleton, file?)).clone(),
                    line: number(die, gimli::DW_AT_call_line)
                        .map(|line| line as u32)
                        .filter(|&line| line != 0),
                    ranges: reader.ranges(unit, die).into(),
                    parent: around.last().copied(),
                });
                around.push(calls.len() - 1);
            },
        );
        calls.shrink_to_fit();
        Some(Body { name: name(&function), calls })
    }
}

impl Body {
    fn innermost_at(&self, address: u64) -> Option<usize> {
        self.calls.iter().rposition(|call| call.ranges.iter().any(|range| range.contains(&address)))
    }

    /// The inlined calls that `address` is inside, innermost first.
    pub fn calls_at(&self, address: u64) -> impl Iterator<Item = &InlinedCall> {
        // GCC may give a call code that the calls around it do not list, so those are not found by address.
        let chain = std::iter::successors(self.innermost_at(address), |&index| self.calls[index].parent);
        chain.map(|index| &self.calls[index])
    }
}

pub(super) fn number(die: &Die<'_>, name: gimli::DwAt) -> Option<u64> {
    die.attr(name)?.udata_value()
}
