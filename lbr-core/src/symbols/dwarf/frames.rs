//! The source line and the inlined calls at an address, from the addr2line crate.
//!
//! An [`addr2line::Context`] opens every unit that it is shown before it gives any answer, and the
//! C library and the kernel have thousands. So each unit gets a context of its own, when an address
//! first falls in it. Only units that take names from other units, as link-time optimisation and
//! `dwz` make them, share one context for the whole file.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use addr2line::{LookupContinuation, LookupResult};
use gimli::UnitOffset;

use super::misnested::MisnestedCalls;
use super::reader::UnitReader;
use super::sections::{DebugSections, DwarfSlice, hide_other_units};
use super::strings::Strings;
use super::unit_map::UnitMap;
use crate::symbols::location::Inlined;

const NAMELESS: &str = "[unknown]";

/// What the debug information says of one address.
pub(super) struct Frames {
    /// The index of the unit that says so.
    pub unit: usize,
    /// The entry of the outer function, in that unit.
    pub function: Option<UnitOffset>,
    /// The entry of the innermost inlined call, or else of the function.
    pub innermost: Option<UnitOffset>,
    pub file: Option<Arc<str>>,
    /// Code that the compiler made up has a file but no line.
    pub line: Option<u32>,
    /// Innermost first.
    pub inlined: Vec<Inlined>,
}

type BorrowedContext<'a> = addr2line::Context<DwarfSlice<'a>>;

self_cell::self_cell!(
    /// A context, with the sections that it borrows.
    struct OwnedContext {
        owner: Arc<DebugSections>,
        #[not_covariant]
        dependent: BorrowedContext,
    }
);

/// A context fills its caches through a shared reference, so threads must take turns.
type LockedContext = Mutex<OwnedContext>;

enum UnitContext {
    Own(LockedContext),
    WholeFile,
    Damaged,
}

pub(super) struct FrameFinder {
    sections: Arc<DebugSections>,
    units: UnitMap,
    /// By the index of a unit.
    contexts: Vec<OnceLock<UnitContext>>,
    whole_file: OnceLock<Option<LockedContext>>,
    misnested: MisnestedCalls,
}

impl FrameFinder {
    pub fn new(sections: Arc<DebugSections>) -> Self {
        let count = sections.main.units.len();
        Self {
            units: UnitMap::new(&sections),
            contexts: (0..count).map(|_| OnceLock::new()).collect(),
            whole_file: OnceLock::new(),
            misnested: MisnestedCalls::default(),
            sections,
        }
    }

    pub fn at(&self, address: u64, strings: &Strings) -> Option<Frames> {
        // Units may claim more than they hold, so prefer one that has a line for the address.
        let mut without_line = None;
        for unit in self.units.units_at(&self.sections, address) {
            match self.in_unit(unit, address, strings) {
                Some(frames) if frames.file.is_some() => return Some(frames),
                frames => without_line = without_line.or(frames),
            }
        }
        without_line
    }

    pub fn in_unit(&self, unit: usize, address: u64, strings: &Strings) -> Option<Frames> {
        let open = || self.open_unit(unit).unwrap_or(UnitContext::Damaged);
        let (context, is_whole_file) = match self.contexts[unit].get_or_init(open) {
            UnitContext::Own(context) => (context, false),
            UnitContext::WholeFile => (self.whole_file()?, true),
            UnitContext::Damaged => return None,
        };

        let context = context.lock().unwrap_or_else(PoisonError::into_inner);
        context.with_dependent(|sections, context| {
            let lookup = context.find_dwarf_and_unit(address);
            let Some(answering) = with_split_dwarf(sections, unit, lookup) else {
                // Damaged entries leave the line table readable.
                let location = context.find_location(address).ok()??;
                let mut frames = to_frames(unit, &[], strings);
                (frames.file, frames.line) = file_and_line(Some(&location), strings);
                return Some(frames);
            };
            // The offsets of entries mean something only in the unit that they came from.
            let own_offset = sections.main.units[unit].offset;
            if is_whole_file && answering.header.debug_info_offset() != Some(own_offset) {
                return None;
            }

            let mut found = with_split_dwarf(sections, unit, context.find_frames(address)).ok()?;
            let mut chain = Vec::new();
            while let Ok(Some(frame)) = found.next() {
                chain.push(frame);
            }
            let mut frames = to_frames(unit, &chain, strings);

            if let Some((outer, inlined)) = chain.split_last()
                && let Some(function) = outer.dw_die_offset
                && let Some(calls) = self.misnested.chain_at(unit, answering, function, address)
                && !inlined
                    .iter()
                    .filter_map(|frame| frame.dw_die_offset)
                    .eq(calls.iter().copied())
            {
                frames.innermost = Some(*calls.first().unwrap_or(&function));
                frames.inlined = self.describe_calls(unit, &calls, strings)?;
            }
            Some(frames)
        })
    }

