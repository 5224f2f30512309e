//! The x86-64 processor: its instructions, and what its LBR is.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod cpu;
pub(crate) mod decode;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod lbr;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod models;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use {
    cpu::Cpu,
    lbr::{Lbr, LbrKind},
};
