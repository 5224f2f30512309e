//! Which compilation units claim an address, learnt without opening those that `.debug_aranges`
//! lists.

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashSet;

use super::reader::UnitReader;
use super::sections::DebugSections;

pub(super) struct UnitMap {
    listed: UnitRanges,
    /// The units that had to be opened and asked. clang, for one, lists none.
    unlisted: OnceLock<UnitRanges>,
}

impl UnitMap {
    pub fn new(sections: &DebugSections) -> Self {
        let mut claims = Vec::new();
        let headers = sections.main.view().debug_aranges.headers();
        for header in headers.map_while(Result::ok) {
            let offset = header.debug_info_offset();
            let units = &sections.main.units;
            let Ok(unit) = units.binary_search_by_key(&offset, |unit| unit.offset) else {
                continue;
            };
            for entry in header.entries().flatten() {
                if let Some(range) = sections.kept(entry.range()) {
                    claims.push((range, unit));
                }
            }
        }
        Self {
            listed: UnitRanges::new(claims),
            unlisted: OnceLock::new(),
        }
    }

    /// The indices of the units that claim `address`, the likeliest first.
    pub fn units_at(&self, sections: &DebugSections, address: u64) -> Vec<usize> {
        let listed = self.listed.at(address);
        if !listed.is_empty() {
            return listed;
        }
        self.unlisted
            .get_or_init(|| self.ask_unlisted(sections))
            .at(address)
    }

    fn ask_unlisted(&self, sections: &DebugSections) -> UnitRanges {
        let listed: HashSet<_> = self.listed.0.iter().map(|claim| claim.unit).collect();
        let reader = UnitReader::new(sections);
        let mut claims = Vec::new();
        for unit in (0..sections.main.units.len()).filter(|unit| !listed.contains(unit)) {
            for range in reader.unit_ranges(unit) {
                claims.push((range, unit));
            }
        }
        UnitRanges::new(claims)
    }
}

/// Ranges, which may overlap, in the order of their starts.
struct UnitRanges(Vec<UnitClaim>);

struct UnitClaim {
    range: Range<u64>,
    /// The highest end of this range and all before it.
    reach: u64,
    unit: usize,
}

impl UnitRanges {
    fn new(mut ranges: Vec<(Range<u64>, usize)>) -> Self {
        // A look-up goes backwards, and of equal ranges should meet the earliest.
        ranges.reverse();
        ranges.sort_by_key(|(range, _)| range.start);

        let mut claims = Vec::with_capacity(ranges.len());
        let mut reach = 0;
        for (range, unit) in ranges {
            reach = range.end.max(reach);
            claims.push(UnitClaim { range, reach, unit });
        }
        Self(claims)
    }

    /// The unit of each range that holds `address`, the latest start first.
    fn at(&self, address: u64) -> Vec<usize> {
        let after = self.0.partition_point(|claim| claim.range.start <= address);
        self.0[..after]
            .iter()
            .rev()
            .take_while(|claim| claim.reach > address)
            .filter(|claim| claim.range.end > address)
            .map(|claim| claim.unit)
            .collect()
    }
}
