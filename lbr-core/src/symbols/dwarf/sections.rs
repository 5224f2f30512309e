//! The bytes of a module's DWARF, wherever they lie: in its own file or debug file, in a file that
//! `dwz` made it share, or split off into `.dwo` files or a `.dwp` package.

use std::convert::Infallible;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use addr2line::SplitDwarfLoad;
use gimli::{DwarfPackageSections, DwarfSections, LittleEndian, Section, SectionId};

use crate::base::bytes::path_from_bytes;
use crate::symbols::bytes::SharedBytes;
use crate::symbols::elf::ElfFile;
use crate::symbols::search::Search;

pub(super) type DwarfSlice<'a> = gimli::EndianSlice<'a, LittleEndian>;
/// gimli's view of the sections of one file.
pub(super) type DwarfView<'a> = gimli::Dwarf<DwarfSlice<'a>>;

pub(super) struct DebugSections {
    pub main: DebugFile,
    /// What `dwz` moved to a file that several modules share.
    pub shared: Option<DebugFile>,
    package: OnceLock<Option<DwarfPackageSections<SharedBytes>>>,
    /// The module's own path, beside which split DWARF may lie.
    binary_path: PathBuf,
    /// The addresses of the module's sections of code.
    code: Vec<Range<u64>>,
    search: Arc<Search>,
}

/// The sections of one file, and its units in their order there.
pub(super) struct DebugFile {
    sections: DwarfSections<SharedBytes>,
    pub units: Vec<UnitSlot>,
}

/// Where a unit is, and what has been loaded for it.
pub(super) struct UnitSlot {
    /// In `.debug_info`.
    pub offset: gimli::DebugInfoOffset,
    /// Kept only for units that addresses fell in. A pass over all units opens each just once.
    pub abbreviations: OnceLock<Arc<gimli::Abbreviations>>,
    dwo: OnceLock<Option<Box<DwarfSections<SharedBytes>>>>,
}

impl DebugFile {
    fn load(file: &ElfFile) -> Self {
        let Ok(sections) = DwarfSections::load(|id| Ok::<_, Infallible>(section(file, id)));
        let mut units = Vec::new();
        for header in sections.borrow(slice).units().map_while(Result::ok) {
            units.push(UnitSlot {
                offset: gimli::DebugInfoOffset(header.offset().0),
                abbreviations: OnceLock::new(),
                dwo: OnceLock::new(),
            });
        }
        Self { sections, units }
    }

    pub fn view(&self) -> DwarfView<'_> {
        self.sections.borrow(slice)
    }

    /// The index of the unit that holds `offset`.
    pub fn unit_holding(&self, offset: gimli::DebugInfoOffset) -> Option<usize> {
        let after = self.units.partition_point(|unit| unit.offset <= offset);
        after.checked_sub(1)
    }
}

impl DebugSections {
    /// `file` holds the debug information of `binary`.
    pub fn load(file: &ElfFile, binary: &ElfFile, search: Arc<Search>) -> Self {
        let shared = search.shared_debug_file(file);
        Self {
            main: DebugFile::load(file),
            shared: shared.as_ref().map(DebugFile::load),
            package: OnceLock::new(),
            binary_path: binary.path.clone(),
            code: binary.code_sections(),
            search,
        }
    }

