//! A library whose `run` reaches code in the ways that Rust has.

use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

unsafe extern "C" {
    fn wcslen(text: *const u32) -> usize;
}

fn spin(trips: u32) {
    for trip in 0..black_box(trips) {
        black_box(trip);
    }
}

#[inline(never)]
fn fill() {
    let mut numbers = Vec::with_capacity(black_box(1));
    for number in 0..black_box(3u16) {
        numbers.push(number);
    }
    black_box(numbers);
}

#[inline(always)]
async fn nested() {
    spin(3);
}

async fn fetch() {
    spin(4);
    nested().await;
}

#[inline(never)]
fn drive(future: Pin<&mut dyn Future<Output = ()>>) {
    assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

/// Its closure is named as the body of an async function is, and is no part of it.
#[inline(never)]
fn make_closure() -> &'static dyn Fn() {
    black_box(&|| spin(5))
}

#[unsafe(no_mangle)]
extern "C" fn run() {
    fill();
    for _ in 0..black_box(2) {
        drive(black_box(pin!(fetch())));
    }
    let closure = make_closure();
    for _ in 0..black_box(4) {
        closure();
    }
    // Rust calls other libraries with no PLT.
    static TEXT: [u32; 2] = [1, 0];
    for _ in 0..black_box(5) {
        // SAFETY: the text ends in 0.
        black_box(unsafe { wcslen(black_box(TEXT.as_ptr())) });
    }
}
