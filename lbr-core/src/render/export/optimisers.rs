//! Profiles for BOLT, llvm-profgen and AutoFDO. They differ in little but what an address counts
//! from.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;

use super::Exported;
use super::program::{Addresses, Program};
use super::traces::traces;
use crate::analysis::kind_of;
use crate::model::{BranchKind, Place};

/// Counts by pairs of addresses.
type Pairs = BTreeMap<(u64, u64), u64>;

/// Link-time addresses.
pub(super) fn write_bolt(
    program: &Program<'_>,
    addresses: &Addresses<'_>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut branches: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    let mut returns_to: HashMap<Place, u64> = HashMap::default();
    for (edge, totals) in program.edges() {
        let (count, mispredicts) = branches
            .entry([edge.from, edge.to].map(|end| addresses.of(end)))
            .or_default();
        *count = count.saturating_add(totals.count);
        *mispredicts += totals.mispredicts.map_or(0, |mispredicts| mispredicts.sum);
        if edge.from.module != program.module || kind_of(edge, program.symbols) == BranchKind::Ret {
            let returns = returns_to.entry(edge.to).or_default();
            *returns = returns.saturating_add(totals.count);
        }
    }
    for (ends, (count, mispredicts)) in branches {
        // BOLT ignores the build id before the colon, so a foreign address must not be a real one.
        let [from, to] = ends.map(|end| end.map_or("X:0".into(), |address| format!("{address:x}")));
        writeln!(out, "B {from} {to} {count} {mispredicts}")?;
    }
    let stubs = program.symbols.stubs(program.module);
    for (run, count) in traces(program) {
        let Some((first, last)) = addresses.of(run.first).zip(addresses.of(run.last)) else {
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

/// Distances from the first page of code.
pub(super) fn write_profgen(
    program: &Program<'_>,
    addresses: &Addresses<'_>,
    exported: &mut Exported,
    out: &mut dyn Write,
) -> io::Result<()> {
    /// What llvm-profgen itself puts for a source in another binary.
    const EXTERNAL: u64 = 1;
    let base = addresses.text_start().unwrap_or_else(|| {
        exported.options.push("--use-offset=0");
        0
    });
    let target = |place| Some(addresses.of(place)?.wrapping_sub(base));
    let source = |place| target(place).or(Some(EXTERNAL.wrapping_sub(base)));
    write_pairs(&run_pairs(program, target), "-", out)?;
    write_pairs(&branch_pairs(program, source, target), "->", out)
}

/// File offsets, or else distances from the first segment, which old versions mistake file offsets
/// for.
pub(super) fn write_autofdo(
    program: &Program<'_>,
    by_offset: bool,
    exported: &mut Exported,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Program {
        symbols, module, ..
    } = *program;
    let base = symbols.first_address(module);
    let distance = |place| Some(symbols.elf_address(place)?.0.wrapping_sub(base?));
    let mut starts = symbols
        .code_segments(module)
        .into_iter()
        .map(|segment| Place::new(module, segment.start));
    if starts.any(|start| distance(start) != Some(start.offset.0)) {
        let (this, other) = if by_offset {
            ("current AutoFDO", "0.19 needs --to autofdo")
        } else {
            ("AutoFDO 0.19", "current versions need --to autofdo-offsets")
        };
        exported.notes.push(format!(
            "with this binary's layout the export suits only {this}; {other}"
        ));
    }
    let offset = |place: Place| match base {
        _ if place.module != module => None,
        Some(_) if !by_offset => distance(place),
        _ => Some(place.offset.0),
    };
    write_pairs(&run_pairs(program, offset), "-", out)?;
    // No sampled addresses: AutoFDO ignores them when it has runs.
    writeln!(out, "0")?;
    write_pairs(&branch_pairs(program, offset, offset), "->", out)
}

fn run_pairs(program: &Program<'_>, number: impl Fn(Place) -> Option<u64>) -> Pairs {
    add_up(
        traces(program)
            .into_iter()
            .filter_map(|(run, count)| Some(((number(run.first)?, number(run.last)?), count))),
    )
}

fn branch_pairs(
    program: &Program<'_>,
    source: impl Fn(Place) -> Option<u64>,
    target: impl Fn(Place) -> Option<u64>,
) -> Pairs {
    add_up(
        program.edges().filter_map(|(edge, totals)| {
            Some(((source(edge.from)?, target(edge.to)?), totals.count))
        }),
    )
}

fn add_up(counts: impl Iterator<Item = ((u64, u64), u64)>) -> Pairs {
    let mut pairs = Pairs::new();
    for (pair, count) in counts {
        let sum = pairs.entry(pair).or_default();
        *sum = sum.saturating_add(count);
    }
    pairs
}

fn write_pairs(pairs: &Pairs, joint: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", pairs.len())?;
    pairs.iter().try_for_each(|((first, second), count)| {
        writeln!(out, "{first:x}{joint}{second:x}:{count}")
    })
}
