//! A function in a module, and two instances of a generic one.

use std::hint::black_box;

mod json {
    #[inline(never)]
    pub fn parse(text: &str, radix: u32) -> i32 {
        i32::from_str_radix(text, radix).unwrap_or(-1)
    }
}

#[inline(never)]
fn largest<T: Ord + Copy>(items: &[T]) -> Option<T> {
    items.iter().copied().max()
}

fn main() {
    black_box(json::parse(black_box("12"), black_box(10)));
    black_box(json::parse(black_box("z"), black_box(16)));
    black_box(largest(black_box(&[1u8, 2])));
    black_box(largest(black_box(&[1i64, 2])));
}
