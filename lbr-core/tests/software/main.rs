//! The software engine, checked against a single-step reference and against programs with known
//! answers.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod exactness;
mod host;
mod order;
mod random_program;
mod reference;
mod support;
mod triggers;
