//! Tests of the `lbr` command, run as its users run it.

mod chaos;
mod cut_files;
mod diff;
mod endings;
mod exports;
mod faults;
mod folder;
mod graphs;
mod imports;
mod keeper;
mod manual;
mod one_hit;
mod own_code;
mod page;
mod procfs;
mod questions;
mod races;
mod recordings;
mod restricted;
mod snap;
mod stale_source;
mod support;
mod transparency;
mod vm;
