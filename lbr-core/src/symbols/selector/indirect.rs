//! The code behind a name that is reached indirectly: a PLT stub's target, an ifunc's choice.
//!
//! A recording does not hold what a resolver returned, but its branches show where calls went.

use std::collections::BTreeSet;

use iced_x86::{Instruction, Mnemonic, OpKind};

use super::functions::FunctionRole;
use crate::model::{BranchKind, Edge, Place};
use crate::symbols::image::Image;
use crate::symbols::{NamePattern, Symbolizer};

/// Two rows of a PLT, as with a retpoline.
const LONGEST_STUB: u64 = 32;

/// A module's PLT stubs for the functions that `pattern` means.
///
/// A stub for an ifunc of the module itself is named after its resolver, by any of its aliases.
pub(super) fn stubs_for(image: &Image, pattern: &NamePattern) -> Vec<Place> {
    let table = image.binary.table();
    let mut resolvers = Vec::new();
    for function in image.functions_named(pattern) {
        if function.role == FunctionRole::Resolver
            && let Some(symbol) = image
                .address_of(function.place.offset.0)
                .and_then(|at| table.at(at))
        {
            resolvers.push(table.name(symbol));
        }
    }

    let mut stubs = Vec::new();
    for (symbol, name) in table.iter() {
        if let Some(callee) = name.strip_suffix("@plt")
            && (resolvers.contains(&callee) || pattern.matches_in(callee, table.languages))
        {
            stubs.extend(image.place_of(symbol.range.start));
        }
    }
    stubs
}

/// Where `edges` show that these stubs lead.
pub(super) fn stub_targets(
    stubs: &BTreeSet<Place>,
    edges: &[Edge],
    symbols: &Symbolizer,
) -> BTreeSet<Place> {
    let mut targets = BTreeSet::new();
    for edge in edges {
        let stub_below = stubs.range(..=edge.from).next_back();
        let is_from_stub = stub_below.is_some_and(|&stub| {
            stub.module == edge.from.module
                && edge.from.offset.0 - stub.offset.0 < LONGEST_STUB
                && symbols
                    .function_at(stub)
                    .is_some_and(|stub| stub.contains(edge.from))
        });
        let is_to_handler = matches!(edge.kind, BranchKind::Signal | BranchKind::Interrupt);
        if is_from_stub && !is_to_handler && !is_in_plt(edge.to, symbols) {
            targets.insert(edge.to);
        }
    }
    targets
}

/// Until it is bound, a stub leads to other code of the PLT, and from there to the loader.
fn is_in_plt(place: Place, symbols: &Symbolizer) -> bool {
    let address = symbols.elf_address(place);
    let sections = symbols.stubs(place.module);
    address.is_some_and(|address| sections.iter().any(|plt| plt.contains(&address.0)))
}

/// The functions that a resolver may have chosen, for calls that pass no stub, as Rust's do.
///
/// These are all whose address it takes. Only one is called through the ifunc, so if `edges` show
/// indirect branches to some of them, the rest are left out.
pub(super) fn likely_choices(
    resolver: Place,
    edges: &[Edge],
    symbols: &Symbolizer,
) -> BTreeSet<Place> {
    let mut choices = addresses_taken(resolver, symbols).unwrap_or_default();
    let (mut indirectly, mut directly) = (BTreeSet::new(), BTreeSet::new());
    for edge in edges.iter().filter(|edge| choices.contains(&edge.to)) {
        if is_direct(edge, symbols) {
            directly.insert(edge.to);
        } else {
            indirectly.insert(edge.to);
        }
    }

    if !indirectly.is_empty() {
        return indirectly;
    }
    choices.retain(|choice| !directly.contains(choice));
    choices
}

/// Whether the branch's instruction holds its target. Samples may not say what kind it is.
fn is_direct(edge: &Edge, symbols: &Symbolizer) -> bool {
    let Some(image) = symbols.image(edge.from.module) else {
        return false;
    };
    let address = image.address_of(edge.from.offset.0);
    let branch = address.and_then(|address| image.instruction(address));
    branch.is_some_and(|branch| branch.op0_kind() == OpKind::NearBranch64)
}

/// The entries of the functions that the code of `resolver` points to.
fn addresses_taken(resolver: Place, symbols: &Symbolizer) -> Option<BTreeSet<Place>> {
    let image = symbols.image(resolver.module)?;
    let parts = image
        .binary
        .extent(image.address_of(resolver.offset.0)?)?
        .ranges;
    let mut entries = BTreeSet::new();
    for instruction in parts.iter().flat_map(|part| image.instructions(part)) {
        let function = address_in(&instruction, &image).and_then(|address| {
            let function = image.function_at(address)?;
            Some(function.entry).filter(|&entry| image.place_of(address) == Some(entry))
        });
        entries.extend(function);
    }
    Some(entries)
}

/// The address that an instruction puts in a register, in each way that compilers have of it.
fn address_in(instruction: &Instruction, image: &Image) -> Option<u64> {
    if !instruction.is_ip_rel_memory_operand() {
        return instruction.try_immediate(1).ok();
    }
    let operand = instruction.ip_rel_memory_address();
    match instruction.mnemonic() {
        Mnemonic::Lea => Some(operand),
        _ => image.binary.elf.relocated_pointer(operand),
    }
}
