//! Opens units with gimli, walks their entries, and follows references between them.
//!
//! A reader is made for one piece of work and dropped after it, so that a pass over a kernel's
//! thousands of units leaves nothing in memory.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use foldhash::HashMap;
use gimli::{AttributeValue, DwAt, UnitOffset};

use super::sections::{DebugSections, DwarfSlice, DwarfView};
use super::strings::Strings;
use crate::symbols::location::Inlined;

/// A debugging information entry (DIE): a function, a type, an inlined call and so on.
pub(super) type Die<'a> = gimli::DebuggingInformationEntry<DwarfSlice<'a>>;

/// Real chains of origins and specifications have three links; damaged ones may be circles.
const LONGEST_CHAIN: usize = 8;
const MOST_OPEN_UNITS: usize = 64;

pub(super) struct UnitReader<'a> {
    pub sections: &'a DebugSections,
    main: Arc<DwarfView<'a>>,
    open: RefCell<HashMap<UnitKey, Option<Rc<OpenUnit<'a>>>>>,
}

/// The file that a unit is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum UnitHome {
    Main,
    /// The one that `dwz` made.
    Shared,
    /// A `.dwo` or a `.dwp`.
    Split,
}

/// A unit's file, and its index there. A split unit has the index of its skeleton.
type UnitKey = (UnitHome, usize);

pub(super) struct OpenUnit<'a> {
    view: Arc<DwarfView<'a>>,
    unit: gimli::Unit<DwarfSlice<'a>>,
    home: UnitHome,
    index: usize,
}

/// Leads another reader to an entry.
#[derive(Clone, Copy)]
pub(super) struct EntryKey(UnitKey, UnitOffset);

/// An entry, with the unit that gives its attributes their meaning.
#[derive(Clone)]
pub(super) struct DebugEntry<'a> {
    pub unit: Rc<OpenUnit<'a>>,
    pub die: Die<'a>,
}

impl<'a> DebugEntry<'a> {
    pub fn new(unit: &Rc<OpenUnit<'a>>, offset: UnitOffset) -> Option<Self> {
        Some(Self {
            die: unit.unit.entry(offset).ok()?,
            unit: unit.clone(),
        })
    }

    pub fn key(&self) -> EntryKey {
        EntryKey((self.unit.home, self.unit.index), self.die.offset)
    }

    /// The entry that describes the unit itself.
    pub fn root(unit: &Rc<OpenUnit<'a>>) -> Option<Self> {
        Self::new(unit, unit.unit.header.root_offset())
    }
}

impl<'a> UnitReader<'a> {
    pub fn new(sections: &'a DebugSections) -> Self {
        Self {
            sections,
            main: Arc::new(sections.view()),
            open: RefCell::default(),
        }
    }

    pub fn unit_count(&self) -> usize {
        self.sections.main.units.len()
    }

