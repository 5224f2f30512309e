//! What every command shares: flags, outputs, messages, signals and the exit status.

pub mod analysis;
pub mod messages;
pub mod output;
pub mod picture;
pub mod session;
#[cfg(unix)]
mod signals;
pub mod source;
pub mod symbols;
pub mod target;
