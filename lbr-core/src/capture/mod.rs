//! Recording from running programs: one request type and one event stream for both engines.

mod condition;
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    allow(dead_code)
)]
mod outcome;
mod request;
mod stop;
mod trigger;

pub use condition::{BinaryOp, Condition, Operand, UnaryOp};
pub use outcome::Outcome;
pub use request::{Hits, KernelProbe, Mode, Rate, Record, Request, Snap, Target};
pub use stop::Stop;
pub(crate) use trigger::Shape;
pub use trigger::{KernelTrigger, Signature, Site, SiteKind, Triggers};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod jit_names;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod process;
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
mod follower;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) mod hardware;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub use hardware::{BranchStacks, Level};
pub use run::run;
