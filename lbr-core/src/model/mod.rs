//! Plain data shared by both engines, every import and every analysis. No I/O happens here.

mod address;
mod address_space;
mod branch;
mod condition;
mod counts;
mod event;
mod module;
mod signature;
mod snapshot;

pub use address::{Address, ElfAddress, FileOffset, Place, RuntimeAddress};
pub use address_space::{AddressSpace, Mapping};
pub use branch::{Branch, BranchKind, KindSet, RemovalReason, Removed};
pub use condition::{BinaryOp, Condition, Operand, UnaryOp};
pub use counts::{Counts, Detour, Edge, Run, Steps, Trips};
pub use event::{Engine, Event, Sink, ThreadId};
pub(crate) use module::KeptFile;
pub use module::{BuildId, Module, ModuleId, ModuleKind, Modules, StoredSymbol};
pub use signature::Signature;
pub use snapshot::{Call, Crash, IntType, Sample, Snapshot, StackCopy, Value};
