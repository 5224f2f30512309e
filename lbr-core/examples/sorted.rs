//! Why a loop over sorted data is faster: `cargo run --release --example sorted`.
//!
//! Both runs take each branch equally often. What differs is how often the test changes its mind,
//! which is what a branch predictor pays for.

use std::collections::HashMap;
use std::hint::black_box;

use lbr_core::Recorder;
use lbr_core::model::Branch;

#[inline(never)]
fn sum_large(values: &[u8]) -> u64 {
    let mut sum = 0;
    for &value in values {
        if value >= 128 {
            // Keeps the compiler from turning the branch into arithmetic.
            sum += u64::from(black_box(value));
        }
    }
    sum
}

/// How often a branch was followed by another one than the time before.
fn changes_of_direction(branches: &[Branch]) -> usize {
    let mut followed_by = HashMap::new();
    let pairs = branches
        .array_windows()
        .map(|[before, after]| (before.edge(), after.edge()));
    pairs
        .filter(|&(before, after)| {
            followed_by
                .insert(before, after)
                .is_some_and(|last| last != after)
        })
        .count()
}

fn main() -> lbr_core::Result<()> {
    let shuffled: Vec<u8> = (0..2000u32)
        .map(|n| (n.wrapping_mul(n).wrapping_mul(2_654_435_761) >> 24) as u8)
        .collect();
    let mut sorted = shuffled.clone();
    sorted.sort_unstable();

    let mut recorder = Recorder::builder().depth(65536).build()?;
    let mut changes = Vec::new();
    for (name, values) in [("sorted", &sorted), ("shuffled", &shuffled)] {
        let (sum, trace) = recorder.capture(|| sum_large(values))?;
        let (taken, changed) = (
            trace.branches().len(),
            changes_of_direction(trace.branches()),
        );
        println!("{name:>8}: sum {sum}, {taken} taken branches, {changed} changes of direction");
        changes.push(changed);
    }
    assert!(changes[1] > 50 * changes[0]);
    Ok(())
}
