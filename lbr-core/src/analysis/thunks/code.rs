//! Knows a thunk by its instructions.

use std::ops::RangeInclusive;

use iced_x86::{Code, Instruction, Register};

use crate::arch::decode::decoder_at;
use crate::model::{Branch, BranchKind, Edge, ModuleKind, Place};
use crate::symbols::Symbolizer;

/// Two instructions of a thunk fit in this many bytes.
const WINDOW: u64 = 16;

/// The lengths of what comes before the way out: `lfence`, `mov [rsp], reg` and `lea rsp, [rsp+8]`.
const BODY_LENGTHS: RangeInclusive<u64> = 3..=5;

/// Words in the names of functions that are nothing but a thunk: from GCC, clang and Go, and the
/// head of lld's PLT.
const THUNK_WORDS: [&str; 3] = ["_thunk", "retpoline", ".plt"];

/// A way in which two branches in a row stand for one.
pub(crate) struct ThunkRule {
    /// How far the second may start after the first one's target.
    pub distances: RangeInclusive<u64>,
    /// The kind of the one, if the code agrees.
    pub kind: fn(&Symbolizer, Edge, Edge) -> Option<BranchKind>,
}

/// A branch to a thunk's last two instructions, and the way out.
pub(crate) const THROUGH_BODY: ThunkRule = ThunkRule {
    distances: BODY_LENGTHS,
    kind: through_body,
};

/// The way in to a thunk, and the branch that [`THROUGH_BODY`] made of the rest.
pub(crate) const THROUGH_STUB: ThunkRule = ThunkRule {
    distances: 0..=0,
    kind: through_stub,
};

/// A test that needs no code, and that few other branches pass.
#[inline]
pub(crate) fn may_be_way_out(before: &Branch, branch: &Branch) -> bool {
    let distance = branch
        .from
        .place
        .offset
        .0
        .wrapping_sub(before.to.place.offset.0);
    BODY_LENGTHS.contains(&distance) && can_leave_thunk(branch.kind)
}

pub(crate) fn can_leave_thunk(kind: BranchKind) -> bool {
    matches!(
        kind,
        BranchKind::Ret | BranchKind::IndirectJump | BranchKind::Unknown
    )
}

fn through_body(symbols: &Symbolizer, before: Edge, way_out: Edge) -> Option<BranchKind> {
    if !can_leave_thunk(way_out.kind) {
        return None;
    }
    let [first, last] = decode(symbols, before.to)?;
    if last.ip() != way_out.from.offset.0 {
        return None;
    }

    // A fenced jump has no inner call, so `before` is already the way in.
    if is_fenced_jump(&first, &last) {
        let jump = Edge {
            kind: BranchKind::IndirectJump,
            ..way_out
        };
        return through_stub(symbols, before, jump);
    }

    let kind = landing_kind(&first, &last)?;
    (direct_kind(symbols, before)? == BranchKind::Call).then_some(kind)
}

fn through_stub(symbols: &Symbolizer, way_in: Edge, rest: Edge) -> Option<BranchKind> {
    let kind = direct_kind(symbols, way_in)?;
    let is_thunk = match symbols.function_at(way_in.to) {
        // A function of the program's own may consist of an inlined thunk.
        Some(function) if function.entry == way_in.to => function
            .mangled
            .as_ref()
            .is_none_or(|name| THUNK_WORDS.iter().any(|word| name.contains(word))),
        // GCC's inlined indirect call jumps over the thunk, and calls back to it.
        Some(function) => kind == BranchKind::Call && function.contains(way_in.from),
        None => true,
    };
    if !is_thunk {
        return None;
    }

    match (kind, rest.kind) {
        (BranchKind::Call, BranchKind::IndirectJump) => Some(BranchKind::IndirectCall),
        (BranchKind::Cond, BranchKind::IndirectJump) => Some(BranchKind::Cond),
        (BranchKind::Jump | BranchKind::Cond, kind) => Some(kind),
        _ => None,
    }
}

/// What a retpoline that ends with these two instructions stands for.
fn landing_kind(first: &Instruction, last: &Instruction) -> Option<BranchKind> {
    let is_on_stack =
        first.memory_base() == Register::RSP && first.memory_index() == Register::None;
    if !is_on_stack || last.code() != Code::Retnq {
        return None;
    }

    match (first.code(), first.memory_displacement64()) {
        // `mov [rsp], reg` replaces the inner call's return address by the target.
        (Code::Mov_rm64_r64, 0) => Some(BranchKind::IndirectJump),
        // `lea rsp, [rsp+8]` drops it, and uncovers the function's own.
        (Code::Lea_r64_m, 8) if first.op0_register() == Register::RSP => Some(BranchKind::Ret),
        _ => None,
    }
}

/// The offset after the retpoline's `ret`, if `landing` is the target of its inner call.
pub(crate) fn landing_end(symbols: &Symbolizer, landing: Place) -> Option<u64> {
    let [first, last] = decode(symbols, landing)?;
    landing_kind(&first, &last).map(|_| last.next_ip())
}

/// The kind of `edge`, if a direct branch made it and not, say, a signal.
fn direct_kind(symbols: &Symbolizer, edge: Edge) -> Option<BranchKind> {
    let [branch, _] = decode(symbols, edge.from)?;
    if Place::new(edge.from.module, branch.near_branch_target()) != edge.to {
        return None;
    }

    let kind = if branch.is_call_near() {
        BranchKind::Call
    } else if branch.is_jmp_short_or_near() {
        BranchKind::Jump
    } else {
        BranchKind::Cond
    };
    [kind, BranchKind::Unknown]
        .contains(&edge.kind)
        .then_some(kind)
}

/// The two instructions at `place`. A kernel patches its thunks as it boots, so its file does not
/// tell.
fn decode(symbols: &Symbolizer, place: Place) -> Option<[Instruction; 2]> {
    if symbols.modules().get(place.module).kind != ModuleKind::File
        || !symbols.is_x86_64(place.module)
    {
        return None;
    }

    let bytes = symbols.code(
        place.module,
        place.offset.0..place.offset.0.saturating_add(WINDOW),
    )?;
    let mut decoder = decoder_at(&bytes, place.offset.0);
    Some([decoder.decode(), decoder.decode()])
}

/// Whether the branch at `source` has a thunk's body before it.
pub(crate) fn may_end_thunk(symbols: &Symbolizer, source: Place) -> bool {
    BODY_LENGTHS.into_iter().any(|length| {
        let start = Place::new(source.module, source.offset.0.wrapping_sub(length));
        decode(symbols, start).is_some_and(|[first, last]| {
            last.ip() == source.offset.0
                && (is_fenced_jump(&first, &last) || landing_kind(&first, &last).is_some())
        })
    })
}

/// clang's `-mlvi-cfi` has a thunk of only these two instructions.
fn is_fenced_jump(first: &Instruction, last: &Instruction) -> bool {
    first.code() == Code::Lfence && last.code() == Code::Jmp_rm64
}
