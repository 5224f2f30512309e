//! Cleaning, against a model of what the hardware and the kernel do to a stack.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::stale::cut_stale_tail;
use super::*;
use crate::model::{
    Address, Branch, BranchKind, Engine, RemovalReason, RuntimeAddress, Sample, Snapshot,
};

const KERNEL: u64 = 0xffff_ffff_8100_0000;
const WRONG_PATH: u64 = 1 << 24;

fn entry(from: u64, to: u64, flags: u64) -> Entry {
    Entry::from_perf(
        Address::unmapped(RuntimeAddress(from)),
        Address::unmapped(RuntimeAddress(to)),
        flags,
    )
}

fn cleaned(raw: &[(u64, u64, u64)]) -> Sample {
    let mut result = Sample::default();
    sample(
        &raw.iter()
            .map(|&(from, to, flags)| entry(from, to, flags))
            .collect::<Vec<_>>(),
        &mut result,
    );
    result
}

fn pairs(branches: &[Branch]) -> Vec<(u64, u64)> {
    branches
        .iter()
        .map(|branch| (branch.from.into(), branch.to.into()))
        .collect()
}

#[test]
fn flags_are_decoded_and_unknown_bits_ignored() {
    let branch = entry(1, 2, 1 | 77 << 4 | 5 << 20 | 2 << 24 | u64::MAX << 30).branch;
    assert_eq!(
        (branch.kind, branch.cycles, branch.mispredicted),
        (BranchKind::IndirectCall, Some(77), Some(true))
    );
    let branch = entry(1, 2, 0).branch;
    assert_eq!(
        (branch.kind, branch.cycles, branch.mispredicted),
        (BranchKind::Unknown, None, None)
    );
}

#[test]
fn an_impossible_duplicate_goes_and_a_loop_of_one_block_stays() {
    assert_eq!(
        cleaned(&[(0x10, 0x80, 0), (0x10, 0x80, 0)]).removed[0].reason,
        RemovalReason::Duplicate
    );
    assert_eq!(cleaned(&[(0x80, 0x10, 0); 4]).branches.len(), 4);
}

#[test]
fn a_kernel_source_splits_a_user_stack_and_is_hidden() {
    let result = cleaned(&[(0x90, 0x10, 9 << 4), (KERNEL, 0x88, 0), (0x20, 0x80, 0)]);
    assert_eq!(pairs(&result.branches), [(0x20, 0x80), (0x90, 0x10)]);
    assert_eq!(
        (result.branches[1].gap_before, result.branches[1].cycles),
        (true, None)
    );
    assert_eq!(u64::from(result.removed[0].branch.from), u64::MAX);
    assert_eq!(
        cleaned(&[(KERNEL + 8, 0x88, 0), (0x80, KERNEL, 0)])
            .branches
            .len(),
        2,
        "both levels were recorded"
    );
}

#[test]
fn a_signal_leaves_a_gap_in_a_snapshot_and_an_interrupt_does_not() {
    let raw = [
        (0x18, 0x40, 0),
        (KERNEL, 0x10, 0),
        (0x90, 0xa0, 0),
        (KERNEL, 0x88, 0),
        (0x20, 0x80, 0),
    ];
    let mut snapshot = Snapshot::new(Engine::Hardware, 1);
    user_snapshot(
        &raw.map(|(from, to, flags)| entry(from, to, flags)),
        &UserCapture::default(),
        &mut snapshot,
    );
    assert_eq!(
        snapshot
            .branches
            .iter()
            .map(|branch| branch.gap_before)
            .collect::<Vec<_>>(),
        [false, false, true]
    );
}

/// What the hardware logs beside a real branch.
#[derive(Debug, Clone, Copy)]
enum Extra {
    None,
    WrongPath,
    ReturnToUser,
    /// A return to user code whose source is hidden, which the kernel's filter takes out.
    HiddenReturn,
}

/// Reads the hardware's slots into the kernel's per-CPU buffer as Linux does, and returns the valid
/// count.
fn kernel_read(slots: &[Option<Entry>], buffer: &mut [Entry]) -> usize {
    let mut valid = slots.len();
    for (place, slot) in buffer.iter_mut().zip(slots) {
        *place = slot.unwrap_or(entry(0, 0, 0));
    }
    while let Some(hole) = buffer[..valid]
        .iter()
        .position(|entry| u64::from(entry.branch.from) == 0)
    {
        buffer.copy_within(hole + 1..valid, hole);
        valid -= 1;
    }
    valid
}

fn extras() -> impl Strategy<Value = Vec<Extra>> {
    const CHOICES: &[Extra] = &[
        Extra::None,
        Extra::None,
        Extra::WrongPath,
        Extra::ReturnToUser,
        Extra::HiddenReturn,
    ];
    prop::collection::vec(prop::sample::select(CHOICES), 1..40)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_unmarked_entry_did_not_happen(extras in extras(), duplicate: bool, count_is_known: bool) {
        let (mut real, mut slots) = (Vec::new(), Vec::new());
        for (step, extra) in (1..).zip(&extras) {
            let at = step * 0x100;
            match extra {
                Extra::None => {}
                Extra::WrongPath => slots.push(Some(entry(at + 1, 0x9999, WRONG_PATH))),
                Extra::ReturnToUser => slots.push(Some(entry(KERNEL, at + 2, 0))),
                Extra::HiddenReturn => slots.push(None),
            }
            real.push((at + 8, at + 0x100));
            slots.push(Some(entry(at + 8, at + 0x100, 0)));
        }
        slots.extend(slots.last().copied().filter(|_| duplicate));
        slots.reverse();
        slots.truncate(32);

        let stale = |slot: u64| entry(0x7000_0000 + slot, 0x7100_0000, 0);
        let previous: Vec<_> = (0..32).map(stale).collect();
        let mut raw = previous.clone();
        let valid = kernel_read(&slots, &mut raw);
        if count_is_known {
            cut_stale_tail(&mut raw, valid);
        } else {
            doubt_stale_tail(&mut raw, &previous);
        }
        let mut snapshot = Snapshot::new(Engine::Hardware, 1);
        user_snapshot(&raw, &UserCapture::default(), &mut snapshot);

        snapshot.branches.retain(|branch| !branch.doubtful);
        let trusted = pairs(&snapshot.branches);
        prop_assert!(real.ends_with(&trusted), "{trusted:x?}");
        prop_assert!(!count_is_known || trusted.len() >= real.len().min(15));
    }
}
