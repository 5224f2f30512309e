//! What counts as a call of a function, in reports, graphs, differences and the harness alike.

use crate::model::{BranchKind, Edge};
use crate::symbols::Function;

/// Whether `edge` begins a call of `function`. `kind` is the best that is known of the edge.
///
/// That is any arrival at its entry but a return or one of its own loops, so tail calls and signal
/// handlers count. So does a call to its tail from a caller into which its head was inlined.
pub(crate) fn is_call_of(function: &Function, edge: &Edge, kind: BranchKind) -> bool {
    if edge.to == function.entry {
        return kind.is_call() || (kind != BranchKind::Ret && !function.contains(edge.from));
    }
    function.contains(edge.to) && function.is_call_past_head(edge, kind)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ModuleId, Place};

    #[test]
    fn calls_and_tail_calls_count_but_loops_and_returns_do_not() {
        let at = |offset| Place::new(ModuleId::UNMAPPED, offset);
        let function = Function {
            entry: at(100),
            name: "parse".into(),
            mangled: Some("parse".into()),
            ranges: vec![100..200, 500..600],
        };
        for (what, from, to, kind, is_call) in [
            ("a call", 10, 100, BranchKind::Call, true),
            ("a tail call", 10, 100, BranchKind::Jump, true),
            ("recursion", 150, 100, BranchKind::Call, true),
            (
                "a call past an inlined head",
                10,
                500,
                BranchKind::Call,
                true,
            ),
            ("a loop", 150, 100, BranchKind::Cond, false),
            ("a return", 10, 100, BranchKind::Ret, false),
            (
                "the head's call of the tail",
                150,
                500,
                BranchKind::Call,
                false,
            ),
        ] {
            let edge = Edge::new(at(from), at(to), kind);
            assert_eq!(is_call_of(&function, &edge, kind), is_call, "{what}");
        }
    }
}
