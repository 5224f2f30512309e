//! Tests of the `lbr` command, run as its users run it.

mod diff;
mod graphs;
mod manual;
mod page;
mod questions;
mod snap;
mod support;
