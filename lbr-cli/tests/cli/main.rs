//! Tests of the `lbr` command, run as its users run it.

mod diff;
mod endings;
mod exports;
mod faults;
mod folder;
mod graphs;
mod languages;
mod layouts;
mod manual;
mod page;
mod questions;
mod recordings;
mod snap;
mod support;
mod transparency;
mod vm;
