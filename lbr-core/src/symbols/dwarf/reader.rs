//! Opens units wherever they lie (the file, a `dwz` file, a `.dwo` or a `.dwp`) and follows
//! references between them.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use gimli::{
    AttributeValue, DebugInfoOffset, DwAt, DwarfPackageSections, DwarfSections, LittleEndian,
    UnitOffset,
};

use super::{Dwarf, UnitSlot, load, section};
use crate::symbols::bytes::Bytes;
use crate::symbols::elf::Elf;

pub(super) type Slice<'a> = gimli::EndianSlice<'a, LittleEndian>;
pub(super) type Die<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;
type UnitKey = (Home, usize);
type File<'a> = gimli::Dwarf<Slice<'a>>;

/// Real chains of origins and specifications have three links; damaged ones may be circles.
const LONGEST_CHAIN: usize = 8;
const MOST_OPEN_UNITS: usize = 64;

pub(super) struct Reader<'a> {
    pub dwarf: &'a Dwarf,
    files: OnceCell<(Rc<File<'a>>, Option<Rc<File<'a>>>)>,
    open: RefCell<HashMap<UnitKey, Option<Rc<Unit<'a>>>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    Main,
    Shared,
    Split,
}

pub(super) struct Unit<'a> {
    file: Rc<File<'a>>,
    unit: gimli::Unit<Slice<'a>>,
    home: Home,
}

impl<'a> Unit<'a> {
    pub fn get(&self) -> gimli::UnitRef<'_, Slice<'a>> {
        self.unit.unit_ref(&self.file)
    }
}

/// A debugging information entry, with the unit that gives its attributes their meaning.
#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub unit: Rc<Unit<'a>>,
    pub die: Die<'a>,
}

impl<'a> Entry<'a> {
    pub fn new(unit: &Rc<Unit<'a>>, offset: UnitOffset) -> Option<Self> {
        Some(Self {
            die: unit.unit.entry(offset).ok()?,
            unit: unit.clone(),
        })
    }
}

impl<'a> Reader<'a> {
    pub fn new(dwarf: &'a Dwarf) -> Self {
        Self {
            dwarf,
            files: OnceCell::new(),
            open: RefCell::default(),
        }
    }

