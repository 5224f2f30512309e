//! Rust's own kinds of value, and a panic.

use std::hint::black_box;

#[derive(Debug)]
enum Fault {
    Empty,
    TooLong(usize),
}

static mut BUDGET: u32 = 10;

#[inline(never)]
fn weigh(name: &str, parts: &[u16], limit: Option<u32>) -> Result<u64, Fault> {
    if name.is_empty() {
        return Err(Fault::Empty);
    }
    if limit.is_some_and(|limit| name.len() > limit as usize) {
        return Err(Fault::TooLong(name.len()));
    }
    Ok(parts.iter().map(|&part| u64::from(part)).sum())
}

#[inline(never)]
fn halve(number: u32) -> Option<u32> {
    number.is_multiple_of(2).then_some(number / 2)
}

fn main() {
    for (name, limit) in [("pear", Some(9)), ("", None), ("quince", Some(2))] {
        let (name, parts) = (String::from(name), vec![3, 4]);
        if let Err(Fault::TooLong(length)) = weigh(black_box(&name), black_box(&parts), black_box(limit)) {
            // SAFETY: there is one thread.
            unsafe { (&raw mut BUDGET).write_volatile(length as u32) }; // budget
        }
    }
    let half = halve(black_box(8)).unwrap();
    if half > 3 {
        black_box(halve(black_box(half + 1)).unwrap()); // panic
    }
}
