use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::UnitOffset;

use super::RangeMap;
use super::lines::file_path;
use super::reader::{Die, Entry, Reader, walk, walk_top_functions};
use crate::symbols::Inlined;

/// Functions of one unit that have code.
#[derive(Default)]
pub(super) struct Functions {
    by_address: RangeMap<usize>,
    functions: Vec<Function>,
}

pub(super) struct Function {
    unit: usize,
    offset: UnitOffset,
    body: OnceLock<Body>,
}

/// The inlined calls of a function, each followed by those inside it.
#[derive(Default)]
struct Body {
    calls: Vec<InlinedCall>,
    /// The code of each call, in the same order.
    ranges: Vec<(Range<u64>, usize)>,
}

struct InlinedCall {
    offset: UnitOffset,
    /// The call that it is inside.
    parent: Option<usize>,
    described: OnceLock<Option<Box<Inlined>>>,
}

impl Functions {
    pub fn read<'a>(reader: &Reader<'a>, index: usize, top_only: bool) -> Self {
        let Some(unit) = reader.unit(index) else {
            return Self::default();
        };
        let (mut ranges, mut functions) = (Vec::new(), Vec::new());
        let mut add = |die: &Die<'a>| {
            let before = ranges.len();
            ranges.extend(
                reader
                    .ranges(&unit, die)
                    .map(|range| (range, functions.len())),
            );
            if ranges.len() > before {
                functions.push(Function {
                    unit: index,
                    offset: die.offset,
                    body: OnceLock::new(),
                });
            }
        };
        if top_only {
            walk_top_functions(&unit, add);
        } else {
            walk(
                &unit,
                None,
                |tag| tag == gimli::DW_TAG_subprogram,
                |die, _| add(die),
            );
        }
        Self {
            by_address: RangeMap::new(ranges),
            functions,
        }
    }

    /// The function that holds `address`, after the start of its part with the address.
    pub fn at(&self, address: u64) -> Option<(u64, &Function)> {
        self.by_address
            .at(address)
            .next()
            .map(|(start, &index)| (start, &self.functions[index]))
    }
}

impl Function {
    pub fn entry<'a>(&self, reader: &Reader<'a>) -> Option<Entry<'a>> {
        Entry::new(&reader.unit(self.unit)?, self.offset)
    }

    /// Tells apart the functions and inlined calls of a unit, by the innermost one that holds
    /// `address`.
    pub fn copy_at(&self, reader: &Reader<'_>, address: u64) -> (UnitOffset, Option<usize>) {
        let innermost = self
            .body(reader)
            .ranges
            .iter()
            .rev()
            .find(|(range, _)| range.contains(&address));
        (self.offset, innermost.map(|&(_, index)| index))
    }

    /// The inlined calls that `address` is inside, innermost first.
    pub fn calls_at(&self, reader: &Reader<'_>, address: u64) -> Vec<Inlined> {
        let calls = &self.body(reader).calls;
        let describe = |offset| {
            let entry = Entry::new(&reader.unit(self.unit)?, offset)?;
            let name = reader
                .symbol_name(&entry)
                .unwrap_or_else(|| "[unknown]".into());
            Some(Box::new(describe_call(
                reader,
                self.unit,
                &entry.die,
                reader.dwarf.intern(&reader.dwarf.languages.demangle(&name)),
            )))
        };
        // GCC may give a call code that the calls around it do not list, so those are not found by
        // address.
        let chain = std::iter::successors(self.copy_at(reader, address).1, |&index| {
            calls[index].parent
        });
        let chain = chain.map(|index| &calls[index]);
        chain
            .filter_map(|call| {
                call.described
                    .get_or_init(|| describe(call.offset))
                    .as_deref()
                    .cloned()
            })
            .collect()
    }

    fn body(&self, reader: &Reader<'_>) -> &Body {
        self.body.get_or_init(|| {
            let (mut body, mut around) = (Body::default(), Vec::new());
            let Some(unit) = reader.unit(self.unit) else {
                return body;
            };
            walk(
                &unit,
                Some(self.offset),
                |tag| tag == gimli::DW_TAG_inlined_subroutine,
                |die, nesting| {
                    around.truncate(nesting);
                    let index = body.calls.len();
                    body.calls.push(InlinedCall {
                        offset: die.offset,
                        parent: around.last().copied(),
                        described: OnceLock::new(),
                    });
                    body.ranges
                        .extend(reader.ranges(&unit, die).map(|range| (range, index)));
                    around.push(index);
                },
            );
            body
        })
    }
}

/// An inlined call of `function`, in unit `unit`.
pub(super) fn describe_call(
    reader: &Reader<'_>,
    unit: usize,
    call: &Die<'_>,
    function: Arc<str>,
) -> Inlined {
    Inlined {
        function,
        call_file: number(call, gimli::DW_AT_call_file)
            .and_then(|file| file_path(reader, &*reader.skeleton(unit)?, file)),
        call_line: number(call, gimli::DW_AT_call_line)
            .map(|line| line as u32)
            .filter(|&line| line != 0),
    }
}

pub(super) fn number(die: &Die<'_>, name: gimli::DwAt) -> Option<u64> {
    die.attr(name)?.udata_value()
}
