//! What a binary adds to a profile, one instruction at a time.

use super::code::{Control, control_at, ops};
use crate::analysis::profile::Profile;
use crate::model::{BranchKind, Edge, Place};
use crate::symbols::Symbolizer;

/// The edge's kind; where the recording gives none, that of the instruction, if it can have made
/// the edge.
pub(crate) fn kind_of(edge: &Edge, symbols: &Symbolizer) -> BranchKind {
    if edge.kind != BranchKind::Unknown {
        return edge.kind;
    }
    match control_at(symbols, edge.from) {
        Some(Control::Branch(kind, Some(target)))
            if edge.to == Place::new(edge.from.module, target) =>
        {
            kind
        }
        // An interrupt can arrive at any instruction, and takes a user's to the kernel.
        Some(Control::Branch(kind, None)) if edge.to.offset.0 >> 63 == edge.from.offset.0 >> 63 => {
            kind
        }
        _ => BranchKind::Unknown,
    }
}

/// Each instruction that runs covered, with how often. Code whose binary is missing has none.
pub(crate) fn executed_instructions(
    profile: &Profile,
    symbols: &Symbolizer,
) -> impl Iterator<Item = (Place, u64)> {
    let mut reach = None;
    let stretches = profile.runs().chunk_by(move |(before, _), (next, _)| {
        let end = reach.map_or(before.last, |end: Place| end.max(before.last));
        reach = Some(end);
        next.first <= end
    });
    stretches.flat_map(move |runs| {
        let (first, end) = (
            runs[0].0.first,
            runs.iter()
                .map(|(run, _)| run.last.offset.0)
                .max()
                .unwrap_or(0),
        );
        let starts: Vec<_> = runs.iter().map(|(run, _)| run.first.offset.0).collect();
        let decoded = ops(
            symbols,
            first.module,
            first.offset.0..end.max(first.offset.0).saturating_add(1),
            &starts,
        )
        .into_iter();
        let places = decoded
            .filter(|op| op.length > 0)
            .map(move |op| Place::new(first.module, op.offset));
        places.map(|place| (place, profile.coverage(place)))
    })
}

/// How many conditional branches were executed, taken or not.
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    expect(dead_code)
)]
pub(crate) fn executed_conditionals(profile: &Profile, symbols: &Symbolizer) -> u64 {
    let is_conditional = |place| {
        matches!(
            control_at(symbols, place),
            Some(Control::Branch(BranchKind::Cond, _))
        )
    };
    executed_instructions(profile, symbols)
        .filter(|&(place, _)| is_conditional(place))
        .map(|(_, count)| count)
        .sum()
}