    fn file(&self, home: Home) -> Option<&Rc<File<'a>>> {
        let (main, shared) = self.files.get_or_init(|| {
            let sections = self.dwarf.sections();
            let shared = sections.shared.as_ref().map(|(shared, _)| shared);
            let main = sections.main.borrow_with_sup(shared, slice);
            (
                Rc::new(main),
                shared.map(|shared| Rc::new(shared.borrow(slice))),
            )
        });
        if home == Home::Shared {
            shared.as_ref()
        } else {
            Some(main)
        }
    }

    fn cached(
        &self,
        key: UnitKey,
        open: impl FnOnce() -> Option<Unit<'a>>,
    ) -> Option<Rc<Unit<'a>>> {
        if let Some(unit) = self.open.borrow().get(&key) {
            return unit.clone();
        }
        let unit = open().map(Rc::new);
        let mut units = self.open.borrow_mut();
        if units.len() >= MOST_OPEN_UNITS {
            units.clear();
        }
        units.insert(key, unit.clone());
        unit
    }

    /// Unit `index` as the module's own debug information has it, which is where its line table is.
    pub fn skeleton(&self, index: usize) -> Option<Rc<Unit<'a>>> {
        self.open_slot(Home::Main, &self.dwarf.sections().units[index])
    }

    fn open_slot(&self, home: Home, slot: &UnitSlot) -> Option<Rc<Unit<'a>>> {
        self.cached((home, slot.offset), || {
            let file = self.file(home)?.clone();
            let header = file.unit_header(DebugInfoOffset(slot.offset)).ok()?;
            // A pass over all units opens each once, so abbreviations are only kept for those that
            // addresses fall in.
            let parse = || file.abbreviations(&header).ok();
            let is_in_use = slot.lines.get().is_some();
            let abbreviations = if is_in_use {
                slot.abbreviations.get_or_init(parse).clone()
            } else {
                parse()
            };
            let unit = gimli::Unit::new_with_abbreviations(&file, header, abbreviations?).ok()?;
            Some(Unit { file, unit, home })
        })
    }

    pub fn has_skeletons(&self) -> bool {
        let mut headers = self
            .file(Home::Main)
            .into_iter()
            .flat_map(|file| file.units().map_while(Result::ok));
        // Before DWARF 5 a skeleton's header does not say so, but only split DWARF had an address
        // table.
        let had_addresses = self.dwarf.file.has_section(".debug_addr");
        headers.any(|unit| {
            matches!(unit.type_(), gimli::UnitType::Skeleton(_))
                || (had_addresses && unit.version() < 5)
        })
    }

    /// The unit that holds the entries of unit `index`.
    pub fn unit(&self, index: usize) -> Option<Rc<Unit<'a>>> {
        let skeleton = self.skeleton(index)?;
        let Some(id) = skeleton.unit.dwo_id else {
            return Some(skeleton);
        };
        self.cached((Home::Split, index), || {
            let file = self
                .in_package(id, &skeleton)
                .or_else(|| self.in_dwo(index, &skeleton))?;
            let units = file.units().map_while(Result::ok);
            let mut unit = units
                .filter_map(|header| file.unit(header).ok())
                .find(|unit| unit.dwo_id == Some(id))?;
            unit.copy_relocated_attributes(&skeleton.unit);
            Some(Unit {
                file: Rc::new(file),
                unit,
                home: Home::Split,
            })
        })
    }

    fn in_package(&self, id: gimli::DwoId, skeleton: &Unit<'a>) -> Option<File<'a>> {
        let package = self.dwarf.package.get_or_init(|| {
            let path = &self.dwarf.binary_path;
            let file = [path.with_added_extension("dwp"), path.with_extension("dwp")];
            let file = file.iter().find_map(|path| Elf::open(path).ok())?;
            DwarfPackageSections::load(|id| Ok::<_, gimli::Error>(section(&file, id, true))).ok()
        });
        let package = package
            .as_ref()?
            .borrow(slice, Slice::new(&[], LittleEndian))
            .ok()?;
        package.find_cu(id, &skeleton.file).ok()?
    }

    fn in_dwo(&self, index: usize, skeleton: &Unit<'a>) -> Option<File<'a>> {
        let sections = self.dwarf.sections().units[index].split.get_or_init(|| {
            let text = |slice: Slice<'_>| PathBuf::from(&*slice.to_string_lossy());
            let name = text(
                skeleton
                    .get()
                    .attr_string(skeleton.unit.dwo_name().ok()??)
                    .ok()?,
            );
            let built_at = skeleton
                .unit
                .comp_dir
                .map(text)
                .unwrap_or_default()
                .join(&name);
            let beside = self.dwarf.binary_path.with_file_name(name.file_name()?);
            let paths: [&Path; 3] = [&self.dwarf.search.rooted(&built_at), &built_at, &beside];
            let file = paths.into_iter().find_map(|path| Elf::open(path).ok())?;
            Some(Box::new(load(&file, true)))
        });
        let mut file = DwarfSections::borrow(sections.as_ref()?, slice);
        file.make_dwo(&skeleton.file);
        Some(file)
    }

    /// The ranges that `.debug_aranges` gives, each with the index of its unit.
    pub fn listed_ranges(&self) -> Vec<(Range<u64>, usize)> {
        let units = &self.dwarf.sections().units;
        let headers = self
            .file(Home::Main)
            .into_iter()
            .flat_map(|file| file.debug_aranges.headers().map_while(Result::ok));
        let mut ranges = Vec::new();
        for header in headers {
            let Ok(unit) =
                units.binary_search_by_key(&header.debug_info_offset().0, |unit| unit.offset)
            else {
                continue;
            };
            let listed = header.entries().flatten().map(|entry| entry.range());
            ranges.extend(listed.filter_map(|range| Some((self.in_code(range)?, unit))));
        }
        ranges
    }

    pub fn unit_ranges(&self, index: usize) -> Vec<Range<u64>> {
        let ranges = self
            .skeleton(index)
            .and_then(|unit| unit.get().unit_ranges().ok());
        ranges
            .into_iter()
            .flatten()
            .map_while(Result::ok)
            .filter_map(|range| self.in_code(range))
            .collect()
    }

    /// The code of an entry, in the order that it lists it.
    pub fn ranges(&self, unit: &Unit<'a>, die: &Die<'a>) -> impl Iterator<Item = Range<u64>> {
        let ranges = unit
            .get()
            .die_ranges(die)
            .into_iter()
            .flatten()
            .map_while(Result::ok);
        ranges.filter_map(|range| self.in_code(range))
    }

    fn in_code(&self, range: gimli::Range) -> Option<Range<u64>> {
        (range.begin < range.end && self.dwarf.is_code(range.begin))
            .then_some(range.begin..range.end)
    }

    /// The entry that a reference in `unit` points to.
    pub fn follow(
        &self,
        unit: &Rc<Unit<'a>>,
        reference: AttributeValue<Slice<'a>>,
    ) -> Option<Entry<'a>> {
        let (home, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Entry::new(unit, offset),
            AttributeValue::DebugInfoRef(offset) => (unit.home, offset),
            AttributeValue::DebugInfoRefSup(offset) => (Home::Shared, offset),
            _ => return None,
        };
        let sections = self.dwarf.sections();
        let holder = |slots: &[UnitSlot]| {
            self.open_slot(
                home,
                slots[..slots.partition_point(|slot| slot.offset <= offset.0)].last()?,
            )
        };
        let unit = match home {
            Home::Split => unit.clone(),
            Home::Main => holder(&sections.units)?,
            Home::Shared => holder(&sections.shared.as_ref()?.1)?,
        };
        Entry::new(&unit, offset.to_unit_offset(&unit.unit.header)?)
    }

    /// `entry`, then the abstract function that it is an instance of, then that one's declaration.
    pub fn chain(&self, entry: &Entry<'a>) -> impl Iterator<Item = Entry<'a>> {
        let next = |entry: &Entry<'a>| {
            let origin = entry.die.attr_value(gimli::DW_AT_abstract_origin);
            self.follow(
                &entry.unit,
                origin.or_else(|| entry.die.attr_value(gimli::DW_AT_specification))?,
            )
        };
        std::iter::successors(Some(entry.clone()), next).take(LONGEST_CHAIN)
    }

    /// A string attribute of the entry or of one further along its chain.
    pub fn string(&self, entry: &Entry<'a>, name: DwAt) -> Option<String> {
        self.chain(entry).find_map(|entry| {
            Some(
                entry
                    .unit
                    .get()
                    .attr_string(entry.die.attr_value(name)?)
                    .ok()?
                    .to_string_lossy()
                    .into_owned(),
            )
        })
    }

    /// A function's mangled name, or its plain one where it has no other.
    pub fn symbol_name(&self, entry: &Entry<'a>) -> Option<String> {
        let names = [
            gimli::DW_AT_linkage_name,
            gimli::DW_AT_MIPS_linkage_name,
            gimli::DW_AT_name,
        ];
        let chain: Vec<_> = self.chain(entry).collect();
        let (entry, name) = names.into_iter().find_map(|name| {
            chain
                .iter()
                .find_map(|entry| Some((entry, entry.die.attr_value(name)?)))
        })?;
        Some(
            entry
                .unit
                .get()
                .attr_string(name)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    }
}

/// Visits the entries that have a `wanted` tag: all in the unit, or those below `root`. Stops at
/// damage.
///
/// `visit` is also told how many visited entries the entry is inside.
pub(super) fn walk<'a>(
    unit: &Unit<'a>,
    root: Option<UnitOffset>,
    wanted: impl Fn(gimli::DwTag) -> bool,
    mut visit: impl FnMut(&Die<'a>, usize),
) -> Option<()> {
    let (mut entries, mut die) = (unit.unit.entries_raw(root).ok()?, Die::null());
    entries.read_entry(&mut die).ok()?;
    let mut around = Vec::new();
    while !entries.is_empty() && entries.next_depth() > 0 {
        (die.offset, die.depth) = (entries.next_offset(), entries.next_depth());
        match entries.read_abbreviation().ok()? {
            Some(abbreviation) if wanted(abbreviation.tag()) => {
                (die.tag, die.has_children) = (abbreviation.tag(), abbreviation.has_children());
                entries
                    .read_attributes(abbreviation.attributes(), &mut die.attrs)
                    .ok()?;
                visit(&die, around.len());
                around.extend(die.has_children.then_some(die.depth));
            }
            Some(abbreviation) => entries.skip_attributes(abbreviation.attributes()).ok()?,
            None => _ = around.pop_if(|depth| *depth + 1 == die.depth),
        }
    }
    Some(())
}

/// Visits the functions that are inside nothing else. GCC says where each entry's next sibling is,
/// so this passes over most of a unit without reading it.
pub(super) fn walk_top_functions<'a>(
    unit: &Unit<'a>,
    mut visit: impl FnMut(&Die<'a>),
) -> Option<()> {
    let (mut entries, mut die) = (unit.unit.entries_raw(None).ok()?, Die::null());
    entries.read_entry(&mut die).ok()?;
    let mut top = entries.next_depth();
    while !entries.is_empty() && entries.next_depth() >= top {
        let is_top = entries.next_depth() == top;
        die.offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation().ok()? else {
            continue;
        };
        let is_function = abbreviation.tag() == gimli::DW_TAG_subprogram;
        match abbreviation.attributes() {
            _ if is_top && is_function => {
                entries
                    .read_attributes(abbreviation.attributes(), &mut die.attrs)
                    .ok()?;
                visit(&die);
            }
            [others @ .., last] if is_top && last.name() == gimli::DW_AT_sibling => {
                entries.skip_attributes(others).ok()?;
                entries.read_attributes(&[*last], &mut die.attrs).ok()?;
            }
            all => {
                entries.skip_attributes(all).ok()?;
                continue;
            }
        }
        if let Some(AttributeValue::UnitRef(next)) = die.attr_value(gimli::DW_AT_sibling)
            && next > die.offset
        {
            (entries, top) = (unit.unit.entries_raw(Some(next)).ok()?, 0);
        }
    }
    Some(())
}

pub(super) fn unit_slots(sections: &DwarfSections<Bytes>) -> Vec<UnitSlot> {
    let headers = sections.borrow(slice).units().map_while(Result::ok);
    headers
        .map(|header| UnitSlot {
            offset: header.offset().0,
            ..UnitSlot::default()
        })
        .collect()
}

fn slice(bytes: &Bytes) -> Slice<'_> {
    Slice::new(bytes, LittleEndian)
}
