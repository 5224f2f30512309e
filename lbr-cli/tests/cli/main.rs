//! Tests of the `lbr` command, run as its users run it.

mod beats;
mod blocked;
mod chaos;
mod diff;
mod endings;
mod exports;
mod faults;
mod folder;
mod front;
mod graphs;
mod keeper;
mod manual;
mod page;
mod procfs;
mod questions;
mod races;
mod recordings;
mod snap;
mod support;
mod transparency;
mod vm;
