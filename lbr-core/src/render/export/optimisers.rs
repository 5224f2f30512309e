//! Profiles for BOLT, llvm-profgen and AutoFDO. They differ in little but what an address counts
//! from.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;

use super::Exported;
use super::program::OptimisedProgram;
use super::totals::RecordingTotals;
use crate::analysis::counts::add_to;
use crate::analysis::instructions::kind_of;
use crate::model::{BranchKind, Place};

/// Counts by pairs of addresses.
type PairCounts = BTreeMap<(u64, u64), u64>;

/// Link-time addresses.
pub(super) fn write_bolt(
    totals: RecordingTotals<'_>,
    exported: &mut Exported,
    out: &mut dyn Write,
) -> io::Result<()> {
    let program =
        OptimisedProgram::choose_with_addresses(&totals, exported).map_err(io::Error::other)?;

    let mut branches: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    let mut returns_to: HashMap<Place, u64> = HashMap::default();
    for (edge, totals) in program.edges() {
        let ends = [edge.from, edge.to].map(|end| program.address_of(end));
        let (count, mispredicts) = branches.entry(ends).or_default();
        add_to(count, totals.count);
        add_to(
            mispredicts,
            totals.mispredicts.map_or(0, |missed| missed.sum),
        );

        if edge.from.module != program.module || kind_of(edge, program.symbols) == BranchKind::Ret {
            add_to(returns_to.entry(edge.to).or_default(), totals.count);
        }
    }
    for (ends, (count, mispredicts)) in branches {
        // BOLT ignores the build id before the colon, so a foreign address must not be a real one.
        let [from, to] = ends.map(|end| end.map_or("X:0".into(), |address| format!("{address:x}")));
        writeln!(out, "B {from} {to} {count} {mispredicts}")?;
    }

    let stubs = program.symbols.stubs(program.module);
    for (run, count) in program.runs() {
        let (Some(first), Some(last)) =
            (program.address_of(run.first), program.address_of(run.last))
        else {
            continue;
        };
        // BOLT has no blocks for the PLT, and would call these runs a mismatch.
        if stubs.iter().any(|stubs| stubs.contains(&first)) {
            continue;
        }

        // Only `f` makes BOLT count the edge from a call to the block after it.
        let returns = returns_to.entry(run.first).or_default();
        let after_return = count.min(*returns);
        *returns -= after_return;
        for (record, count) in [('F', count - after_return), ('f', after_return)] {
            if count > 0 {
                writeln!(out, "{record} {first:x} {last:x} {count}")?;
            }
        }
    }
    Ok(())
}

/// Distances from the first page of code, which is what `--use-offset` in llvm-profgen's
/// `PerfReader.cpp` expects.
pub(super) fn write_profgen(
    totals: RecordingTotals<'_>,
    exported: &mut Exported,
    out: &mut dyn Write,
) -> io::Result<()> {
    /// What llvm-profgen itself puts for a source in another binary.
    const EXTERNAL: u64 = 1;

    let program =
        OptimisedProgram::choose_with_addresses(&totals, exported).map_err(io::Error::other)?;
    let text_start = program.text_start();
    if text_start.is_none() {
        exported.options.push("--use-offset=0");
    }
    let base = text_start.unwrap_or(0);

    let target = |place| Some(program.address_of(place)?.wrapping_sub(base));
    let source = |place| target(place).or(Some(EXTERNAL.wrapping_sub(base)));
    write_pairs(&run_pairs(&program, target), "-", out)?;
    write_pairs(&branch_pairs(&program, source, target), "->", out)
}

/// Distances from the first segment, which AutoFDO 0.19 mistakes file offsets for.
pub(super) fn write_old_autofdo(
    totals: RecordingTotals<'_>,
    exported: &mut Exported,
    out: &mut dyn Write,
) -> io::Result<()> {
    let program = OptimisedProgram::choose(&totals, exported).map_err(io::Error::other)?;
    note_layout(
        &program,
        "AutoFDO 0.19; current versions need --to autofdo-offsets",
        exported,
    );

    if program.symbols.first_address(program.module).is_some() {
        write_autofdo(
            &program,
            |place| distance_from_first_segment(&program, place),
            out,
        )
    } else {
        write_autofdo(&program, |place| Some(place.offset.0), out)
    }
}

/// File offsets.
pub(super) fn write_current_autofdo(
    totals: RecordingTotals<'_>,
    exported: &mut Exported,
    out: &mut dyn Write,
) -> io::Result<()> {
    let program = OptimisedProgram::choose(&totals, exported).map_err(io::Error::other)?;
    note_layout(
        &program,
        "current AutoFDO; 0.19 needs --to autofdo",
        exported,
    );

    write_autofdo(&program, |place| Some(place.offset.0), out)
}

fn distance_from_first_segment(program: &OptimisedProgram<'_>, place: Place) -> Option<u64> {
    let base = program.symbols.first_address(program.module)?;
    Some(program.symbols.elf_address(place)?.0.wrapping_sub(base))
}

/// Says which version the export `suits`, if the two would read this binary differently.
fn note_layout(program: &OptimisedProgram<'_>, suits: &str, exported: &mut Exported) {
    for segment in program.symbols.code_segments(program.module) {
        let start = Place::new(program.module, segment.start);
        if distance_from_first_segment(program, start) != Some(segment.start) {
            exported.notes.push(format!(
                "with this binary's layout the export suits only {suits}"
            ));
            return;
        }
    }
}

fn write_autofdo(
    program: &OptimisedProgram<'_>,
    number: impl Fn(Place) -> Option<u64>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let own = |place: Place| {
        if place.module == program.module {
            number(place)
        } else {
            None
        }
    };
    write_pairs(&run_pairs(program, own), "-", out)?;
    // No sampled addresses: AutoFDO ignores them when it has runs.
    writeln!(out, "0")?;
    write_pairs(&branch_pairs(program, own, own), "->", out)
}

fn run_pairs(program: &OptimisedProgram<'_>, number: impl Fn(Place) -> Option<u64>) -> PairCounts {
    let mut pairs = PairCounts::new();
    for (run, count) in program.runs() {
        if let Some(pair) = number(run.first).zip(number(run.last)) {
            add_to(pairs.entry(pair).or_default(), count);
        }
    }
    pairs
}

fn branch_pairs(
    program: &OptimisedProgram<'_>,
    source: impl Fn(Place) -> Option<u64>,
    target: impl Fn(Place) -> Option<u64>,
) -> PairCounts {
    let mut pairs = PairCounts::new();
    for (edge, totals) in program.edges() {
        if let Some(pair) = source(edge.from).zip(target(edge.to)) {
            add_to(pairs.entry(pair).or_default(), totals.count);
        }
    }
    pairs
}

fn write_pairs(pairs: &PairCounts, joint: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", pairs.len())?;
    for ((first, second), count) in pairs {
        writeln!(out, "{first:x}{joint}{second:x}:{count}")?;
    }
    Ok(())
}
