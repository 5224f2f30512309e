//! The one binary that an optimiser's profile is about.

use std::path::Path;

use foldhash::HashMap;

use super::Exported;
use super::stacks::Stack;
use crate::analysis::profile::{EdgeTotals, Profile};
use crate::base::list;
use crate::model::{BranchKind, Edge, ModuleId, ModuleKind, Place};
use crate::symbols::Symbolizer;
use crate::{Error, ErrorKind, Result};

/// Position-independent code is loaded above this.
const FIXED_ADDRESSES_END: u64 = 1 << 32;

/// For each module that was sampled: how far its addresses lay above its offsets, if that is fixed
/// by the linker.
#[derive(Default)]
pub(super) struct Loads(HashMap<ModuleId, Option<u64>>);

impl Loads {
    pub(super) fn add(&mut self, stack: &Stack<'_>) {
        for end in stack
            .branches
            .first()
            .into_iter()
            .chain(stack.branches.last())
            .map(|branch| branch.from)
        {
            if let Some(runtime) = end.runtime {
                let bias = (runtime.0 < FIXED_ADDRESSES_END)
                    .then_some(runtime.0.wrapping_sub(end.place.offset.0));
                self.0.insert(end.place.module, bias);
            }
        }
    }
}

pub(super) struct Program<'a> {
    pub(super) profile: &'a Profile,
    pub(super) symbols: &'a Symbolizer,
    pub(super) module: ModuleId,
}

/// Turns a program's offsets into the addresses that `objdump` shows.
pub(super) struct Addresses<'a> {
    program: &'a Program<'a>,
    /// Stands in for the program headers of a binary that is missing.
    assumed_bias: Option<u64>,
}

impl<'a> Program<'a> {
    pub(super) fn choose(
        profile: &'a Profile,
        symbols: &'a Symbolizer,
        binary: Option<&Path>,
        exported: &mut Exported,
    ) -> Result<Self> {
        let modules = symbols.modules();
        let taken = |id| {
            profile
                .edges_in(id, 0..u64::MAX)
                .iter()
                .fold(0, |sum: u64, (_, totals)| sum.saturating_add(totals.count))
        };
        let mut ran: Vec<_> = modules
            .ids()
            .map(|id| (taken(id), modules.get(id), id))
            .collect();
        ran.retain(|(taken, module, _)| {
            *taken > 0 && matches!(module.kind, ModuleKind::File | ModuleKind::Kernel)
        });
        ran.sort_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        let names: Vec<_> = ran.iter().map(|(_, module, _)| module.name()).collect();

        let chosen = ran.iter().find(|(_, module, id)| match binary {
            Some(binary) => symbols.file_of(*id).is_some_and(|file| file == binary),
            None => module.is_program(),
        });
        let Some((_, module, id)) = chosen else {
            let cause = match binary {
                Some(binary) => {
                    format!(
                        "the export would be empty: no recorded branch is in {}",
                        binary.display()
                    )
                }
                None => {
                    "the export would be empty: no recorded branch is in a known program".into()
                }
            };
            let remedy = match names[..] {
                [] => {
                    "text needs `perf script --show-mmap-events`, or --binary with a program that is not PIE"
                        .into()
                }
                _ => format!("give --binary the recorded build of one of: {}", list(&names, 8)),
            };
            return Err(Error::new(ErrorKind::NotFound, cause).with_remedy(remedy));
        };
        if binary.is_none()
            && ran
                .iter()
                .filter(|(_, module, _)| module.is_program())
                .count()
                > 1
        {
            let path = module.path.display();
            exported.notes.push(format!(
                "exporting {path}, the busiest of the programs that ran; --binary picks another"
            ));
        }
        exported.program = Some(symbols.file_of(*id).unwrap_or_else(|| module.path.clone()));
        Ok(Self {
            profile,
            symbols,
            module: *id,
        })
    }

    /// The branch instructions' edges that start or end in the program.
    pub(super) fn edges(&self) -> impl Iterator<Item = &'a (Edge, EdgeTotals)> {
        let edges = self
            .profile
            .edges()
            .iter()
            .filter(|(edge, _)| is_instruction(edge));
        edges.filter(|(edge, _)| edge.from.module == self.module || edge.to.module == self.module)
    }

    pub(super) fn addresses(
        &'a self,
        loads: &Loads,
        exported: &mut Exported,
    ) -> Result<Addresses<'a>> {
        if self.symbols.file_of(self.module).is_some() {
            return Ok(Addresses {
                program: self,
                assumed_bias: None,
            });
        }
        let name = self.symbols.modules().get(self.module).name().into_owned();
        let Some(&bias) = loads.0.get(&self.module) else {
            let cause = format!(
                "this format needs the addresses in {name}, and the recorded build of it was not found"
            );
            return Err(Error::new(ErrorKind::NotFound, cause)
                .with_remedy("point to it with --binary or --symfs"));
        };
        if bias.is_none() {
            exported.warnings.push(format!(
                "without {name}, its addresses are taken to equal its file offsets, which holds for GNU ld but not for lld"
            ));
        }
        Ok(Addresses {
            program: self,
            assumed_bias: Some(bias.unwrap_or(0)),
        })
    }
}

pub(super) fn is_instruction(edge: &Edge) -> bool {
    !matches!(
        edge.kind,
        BranchKind::Signal | BranchKind::Interrupt | BranchKind::Syscall
    )
}

impl Addresses<'_> {
    /// `None` for a place outside the program.
    pub(super) fn of(&self, place: Place) -> Option<u64> {
        match self.assumed_bias {
            _ if place.module != self.program.module => None,
            Some(bias) => Some(place.offset.0.wrapping_add(bias)),
            None => self.program.symbols.elf_address(place).map(u64::from),
        }
    }

    /// The start of the first page of code, if the binary is here.
    pub(super) fn text_start(&self) -> Option<u64> {
        let Program {
            symbols, module, ..
        } = *self.program;
        let first = symbols.code_segments(module).first()?.start;
        Some(symbols.elf_address(Place::new(module, first))?.0 & !0xfff)
    }
}
