//! Tests of the `lbr` command, run as its users run it.

mod cut_files;
mod diff;
mod endings;
mod exports;
mod faults;
mod folder;
mod graphs;
mod imports;
mod manual;
mod page;
mod questions;
mod recordings;
mod snap;
mod stale_source;
mod support;
mod transparency;
mod vm;
