//! Recording from running programs: one request type and one event stream for both engines.

mod condition;
mod request;
mod stop;
mod trigger;

pub use condition::{BinaryOp, Condition, Operand, UnaryOp};
pub use request::{Hits, KernelProbe, Mode, Rate, Record, Request, Snap, Target};
pub use stop::Stop;
pub use trigger::{KernelTrigger, Signature, Site, SiteKind, Triggers};
