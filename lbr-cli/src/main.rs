//! The `lbr` command.

fn main() {}
