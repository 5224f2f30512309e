//! Why a loop over sorted data is faster: `cargo run --release --example sorted`.
//!
//! Both runs take each branch equally often. What differs is how often the test changes its mind, which is what a
//! branch predictor pays for.

use std::hint::black_box;

use lbr_core::Recorder;
use lbr_core::model::BranchKind;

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

fn main() -> lbr_core::Result<()> {
    let shuffled: Vec<u8> =
        (0..2000u32).map(|n| (n.wrapping_mul(n).wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut sorted = shuffled.clone();
    sorted.sort_unstable();

    let mut recorder = Recorder::builder().depth(65536).filter([BranchKind::Cond]).build()?;
    for (name, values) in [("sorted", &sorted), ("shuffled", &shuffled)] {
        let (sum, trace) = recorder.capture(|| sum_large(values))?;
        let branches = trace.branches();
        // A branch is a surprise if another one followed its predecessor the time before.
        let mut followed_by = std::collections::HashMap::new();
        let is_surprise = |pair: &&[_; 2]| {
            let [before, after]: &[lbr_core::model::Branch; 2] = pair;
            followed_by.insert(before.from, after.from).is_some_and(|last_time| last_time != after.from)
        };
        let surprises = branches.array_windows().filter(is_surprise).count();
        println!(
            "{name:>8}: sum {sum}, {} conditional branches taken, {surprises} changes of direction",
            branches.len()
        );
    }
    Ok(())
}