    /// Unit `index` as the module's own debug information has it, which is where its line table is.
    /// If its entries were split off, that is only a skeleton (DWARF 5, 3.1.2).
    pub fn skeleton(&self, index: usize) -> Option<Rc<OpenUnit<'a>>> {
        self.open(UnitHome::Main, index)
    }

    /// The unit that holds the entries of unit `index`.
    pub fn unit(&self, index: usize) -> Option<Rc<OpenUnit<'a>>> {
        let skeleton = self.skeleton(index)?;
        match skeleton.unit.dwo_id {
            Some(_) => self.open(UnitHome::Split, index),
            None => Some(skeleton),
        }
    }

    pub fn entry(&self, unit: usize, offset: UnitOffset) -> Option<DebugEntry<'a>> {
        DebugEntry::new(&self.unit(unit)?, offset)
    }

    pub fn entry_at(&self, EntryKey((home, index), offset): EntryKey) -> Option<DebugEntry<'a>> {
        DebugEntry::new(&self.open(home, index)?, offset)
    }

    fn open(&self, home: UnitHome, index: usize) -> Option<Rc<OpenUnit<'a>>> {
        if let Some(known) = self.open.borrow().get(&(home, index)) {
            return known.clone();
        }
        let unit = self.parse(home, index).map(Rc::new);

        let mut open = self.open.borrow_mut();
        if open.len() >= MOST_OPEN_UNITS {
            open.clear();
        }
        open.insert((home, index), unit.clone());
        unit
    }

    fn parse(&self, home: UnitHome, index: usize) -> Option<OpenUnit<'a>> {
        let (view, file) = match home {
            UnitHome::Main => (self.main.clone(), &self.sections.main),
            UnitHome::Shared => (self.main.sup.clone()?, self.sections.shared.as_ref()?),
            UnitHome::Split => return self.parse_split(index),
        };
        let slot = &file.units[index];
        let header = view.unit_header(slot.offset).ok()?;
        let abbreviations = match slot.abbreviations.get() {
            Some(kept) => kept.clone(),
            None => view.abbreviations(&header).ok()?,
        };
        let unit = gimli::Unit::new_with_abbreviations(&view, header, abbreviations).ok()?;
        Some(OpenUnit {
            view,
            unit,
            home,
            index,
        })
    }

    fn parse_split(&self, index: usize) -> Option<OpenUnit<'a>> {
        let skeleton = self.skeleton(index)?;
        let name = skeleton.unit.dwo_name().ok().flatten();
        let wanted = SplitDwarfLoad {
            dwo_id: skeleton.unit.dwo_id?,
            comp_dir: skeleton.unit.comp_dir,
            path: name.and_then(|name| skeleton.get().attr_string(name).ok()),
            parent: self.main.clone(),
        };

        let view = self.sections.split_view(index, &wanted)?;
        let mut unit = view.unit(view.units().next().ok()??).ok()?;
        unit.copy_relocated_attributes(&skeleton.unit);
        Some(OpenUnit {
            view: Arc::new(view),
            unit,
            home: UnitHome::Split,
            index,
        })
    }

    /// Whether the entries of any unit were split off.
    pub fn has_skeletons(&self) -> bool {
        // Before DWARF 5 a skeleton's header does not say so, but only split DWARF had an address
        // table.
        let has_addresses = !gimli::Section::reader(&self.main.debug_addr).is_empty();
        self.main.units().map_while(Result::ok).any(|unit| {
            matches!(unit.type_(), gimli::UnitType::Skeleton(_))
                || (has_addresses && unit.version() < 5)
        })
    }

    /// The code that unit `index` claims.
    pub fn unit_ranges(&self, index: usize) -> Vec<Range<u64>> {
        let Some(Ok(ranges)) = self.skeleton(index).map(|unit| unit.get().unit_ranges()) else {
            return Vec::new();
        };
        ranges
            .map_while(Result::ok)
            .filter_map(|range| self.sections.kept(range))
            .collect()
    }

    /// The code of an entry, in the order that it lists it.
    pub fn ranges(&self, unit: &OpenUnit<'a>, die: &Die<'a>) -> impl Iterator<Item = Range<u64>> {
        let ranges = unit.get().die_ranges(die).into_iter().flatten();
        ranges
            .map_while(Result::ok)
            .filter_map(|range| self.sections.kept(range))
    }

    /// The entry that an attribute of `entry` refers to.
    pub fn follow(&self, entry: &DebugEntry<'a>, attribute: DwAt) -> Option<DebugEntry<'a>> {
        let (home, offset) = match entry.die.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => return DebugEntry::new(&entry.unit, offset),
            AttributeValue::DebugInfoRef(offset) => (entry.unit.home, offset),
            AttributeValue::DebugInfoRefSup(offset) => (UnitHome::Shared, offset),
            _ => return None,
        };
        let unit = match home {
            UnitHome::Split => entry.unit.clone(),
            UnitHome::Main => self.open(home, self.sections.main.unit_holding(offset)?)?,
            UnitHome::Shared => {
                self.open(home, self.sections.shared.as_ref()?.unit_holding(offset)?)?
            }
        };
        DebugEntry::new(&unit, offset.to_unit_offset(&unit.unit.header)?)
    }

    /// `entry`, then the abstract function that it is an instance of, then that one's declaration.
    pub fn chain(&self, entry: &DebugEntry<'a>) -> impl Iterator<Item = DebugEntry<'a>> {
        let next = |entry: &DebugEntry<'a>| {
            self.follow(entry, gimli::DW_AT_abstract_origin)
                .or_else(|| self.follow(entry, gimli::DW_AT_specification))
        };
        std::iter::successors(Some(entry.clone()), next).take(LONGEST_CHAIN)
    }

    /// A string attribute of the entry or of one further along its chain.
    pub fn string(&self, entry: &DebugEntry<'a>, attribute: DwAt) -> Option<String> {
        self.chain(entry)
            .find_map(|link| link.unit.string(&link.die, attribute))
    }

    /// A function's mangled name, or its plain one where it has no other.
    pub fn symbol_name(&self, entry: &DebugEntry<'a>) -> Option<String> {
        let chain: Vec<_> = self.chain(entry).collect();
        let find = |attribute| {
            chain
                .iter()
                .find_map(|link| link.unit.string(&link.die, attribute))
        };
        find(gimli::DW_AT_linkage_name)
            .or_else(|| find(gimli::DW_AT_MIPS_linkage_name))
            .or_else(|| find(gimli::DW_AT_name))
    }

    /// `name` after the names of all that `function` is declared in, as in `grid::relax::name`.
    pub fn with_scopes(&self, function: &DebugEntry<'a>, name: &str) -> Option<String> {
        let DebugEntry { unit, die: target } = self.chain(function).last()?;

        // Entries do not point to their parents, so keep those that are open on the way there.
        let mut scopes: Vec<(isize, String)> = Vec::new();
        let visit = |die: &Die<'a>, _| {
            if die.offset <= target.offset {
                scopes.retain(|&(depth, _)| depth < die.depth);
            }
            if die.offset < target.offset
                && die.has_children
                && let Some(scope) = unit.string(die, gimli::DW_AT_name)
            {
                scopes.push((die.depth, scope));
            }
        };
        walk(&unit.get(), None, |_| true, visit)?;

        let prefix: String = scopes.into_iter().map(|(_, scope)| scope + "::").collect();
        Some(prefix + name)
    }
}