    /// Describes inlined calls that addr2line did not find.
    fn describe_calls(
        &self,
        unit: usize,
        calls: &[UnitOffset],
        strings: &Strings,
    ) -> Option<Vec<Inlined>> {
        let reader = UnitReader::new(&self.sections);
        let skeleton = reader.skeleton(unit)?;
        let mut inlined = Vec::new();
        for &offset in calls {
            let call = reader.entry(unit, offset)?;
            let function = match reader.symbol_name(&call) {
                Some(symbol) => strings.demangled(symbol.as_bytes()),
                None => NAMELESS.into(),
            };
            inlined.push(skeleton.describe_call(&call.die, function, strings));
        }
        Some(inlined)
    }

    fn open_unit(&self, index: usize) -> Option<UnitContext> {
        let slot = &self.sections.main.units[index];
        let view = self.sections.main.view();
        let header = view.unit_header(slot.offset).ok()?;
        let parsed = view.abbreviations(&header).ok()?;
        let abbreviations = slot.abbreviations.get_or_init(|| parsed);
        if takes_names_from_other_units(abbreviations) {
            return Some(UnitContext::WholeFile);
        }

        let context = OwnedContext::try_new(self.sections.clone(), |sections| {
            let mut view = sections.view();
            let header = view.unit_header(slot.offset).map_err(drop)?;
            hide_other_units(&mut view, &header).ok_or(())?;
            view.abbreviations_cache
                .set::<DwarfSlice<'_>>(header.debug_abbrev_offset(), abbreviations.clone());
            // Of a file that `dwz` made, this unit needs the strings at most.
            if let Some(shared) = &sections.shared {
                let debug_str = shared.view().debug_str;
                view.set_sup(gimli::Dwarf {
                    debug_str,
                    ..gimli::Dwarf::default()
                });
            }
            BorrowedContext::from_dwarf(view).map_err(drop)
        });
        Some(UnitContext::Own(Mutex::new(context.ok()?)))
    }

    fn whole_file(&self) -> Option<&LockedContext> {
        let open = || {
            let context = OwnedContext::try_new(self.sections.clone(), |sections| {
                BorrowedContext::from_dwarf(sections.view())
            });
            context.ok().map(Mutex::new)
        };
        self.whole_file.get_or_init(open).as_ref()
    }
}

/// Whether a function of the unit may have its name in another unit, by the forms of its references
/// (DWARF 5, 7.5.5).
fn takes_names_from_other_units(abbreviations: &gimli::Abbreviations) -> bool {
    let leads_to_name = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
    let leaves_unit = [
        gimli::DW_FORM_ref_addr,
        gimli::DW_FORM_ref_sup4,
        gimli::DW_FORM_ref_sup8,
        gimli::DW_FORM_GNU_ref_alt,
    ];
    // Compilers number abbreviations from 1, without gaps.
    (1..)
        .map_while(|code| abbreviations.get(code))
        .flat_map(gimli::Abbreviation::attributes)
        .any(|attribute| {
            leads_to_name.contains(&attribute.name()) && leaves_unit.contains(&attribute.form())
        })
}

/// addr2line's frames, as plain data.
fn to_frames(
    unit: usize,
    chain: &[addr2line::Frame<'_, DwarfSlice<'_>>],
    strings: &Strings,
) -> Frames {
    // The place of an inlined call is the location of the frame around it.
    let mut inlined = Vec::new();
    for [callee, caller] in chain.array_windows() {
        let (call_file, call_line) = file_and_line(caller.location.as_ref(), strings);
        let function = match &callee.function {
            Some(function) => strings.demangled(&function.name),
            None => NAMELESS.into(),
        };
        inlined.push(Inlined {
            function,
            call_file,
            call_line,
        });
    }

    let innermost = chain.first();
    let location = innermost.and_then(|frame| frame.location.as_ref());
    let (file, line) = file_and_line(location, strings);
    Frames {
        unit,
        function: chain.last().and_then(|frame| frame.dw_die_offset),
        innermost: innermost.and_then(|frame| frame.dw_die_offset),
        file,
        line,
        inlined,
    }
}

fn file_and_line(
    location: Option<&addr2line::Location<'_>>,
    strings: &Strings,
) -> (Option<Arc<str>>, Option<u32>) {
    match location {
        Some(location) => (location.file.map(|file| strings.path(file)), location.line),
        None => (None, None),
    }
}

/// Finishes a look-up in unit `unit`, which pauses if it needs a `.dwo` or `.dwp` file.
fn with_split_dwarf<'a, L: LookupContinuation<Buf = DwarfSlice<'a>>>(
    sections: &'a DebugSections,
    unit: usize,
    mut lookup: LookupResult<L>,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(sections.split_view(unit, &load).map(Arc::new));
            }
        }
    }
}
