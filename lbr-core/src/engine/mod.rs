//! Recording from running programs: one request type and one event stream for both engines.
//!
//! Start at [`run()`]. It takes a [`Request`], picks an engine, and gives an [`Outcome`].
//!
//! | Modules | Job |
//! |---|---|
//! | `request`, `stop`, `outcome` | What is asked, how to end it early, and how it ended |
//! | `run`, `choice` | The way in, and which engine takes a request |
//! | `elsewhere` | Stands in for `run` on systems that cannot capture |
//! | `sites`, `site`, `symptom`, [`trigger`] | How an engine asks where to stop, and the answers for `--on`, `--if` |
//! | `hardware`, `software` | The two engines |
//! | `following`, `in_process`, `jit_names` | What both of them use |
//! | `detect` | What this machine can record |

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod detect;
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code)
)]
pub(crate) mod outcome;
mod request;
mod site;
mod sites;
mod stop;
mod symptom;
pub mod trigger;

pub use outcome::Outcome;
pub use request::{Hits, KernelProbe, Mode, Rate, Record, Request, Snap, Target};
pub(crate) use site::Shape;
pub use site::{Site, SiteKind};
pub(crate) use sites::LONGEST_HARDWARE_PATTERN;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use sites::unreadable_warning;
pub use sites::{KernelTrigger, Triggers};
pub use stop::Stop;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use symptom::DEBUG_REGISTERS;
pub(crate) use symptom::{ModuleData, Symptom, SymptomKind, Watch, WatchAddress};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod jit_names;
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    path = "elsewhere.rs"
)]
mod run;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod software;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod choice;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod following;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod hardware;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod in_process;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use hardware::{BranchStacks, Level};
pub use run::run;