impl<'a> OpenUnit<'a> {
    pub fn get(&self) -> gimli::UnitRef<'_, DwarfSlice<'a>> {
        self.unit.unit_ref(&self.view)
    }

    /// A string attribute of one of its entries.
    pub fn string(&self, die: &Die<'a>, attribute: DwAt) -> Option<String> {
        let bytes = self.get().attr_string(die.attr_value(attribute)?).ok()?;
        Some(bytes.to_string_lossy().into_owned())
    }

    /// The header of its line table, which lists its files.
    pub fn line_header(&self) -> Option<&gimli::LineProgramHeader<DwarfSlice<'a>>> {
        Some(self.unit.line_program.as_ref()?.header())
    }

    /// The full path of a file in its line table, as addr2line spells it.
    pub fn file_path(&self, number: u64) -> Option<String> {
        let (unit, header) = (self.get(), self.line_header()?);
        let file = header.file(number)?;
        // Folder 0 is that of the compilation (DWARF 5, 6.2.4).
        let folder = file
            .directory(header)
            .filter(|_| file.directory_index() != 0)
            .and_then(|folder| unit.attr_string(folder).ok());
        let name = unit.attr_string(file.path_name()).ok()?;

        let mut path = String::new();
        for part in [unit.comp_dir, folder, Some(name)].into_iter().flatten() {
            let part = part.to_string_lossy();
            if part.starts_with('/') {
                path.clear();
            } else if !path.is_empty() && !path.ends_with('/') {
                path.push('/');
            }
            path.push_str(&part);
        }
        Some(path)
    }

    /// An inlined call of `function`, whose file is in this unit's line table.
    pub fn describe_call(&self, call: &Die<'a>, function: Arc<str>, strings: &Strings) -> Inlined {
        let file = number(call, gimli::DW_AT_call_file).and_then(|file| self.file_path(file));
        let line = number(call, gimli::DW_AT_call_line).filter(|&line| line != 0);
        Inlined {
            function,
            call_file: file.map(|file| strings.path(&file)),
            call_line: line.map(|line| line as u32),
        }
    }
}

/// Visits the entries that have a `wanted` tag: all in the unit, or those below `root`. Stops
/// at damage, and then gives `None`.
///
/// `visit` is also told how many visited entries the entry is inside.
pub(super) fn walk<'a>(
    unit: &gimli::Unit<DwarfSlice<'a>>,
    root: Option<UnitOffset>,
    wanted: impl Fn(gimli::DwTag) -> bool,
    mut visit: impl FnMut(&Die<'a>, usize),
) -> Option<()> {
    // gimli's raw interface can skip the attributes of unwanted entries, which are most.
    let mut entries = unit.entries_raw(root).ok()?;
    let mut die = Die::null();
    entries.read_entry(&mut die).ok()?;

    // The depths of the visited entries whose children are still being read.
    let mut around = Vec::new();
    while !entries.is_empty() && entries.next_depth() > 0 {
        die.offset = entries.next_offset();
        die.depth = entries.next_depth();
        let Some(abbreviation) = entries.read_abbreviation().ok()? else {
            // A null entry ends a list of children.
            around.pop_if(|depth| *depth + 1 == die.depth);
            continue;
        };
        if !wanted(abbreviation.tag()) {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            continue;
        }

        die.tag = abbreviation.tag();
        die.has_children = abbreviation.has_children();
        entries
            .read_attributes(abbreviation.attributes(), &mut die.attrs)
            .ok()?;
        visit(&die, around.len());
        if die.has_children {
            around.push(die.depth);
        }
    }
    Some(())
}

/// The entries right below `parent` that have one of these tags.
pub(super) fn children<'a>(parent: &DebugEntry<'a>, tags: &[gimli::DwTag]) -> Vec<DebugEntry<'a>> {
    let mut children = Vec::new();
    let visit = |die: &Die<'a>, _| {
        if die.depth == 1 {
            children.push(DebugEntry {
                unit: parent.unit.clone(),
                die: die.clone(),
            });
        }
    };
    let is_wanted = |tag| tags.contains(&tag);
    walk(
        &parent.unit.get(),
        Some(parent.die.offset),
        is_wanted,
        visit,
    );
    children
}

/// A numeric attribute.
pub(super) fn number(die: &Die<'_>, attribute: DwAt) -> Option<u64> {
    die.attr(attribute)?.udata_value()
}
