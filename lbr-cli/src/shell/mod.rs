//! What every command shares: flags, outputs, messages, signals and the exit status.

pub mod analysis;
#[cfg(target_os = "linux")]
mod front;
#[cfg(target_os = "linux")]
mod lifeline;
pub mod logging;
pub mod messages;
pub mod output;
pub mod picture;
mod pipes;
mod recording;
pub mod session;
#[cfg(unix)]
mod signals;
pub mod source;
mod spool;
pub mod symbols;
pub mod target;
pub mod thunks;
#[cfg(target_os = "linux")]
mod tracer;
