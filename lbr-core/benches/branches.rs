//! Exact branch counts under criterion: `cargo bench -p lbr-core --features criterion`.
#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use lbr_core::harness::criterion::TakenBranches;

fn searches(criterion: &mut Criterion<TakenBranches>) {
    let data: Vec<u32> = (0..1000).collect();
    criterion.bench_function("linear search", |bencher| {
        bencher.iter(|| black_box(&data).iter().position(|&value| value == 700));
    });
    criterion
        .bench_function("binary search", |bencher| bencher.iter(|| black_box(&data).binary_search(&700)));
}

criterion_group! {
    name = benches;
    // Counts do not vary, so a short run is as good as a long one.
    config = Criterion::default()
        .with_measurement(TakenBranches::new())
        .warm_up_time(Duration::from_millis(20))
        .measurement_time(Duration::from_millis(200))
        .without_plots();
    targets = searches
}
criterion_main!(benches);
