//! Recording from running programs: one request type and one event stream for both engines.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod detect;
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code)
)]
pub(crate) mod outcome;
mod request;
mod sites;
mod stop;
pub mod trigger;

pub use outcome::Outcome;
pub use request::{Hits, KernelProbe, Mode, Rate, Record, Request, Snap, Target};
pub(crate) use sites::Shape;
pub use sites::{KernelTrigger, Site, SiteKind, Triggers};
pub use stop::Stop;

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
