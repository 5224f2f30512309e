//! The traced code may be inside the allocator whenever the translator runs, so that must never
//! call it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Code that is new to the translator, in several modules, with enough branches to fill the stream.
/// It allocates once.
fn calls_during_cold_work() -> u64 {
    let before = CALLS.get();
    let mut values: [u64; 4000] =
        std::array::from_fn(|index| black_box(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    for _ in 0..20 {
        values.sort_unstable_by_key(|value| value.rotate_left(black_box(7)));
        values
            .iter_mut()
            .for_each(|value| *value = value.wrapping_mul(6_364_136_223_846_793_005));
    }
    black_box((
        black_box("2.5e-3").parse::<f64>().unwrap().ln(),
        std::time::Instant::now(),
    ));
    drop(black_box(Box::new(1)));
    CALLS.get() - before
}

#[test]
fn translating_never_calls_the_global_allocator() {
    assert_eq!(lbr_core::capture(calls_during_cold_work).unwrap().0, 2);
    let mut recorder = lbr_core::Recorder::builder()
        .route_limit(1000)
        .build()
        .unwrap();
    let (calls, profile) = recorder.profile(calls_during_cold_work).unwrap();
    assert_eq!(calls, 2);
    assert!(profile.taken_branches() > 300_000);
}
