//! Tests of the `lbr` command, run as its users run it.

mod questions;
mod snap;
mod support;
