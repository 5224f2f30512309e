//! What capturing costs, as JSON for `scripts/bench library`.

use std::hint::black_box;

/// The thread's CPU time for `work`, in nanoseconds.
fn cpu_ns<T>(work: impl FnOnce() -> T) -> f64 {
    let now = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is valid for the write.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let start = now();
    black_box(work());
    now() - start
}

/// The best time of one call, over five batches.
fn each_ns<T>(batch: u32, mut work: impl FnMut() -> T) -> f64 {
    let batches = (0..5).map(|_| cpu_ns(|| (0..batch).for_each(|_| drop(black_box(work())))));
    batches.fold(f64::MAX, f64::min) / f64::from(batch)
}

fn main() -> lbr_core::Result<()> {
    let data: Vec<u64> = (0..200_000u64)
        .map(|n| (n * n).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20)
        .collect();
    let first = cpu_ns(|| lbr_core::capture(|| black_box(&data).binary_search(&7)).unwrap());
    let empty = each_ns(100_000, || lbr_core::capture(|| ()).unwrap());
    let spin = || (0..black_box(40)).for_each(|n| _ = black_box(n));
    let full = each_ns(100_000, || lbr_core::capture(spin).unwrap()) - each_ns(100_000, spin);
    assert_eq!(lbr_core::capture(spin)?.1.branches().len(), 32);

    let sort = || black_box(data.clone()).sort();
    let mut recorder = lbr_core::Recorder::new()?;
    let native = each_ns(5, sort);
    let captured = each_ns(5, || recorder.capture(sort).unwrap());
    let profiled = each_ns(5, || recorder.profile(sort).unwrap());
    let results = serde_json::json!({
        "first_ms": first / 1e6,
        "empty_ns": empty,
        "full_ns": full,
        "sort_capture": captured / native,
        "sort_profile": profiled / native,
    });
    println!("{results}");
    Ok(())
}