    /// The main file's sections, with the shared file's attached.
    pub fn view(&self) -> DwarfView<'_> {
        let shared = self.shared.as_ref().map(|shared| &shared.sections);
        self.main.sections.borrow_with_sup(shared, slice)
    }

    /// Linkers leave the entries of discarded functions behind, at addresses outside the code.
    pub fn is_code(&self, address: u64) -> bool {
        self.code.iter().any(|section| section.contains(&address))
    }

    /// The range, unless it is empty or the linker discarded its code.
    pub fn kept(&self, range: gimli::Range) -> Option<Range<u64>> {
        (range.begin < range.end && self.is_code(range.begin)).then_some(range.begin..range.end)
    }

    /// Sections whose only unit is the one that was split off from unit `index`.
    pub fn split_view<'a>(
        &'a self,
        index: usize,
        wanted: &SplitDwarfLoad<DwarfSlice<'a>>,
    ) -> Option<DwarfView<'a>> {
        let mut view = self
            .in_package(wanted)
            .or_else(|| self.in_dwo(index, wanted))?;

        // The file may begin with type units, or be left over from another build.
        let header = view.units().map_while(Result::ok).find(|&header| {
            view.unit(header)
                .is_ok_and(|unit| unit.dwo_id == Some(wanted.dwo_id))
        })?;
        hide_other_units(&mut view, &header)?;
        Some(view)
    }

    fn in_package<'a>(&'a self, wanted: &SplitDwarfLoad<DwarfSlice<'a>>) -> Option<DwarfView<'a>> {
        let package = self.package.get_or_init(|| {
            let binary = &self.binary_path;
            let paths = [
                binary.with_added_extension("dwp"),
                binary.with_extension("dwp"),
            ];
            let file = paths.iter().find_map(|path| ElfFile::open(path).ok())?;
            DwarfPackageSections::load(|id| Ok::<_, gimli::Error>(split_section(&file, id))).ok()
        });
        let empty = DwarfSlice::new(&[], LittleEndian);
        let package = package.as_ref()?.borrow(slice, empty).ok()?;
        package.find_cu(wanted.dwo_id, &wanted.parent).ok()?
    }

    fn in_dwo<'a>(
        &'a self,
        index: usize,
        wanted: &SplitDwarfLoad<DwarfSlice<'a>>,
    ) -> Option<DwarfView<'a>> {
        let sections = self.main.units[index].dwo.get_or_init(|| {
            let name = path_from_bytes(&wanted.path?);
            let folder = wanted.comp_dir.map(|folder| path_from_bytes(&folder));
            let built_at = folder.unwrap_or_default().join(&name);
            let beside = self.binary_path.with_file_name(name.file_name()?);

            let paths = [self.search.rooted(&built_at), built_at, beside];
            let Some(file) = paths.iter().find_map(|path| ElfFile::open(path).ok()) else {
                log::debug!("no split DWARF at any of {paths:?}");
                return None;
            };
            let Ok(sections) =
                DwarfSections::load(|id| Ok::<_, Infallible>(split_section(&file, id)));
            Some(Box::new(sections))
        });
        let mut view = DwarfSections::borrow(sections.as_ref()?, slice);
        view.make_dwo(&wanted.parent);
        Some(view)
    }
}

/// Cuts `.debug_info` down to one unit, which thereby moves to offset 0.
pub(super) fn hide_other_units<'a>(
    view: &mut DwarfView<'a>,
    header: &gimli::UnitHeader<DwarfSlice<'a>>,
) -> Option<()> {
    let from_unit = view.debug_info.reader().slice().get(header.offset().0..)?;
    let unit = from_unit.get(..header.length_including_self())?;
    view.debug_info = gimli::DebugInfo::new(unit, LittleEndian);
    // It refers to units by their old offsets.
    view.debug_aranges = gimli::DebugAranges::new(&[], LittleEndian);
    Some(())
}

/// A section's bytes; none for those that we never read, which spares decompressing them.
pub(super) fn section(file: &ElfFile, id: SectionId) -> SharedBytes {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    match id {
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes => {
            SharedBytes::default()
        }
        _ => bytes_of(file, id.name()),
    }
}

/// None is left out here: the index of a `.dwp` has offsets into all, and gimli checks them.
fn split_section(file: &ElfFile, id: SectionId) -> SharedBytes {
    id.dwo_name()
        .map(|name| bytes_of(file, name))
        .unwrap_or_default()
}

fn bytes_of(file: &ElfFile, section: &str) -> SharedBytes {
    file.section(section)
        .map(|(_, bytes)| bytes)
        .unwrap_or_default()
}

fn slice(bytes: &SharedBytes) -> DwarfSlice<'_> {
    DwarfSlice::new(bytes, LittleEndian)
}
