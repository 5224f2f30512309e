//! The one binary that an optimiser's profile is about.

use std::path::Path;

use super::Exported;
use super::mappings::PAGE_SIZE;
use super::totals::RecordingTotals;
use crate::analysis::instructions::is_ordinary;
use crate::analysis::profile::{EdgeTotals, Profile};
use crate::analysis::whole_runs::whole_runs;
use crate::base::list;
use crate::model::{Edge, ModuleId, Place, Run};
use crate::symbols::Symbolizer;
use crate::{Error, ErrorKind, Result};

const MOST_BINARIES_LISTED: usize = 8;

pub(super) struct OptimisedProgram<'a> {
    profile: &'a Profile,
    pub symbols: &'a Symbolizer,
    pub module: ModuleId,
    /// Stands in for the program headers of a binary that is missing.
    assumed_bias: Option<u64>,
}

impl<'a> OptimisedProgram<'a> {
    /// The binary that was asked for, or else the busiest program.
    pub fn choose(totals: &RecordingTotals<'a>, exported: &mut Exported) -> Result<Self> {
        let RecordingTotals {
            profile,
            symbols,
            binary,
            ..
        } = *totals;
        if profile.runs().is_empty() || profile.is_filtered() {
            let cause = "an optimiser needs every kind of branch, and these were filtered";
            let remedy = "record again without --filter, or with `perf record -b`";
            return Err(Error::new(ErrorKind::Unsupported, cause).with_remedy(remedy));
        }

        let ran = profile.busiest_binaries();
        let mut candidates = ran.iter().copied().filter(|&id| match binary {
            Some(binary) => symbols.file_of(id).is_some_and(|file| file == binary),
            None => symbols.modules().get(id).is_program(),
        });
        let Some(module) = candidates.next() else {
            return Err(not_found(binary, &ran, symbols));
        };

        let recorded_path = symbols.modules().get(module).path.clone();
        if binary.is_none() && candidates.next().is_some() {
            let path = recorded_path.display();
            exported.notes.push(format!(
                "exporting {path}, the busiest of the programs that ran; --binary picks another"
            ));
        }
        exported.program = Some(symbols.file_of(module).unwrap_or(recorded_path));
        Ok(Self {
            profile,
            symbols,
            module,
            assumed_bias: None,
        })
    }

    /// The same, for a format that needs [`address_of`](Self::address_of).
    pub fn choose_with_addresses(
        totals: &RecordingTotals<'a>,
        exported: &mut Exported,
    ) -> Result<Self> {
        let mut program = Self::choose(totals, exported)?;
        if totals.symbols.file_of(program.module).is_some() {
            return Ok(program);
        }

        let module = totals.symbols.modules().get(program.module);
        let name = module.name();
        let Some(&bias) = totals.biases.get(&program.module) else {
            let cause = format!(
                "this format needs the addresses in {name}, \
                 and the recorded build of it was not found"
            );
            let remedy = "point to it with --binary or --symfs";
            return Err(Error::new(ErrorKind::NotFound, cause).with_remedy(remedy));
        };
        if bias.is_none() {
            exported.warnings.push(format!(
                "without {name}, its addresses are taken to equal its file offsets, \
                 which holds for GNU ld but not for lld"
            ));
        }
        program.assumed_bias = Some(bias.unwrap_or(0));
        Ok(program)
    }

    /// The branch instructions' edges that start or end in the program.
    pub fn edges(&self) -> impl Iterator<Item = &'a (Edge, EdgeTotals)> {
        self.profile.edges().iter().filter(|(edge, _)| {
            is_ordinary(edge.kind)
                && (edge.from.module == self.module || edge.to.module == self.module)
        })
    }

    pub fn runs(&self) -> Vec<(Run, u64)> {
        whole_runs(self.profile, self.module)
    }

    /// The address that `objdump` shows; `None` for a place outside the program.
    pub fn address_of(&self, place: Place) -> Option<u64> {
        if place.module != self.module {
            return None;
        }
        match self.assumed_bias {
            Some(bias) => Some(place.offset.0.wrapping_add(bias)),
            None => self.symbols.elf_address(place).map(u64::from),
        }
    }

    /// The start of the first page of code, if the binary is here.
    pub fn text_start(&self) -> Option<u64> {
        let first = self.symbols.code_segments(self.module).first()?.start;
        let address = self.symbols.elf_address(Place::new(self.module, first))?;
        Some(address.0 / PAGE_SIZE * PAGE_SIZE)
    }
}

fn not_found(binary: Option<&Path>, ran: &[ModuleId], symbols: &Symbolizer) -> Error {
    let wanted = match binary {
        Some(binary) => binary.display().to_string(),
        None => "a known program".into(),
    };
    let cause = format!("the export would be empty: no recorded branch is in {wanted}");

    let name = |&id: &ModuleId| symbols.modules().get(id).name().into_owned();
    let names: Vec<_> = ran.iter().map(name).collect();
    let remedy = if names.is_empty() {
        "text needs `perf script --show-mmap-events`, or --binary with a program that is not PIE"
            .into()
    } else {
        let names = list(&names, MOST_BINARIES_LISTED);
        format!("give --binary the recorded build of one of: {names}")
    };
    Error::new(ErrorKind::NotFound, cause).with_remedy(remedy)
}
