//! The text of `perf script -F ip,brstack --show-mmap-events`, which is the layout that
//! llvm-profgen takes.

use std::io::{self, Write};

use super::stacks::{Mappings, Stack, note_splits, runtime};
use super::{Exported, StackWriter};
use crate::base::safe;
use crate::format::Origin;
use crate::model::{Branch, BranchKind, ModuleKind};
use crate::symbols::Symbolizer;

pub(super) struct PerfScript<'a> {
    mappings: Mappings<'a>,
    pid: u32,
    splits: u64,
}

impl<'a> PerfScript<'a> {
    pub(super) fn new(symbols: &'a Symbolizer) -> Self {
        Self {
            mappings: Mappings::new(symbols),
            pid: 0,
            splits: 0,
        }
    }
}

impl StackWriter for PerfScript<'_> {
    fn add(&mut self, stack: &Stack<'_>, out: &mut dyn Write) -> io::Result<()> {
        let pid = stack.thread.map_or(0, |thread| thread.pid);
        // Samples carry no pid, so a reader goes by the latest mapping of each file.
        if std::mem::replace(&mut self.pid, pid) != pid {
            self.mappings.forget();
        }
        for address in stack
            .branches
            .iter()
            .flat_map(|branch| [branch.from, branch.to])
            .chain(stack.ip)
        {
            runtime(address)?;
            let mapped = self.mappings.announce(pid, address);
            let Some(mapped) = mapped.filter(|mapped| mapped.module.kind != ModuleKind::Kernel)
            else {
                continue;
            };
            let (start, length, offset) = (
                mapped.range.start,
                mapped.range.end - mapped.range.start,
                mapped.offset,
            );
            let file = mapped
                .module
                .build_id
                .as_ref()
                .map_or("00:00 0 0".into(), |id| format!("<{id}>"));
            let path = String::from_utf8_lossy(mapped.path());
            writeln!(
                out,
                "PERF_RECORD_MMAP2 {pid}/{pid}: [{start:#x}({length:#x}) @ {offset:#x} {file}]: r-xp {}",
                safe(&path)
            )?;
        }
        let mut pieces = stack.pieces(usize::MAX).peekable();
        while let Some(piece) = pieces.next() {
            let ip = stack.ip.filter(|_| pieces.peek().is_none());
            self.splits += u64::from(ip.is_none());
            if stack.times > 1 {
                writeln!(out, "{}", stack.times)?;
            }
            write!(
                out,
                " {:16x}",
                runtime(ip.unwrap_or(piece[piece.len() - 1].to))?
            )?;
            piece
                .iter()
                .rev()
                .try_for_each(|branch| write_entry(branch, out))?;
            writeln!(out)?;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Origin, _: &mut dyn Write, exported: &mut Exported) -> io::Result<()> {
        note_splits(self.splits, exported);
        Ok(())
    }
}

fn write_entry(branch: &Branch, out: &mut dyn Write) -> io::Result<()> {
    let (from, to, cycles) = (
        runtime(branch.from)?,
        runtime(branch.to)?,
        branch.cycles.unwrap_or(0),
    );
    let prediction = branch
        .mispredicted
        .map_or('-', |missed| if missed { 'M' } else { 'P' });
    let kind = match branch.kind {
        BranchKind::Cond => "COND",
        BranchKind::Jump => "UNCOND",
        BranchKind::IndirectJump => "IND",
        BranchKind::Call => "CALL",
        BranchKind::IndirectCall => "IND_CALL",
        BranchKind::Ret => "RET",
        BranchKind::Syscall if to >> 63 == 1 => "SYSCALL",
        BranchKind::Syscall => "SYSRET",
        BranchKind::Interrupt | BranchKind::Signal => "IRQ",
        BranchKind::Unknown => "",
    };
    write!(out, " {from:#x}/{to:#x}/{prediction}/-/-/{cycles}/{kind} ")
}
