//! What every command shares: flags, outputs, messages, signals and the exit status.
//!
//! | Modules | Job |
//! |---|---|
//! | [`invocation`] | Calls the engine or reads a file, and gives the exit status |
//! | [`source`], [`target`], [`symbols`] | The flags that say what to read or trace |
//! | [`analysis`], [`thunks`] | From those to an `Analysis`; whether to follow thunks |
//! | [`output`], [`picture`], [`recording`] | `-o` and `--format`, and what they write |
//! | [`messages`], [`logging`] | Standard error |
//! | [`spool`], [`pipes`] | Keep a slow reader from holding the target |
//! | `front`, `tracer`, `lifeline`, `signals` | lbr's two processes, and how they end |

pub mod analysis;
#[cfg(target_os = "linux")]
mod front;
pub mod invocation;
#[cfg(target_os = "linux")]
mod lifeline;
pub mod logging;
pub mod messages;
pub mod only;
pub mod output;
pub mod picture;
mod pipes;
mod recording;
#[cfg(unix)]
mod signals;
pub mod source;
mod spool;
pub mod symbols;
pub mod target;
pub mod thunks;
#[cfg(target_os = "linux")]
mod tracer;
pub mod view;
