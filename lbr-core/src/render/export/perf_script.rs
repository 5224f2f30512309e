//! The text of `perf script -F ip,brstack --show-mmap-events`, which is the layout that
//! llvm-profgen takes.

use std::io::{self, Write};

use super::Exported;
use super::mappings::{AnnouncedMappings, InferredMapping};
use super::stacks::{ExportedStack, StackWriter, note_splits, runtime};
use crate::analysis::instructions::is_kernel_address;
use crate::base::safe;
use crate::format::Origin;
use crate::model::{Branch, BranchKind, ModuleKind};
use crate::symbols::Symbolizer;

pub(super) struct PerfScriptWriter<'a> {
    mappings: AnnouncedMappings<'a>,
    pid: u32,
    splits: u64,
}

impl<'a> PerfScriptWriter<'a> {
    pub(super) fn new(symbols: &'a Symbolizer) -> Self {
        Self {
            mappings: AnnouncedMappings::new(symbols),
            pid: 0,
            splits: 0,
        }
    }
}

impl StackWriter for PerfScriptWriter<'_> {
    fn add(&mut self, stack: &ExportedStack<'_>, out: &mut dyn Write) -> io::Result<()> {
        let pid = stack.thread.map_or(0, |thread| thread.pid);
        // Samples carry no pid, so a reader goes by the latest mapping of each file.
        if pid != self.pid {
            self.pid = pid;
            self.mappings.forget();
        }
        for address in stack.addresses() {
            runtime(address)?;
            if let Some(mapping) = self.mappings.announce(pid, address)
                && mapping.module.kind != ModuleKind::Kernel
            {
                write_mapping(pid, &mapping, out)?;
            }
        }

        let mut pieces = stack.pieces(usize::MAX).peekable();
        while let Some(piece) = pieces.next() {
            let ip = match stack.ip {
                Some(ip) if pieces.peek().is_none() => ip,
                _ => {
                    self.splits += 1;
                    piece[piece.len() - 1].to
                }
            };

            // llvm-profgen reads a number on a line of its own as the next sample's count.
            if stack.times > 1 {
                writeln!(out, "{}", stack.times)?;
            }
            write!(out, " {:16x}", runtime(ip)?)?;
            for branch in piece.iter().rev() {
                write_entry(branch, out)?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Origin, _: &mut dyn Write, exported: &mut Exported) -> io::Result<()> {
        note_splits(self.splits, exported);
        Ok(())
    }
}

fn write_mapping(pid: u32, mapping: &InferredMapping, out: &mut dyn Write) -> io::Result<()> {
    let InferredMapping {
        start,
        length,
        offset,
        ..
    } = mapping;
    let file = match &mapping.module.build_id {
        Some(id) => format!("<{id}>"),
        // The device, the inode and its generation, none of which is known.
        None => "00:00 0 0".into(),
    };
    let path = String::from_utf8_lossy(mapping.path());

    write!(out, "PERF_RECORD_MMAP2 {pid}/{pid}: ")?;
    write!(out, "[{start:#x}({length:#x}) @ {offset:#x} {file}]: ")?;
    writeln!(out, "r-xp {}", safe(&path))
}

fn write_entry(branch: &Branch, out: &mut dyn Write) -> io::Result<()> {
    let from = runtime(branch.from)?;
    let to = runtime(branch.to)?;
    let cycles = branch.cycles.unwrap_or(0);
    let prediction = match branch.mispredicted {
        Some(true) => 'M',
        Some(false) => 'P',
        None => '-',
    };
    let kind = match branch.kind {
        BranchKind::Cond => "COND",
        BranchKind::Jump => "UNCOND",
        BranchKind::IndirectJump => "IND",
        BranchKind::Call => "CALL",
        BranchKind::IndirectCall => "IND_CALL",
        BranchKind::Ret => "RET",
        BranchKind::Syscall if is_kernel_address(to) => "SYSCALL",
        BranchKind::Syscall => "SYSRET",
        BranchKind::Interrupt | BranchKind::Signal => "IRQ",
        BranchKind::Unknown => "",
    };
    write!(out, " {from:#x}/{to:#x}/{prediction}/-/-/{cycles}/{kind} ")
}
