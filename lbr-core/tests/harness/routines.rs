//! Assembly with known branches.

use lbr_core::Trace;
use lbr_core::model::BranchKind::*;
use lbr_core::model::{BranchKind, Engine};

std::arch::global_asm!(
    ".globl count_down, count_down_top, count_down_latch, count_down_ret, uses_gs",
    ".type count_down, @function",
    "count_down: xor eax, eax",
    "count_down_top: add rax, rdi",
    "dec rdi",
    "count_down_latch: jnz count_down_top",
    "count_down_ret: ret",
    ".size count_down, .-count_down",
    "uses_gs: mov ax, gs",
    "mov gs, ax",
    "mov eax, 7",
    "ret",
);

unsafe extern "C" {
    /// Adds up `n` down to 1, in `n` trips.
    pub safe fn count_down(n: u64) -> u64;
    pub safe fn uses_gs() -> u32;
    safe static count_down_top: u8;
    safe static count_down_latch: u8;
    safe static count_down_ret: u8;
}

/// Checks that a trace is exactly one call of `count_down(n)`, or as much of its end as fits in
/// `depth`.
pub fn assert_counted_down(trace: &Trace, n: usize, depth: usize) {
    let [top, latch, ret] = [
        &raw const count_down_top,
        &raw const count_down_latch,
        &raw const count_down_ret,
    ]
    .map(|label| label as u64);
    let mut expected: Vec<(Option<u64>, Option<u64>, BranchKind)> =
        vec![(None, Some(count_down as *const () as u64), Call)];
    expected.extend(std::iter::repeat_n((Some(latch), Some(top), Cond), n - 1));
    expected.push((Some(ret), None, Ret));
    assert_eq!(trace.is_truncated(), expected.len() > depth, "{trace}");
    expected.drain(..expected.len().saturating_sub(depth));

    let found = trace.branches().iter().map(|branch| {
        assert!(
            trace.engine() == Engine::Hardware
                || (branch.cycles, branch.mispredicted) == (None, None)
        );
        // Whether a call goes through the GOT is the linker's choice.
        let kind = if branch.kind.is_call() {
            Call
        } else {
            branch.kind
        };
        (
            (kind != Call).then(|| branch.from.into()),
            (kind != Ret).then(|| branch.to.into()),
            kind,
        )
    });
    assert_eq!(found.collect::<Vec<_>>(), expected, "{trace}");
}
