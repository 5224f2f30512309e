//! The bounds of functions, as unwinding tables give them. Stripping leaves these.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use super::elf::Elf;

/// The addresses that each entry of `.eh_frame` covers, lowest first.
pub(super) fn function_bounds(elf: &Elf) -> Vec<Range<u64>> {
    let Some((address, bytes)) = elf.section(".eh_frame") else { return Vec::new() };
    let (section, bases) =
        (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address));
    let (mut entries, mut bounds) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            bounds.push(entry.initial_address()..entry.end_address());
        }
    }
    bounds.sort_unstable_by_key(|range| range.start);
    bounds
}
